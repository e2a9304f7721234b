"""NumPy's sums of products. Each is one matrix product, on the operands as they lie."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ferrum_numba.blas import pairing
from ferrum_numba.blas.problem import PLAIN_PRODUCT, Settings, product_dtype, product_with
from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import can_store
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import is_number
from ferrum_numba.tensor.composite import Composite, Placeholder
from ferrum_numba.tensor.shapes import integers, reshaped
from ferrum_numba.tensor.views import moveaxis, reshape
from ferrum_numba.tensor.windows import strided

__all__ = ["dot", "inner", "matmul", "matvec", "tensordot", "vdot", "vecdot", "vecmat"]

_CONJUGATE_A = (True, False)
_MATMUL = Settings()
_MATVEC = Settings(pairing=(pairing.as_matvec,))
_VECMAT = Settings(pairing=(pairing.as_vecmat,), conjugate=_CONJUGATE_A)
_PLAIN_MATVEC, _PLAIN_VECMAT = product_with(_MATVEC), product_with(_VECMAT)
_DOT = product_with(Settings(pairing=(pairing.as_dot,)))
_INNER = product_with(Settings(pairing=(pairing.as_tensordot, (-1,), (-1,))))


def _product_into(settings: Settings, a: Any, b: Any, out: Any, dtype: DTypeLike | None) -> Any:
    """As with NumPy's ufuncs, `out` may have any dtype that the result casts to as "same_kind"."""
    if dtype is not None:
        settings = settings._replace(dtype=as_dtype(dtype))
    given, product = getattr(out, "dtype", None), product_with(settings)
    if given is None or (
        dtype is None and given is getattr(a, "dtype", 0) is getattr(b, "dtype", 0)
    ):
        return call(product, (), a, out, b)
    target = strided(out)
    natural = settings.dtype or product_dtype(strided(a).dtype, strided(b).dtype)
    if natural == target.dtype or not can_store(natural, target.dtype):
        return call(product, (), a, out, b)
    result = call(product, (), a, None, b)
    if tuple(result.shape) != target.shape:
        raise ValueError(f"out has shape {target.shape}; the result has shape {result.shape}")
    xp.copyto(out, result)
    return out


def matmul(a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """`a @ b`: matrices in the last two axes, and a batch that broadcasts in the others.

    A vector stands for a row on the left and for a column on the right. Half precision is summed
    in float32, and integers wrap.

    >>> matmul(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """
    if out is None and dtype is None:
        return call(PLAIN_PRODUCT, (), a, None, b)
    return _product_into(_MATMUL, a, b, out, dtype)


def matvec(a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The matrices of `a` times the vectors along the last axis of `b`."""
    if out is None and dtype is None:
        return call(_PLAIN_MATVEC, (), a, None, b)
    return _product_into(_MATVEC, a, b, out, dtype)


def vecmat(a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The conjugates of the vectors along the last axis of `a` times the matrices of `b`."""
    if out is None and dtype is None:
        return call(_PLAIN_VECMAT, (), a, None, b)
    return _product_into(_VECMAT, a, b, out, dtype)


@functools.lru_cache(maxsize=128)
def _along(axis: int) -> tuple[Settings, Operation]:
    settings = Settings(pairing=(pairing.as_vecdot, axis), conjugate=_CONJUGATE_A)
    return settings, product_with(settings)


def vecdot(
    a: Any, b: Any, /, out: Any = None, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Any:
    """The sum of `conj(a) * b` along an axis; the other axes broadcast."""
    settings, plain = _along(operator.index(axis))
    if out is None and dtype is None:
        return call(plain, (), a, None, b)
    return _product_into(settings, a, b, out, dtype)


def _ndim(x: Any) -> int:
    try:
        return x.ndim
    except AttributeError:
        return strided(x).ndim


def vdot(a: Any, b: Any, /) -> Any:
    """`vecdot` of the flattened arrays."""
    if not _ndim(a) == _ndim(b) == 1:
        a, b = reshape(strided(a), -1), reshape(strided(b), -1)
    return call(_along(-1)[1], (), a, None, b)


def _scaled(a: Any, b: Any, out: Any) -> Any:
    """Unlike `multiply`, NumPy's products give a Python number its full precision."""
    a, b = (np.asarray(x)[()] if is_number(x) else x for x in (a, b))
    return xp.multiply(a, b, out=out)


def inner(a: Any, b: Any, /) -> Any:
    """For each line along the last axis of `a` and each of `b`, the sum of their products."""
    return call(_INNER, (), a, None, b) if _ndim(a) and _ndim(b) else _scaled(a, b, None)


def dot(a: Any, b: Any, /, out: Any = None) -> Any:
    """The sums of products along the last axis of `a` and the last but one of `b`."""
    return call(_DOT, (), a, out, b) if _ndim(a) and _ndim(b) else _scaled(a, b, out)


def _in_one_axis(x: Placeholder, axes: Sequence[int]) -> Placeholder:
    """These axes as a last one: a view if their strides allow it, and otherwise a copy."""
    kept = x.ndim - len(axes)
    x = moveaxis(x, axes, range(kept, x.ndim))
    shape = *x.shape[:kept], math.prod(x.shape[kept:])
    if reshaped(x.shape, x.strides, x.itemsize, shape)[1] is None:
        x = call(COPY, (), x, x.temporary(x.shape, x.dtype))
    return reshape(x, shape)


def summed_as_one(
    a: Placeholder, a_axes: Sequence[int], b: Placeholder, b_axes: Sequence[int]
) -> list[Placeholder]:
    """Both with these axes joined into a last one, in the order that the larger has in memory."""
    larger, its_axes = (a, a_axes) if a.size >= b.size else (b, b_axes)
    order = sorted(range(len(a_axes)), key=lambda i: -abs(larger.strides[its_axes[i]]))
    return [_in_one_axis(x, [axes[i] for i in order]) for x, axes in ((a, a_axes), (b, b_axes))]


def _check_several(a: Layout, b: Layout, axes: tuple[Sequence[int], ...]) -> Composite:
    def steps(a: Placeholder, b: Placeholder, out: Placeholder) -> None:
        a, b = summed_as_one(a, a_axes, b, b_axes)
        call(_INNER, (), a, out, b)

    a_axes, b_axes = map(normalize_axis_tuple, axes, (a.ndim, b.ndim), ["axes"] * 2)
    sides = (a.shape, a_axes), (b.shape, b_axes)
    sizes = [[shape[axis] for axis in summed] for shape, summed in sides]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"a has shape {a.shape} and b has shape {b.shape}; "
            f"the sizes to sum over, {sizes[0]} and {sizes[1]}, must be equal"
        )
    kept = (n for shape, summed in sides for axis, n in enumerate(shape) if axis not in summed)
    return Composite(tuple(kept), product_dtype(a.dtype, b.dtype), steps)


@functools.lru_cache(maxsize=256)
def _over(axes: int | tuple[Sequence[int], ...]) -> Operation:
    if isinstance(axes, int) and axes < 0:
        raise ValueError(f"axes is {axes}; a number of axes must not be negative")
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    if len(pair) != 2:
        raise ValueError(f"axes is {axes}; it must be a number, or the axes of a and those of b")
    if len(pair[0]) != len(pair[1]):
        raise ValueError(f"axes is {axes}; it must name as many axes of a as of b")
    if len(pair[0]) > 1:
        return Operation("composite", functools.partial(_check_several, axes=pair), ("a", "b"))
    return product_with(Settings(pairing=(pairing.as_tensordot, *pair)))


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Any:
    """The sums of products over the last `axes` axes of `a` and the first of `b`, or over two
    lists of axes. The result has the other axes of `a`, then those of `b`.

    >>> tensordot(np.ones((2, 3, 4)), np.ones((4, 3, 5)), axes=([1, 2], [1, 0])).shape
    (2, 5)
    """
    if type(axes) is not int:
        are_lists = np.iterable(axes)
        axes = tuple(integers(x, "axes") for x in axes) if are_lists else operator.index(axes)
    return call(_over(axes), (), a, None, b)
