"""The functions of `numpy.linalg`, and some of `scipy.linalg`, on batches of matrices."""

from numpy.linalg import LinAlgError

from ferrum_numba.blas.numpy_products import matmul, tensordot, vecdot
from ferrum_numba.linalg.factors.numpy_functions import (
    cholesky,
    det,
    inv,
    matrix_power,
    qr,
    slogdet,
    solve,
)
from ferrum_numba.linalg.factors.scipy_functions import (
    cho_solve,
    lu_factor,
    lu_solve,
    solve_triangular,
)
from ferrum_numba.linalg.factors.tensors import tensorinv, tensorsolve
from ferrum_numba.linalg.norms import cond, matrix_norm, norm, vector_norm
from ferrum_numba.linalg.products import cross, diagonal, multi_dot, outer, trace
from ferrum_numba.linalg.spectra.functions import eigh, eigvalsh, svd, svdvals
from ferrum_numba.linalg.spectra.least_squares import lstsq, pinv
from ferrum_numba.linalg.spectra.ranks import matrix_rank
from ferrum_numba.tensor.views import matrix_transpose

__all__ = [
    "LinAlgError", "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh",
    "inv", "lstsq", "lu_factor", "lu_solve", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip
