"""Reading, writing and adding at positions that arrays give.

An index that is out of bounds raises IndexError before anything is written. Finding that out waits
for the GPU if the indices are there.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import beside
from ferrum_numba.tensor.indexing import keys
from ferrum_numba.tensor.indexing.arrays import Bound, Picked, index_array
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import reshape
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


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1, *, out: Any = None) -> Any:
    """For each line along an axis, its elements at the matching line of `indices`."""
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
    target = writable(x)
    selected = keys.select(target, key)
    if isinstance(selected, Picked):
        selected.add(values)
    else:
        xp.add(selected, values if np.isscalar(values) else beside(target, values), out=selected)
    finish_writing(target)
