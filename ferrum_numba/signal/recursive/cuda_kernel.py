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
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import PUBLISHED, SharedBundles, ticket
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, from_words, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when, where, while_loop
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.recursive.cascade import State, plus_product
from ferrum_numba.signal.recursive.cuda import RUN, Constants, RecursionKernel
from ferrum_numba.signal.recursive.cuda_runs import Runs, read_pieces, write_shared
from ferrum_numba.signal.recursive.problem import Start, Strides
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.scan.cuda import TICKET_BYTES

_UNROLLED = 4  # samples


class _Thread:
    def __init__(self, spec: RecursionKernel, buffers: Sequence[Value], given: Constants) -> None:
        self.spec, self.buffers, self.given, self.form = spec, buffers, given, spec.form
        self.rest, thread = (zero(spec.form.dtype),) * spec.form.states, ptx.thread_index()
        self.member, self.column = thread >> given.line_bits, thread & (1 << given.line_bits) - 1
        self.chained = spec.leaps and given.grid[1].size > 1

    def table(self, address: Value, count: int) -> State:
        return read_pieces(address, self.form.factor, count, ptx.load_table)


class _Place:
    """Where a thread's line is, and its run, in the block of a given number."""

    def __init__(self, thread: _Thread, number: Value) -> None:
        self.thread, given = thread, thread.given
        group, tile = coordinates_of(number, given.grid)
        self.tile = tile.view(np.int32)
        self.line = (group.astype(np.int64) << given.line_bits) + thread.column
        self.exists = self.line < given.lines
        counted = self.line.astype(np.uint64 if thread.spec.wide else np.uint32)
        offsets = strided_offsets(counted, given.sizes, *zip(*given.strides, strict=True))
        self.arrays = Strides(*map(operator.add, thread.buffers, offsets))
        self.start = ((tile.astype(np.int64) << given.run_bits) + thread.member) * RUN

    def left(self, start: Value) -> Value:
        length = self.thread.given.length
        return where(self.exists & (start < length), length - start, 0)

    def run(self, side: int, start: Value) -> tuple[Value, Value]:
        """Its address and its length."""
        address = self.arrays[side] + start * self.thread.given.along[side]
        return address, minimum(self.left(start), RUN).astype(np.int32)

    def _delays(self, side: int) -> list[Value]:
        given, form = self.thread.given, self.thread.form
        steps = (divmod(i, form.order) for i in range(form.states))
        return [
            self.arrays[side] + i * given.sections[side] + k * given.along[side] for i, k in steps
        ]

    def first_state(self) -> State:
        """The line's in the thread that starts it, and zero in the others."""
        thread, spec, dtype = self.thread, self.thread.spec, self.thread.form.dtype
        state, leads = Carried(thread.rest), self.exists & (self.start == 0)

        def given() -> None:
            held = (load_elements(at, 0, dtype, 1, spec.alignments.first) for at in self._delays(2))
            state.set(tuple(number for (number,) in held))

        def steady() -> None:
            (x,) = load_elements(self.arrays.source, 0, spec.source, 1, spec.alignments.source)
            level = thread.table(thread.given.steady, spec.form.states)
            state.set(tuple(cast(x, dtype) * z for z in level))

        when(leads & (thread.given.start == int(Start.GIVEN)), given)
        when(leads & (thread.given.start == int(Start.STEADY)), steady)
        return state.get()

    def keep(self, state: State, is_last: Value) -> None:
        spec = self.thread.spec

        def write() -> None:
            for address, number in zip(self._delays(3), state, strict=True):
                store_elements(address, 0, spec.form.dtype, [number], spec.alignments.last)

        when(is_last & (self.thread.given.keeps_state != 0), write)


class _Tree:
    """A state for each thread in shared memory, in the basis of the leaps."""

    def __init__(self, thread: _Thread) -> None:
        self.thread, self.given, self.form = thread, thread.given, thread.form
        self.nodes = ptx.shared_address(static_shared(thread.spec.tree_bytes))
        self.root = (1 << self.given.run_bits) - 1

    def _node(self, member: Value) -> Value:
        slot = (member << self.given.line_bits) + self.thread.column
        return self.nodes + (slot + (slot >> 3)) * WIDEST_ACCESS

    def get(self, member: Value) -> State:
        form, pitch = self.form, self.thread.spec.plane_bytes
        return read_pieces(self._node(member), form.dtype, form.states, ptx.load_shared, pitch)

    def put(self, member: Value, state: State) -> None:
        write_shared(self._node(member), self.form.dtype, state, self.thread.spec.plane_bytes)

    def rebased(self, table: Value, state: State) -> State:
        mixing = self.form.mixing
        return plus_product(state, mixing, self.thread.table(table, len(mixing)), state)

    def _leap(self, level: Value, earlier: State, total: State) -> State:
        """The state after 2**level runs with this total."""
        pattern = self.form.coupling
        power = self.given.leaps.powers + level * self.form.table_bytes(len(pattern))
        return plus_product(total, pattern, self.thread.table(power, len(pattern)), earlier)

    def sweep(self, upward: bool) -> None:
        """Up, pairs of totals become one. Down, a pair's first state gives those of its halves."""
        levels, member = self.given.run_bits, self.thread.member
        ptx.barrier()
        for turn in loop(constant(0, np.int32), levels, rolled=True):
            level = turn if upward else levels - 1 - turn

            def join(level: Value = level) -> None:
                left = (2 * member + 1 << level) - 1
                right = left + (1 << level)
                a, b = self.get(left), self.get(right)
                if not upward:
                    self.put(left, b)
                self.put(right, self._leap(level, a, b) if upward else self._leap(level, b, a))

            when(member < 1 << levels - 1 - level, join)
            ptx.barrier()

    def _await(self, entry: Value) -> State:
        offsets = range(0, 2 * self.thread.spec.state_bytes, 8)
        with repeating() as stop_if:
            words = [ptx_sync.load_volatile(entry, at, np.uint64)[0] for at in offsets]
            stop_if(reduce(operator.and_, words) >= PUBLISHED)
        return from_words(self.thread.rest, [word.astype(np.uint32) for word in words])

    def look_back(self, place: _Place) -> None:
        """Publish the tile's entry, and replace its total by the state before it."""
        tile, bits, root = place.tile, self.given.run_bits, self.root

        def entry(tile: Value) -> Value:
            position = place.line * self.given.grid[1].size + tile
            return (
                self.thread.buffers[-1] + TICKET_BYTES + position * 2 * self.thread.spec.state_bytes
            )

        def publish(total: State) -> None:
            for i, word in enumerate(to_words(total)):
                ptx_sync.store_volatile(entry(tile), 8 * i, [word.astype(np.uint64) | PUBLISHED])

        def lead() -> None:
            first = self.rebased(self.given.leaps.into, place.first_state())
            total = self.get(root)
            self.put(root, first)
            when(self.thread.chained, lambda: publish(self._leap(bits, first, total)))

        def follow() -> None:
            level, passed = (Carried(constant(0, np.int32)) for _ in range(2))
            for _ in while_loop(lambda: tile >> level.get() & 1 == 1):
                earlier = self._await(entry(tile - (1 << level.get())))
                self.put(root, self._leap(bits + level.get(), earlier, self.get(root)))
                level.set(level.get() + 1)
            publish(self.get(root))
            self.put(root, self.thread.rest)
            for _ in while_loop(lambda: passed.get() < tile):
                size = 31 - ptx_sync.leading_zeros(tile - passed.get())
                passed.set(passed.get() + (1 << size))
                later = self._await(entry(passed.get() - 1))
                self.put(root, self._leap(bits + size, self.get(root), later))

        branch(tile > 0, follow, lead)


def _total(thread: _Thread, run: Value) -> State:
    """The state that a run leads to from rest."""
    form, total = thread.form, Carried(thread.rest)
    for first in loop(constant(0, np.int32), RUN, _UNROLLED, rolled=True):
        at = run + first * form.dtype.itemsize
        for i, x in enumerate(read_pieces(at, form.dtype, _UNROLLED, ptx.load_shared)):
            row = thread.given.leaps.weights + (first + i) * form.table_bytes(form.states)
            weights = thread.table(row, form.states)
            total.set(tuple(t + x * w for t, w in zip(total.get(), weights, strict=True)))
    return total.get()


def _filter(thread: _Thread, run: Value, length: Value, state: Carried) -> None:
    form, whole, size = thread.form, length & -_UNROLLED, thread.form.dtype.itemsize
    coefficients = thread.table(thread.given.coefficients, form.coefficients)

    def step(x: Any) -> Any:
        after, y = form.step(coefficients, state.get(), x)
        state.set(after)
        return y

    for first in loop(constant(0, np.int32), whole, _UNROLLED, rolled=True):
        samples = read_pieces(run + first * size, form.dtype, _UNROLLED, ptx.load_shared)
        write_shared(run + first * size, form.dtype, [step(x) for x in samples])
    for sample in loop(whole, length, rolled=True):
        (x,) = load_elements(run + sample * size, 0, form.dtype, 1, size, load=ptx.load_shared)
        store_elements(run + sample * size, 0, form.dtype, [step(x)], size, store=ptx.store_shared)


def _walk(thread: _Thread, runs: Runs) -> None:
    place = _Place(thread, ptx.block_index().view(np.uint32))
    state = Carried(place.first_state())
    for start in loop(0, thread.given.length, RUN, rolled=True):
        source, length = place.run(0, start)
        runs.fill(source, length)
        _filter(thread, runs.own, length, state)
        runs.empty(*place.run(1, start))
    place.keep(state.get(), place.exists)


def _leap(thread: _Thread, runs: Runs) -> None:
    """The place is worked out anew at each use, which leaves the registers to the tree."""
    index = ptx.block_index().view(np.uint32)
    number = branch(thread.chained, lambda: ticket(thread.buffers[-1]), lambda: index)
    parked, tree, place = SharedBundles(number, 1), _Tree(thread), _Place(thread, number)
    parked.put(0, number, ptx.thread_index() == 0)
    runs.fill(*place.run(0, place.start))
    tree.put(thread.member, _total(thread, runs.own))
    tree.sweep(upward=True)
    when(thread.member == 0, lambda: tree.look_back(_Place(thread, parked.get(0))))
    tree.sweep(upward=False)
    state = Carried(tree.rebased(thread.given.leaps.out_of, tree.get(thread.member)))
    place = _Place(thread, parked.get(0))
    target, length = place.run(1, place.start)
    _filter(thread, runs.own, length, state)
    place.keep(state.get(), (length > 0) & (place.left(place.start) <= RUN))
    runs.empty(target, length)


def build(spec: RecursionKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Constants) -> None:
        (_leap if spec.leaps else _walk)(_Thread(spec, buffers, given), Runs(spec, given))

    @cuda_jit
    def recursive_filter(buffers: tuple[int, ...], constants: Constants) -> None:
        """A block holds 32 samples and a state for each thread: 23 KiB for 8 float32 delays."""
        filter_tile(buffers, constants)

    return recursive_filter
