"""Eigenvalues and singular values, and the functions on them."""
