"""How a run of tiny matrices lies in shared memory, and which thread has which of its elements.

The formulas here take staged values in a kernel, and NumPy arrays in the planner.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS

ITEM, ROW, COLUMN = range(3)
_BANK_BYTES, _ALL_BANKS_BYTES = 4, 128


@dataclass(frozen=True)
class Box:
    """Items, rows and columns. `order` is that of the axes in global memory, innermost first.

    It moves to or from there in runs of so many elements in that order, which padding never splits.
    `pitches` are in bytes, and zero along an axis of one element. With a `swizzle`, the pieces of
    each 128 bytes are permuted by the three bits of their offset that start at that one.
    """

    itemsize: int
    shape: tuple[int, ...]
    order: tuple[int, ...]
    run: int
    pitches: tuple[int, ...] = ()
    swizzle: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        last = sum((size - 1) * pitch for size, pitch in zip(self.shape, self.pitches, strict=True))
        return round_up(last + self.itemsize, _ALL_BANKS_BYTES)

    def padded(self, *gaps: int) -> Box:
        """With so many bytes after each run of the innermost axis, and of the next."""
        pitches, pitch = [0] * 3, self.itemsize
        for axis, gap in zip(self.order, (*gaps, 0, 0, 0), strict=False):
            pitches[axis], pitch = pitch * (self.shape[axis] > 1), pitch * self.shape[axis] + gap
        return replace(self, pitches=tuple(pitches))

    def paddings(self) -> Iterator[Box]:
        inner, middle = (self.shape[axis] for axis in self.order[:2])
        step = min(WIDEST_ACCESS, max(_BANK_BYTES, self.run * self.itemsize))
        gaps = [
            range(0, min(8 * step, size * self.itemsize + 1) if size % self.run == 0 else 1, step)
            for size in (inner, inner * middle)
        ]
        return (self.padded(first, second) for first in gaps[0][:3] for second in gaps[1])

    def swizzles(self) -> Iterator[Box]:
        return (replace(self.padded(), swizzle=bit) for bit in (0, 7, 8, 9, 10))

    def place(self, position: Any) -> list[Any]:
        """The item, row and column of the element that has this number in memory's order."""
        place: list[Any] = [0] * 3
        axes = [axis for axis in self.order if self.shape[axis] > 1]
        for axis in axes[:-1]:
            position, place[axis] = position // self.shape[axis], position % self.shape[axis]
        place[axes[-1] if axes else ITEM] = position
        return place

    def offset(self, place: Sequence[Any]) -> Any:
        at = sum(x * pitch for x, pitch in zip(place, self.pitches, strict=True) if pitch)
        return at ^ (at >> self.swizzle - 4 & 0x70) if self.swizzle else at

    def widest(self, axis: int, *counts: int) -> int:
        """The elements along an axis that one access can take, if that must divide the counts."""
        if self.pitches[axis] != self.itemsize:
            return 1
        others = (pitch for other, pitch in enumerate(self.pitches) if other != axis)
        return math.gcd(math.gcd(WIDEST_ACCESS, *others) // self.itemsize, *counts)


class Side(NamedTuple):
    """Of the `size` rows or columns of a result, each of `threads` has `each`, in runs by turns."""

    size: int
    threads: int
    each: int
    run: int

    @staticmethod
    def of(size: int, each: int, widest: int) -> Side:
        return Side(size, ceil_div(size, each), each, math.gcd(size, each, widest))

    def starts(self, thread: Any, minimum: Callable[[Any, int], Any]) -> list[tuple[Any, Any]]:
        """Each of a thread's runs, and whether it exists. The last stands in for any beyond it."""
        found = []
        for first in range(0, self.threads * self.each, self.threads * self.run):
            start, inside = thread * self.run + first, first + self.threads * self.run <= self.size
            found.append(
                (start, True)
                if inside
                else (minimum(start, self.size - self.run), start < self.size)
            )
        return found


class Crew(NamedTuple):
    """A block has `rounds` times `items` matrices. Neighbours share one, unless `by_item`."""

    items: int
    rounds: int
    rows: Side
    columns: Side
    by_item: bool

    @property
    def workers(self) -> int:
        return self.items * self.rows.threads * self.columns.threads

    @property
    def threads(self) -> int:
        return round_up(self.workers, WARP)

    def share(self, worker: Any) -> tuple[Any, Any, Any]:
        """A thread's item, and its number along each side."""
        each = self.rows.threads * self.columns.threads
        item, within = worker // each, worker % each
        if self.by_item:
            item, within = worker % self.items, worker // self.items
        return item, within // self.columns.threads, within % self.columns.threads


def wavefronts(offsets: Any, nbytes: int) -> int:
    """The passes over the banks that it takes for the threads to access so many bytes each."""
    width = max(nbytes, _BANK_BYTES)
    slots = _ALL_BANKS_BYTES // width
    words = np.sort(np.reshape(offsets // width, (-1, slots)), axis=1)
    phases, lanes = np.nonzero(np.diff(words, axis=1, prepend=-1))
    depths = np.bincount(phases * slots + words[phases, lanes] % slots, minlength=words.size)
    return int(depths.reshape(-1, slots).max(axis=1).sum())


def least_conflicting(
    boxes: Iterable[Box], place: Sequence[Any], run: Callable[[Box], int], accesses: int
) -> Box:
    """For a block whose threads each access so many elements, in runs like those at `place`."""
    threads = np.arange(len(place[ITEM]))

    def cost(box: Box) -> float:
        def passes(at: Sequence[Any], count: int) -> float:
            nbytes = min(WIDEST_ACCESS, count * box.itemsize)
            return wavefronts(box.offset(at) + 0 * threads, nbytes) / count

        moving = passes(box.place(threads * box.run % box.size), box.run) * box.size / len(threads)
        return (passes(place, run(box)) * accesses + moving) * box.nbytes

    return min(boxes, key=cost)
