"""The CPU back end: its device, kernel loading and thread pool."""
