"""Level 3: symmetric, Hermitian and triangular matrices. Leading axes are a batch."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas import symmetric
from ferrum_numba.blas.routines import Flags, Routine
from ferrum_numba.blas.signatures import is_right, truth
from ferrum_numba.blas.triangular import recursion


def _beside_square(flags: Flags) -> str:
    return "nn mn mn" if flags.right else "mm mn mn"


def _factor(flags: Flags) -> str:
    return "nk " if flags.trans == "N" else "kn "


_SYMM = Routine(symmetric.multiply, "abc", lambda flags: _beside_square(flags) + " mn")
_SYRK = Routine(
    symmetric.update,
    "ac",
    lambda flags: _factor(flags) + "nn nn",
    check=symmetric.check_update,
)
_SYR2K = Routine(
    symmetric.update_by_pair, "abc", lambda flags: _factor(flags) * 2 + "nn nn",
    check=symmetric.check_update,
)  # fmt: skip
_TRMM = Routine(recursion.multiply, "ab", _beside_square, adds=False)
_TRSM = Routine(recursion.solve, "ab", _beside_square, adds=False, divides=True)


def symm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    side: Any = "left",
    lower: bool = False,
    out: Any = None,
) -> Any:
    """`alpha * a @ b + beta * c`, or `b @ a` in it if `side` is "right".

    `a` is symmetric, and only its upper or its `lower` triangle is used.
    """
    return _SYMM(Flags(truth("lower", lower), right=is_right(side)), (a, b, c), alpha, beta, out)


def hemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    side: Any = "left",
    lower: bool = False,
    out: Any = None,
) -> Any:
    """As `symm`, for a Hermitian `a`. The imaginary parts of its diagonal are ignored."""
    flags = Flags(truth("lower", lower), right=is_right(side), conjugate=True)
    return _SYMM(flags, (a, b, c), alpha, beta, out)


def syrk(
    a: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    lower: bool = False,
    trans: Any = 0,
    out: Any = None,
) -> Any:
    """The upper or the `lower` triangle of `alpha * a @ a.mT + beta * c`.

    With `trans` 1 or "T" the product is `a.mT @ a`. The other triangle of the result is zero,
    unless `out` is `c`, where it is left as it was.

    >>> syrk(np.array([[1.0, 2.0], [3.0, 4.0]]), lower=True)
    array([[ 5.,  0.],
           [11., 25.]])
    """
    return _SYRK(symmetric.update_flags(lower, trans, c, out), (a, c), alpha, beta, out)


def herk(
    a: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    lower: bool = False,
    trans: Any = 0,
    out: Any = None,
) -> Any:
    """As `syrk`, with a conjugate transpose, which `trans` 2 or "C" puts first.

    `alpha` and `beta` are real, and so is the diagonal, whatever its imaginary parts in `c`.
    """
    flags = symmetric.update_flags(lower, trans, c, out, conjugate=True)
    return _SYRK(flags, (a, c), alpha, beta, out)


def syr2k(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    lower: bool = False,
    trans: Any = 0,
    out: Any = None,
) -> Any:
    """As `syrk`, for `alpha * (a @ b.mT + b @ a.mT) + beta * c`."""
    return _SYR2K(symmetric.update_flags(lower, trans, c, out), (a, b, c), alpha, beta, out)


def trmm(
    a: Any,
    b: Any,
    *,
    alpha: Any = 1,
    side: Any = "left",
    lower: bool = False,
    trans: Any = 0,
    unit_diagonal: bool = False,
    out: Any = None,
) -> Any:
    """`alpha * a @ b`, or `alpha * b @ a` if `side` is "right", for a triangular `a`.

    Only its upper or its `lower` triangle is used, and with `unit_diagonal` its diagonal is taken
    as ones. `trans` is 1 or "T" for its transpose, and 2 or "C" for the conjugate transpose.
    """
    return _TRMM(recursion.flags_of(side, lower, trans, unit_diagonal), (a, b), alpha, 0, out)


def trsm(
    a: Any,
    b: Any,
    *,
    alpha: Any = 1,
    side: Any = "left",
    lower: bool = False,
    trans: Any = 0,
    unit_diagonal: bool = False,
    out: Any = None,
) -> Any:
    """The `x` for which `a @ x`, or `x @ a` if `side` is "right", is `alpha * b`.

    The flags are those of `trmm`. It solves by substitution and inverts no block, so it is backward
    stable however ill-conditioned `a` is. A zero on the diagonal gives infinities or NaN.

    >>> trsm(np.array([[2.0, 1.0], [0.0, 4.0]]), np.eye(2))
    array([[ 0.5  , -0.125],
           [ 0.   ,  0.25 ]])
    """
    return _TRSM(recursion.flags_of(side, lower, trans, unit_diagonal), (a, b), alpha, 0, out)
