"""Eigenvalues and singular values, and the functions on them."""

from ferrum_numba.blas.numpy_products import matmul, tensordot, vecdot
from ferrum_numba.linalg.spectra.functions import eigh, eigvalsh, svd, svdvals
from ferrum_numba.linalg.spectra.norms import cond, matrix_norm, norm, vector_norm
from ferrum_numba.linalg.spectra.products import cross, diagonal, multi_dot, outer, trace
from ferrum_numba.linalg.spectra.ranks import lstsq, matrix_rank, pinv
from ferrum_numba.tensor.views import matrix_transpose

__all__ = [
    "cond", "cross", "diagonal", "eigh", "eigvalsh", "lstsq", "matmul", "matrix_norm",
    "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "svd", "svdvals",
    "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip
