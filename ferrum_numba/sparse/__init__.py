"""Sparse arrays and their solvers, following `scipy.sparse`."""

__all__: list[str] = []
