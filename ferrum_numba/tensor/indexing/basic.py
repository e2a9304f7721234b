"""Indexing by integers, slices, `...` and None, which gives views."""

from __future__ import annotations

from typing import Any, TypeVar

from ferrum_numba.tensor.strided import Strided

S = TypeVar("S", bound=Strided)


def out_of_bounds(index: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def too_many(ndim: int, indexed: int) -> IndexError:
    return IndexError(f"too many indices: the array has {ndim} axes, but {indexed} were indexed")


def basic_view(x: S, key: tuple[Any, ...]) -> S | None:
    """`x[key]`, or None if the key holds anything but Python integers, slices, `...` and None."""
    indexed = ellipses = 0
    for item in key:
        if type(item) is slice or type(item) is int:
            indexed += 1
        elif item is ...:
            ellipses += 1
        elif item is not None:
            return None
    sizes, steps = x.shape, x.strides
    if indexed > len(sizes):
        raise too_many(len(sizes), indexed)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis ('...')")
    shape, strides, offset, axis = [], [], 0, 0
    for item in key:
        if type(item) is slice:
            start, stop, step = item.indices(sizes[axis])
            count = len(range(start, stop, step))
            shape.append(count)
            strides.append(steps[axis] * step if count > 1 else steps[axis])
            offset += start * steps[axis]
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(0)
        elif item is ...:
            end = axis + len(sizes) - indexed
            shape += sizes[axis:end]
            strides += steps[axis:end]
            axis = end
        elif -sizes[axis] <= item < sizes[axis]:
            offset += item % sizes[axis] * steps[axis]
            axis += 1
        else:
            raise out_of_bounds(item, axis, sizes[axis])
    return x._view((*shape, *sizes[axis:]), (*strides, *steps[axis:]), offset)
