"""The kernel that runs several passes at once, each a little behind the one before it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.fft.cuda.kernels import ALIGNED, begin_pass
from ferrum_numba.fft.cuda.specs import COUNTER_BYTES, ChainConstants, ChainKernel
from ferrum_numba.jit.control import Condition, both, minimum, provided, when, while_loop
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant

_U32 = np.dtype(np.uint32)


@dataclass(frozen=True)
class _Block:
    """`pointers` has each pass's three, and then the counters of finished tiles."""

    spec: ChainKernel
    pointers: tuple[Value, ...]
    given: ChainConstants
    shared: Value

    def _counter(self, which: int, chunk: Value) -> Value:
        position = chunk.astype(np.int64) * len(self.spec.passes) + which
        return self.pointers[-1] + position * COUNTER_BYTES

    def _await(self, which: int, chunk: Value, needed: Condition = True) -> None:
        counter, tiles = self._counter(which, chunk), self.given.links[which].tiles

        def poll() -> None:
            for _ in while_loop(lambda: ptx_sync.load_acquire(counter, 0, _U32) < tiles):
                pass

        when(both(ptx.thread_index() == 0, needed), poll)
        ptx.barrier()  # the others read only after that

    def _report(self, which: int, chunk: Value) -> None:
        ptx.barrier()  # the count then stands for every thread's accesses
        one, first = constant(1, _U32), ptx.thread_index() == 0
        ptx_sync.add_release(self._counter(which, chunk), 0, one, first)

    def _transform(self, which: int, chunk: Value, tile: Value) -> None:
        link, kernel = self.given.links[which], self.spec.passes[which]
        place = coordinates_of(chunk, [self.given.ring] * 2)[0].astype(np.int64)
        chunk, threads = chunk.astype(np.int64), self.spec.resources.threads
        steps = zip(self.pointers[3 * which :], link.by_chunk, link.by_place, strict=False)
        pointers = tuple(start + chunk * far + place * near for start, far, near in steps)
        lines = minimum(link.constants.lines, link.all_lines - chunk * link.constants.lines)
        with provided(tile * kernel.tile.lines < lines.astype(_U32)):  # the last chunk may be short
            constants, spare = link.constants._replace(lines=lines), threads > kernel.tile.threads
            part = begin_pass(kernel, constants, pointers, self.shared, spare * threads, tile)
            part.load(part.arrays.source_of)
            part.transform()
            part.store(part.arrays.target_of)

    def _take_seat(self, which: int, step: Value, seat: Value) -> None:
        given, has_ring, last = self.given, self.spec.has_ring, len(self.spec.passes) - 1
        link, delay = given.links[which], which * given.lag
        piece, chunk = coordinates_of(step - delay, [given.slices] * 2)
        tile = piece * link.seats + seat
        with provided((step >= delay) & (chunk < given.chunks) & (tile < link.tiles)):
            if which:
                self._await(which - 1, chunk)
            elif has_ring:  # the chunk that had this place before must have left it
                places = given.ring.size.astype(_U32)
                self._await(last, chunk - places, chunk >= places)
            self._transform(which, chunk, tile)
            if has_ring or which < last:
                self._report(which, chunk)

    def work(self) -> None:
        seat, step = coordinates_of(ptx.block_index().view(_U32), [self.given.seats] * 2)
        for which, link in enumerate(self.given.links):
            when(seat < link.seats, partial(self._take_seat, which, step, seat))
            seat -= link.seats  # wraps around once the pass is found


def build_chain(spec: ChainKernel) -> Any:
    @unrolled
    def run_tile(pointers: tuple[Value, ...], constants: ChainConstants, shared: Value) -> None:
        _Block(spec, pointers, constants, shared).work()

    @cuda_jit
    def fft_chain(pointers: tuple[int, ...], constants: ChainConstants) -> None:
        """A block takes one tile of one pass.

        It waits only for blocks of lower index, which start before it, as CUB's scans also assume.
        """
        run_tile(pointers, constants, cuda.shared.array(0, ALIGNED))

    return fft_chain
