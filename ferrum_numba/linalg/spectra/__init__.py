"""Eigenvalues and singular values, and the functions on them."""

__all__: list[str] = []
