"""The kernel that is compiled for a short cycle, whose elements a thread keeps in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.jit.control import Condition, both, clamped, loop, minimum, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.polyphase.cuda import CycleKernel, Cycles, Lines
from ferrum_numba.signal.polyphase.cuda_kernels import Arrays, located


class _Block:
    """A thread keeps to one column, in which it sums the cycles of one `chunk`."""

    def __init__(
        self, spec: CycleKernel, shared: Value, buffers: Sequence[Value], constants: Any
    ) -> None:
        (self.given, self.own), self.spec, self.form = constants, spec, spec.access.form
        starts, self.cycle, first = located(ptx.block_index().view(np.uint32), buffers, self.given)
        thread, left = ptx.thread_index(), self.own.columns - first
        column, self.chunk = thread & spec.width - 1, thread >> spec.width.bit_length() - 1
        self.is_real, self.size = column < left, self.form.dtype.itemsize
        moved = zip(starts, self.own.column_steps, strict=True)
        starts = [start + minimum(column, left - 1) * step for start, step in moved]
        given = self.given._replace(steps=spec.steps) if spec.steps else self.given
        self.arrays = Arrays(spec.access, given, starts)
        self.shared = ptx.shared_address(shared) + column * self.size

    def _offset(self, position: Any, share: int) -> Any:
        """Of a position in the tile, when each chunk has so many."""
        is_staged = isinstance(position, Value)
        chunk = (
            (position.view(np.uint32) // share).view(np.int32) if is_staged else position // share
        )
        return (position + chunk * self.spec.padding(share)) * (self.spec.width * self.size)

    def _turns(
        self, operand: int, first: Value, share: int, count: int
    ) -> list[tuple[int, Value, tuple[Value, int]]]:
        """What a thread moves: the position after its first, the address, and the place."""
        chunks, turns = self.spec.chunks, []
        period = math.lcm(chunks, share) if self.spec.padding(share) else chunks
        place = functools.cache(lambda at: self.shared + self._offset(self.chunk + at, share))
        address = self.arrays.address(operand, first + self.chunk)
        for at in range(0, count, chunks):
            turns.append((at, address, (place(at % period), self._offset(at - at % period, share))))
            address += chunks * self.arrays.given.steps[operand]
        return turns

    def _fetch(self, first: Value, exists: Callable[[Value], Condition]) -> None:
        spec, loaded = self.spec, []
        for source in range(self.form.sources):
            for at, address, place in self._turns(source, first, spec.shares[0], spec.reads):
                is_in_tile = at + spec.chunks <= spec.reads or self.chunk + at < spec.reads
                x = self.arrays.load(address, both(is_in_tile, exists(self.chunk + at)))
                loaded.append((place[0], place[1] + source * spec.apart[0], [x], is_in_tile))
        for each in loaded:
            ptx.store_shared(*each)

    def _fetch_at_an_end(self, first: Value) -> None:
        spec = self.spec
        low = clamped(-first, 0, spec.reads).astype(np.int32)
        high = clamped(self.given.lines[0].size - first, low, spec.reads).astype(np.int32)
        self._fetch(first, lambda position: (position >= low) & (position < high))
        ptx.barrier()
        stop = clamped(self.own.stop - first, high, spec.reads).astype(np.int32)
        for turn in loop(self.chunk, stop - (high - low), spec.chunks, rolled=True):
            position = where(turn < low, turn, turn + (high - low))
            place = self.shared + self._offset(position, spec.shares[0])
            for source in range(self.form.sources):
                x = self.arrays.outside(source, first + position)
                ptx.store_shared(place, source * spec.apart[0], [x])

    def gather(self) -> None:
        first = self.cycle * self.spec.down + self.own.origin
        branch(
            (first >= 0) & (first + self.spec.reads <= self.given.lines[0].size),
            partial(self._fetch, first, lambda _: True),
            partial(self._fetch_at_an_end, first),
        )

    def sums(self) -> dict[tuple[int, int], Value]:
        """For each result and position in the chunk."""
        spec, form, share = self.spec, self.form, self.spec.shares[0]
        start, up = self.shared + self._offset(self.chunk * share, share), len(spec.starts)

        @functools.cache
        def element(source: int, position: int) -> Value:
            offset = source * spec.apart[0] + self._offset(position, share)
            return ptx.load_shared(start, offset, form.dtype)[0]

        places = product(range(form.results), range(spec.shares[1]))
        sums, weights = dict.fromkeys(places, constant(0, form.dtype)), iter(self.own.weights)
        counts = spec.taps, form.sources, up, form.results
        for (tap, source, phase, result), weight in zip(np.ndindex(counts), weights, strict=True):
            for cycle in range(spec.cycles):
                x = element(source, cycle * spec.down + spec.starts[phase] + tap)
                sums[result, cycle * up + phase] += weight * x
        return sums

    def keep(self, sums: dict[tuple[int, int], Value]) -> None:
        share = self.spec.shares[1]
        start = self.shared + self._offset(self.chunk * share, share)
        for (result, at), total in sums.items():
            ptx.store_shared(start, result * self.spec.apart[1] + self._offset(at, share), [total])

    def _store(self, first: Value, is_wanted: Callable[[int], Condition]) -> None:
        spec, form, share = self.spec, self.form, self.spec.shares[1]
        for result in range(form.results):
            turns = self._turns(form.sources + result, first, share, share * spec.chunks)
            sums = [
                ptx.load_shared(place, offset + result * spec.apart[1], form.dtype)[0]
                for *_, (place, offset) in turns
            ]
            for (at, address, _), total in zip(turns, sums, strict=True):
                self.arrays.store(address, total, is_wanted(at))

    def write(self) -> None:
        first, most = self.cycle * len(self.spec.starts), self.spec.shares[1] * self.spec.chunks
        count = where(self.is_real, minimum(self.given.outputs - first, most).astype(np.int32), 0)
        left = count - self.chunk
        branch(
            count == most,
            partial(self._store, first, lambda _: True),
            partial(self._store, first, lambda at: left > at),
        )


def build(spec: CycleKernel) -> Any:
    @unrolled
    def filter_tile(shared: Value, buffers: tuple[Value, ...], constants: Any) -> None:
        block = _Block(spec, shared, buffers, constants)
        ptx_async.follow_earlier_launches(spec.follows)
        block.gather()
        ptx.barrier()  # the elements are all there
        sums = block.sums()
        ptx.barrier()  # the sums take their place
        block.keep(sums)
        ptx.barrier()  # a thread writes sums that others made
        block.write()

    @cuda_jit
    def polyphase_cycles(buffers: tuple[int, ...], constants: tuple[Lines, Cycles]) -> None:
        """A thread sums neighbouring cycles, and its weights are the kernel's parameters."""
        filter_tile(cuda.shared.array(0, np.complex128), buffers, constants)

    return polyphase_cycles
