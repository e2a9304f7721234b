"""Reading, writing and adding at positions that arrays give.

An index that is out of bounds raises IndexError before anything is written. Finding that out waits
for the GPU if the indices are there.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import beside
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.indexing.arrays import Bound, Picked, index_array
from ferrum_numba.tensor.indexing.keys import select
from ferrum_numba.tensor.indexing.moves import reach_of
from ferrum_numba.tensor.reductions.passes import element_alignment
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import narrow, reshape
from ferrum_numba.tensor.windows import finish_writing, strided, writable

__all__ = ["put_along_axis", "scatter_add", "take", "take_along_axis"]


def _with_axis(x: Strided, axis: int | None) -> tuple[Strided, int]:
    return (reshape(x, -1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _integers(indices: Any, error: type[Exception] = IndexError) -> Strided:
    try:
        index = index_array(indices)
    except IndexError:
        found = getattr(indices, "dtype", indices)
        raise error(f"indices must be integers, got {found}") from None
    if index.dtype.kind == "b":
        raise error("indices must be integers, got booleans; use x[mask]")
    return index


def _check_plain(x: Layout, index: Layout) -> None:
    if index.dtype.kind not in "iu" or element_alignment(index) < index.dtype.itemsize:
        raise ValueError("one plan takes only aligned integers as indices")
    if not (x.size and index.size):
        raise ValueError("an empty result has no plan to check its indices")


def taking(x: Layout, index: Layout, axis: int | None, from_end: bool = True) -> Composite:
    """`take` as one plan, which raises BadIndexError. ValueError if the operands need more care.

    Unless they count `from_end`, negative indices are out of bounds.
    """
    _check_plain(x, index)
    sizes = (x.size,) if axis is None else x.shape
    at = normalize_axis_index(axis or 0, len(sizes))

    def steps(x: Strided, index: Strided, out: Strided) -> None:
        source = reshape(x, sizes)
        if not from_end:
            unsigned, reach = reach_of(index.dtype, sizes[at])
            index = index._view(index.shape, index.strides, 0, unsigned)
            source = narrow(source, at, 0, reach)
        bounds = [Bound(index, at, source.shape[at])]
        Picked.along(source, (at,), [index], at, bounds=bounds).read(out, is_new=True)

    return Composite(replaced(sizes, at, *index.shape), x.dtype, steps)


def _taking_along(x: Layout, index: Layout, axis: int) -> Composite:
    _check_plain(x, index)
    at = normalize_axis_index(axis, x.ndim)
    shape = np.broadcast_shapes(replaced(x.shape, at, 1), index.shape)
    return Composite(shape, x.dtype, lambda x, i, out: _along_axis(x, i, at).read(out, is_new=True))


def _adding(values: Layout, index: Layout, shape: tuple[int, ...]) -> Composite:
    _check_plain(values, index)
    if not shape or 0 in shape:
        raise ValueError("an empty array has no plan to check its indices")

    def steps(values: Strided, index: Strided, x: Strided) -> None:
        Picked.along(x, (0,), [index], 0, bounds=[Bound(index, 0, shape[0])]).add(values)

    return Composite(shape, values.dtype, steps)


_TAKE = Operation("composite", taking, ("x", "indices"))
_TAKE_ALONG = Operation("composite", _taking_along, ("x", "indices"))
_ADD = Operation("composite", _adding, ("values", "key"), updates=True)
# After one of these from a plan above, the long way either succeeds or says what is wrong.
_REFUSALS = IndexError, TypeError, ValueError


def take_unchecked(x: Any, indices: Any, axis: int, out: Any = None) -> Any:
    """`take`, without waiting, for indices that are known to be in bounds."""
    return Picked.along(strided(x), [axis], [strided(indices)], axis).read(out)


def take(
    x: Any,
    /,
    indices: Any,
    axis: int | None = None,
    out: Any = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Any:
    """The elements at `indices` along an axis, or of the flattened array.

    With `mode` "wrap" or "clip" no index is out of bounds, and the call never waits.

    >>> take(np.array([10, 20, 30]), [2, -3, 2])
    array([30, 10, 30])
    """
    is_usual = mode == "raise" and out is None and (axis is None or type(axis) is int)
    if is_usual and type(indices) is type(x):
        try:
            return call(_TAKE, (axis,), x, None, indices)
        except _REFUSALS:
            pass
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    (source, axis), index = _with_axis(strided(x), axis), _integers(indices, TypeError)
    size = source.shape[axis]
    if mode == "raise" or not size:
        bounds = [Bound(index, axis, size)]
        return Picked.along(source, (axis,), [index], axis, bounds=bounds).read(out)
    wide = xp.astype(index, np.uint64 if index.dtype.kind == "u" else np.int64, copy=False)
    within = xp.remainder(wide, size) if mode == "wrap" else xp.clip(wide, 0, size - 1)
    return take_unchecked(source, within, axis, out)


def _along_axis(x: Strided, indices: Any, axis: int) -> Picked:
    index = _integers(indices)
    if index.ndim != x.ndim:
        raise ValueError(f"indices must have {x.ndim} axes, as x does, got shape {index.shape}")
    others = replaced(x.shape, axis, 1)
    try:
        shape = np.broadcast_shapes(others, index.shape)
    except ValueError:
        raise IndexError(
            f"indices of shape {index.shape} do not broadcast with shape {x.shape} off axis {axis}"
        ) from None
    bounds = () if 0 in shape else [Bound(index, axis, x.shape[axis])]
    return _in_lines(x, index, axis, shape)._replace(bounds=bounds)


def _in_lines(x: Strided, index: Strided, axis: int, shape: tuple[int, ...]) -> Picked:
    indexed = x._view((*replaced(x.shape, axis, 1), x.shape[axis]), (*x.strides, x.strides[axis]))
    return Picked(indexed, [beside(x, index)], shape)


def take_along_unchecked(x: Any, indices: Any, axis: int, out: Any = None) -> Any:
    """`take_along_axis`, without waiting, for positions that are known to lie in each line."""
    index = strided(indices)
    return _in_lines(strided(x), index, axis, index.shape).read(out)


def put_along_unchecked(x: Strided, order: Any, values: Any, axis: int) -> None:
    """The inverse of `take_along_unchecked`, where each line of `order` is a permutation."""
    _in_lines(x, strided(order), axis, x.shape)._replace(unique=True).write(values)


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1, *, out: Any = None) -> Any:
    """For each line along an axis, its elements at the matching line of `indices`."""
    if out is None and type(axis) is int and type(indices) is type(x):
        try:
            return call(_TAKE_ALONG, (axis,), x, None, indices)
        except _REFUSALS:
            pass
    source, axis = _with_axis(strided(x), axis)
    return _along_axis(source, indices, axis).read(out)


def put_along_axis(x: Any, /, indices: Any, values: Any, axis: int = -1) -> None:
    """Assign to what `take_along_axis` reads. Of several values for one element, the last stays."""
    target = writable(x)
    _along_axis(target, indices, normalize_axis_index(axis, target.ndim)).write(values)
    finish_writing(target)


def scatter_add(x: Any, key: Any, values: Any, /) -> None:
    """`x[key] += values`, where an element that is named several times receives every value.

    On a GPU this uses floating-point atomics, so the order of the sums, and with it their last
    bits, can differ between calls, and float32 subnormals count as zero. Half precision is summed
    in float32.

    >>> counts = np.zeros(3)
    >>> scatter_add(counts, [0, 2, 0], 1)
    >>> counts
    array([2., 0., 1.])
    """
    if type(x) is type(key) is type(values) and hasattr(x, "shape") and x.dtype == values.dtype:
        try:
            call(_ADD, (tuple(x.shape),), values, x, key)
            return
        except _REFUSALS:
            pass
    target = writable(x)
    selected = select(target, key)
    if isinstance(selected, Picked):
        selected.add(values)
    else:
        xp.add(selected, values if np.isscalar(values) else beside(target, values), out=selected)
    finish_writing(target)
