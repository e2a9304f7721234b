"""LU, Cholesky and QR, and what is solved by them."""
