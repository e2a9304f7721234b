"""Functions that look at the same memory through another shape, strides or dtype."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ferrum_numba.core.layout import Layout, contiguous_strides
from ferrum_numba.core.room import check_countable, check_list
from ferrum_numba.tensor import inspection
from ferrum_numba.tensor.known_views import viewing
from ferrum_numba.tensor.shapes import as_shape, broadcast_strides, integers, replaced, reshaped
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.windows import copied

__all__ = [
    "array_split",
    "as_strided",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "diagonal",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "rot90",
    "sliding_window_view",
    "split",
    "squeeze",
    "swapaxes",
    "transpose",
    "unstack",
]

Axes = int | Sequence[int]

broadcast_shapes = np.broadcast_shapes


def narrow(x: Strided, axis: int, start: int, count: int) -> Any:
    """`count` elements from `start` on along an axis. Nothing is checked."""
    return x._view(replaced(x.shape, axis, count), x.strides, start * x.strides[axis])


def _permuted(x: Strided, axes: Sequence[int]) -> Any:
    shape, strides = x.shape, x.strides
    return x._view(tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]))


def _read_only(view: Strided) -> Any:
    view._writable = False
    return view


@viewing
def reshape(x: Any, /, shape: Axes, *, copy: bool | None = None) -> Any:
    """The elements in C order, in another shape: a view if the strides allow it, else a copy."""
    sizes, strides = reshaped(x.shape, x.strides, x.dtype.itemsize, integers(shape))
    if strides is not None and not copy:
        return x._view(sizes, strides)
    if copy is False:
        raise ValueError(f"copy=False, but strides {x.strides} allow no view of shape {sizes}")
    return copied(x)._view(sizes, contiguous_strides(sizes, x.itemsize))


@viewing
def ravel(x: Any, /) -> Any:
    """The elements in C order along one axis: a view if they are contiguous, else a copy."""
    return (x if x._layout.is_contiguous else copied(x))._view((x.size,), (x.itemsize,))


@viewing
def permute_dims(x: Any, /, axes: Sequence[int]) -> Any:
    """A view whose axis i is axis `axes[i]` of `x`."""
    order = normalize_axis_tuple(axes, x.ndim, "axes")
    if len(order) != x.ndim:
        raise ValueError(f"axes must name each of the {x.ndim} axes once, got {axes}")
    return _permuted(x, order)


@viewing
def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Any:
    """`permute_dims`, which without `axes` reverses them."""
    return x._view(x.shape[::-1], x.strides[::-1]) if axes is None else permute_dims(x, axes)


@viewing
def swapaxes(x: Any, /, axis1: int, axis2: int) -> Any:
    """A view with two axes exchanged."""
    order = list(range(x.ndim))
    first = normalize_axis_index(axis1, x.ndim, "axis1")
    second = normalize_axis_index(axis2, x.ndim, "axis2")
    order[first], order[second] = second, first
    return _permuted(x, order)


@viewing
def matrix_transpose(x: Any, /) -> Any:
    """A view with the last two axes exchanged."""
    if x.ndim < 2:
        raise ValueError(f"x must have at least two axes, got shape {x.shape}")
    return swapaxes(x, -1, -2)


@functools.lru_cache(maxsize=256)
def _moved_order(ndim: int, source: Shape, destination: Shape) -> Shape:
    moved = normalize_axis_tuple(source, ndim, "source")
    places = normalize_axis_tuple(destination, ndim, "destination")
    if len(moved) != len(places):
        raise ValueError(f"source {source} and destination {destination} must be equally long")
    order = [axis for axis in range(ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return tuple(order)


@viewing
def moveaxis(x: Any, /, source: Axes, destination: Axes) -> Any:
    """A view with the `source` axes at `destination`, and the others in their order."""
    axes = integers(source, "source"), integers(destination, "destination")
    return _permuted(x, _moved_order(x.ndim, *axes))


@functools.lru_cache(maxsize=256)
def _with_ones(shape: Shape, added: Shape) -> Shape:
    sizes = list(shape)
    for place in sorted(normalize_axis_tuple(added, len(shape) + len(added))):
        sizes.insert(place, 1)
    return tuple(sizes)


@viewing
def expand_dims(x: Any, /, axis: Axes = 0) -> Any:
    """A view with new axes of size one at `axis`."""
    return reshape(x, _with_ones(x.shape, integers(axis, "axis")))


@viewing
def squeeze(x: Any, /, axis: Axes | None = None) -> Any:
    """A view without the given axes of size one, or without all of them."""
    ones = [a for a, size in enumerate(x.shape) if size == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if any(a not in ones for a in dropped):
        raise ValueError(f"axis {axis} of shape {x.shape} must have size one to be squeezed")
    return _permuted(x, [a for a in range(x.ndim) if a not in dropped])


@viewing
def flip(x: Any, /, axis: Axes | None = None) -> Any:
    """A view in reverse order along the given axes, or along all."""
    strides, offset = list(x.strides), 0
    for a in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        offset += (x.shape[a] - 1) * strides[a]
        strides[a] = -strides[a]
    return x._view(x.shape, tuple(strides), offset)


@viewing
def flipud(x: Any, /) -> Any:
    """`flip` along the first axis."""
    return flip(x, 0)


@viewing
def fliplr(x: Any, /) -> Any:
    """`flip` along the second axis."""
    return flip(x, 1)


@viewing
def rot90(x: Any, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    """A view turned by `k` right angles, from the first of `axes` towards the second."""
    if len(axes) != 2:
        raise ValueError(f"axes must name two axes, got {axes}")
    first, second = normalize_axis_tuple(axes, x.ndim, "axes")
    k = operator.index(k)
    flipped = flip(x, [[], [second], [first, second], [first]][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@viewing
def broadcast_to(x: Any, /, shape: Axes) -> Any:
    """A read-only view that repeats `x` along new axes and axes of size one."""
    sizes = as_shape(shape)
    check_countable(sizes, x.itemsize)
    return _read_only(x._view(sizes, broadcast_strides(x.shape, x.strides, sizes)))


_common_shape = functools.lru_cache(maxsize=256)(np.broadcast_shapes)


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Views of the arrays in their common shape."""
    shapes = list(map(inspection.shape, arrays))
    shape = _common_shape(*shapes)
    return tuple(
        reshape(array, shape) if own == shape else broadcast_to(array, shape)
        for array, own in zip(arrays, shapes, strict=True)
    )


@viewing
def as_strided(x: Any, /, shape: Axes, strides: Axes, offset: int = 0) -> Any:
    """A view with any strides, starting `offset` bytes after the first element of `x`.

    Strides are in bytes. The view must stay within the bytes that `x` spans.
    """
    layout = Layout(as_shape(shape), integers(strides, "strides"), x.dtype)
    if len(layout.strides) != layout.ndim:
        raise ValueError(f"strides {strides} must have an entry for each axis of shape {shape}")
    check_countable(layout.shape, x.itemsize)
    (first, last), (low, high) = layout.extent, x._layout.extent
    if layout.size and not low <= first + offset <= last + offset <= high:
        raise ValueError(
            f"the view spans bytes {first + offset} to {last + offset}, but x only {low} to {high}"
        )
    return x._view(layout.shape, layout.strides, operator.index(offset))


@viewing
def sliding_window_view(x: Any, /, window_shape: Axes, axis: Axes | None = None) -> Any:
    """A read-only view of every window of this shape, with the window's axes last."""
    window, shape = as_shape(window_shape, "window_shape"), list(x.shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(window) != len(axes):
        raise ValueError(f"window_shape {window} must have a size for each of {len(axes)} axes")
    for a, size in zip(axes, window, strict=True):
        if size > shape[a]:
            raise ValueError(f"window_shape {window} does not fit in shape {x.shape}")
        shape[a] -= size - 1
    check_countable((*shape, *window), x.itemsize)
    return _read_only(x._view((*shape, *window), (*x.strides, *(x.strides[a] for a in axes))))


@functools.lru_cache(maxsize=256)
def _diagonal(
    shape: Shape, strides: Shape, offset: int, axes: tuple[int, int]
) -> tuple[Shape, Shape, int]:
    first, second = normalize_axis_tuple(axes, len(shape), "axis1, axis2")
    others = [axis for axis in range(len(shape)) if axis not in (first, second)]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(0, min(shape[first] - row, shape[second] - column))
    return (
        (*(shape[axis] for axis in others), length),
        (*(strides[axis] for axis in others), strides[first] + strides[second]),
        row * strides[first] + column * strides[second],
    )


@viewing
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A read-only view of a diagonal of two axes, as the last axis."""
    axes = operator.index(axis1), operator.index(axis2)
    return _read_only(x._view(*_diagonal(x.shape, x.strides, operator.index(offset), axes)))


@viewing
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """A view for each position along an axis."""
    axis = normalize_axis_index(axis, x.ndim)
    check_list("views", x.shape[axis])
    shape, strides = replaced(x.shape, axis), replaced(x.strides, axis)
    return tuple(x._view(shape, strides, i * x.strides[axis]) for i in range(x.shape[axis]))


@viewing
def array_split(x: Any, /, indices_or_sections: Axes, axis: int = 0) -> list[Any]:
    """Views of so many nearly equal parts along an axis, or of the parts between positions."""
    axis = normalize_axis_index(axis, x.ndim)
    size, cuts = x.shape[axis], integers(indices_or_sections, "indices_or_sections")
    if not np.iterable(indices_or_sections):
        if cuts[0] <= 0:
            raise ValueError(f"the number of sections must be positive, got {cuts[0]}")
        check_list("views", cuts[0])
        each, longer = divmod(size, cuts[0])
        cuts = tuple(part * each + min(part, longer) for part in range(1, cuts[0]))
    parts = (range(size)[low:high] for low, high in itertools.pairwise((0, *cuts, size)))
    return [narrow(x, axis, part.start, len(part)) for part in parts]


@viewing
def split(x: Any, /, indices_or_sections: Axes, axis: int = 0) -> list[Any]:
    """`array_split`, which refuses a number of sections that does not divide the axis."""
    parts = array_split(x, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and x.shape[axis] % len(parts):
        raise ValueError(f"{len(parts)} sections do not divide {x.shape[axis]}; use array_split")
    return parts


def _at_least(*added: Axes) -> Any:
    """`added[n]` are the axes to add to an array of n."""
    return viewing(lambda x: expand_dims(x, added[x.ndim] if x.ndim < len(added) else ()))


_1D, _2D, _3D = _at_least(0), _at_least((0, 1), 0), _at_least((0, 1, 2), (0, 2), 2)


def atleast_1d(*arrays: Any) -> Any:
    """Views with at least one axis."""
    return _1D(*arrays) if len(arrays) == 1 else tuple(map(_1D, arrays))


def atleast_2d(*arrays: Any) -> Any:
    """Views with at least two axes."""
    return _2D(*arrays) if len(arrays) == 1 else tuple(map(_2D, arrays))


def atleast_3d(*arrays: Any) -> Any:
    """Views with at least three axes."""
    return _3D(*arrays) if len(arrays) == 1 else tuple(map(_3D, arrays))
