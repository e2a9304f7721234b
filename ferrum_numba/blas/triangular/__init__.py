"""Triangular matrices: recursion down to blocks that one kernel solves or multiplies by."""
