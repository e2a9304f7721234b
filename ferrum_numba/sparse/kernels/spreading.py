"""Copying a vector's elements to where each tile of a stream finds its own side by side.

A gather from all over a long vector costs a sector of the second-level cache for each element. Here
a block holds one band of the vector in shared memory, and writes a run for each tile in turn. Runs
are whole sectors, and each sector has a target and a 16-bit source for each of its elements.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.limits import SECTOR
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.jit.control import loop, minimum, while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value
from ferrum_numba.sparse.kernels.access import read, read_index, read_once
from ferrum_numba.sparse.kernels.routines import Pass, Request, Routine, Work, operation
from ferrum_numba.sparse.kernels.stream import BY_STREAM
from ferrum_numba.tensor.composite import Composite, Placeholder

_THREADS, _IN_FLIGHT = 1024, 4
_INT32 = np.dtype(np.int32)


@dataclass(frozen=True)
class SpanOfSectors(Routine):
    """Two threads write a sector."""

    dtype: DType
    band: int
    together: int

    @property
    def team(self) -> int:
        return _THREADS

    @property
    def blocks_per_sm(self) -> int:
        return 1

    @property
    def shared_bytes(self) -> int:
        return self.band * self.dtype.itemsize

    def _hold(self, given: Any, band: Value) -> None:
        thread, size = ptx.thread_index(), self.dtype.itemsize
        first, places = band * self.band + thread, range(0, self.band, _THREADS)
        own, left = given.x + first * size, minimum(given.width - first, self.band).astype(_INT32)
        elements = [read(own, place, self.dtype, left > place) for place in places]
        ptx.barrier()
        for place, x in zip(places, elements, strict=True):
            ptx.store_shared(given.shared + thread * size, place * size, [x])
        ptx.barrier()

    def _copy(self, given: Any, first: Value, stop: Value) -> None:
        thread, size = ptx.thread_index(), self.dtype.itemsize
        words, own = WIDEST_ACCESS // size // 2, given.out + (thread & 1) * WIDEST_ACCESS

        def fetch(half: Value) -> tuple[Any, ...]:
            exists = half < 2 * stop
            pairs = read_once(given.sources, half * words, _INT32, words, exists)
            return exists, pairs, read_once(given.targets, half >> 1, _INT32, 1, exists)[0]

        turn = self.together * _THREADS
        for start in loop(2 * first + thread, 2 * stop, turn, rolled=True):
            for exists, pairs, target in [fetch(start + i) for i in range(0, turn, _THREADS)]:
                sources = (source for pair in pairs for source in (pair & 0xFFFF, pair >> 16))
                x = [ptx.load_shared(given.shared + i * size, 0, self.dtype)[0] for i in sources]
                ptx.store_global(own + target.astype(np.int64) * SECTOR, 0, x, exists)

    def emit(self, item: Value, given: Any) -> None:
        *firsts, stop = (read_index(given.spans, 3 * item + i, _INT32) for i in range(3))
        band, done = map(Variable, firsts)
        for _ in while_loop(lambda: done.get() < stop):
            end = minimum(read_index(given.band_ends, band.get(), _INT32), stop)
            self._hold(given, band.get())
            self._copy(given, done.get(), end)
            done.set(end)
            band.set(band.get() + 1)


def _plan(
    x: Layout, sources: Layout, targets: Layout, ends: Layout, spans: Layout, band: int
) -> Work:
    only = Pass(SpanOfSectors(x.dtype, band, _IN_FLIGHT), spans.shape[0], {"width": x.size})
    return Work(sources.shape, x.dtype, "spread by bands", [only])


SPREAD = operation("spmv_spreading", _plan, "x", "sources", "targets", "band_ends", "spans")


def _check_both(x: Layout, *arguments: Any) -> Composite:
    *_, rows, tile, band = arguments

    def steps(x: Placeholder, *arrays: Placeholder) -> None:
        spread = Request(SPREAD, (band,), (x, *arrays[5:-1]))()
        Request(BY_STREAM, (x.device, rows, tile), (spread, *arrays[:5]))(arrays[-1])

    return Composite((rows,), x.dtype, steps)


BY_SPREAD_STREAM = Operation("composite", _check_both, (*BY_STREAM.inputs, *SPREAD.inputs[1:]))
