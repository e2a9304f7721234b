"""How an array lies in memory, whatever library it belongs to."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType

WIDEST_ACCESS = 16  # bytes; plans may rely on alignment up to this


def alignment_of(*byte_offsets: int) -> int:
    return math.gcd(WIDEST_ACCESS, *byte_offsets)


def contiguous_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


@dataclass(frozen=True)
class Layout:
    """Strides are in bytes. `alignment` is that of the first element's address."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    alignment: int = WIDEST_ACCESS

    @staticmethod
    def contiguous(shape: Sequence[int], dtype: DType) -> Layout:
        return Layout(tuple(shape), contiguous_strides(shape, dtype.itemsize), dtype)

    def ordered_like(self, others: Iterable[Layout]) -> Layout:
        """Dense, with its axes in the order that all those of `others` that fill it agree on."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        orders = {
            tuple(sorted(axes, key=lambda axis: -abs(other.strides[axis])))
            for other in others
            if other.shape == self.shape and all(other.strides[axis] for axis in axes)
        }
        if len(orders) != 1 or self.size == 0 or orders == {tuple(axes)}:
            return self
        return self.ordered(orders.pop())

    def ordered(self, axes: Sequence[int]) -> Layout:
        """Dense, with `axes` from outermost to innermost. Those left out must have size one."""
        strides, span = [self.dtype.itemsize] * self.ndim, self.dtype.itemsize
        for axis in reversed(axes):
            strides[axis], span = span, span * self.shape[axis]
        return Layout(self.shape, tuple(strides), self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        dense = contiguous_strides(self.shape, self.dtype.itemsize)
        if dense == self.strides:
            return True
        axes = zip(self.shape, self.strides, dense, strict=True)
        return self.size == 0 or all(n == 1 or stride == wanted for n, stride, wanted in axes)

    @property
    def extent(self) -> tuple[int, int]:
        """The half-open range of bytes it spans, relative to its first element."""
        if self.size == 0:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return low, high + self.dtype.itemsize

    @property
    def placement(self) -> tuple[Any, ...]:
        """Equal for two arrays at one address if their elements coincide when they broadcast."""
        axes = enumerate(zip(self.shape[::-1], self.strides[::-1], strict=True))
        return self.dtype.itemsize, *((axis, n, stride) for axis, (n, stride) in axes if n != 1)

    @property
    def may_overlap_itself(self) -> bool:
        spanned = self.dtype.itemsize
        for stride, n in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if n > 1 and stride < spanned:
                return self.size > 0
            spanned += stride * (n - 1)
        return False


@dataclass(frozen=True)
class Dimension:
    """An axis that several arrays walk together, each with its own stride in bytes."""

    size: int
    strides: tuple[int, ...]


def merge_dimensions(dimensions: Iterable[Dimension]) -> tuple[Dimension, ...]:
    """Drop axes of size one and join neighbours that walk as one. Innermost comes first."""
    merged: list[Dimension] = []
    for dimension in dimensions:
        if dimension.size == 1:
            continue
        if merged and dimension.strides == tuple(s * merged[-1].size for s in merged[-1].strides):
            merged[-1] = Dimension(merged[-1].size * dimension.size, merged[-1].strides)
        else:
            merged.append(dimension)
    return tuple(merged)


def numpy_view(
    pointer: int, layout: Layout, owner: object = None, writable: bool = True
) -> np.ndarray[Any, Any]:
    """A NumPy array over memory that `owner` keeps alive."""
    if layout.size == 0:
        return np.empty(layout.shape, layout.dtype)
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"|V{layout.dtype.itemsize}",  # bfloat16 and its kin have no type string
        "data": (pointer, not writable),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(
        layout.dtype
    )
