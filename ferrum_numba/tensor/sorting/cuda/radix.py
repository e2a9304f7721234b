"""Long rows take one pass over memory for each byte of their keys, lowest first.

After Adinets and Merrill, "Onesweep" (2022). One kernel counts every byte's digits. In a pass, a
block sorts a tile by one digit in shared memory, and learns where each digit's run goes from the
counts that earlier tiles of its row publish.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.bundles import Carried, pairwise, repeating, to_words
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, step, unrolled
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cuda.groups import part_and_row
from ferrum_numba.tensor.sorting.cuda.specs import (
    DIGIT_BITS,
    DIGITS,
    THREADS,
    CountConstants,
    CountDigits,
    PassConstants,
    RadixPass,
)
from ferrum_numba.tensor.sorting.keys import Keys, unsigned


def _byte(word: Value, number: Value | int) -> Value:
    low, *high = to_words(word)
    selector = constant(0x4440, np.int32) + number
    if high:
        return ptx.permute_bytes(low, high[0], selector) & DIGITS - 1
    return ptx.permute_bytes(low, constant(0, np.int32), selector)


def _digit(keys: Keys, key: Value, number: Value | int) -> Value:
    return _byte(key, number + keys.spare_bits // DIGIT_BITS)


def _packed(digits: Sequence[Value]) -> Value:
    """Four in a register, by instructions that the compiler does not undo."""
    pairs = (ptx.permute_bytes(a, b, constant(0x40, np.int32)) for a, b in (digits[:2], digits[2:]))
    return ptx.permute_bytes(next(pairs), next(pairs), constant(0x5410, np.int32))


def build_count(spec: CountDigits) -> Any:
    keys, counter = spec.keys, unsigned(spec.count_bytes)
    tables, stretch = range(keys.size), THREADS * spec.per_thread

    def own_count(shared: Value) -> Value:
        return ptx.shared_address(shared) + 4 * ptx.thread_index()

    @unrolled
    def clear(shared: Value) -> None:
        for table in tables:
            ptx.store_shared(own_count(shared), 4 * DIGITS * table, [constant(0, np.uint32)])

    def count_stretch(counts: Value, address: Value, left: Value | None, order: Any) -> None:
        places = [(at, left is None or left > at) for at in range(0, stretch, THREADS)]
        loaded = [ptx.load_global(address, at * keys.size, keys.stored, 1, on) for at, on in places]
        for (stored,), (_, present) in zip(loaded, places, strict=True):
            key = keys.encode(stored, order)
            for table in tables:
                cell = counts + 4 * _digit(keys, key, table)
                ptx_sync.accumulate("add", cell, 4 * DIGITS * table, constant(1, "u4"), present)

    @unrolled
    def count(shared: Value, source: Value, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        part, row = part_and_row(ptx.block_index(), constants.parts)
        counts, start = ptx.shared_address(shared), part * constants.part_length
        length = minimum(constants.length - start, constants.part_length)
        address = source + (row * constants.length + start + ptx.thread_index()) * keys.size
        whole = length & -stretch
        for at in loop(0, whole, stretch):
            count_stretch(counts, address + at * keys.size, None, constants.order)
        left, rest = (length - whole).astype(np.int32), address + whole * keys.size
        when(
            left > 0,
            lambda: count_stretch(counts, rest, left - ptx.thread_index(), constants.order),
        )

    @unrolled
    def add_to_totals(shared: Value, totals: Value, constants: Any) -> None:
        _, row = part_and_row(ptx.block_index(), constants.parts)
        address = totals + (row * (DIGITS * keys.size) + ptx.thread_index()) * spec.count_bytes
        for table in tables:
            (found,) = ptx.load_shared(own_count(shared), 4 * DIGITS * table, np.uint32)
            offset = DIGITS * table * spec.count_bytes
            ptx_sync.accumulate("add", address, offset, found.astype(counter), found != 0)

    @cuda_jit
    def count_digits(source: int, totals: int, constants: CountConstants) -> None:
        """A block counts part of a row in shared memory. It has a thread for each digit."""
        shared = cuda.shared.array(0, np.uint32)
        clear(shared)
        cuda.syncthreads()
        count(shared, source, constants)
        cuda.syncthreads()
        add_to_totals(shared, totals, constants)

    return count_digits


def _lanes_with(digits: Value, number: int, minus_one: Value) -> Value:
    """`match_any` on one of four digits, by a vote on each bit: faster where most digits differ."""
    bits = range(DIGIT_BITS * number, DIGIT_BITS * (number + 1))
    return functools.reduce(
        operator.and_, [ptx_sync.agreeing(digits, 1 << bit, minus_one) for bit in bits]
    )


class _Tile:
    """A warp holds consecutive elements, 32 at a time. Thread d also looks after digit d.

    What a tile publishes for a digit is 0, then its own count with the flag `partial`, and at last
    the end of its run in the row with the flag `complete`.
    """

    def __init__(self, spec: RadixPass, shared: Value, constants: Any) -> None:
        self.spec, self.keys, self.constants = spec, spec.keys, constants
        self.counter = unsigned(spec.count_bytes)
        self.partial, self.complete = (1 << 8 * spec.count_bytes - bit for bit in (2, 1))
        self.thread, self.steps = ptx.thread_index(), range(0, WARP * spec.per_thread, WARP)
        self.has_digit = spec.threads == DIGITS or self.thread < DIGITS
        offsets = itertools.accumulate(spec.shared_sizes[:-1], initial=0)
        starts = [ptx.shared_address(shared) + offset for offset in offsets]
        self.ticket, self.places, self.counts, self.positions, self.elements = starts
        self.warp_counts = self.counts + 4 * DIGITS * (self.thread >> 5)

    def digit_of(self, stored: Value) -> Value:
        key = self.keys.encode(stored, self.constants.order)
        return _digit(self.keys, key, self.constants.digit.astype(np.int32))

    def claim(self, tickets: Value) -> None:
        """Tiles go to blocks in the order they start, so none waits for one that has not."""
        first = self.thread == 0
        number = ptx_sync.atomic("add", tickets, 0, constant(1, np.uint32), first)
        for offset in range(0, 4 * DIGITS, 16 * WARP):
            cells = self.warp_counts + 16 * (self.thread & WARP - 1)
            ptx.store_shared(cells, offset, [constant(0, np.uint32)] * 4)
        ptx.store_shared(self.ticket, 0, [number], first)
        ptx.barrier()
        (self.number,) = ptx.load_shared(self.ticket, 0, np.uint32)
        self.tile, self.row = part_and_row(self.number, self.constants.tiles)
        start = self.tile * self.spec.tile
        self.length = minimum(self.constants.length - start, self.spec.tile).astype(np.int32)
        within = (self.thread & -WARP) * self.spec.per_thread + (self.thread & WARP - 1)
        self.first, self.left = start + within, self.length - within

    def read(self, array: Value, filler: Value) -> tuple[Value, ...]:
        """Whole tiles have a path without predicates, in which all the loads start together."""
        dtype, whole = filler.dtype, self.length == self.spec.tile
        address = array + (self.row * self.constants.length + self.first) * dtype.itemsize
        held = Carried((filler,) * len(self.steps))

        def element(at: int, present: Condition) -> Value:
            (loaded,) = ptx.load_global(address, at * dtype.itemsize, dtype, 1, present)
            return where(present, loaded, filler)

        when(whole, lambda: held.set(tuple(element(at, True) for at in self.steps)))
        when(~whole, lambda: held.set(tuple(element(at, self.left > at) for at in self.steps)))
        return held.get()

    def count(self, source: Value) -> None:
        """What lies past the row's end takes the last digit, and so stays at the tile's end."""
        self.held = self.read(source, self.keys.filler(self.constants.order))
        digits = list(map(self.digit_of, self.held))
        self.digits = [_packed(digits[at : at + 4]) for at in range(0, len(digits), 4)]
        for digit in digits:
            ptx_sync.accumulate("add", self.warp_counts + 4 * digit, 0, constant(1, np.uint32))

    def publish(self, value: Value, flag: int, wanted: Any) -> None:
        ptx_sync.store_volatile(self.state, 0, [value.astype(self.counter) | flag], wanted)

    def place_runs(self, totals: Value, states: Value) -> None:
        """Publish the tile's counts, and turn each warp's into where its runs start in the tile."""
        spec, cell = self.spec, self.counts + 4 * self.thread
        warps = range(0, 4 * DIGITS * spec.threads // WARP, 4 * DIGITS)
        counts = [ptx.load_shared(cell, at, np.uint32, 1, self.has_digit)[0] for at in warps]
        self.total = pairwise(operator.add, counts)
        self.state = (
            states + (self.number.astype(np.int64) * DIGITS + self.thread) * spec.count_bytes
        )
        self.publish(self.total, self.partial, (self.tile > 0) & self.has_digit)
        self.start = self._sum_before(self.total)
        for at, start in zip(warps, itertools.accumulate(counts, initial=self.start), strict=False):
            ptx.store_shared(cell, at, [start], self.has_digit)
        self.before = Carried(constant(0, self.counter))

        def open_row() -> None:
            table = self.row * self.keys.size + self.constants.digit
            address = totals + (table * DIGITS + self.thread) * spec.count_bytes
            (in_row,) = ptx.load_global(address, 0, self.counter, 1, self.has_digit)
            self.before.set(self._sum_before(in_row))
            self.publish(self.before.get() + self.total, self.complete, self.has_digit)

        when(self.tile == 0, open_row)

    def _sum_before(self, count: Value) -> Value:
        return collectives.block_scan(count, operator.add, self.spec.threads).inclusive - count

    def sort(self, source_positions: Value) -> None:
        """Move each element to the next free place of its warp's run."""
        nbytes = self.spec.position_bytes
        if nbytes:
            first = self.first.astype(unsigned(nbytes))
            held = Carried(tuple(first + at for at in self.steps))
            given = self.constants.has_positions != 0
            when(given, lambda: held.set(self.read(source_positions, first)))
            positions = held.get()
        below = ptx_sync.lanes_below()
        above = ~below << 1
        for number, stored in enumerate(self.held):
            digits = self.digits[number // 4]
            peers = _lanes_with(digits, number % 4, self.constants.minus_one)
            cell = self.warp_counts + 4 * _byte(digits, number % 4)
            place = ptx.load_shared(cell, 0, np.int32)[0] + ptx_sync.count_bits(peers & below)
            ptx.warp_barrier()
            ptx.store_shared(cell, 0, [place + 1], peers & above == 0)
            ptx.warp_barrier()
            ptx.store_shared(self.elements + place * self.keys.size, 0, [stored])
            if nbytes:
                ptx.store_shared(self.positions + place * nbytes, 0, [positions[number]])

    def look_back(self) -> None:
        """Add up earlier tiles' counts, back to one that is complete."""
        pitch = DIGITS * self.spec.count_bytes

        def walk() -> None:
            newest = Carried(self.state - pitch)
            with repeating() as stop_if:
                address, before = newest.get(), self.before.get()
                offsets = range(0, -pitch * self.spec.window, -pitch)
                seen = [ptx_sync.load_volatile(address, at, self.counter)[0] for at in offsets]
                going, done, taken = constant(True, bool), constant(False, bool), constant(0, "i4")
                for state in seen:
                    usable = going & (state != 0)
                    before += select(usable, state & self.partial - 1, 0)
                    taken += select(usable, constant(pitch, np.int32), 0)
                    done |= usable & (state >= self.complete)
                    going = usable & (state < self.complete)
                self.before.set(before)
                newest.set(address - taken)
                stop_if(done)
            self.publish(self.before.get() + self.total, self.complete, True)

        when((self.tile > 0) & self.has_digit, walk)
        cell = self.places + self.thread * self.spec.count_bytes
        ptx.store_shared(cell, 0, [self.before.get() - self.start], self.has_digit)

    def write(self, values: Value, positions: Value) -> None:
        spec, size, nbytes = self.spec, self.keys.size, self.spec.position_bytes
        steps, left = range(0, spec.tile, spec.threads), self.length - self.thread

        def drain(row_length: Value, last: bool) -> None:
            first = self.row * row_length
            row_values, row_positions = (
                values + first * size,
                positions + first * (8 if last else nbytes),
            )
            for at in steps:
                cell = self.elements + self.thread * size
                (stored,) = ptx.load_shared(cell, at * size, self.keys.stored)
                cell = self.places + self.digit_of(stored) * spec.count_bytes
                moved = ptx.load_shared(cell, 0, self.counter)[0] + self.thread.view("u4") + at
                place, wanted = moved.astype(np.int64), left > at
                if last:
                    wanted &= moved < row_length.astype(self.counter)
                if nbytes:
                    cell = self.positions + self.thread * nbytes
                    (position,) = ptx.load_shared(cell, at * nbytes, unsigned(nbytes))
                    position = position.astype(np.int64) if last else position
                    address = row_positions + place * position.dtype.itemsize
                    ptx.store_global(address, 0, [position], wanted)
                if last:
                    wanted &= self.constants.stores_values != 0
                ptx.store_global(row_values + place * size, 0, [stored], wanted)

        if not nbytes:
            return drain(self.constants.length, False)
        is_last = self.constants.digit == size - 1
        when(~is_last, lambda: drain(self.constants.length, False))
        when(is_last, lambda: drain(self.constants.kept, True))


def build_pass(spec: RadixPass) -> Any:
    @step
    def count(shared: Value, source: Value, tickets: Value, constants: Any) -> _Tile:
        tile = _Tile(spec, shared, constants)
        ptx_async.follow_earlier_launches()
        tile.claim(tickets)
        tile.count(source)
        return tile

    @step
    def place_runs(tile: _Tile, totals: Value, states: Value) -> _Tile:
        tile.place_runs(totals, states)
        return tile

    @step
    def sort(tile: _Tile, source_positions: Value) -> _Tile:
        tile.sort(source_positions)
        tile.look_back()
        return tile

    @unrolled
    def write(tile: _Tile, values: Value, positions: Value) -> None:
        tile.write(values, positions)

    @cuda_jit
    def radix_pass(
        source: int,
        source_positions: int,
        values: int,
        positions: int,
        tickets: int,
        totals: int,
        states: int,
        constants: PassConstants,
    ) -> None:
        """Counts are published before the tile is sorted, so later tiles seldom wait for them."""
        shared = cuda.shared.array(0, np.complex128)  # aligned for the widest access
        counted = count(shared, source, tickets, constants)
        cuda.syncthreads()  # a digit's thread reads every warp's count
        placed = place_runs(counted, totals, states)
        cuda.syncthreads()  # each warp reads the starts of its runs
        in_order = sort(placed, source_positions)
        cuda.syncthreads()  # threads write out elements that others placed
        write(in_order, values, positions)

    return radix_pass
