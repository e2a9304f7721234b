"""Every function in the table of operations, timed beside the library function that it replaces."""
