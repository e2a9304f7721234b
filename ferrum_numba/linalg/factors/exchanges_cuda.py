"""Exchanging rows on a GPU.

One after another, each exchange would wait for memory. So a thread follows one row back through
all of them to where it came from, and the block then moves all its rows at once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import SharedBundles
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.operands import Access, Steps
from ferrum_numba.blas.cuda.writing import address_of
from ferrum_numba.blas.triangular.problem import batch_and_matrices
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.factors.exchanges import MOST_IN_PLACE, Exchanges

_THREADS, _ROWS = 256, 2 * MOST_IN_PLACE
_PIVOTS_AT_ONCE = 8
_BLOCKS_PER_SM = 8


class Constants(NamedTuple):
    """`sizes` splits a block's number into its share of the columns, its band of rows and its item.

    `columns` counts those that move: `gap` more lie after the first `before`.
    """

    sizes: tuple[Divisor, ...]
    steps: tuple[Steps, ...]
    count: Any
    first: Any
    rows: Any
    undo: Any
    in_place: Any
    columns: Any
    before: Any
    gap: Any


@dataclass(frozen=True)
class ExchangeKernel:
    """`accesses` are to the pivots, the source and the target."""

    accesses: tuple[Access, ...]
    follows: bool

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS, follows=self.follows)

    def _trace(self, pivots: Value, slot: Value, given: Constants) -> tuple[Value, Value]:
        """The row that a slot fills, or -1, and the row that it is filled from.

        In place, the slots are the panel's own rows and then its pivots, each only once.
        """

        def pivot(k: Value) -> Value:
            exists, access = (k >= 0) & (k < given.count), self.accesses[0]
            address = pivots + k * given.steps[0].down
            p = (
                load_elements(address, 0, access.dtype, 1, access.alignment, exists)[0]
                - given.first
            )
            return where(exists & (p >= 0) & (p < given.rows), p, k)

        own = slot - given.count
        is_pivot = (given.in_place != 0) & (own >= 0)
        target = where(is_pivot, pivot(own), slot)
        wanted = (target < given.rows) & (~is_pivot | (own < given.count) & (target >= given.count))
        state = Carried((target, wanted))
        for done in loop(constant(0, np.int32), given.count, _PIVOTS_AT_ONCE, rolled=True):
            source, wanted = state.get()
            steps = [given.count - 1 - done - i for i in range(_PIVOTS_AT_ONCE)]
            for k, p in [(k, pivot(k)) for k in steps]:
                source = where(source == k, p, where(source == p, k, source))
                wanted = wanted & ~(is_pivot & (k > own) & (p == target))
            state.set((source, wanted))
        source, wanted = state.get()
        undo = given.undo != 0
        return where(wanted, where(undo, source, target), -1), where(undo, target, source)

    def emit(self, buffers: tuple[Value, ...], given: Constants) -> None:
        follow_earlier_launches(self.follows)
        thread, (_, reading, writing) = ptx.thread_index(), self.accesses
        share, band, *item = coordinates_of(ptx.block_index().view("u4"), given.sizes)
        pivots, source, target = (
            address_of(first, steps, item, 0, 0)
            for first, steps in zip(buffers, given.steps, strict=True)
        )
        moves, slot = SharedBundles((thread, thread), _ROWS), band.view("i4") * _ROWS + thread
        when(thread < _ROWS, lambda: moves.put(thread, self._trace(pivots, slot, given)))
        ptx.barrier()
        own = [moves.get((thread >> 5) + i) for i in range(0, _ROWS, _THREADS // WARP)]
        for left in loop(share.astype(np.int64) * WARP, given.columns, given.sizes[0].size * WARP):
            number = left + (thread & WARP - 1)
            j = where(number < given.before, number, number + given.gap)
            wanted = [(to >= 0) & (number < given.columns) for to, _ in own]
            loaded = [
                load_elements(
                    address_of(source, given.steps[1], (), i, j), 0, reading.dtype, 1,
                    reading.alignment, exists,
                )
                for (_, i), exists in zip(own, wanted, strict=True)
            ]  # fmt: skip
            ptx.barrier()  # in place, one warp overwrites what another reads
            for (i, _), x, exists in zip(own, loaded, wanted, strict=True):
                address = address_of(target, given.steps[2], (), i, j)
                store_elements(address, 0, writing.dtype, x, writing.alignment, exists)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def move(buffers: tuple[Value, ...], given: Constants) -> None:
            self.emit(buffers, given)

        @cuda_jit
        def exchange_rows(buffers: tuple[int, ...], constants: Constants) -> None:
            move(buffers, constants)

        return exchange_rows


def plan(task: Task[Exchanges]) -> Plan:
    assert isinstance(task.device, Device)
    problem, limits, (*batch_shape, rows, columns) = (
        task.problem,
        task.device.limits,
        task.result.shape,
    )
    batch, matrices = batch_and_matrices((*task.inputs, task.result), tuple(batch_shape))
    in_place, count, (before, after) = len(matrices) == 2, task.inputs[0].shape[-2], problem.skipped
    assert not in_place or count <= MOST_IN_PLACE
    matrices += matrices[-1:] * in_place
    bands, moving = 1 if in_place else ceil_div(rows, _ROWS), columns - (after - before)
    enough = ceil_div(_BLOCKS_PER_SM * limits.sm_count, bands * math.prod(batch))
    sizes = min(enough, ceil_div(moving, WARP)), bands, *batch
    constants = Constants(
        tuple(map(Divisor.of, sizes)), tuple(map(Steps.of, matrices)),
        np.int32(count), np.int32(problem.first), np.int32(rows), np.int32(problem.undo),
        np.int32(in_place), moving, before, after - before,
    )  # fmt: skip
    kernel = ExchangeKernel(tuple(map(Access.of, matrices)), limits.architecture >= 90)
    buffers = tuple(Buffer(x.slot) for x in matrices)
    launch = Launch(kernel, math.prod(sizes), buffers, constants, as_tuple=True)
    return gpu_plan(task.device, "row exchanges", [launch])
