"""The GPU kernel of a recursive filter.

Each thread holds a run of a line in shared memory. It sums what the run adds to the state, a tree
turns those totals into every run's first state, and the thread then filters its run from there.

The tree goes on across the tiles of a long line, as a Fenwick tree: a tile publishes the total of
as many tiles, up to itself, as the lowest set bit of its number from 1. Which totals are combined
depends on nothing but that number, so the bits are always the same. Tiles take their numbers from a
counter as they start, so a tile waits only for tiles that are running or done.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import PUBLISHED, shuffle, ticket
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, choose, from_words, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when, where, while_loop
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.recursive.cascade import State, plus_product
from ferrum_numba.signal.recursive.cuda import RUN, Constants, RecursionKernel, together
from ferrum_numba.signal.recursive.problem import Start, Strides
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions.cuda import log2
from ferrum_numba.tensor.scan.cuda import TICKET_BYTES

_UNROLLED = 4  # samples
_LOADS_IN_FLIGHT, _BYTES_IN_FLIGHT = 16, 128  # for each thread


def _read(address: Value, dtype: DType, count: int, load: Any, pitch: int = WIDEST_ACCESS) -> State:
    """Elements in aligned pieces of 16 bytes, which are `pitch` apart."""
    each = WIDEST_ACCESS // dtype.itemsize
    offsets = range(0, pitch * -(-count // each), pitch)
    pieces = (load_elements(address, at, dtype, each, WIDEST_ACCESS, load=load) for at in offsets)
    return tuple(number for piece in pieces for number in piece)[:count]


def _write_shared(
    address: Value, dtype: DType, numbers: Sequence[Any], pitch: int = WIDEST_ACCESS
) -> None:
    each = WIDEST_ACCESS // dtype.itemsize
    filled = [*numbers, *[zero(dtype)] * (-len(numbers) % each)]
    for piece, first in enumerate(range(0, len(filled), each)):
        held = filled[first : first + each]
        store_elements(address, piece * pitch, dtype, held, WIDEST_ACCESS, store=ptx.store_shared)


class _Runs:
    """The threads' runs in shared memory. A warp moves its own together, so that accesses merge."""

    def __init__(self, spec: RecursionKernel, given: Constants) -> None:
        self.spec, self.given, self.dtype = spec, given, spec.form.dtype
        shared = ptx.shared_address(static_shared(spec.threads * spec.run_pitch))
        self.own = shared + ptx.thread_index() * spec.run_pitch
        self.warp = shared + (ptx.thread_index() & -WARP) * spec.run_pitch

    def _access(self, side: int) -> tuple[DType, int, int]:
        """An array's dtype, the elements of an access to it, and their alignment."""
        dtype = (self.spec.source, self.dtype)[side]
        count = together(dtype) if self.spec.vectors else 1
        return dtype, count, count * dtype.itemsize if count > 1 else self.spec.alignments[side]

    def _batches(
        self, side: int, run: Value, length: Value, batch: int
    ) -> Iterator[list[tuple[Value, Value, Value]]]:
        """This thread's accesses: the global address, the shared one, and whether they exist."""
        count, lane, step = self._access(side)[1], ptx_sync.lane_index(), self.given.along[side]
        bits = 0 if self.spec.vectors else self.given.abreast[side]
        lowest = run + where(step < 0, (count - 1) * step, 0)
        for first in loop(constant(0, np.int32), RUN // count, batch, rolled=True):
            places = []
            for turn in range(batch):
                sample = (lane + (first + turn) * WARP >> bits) * count
                owner = (sample >> log2(RUN) << bits) + (lane & (1 << bits) - 1)
                sample &= RUN - 1
                address, stop = shuffle("idx", (lowest, length), owner)
                slot = self.warp + owner * self.spec.run_pitch + sample * self.dtype.itemsize
                places.append((address + sample.astype(np.int64) * step, slot, sample < stop))
            yield places

    def _in_order(self, side: int, numbers: list[Any]) -> list[Any]:
        if len(numbers) == 1:
            return numbers
        return list(choose(self.given.along[side] < 0, tuple(numbers[::-1]), tuple(numbers)))

    def fill(self, run: Value, length: Value) -> None:
        dtype, count, alignment = self._access(0)
        batch = min(RUN // count, _LOADS_IN_FLIGHT, _BYTES_IN_FLIGHT // (count * dtype.itemsize))
        aligned = min(WIDEST_ACCESS, count * self.dtype.itemsize)
        for places in self._batches(0, run, length, batch):
            held = [
                load_elements(at, 0, dtype, count, alignment, exists) for at, _, exists in places
            ]
            for (_, slot, _), numbers in zip(places, held, strict=True):
                samples = [cast(x, self.dtype) for x in self._in_order(0, numbers)]
                store_elements(slot, 0, self.dtype, samples, aligned, store=ptx.store_shared)
        ptx.warp_barrier()

    def empty(self, run: Value, length: Value) -> None:
        dtype, count, alignment = self._access(1)
        ptx.warp_barrier()
        for places in self._batches(1, run, length, _UNROLLED):
            for at, slot, exists in places:
                held = load_elements(
                    slot, 0, dtype, count, count * dtype.itemsize, load=ptx.load_shared
                )
                store_elements(at, 0, dtype, self._in_order(1, held), alignment, exists)
        ptx.warp_barrier()  # a walk comes back to fill them again


class _Tile:
    def __init__(self, spec: RecursionKernel, buffers: Sequence[Value], given: Constants) -> None:
        self.spec, self.given, self.form = spec, given, spec.form
        self.rest = (zero(spec.form.dtype),) * spec.form.states
        *arrays, scratch = buffers
        self.chained, thread = given.grid[1].size > 1, ptx.thread_index()
        number = branch(
            self.chained, lambda: ticket(scratch), lambda: ptx.block_index().view(np.uint32)
        )
        group, self.tile = coordinates_of(number, given.grid)
        self.member, self.column = thread >> given.line_bits, thread & (1 << given.line_bits) - 1
        line = (group.astype(np.int64) << given.line_bits) + self.column
        self.exists = line < given.lines
        counted = line.astype(np.uint64 if spec.wide else np.uint32)
        offsets = strided_offsets(counted, given.sizes, *zip(*given.strides, strict=True))
        self.places = Strides(*map(operator.add, arrays, offsets))
        self.first = ((self.tile.astype(np.int64) << given.run_bits) + self.member) * RUN
        self.runs = _Runs(spec, given)
        planes = spec.shared_bytes - spec.threads * spec.run_pitch
        self.tree = ptx.shared_address(static_shared(planes))
        self.entries = scratch + TICKET_BYTES + line * given.grid[1].size * (2 * spec.state_bytes)

    def _table(self, address: Value, count: int) -> State:
        return _read(address, self.form.factor, count, ptx.load_table)

    def _delays(self, side: int) -> list[Value]:
        """Where the line's first or last state is."""
        sections, along = self.given.sections[side], self.given.along[side]
        positions = (divmod(i, self.form.order) for i in range(self.form.states))
        return [
            self.places[side] + section * sections + delay * along for section, delay in positions
        ]

    def _first_state(self) -> State:
        """The line's, in the thread that starts it."""
        state, leads, form = Carried(self.rest), self.exists & (self.first == 0), self.form

        def given() -> None:
            alignment = self.spec.alignments.first
            state.set(
                tuple(load_elements(at, 0, form.dtype, 1, alignment)[0] for at in self._delays(2))
            )

        def steady() -> None:
            (x,) = load_elements(
                self.places.source, 0, self.spec.source, 1, self.spec.alignments.source
            )
            state.set(
                tuple(cast(x, form.dtype) * z for z in self._table(self.given.steady, form.states))
            )

        when(leads & (self.given.start == int(Start.GIVEN)), given)
        when(leads & (self.given.start == int(Start.STEADY)), steady)
        return state.get()

    def _keep(self, state: State) -> None:
        for address, number in zip(self._delays(3), state, strict=True):
            store_elements(address, 0, self.form.dtype, [number], self.spec.alignments.last)

    def _rebased(self, table: Value, state: State) -> State:
        return plus_product(
            state, self.form.mixing, self._table(table, len(self.form.mixing)), state
        )

    def _leap(self, level: Any, earlier: State, total: State) -> State:
        """The state after 2**level runs with this total."""
        pattern = self.form.coupling
        power = self.given.leaps.powers + level * self.form.table_bytes(len(pattern))
        return plus_product(total, pattern, self._table(power, len(pattern)), earlier)

    def _node(self, member: Value) -> Value:
        slot = (member << self.given.line_bits) + self.column
        return self.tree + (slot + (slot >> 3)) * WIDEST_ACCESS

    def _get(self, member: Value) -> State:
        form, node = self.form, self._node(member)
        return _read(node, form.dtype, form.states, ptx.load_shared, self.spec.plane_bytes)

    def _put(self, member: Value, state: State) -> None:
        _write_shared(self._node(member), self.form.dtype, state, self.spec.plane_bytes)

    def _total(self) -> State:
        """The state that this thread's run leads to from rest."""
        form, total = self.form, Carried(self.rest)
        pitch = form.table_bytes(form.states)
        for first in loop(constant(0, np.int32), RUN, _UNROLLED, rolled=True):
            at = self.runs.own + first * form.dtype.itemsize
            for i, x in enumerate(_read(at, form.dtype, _UNROLLED, ptx.load_shared)):
                weights = self._table(self.given.leaps.weights + (first + i) * pitch, form.states)
                total.set(tuple(t + x * w for t, w in zip(total.get(), weights, strict=True)))
        return total.get()

    def _sweep(self, upward: bool) -> None:
        """Up, pairs of totals become one. Down, a pair's first state gives those of its halves."""
        levels = self.given.run_bits
        for turn in loop(constant(0, np.int32), levels, rolled=True):
            level = turn if upward else levels - 1 - turn
            left = (2 * self.member + 1 << level) - 1

            def join(level: Value = level, left: Value = left) -> None:
                right = left + (1 << level)
                a, b = self._get(left), self._get(right)
                if not upward:
                    self._put(left, b)
                self._put(right, self._leap(level, a, b) if upward else self._leap(level, b, a))

            when(self.member < 1 << levels - 1 - level, join)
            ptx.barrier()

    def _entry(self, tile: Value) -> Value:
        return self.entries + tile.astype(np.int64) * (2 * self.spec.state_bytes)

    def _await(self, tile: Value) -> State:
        offsets = range(0, 2 * self.spec.state_bytes, 8)
        with repeating() as stop_if:
            words = [ptx_sync.load_volatile(self._entry(tile), at, np.uint64)[0] for at in offsets]
            stop_if(reduce(operator.and_, words) >= PUBLISHED)
        return from_words(self.rest, [word.astype(np.uint32) for word in words])

    def _look_back(self, root: Value) -> State:
        """Publish this tile's entry, and find the state before it."""
        tile, bits = self.tile.view(np.int32), self.given.run_bits
        state, level = Carried(self._get(root)), Carried(constant(0, np.int32))
        for _ in while_loop(lambda: tile >> level.get() & 1 == 1):
            earlier = self._await(tile - (1 << level.get()))
            state.set(self._leap(bits + level.get(), earlier, state.get()))
            level.set(level.get() + 1)
        for i, word in enumerate(to_words(state.get())):
            ptx_sync.store_volatile(self._entry(tile), 8 * i, [word.astype(np.uint64) | PUBLISHED])
        state.set(self.rest)
        passed = Carried(constant(0, np.int32))
        for _ in while_loop(lambda: passed.get() < tile):
            size = 31 - ptx_sync.leading_zeros(tile - passed.get())
            passed.set(passed.get() + (1 << size))
            state.set(self._leap(bits + size, state.get(), self._await(passed.get() - 1)))
        return state.get()

    def _state_before_run(self, first: State) -> State:
        leads, total = self.first == 0, Carried(self._total())
        leaps, root = self.given.leaps, (1 << self.given.run_bits) - 1
        when(leads, lambda: total.set(self._leap(0, self._rebased(leaps.into, first), total.get())))
        self._put(self.member, total.get())
        ptx.barrier()
        self._sweep(upward=True)
        before = Carried(self.rest)
        when((self.member == 0) & self.chained, lambda: before.set(self._look_back(root)))
        when(self.member == 0, lambda: self._put(root, before.get()))
        ptx.barrier()
        self._sweep(upward=False)
        return choose(leads, first, self._rebased(leaps.out_of, self._get(self.member)))

    def _filter(self, state: Carried, length: Value) -> None:
        form, whole = self.form, length & -_UNROLLED
        coefficients = self._table(self.given.coefficients, form.coefficients)

        def step(x: Any) -> Any:
            after, y = form.step(coefficients, state.get(), x)
            state.set(after)
            return y

        for first in loop(constant(0, np.int32), whole, _UNROLLED, rolled=True):
            at = self.runs.own + first * form.dtype.itemsize
            samples = _read(at, form.dtype, _UNROLLED, ptx.load_shared)
            _write_shared(at, form.dtype, [step(x) for x in samples])
        for sample in loop(whole, length, rolled=True):
            at, size = self.runs.own + sample * form.dtype.itemsize, form.dtype.itemsize
            (x,) = load_elements(at, 0, form.dtype, 1, size, load=ptx.load_shared)
            store_elements(at, 0, form.dtype, [step(x)], size, store=ptx.store_shared)

    def run(self) -> None:
        given, state = self.given, Carried(self._first_state())
        for offset in loop(0, given.reach, RUN, rolled=True):
            start = self.first + offset
            left = where(self.exists & (start < given.length), given.length - start, 0)
            length = minimum(left, RUN).astype(np.int32)
            self.runs.fill(self.places.source + start * given.along.source, length)
            when(given.leaps.powers != 0, lambda: state.set(self._state_before_run(state.get())))
            self._filter(state, length)
            self.runs.empty(self.places.target + start * given.along.target, length)
        ends = (self.first < given.length) & (self.first + given.reach >= given.length)
        when(self.exists & ends & (given.keeps_state != 0), lambda: self._keep(state.get()))


def build(spec: RecursionKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Constants) -> None:
        _Tile(spec, buffers, given).run()

    @cuda_jit
    def recursive_filter(buffers: tuple[int, ...], constants: Constants) -> None:
        """A block holds 32 samples and a state for each thread: 23 KiB for 8 float32 delays."""
        filter_tile(buffers, constants)

    return recursive_filter
