"""The GPU kernels of `nonzero`, `histogram` and `bincount`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.collectives import block_scan
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, clamped, loop, minimum, when, where
from ferrum_numba.jit.functions import convert
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.counting import nonzero_cuda
from ferrum_numba.tensor.counting.bins import Binner
from ferrum_numba.tensor.counting.histograms_cuda import (
    LIMB_BITS,
    THREADS,
    Constants,
    JoinKernel,
    TallyKernel,
    limbs_of,
    summed_as,
)
from ferrum_numba.tensor.counting.nonzero import TILE
from ferrum_numba.tensor.reductions.exponents import bias_of, exponent_field, ldexp
from ferrum_numba.tensor.reductions.reducer import is_nonzero


def build_nonzero(spec: nonzero_cuda.NonzeroKernel) -> Any:
    threads, size = spec.resources.threads, spec.dtype.itemsize
    offsets = range(0, TILE // threads * WARP, WARP)

    @unrolled
    def search_tile(source: Value, starts: Value, target: Value, given: Any) -> None:
        ptx_async.follow_earlier_launches()
        tile, thread = ptx.block_index().astype(np.int64), ptx.thread_index()
        lane = thread & WARP - 1
        first = tile * TILE + (thread >> 5) * offsets.stop + lane
        left, source = minimum(given.length - first, TILE).astype(np.int32), source + first * size
        items = [
            load_elements(source, k * size, spec.dtype, 1, spec.alignment, k < left)
            for k in offsets
        ]
        votes = [ptx_sync.ballot(is_nonzero(item)) for (item,) in items]
        in_warp = sum(map(ptx_sync.count_bits, votes), constant(0, np.int32))
        own = where(lane == WARP - 1, in_warp, 0)
        _, before, total = block_scan(own, operator.add, threads, initial=constant(0, np.int32))
        if not spec.locates:
            return ptx.store_global(target + 8 * tile, 0, [total.astype(np.int64)], thread == 0)
        (start,) = ptx.load_global(starts + 8 * tile, 0, np.int64)
        for k, vote in zip(offsets, votes, strict=True):
            rank = start + (before + ptx_sync.count_bits(vote & ptx_sync.lanes_below()))
            before += ptx_sync.count_bits(vote)
            # Another stream may have changed the array since it was counted.
            found = (vote >> lane.view(np.uint32) & 1 != 0) & (rank < given.total)
            position = (first + k).astype(np.uint64 if spec.wide else np.uint32)
            for axis, index in enumerate(coordinates_of(position, given.sizes)[::-1]):
                address = target + rank * given.element_stride + axis * given.coordinate_stride
                ptx.store_global(address, 0, [index.astype(np.int64)], found)

    @cuda_jit
    def find_nonzero(source: int, starts: int, target: int, constants: Any) -> None:
        """Each warp takes consecutive elements of a tile, and its votes give each one's rank."""
        search_tile(source, starts, target, constants)

    return find_nonzero


def _to_fixed_point(field: Value, dtype: np.dtype[Any]) -> tuple[Value, Value]:
    """For a bin's largest exponent field: the scaling's exponent, and whether all is finite."""
    field = field.view(np.int32)
    return LIMB_BITS - 2 + bias_of(dtype) - field, field <= 2 * bias_of(dtype)


def _limbs(weight: Value, field: Value, count: int) -> list[Value]:
    """In a bin that is not finite, the first two count the infinities of each sign, and NaN."""
    exponent, finite = _to_fixed_point(field, weight.dtype)
    rest, limbs = select(finite, ldexp(weight, exponent), 0), []
    for _ in range(count):
        limbs.append(rest.astype(np.int32))
        rest = (rest - limbs[-1].astype(rest.dtype)) * 2.0**LIMB_BITS
    limbs[0] += (~(weight < math.inf)).astype(np.int32)
    limbs[1] += (~(weight > -math.inf)).astype(np.int32)
    return [limb.astype(np.int64) for limb in limbs]


class _Cells:
    """A block's own counters in shared memory, in front of the bins' in global memory."""

    def __init__(self, spec: TallyKernel, sums: Value, given: Constants) -> None:
        self.spec, self.sums, self.given = spec, sums, given
        self.word, self.words = spec.cell
        self.update: Any = "max" if spec.adds == "exponents" else "add"
        self.total = np.dtype(np.uint64) if spec.adds == "counts" else self.word
        self.plane, self.shift = (
            (spec.cells + WARP) * self.word.itemsize,
            given.copies.astype(np.int32),
        )
        self.owners = self.plane * self.words  # where cached cells name their bins, plus one
        nbytes = self.owners + 4 * spec.cells * spec.cached
        self.shared = ptx.shared_address(static_shared(nbytes))
        for start in range(0, nbytes, 8 * THREADS):
            at = 8 * ptx.thread_index() + start
            ptx.store_shared(self.shared + at, 0, [constant(0, np.uint64)], at < nbytes)

    def _add_to_bin(self, number: Value, words: Sequence[Value], counts: Condition) -> None:
        address = self.sums + number.astype(np.int64) * self.total.itemsize * self.words
        for i, word in enumerate(words):
            offset, wanted = i * self.total.itemsize, (word != 0) & counts
            ptx_sync.accumulate(self.update, address, offset, word.astype(self.total), wanted)

    def add(self, number: Value, words: Sequence[Value], counts: Value) -> None:
        cell = (number << self.shift) + (ptx.thread_index() & (1 << self.shift) - 1)
        if self.spec.cached:
            cell = (number.view(np.uint32) * 0x9E3779B1 >> 16).view(np.int32) & self.spec.cells - 1
            address, nobody = self.shared + 4 * cell, constant(0, np.int32)
            owner = ptx_sync.compare_and_swap(address, self.owners, nobody, number + 1, counts)
            has_cell = (owner == 0) | (owner == number + 1)
            self._add_to_bin(number, words, counts & ~has_cell)
            counts &= has_cell
        spare = self.spec.cells + ptx_sync.lane_index()  # cheaper than a branch around the atomic
        address = self.shared + select(counts, cell, spare) * self.word.itemsize
        for i, word in enumerate(words):
            wanted = self.words == 1 or word != 0
            ptx_sync.accumulate(self.update, address, i * self.plane, word, wanted)

    def flush(self) -> None:
        spec, copies = self.spec, 1 << self.shift
        end = spec.cells if spec.cached else self.given.bins.astype(np.int32)
        for number in loop(ptx.thread_index(), end, THREADS):
            totals = Carried((constant(0, self.word),) * self.words)
            for copy in loop(0, copies):
                cell = (number << self.shift) + (copy + number & copies - 1)  # a bank for each lane
                address = self.shared + cell * self.word.itemsize
                words = [
                    ptx.load_shared(address, i * self.plane, self.word)[0]
                    for i in range(self.words)
                ]
                totals.set(tuple(map(self._combine, totals.get(), words)))
            if spec.cached:
                number = ptx.load_shared(self.shared + 4 * number, self.owners, np.int32)[0] - 1
            self._add_to_bin(number, totals.get(), True)

    def _combine(self, a: Value, b: Value) -> Value:
        return select(a > b, a, b) if self.update == "max" else a + b


def build_tally(spec: TallyKernel) -> Any:
    batch = THREADS * spec.loads

    def read(i: Value, valid: Any, start: Value, step: Value, dtype: Any, alignment: int) -> Any:
        address, items = start + i * step, []
        for exists in valid:
            items += load_elements(address, 0, dtype, 1, alignment, exists)
            address += THREADS * step
        return tuple(items)

    def words_for(weight: Value | None, number: Value, exponents: Value) -> list[Value]:
        if weight is None:
            return [constant(1, np.uint32)]
        weight = weight.astype(summed_as(spec.result))
        if spec.adds == "exponents":
            return [exponent_field(weight).view(np.uint32)]
        (field,) = ptx.load_global(exponents + 4 * number.astype(np.int64), 0, np.uint32)
        return _limbs(weight, field, spec.cell[1])

    @unrolled
    def tally_share(
        source: Value, weights: Value, exponents: Value, sums: Value, given: Any
    ) -> None:
        def lookup(position: Value, wanted: Condition) -> Value:
            address = given.table + position.astype(np.int64) * spec.binning.dtype.itemsize
            return ptx.load_table(address, 0, spec.binning.dtype, 1, wanted)[0]

        cells, binner = _Cells(spec, sums, given), Binner(spec.binning, given.bins, lookup)
        ptx.barrier()  # the cells are zero
        ptx_async.follow_earlier_launches()
        arrays = [(source, given.source_step, spec.binning.source, spec.alignments[0])]
        if spec.weights is not None:
            arrays.append((weights, given.weights_step, spec.weights, spec.alignments[1]))

        def existing(i: Value) -> list[Value]:
            left = clamped(given.length - i, 0, batch).astype(np.int32)
            return [k < left for k in range(0, batch, THREADS)]

        def read_batch(i: Value) -> tuple[Any, ...]:
            return tuple(read(i, existing(i), *array) for array in arrays)

        first = ptx.block_index().astype(np.int64) * batch + ptx.thread_index()
        ahead = Carried(read_batch(first))
        for i in loop(first, given.length, given.blocks * batch):
            items, *weighted = ahead.get()
            ahead.set(read_batch(i + given.blocks * batch))  # in flight while these are counted
            amounts, valid = weighted[0] if weighted else [None] * spec.loads, existing(i)
            for (number, counts), amount in zip(binner.find(items, valid), amounts, strict=True):
                cells.add(number, words_for(amount, number, exponents), counts)
        ptx.barrier()  # the cells are final
        cells.flush()

    @cuda_jit
    def tally(source: int, weights: int, exponents: int, sums: int, constants: Constants) -> None:
        """The blocks stride over the data, each with 32 KiB of counters of its own."""
        tally_share(source, weights, exponents, sums, constants)

    return tally


def build_join(spec: JoinKernel) -> Any:
    dtype, count = summed_as(spec.result), limbs_of(spec.result)

    @unrolled
    def join_bin(exponents: Value, sums: Value, target: Value, given: Any) -> None:
        ptx_async.follow_earlier_launches()
        number = ptx.block_index().astype(np.int64) * THREADS + ptx.thread_index()

        def join() -> None:
            address, total = sums + number * 8 * count, constant(0, dtype)
            limbs = [ptx.load_global(address, 8 * i, np.int64)[0] for i in range(count)]
            for limb in reversed(limbs):
                total = total * 2.0**-LIMB_BITS + limb.astype(dtype)
            (field,) = ptx.load_global(exponents + 4 * number, 0, np.uint32)
            exponent, finite = _to_fixed_point(field, dtype)
            up, down = (select(limb > 0, constant(math.inf, dtype), 0) for limb in limbs[:2])
            total = select(finite, ldexp(total, -exponent), up - down)
            total = convert(total, np.dtype(np.int64)) if spec.result.kind in "iu" else total
            size = spec.result.itemsize
            store_elements(target + number * size, 0, spec.result, [total], size)

        when(number < given[0], join)

    @cuda_jit
    def join_limbs(exponents: int, sums: int, target: int, constants: tuple[int]) -> None:
        """A thread turns one bin's fixed-point sum into the result's dtype."""
        join_bin(exponents, sums, target, constants)

    return join_limbs
