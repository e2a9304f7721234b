"""Moving runs of samples between global memory and a block's shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import choose
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.recursive.cascade import State
from ferrum_numba.signal.recursive.cuda import RUN, Constants, RecursionKernel, together
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions.cuda import log2

_LOADS_IN_FLIGHT, _BYTES_IN_FLIGHT, _STORES_AT_ONCE = 16, 128, 4  # for each thread


def read_pieces(
    address: Value, dtype: DType, count: int, load: Any, pitch: int = WIDEST_ACCESS
) -> State:
    """Elements in aligned pieces of 16 bytes, which are `pitch` apart."""
    each = WIDEST_ACCESS // dtype.itemsize
    offsets = range(0, pitch * -(-count // each), pitch)
    pieces = (load_elements(address, at, dtype, each, WIDEST_ACCESS, load=load) for at in offsets)
    return tuple(number for piece in pieces for number in piece)[:count]


def write_shared(
    address: Value, dtype: DType, numbers: Sequence[Any], pitch: int = WIDEST_ACCESS
) -> None:
    each = WIDEST_ACCESS // dtype.itemsize
    filled = [*numbers, *[zero(dtype)] * (-len(numbers) % each)]
    for piece, first in enumerate(range(0, len(filled), each)):
        held = filled[first : first + each]
        store_elements(address, piece * pitch, dtype, held, WIDEST_ACCESS, store=ptx.store_shared)


class Runs:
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
        for places in self._batches(1, run, length, _STORES_AT_ONCE):
            for at, slot, exists in places:
                held = load_elements(
                    slot, 0, dtype, count, count * dtype.itemsize, load=ptx.load_shared
                )
                store_elements(at, 0, dtype, self._in_order(1, held), alignment, exists)
        ptx.warp_barrier()  # a walk comes back to fill them again
