"""Functions that copy elements into a new arrangement."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import can_store, promote_types
from ferrum_numba.core.registry import implement
from ferrum_numba.core.room import check_table
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside, is_number
from ferrum_numba.tensor.copy import Roll
from ferrum_numba.tensor.indexing.functions import take_unchecked
from ferrum_numba.tensor.shapes import as_shape, integers, replaced
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import (
    Axes,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_to,
    diagonal,
    expand_dims,
    narrow,
    reshape,
    transpose,
)
from ferrum_numba.tensor.windows import any_kind, as_tensor, copied, native, new_like, strided

__all__ = [
    "append",
    "ascontiguousarray",
    "column_stack",
    "concat",
    "concatenate",
    "copy",
    "diag",
    "diff",
    "dstack",
    "hstack",
    "meshgrid",
    "repeat",
    "roll",
    "stack",
    "tile",
    "vstack",
]


@any_kind
def copy(x: Any, /) -> Any:
    """A contiguous copy."""
    return copied(x)


@any_kind
def ascontiguousarray(x: Any, /, dtype: DTypeLike | None = None) -> Any:
    """`x` in C order with at least one axis, copied only if it has to be."""
    if dtype is not None and as_dtype(dtype) != x.dtype:
        x = strided(xp.astype(x, dtype))
    return atleast_1d(x if x._layout.is_contiguous else copied(x))


def _each(arrays: Any) -> list[Strided]:
    """Lists and numbers among the arrays take the kind and the device of the first array."""
    items = list(arrays)
    if not items:
        raise ValueError("arrays must hold at least one array")
    is_array = [not is_number(item) and not isinstance(item, list | tuple) for item in items]
    lead = is_array.index(any(is_array))
    parts = [strided(item) for item in items]
    first = parts[lead]
    for position, part in enumerate(parts):
        if is_array[lead] and not is_array[position]:
            parts[position] = new_like(first, part.shape, part.dtype)
            assign(parts[position], part)
        elif part.device is not first.device:
            raise ValueError(
                f"array {position} is on {part.device} but array {lead} is on {first.device}; "
                "move one with fn.asarray(array, device=...)"
            )
    return parts


def _joined(parts: list[Strided], axis: int, dtype: DTypeLike | None, like: Strided) -> Strided:
    first = parts[0]
    if not first.ndim:
        raise ValueError("arrays without axes cannot be concatenated; use stack")
    axis = normalize_axis_index(axis, first.ndim)
    for position, part in enumerate(parts):
        if part.ndim != first.ndim or replaced(part.shape, axis) != replaced(first.shape, axis):
            raise ValueError(
                f"array {position} has shape {part.shape} and array 0 has {first.shape}; "
                f"they may differ only along axis {axis}"
            )
    *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    dtypes = {part.dtype for part in parts} if dtype is None else {as_dtype(dtype)}
    common = dtypes.pop() if len(dtypes) == 1 else promote_types(*dtypes)
    for position, part in enumerate(parts if dtype is not None else ()):
        if not can_store(part.dtype, common):
            raise TypeError(
                f"array {position} has dtype {part.dtype}, which dtype {common} cannot hold; "
                "convert it with astype"
            )
    result = new_like(like, replaced(first.shape, axis, total), common)
    for start, part in zip(starts, parts, strict=True):
        assign(narrow(result, axis, start, part.shape[axis]), part)
    return result


def concat(
    arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Any:
    """The arrays end to end along an axis, or flattened if that is None, in their common dtype."""
    parts = _each(arrays)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    return native(_joined(parts, axis, dtype, parts[0]))


concatenate = concat


def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    """Arrays of one shape, side by side along a new axis."""
    parts = _each(arrays)
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ValueError(f"arrays must all have one shape, got {', '.join(map(str, shapes))}")
    return concat([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


def vstack(arrays: Sequence[Any], /, *, dtype: DTypeLike | None = None) -> Any:
    """`concat` along the first axis, with vectors as rows."""
    return concat([atleast_2d(part) for part in _each(arrays)], dtype=dtype)


def hstack(arrays: Sequence[Any], /, *, dtype: DTypeLike | None = None) -> Any:
    """`concat` along the second axis, or along the only one."""
    parts = [atleast_1d(part) for part in _each(arrays)]
    return concat(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


def dstack(arrays: Sequence[Any], /) -> Any:
    """`concat` along the third axis."""
    return concat([atleast_3d(part) for part in _each(arrays)], 2)


def column_stack(arrays: Sequence[Any], /) -> Any:
    """`concat` along the second axis, with vectors as columns."""
    return concat([p if p.ndim > 1 else transpose(atleast_2d(p)) for p in _each(arrays)], 1)


def append(x: Any, /, values: Any, axis: int | None = None) -> Any:
    """`concat` of two arrays, flattened by default. `values` may be on the host."""
    first = strided(x)
    return concat([first, beside(first, values)], axis)


def _check_roll(x: Layout, shifts: Shape) -> Roll:
    return Roll(x.shape, x.dtype, shifts)


_ROLL = Operation("roll", _check_roll)
implement(
    _ROLL, cpu="ferrum_numba.tensor.copy:plan_on_cpu", cuda="ferrum_numba.tensor.copy:plan_on_gpu"
)


@any_kind
def roll(x: Any, /, shift: Axes, axis: Axes | None = None) -> Any:
    """A copy in which elements move `shift` places along the axes, or along the flattened array."""
    source = reshape(x, -1) if axis is None else x
    axes = normalize_axis_tuple(0 if axis is None else axis, source.ndim, allow_duplicate=True)
    amounts, shifts = integers(shift, "shift"), [0] * source.ndim
    if len(amounts) != len(axes) and 1 not in (len(amounts), len(axes)):
        raise ValueError(f"shift {shift} must be one integer, or one for each of the axes {axis}")
    for amount, along in zip(*np.broadcast_arrays(np.array(amounts, object), axes), strict=True):
        shifts[along] = (shifts[along] + amount) % max(source.shape[along], 1)
    result = new_like(x, x.shape, x.dtype)
    dispatch.call(_ROLL, (tuple(shifts),), source, reshape(result, source.shape))
    return result


@any_kind
def tile(x: Any, /, reps: Axes) -> Any:
    """Copies of the whole of `x`, so many along each axis."""
    counts = as_shape(reps, "reps")
    source = expand_dims(x, tuple(range(len(counts) - x.ndim)))
    counts = (1,) * (source.ndim - len(counts)) + counts
    pairs = [*zip(counts, source.shape, strict=True)]
    result = new_like(x, tuple(count * size for count, size in pairs), x.dtype)
    spread = expand_dims(source, tuple(range(0, 2 * source.ndim, 2)))
    assign(reshape(result, [size for pair in pairs for size in pair]), spread)
    return result


@any_kind
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Any:
    """Each element so many times along an axis, or of the flattened array.

    Counts on a GPU make the call wait for their sum.
    """
    source = reshape(x, -1) if axis is None else atleast_1d(x)
    axis = normalize_axis_index(axis or 0, source.ndim)
    size, counts = source.shape[axis], strided(repeats)
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, got {counts.dtype}")
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeats must be one count or {size} of them, got shape {counts.shape}")
    on_host = counts.device.type == "cpu" or counts.size <= 1
    if not on_host:
        refuse_while_explaining("the length of the result")
    known = as_tensor(counts if on_host else strided(xp.min(counts, keepdims=True))).numpy()
    if (known < 0).any():
        raise ValueError(f"repeats must not be negative, got {known.min()}")
    if counts.size <= 1:
        each = int(known.sum())
        result = new_like(x, replaced(source.shape, axis, size * each), x.dtype)
        spread = reshape(result, replaced(source.shape, axis, size, each))
        assign(spread, expand_dims(source, axis + 1))
        return result
    if on_host:
        check_table("the index of the repeats", int(known.sum(dtype=float)))  # int64 could wrap
        return take_unchecked(source, np.repeat(np.arange(size), known.astype(np.int64)), axis)
    ends = strided(xp.cumulative_sum(counts, dtype=np.int64))
    places = xp.arange(as_tensor(narrow(ends, 0, size - 1, 1)).item(), device=counts.device)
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


@any_kind
def diag(x: Any, /, k: int = 0) -> Any:
    """A matrix's `k`-th diagonal, or the matrix that has a vector there and zeros elsewhere."""
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"x must be a vector or a matrix, got shape {x.shape}")
    result = new_like(x, (x.size + abs(k),) * 2, x.dtype)
    assign(result, 0)
    line = diagonal(result, k)
    line._writable = True
    assign(line, x)
    return result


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
        x = _joined([p if p.ndim else broadcast_to(p, edge) for p in parts], axis, None, x)
    step = xp.not_equal if x.dtype == bool else xp.subtract
    for _ in range(min(n, x.shape[axis] + 1)):  # after that, it is empty
        count = max(x.shape[axis] - 1, 0)
        x = strided(step(narrow(x, axis, 1, count), narrow(x, axis, 0, count)))
    return x
