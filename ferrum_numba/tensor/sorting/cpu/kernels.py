"""The CPU's sorting kernels that read or write arrays. Each does part of one row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when, while_loop
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch, stack_memory
from ferrum_numba.jit.runs import Strided
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cpu.buffers import Items
from ferrum_numba.tensor.sorting.cpu.vectors import sort_lanes
from ferrum_numba.tensor.sorting.keys import Item, Keys, Order, Ranks, padded
from ferrum_numba.tensor.sorting.networks import bisect

_INDEX = np.dtype(np.int64)
_WORTH_BISECTING = 256  # a shorter row is quicker to read again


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

    def read(self, given: Any, first: Value, mask: Value) -> Value:
        address, dtype = given.source + first * given.stride, self.keys.stored
        if self.dense:
            return simd.load_lanes(address, dtype, mask)
        return Strided(address, given.stride, 1, dtype, mask).load()[0]

    def read_keys(self, given: Any, first: Value, mask: Value) -> Value:
        return self.keys.encode(self.read(given, first, mask), Order(given.flip, given.infinity))


@dataclass(frozen=True)
class SortBlocks(_RowKernel):
    """Make items `start` to `start + count` of `total`, in sorted blocks of so many `vectors`.

    A block of one is left as it is. If `grouped`, the items come from the `kept` groups of
    2**`group_bits` whose numbers are `chosen`.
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
            items = [self._item(given, block, at) for at in steps]
            for at, item in zip(steps, sort_lanes(items) if items[1:] else items, strict=True):
                self.items.store(given.target, given.plane, block + at, item)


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
            stride = None if self.dense else given.stride
            spaced.write(address, stride, result.dtype, result, given.kept - first)


def _set_bits(word: Variable) -> Iterator[Value]:
    for _ in while_loop(lambda: word.get() != 0):
        yield simd.count_bits(~word.get() & word.get() - 1)
        word.set(word.get() & word.get() - 1)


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
            store(address, stored)
            places.set((zeros + (key == keys.zero), nans + (key == keys.last)))

        def place_of(key: int) -> Value:
            return bisect(given.length, [lambda i: key_at(i) < key])[0]

        def has_ambiguous_keys() -> Value:
            last = given.length - 1
            has_zeros = key_at(minimum(place_of(keys.zero), last)) == keys.zero
            return has_zeros | (key_at(last) == keys.last)

        def restore() -> None:
            places = Carried((place_of(keys.zero), place_of(keys.last)))
            for first in loop(0, given.length, 64):
                found = Variable(constant(0, np.uint64))
                for at in loop(0, minimum(given.length - first, 64), self.lanes, rolled=True):
                    mask = simd.first_lanes(given.length - first - at, self.lanes)
                    mask &= keys.is_ambiguous(self.read_keys(given, first + at, mask))
                    found.set(found.get() | simd.lane_bits(mask) << at.view(np.uint64))
                for position in _set_bits(found):
                    copy(first + position, places)

        is_long = given.length > _WORTH_BISECTING
        is_suspect = branch(is_long, has_ambiguous_keys, lambda: constant(True, bool))
        when(is_suspect, lambda: when(self._loses_bits(given, order), restore))

    def _loses_bits(self, given: Any, order: Order) -> Value:
        lost = Variable(constant(False, bool, self.lanes))
        for first in loop(0, given.length, self.lanes, rolled=True):
            mask = simd.first_lanes(given.length - first, self.lanes)
            stored = self.read(given, first, mask)
            unpacked = self.keys.decode(self.keys.encode(stored, order), order)
            lost.set(lost.get() | mask & (unpacked != stored))
        return simd.any_lane(lost.get())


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
