"""The CPU's sorting kernels. Each does part of one row, in whole vectors.

A row's items lie in a buffer, padded to whole blocks, with each word in a plane of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch, stack_memory
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cpu.vectors import merge_lanes, reverse, sort_lanes
from ferrum_numba.tensor.sorting.keys import Item, Keys, Order, Ranks, padded, precedes
from ferrum_numba.tensor.sorting.networks import bisect

_INDEX = np.dtype(np.int64)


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

    def store(self, buffer: Value, plane: Value, position: Value, item: Item) -> None:
        for address, word in zip(self._addresses(buffer, plane, position), item, strict=True):
            store(address, word)


@dataclass(frozen=True)
class _RowKernel(Kernel):
    """With no `position_bytes`, items are bare keys. In a `dense` row, elements are adjacent."""

    keys: Keys
    position_bytes: int
    lanes: int
    dense: bool

    @property
    def ranks(self) -> Ranks:
        return Ranks(self.keys, self.position_bytes)

    @property
    def items(self) -> Items:
        return Items(self.ranks.words if self.position_bytes else (self.keys.word,), self.lanes)

    def read_keys(self, given: Any, first: Value, mask: Value) -> Value:
        address, dtype = given.source + first * given.stride, self.keys.stored
        if self.dense:
            stored = simd.load_lanes(address, dtype, mask)
        else:
            stored = simd.gather(
                address + simd.lane_numbers(self.lanes) * given.stride, dtype, mask
            )
        return self.keys.encode(stored, Order(given.flip, given.infinity))


@dataclass(frozen=True)
class SortBlocks(_RowKernel):
    """Make items `start` to `start + count` of `total`, in sorted blocks of so many `vectors`.

    If `grouped`, they come from the `kept` groups of 2**`group_bits` whose numbers are `chosen`.
    """

    vectors: int
    grouped: bool

    class Arguments(NamedTuple):
        source: Any
        stride: Any
        length: Any
        flip: Any
        infinity: Any
        target: Any
        plane: Any
        total: Any
        start: Any
        count: Any
        chosen: Any = 0
        kept: Any = 0
        group_bits: Any = 0

    @property
    def block(self) -> int:
        return self.vectors * self.lanes

    def _item(self, given: Any, block: Value, at: int) -> Item:
        first, mask = block + at, simd.first_lanes(given.length - block, self.lanes, at)
        if self.grouped:
            number = first >> given.group_bits
            group = load(given.chosen + 8 * minimum(number, given.kept - 1), _INDEX)
            first = group << given.group_bits | first & (1 << given.group_bits) - 1
            mask = simd.first_lanes(
                select(number < given.kept, given.length - first, 0), self.lanes
            )
        key = self.read_keys(given, first, mask)
        if not self.position_bytes:
            return padded((key,), mask)
        word = self.ranks.words[-1]
        positions = simd.constants(range(self.lanes), word) + first.astype(word)
        return padded(self.ranks.join(key, positions), mask)

    def emit(self, given: Any) -> None:
        steps = range(0, self.block, self.lanes)
        for block in loop(given.start, minimum(given.start + given.count, given.total), steps.stop):
            items = sort_lanes([self._item(given, block, at) for at in steps])
            for at, item in zip(steps, items, strict=True):
                self.items.store(given.target, given.plane, block + at, item)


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


@dataclass(frozen=True)
class Unpack(_RowKernel):
    """Write out items `start` to `start + count` of `kept`: their indices if they have any."""

    class Arguments(NamedTuple):
        source: Any
        plane: Any
        flip: Any
        infinity: Any
        target: Any
        stride: Any
        kept: Any
        start: Any
        count: Any

    def emit(self, given: Any) -> None:
        for first in loop(given.start, minimum(given.start + given.count, given.kept), self.lanes):
            item = self.items.load(given.source, given.plane, first)
            if self.position_bytes:
                result = self.ranks.position(item).astype(_INDEX)
            else:
                result = self.keys.decode(item[0], Order(given.flip, given.infinity))
            address = given.target + first * given.stride
            mask = simd.first_lanes(given.kept - first, self.lanes)
            if self.dense:
                simd.store_lanes(address, result, mask)
            else:
                simd.scatter(address + simd.lane_numbers(self.lanes) * given.stride, result, mask)


@dataclass(frozen=True)
class RestoreBits(_RowKernel):
    """Keys do not tell zeros apart, or NaNs: copy any that there are to their places, in order."""

    class Arguments(NamedTuple):
        source: Any
        stride: Any
        length: Any
        flip: Any
        infinity: Any
        sorted_keys: Any
        target: Any
        target_stride: Any

    def emit(self, given: Any) -> None:
        keys, order = self.keys, Order(given.flip, given.infinity)

        def key_at(position: Value) -> Value:
            return load(given.sorted_keys + position * keys.word_bytes, keys.word)

        def copy(position: Value, places: Carried) -> None:
            stored = load(given.source + position * given.stride, keys.stored)
            key, (zeros, nans) = keys.encode(stored, order), places.get()
            address = given.target + select(key == keys.zero, zeros, nans) * given.target_stride
            when(keys.is_ambiguous(key), partial(store, address, stored))
            places.set((zeros + (key == keys.zero), nans + (key == keys.last)))

        def restore() -> None:
            places = Carried((zeros, *bisect(given.length, [lambda i: key_at(i) < keys.last])))

            def copy_lanes(first: Value) -> None:
                for position in loop(first, minimum(first + self.lanes, given.length)):
                    copy(position, places)

            for first in loop(0, given.length, self.lanes):
                mask = simd.first_lanes(given.length - first, self.lanes)
                found = keys.is_ambiguous(self.read_keys(given, first, mask)) & mask
                when(simd.any_lane(found), partial(copy_lanes, first))

        (zeros,), last = bisect(given.length, [lambda i: key_at(i) < keys.zero]), given.length - 1
        when((key_at(minimum(zeros, last)) == keys.zero) | (key_at(last) == keys.last), restore)


@dataclass(frozen=True)
class ShortRows(Kernel):
    """All the steps for rows `start` to `start + count` of `rows` that are one block each."""

    sort: SortBlocks
    unpack: Unpack
    restore: RestoreBits | None

    class Arguments(NamedTuple):
        source: Any
        stride: Any
        length: Any
        flip: Any
        infinity: Any
        target: Any
        target_stride: Any
        rows: Any
        row_stride: Any
        target_row_stride: Any
        start: Any
        count: Any

    def emit(self, given: Any) -> None:
        words, order = self.sort.items.words, (given.flip, given.infinity)
        plane = self.sort.block * words[0].itemsize
        buffer = stack_memory(plane * len(words))
        zero, block = (constant(number, _INDEX) for number in (0, self.sort.block))
        for row in loop(given.start, minimum(given.start + given.count, given.rows)):
            x = given.source + row * given.row_stride, given.stride, given.length, *order
            result = given.target + row * given.target_row_stride, given.target_stride
            self.sort.emit(SortBlocks.Arguments(*x, buffer, plane, block, zero, block))
            self.unpack.emit(Unpack.Arguments(buffer, plane, *order, *result, x[2], zero, block))
            if self.restore:
                self.restore.emit(RestoreBits.Arguments(*x, buffer, *result))


@dataclass(frozen=True)
class BestOfGroups(_RowKernel):
    """For groups `start` to `start + count` of 2**`group_bits`, an element that comes first."""

    class Arguments(NamedTuple):
        source: Any
        stride: Any
        length: Any
        flip: Any
        infinity: Any
        target: Any
        group_bits: Any
        start: Any
        count: Any

    def emit(self, given: Any) -> None:
        keys, lanes, size = self.keys, self.lanes, 1 << given.group_bits
        stop = minimum(given.start + given.count << given.group_bits, given.length)

        def keys_from(first: Value) -> Value:
            mask = simd.first_lanes(stop - first, lanes)
            return branch(
                first + lanes <= stop,
                lambda: self.read_keys(given, first, constant(True, bool, lanes)),
                lambda: select(mask, self.read_keys(given, first, mask), keys.last),
            )

        for group in loop(given.start << given.group_bits, stop, size):
            running = Variable(constant(keys.last, keys.word, lanes))
            for first in loop(group, minimum(group + size, stop), lanes):
                running.set(minimum(running.get(), keys_from(first)))
            best = simd.folded(running.get(), minimum)
            address = given.target + (group >> given.group_bits) * keys.size
            store(address, keys.decode(best, Order(given.flip, given.infinity)))


@dataclass(frozen=True)
class TakeValues(Kernel):
    """Copy the elements of a row at `kept` indices, which have the target's shape."""

    stored: DType

    class Arguments(NamedTuple):
        source: Any
        stride: Any
        indices: Any
        index_stride: Any
        target: Any
        target_stride: Any
        kept: Any
        start: Any
        count: Any

    def emit(self, given: Any) -> None:
        for number in loop(given.start, minimum(given.start + given.count, given.kept)):
            position = load(given.indices + number * given.index_stride, _INDEX)
            stored = load(given.source + position * given.stride, self.stored)
            store(given.target + number * given.target_stride, stored)
