"""Products that are a multiplication and a sum."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ferrum_numba.core.promotion import computed_as, promote_types
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, is_number
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import broadcast_to, diagonal, moveaxis, narrow, reshape
from ferrum_numba.tensor.windows import native, new_like, strided

__all__ = ["dot", "inner", "outer", "trace", "vdot", "vecdot"]

_LEAST_ROOM = 1 << 22  # products held at once, however small the operands: enough to fill a GPU


def _summed(a: Strided, b: Strided, room: int) -> Any:
    """Operands of one shape, in pieces of at most `room` products."""
    if a.size <= room:
        products = xp.multiply(a, b)
        dtype = strided(products).dtype
        return (
            xp.any(products, axis=-1)
            if dtype.kind == "b"
            else xp.sum(products, axis=-1, dtype=dtype)
        )
    axis = int(np.argmax(a.shape[:-1]))
    size, step = a.shape[axis], max(1, a.shape[axis] * room // a.size)
    result = new_like(a, a.shape[:-1], promote_types(a.dtype, b.dtype))
    for start in range(0, size, step):
        into, *parts = (narrow(x, axis, start, min(step, size - start)) for x in (result, a, b))
        assign(into, _summed(parts[0], parts[1], room))
    return native(result)


def _contract(a: Strided, b: Strided) -> Any:
    """Sum the products along the last axis, and broadcast the others."""
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the axes to sum over have sizes {a.shape[-1]} and {b.shape[-1]}")
    dtype, shape = promote_types(a.dtype, b.dtype), np.broadcast_shapes(a.shape, b.shape)
    if computed_as(dtype) != dtype:
        return xp.astype(_contract(strided(xp.astype(a, computed_as(dtype))), b), dtype)
    room = max(a.size, b.size, _LEAST_ROOM)
    return _summed(broadcast_to(a, shape), broadcast_to(b, shape), room)


def _conjugated(x: Strided) -> Strided:
    return strided(xp.conj(x)) if x.dtype.kind == "c" else x


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The sum of `conj(x1) * x2` along an axis; the other axes broadcast."""
    a, b = (moveaxis(x, normalize_axis_index(axis, x.ndim), -1) for x in map(strided, (x1, x2)))
    return _contract(_conjugated(a), b)


def vdot(a: Any, b: Any, /) -> Any:
    """`vecdot` of the flattened arrays."""
    return vecdot(reshape(strided(a), -1), reshape(strided(b), -1))


def inner(a: Any, b: Any, /) -> Any:
    """For each line along the last axis of `a` and each of `b`, the sum of their products."""
    left, right = strided(a), strided(b)
    if not left.ndim or not right.ndim:
        # Unlike `multiply`, NumPy's gives a Python number its full precision.
        return xp.multiply(*(np.asarray(x)[()] if is_number(x) else x for x in (a, b)))
    *rows, length = left.shape
    return _contract(reshape(left, (*rows, *(1,) * (right.ndim - 1), length)), right)


def dot(a: Any, b: Any, /) -> Any:
    """NumPy's `dot`: the sums of products along the last axis of `a` and the last but one of `b`.

    It multiplies and then sums, in pieces, so two large matrices take far longer than a GEMM.
    """
    right = strided(b)
    return inner(a, moveaxis(right, -2, -1) if right.ndim > 1 and strided(a).ndim else b)


def outer(a: Any, b: Any, /, out: Any = None) -> Any:
    """The product of each element of `a`, by row, with each of `b`, by column."""
    left = strided(a)
    column = reshape(left, (left.size, 1))
    return xp.multiply(column, reshape(strided(b), -1), out=out)


def trace(
    x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Any:
    """The sum of a `diagonal`."""
    return xp.sum(diagonal(strided(x), offset, axis1, axis2), axis=-1, dtype=dtype)
