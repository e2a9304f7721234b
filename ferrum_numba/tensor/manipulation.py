"""Functions that copy elements into a new arrangement."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.registry import implement
from ferrum_numba.core.room import check_table
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.copy import Roll
from ferrum_numba.tensor.indexing.functions import take_unchecked
from ferrum_numba.tensor.known_views import viewing
from ferrum_numba.tensor.shapes import as_shape, integers, replaced, shared_order
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import (
    Axes,
    atleast_1d,
    broadcast_to,
    diagonal,
    narrow,
    reshape,
)
from ferrum_numba.tensor.windows import any_kind, copied, in_numpy, native, new_like, strided

__all__ = ["ascontiguousarray", "copy", "diag", "diff", "meshgrid", "repeat", "roll", "tile"]


_COPY = Operation("copy", lambda x: Roll(x.shape, x.dtype, (0,) * x.ndim, shared_order(x)))


def copy(x: Any, /) -> Any:
    """A dense copy, whose axes lie in memory in the same order."""
    return dispatch.call(_COPY, (), x)


@viewing
def ascontiguousarray(x: Any, /, dtype: DTypeLike | None = None) -> Any:
    """`x` in C order with at least one axis, copied only if it has to be."""
    if dtype is not None and as_dtype(dtype) != x.dtype:
        x = strided(xp.astype(x, dtype))
    return atleast_1d(x if x._layout.is_contiguous else copied(x))


def _check_roll(x: Layout, amounts: Shape, axes: Shape) -> Roll:
    axes, shifts = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True), [0] * x.ndim
    if len(amounts) != len(axes) and 1 not in (len(amounts), len(axes)):
        raise ValueError(f"shift {amounts} must be one integer, or one for each of the axes {axes}")
    for amount, along in zip(*np.broadcast_arrays(np.array(amounts, object), axes), strict=True):
        shifts[along] = (shifts[along] + amount) % max(x.shape[along], 1)
    return Roll(x.shape, x.dtype, tuple(shifts), shared_order(x))


_ROLL = Operation("roll", _check_roll)
implement(
    _ROLL, cpu="ferrum_numba.tensor.copy:plan_on_cpu", cuda="ferrum_numba.tensor.copy:plan_on_gpu"
)


def roll(x: Any, /, shift: Axes, axis: Axes | None = None) -> Any:
    """A copy in which elements move `shift` places along the axes, or along the flattened array."""
    amounts = integers(shift, "shift")
    if axis is not None:
        return dispatch.call(_ROLL, (amounts, integers(axis, "axis")), x)
    source = strided(x)
    result = new_like(source, source.shape, source.dtype)
    dispatch.call(_ROLL, (amounts, (0,)), reshape(source, -1), reshape(result, -1))
    return native(result)


def _spread(x: Layout, sizes: Shape, spread: Shape, shape: Shape) -> Composite:
    """`x` with ones added to have these `sizes`, broadcast to `spread`, and then in `shape`."""
    return Composite(shape, x.dtype, lambda x, out: assign(reshape(out, spread), reshape(x, sizes)))


def _check_tile(x: Layout, counts: Shape) -> Composite:
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = [*zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True)]
    given = tuple(n for size in sizes for n in (1, size))
    return _spread(x, given, sum(pairs, ()), tuple(count * size for count, size in pairs))


_TILE = Operation("composite", _check_tile)


def tile(x: Any, /, reps: Axes) -> Any:
    """Copies of the whole of `x`, so many along each axis."""
    return dispatch.call(_TILE, (as_shape(reps, "reps"),), x)


def _check_repeat(x: Layout, each: int, axis: int | None) -> Composite:
    if each < 0:
        raise ValueError(f"repeats must not be negative, got {each}")
    if axis is None:
        return _spread(x, (*x.shape, 1), (*x.shape, each), (x.size * each,))
    sizes = x.shape or (1,)
    axis = normalize_axis_index(axis, len(sizes))
    given, spread = (replaced(sizes, axis, sizes[axis], count) for count in (1, each))
    return _spread(x, given, spread, replaced(sizes, axis, sizes[axis] * each))


_REPEAT = Operation("composite", _check_repeat)


def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Any:
    """Each element so many times along an axis, or of the flattened array.

    Counts on a GPU make the call wait for their sum.
    """
    if type(repeats) is int:
        return dispatch.call(_REPEAT, (repeats, None if axis is None else operator.index(axis)), x)
    source = reshape(strided(x), -1) if axis is None else atleast_1d(strided(x))
    axis = normalize_axis_index(axis or 0, source.ndim)
    size, counts = source.shape[axis], strided(repeats)
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, got {counts.dtype}")
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeats must be one count or {size} of them, got shape {counts.shape}")
    on_host = counts.device.type == "cpu" or counts.size <= 1
    if not on_host:
        refuse_while_explaining("the length of the result")
    known = in_numpy(counts if on_host else xp.min(counts, keepdims=True))
    if (known < 0).any():
        raise ValueError(f"repeats must not be negative, got {known.min()}")
    if counts.size <= 1:
        return repeat(source, int(known.sum()), axis)
    if on_host:
        check_table("the index of the repeats", int(known.sum(dtype=float)))  # int64 could wrap
        return take_unchecked(source, np.repeat(np.arange(size), known.astype(np.int64)), axis)
    ends = strided(xp.cumulative_sum(counts, dtype=np.int64))
    places = xp.arange(in_numpy(narrow(ends, 0, size - 1, 1)).item(), device=counts.device)
    return take_unchecked(source, xp.searchsorted(ends, places, side="right"), axis)


def meshgrid(
    *arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Any, ...]:
    """Coordinate arrays from coordinate vectors; "xy" exchanges the first two axes of "ij"."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        reshape(strided(array), replaced((1,) * len(axes), axis, -1))
        for array, axis in zip(arrays, axes, strict=True)
    ]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [broadcast_to(grid, shape) for grid in grids]
    return tuple(native(copied(grid) if copy else grid) for grid in grids)


def _on_diagonal(k: int, x: Strided, result: Strided) -> None:
    assign(result, 0)
    line = diagonal(result, k)
    line._writable = True
    assign(line, x)


def _check_diag(x: Layout, k: int) -> Composite:
    if x.ndim != 1:
        raise ValueError(f"x must be a vector or a matrix, got shape {x.shape}")
    return Composite((x.size + abs(k),) * 2, x.dtype, partial(_on_diagonal, k))


_DIAG = Operation("composite", _check_diag)


@any_kind
def diag(x: Any, /, k: int = 0) -> Any:
    """A matrix's `k`-th diagonal, or the matrix that has a vector there and zeros elsewhere."""
    return diagonal(x, k) if x.ndim == 2 else dispatch.call(_DIAG, (operator.index(k),), x)


@any_kind
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The `n`-th differences of neighbours along an axis; for booleans, where they differ."""
    if n < 0:
        raise ValueError(f"n must not be negative, got {n}")
    if not n:
        return x
    if not x.ndim:
        raise ValueError("x must have at least one axis")
    axis = normalize_axis_index(axis, x.ndim)
    parts = [beside(x, part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = replaced(x.shape, axis, 1)
        parts = [part if part.ndim else broadcast_to(part, edge) for part in parts]
        if prepend is not None:  # the first array gives the result its kind
            parts.insert(0, narrow(x, axis, 0, 0))
        x = strided(xp.concat(parts, axis))
    step = xp.not_equal if x.dtype == bool else xp.subtract
    for _ in range(min(n, x.shape[axis] + 1)):  # after that, it is empty
        count = max(x.shape[axis] - 1, 0)
        x = strided(step(narrow(x, axis, 1, count), narrow(x, axis, 0, count)))
    return x
