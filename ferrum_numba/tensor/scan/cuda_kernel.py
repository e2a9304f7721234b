"""The GPU kernel of a scan.

A line longer than a tile is a chain of tiles. Each publishes its total, and the last of every
`group` tiles publishes theirs too, and so on up a tree. A tile's prefix is the sum of the entries
to its left on each level: always the same entries in the same order, so always the same bits, and
with the rounding error of a tree. Tiles take their numbers from a counter as they start, so a tile
waits only for tiles that are running or done.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, scan_interleaved
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.jit.bundles import Carried, choose, from_words, repeating, to_words
from ferrum_numba.jit.control import minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.cuda import THREADS, log2
from ferrum_numba.tensor.reductions.cuda_kernel import offsets_at
from ferrum_numba.tensor.scan.cuda import TICKET_BYTES, Constants, ScanKernel

_PUBLISHED = 1 << 32  # beside each 32 bits of a total, so that no fence is needed


def _ticket(counter: Value) -> Value:
    first, one = ptx.thread_index() == 0, constant(1, np.uint32)
    shared = SharedBundles(one, 1)
    shared.put(0, ptx_sync.atomic("add", counter, 0, one, first), first)
    ptx.barrier()
    return shared.get(0)


class _Tile:
    """A column's slots are the tile's lines end to end, and `group` threads share them."""

    def __init__(self, spec: ScanKernel, scratch: Value, given: Constants) -> None:
        self.spec, self.given, self.reducer = spec, given, spec.recipe.reducer()
        self.thread, self.shift = ptx.thread_index(), given.apart.astype(np.int32)
        self.apart, self.group = 1 << self.shift, THREADS >> self.shift
        self.member, self.own_column = self.thread >> self.shift, self.thread & self.apart - 1
        number = _ticket(scratch) if spec.chained else ptx.block_index().view(np.uint32)
        columns, self.part, lines = (c.astype(np.int64) for c in coordinates_of(number, given.grid))
        self.column = columns * self.apart + self.own_column
        self.line, self.start = lines * given.lines_per_tile, self.part * given.width.size
        slots = minimum(given.lines - self.line, given.lines_per_tile) * given.width.size
        slots = minimum(slots, given.along.size - self.start) if spec.chained else slots
        self.slots = where(self.column < given.columns.size, slots.astype(np.int32), 0)
        self.shared = SharedBundles(self.reducer.identity, THREADS * spec.items)
        self.entry_bytes = 8 * len(to_words(self.reducer.identity)) * self.apart
        chain = (lines * given.grid[0].size + columns) * given.totals_per_chain
        self.entries = scratch + TICKET_BYTES + chain * self.entry_bytes + 8 * self.own_column

    def places(self, base: Value, side: int) -> Iterator[tuple[Value, Value, Any]]:
        """Where this thread's slots are in an array, whether they exist, and have a source."""
        given, stride = self.given, self.given.along[side]
        counter = np.uint64 if self.spec.wide else np.uint32
        base += self.column * given.columns[side] + self.start * stride

        def address_of(line: Value, index: Value) -> Value:
            at = offsets_at(coordinates_of(line, given.sizes), given.line_axes)
            return base + at[side] + index.astype(np.int64) * stride

        skip = where(self.part == 0, given.skip, 0).astype(np.int32)
        address = address_of(self.line.astype(counter), self.member)
        for k in range(self.spec.items):
            slot = self.member + k * self.group
            if self.spec.linear:
                yield address, slot < self.slots, k > 0 or slot >= skip
                address += self.group.astype(np.int64) * stride
                continue
            line, index = self._line_and_index(slot)
            address = address_of(self.line.astype(counter) + line.astype(counter), index)
            yield address, slot < self.slots, index >= skip

    def _line_and_index(self, slot: Value) -> tuple[Value, Value]:
        line = quotient(slot.view(np.uint32), self.given.width).view(np.int32)
        return line, slot - line * self.given.width.size.astype(np.int32)

    def read(self, source: Value) -> None:
        dtype, alignment, held = self.spec.recipe.source, self.spec.alignments[0], []
        for address, exists, sourced in self.places(source, 1):
            valid = exists & sourced
            held.append((valid, *load_elements(address, 0, dtype, 1, alignment, valid)))
        for k, (valid, item) in enumerate(held):
            state = choose(valid, self.reducer.lift(item), self.reducer.identity)
            self.shared.put(self.thread + k * THREADS, state)

    def write(self, target: Value) -> None:
        dtype, alignment = self.spec.recipe.result, self.spec.alignments[1]
        for k, (address, exists, _) in enumerate(self.places(target, 2)):
            result = self.reducer.finish(self.shared.get(self.thread + k * THREADS), None)
            store_elements(address, 0, dtype, [result], alignment, exists)

    def _run(self) -> Iterator[tuple[Value, Any, Any]]:
        """This thread's consecutive slots: their places, states, and whether a line starts."""
        first, width = self.member * self.spec.items, self.given.width.size.astype(np.int32)
        index = self._line_and_index(first)[1]
        next_start = where(index == 0, 0, width - index)
        for k in range(self.spec.items):
            at = (first + k << self.shift) + self.own_column
            starts = not self.spec.chained and next_start == k
            next_start = where(starts, next_start + width, next_start)
            yield at, self.shared.get(at), starts

    def _restarting(self, a: Any, b: Any) -> Any:
        """Combines pairs of a state and whether a line starts within it."""
        return choose(b[1], b[0], self.reducer.combine(a[0], b[0])), a[1] | b[1]

    def _among_members(self, state: Any) -> Any:
        reducer = self.reducer
        return scan_interleaved(state, reducer.combine, reducer.identity, self.apart, THREADS)

    def scan(self) -> None:
        own = reduce(self._restarting, (slot[1:] for slot in self._run()))
        if self.spec.chained:
            _, within, total = self._among_members(own[0])
            running = self.reducer.combine(self._look_back(total), within)
        else:
            nothing = self.reducer.identity, constant(False, np.bool_)
            scanned = scan_interleaved(own, self._restarting, nothing, self.apart, THREADS)
            running = scanned.exclusive[0]
        for at, state, starts in self._run():
            running = choose(starts, state, self.reducer.combine(running, state))
            self.shared.put(at, running)

    def _publish(self, entry: Value, total: Any, condition: Value) -> None:
        for i, word in enumerate(to_words(total)):
            address = self.entries + entry * self.entry_bytes + 8 * i * self.apart
            ptx_sync.store_volatile(address, 0, [word.astype(np.uint64) | _PUBLISHED], condition)

    def _await(self, entry: Value, condition: Value) -> Any:
        identity, address = self.reducer.identity, self.entries + entry * self.entry_bytes
        with repeating() as stop_if:
            words = [
                ptx_sync.load_volatile(address + 8 * i * self.apart, 0, np.uint64, 1, condition)[0]
                for i in range(len(to_words(identity)))
            ]
            stop_if(~condition | (reduce(operator.and_, words) >= _PUBLISHED))
        total = from_words(identity, [word.astype(np.uint32) for word in words])
        return choose(condition, total, identity)

    def _look_back(self, total: Any) -> Any:
        """The total of the tiles before this one. Each member fetches one entry on each level."""
        combine, bits = self.reducer.combine, log2(THREADS) - self.shift
        fetched, subtree = Carried(self.reducer.identity), Carried(total)
        parts = self.given.grid[1].size
        level = Carried((self.part, parts * 0, parts, constant(True, np.bool_)))
        with repeating() as stop_if:
            index, first, count, publishes = level.get()
            self._publish(first + index, subtree.get(), publishes & (self.member == 0))
            place = index & self.group - 1
            sibling = self._await(first + index - place + self.member, self.member < place)
            fetched.set(combine(fetched.get(), sibling))
            publishes &= place == self.group - 1

            def total_of_the_group() -> None:
                ptx.barrier()  # the level below has finished with the shared memory
                subtree.set(combine(self._among_members(sibling).total, subtree.get()))

            when(publishes, total_of_the_group)
            stop_if((index == place) & ~publishes)
            level.set((index >> bits, first + count, count >> bits, publishes))
        return self._among_members(fetched.get()).total


def build(spec: ScanKernel) -> Any:
    @unrolled
    def scan_tile(source: Value, target: Value, scratch: Value, given: Constants) -> None:
        tile = _Tile(spec, scratch, given)
        tile.read(source)
        ptx.barrier()  # a thread reads every `group`-th slot, but scans consecutive ones
        tile.scan()
        ptx.barrier()  # and writes every `group`-th again
        tile.write(target)

    @cuda_jit
    def scan(source: int, target: int, scratch: int, constants: Constants) -> None:
        """A block scans a tile in about 20 KiB of shared memory. Neighbours hold columns."""
        scan_tile(source, target, scratch, constants)

    return scan
