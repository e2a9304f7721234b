"""NumPy's sums of products. Each is one matrix product, on the operands as they lie."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ferrum_numba.blas import pairing
from ferrum_numba.blas.problem import PLAIN_PRODUCT, PRODUCT, Settings, product_dtype
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.promotion import can_store
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import is_number
from ferrum_numba.tensor.shapes import integers
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import moveaxis, reshape
from ferrum_numba.tensor.windows import strided

__all__ = ["dot", "inner", "matmul", "matvec", "tensordot", "vdot", "vecdot", "vecmat"]

_CONJUGATE_A = (True, False)
_MATMUL = Settings()
_MATVEC = Settings(pairing=(pairing.as_matvec,))
_VECMAT = Settings(pairing=(pairing.as_vecmat,), conjugate=_CONJUGATE_A)


def product_into(settings: Settings, a: Any, b: Any, out: Any, dtype: DTypeLike | None) -> Any:
    """As with NumPy's ufuncs, `out` may have any dtype that the result casts to as "same_kind"."""
    if dtype is not None:
        settings = settings._replace(dtype=as_dtype(dtype))
    given = getattr(out, "dtype", None)
    if given is None or (
        dtype is None and given is getattr(a, "dtype", 0) is getattr(b, "dtype", 0)
    ):
        return call(PRODUCT, (settings,), a, out, b)
    target = strided(out)
    natural = settings.dtype or product_dtype(strided(a).dtype, strided(b).dtype)
    if natural == target.dtype or not can_store(natural, target.dtype):
        return call(PRODUCT, (settings,), a, out, b)
    result = call(PRODUCT, (settings,), a, None, b)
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
    return product_into(_MATMUL, a, b, out, dtype)


def matvec(a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The matrices of `a` times the vectors along the last axis of `b`."""
    return product_into(_MATVEC, a, b, out, dtype)


def vecmat(a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The conjugates of the vectors along the last axis of `a` times the matrices of `b`."""
    return product_into(_VECMAT, a, b, out, dtype)


@functools.lru_cache(maxsize=256)
def _paired(rule: Callable[..., pairing.Pairing], *arguments: Any) -> Settings:
    conjugates = rule is pairing.as_vecdot
    return Settings(pairing=(rule, *arguments), conjugate=(conjugates, False))


def vecdot(
    a: Any, b: Any, /, out: Any = None, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Any:
    """The sum of `conj(a) * b` along an axis; the other axes broadcast."""
    return product_into(_paired(pairing.as_vecdot, operator.index(axis)), a, b, out, dtype)


def _ndim(x: Any) -> int:
    return x.ndim if hasattr(x, "ndim") else strided(x).ndim


def vdot(a: Any, b: Any, /) -> Any:
    """`vecdot` of the flattened arrays."""
    return vecdot(*(x if _ndim(x) == 1 else reshape(strided(x), -1) for x in (a, b)))


def _along(a: Any, b: Any, from_end: int, out: Any) -> Any:
    """Along the last axis of `a`, and the one of `b` that is so far from its end, or its first."""
    a_ndim, b_ndim = _ndim(a), _ndim(b)
    if not a_ndim or not b_ndim:
        # Unlike `multiply`, NumPy's gives a Python number its full precision.
        a, b = (np.asarray(x)[()] if is_number(x) else x for x in (a, b))
        return xp.multiply(a, b, out=out)
    settings = _paired(pairing.as_tensordot, (a_ndim - 1,), (max(b_ndim - from_end, 0),))
    return call(PRODUCT, (settings,), a, out, b)


def inner(a: Any, b: Any, /) -> Any:
    """For each line along the last axis of `a` and each of `b`, the sum of their products."""
    return _along(a, b, 1, None)


def dot(a: Any, b: Any, /, out: Any = None) -> Any:
    """The sums of products along the last axis of `a` and the last but one of `b`."""
    return _along(a, b, 2, out)


def summed_as_one(
    a: Strided, a_axes: Sequence[int], b: Strided, b_axes: Sequence[int]
) -> list[Strided]:
    """Both with these axes joined into a last one, in the order that the larger has in memory."""
    larger, its_axes = (a, a_axes) if a.size >= b.size else (b, b_axes)
    order = sorted(range(len(a_axes)), key=lambda i: -abs(larger.strides[its_axes[i]]))
    joined = []
    for x, axes in ((a, a_axes), (b, b_axes)):
        kept = x.ndim - len(axes)
        moved = moveaxis(x, [axes[i] for i in order], range(kept, x.ndim))
        joined.append(reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:]))))
    return joined


def _summed_axes(axes: Any, a_ndim: int, b_ndim: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not np.iterable(axes):
        if (count := operator.index(axes)) < 0:
            raise ValueError(f"axes is {axes}; a number of axes must not be negative")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"axes is {axes}; it must be a number, or the axes of a and those of b")
    a_axes = normalize_axis_tuple(integers(axes[0], "axes"), a_ndim, "axes")
    b_axes = normalize_axis_tuple(integers(axes[1], "axes"), b_ndim, "axes")
    if len(a_axes) != len(b_axes):
        raise ValueError(f"axes is {axes}; it must name as many axes of a as of b")
    return a_axes, b_axes


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Any:
    """The sums of products over the last `axes` axes of `a` and the first of `b`, or over two
    lists of axes. The result has the other axes of `a`, then those of `b`.

    >>> tensordot(np.ones((2, 3, 4)), np.ones((4, 3, 5)), axes=([1, 2], [1, 0])).shape
    (2, 5)
    """
    a_axes, b_axes = _summed_axes(axes, _ndim(a), _ndim(b))
    if len(a_axes) > 1:
        a, b = strided(a), strided(b)
        sizes = [a.shape[axis] for axis in a_axes], [b.shape[axis] for axis in b_axes]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"a has shape {a.shape} and b has shape {b.shape}; "
                f"the sizes to sum over, {sizes[0]} and {sizes[1]}, must be equal"
            )
        a, b = summed_as_one(a, a_axes, b, b_axes)
        a_axes, b_axes = (a.ndim - 1,), (b.ndim - 1,)
    return call(PRODUCT, (_paired(pairing.as_tensordot, a_axes, b_axes),), a, None, b)
