"""Steps that take a matrix to have full rank, and leave the means to tell whether it had.

They need no singular vectors, which are most of a pseudo-inverse's time, scratch and kernels. All
work is in double precision.
"""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas.measures import MEASURE_AXES
from ferrum_numba.blas.routines import add_product
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import copied, double
from ferrum_numba.linalg.factors import definite
from ferrum_numba.linalg.reflectors import factored, reflect
from ferrum_numba.linalg.spectra.decompositions import eigenvalues
from ferrum_numba.linalg.steps import block, set_identity, substitute, subtract_product
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.views import flip, matrix_transpose

# The least ratio of singular values whose square, in double, still leaves single precision.
RESOLVED_BY_SQUARES = 2.0**-13
_RESOLVED_BY_QR = 2.0**-40  # far above what rounding leaves of a value that is zero


@xp.fuse
def _may_be_cut(size: Any, size_of_inverse: Any, rcond: Any) -> Any:
    """The product of the Frobenius norms is at least the condition number."""
    bound = size * size_of_inverse
    return not (0 < bound * _RESOLVED_BY_QR < 1 and bound * rcond < 0.5)


def invert(a: Any, rcond: Any, inverse: Any, doubt: Any) -> None:
    """As `R^-1 Q^H`. There is no `doubt` if no singular value can be as small as `rcond` says."""
    (*batch, m, n), dtype = a.shape, double(inverse.dtype)
    if m < n:
        return invert(matrix_transpose(a), rcond, matrix_transpose(inverse), doubt)
    packed, tau = factored(a, dtype)
    half = -(-n // 2)  # of the rows at a time, to save room
    for rows in ((0, half), (half, n)):
        with a.scope():
            adjoint = a.temporary((*batch, m, rows[1] - rows[0]), dtype)
            if rows[0]:
                xp.copyto(block(adjoint, (0, half)), 0)
            set_identity(block(adjoint, (rows[0], None)))
            rest = rows[0], n
            substitute(block(packed, rest, rest), block(adjoint, rest), trans="C")
            reflect(packed, tau, adjoint)
            xp.conj(matrix_transpose(adjoint), out=block(inverse, rows))
    sizes = (call(MEASURE_AXES, ("nrm2", (-2, -1), False), x) for x in (a, inverse))
    _may_be_cut(*sizes, rcond, out=doubt)


def solve_normal_equations(a: Any, b: Any, x: Any, status: Any) -> tuple[Any, Any]:
    """The residuals and the singular values, for single precision, whose products double holds."""
    (*batch, _, n), dtype = a.shape, double(x.dtype)
    gram, y = (a.temporary((*batch, n, columns), dtype) for columns in (n, b.shape[-1]))
    squares, b = a.temporary((*batch, n), real_dtype(dtype)), copied(b, dtype)
    with a.scope():
        exact = copied(a, dtype)
        for right, out in ((exact, gram), (b, y)):
            add_product(matrix_transpose(exact), right, None, 1, 0, out, conjugate=(True, False))
    with a.scope():
        eigenvalues(gram, True, dtype, squares, status)
    with a.scope():
        definite.factor(gram, gram)
        definite.solve_by_factor(gram, y, y, lower=True)
    with a.scope():
        subtract_product(a, y, b)
    xp.copyto(x, y)
    return b, xp.sqrt(flip(squares, -1))
