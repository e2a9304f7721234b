"""Indexing and assignment, as in NumPy."""
