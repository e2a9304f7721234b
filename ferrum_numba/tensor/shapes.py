"""Arithmetic on shapes and strides."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ferrum_numba.core.layout import Layout, contiguous_strides
from ferrum_numba.core.room import check_countable
from ferrum_numba.tensor.strided import Shape


def integers(value: Any, name: str = "shape") -> Shape:
    """One integer or a sequence of them, as a tuple."""
    if type(value) is int:
        return (value,)
    try:
        if isinstance(value, (tuple, list, range)) or getattr(value, "shape", None):
            return tuple(map(operator.index, value))
        return (operator.index(value),)
    except TypeError:
        raise TypeError(f"{name} must be an integer or a tuple of them, got {value!r}") from None


def as_shape(shape: int | Sequence[int], name: str = "shape") -> Shape:
    sizes = integers(shape, name)
    for size in sizes:
        if size < 0:
            raise ValueError(f"{name} must not have a negative size, got {sizes}")
    return sizes


def _resolved(wanted: Shape, shape: Shape) -> Shape:
    size, known = math.prod(shape), math.prod(n for n in wanted if n >= 0)
    unknown = sum(n < 0 for n in wanted)
    if unknown > 1:
        raise ValueError(f"shape can have only one size of -1, got {wanted}")
    if (not known or size % known) if unknown else known != size:
        raise ValueError(f"cannot reshape an array of shape {shape} into shape {wanted}")
    return tuple(size // known if n < 0 else n for n in wanted)


@functools.lru_cache(maxsize=512)
def reshaped(
    shape: Shape, strides: Shape, itemsize: int, wanted: Shape
) -> tuple[Shape, Shape | None]:
    """`wanted` with its -1 filled in, and the strides of a view of that shape, if there is one."""
    wanted = _resolved(wanted, shape)
    if 0 in shape:
        check_countable(wanted, itemsize)
        return wanted, contiguous_strides(wanted, itemsize)
    axes = [(n, stride) for n, stride in zip(shape, strides, strict=True) if n > 1]
    left, step, found = 1, itemsize, []  # of the run of evenly spaced elements being shared out
    for size in reversed(wanted):
        if left == 1 and size > 1:
            left, step = axes.pop()
        while left % size:
            if axes[-1][1] != left * step:
                return wanted, None
            left *= axes.pop()[0]
        found.append(step)
        left, step = left // size, step * size
    return wanted, tuple(reversed(found))


def broadcast_strides(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    added = len(wanted) - len(shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(shape, wanted[added:], strict=True)):
        raise ValueError(f"an array of shape {shape} cannot be broadcast to shape {wanted}")
    kept = (s if n == m else 0 for n, m, s in zip(shape, wanted[added:], strides, strict=True))
    return (*(0,) * added, *kept)


def shared_order(*layouts: Layout) -> Shape:
    """The axes from outermost to innermost if the arrays agree on that, as NumPy's order "K"."""
    orders = set()
    for x in layouts:
        moving = [axis for axis in range(x.ndim) if x.shape[axis] > 1 and x.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(x.strides[axis])))
        orders.add(tuple(next(ranked) if axis in moving else axis for axis in range(x.ndim)))
    return orders.pop() if len(orders) == 1 else ()


def replaced(values: Shape, axis: int, *new: int) -> Shape:
    return (*values[:axis], *new, *values[axis + 1 :])
