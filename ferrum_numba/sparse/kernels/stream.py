"""The product with a vector of any matrix, as a segmented sum over a stream of entries.

The sign bit of a column marks the end of a row, and an empty row has one absent entry, so that no
row pointer is read and every tile of `TILE` entries is the same work. Within a tile each GPU
thread, or each lane of a CPU vector, has a run of consecutive entries. The runs are interleaved.
If every tile's columns lie close together, they are stored in 16 bits, from the tile's base.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import SharedBundles, block_scan
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.tuning import choose
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, stack_memory
from ferrum_numba.jit.values import Value, constant, select, vector
from ferrum_numba.sparse.kernels.access import present_product, read, read_index, read_once, write
from ferrum_numba.sparse.kernels.carries import adding_carries, first_row
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

TILE = 2048
_INT32 = np.dtype(np.int32)
_RUN = 16  # on a GPU. The longer a run, the more entries share the cost of the scan
_SPANS_PER_SM = 64  # many waves of blocks, yet few enough carries for one warp to add


class Tiling(NamedTuple):
    """A lane's entries lie in groups of `group`. A `span` of entries has one carry."""

    tile: int
    lanes: int
    group: int
    span: int

    @staticmethod
    def of(entries: int, dtype: DType, device: Any, tile: int = TILE) -> Tiling:
        if device.type == "cuda":
            span = -(-entries // (tile * _SPANS_PER_SM * device.limits.sm_count)) * tile
            return Tiling(tile, tile // _RUN, WIDEST_ACCESS // dtype.itemsize, span)
        lanes = vector_bytes() // dtype.itemsize
        return Tiling(tile, lanes, 1, tile // lanes)


def _unmarked(column: Value) -> Value:
    return (column & np.iinfo(column.dtype).max).view(f"u{column.dtype.itemsize}").astype(np.int64)


@dataclass(frozen=True)
class _Stream(Routine):
    dtype: DType
    index: DType
    column: DType

    def _x_of(self, tile: Value, given: Any) -> Value:
        if self.column == self.index:
            return given.x
        return given.x + read_index(given.bases, tile, self.index) * self.dtype.itemsize


def _ends(column: Value) -> Value:
    return (column < 0).astype(_INT32)


def _joined(earlier: Any, later: Any) -> Any:
    """Of pairs: the sum after the last end of a row, and how many rows ended."""
    return select(later[1] > 0, later[0], earlier[0] + later[0]), earlier[1] + later[1]


@dataclass(frozen=True)
class SpanOfStream(_Stream):
    """A block walks its span. Sums pass through shared memory, to be written in order."""

    tile: int
    resident: int

    @property
    def team(self) -> int:
        return self.tile // _RUN

    @property
    def blocks_per_sm(self) -> int:
        return self.resident

    def _run(self, array: Value, start: Value, dtype: DType) -> list[Value]:
        """A thread's part of a tile. Short columns come widened, with their signs."""
        group = WIDEST_ACCESS // self.dtype.itemsize
        own = array + (start + ptx.thread_index() * group) * dtype.itemsize
        places = range(0, self.tile, self.team * group)
        if dtype.itemsize > 2:
            return [x for at in places for x in read_once(own, at, dtype, group)]
        pairs = [x for at in places for x in read_once(own, at // 2, _INT32, group // 2)]
        return [x for pair in pairs for x in (pair << 16 >> 16, pair >> 16)]

    def _gathered(self, x: Value, column: Value) -> Value:
        """Integer instructions are the limit, and a wide product makes an address in one."""
        if column.dtype.itemsize == 8:
            return read(x, _unmarked(column), self.dtype)
        unmarked = (column & np.iinfo(self.column).max).view(np.uint32)
        offset = ptx.wide_product(unmarked, constant(self.dtype.itemsize, np.uint32))
        return read(x + offset, 0, self.dtype)

    def emit(self, item: Value, given: Any) -> None:
        dtype, thread = self.dtype, ptx.thread_index()
        zero, none = constant(0, dtype), constant(0, _INT32)
        finished = SharedBundles(zero, self.tile)
        state = Carried((zero, first_row(given, item, self.index)))
        stop = minimum((item + 1) * given.span, given.entries)
        for start in loop(item * given.span, stop, self.tile, rolled=True):
            near = self._x_of(start >> self.tile.bit_length() - 1, given)
            columns = self._run(given.columns, start, self.column)
            entries = self._run(given.values, start, dtype)
            x = [self._gathered(near, column) for column in columns]
            sums, running, count = [], zero, none
            for column, product in zip(columns, map(present_product, entries, x), strict=True):
                sums.append(running + product)
                running, count = select(column < 0, 0, sums[-1]), count + _ends(column)
            carry, row = state.get()
            scanned = block_scan((running, count), _joined, self.team, initial=(carry, none))
            before, first = scanned.exclusive
            slot = first
            for column, total in zip(columns, sums, strict=True):
                finished.put(slot, total, column < 0)
                slot += _ends(column)
            finished.put(first, before + finished.get(first, count > 0), count > 0)
            ptx.barrier()  # and the scan's barriers hold back the next tile's sums
            carry, count = scanned.total
            for slot in loop(thread, count, self.team, rolled=True):
                write(given.out, row + slot, finished.get(slot))
            state.set((carry, row + count))
        write(given.scratch, item, state.get()[0], thread == 0)


@dataclass(frozen=True)
class TileOfStream(_Stream):
    """On the CPU: every running sum is kept, and then those at the rows' `ends` are picked out.

    No branch depends on a row's length.
    """

    lanes: int

    def _columns(self, address: Value) -> Iterator[Value]:
        """Several to a load, as the loads are what a gather waits for."""
        bits, largest = 8 * self.column.itemsize, int(np.iinfo(self.column).max)
        word_bits = min(64, bits * self.lanes)
        for start in range(0, bits * self.lanes, word_bits):
            word = load(address + start // 8, f"u{word_bits // 8}").astype(np.int64)
            yield from (word >> shift & largest for shift in range(0, word_bits, bits))

    def emit(self, item: Value, given: Any) -> None:
        dtype, index, lanes = self.dtype, self.index, self.lanes
        sums, running = stack_memory(TILE * dtype.itemsize), Variable(constant(0, dtype, lanes))
        near = self._x_of(item, given)
        for place in loop(0, TILE, lanes, rolled=True):
            entry = item * TILE + place
            columns = given.columns + entry * self.column.itemsize
            x = vector(read(near, column, dtype) for column in self._columns(columns))
            entries = load(given.values + entry * dtype.itemsize, dtype, lanes)
            total = running.get() + present_product(entries, x)
            store(sums + place * dtype.itemsize, total)
            running.set(select(load(columns, self.column, lanes) < 0, 0, total))
        store(given.scratch + item * lanes * dtype.itemsize, running.get())
        first, stop = (first_row(given, (item + i) * lanes, index) for i in range(2))
        for row in loop(first, stop):
            write(given.out, row, read(sums, read_index(given.ends, row, index) & TILE - 1, dtype))


def _plan(
    x: Layout,
    values: Layout,
    columns: Layout,
    spans: Layout,
    ends: Layout,
    bases: Layout,
    device: Device,
    rows: int,
    tile: int = TILE,
) -> Work:
    dtype, index, count = x.dtype, spans.dtype, spans.shape[0] - 1
    tiling = Tiling.of(values.size, dtype, device, tile)
    if device.type == "cuda":
        residents = (4, 3) if index.itemsize == 8 else (8, 10) if dtype.itemsize == 4 else (6, 4)
        routines = [
            SpanOfStream(dtype, index, columns.dtype, tile, max(1, n * TILE // tile))
            for n in residents
        ]
        routine = choose("spmv", f"stream {dtype} {columns.dtype}", routines, device.name)
        first = Pass(routine, count, {"span": tiling.span, "entries": values.size})
    else:
        nbytes = values.nbytes + columns.nbytes
        first = Pass(
            TileOfStream(dtype, index, columns.dtype, tiling.lanes), values.size // TILE, {}, nbytes
        )
    passes = [first, *adding_carries(spans, dtype, 1, device)]
    return Work((rows,), dtype, "segmented stream", passes, count * dtype.itemsize)


BY_STREAM = operation("spmv_by_stream", _plan, "x", "values", "columns", "spans", "ends", "bases")
