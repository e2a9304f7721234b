"""Level 1: vectors. They lie along the last axis, and the other axes are a batch."""

from __future__ import annotations

from typing import Any

from ferrum_numba.blas import pointwise
from ferrum_numba.blas.measures import MEASURE
from ferrum_numba.blas.routines import Flags, Routine, add_product, as_scalar, column
from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.tensor.views import matrix_transpose
from ferrum_numba.tensor.windows import writable

_AXPY = pointwise.on_vectors("axpy", "xy", ("alpha",))
_SCAL = pointwise.on_vectors("scal", "x", ("alpha",))
_ROT = pointwise.on_vectors("rot", "xy", ("c", "s"), results=2)


def axpy(x: Any, y: Any, *, alpha: Any = 1, out: Any = None) -> Any:
    """`alpha * x + y`, which is `y` if `alpha` is 0. BLAS's update in place is `out=y`.

    >>> axpy(np.array([1.0, 2.0]), np.array([10.0, 20.0]), alpha=3)
    array([13., 26.])
    """
    return call(_AXPY, (), x, out, y, alpha)


def scal(x: Any, *, alpha: Any, out: Any = None) -> Any:
    """`alpha * x`. A real `alpha` scales the two parts of a complex number separately."""
    return call(_SCAL, (), x, out, alpha)


def copy(x: Any, *, out: Any = None) -> Any:
    """A copy of `x`."""
    return call(COPY, (), x, out)


def swap(x: Any, y: Any) -> tuple[Any, Any]:
    """Exchange the contents of two arrays of one shape and dtype, in place. Returns `(x, y)`."""
    writable(x), writable(y, "y")
    call(pointwise.PAIR, (), x, (y, x), y)
    return x, y


def rot(x: Any, y: Any, *, c: Any, s: Any, out: Any = None) -> tuple[Any, Any]:
    """The plane rotation `(c * x + s * y, c * y - conj(s) * x)`. `out` is a pair."""
    return call(_ROT, (), x, out, y, c, s)


def _dot(flags: Flags, x: Any, y: Any, alpha: Any, beta: Any, out: Any) -> None:
    row, total = matrix_transpose(column(x)), out._view((*out.shape, 1, 1), (*out.strides, 0, 0))
    add_product(row, column(y), None, alpha, beta, total, conjugate=(flags.conjugate, False))


_SUM_OF_PRODUCTS = Routine(_dot, "xy", lambda flags: "n n ", adds=False)
_DOT, _DOTC = (_SUM_OF_PRODUCTS.with_flags(Flags(conjugate=each)) for each in (False, True))


def dot(x: Any, y: Any, *, out: Any = None) -> Any:
    """The sum of `x * y`, with no conjugate: BLAS's `dotu` for complex vectors."""
    return as_scalar(call(_DOT, (), y, out, x), out)


def dotc(x: Any, y: Any, *, out: Any = None) -> Any:
    """The sum of `conj(x) * y`."""
    return as_scalar(call(_DOTC, (), y, out, x), out)


def nrm2(x: Any, *, out: Any = None) -> Any:
    """The Euclidean length, in one pass. It overflows or vanishes only if the length itself does.

    >>> nrm2(np.array([3, 4], np.float32) * 2.0**100) / 2.0**100
    np.float32(5.0)
    """
    return as_scalar(call(MEASURE, ("nrm2",), x, out), out)


def asum(x: Any, *, out: Any = None) -> Any:
    """The sum of `abs(x.real) + abs(x.imag)`."""
    return as_scalar(call(MEASURE, ("asum",), x, out), out)


def iamax(x: Any, *, out: Any = None) -> Any:
    """The index, from 0, of the first NaN or else the first largest `abs(x.real) + abs(x.imag)`."""
    return as_scalar(call(MEASURE, ("iamax",), x, out), out)
