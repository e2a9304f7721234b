"""LU, Cholesky and QR, and the solvers on them."""

from numpy.linalg import LinAlgError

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

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "det",
    "inv",
    "lu_factor",
    "lu_solve",
    "matrix_power",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "tensorinv",
    "tensorsolve",
]
