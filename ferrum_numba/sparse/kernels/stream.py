"""The product with a vector of any matrix, as a segmented sum over a stream of entries.

The sign bit of a column marks the end of a row, and an empty row has one absent entry, so that no
row pointer is read and every tile of `TILE` entries is the same work. Within a tile each GPU
thread, or each lane of a CPU vector, has a run of consecutive entries. The runs are interleaved.
"""

from __future__ import annotations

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
from ferrum_numba.sparse.kernels.routines import THREADS, Pass, Routine, Work, operation

TILE = 2048
_SPANS_PER_SM = 64  # many waves of blocks, yet few enough carries for one warp to add


class Tiling(NamedTuple):
    """A lane's entries lie in groups of `group`. A `span` of entries has one carry."""

    lanes: int
    group: int
    span: int

    @staticmethod
    def of(tiles: int, dtype: DType, device: Any) -> Tiling:
        if device.type == "cuda":
            span = -(-tiles // (_SPANS_PER_SM * device.limits.sm_count)) * TILE
            return Tiling(THREADS, WIDEST_ACCESS // dtype.itemsize, span)
        lanes = vector_bytes() // dtype.itemsize
        return Tiling(lanes, 1, TILE // lanes)


def _unmarked(column: Value) -> Value:
    return (column & np.iinfo(column.dtype).max).view(f"u{column.dtype.itemsize}").astype(np.int64)


def _joined(earlier: Any, later: Any) -> Any:
    """Of pairs: the sum after the last end of a row, and how many rows ended."""
    return select(later[1] > 0, later[0], earlier[0] + later[0]), earlier[1] + later[1]


@dataclass(frozen=True)
class SpanOfStream(Routine):
    """A block walks its span. Sums pass through shared memory, to be written in order."""

    dtype: DType
    index: DType
    resident: int

    @property
    def team(self) -> int:
        return THREADS

    @property
    def blocks_per_sm(self) -> int:
        return self.resident

    def _run(self, array: Value, start: Value, dtype: DType) -> list[Value]:
        group = WIDEST_ACCESS // self.dtype.itemsize
        own = array + (start + ptx.thread_index() * group) * dtype.itemsize
        return [
            x for at in range(0, TILE, THREADS * group) for x in read_once(own, at, dtype, group)
        ]

    def emit(self, item: Value, given: Any) -> None:
        dtype, thread = self.dtype, ptx.thread_index()
        zero, none = constant(0, dtype), constant(0, np.int32)
        finished, state = (
            SharedBundles(zero, TILE),
            Carried((zero, first_row(given, item, self.index))),
        )
        stop = minimum((item + 1) * given.span, given.entries)
        for start in loop(item * given.span, stop, TILE, rolled=True):
            columns = self._run(given.columns, start, self.index)
            entries = self._run(given.values, start, dtype)
            x = [read(given.x, _unmarked(column), dtype) for column in columns]
            sums, running, count = [], zero, none
            for column, product in zip(columns, map(present_product, entries, x), strict=True):
                sums.append(running + product)
                running, count = (
                    select(column < 0, 0, sums[-1]),
                    count + (column < 0).astype(np.int32),
                )
            carry, row = state.get()
            scanned = block_scan((running, count), _joined, THREADS, initial=(carry, none))
            before, slot = scanned.exclusive
            for column, total in zip(columns, sums, strict=True):
                finished.put(slot, before + total, column < 0)
                before, slot = select(column < 0, 0, before), slot + (column < 0).astype(np.int32)
            ptx.barrier()  # and the scan's barriers hold back the next tile's sums
            carry, count = scanned.total
            for slot in loop(thread, count, THREADS, rolled=True):
                write(given.out, row + slot, finished.get(slot))
            state.set((carry, row + count))
        write(given.scratch, item, state.get()[0], thread == 0)


@dataclass(frozen=True)
class TileOfStream(Routine):
    """On the CPU: every running sum is kept, and then those at the rows' `ends` are picked out.

    No branch depends on a row's length.
    """

    dtype: DType
    index: DType
    lanes: int

    def emit(self, item: Value, given: Any) -> None:
        dtype, index, lanes = self.dtype, self.index, self.lanes
        sums, running = stack_memory(TILE * dtype.itemsize), Variable(constant(0, dtype, lanes))
        for place in loop(0, TILE, lanes, rolled=True):
            entry = item * TILE + place
            columns = given.columns + entry * index.itemsize
            x = vector(
                read(given.x, _unmarked(read(columns, lane, index)), dtype) for lane in range(lanes)
            )
            entries = load(given.values + entry * dtype.itemsize, dtype, lanes)
            total = running.get() + present_product(entries, x)
            store(sums + place * dtype.itemsize, total)
            running.set(select(load(columns, index, lanes) < 0, 0, total))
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
    device: Device,
    rows: int,
) -> Work:
    dtype, index, count = x.dtype, columns.dtype, spans.shape[0] - 1
    tiling = Tiling.of(values.size // TILE, dtype, device)
    if device.type == "cuda":
        light = dtype.itemsize == index.itemsize == 4
        routines = [SpanOfStream(dtype, index, n) for n in ((5, 6, 4) if light else (3, 2))]
        routine = choose("spmv", f"stream {dtype} {index}", routines, device.name)
        first = Pass(routine, count, {"span": tiling.span, "entries": values.size})
    else:
        nbytes = values.nbytes + columns.nbytes
        first = Pass(TileOfStream(dtype, index, tiling.lanes), values.size // TILE, {}, nbytes)
    passes = [first, *adding_carries(spans, dtype, 1, device)]
    return Work((rows,), dtype, "segmented stream", passes, count * dtype.itemsize)


BY_STREAM = operation("spmv_by_stream", _plan, "x", "values", "columns", "spans", "ends")
