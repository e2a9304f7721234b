"""LU, Cholesky and QR, and the solvers on them."""

__all__: list[str] = []
