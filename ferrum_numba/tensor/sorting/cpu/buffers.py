"""The CPU's kernels that order items between two buffers, in whole vectors.

A row's items are padded to whole blocks, and each word lies in a plane of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, choose, leaves, repeating, shaped_like
from ferrum_numba.jit.control import loop, minimum, while_loop
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch, stack_memory
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cpu.vectors import merge_lanes, reverse, sort_lanes
from ferrum_numba.tensor.sorting.keys import Item, padded, precedes
from ferrum_numba.tensor.sorting.networks import bisect, in_order

_TABLED_LANES = 8  # whose every mask has a line in a table
_DEEPEST = 64  # ranges that wait, each longer than all that come after it
_RANDOM_STEP = 0x5851F42D4C957F2D


@dataclass(frozen=True)
class Items:
    """How items lie in a buffer. `plane` is the distance in bytes between an item's words."""

    words: tuple[DType, ...]
    lanes: int

    def _addresses(self, buffer: Value, plane: Value, position: Value) -> Iterator[Value]:
        for number, word in enumerate(self.words):
            yield buffer + number * plane + position * word.itemsize

    def load(self, buffer: Value, plane: Value, position: Value, lanes: int = 0) -> Item:
        places = zip(self._addresses(buffer, plane, position), self.words, strict=True)
        return tuple(load(address, word, lanes or self.lanes) for address, word in places)

    def store(
        self, buffer: Value, plane: Value, position: Value, item: Item, left: Any = None
    ) -> None:
        """All the lanes, or at most those that are `left`."""
        for address, word in zip(self._addresses(buffer, plane, position), item, strict=True):
            if left is None:
                store(address, word)
            else:
                simd.store_run(address, word.dtype, word, left)


@dataclass(frozen=True)
class Merge(Kernel):
    """Write items `start` to `start + count` of the merging of each two sorted runs of `run`.

    The lesser of one run's next items and the other's, reversed, are the next to go out. Loads may
    pass the end of a buffer by `vectors`.
    """

    items: Items
    vectors: int

    class Arguments(NamedTuple):
        source: Any
        target: Any
        plane: Any
        total: Any
        run: Any
        start: Any
        count: Any

    def emit(self, given: Any) -> None:
        lanes, read = self.items.lanes, partial(self.items.load, given.source, given.plane)
        steps = range(0, self.vectors * lanes, lanes)
        stop = minimum(given.start + given.count, given.total)

        def next_items(position: Value, end: Value) -> list[Item]:
            left = end - position
            return [padded(read(position + at), simd.first_lanes(left, lanes, at)) for at in steps]

        for first in loop(given.start, stop, 2 * given.run):
            pair = first & -2 * given.run
            middle, end = (minimum(pair + runs * given.run, given.total) for runs in (1, 2))
            left = Variable(self._split(given, first, pair, middle, end))
            for done in loop(first, minimum(end, stop), steps.stop):
                ours = next_items(left.get(), middle)
                theirs = map(reverse, next_items(middle + done - left.get(), end)[::-1])
                pairs = [(precedes(b, a), a, b) for a, b in zip(ours, theirs, strict=True)]
                passed_over = sum(simd.count_lanes(swap) for swap, _, _ in pairs)
                left.set(left.get() + steps.stop - passed_over)
                merged = merge_lanes([choose(swap, b, a) for swap, a, b in pairs])
                for at, item in zip(steps, merged, strict=True):
                    self.items.store(given.target, given.plane, done + at, item)

    def _split(self, given: Any, first: Value, pair: Value, middle: Value, end: Value) -> Value:
        """How far the first run has been used when the output has reached `first`."""
        read = partial(self.items.load, given.source, given.plane, lanes=1)
        least = first - minimum(first - pair, end - middle)

        def is_used(step: Value) -> Value:
            return ~precedes(read(middle + first - least - step - 1), read(least + step))

        return least + bisect(minimum(first, middle) - least, [is_used])[0]


def _partings(lanes: int, itemsize: int) -> np.ndarray[Any, Any]:
    """For each mask, the 32-bit words of its lanes, and then those of the others from the last."""
    numbers, words = np.arange(lanes), itemsize // 4
    is_set = np.arange(1 << lanes)[:, None] >> numbers & 1
    order = np.argsort(np.where(is_set, numbers, 2 * lanes - numbers))
    return (order[..., None] * words + np.arange(words)).astype(np.int32)


def _parted(word: Value, mask: Value, partings: Value) -> Value:
    """The lanes of the mask, and then the others from the last."""
    halves = simd.reinterpret(word, np.uint32)
    line = partings + simd.lane_bits(mask).view(np.int64) * (4 * halves.lanes)
    return simd.reinterpret(simd.permuted(halves, load(line, np.int32, halves.lanes)), word.dtype)


def _median(a: Item, b: Item, c: Item) -> Item:
    low, high = in_order(a, b)
    return in_order(low, in_order(high, c)[0])[1]


class _Range(NamedTuple):
    """Items that are yet to be sorted, of which none comes after the `bound`."""

    buffer: Value
    first: Value
    size: Value
    bound: Item


@dataclass(frozen=True)
class Quicksort(Kernel):
    """Sort items `start` to `start + count` of the target, with the same ones of `spare` as room.

    A range is parted from one buffer into the other until it fits in so many `vectors`, by which
    loads may pass the end of a buffer. Pivots are drawn at random, so no order is slow. A pivot
    that equals the range's bound takes all its copies out of the work, so repeats are not either.
    """

    items: Items
    vectors: int

    class Arguments(NamedTuple):
        target: Any
        spare: Any
        plane: Any
        partings: Any
        total: Any
        start: Any
        count: Any

    @property
    def _lanes(self) -> int:
        return min(self.items.lanes, _TABLED_LANES)

    @property
    def partings(self) -> Table:
        return Table(_partings, (self._lanes, self.items.words[0].itemsize))

    def emit(self, given: Any) -> None:
        stop = minimum(given.start + given.count, given.total)
        last = tuple(constant(-1, word) for word in self.items.words)
        now = Carried(_Range(given.target, given.start, stop - given.start, last))
        waiting, random = _Stack(now.get(), _DEEPEST), Variable(given.target)
        with repeating() as stop_if:
            for _ in while_loop(lambda: now.get().size > self.vectors * self.items.lanes):
                random.set(random.get() * _RANDOM_STEP + 1)
                low, high = self._halves(given, now.get(), random.get())
                waiting.push(choose(low.size > high.size, low, high))
                now.set(choose(low.size > high.size, high, low))
            self._finish(given, now.get(), stop, self.vectors)
            stop_if(waiting.is_empty())
            now.set(waiting.pop())

    def _pivot(self, given: Any, whole: _Range, random: Value) -> Item:
        step = whole.size // 9
        first = whole.first + (minimum(step, 1 << 32) * (random >> 33 & 2**31 - 1) >> 31)
        nine = [self.items.load(whole.buffer, given.plane, first + i * step, 1) for i in range(9)]
        return _median(*(_median(*nine[i::3]) for i in range(3)))

    def _halves(self, given: Any, whole: _Range, random: Value) -> tuple[_Range, _Range]:
        pivot, other = self._pivot(given, whole, random), given.target + given.spare - whole.buffer
        stop, is_new = whole.first + whole.size, precedes(pivot, whole.bound)

        def without_the_bound() -> Value:
            middle = self._part(given, whole, other, lambda item: precedes(item, pivot))
            copies = tuple(word.broadcast(self.items.lanes) for word in pivot)
            for at in loop(middle, stop, self.items.lanes):
                self.items.store(given.target, given.plane, at, copies, stop - at)
            return middle

        up_to = partial(self._part, given, whole, other, lambda item: ~precedes(pivot, item))
        middle = branch(is_new, up_to, without_the_bound)
        low = _Range(other, whole.first, middle - whole.first, pivot)
        return low, _Range(other, middle, select(is_new, stop - middle, 0), whole.bound)

    def _part(
        self, given: Any, whole: _Range, target: Value, is_low: Callable[[Item], Value]
    ) -> Value:
        """Where the low items end. Each vector is written whole at both ends of the gap that is
        left, so the part of one goes first, while that is wide.
        """
        lanes, stop = self._lanes, whole.first + whole.size
        ends = Carried((whole.first, stop))

        def take(position: Value, count: Any) -> None:
            item = self.items.load(whole.buffer, given.plane, position, lanes)
            mask = is_low(item) if count is lanes else is_low(item) & simd.first_lanes(count, lanes)
            item = tuple(_parted(word, mask, given.partings) for word in item)
            (low, high), lows = ends.get(), simd.count_lanes(mask)
            for end in low, high - lanes:
                self.items.store(target, given.plane, end, item)
            ends.set((low + lows, high - count + lows))

        take(whole.first, whole.size & lanes - 1)
        for position in loop(whole.first + (whole.size & lanes - 1), stop, lanes):
            take(position, lanes)
        return ends.get()[0]

    def _finish(self, given: Any, short: _Range, stop: Value, vectors: int) -> None:
        """What follows the range is written back as it was, unless it may be another thread's."""
        items, lanes, plane = self.items, self.items.lanes, given.plane
        steps = range(0, vectors * lanes, lanes)

        def by_network() -> None:
            masks = [simd.first_lanes(short.size, lanes, at) for at in steps]
            loaded = (items.load(short.buffer, plane, short.first + at) for at in steps)
            ordered = [*zip(steps, masks, sort_lanes([*map(padded, loaded, masks)]), strict=True)]

            def blend() -> None:
                for at, mask, item in ordered:
                    place = given.target, plane, short.first + at
                    items.store(*place, choose(mask, item, items.load(*place)))

            def write_exactly() -> None:
                for at, _, item in ordered:
                    items.store(given.target, plane, short.first + at, item, short.size - at)

            branch(short.first + steps.stop <= stop, blend, write_exactly)

        smaller = partial(self._finish, given, short, stop, vectors // 2)
        is_least = vectors == max(self.vectors // 4, 2)
        branch(is_least or short.size > steps.stop // 2, by_network, smaller)


class _Stack:
    """Of bundles of scalars."""

    def __init__(self, like: Any, most: int) -> None:
        self._like, self._pitch = like, 8 * len(leaves(like))
        self._bottom = stack_memory(most * self._pitch)
        self._top = Variable(self._bottom)

    def is_empty(self) -> Value:
        return self._top.get() == self._bottom

    def push(self, bundle: Any) -> None:
        for i, value in enumerate(leaves(bundle)):
            store(self._top.get() + 8 * i, value)
        self._top.set(self._top.get() + self._pitch)

    def pop(self) -> Any:
        self._top.set(self._top.get() - self._pitch)
        fields = enumerate(leaves(self._like))
        return shaped_like(self._like, (load(self._top.get() + 8 * i, x.dtype) for i, x in fields))
