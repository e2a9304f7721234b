"""The kernels that `cuda` describes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import reduce_to_first_lane
from ferrum_numba.backends.cuda.elements import load_elements, load_parts, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, each
from ferrum_numba.jit.control import Condition, clamped, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.memory import to_bits
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.values import BOOL, Value, constant
from ferrum_numba.signal.polyphase.arithmetic import beyond, sums_at
from ferrum_numba.signal.polyphase.cuda import (
    THREADS,
    Access,
    DirectKernel,
    Lines,
    PickKernel,
    TileKernel,
    Tiling,
)
from ferrum_numba.signal.polyphase.cuda_tiles import UNROLLED, WEIGHTS, Planes
from ferrum_numba.signal.polyphase.problem import Rate
from ferrum_numba.signal.polyphase.terms import FILLER, NO_TAP

_BATCH = 8  # elements that a thread moves between two looks at its loop's counter


def _table(constant_address: Value, buffer: Value) -> Value:
    """Taps from the host are a plan's table. For those on the device, its address is 0."""
    return where(constant_address != 0, constant_address, buffer)


def _is_filler(weight: Value) -> Value:
    return weight.view(f"i{weight.dtype.itemsize}") == to_bits(FILLER, weight.dtype)


class Arrays:
    """One line of each source, and then of each result."""

    def __init__(self, access: Access, given: Lines, starts: Sequence[Value]) -> None:
        self.access, self.form, self.given, self.starts = access, access.form, given, starts

    def address(self, operand: int, index: Value) -> Value:
        return self.starts[operand] + index * self.given.steps[operand]

    def load(self, address: Value, wanted: Condition = True) -> Value:
        (element,) = load_elements(address, 0, self.form.stored, 1, self.access.reads, wanted)
        return element.astype(self.form.dtype)

    def read(self, source: int, index: Value) -> Value:
        return self.load(self.address(source, index))

    def outside(self, source: int, index: Value) -> Value:
        return beyond(self.given.lines[source], index, self.form.dtype)(partial(self.read, source))

    def store(self, address: Value, number: Value, wanted: Condition = True) -> None:
        store_elements(address, 0, self.form.dtype, [number], self.access.writes, wanted)


def located(number: Value, buffers: Sequence[Value], given: Lines) -> tuple[list[Value], Any, Any]:
    """The arrays' addresses, the first output or cycle, and the first column."""
    *offsets, first, column = strided_offsets(number, given.grid.sizes, *given.grid.strides)
    return [start + offset for start, offset in zip(buffers, offsets, strict=False)], first, column


class _Mover:
    """A thread keeps to one column of a tile, from position `first` on, in steps of `step`."""

    def __init__(self, block: _Block, planes: Planes) -> None:
        tiling, thread, self._planes = block.tiling, ptx.thread_index(), planes
        size, bits = block.form.dtype.itemsize, tiling.width_bits
        self.step, is_across = block.spec.threads >> bits, planes.across != 0
        step_bits = block.spec.threads.bit_length() - 1 - bits
        column = where(is_across, thread & (1 << bits) - 1, thread >> step_bits)
        self.first = where(is_across, thread >> bits, thread & self.step - 1)
        self._start = block.shared + planes.start + column * size
        left = tiling.columns - block.column
        self.is_real = column < left
        moved = zip(block.starts, tiling.column_steps, strict=True)
        starts = [start + minimum(column, left - 1) * step for start, step in moved]
        self.arrays = Arrays(block.spec.access, block.given, starts)

    def place(self, which: int, position: Value) -> Value:
        planes, wide = self._planes, position.view(np.uint32).astype(np.uint64)
        cycle = (wide * planes.magic >> 32).astype(np.int32)
        return self._start + which * planes.apart + position * planes.step + cycle * planes.jump

    def _pairs(
        self, operands: range, origin: Value, position: Value, count: int
    ) -> list[tuple[Value, Value]]:
        pairs = []
        for which, operand in enumerate(operands):
            address = self.arrays.address(operand, origin + position)
            hop = self.step * self.arrays.given.steps[operand]
            for turn in range(count):
                pairs.append((address, self.place(which, position + turn * self.step)))
                address += hop
        return pairs

    def batches(
        self, operands: range, origin: Value, low: Any, high: Value
    ) -> Iterator[list[tuple[Value, Value]]]:
        """Global and shared addresses, in two run-time loops: of whole batches, and of the rest."""
        following, count = Variable(low + self.first), _BATCH // len(operands)
        last = high - (count - 1) * self.step
        for position in loop(following.get(), last, count * self.step, rolled=True):
            yield self._pairs(operands, origin, position, count)
            following.set(position + count * self.step)
        for position in loop(following.get(), high, self.step, rolled=True):
            yield self._pairs(operands, origin, position, 1)


class _Block:
    def __init__(
        self, spec: TileKernel, shared: Value, buffers: Sequence[Value], constants: Any
    ) -> None:
        self.spec, self.form, self.buffers = spec, spec.access.form, buffers
        self.given, self.tiling = constants
        self.shared = ptx.shared_address(shared)
        number = ptx.block_index().view(np.uint32)
        self.starts, self.cycle, self.column = located(number, buffers, self.given)

    def _outside(self, mover: _Mover, source: int, index: Value) -> Value:
        return branch(
            index < self.tiling.stop,
            partial(mover.arrays.outside, source, index),
            lambda: constant(0, self.form.dtype),
        )

    def _fetch(self, arrays: Arrays, pairs: list[tuple[Value, Value]]) -> None:
        if self.spec.copies_async:
            for address, place in pairs:
                ptx_async.copy_async(place, 0, address, self.form.dtype.itemsize, constant(1, BOOL))
            return
        for place, element in [(place, arrays.load(address)) for address, place in pairs]:
            ptx.store_shared(place, 0, [element])

    def gather(self) -> None:
        planes, sources = self.tiling.sources, range(self.form.sources)
        mover, first = _Mover(self, planes), self.cycle * planes.period + self.tiling.origin
        low = clamped(-first, 0, planes.count).astype(np.int32)
        high = clamped(self.given.lines[0].size - first, low, planes.count).astype(np.int32)
        for pairs in mover.batches(sources, first, low, high):
            self._fetch(mover.arrays, pairs)
        for turn in loop(mover.first, planes.count - (high - low), mover.step, rolled=True):
            position = where(turn < low, turn, turn + (high - low))
            for source in sources:
                element = self._outside(mover, source, first + position)
                ptx.store_shared(mover.place(source, position), 0, [element])
        if self.spec.copies_async:
            ptx_async.commit_copies()
            ptx_async.wait_for_copies(0)

    def _patch(self, row: Value, first_term: Value, is_careful: bool) -> tuple[Value, ...]:
        """The sums for each weight of a term, and within that for each of the thread's rows."""
        tiling, dtype, size = self.tiling, self.form.dtype, self.form.dtype.itemsize
        offsets = range(0, self.spec.rows * WARP * size, WARP * size)
        sums = Carried((constant(0, dtype),) * (WEIGHTS * self.spec.rows))
        weights, step = _table(tiling.weights, self.buffers[-1]), 1 if is_careful else UNROLLED
        for term in loop(first_term, first_term + tiling.terms, step, rolled=True):
            address, totals = weights + term * (WEIGHTS * size), sums.get()
            for turn, place in enumerate(ptx.load_table(tiling.places + term * 4, 0, "i4", step)):
                own = load_parts(
                    address, turn * WEIGHTS * size, dtype, WEIGHTS, WIDEST_ACCESS, True,
                    ptx.load_table,
                )  # fmt: skip
                xs = [ptx.load_shared(row + place, offset, dtype)[0] for offset in offsets]
                totals = tuple(
                    where(is_careful and _is_filler(weight), total, total + weight * x)
                    for total, (weight, x) in zip(totals, product(own, xs), strict=True)
                )
            sums.set(totals)
        return sums.get()

    def _sums(self, row: Value, first_term: Value) -> tuple[Value, ...]:
        """A filler must not pass on a NaN or an infinity. One would show in all of a row's sums."""
        sums = Carried(self._patch(row, first_term, False))
        probe = reduce(operator.add, sums.get()[: self.spec.rows]) * 0.0
        when(probe != probe, lambda: sums.set(self._patch(row, first_term, True)))
        return sums.get()

    def add(self) -> None:
        tiling, planes, size = self.tiling, self.tiling.sums, self.form.dtype.itemsize
        thread, together = ptx.thread_index(), WEIGHTS // self.form.results
        patches = tiling.groups << tiling.band_bits + tiling.part_bits
        for patch in loop(thread >> 5, patches, self.spec.threads // WARP, rolled=True):
            band, listed = patch & (1 << tiling.band_bits) - 1, patch >> tiling.band_bits
            part, group = listed & (1 << tiling.part_bits) - 1, listed >> tiling.part_bits
            row = self.shared + (band * self.spec.rows * WARP + (thread & WARP - 1)) * size
            corner = row + planes.start + part * self.form.results * planes.apart
            places = product(range(self.form.results), range(together), range(self.spec.rows))
            sums = self._sums(row, listed * tiling.terms)
            for (result, phase, turn), total in zip(places, sums, strict=True):
                plane = corner + result * planes.apart + (group * together + phase) * planes.pitch
                ptx.store_shared(plane, turn * WARP * size, [total])

    def _join_parts(self, mover: _Mover, count: Value) -> None:
        """Each thread adds up the sums that it is about to write."""
        results, dtype = self.form.results, self.form.dtype
        for position in loop(mover.first, count, mover.step, rolled=True):
            for result in range(results):
                place = mover.place(result, position)
                total = Variable(ptx.load_shared(place, 0, dtype)[0])
                for part in loop(1, 1 << self.tiling.part_bits, rolled=True):
                    other = place + part * results * self.tiling.sums.apart
                    total.set(total.get() + ptx.load_shared(other, 0, dtype)[0])
                ptx.store_shared(place, 0, [total.get()])

    def write(self) -> None:
        planes = self.tiling.sums
        mover, first = _Mover(self, planes), self.cycle * planes.period
        count = minimum(self.given.outputs - first, planes.count).astype(np.int32)
        count = where(mover.is_real, count, 0)
        when(self.tiling.part_bits > 0, partial(self._join_parts, mover, count))
        results = range(self.form.sources, self.form.sources + self.form.results)
        for pairs in mover.batches(results, first, 0, count):
            sums = [ptx.load_shared(place, 0, self.form.dtype)[0] for _, place in pairs]
            for (address, _), total in zip(pairs, sums, strict=True):
                mover.arrays.store(address, total)


def build_tiles(spec: TileKernel) -> Any:
    @unrolled
    def filter_tile(shared: Value, buffers: tuple[Value, ...], constants: Any) -> None:
        block = _Block(spec, shared, buffers, constants)
        block.gather()
        ptx.barrier()  # the planes are full
        block.add()
        ptx.barrier()  # a thread writes sums that others made
        block.write()

    @cuda_jit
    def polyphase_tiles(buffers: tuple[int, ...], constants: tuple[Lines, Tiling]) -> None:
        """A warp's lanes have neighbouring rows of the planes, and all use the same weights."""
        filter_tile(cuda.shared.array(0, np.complex128), buffers, constants)

    return polyphase_tiles


def _thread_number() -> Value:
    return ptx.block_index().astype(np.int64) * THREADS + ptx.thread_index()


def build_direct(spec: DirectKernel) -> Any:
    @unrolled
    def filter_output(buffers: tuple[Value, ...], constants: Any) -> None:
        given, rate, bank, total = constants
        number, lane = _thread_number() // spec.lanes, _thread_number() & spec.lanes - 1
        starts, output, _ = located(minimum(number, total - 1).view(np.uint64), buffers, given)
        arrays, form = Arrays(spec.access, given, starts), spec.access.form
        reads = [partial(arrays.read, source) for source in range(form.sources)]

        def read_tap(index: Value) -> Value:
            address = _table(bank, buffers[-1]) + index * form.dtype.itemsize
            return ptx.load_table(address, 0, form.dtype)[0]

        sums = sums_at(form, rate, output, given.lines, reads, read_tap, (lane, spec.lanes))
        sums = reduce_to_first_lane(sums, partial(each, operator.add), spec.lanes)
        for operand, value in enumerate(sums, form.sources):
            arrays.store(arrays.address(operand, output), value, (number < total) & (lane == 0))

    @cuda_jit
    def polyphase_direct(buffers: tuple[int, ...], constants: tuple[Lines, Rate, int, int]) -> None:
        """A thread or a warp makes an output, where a tile would not fit in shared memory."""
        filter_output(buffers, constants)

    return polyphase_direct


def build_pick(spec: PickKernel) -> Any:
    size = spec.dtype.itemsize

    @unrolled
    def pick(bank: Value, weights: Value, constants: Any) -> None:
        (picks, count), number = constants, _thread_number()
        (tap,) = ptx.load_table(picks + number * 8, 0, np.int64, 1, number < count)
        (weight,) = ptx.load_global(bank + tap * size, 0, spec.dtype, 1, tap >= 0)
        weight = where(tap == NO_TAP, FILLER, weight + 0.0)
        ptx.store_global(weights + number * size, 0, [weight], number < count)

    @cuda_jit
    def polyphase_weights(bank: int, weights: int, constants: tuple[int, int]) -> None:
        """Arranges taps that are on the device as `Cycle.weights` does those from the host."""
        pick(bank, weights, constants)

    return polyphase_weights
