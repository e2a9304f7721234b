"""The factorizations and solvers of `numpy.linalg`. Leading axes are a batch."""

from __future__ import annotations

import operator
import warnings
from typing import Any, NamedTuple

from ferrum_numba.blas.problem import PLAIN_PRODUCT
from ferrum_numba.blas.routines import as_scalar
from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.linalg.arguments import (
    numpy_dtype,
    planned,
    require_matrices,
    require_square,
    routine,
)
from ferrum_numba.linalg.factors import definite, lu, orthogonal
from ferrum_numba.linalg.factors.systems import system, with_status
from ferrum_numba.linalg.status import raise_if_failed
from ferrum_numba.linalg.steps import set_identity
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import matrix_transpose
from ferrum_numba.tensor.windows import strided

_MODES = ("reduced", "complete", "r", "raw")
_DEPRECATED_MODES = {"f": "reduced", "full": "reduced", "e": "economic", "economic": "economic"}


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _check_solve(a: Layout, b: Layout, check: bool) -> Composite:
    require_square(a)
    return system(lu.solve, a, b, numpy_dtype(a, b), has_status=check)


def _like(a: Layout, steps: Any, check: bool) -> Composite:
    require_square(a)
    return with_status(steps, Layout.contiguous(a.shape, numpy_dtype(a)), a.shape[:-2], check)


def _check_inverse(a: Layout, check: bool) -> Composite:
    return _like(a, lambda a, *results: lu.solve(a, None, *results), check)


def _check_cholesky(a: Layout, upper: bool, check: bool) -> Composite:
    def steps(a: Any, factor: Any, status: Any = None) -> None:
        definite.factor(*(map(matrix_transpose, (a, factor)) if upper else (a, factor)), status)  # type: ignore[call-arg]

    return _like(a, steps, check)


def _check_determinant(a: Layout, logarithm: bool) -> Composite:
    def steps(a: Any, *results: Any) -> None:
        if a.size:
            return lu.determinant(a, *results)
        for result, of_nothing in zip(results, (1, 0), strict=False):
            copyto(result, of_nothing)

    require_square(a)
    dtypes = numpy_dtype(a), *[real_dtype(numpy_dtype(a))] * logarithm
    return planned(steps, *(Layout.contiguous(a.shape[:-2], dtype) for dtype in dtypes))


def _check_qr(a: Layout, mode: str) -> Composite:
    require_matrices(a)
    (*batch, m, n), dtype = a.shape, numpy_dtype(a)
    k = m if mode == "complete" else min(m, n)
    steps, *cores = {
        "r": (orthogonal.only_r, (k, n)),
        "raw": (orthogonal.raw, (n, m), (k,)),
        "economic": (orthogonal.economic, (m, n)),
    }.get(mode, (orthogonal.both_factors, (m, k), (k, n)))
    return planned(steps, *(Layout.contiguous((*batch, *core), dtype) for core in cores))  # type: ignore[arg-type,misc]


_SOLVE = routine(_check_solve, "a", "b")
_INVERSE = routine(_check_inverse, "a")
_CHOLESKY = routine(_check_cholesky, "a")
_DETERMINANT = routine(_check_determinant, "a")
_QR = routine(_check_qr, "a")
_IDENTITY = routine(lambda a: Composite(a.shape, a.dtype, lambda _, out: set_identity(out)), "a")


def _checked(results: tuple[Any, Any], message: str) -> Any:
    raise_if_failed(results[1], message)
    return results[0]


def solve(a: Any, b: Any, *, check: bool = True) -> Any:
    """The `x` for which `a @ x` is `b`, by LU with partial pivoting.

    `b` is one vector if it has one axis, and otherwise a stack of matrices. A singular matrix
    raises LinAlgError. Without `check` there is no wait for a GPU, and its `x` is not finite.

    >>> solve(np.array([[2.0, 0.0], [2.0, 4.0]]), np.array([2.0, 10.0]))
    array([1., 2.])
    """
    results = call(_SOLVE, (bool(check),), a, None, b)
    return _checked(results, "Singular matrix") if check else results


def inv(a: Any, *, check: bool = True) -> Any:
    """`solve` for the identity."""
    results = call(_INVERSE, (bool(check),), a)
    return _checked(results, "Singular matrix") if check else results


def cholesky(a: Any, /, *, upper: bool = False, check: bool = True) -> Any:
    """The lower triangle `L` for which `L @ L^H` is `a`, or with `upper` its conjugate transpose.

    Only that triangle of `a` is used. A matrix that is not positive definite raises LinAlgError.
    Without `check` there is no wait for a GPU, and its factor has a zero on the diagonal.

    >>> cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
    """
    results = call(_CHOLESKY, (bool(upper), bool(check)), a)
    return _checked(results, "Matrix is not positive definite") if check else results


def det(a: Any) -> Any:
    """The determinant, by LU. It overflows or vanishes only if the whole product does."""
    return as_scalar(call(_DETERMINANT, (False,), a))


def slogdet(a: Any) -> SlogdetResult:
    """The determinant's sign and the logarithm of its modulus: 0 and -inf if it is zero."""
    return SlogdetResult(*map(as_scalar, call(_DETERMINANT, (True,), a)))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Householder's QR of (m, n) matrices, with LAPACK's signs. With k = min(m, n), `mode` gives:

    "reduced": Q (m, k) and R (k, n). "complete": Q (m, m) and R (m, n). "r": only R (k, n).
    "raw": h (n, m), whose transpose has R and the reflectors below it, and their k factors.
    """
    if mode not in _MODES:
        if not isinstance(mode, str) or mode not in _DEPRECATED_MODES:
            raise ValueError(f"Unrecognized mode {mode!r}; it must be one of {_MODES}")
        warnings.warn(f"The {mode!r} option is deprecated.", DeprecationWarning, stacklevel=2)
        mode = _DEPRECATED_MODES[mode]
    results = call(_QR, (mode,), a)
    return QRResult(*results) if mode in _MODES[:2] else results


def matrix_power(a: Any, n: int, *, check: bool = True) -> Any:
    """`a` times itself, by repeated squaring. If `n` is negative, `inv(a, check=check)` is."""
    require_square(strided(a)._layout)
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"exponent must be an integer, got {n!r}") from None
    if n in (0, 1):
        return call(COPY if n else _IDENTITY, (), a)
    square, power = a if n > 0 else inv(a, check=check), None
    for position, bit in enumerate(reversed(f"{abs(n):b}")):
        if position:
            square = call(PLAIN_PRODUCT, (), square, None, square)
        if bit == "1":
            power = square if power is None else call(PLAIN_PRODUCT, (), power, None, square)
    return power
