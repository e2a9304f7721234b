"""The GPU kernel of a scan.

A line longer than a tile is a chain of tiles. Each publishes its total, and the last of every
`group` tiles publishes theirs too, and so on up a tree. A tile's prefix is the sum of the entries
to its left on each level: always the same entries in the same order, so always the same bits, and
with the rounding error of a tree. Tiles take their numbers from a counter as they start, so a tile
waits only for tiles that are running or done.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.collectives import (
    PUBLISHED,
    SharedBundles,
    scan_interleaved,
    ticket,
)
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.jit.bundles import Carried, choose, from_words, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.cuda import THREADS, log2
from ferrum_numba.tensor.reductions.cuda_kernel import offsets_at
from ferrum_numba.tensor.reductions.sums import Sum
from ferrum_numba.tensor.scan.cuda import LINE_BYTES, TICKET_BYTES, Constants, ScanKernel


class _Tile:
    """A column's slots are the tile's lines end to end, and `group` threads share them."""

    def __init__(self, spec: ScanKernel, scratch: Value, given: Constants) -> None:
        self.spec, self.given, self.reducer = spec, given, spec.recipe.reducer()
        self.thread, self.apart, self.group = (
            ptx.thread_index(),
            spec.columns,
            THREADS // spec.columns,
        )
        self.member, self.own_column = self.thread >> log2(self.apart), self.thread & self.apart - 1
        self.chained, looks_back = spec.method != "whole lines", spec.method == "look back"
        self.number = number = ticket(scratch) if looks_back else ptx.block_index().view(np.uint32)
        columns, self.part, lines = (c.astype(np.int64) for c in coordinates_of(number, given.grid))
        self.column = columns * self.apart + self.own_column
        self.line = lines * given.lines_per_tile
        self.shared = SharedBundles(self.reducer.identity, THREADS * spec.items)
        self.walked = Carried(self.reducer.identity)
        self.entry_bytes = 8 * self.reducer.words * self.apart
        chain = (lines * given.grid[0].size + columns) * given.totals_per_chain
        self.entries = scratch + TICKET_BYTES + chain * self.entry_bytes + 8 * self.own_column

    def starts(self) -> Iterable[Value]:
        """Where along the axis this block's tiles start."""
        if self.spec.method == "walk":
            return loop(0, self.given.along.size, self.given.width.size)
        return [self.part * self.given.width.size]

    def _places(self, base: Value, side: int, start: Value) -> Iterator[tuple[Value, Value, Any]]:
        """Where this thread's slots are in an array, whether they exist, and have a source."""
        given, spec = self.given, self.spec
        counter = np.uint64 if spec.wide else np.uint32
        dtype = spec.recipe.source if side == 1 else spec.recipe.result
        stride = dtype.itemsize if spec.spacing == "dense" else given.along[side]
        base += self.column * given.columns[side] + start * stride
        slots = minimum(given.lines - self.line, given.lines_per_tile) * given.width.size
        slots = minimum(slots, given.along.size - start) if self.chained else slots
        left = where(self.column < given.columns.size, slots.astype(np.int32) - self.member, 0)

        def address_of(line: Value, index: Value) -> Value:
            at = offsets_at(coordinates_of(line, given.sizes), given.line_axes)
            return base + at[side] + index.astype(np.int64) * stride

        skip = where(start == 0, given.skip, 0).astype(np.int32)
        address = address_of(self.line.astype(counter), self.member)
        for k in range(0, spec.items * self.group, self.group):
            if spec.spacing != "any":
                yield address, k < left, k > 0 or self.member >= skip
                address += self.group * stride
                continue
            line, index = self._line_and_index(self.member + k)
            address = address_of(self.line.astype(counter) + line.astype(counter), index)
            yield address, k < left, index >= skip

    def _line_and_index(self, slot: Value) -> tuple[Value, Value]:
        line = quotient(slot.view(np.uint32), self.given.width).view(np.int32)
        return line, slot - line * self.given.width.size.astype(np.int32)

    def read(self, source: Value, start: Value) -> None:
        dtype, alignment, held = self.spec.recipe.source, self.spec.alignments[0], []
        skipped = self.given.skip * self.given.along.source
        for address, exists, sourced in self._places(source - skipped, 1, start):
            valid = exists & sourced
            held.append((valid, *load_elements(address, 0, dtype, 1, alignment, valid)))
        for k, (valid, item) in enumerate(held):
            state = choose(valid, self.reducer.lift(item), self.reducer.identity)
            self.shared.put(self.thread + k * THREADS, state)

    def prefetch(self, source: Value) -> None:
        ahead, share, end = self.given.prefetch
        first = ahead + self.number.astype(np.int64) * share
        stop = minimum(first + share, end)
        for offset in loop(first + self.thread * LINE_BYTES, stop, THREADS * LINE_BYTES):
            ptx.prefetch(source + offset)

    def write(self, target: Value, start: Value) -> None:
        dtype, alignment = self.spec.recipe.result, self.spec.alignments[1]
        for k, (address, exists, _) in enumerate(self._places(target, 2, start)):
            result = self.reducer.finish(self.shared.get(self.thread + k * THREADS), None)
            store_elements(address, 0, dtype, [result], alignment, exists)

    def _run(self) -> Iterator[tuple[Value, Any, Any]]:
        """This thread's consecutive slots: their places, states, and whether a line starts."""
        first, width = self.member * self.spec.items, self.given.width.size.astype(np.int32)
        index = self._line_and_index(first)[1]
        next_start = where(index == 0, 0, width - index)
        for k in range(self.spec.items):
            at = first * self.apart + self.own_column + k * self.apart
            starts = not self.chained and next_start == k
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
        if self.chained:
            _, within, total = self._among_members(own[0])
            before = self.walked.get() if self.spec.method == "walk" else self._look_back(total)
            self.walked.set(self.reducer.combine(before, total))
            # A large sum would round away each small item, so it is added to their sums instead.
            last = before if isinstance(self.reducer, Sum) else None
            running = self.reducer.combine(before, within) if last is None else within
        else:
            nothing = self.reducer.identity, constant(False, np.bool_)
            scanned = scan_interleaved(own, self._restarting, nothing, self.apart, THREADS)
            running, last = scanned.exclusive[0], None
        for at, state, starts in self._run():
            running = choose(starts, state, self.reducer.combine(running, state))
            self.shared.put(at, running if last is None else self.reducer.combine(last, running))

    def _publish(self, entry: Value, total: Any, condition: Value) -> None:
        for i, word in enumerate(to_words(total)):
            address = self.entries + entry * self.entry_bytes + 8 * i * self.apart
            ptx_sync.store_volatile(address, 0, [word.astype(np.uint64) | PUBLISHED], condition)

    def _poll(self, first: Value, index: Value) -> tuple[Value, ...]:
        """This member's entry, as it is now, among those to the left of `index` in its group."""
        place = index.astype(np.int32) & self.group - 1
        address = self.entries + (first + index - place + self.member) * self.entry_bytes
        return tuple(
            ptx_sync.load_volatile(address, offset, np.uint64, 1, self.member < place)[0]
            for offset in range(0, self.entry_bytes, 8 * self.apart)
        )

    def _await(self, first: Value, index: Value, polled: tuple[Value, ...]) -> Any:
        words, wanted = Carried(polled), self.member < index.astype(np.int32) & self.group - 1
        with repeating() as stop_if:
            stop_if(~wanted | (reduce(operator.and_, words.get()) >= PUBLISHED))
            words.set(self._poll(first, index))
        total = from_words(self.reducer.identity, [word.astype(np.uint32) for word in words.get()])
        return choose(wanted, total, self.reducer.identity)

    def _look_back(self, total: Any) -> Any:
        """The total of the tiles before this one. Each member fetches one entry on each level."""
        combine, bits = self.reducer.combine, log2(self.group)
        fetched, subtree = Carried(self.reducer.identity), Carried(total)
        first, always = constant(0, np.int64), constant(True, np.bool_)
        self._publish(self.part, total, self.member == 0)
        level = Carried((first, self.part, self.given.grid[1].size, always))
        polled = Carried(self._poll(first, self.part))
        with repeating() as stop_if:
            first, index, count, publishes = level.get()
            above = first + count, index >> bits
            ahead = self._poll(*above)  # most of the level above was published long ago
            sibling = self._await(first, index, polled.get())
            fetched.set(combine(fetched.get(), sibling))
            publishes &= index & self.group - 1 == self.group - 1

            def publish_the_group() -> None:
                ptx.barrier()  # the level below has finished with the shared memory
                subtree.set(combine(self._among_members(sibling).total, subtree.get()))
                self._publish(above[0] + above[1], subtree.get(), self.member == 0)

            when(publishes, publish_the_group)
            stop_if(above[1] == 0)
            level.set((*above, count >> bits, publishes))
            polled.set(ahead)
        return self._among_members(fetched.get()).total


def build(spec: ScanKernel) -> Any:
    @unrolled
    def scan_tile(source: Value, target: Value, scratch: Value, given: Constants) -> None:
        ptx_async.follow_earlier_launches()
        tile = _Tile(spec, scratch, given)
        for start in tile.starts():
            tile.read(source, start)
            if spec.method == "look back":
                tile.prefetch(source)
            ptx.barrier()  # a thread reads every `group`-th slot, but scans consecutive ones
            tile.scan()
            ptx.barrier()  # and writes every `group`-th again
            tile.write(target, start)

    @cuda_jit
    def scan(source: int, target: int, scratch: int, constants: Constants) -> None:
        """A block scans a tile in about 20 KiB of shared memory. Neighbours hold columns."""
        scan_tile(source, target, scratch, constants)

    return scan
