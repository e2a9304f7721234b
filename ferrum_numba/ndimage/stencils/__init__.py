"""The engine under every filter: a window that slides over an array, on either back end."""
