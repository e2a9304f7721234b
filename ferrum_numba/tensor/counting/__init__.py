"""Counting and locating elements: `nonzero`, `histogram` and `bincount`."""
