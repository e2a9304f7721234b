"""`concat` and its kin, which differ in where they add axes of size one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import can_store, promote_types
from ferrum_numba.tensor.assignment import assign, beside
from ferrum_numba.tensor.composite import Composite, step_by_step
from ferrum_numba.tensor.elementwise.formulas import Identity
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping
from ferrum_numba.tensor.shapes import replaced, shared_order
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import narrow, reshape
from ferrum_numba.tensor.windows import new_like, strided

__all__ = ["append", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack", "vstack"]

# From the arrays' shapes and the caller's axis: their shapes with ones added, and the axis to join.
Arrange = Callable[[list[Shape], int], tuple[list[Shape], int]]

_PYTHON_DATA = int, float, complex, np.generic, list, tuple
_SHORT_RUN_BYTES = 64  # written alone, shorter pieces would each cost a whole line of the cache
_MOST_INTERLEAVED = 8
_MOST_IN_ONE_PLAN = 16  # longer lists seldom come twice, though their arrays' shapes do


def _as_they_are(shapes: list[Shape], axis: int) -> tuple[list[Shape], int]:
    if not shapes[0]:
        raise ValueError("arrays without axes cannot be concatenated; use stack")
    return shapes, normalize_axis_index(axis, len(shapes[0]))


def _on_a_new_axis(shapes: list[Shape], axis: int) -> tuple[list[Shape], int]:
    if len(distinct := dict.fromkeys(shapes)) > 1:
        raise ValueError(f"arrays must all have one shape, got {', '.join(map(str, distinct))}")
    axis = normalize_axis_index(axis, len(shapes[0]) + 1)
    return [(*shape[:axis], 1, *shape[axis:]) for shape in shapes], axis


def _as_rows(shapes: list[Shape], _: int) -> tuple[list[Shape], int]:
    return [(1,) * (2 - len(shape)) + shape for shape in shapes], 0


def _side_by_side(shapes: list[Shape], _: int) -> tuple[list[Shape], int]:
    return [shape or (1,) for shape in shapes], int(len(shapes[0]) > 1)


def _as_planes(shapes: list[Shape], _: int) -> tuple[list[Shape], int]:
    return [shape + (1,) * (len(shape) < 3) for shape in _as_rows(shapes, 0)[0]], 2


def _as_columns(shapes: list[Shape], _: int) -> tuple[list[Shape], int]:
    return [shape if len(shape) > 1 else (math.prod(shape), 1) for shape in shapes], 1


@functools.cache
def _copies(count: int) -> Operation:
    def check(x: Layout, *_: Layout) -> Mapped:
        return Mapped(x.shape, x.dtype, Identity(), (x.dtype,) * (count - 1))

    return mapping(check, *["x"] * count)


def _as_words(x: Strided) -> Strided:
    """So that no bit changes on the way."""
    dtype = np.dtype("c16" if x.itemsize == 16 else f"u{x.itemsize}")
    return x._view(x.shape, x.strides, 0, dtype)


def _join(shapes: list[Shape], axis: int, *operands: Strided) -> None:
    *given, result = operands
    parts = [reshape(part, shape) for part, shape in zip(given, shapes, strict=True)]
    starts = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    places = [narrow(result, axis, at, s[axis]) for at, s in zip(starts, shapes, strict=False)]
    if (
        result.device.type == "cuda"
        and 1 < len(parts) <= _MOST_INTERLEAVED
        and all((part.shape, part.dtype) == (shapes[0], result.dtype) for part in parts)
        and 0 < shapes[0][axis] * result.strides[axis] < min(_SHORT_RUN_BYTES, parts[0].nbytes)
    ):
        first, *others = map(_as_words, parts)
        dispatch.call(_copies(len(parts)), (), first, tuple(map(_as_words, places)), *others)
        return
    for place, part in zip(places, parts, strict=True):
        assign(place, part)


def _check(*arguments: Any) -> Composite:
    *parts, arrange, axis, dtype = arguments
    shapes, axis = arrange([part.shape for part in parts], axis)
    for position, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]) or replaced(shape, axis) != replaced(shapes[0], axis):
            raise ValueError(
                f"array {position} has shape {shape} and array 0 has {shapes[0]}; "
                f"they may differ only along axis {axis}"
            )
    dtypes = {part.dtype for part in parts} if dtype is None else {dtype}
    common = dtypes.pop() if len(dtypes) == 1 else promote_types(*dtypes)
    for position, part in enumerate(parts if dtype is not None else ()):
        if not can_store(part.dtype, common):
            raise TypeError(
                f"array {position} has dtype {part.dtype}, which dtype {common} cannot hold; "
                "convert it with astype"
            )
    shape = replaced(shapes[0], axis, sum(shape[axis] for shape in shapes))
    order = shared_order(*parts) if parts[0].ndim == len(shape) else ()
    return Composite(shape, common, functools.partial(_join, shapes, axis), axis_order=order)


@functools.lru_cache(maxsize=64)
def _operation(count: int) -> Operation:
    return Operation("composite", _check, tuple(f"array {at}" for at in range(count)))


def _each(arrays: Any) -> list[Any]:
    """Lists and numbers among the arrays take the kind and the device of the first array."""
    items = list(arrays)
    if not items:
        raise ValueError("arrays must hold at least one array")
    found = [item for item in items if not isinstance(item, _PYTHON_DATA)]
    if 0 < len(found) < len(items):
        first = strided(found[0])
        for position, item in enumerate(items):
            if isinstance(item, _PYTHON_DATA):
                part = strided(item)
                items[position] = new_like(first, part.shape, part.dtype)
                assign(items[position], part)
    return items


def _joined(arrays: Any, arrange: Arrange, axis: int = 0, dtype: DTypeLike | None = None) -> Any:
    items = _each(arrays)
    operation = _operation(len(items))
    options = arrange, operator.index(axis), None if dtype is None else as_dtype(dtype)
    if len(items) <= _MOST_IN_ONE_PLAN:
        return dispatch.call(operation, options, items[0], None, *items[1:])
    parts = [*map(strided, items)]
    task = dispatch.make_task(operation, options, [*map(dispatch.Operand.of, parts)])
    return step_by_step(task.problem, *parts)


def concat(
    arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Any:
    """The arrays end to end along an axis, or flattened if that is None, in their common dtype."""
    if axis is None:
        arrays, axis = [reshape(strided(part), -1) for part in _each(arrays)], 0
    return _joined(arrays, _as_they_are, axis, dtype)


concatenate = concat


def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    """Arrays of one shape, side by side along a new axis."""
    return _joined(arrays, _on_a_new_axis, axis, dtype)


def vstack(arrays: Sequence[Any], /, *, dtype: DTypeLike | None = None) -> Any:
    """`concat` along the first axis, with vectors as rows."""
    return _joined(arrays, _as_rows, 0, dtype)


def hstack(arrays: Sequence[Any], /, *, dtype: DTypeLike | None = None) -> Any:
    """`concat` along the second axis, or along the only one."""
    return _joined(arrays, _side_by_side, 0, dtype)


def dstack(arrays: Sequence[Any], /) -> Any:
    """`concat` along the third axis."""
    return _joined(arrays, _as_planes)


def column_stack(arrays: Sequence[Any], /) -> Any:
    """`concat` along the second axis, with vectors as columns."""
    return _joined(arrays, _as_columns)


def append(x: Any, /, values: Any, axis: int | None = None) -> Any:
    """`concat` of two arrays, flattened by default. `values` may be on the host."""
    first = strided(x)
    return concat([first, beside(first, values)], axis)
