"""The CPU kernel that moves items between an array and the lanes of tiles, by transposing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch, prefetch
from ferrum_numba.jit.values import Value, constant


class _Arguments(NamedTuple):
    """An item has `lines` of `length` elements. A `_stride` is the array's, a `_step` a tile's.

    Of the items that are `left`, at `most` so many are moved.
    """

    array: Any
    tiles: Any
    left: Any
    most: Any
    item_stride: Any
    group_step: Any
    lines: Any
    line_stride: Any
    line_step: Any
    length: Any
    stride: Any
    step: Any


@dataclass(frozen=True)
class Interleave(Kernel):
    """Lanes beyond the last item repeat it. They are stored first, so that it has the last word."""

    dtype: DType
    lanes: int
    inward: bool
    geometry: tuple[int, ...] = ()  # the last arguments, if they are worth compiling in
    Arguments = _Arguments

    def emit(self, given: _Arguments) -> None:
        known = [constant(number, np.int64) for number in self.geometry]
        given = _Arguments(*given[: len(given) - len(known)], *known)
        count = minimum(given.left, given.most)
        parts = self.dtype.itemsize // real_dtype(self.dtype).itemsize
        is_dense = (given.stride == self.dtype.itemsize) & (given.length * parts >= self.lanes)
        for group in loop(0, (count + self.lanes - 1) // self.lanes, rolled=True):
            items = [minimum(group * self.lanes + lane, count - 1) for lane in range(self.lanes)]
            for line in loop(0, given.lines, rolled=not known):
                first = given.array + line * given.line_stride
                starts = [first + item * given.item_stride for item in items]
                tile = given.tiles + group * given.group_step + line * given.line_step
                branch(
                    is_dense,
                    lambda starts=starts, tile=tile: self._squares(given, starts, tile, parts),  # type: ignore[misc]
                    lambda starts=starts, tile=tile: self._elements(given, starts, tile),  # type: ignore[misc]
                )

    def _squares(self, given: _Arguments, starts: list[Value], tile: Value, parts: int) -> None:
        """The last square overlaps the one before it."""
        part, lanes, run = real_dtype(self.dtype), self.lanes, max(self.lanes // parts, 1)
        for wanted in loop(0, given.length, run, rolled=not self.geometry):
            first = minimum(wanted, given.length - run)
            sources = [start + first * self.dtype.itemsize for start in starts]
            vectors = [
                tile + (first + i // parts) * given.step + i % parts * lanes * part.itemsize
                for i in range(lanes)
            ]
            for source in sources:
                prefetch(source + lanes * given.item_stride)
            read, written = (sources, vectors) if self.inward else (vectors, sources)
            square = simd.transposed([load(address, part, lanes) for address in read])
            for address, vector in reversed([*zip(written, square, strict=True)]):
                store(address, vector)

    def _elements(self, given: _Arguments, starts: list[Value], tile: Value) -> None:
        part = real_dtype(self.dtype)
        for j in loop(0, given.length, rolled=not self.geometry):
            for at in range(0, self.dtype.itemsize, part.itemsize):
                vector = tile + j * given.step + at * self.lanes
                for lane in reversed(range(self.lanes)):
                    ends = starts[lane] + j * given.stride + at, vector + lane * part.itemsize
                    source, target = ends if self.inward else ends[::-1]
                    store(target, load(source, part))
