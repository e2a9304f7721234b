"""Level 2: matrices and vectors. Axes before a matrix's two, or a vector's one, are a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrum_numba.blas import rank_one, symmetric
from ferrum_numba.blas.routines import Flags, Routine, add_product, column
from ferrum_numba.blas.signatures import transposition, truth
from ferrum_numba.blas.triangular import recursion
from ferrum_numba.tensor.views import matrix_transpose


def _on_columns(steps: Callable[..., None]) -> Callable[..., None]:
    """The steps of a level 3 routine, for vectors."""
    return lambda flags, a, *others: steps(flags, a, *map(column, others))


def _gemv(flags: Flags, a: Any, x: Any, y: Any, alpha: Any, beta: Any, out: Any) -> None:
    matrix = a if flags.trans == "N" else matrix_transpose(a)
    add_product(matrix, x, y, alpha, beta, out, conjugate=(flags.trans == "C", False))


_GEMV = Routine(
    _on_columns(_gemv), "axy", lambda flags: "mn n m m" if flags.trans == "N" else "mn m n n"
)
_TRANSPOSED = {trans: Flags(trans=trans) for trans in "NTC"}
_CONJUGATED = Flags(), Flags(conjugate=True)
_GER = Routine(rank_one.update, "xya", lambda flags: "m n mn mn")
_SYMV = Routine(_on_columns(symmetric.multiply), "axy", lambda flags: "nn n n n")
_SYR = Routine(rank_one.update_triangle, "xa", lambda flags: "n nn nn")
_TRMV = Routine(_on_columns(recursion.multiply), "ax", lambda flags: "nn n n", adds=False)
_TRSV = Routine(
    _on_columns(recursion.solve), "ax", lambda flags: "nn n n", adds=False, divides=True
)


def gemv(
    a: Any, x: Any, y: Any = None, *, alpha: Any = 1, beta: Any = 0, trans: Any = 0, out: Any = None
) -> Any:
    """`alpha * a @ x + beta * y`. `trans` is 1 or "T" for `a.mT`, and 2 or "C" for its conjugate.

    >>> gemv(np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(2), trans="T")
    array([4., 6.])
    """
    return _GEMV(_TRANSPOSED[transposition(trans)], (a, x, y), alpha, beta, out)


def ger(
    x: Any, y: Any, a: Any = None, *, alpha: Any = 1, conjugate: bool = False, out: Any = None
) -> Any:
    """`a + alpha * outer(x, y)`. With `conjugate`, `y` is conjugated, as in BLAS's `gerc`."""
    flags = _CONJUGATED[truth("conjugate", conjugate)]
    return _GER(flags, (x, y, a), alpha, int(a is not None), out)


def symv(
    a: Any,
    x: Any,
    y: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    lower: bool = False,
    out: Any = None,
) -> Any:
    """`gemv` for a symmetric matrix, of which the upper or the `lower` triangle is given."""
    return _SYMV(Flags(truth("lower", lower)), (a, x, y), alpha, beta, out)


def hemv(
    a: Any,
    x: Any,
    y: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    lower: bool = False,
    out: Any = None,
) -> Any:
    """As `symv`, for a Hermitian matrix. The imaginary parts of its diagonal are ignored."""
    return _SYMV(Flags(truth("lower", lower), conjugate=True), (a, x, y), alpha, beta, out)


def syr(x: Any, a: Any = None, *, alpha: Any = 1, lower: bool = False, out: Any = None) -> Any:
    """One triangle of `a + alpha * outer(x, x)`. The other is 0, or untouched if `out` is `a`."""
    return _SYR(symmetric.update_flags(lower, 0, a, out), (x, a), alpha, int(a is not None), out)


def trmv(
    a: Any,
    x: Any,
    *,
    lower: bool = False,
    trans: Any = 0,
    unit_diagonal: bool = False,
    out: Any = None,
) -> Any:
    """`a @ x` for the upper or the `lower` triangle of `a`. `trans` is as in `gemv`."""
    return _TRMV(recursion.flags_of(0, lower, trans, unit_diagonal), (a, x), 1, 0, out)


def trsv(
    a: Any,
    x: Any,
    *,
    lower: bool = False,
    trans: Any = 0,
    unit_diagonal: bool = False,
    out: Any = None,
) -> Any:
    """The vector that `trmv` turns into `x`. A zero on the diagonal gives infinities or NaN.

    >>> trsv(np.array([[2.0, np.nan], [1.0, 4.0]]), np.array([2.0, 9.0]), lower=True)
    array([1., 2.])
    """
    return _TRSV(recursion.flags_of(0, lower, trans, unit_diagonal), (a, x), 1, 0, out)
