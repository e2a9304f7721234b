"""A wave on the GPU is a warp."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, warp_reduce
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.bundles import Carried, each, pairwise, repeating
from ferrum_numba.jit.control import Condition, minimum, when, where, while_loop
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.linalg.spectra.waves.staged import Array, Term, Wave
from ferrum_numba.linalg.spectra.waves.steps import Signature, Step

CREW_WARPS, CREWS_PER_SM = 6, 2  # which leaves a thread the 168 registers that a panel needs
_WARPS = 4  # one for each of an SM's schedulers, so that a few waves spread over many SMs


class _Warp(Wave):
    on_gpu = True

    def __init__(self) -> None:
        self.width, self.lane = WARP, ptx.thread_index() & WARP - 1

    def _add_rest(self, total: Carried, start: Value, stop: Value, term: Term, most: int) -> None:
        def or_zero(j: Value) -> Any:
            return each(lambda x: select(j < stop, x, 0.0), term(minimum(j, stop - 1)))

        def all_at_once() -> None:
            total.set(
                add(total.get(), pairwise(add, [or_zero(start + i) for i in range(most - 1)]))
            )

        when(start < stop, all_at_once)

    def total(self, bundle: Any) -> Any:
        return warp_reduce(bundle, add)

    def any(self, condition: Value) -> Value:
        return ptx_sync.ballot(condition) != 0

    def sync(self) -> None:
        ptx.warp_barrier()

    def phases(
        self, counters: Array, count: Value, crew: Value, nbytes: Value, body: Callable[..., None]
    ) -> None:
        thread, one = ptx.thread_index(), constant(1, np.int32)
        drawn, done = counters.address_of(0), counters.address_of(1)
        board, turn, leads = SharedBundles(one, 1), Carried(one - 1), (thread == 0) & (crew > 1)

        def draw() -> None:
            ticket = ptx_sync.atomic("add", drawn, 0, one)
            needed = where(ticket < count * crew, ticket // crew * crew, 0)
            for _ in while_loop(lambda: ptx_sync.load_acquire(done, 0, np.int32) < needed):
                pass
            board.put(0, ticket)

        def report() -> None:
            ptx_sync.fence()
            ptx_sync.accumulate("add", done, 0, one)

        with repeating() as stop_if:
            when(leads, draw)
            when(crew > 1, ptx.barrier)
            ticket = where(crew > 1, board.get(0, crew > 1), turn.get())
            stop_if(ticket >= count * crew)
            phase = ticket // crew
            # Neighbouring workers are in different blocks, so a short phase has many SMs.
            body(phase, (thread >> 5) * crew + ticket - phase * crew, CREW_WARPS * crew)
            ptx.barrier()
            when(leads, report)
            turn.set(ticket + 1)

    def load(self, address: Value, dtype: DType) -> Any:
        return load_elements(address, 0, dtype, 1, dtype.itemsize)[0]

    def store(self, address: Value, dtype: DType, number: Any, mask: Condition = True) -> None:
        store_elements(address, 0, dtype, [number], dtype.itemsize, mask)

    def load_run(self, array: Array, start: Value, stop: Value | None) -> Any:
        if stop is not None:
            return super().load_run(array, start, stop)
        return array.after(self.lane)[start]  # so that unrolled runs differ by constant offsets


@dataclass(frozen=True)
class WaveKernel:
    signature: Signature

    @property
    def resources(self) -> Resources:
        if self.signature.body.in_phases:
            return Resources(CREW_WARPS * WARP, blocks_per_sm=CREWS_PER_SM)
        return Resources(_WARPS * WARP)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        signature = self.signature

        @unrolled
        def wave(addresses: tuple[Value, ...], constants: tuple[Value, ...]) -> None:
            places, *words = constants
            position = ptx.block_index().astype(np.int64)
            if not signature.body.in_phases:
                position = position * _WARPS + (ptx.thread_index() >> 5)
            when(position < places, lambda: signature.run(_Warp(), [*addresses, *words], position))

        @cuda_jit
        def spectral_waves(addresses: tuple[int, ...], constants: tuple[int, ...]) -> None:
            """A warp takes a place of the grid, or a block does if the body is in phases."""
            wave(addresses, constants)

        return spectral_waves


def plan(task: Task[Step]) -> Plan:
    step, body = task.problem, task.problem.signature.body
    blocks = step.places if body.in_phases else -(-step.places // _WARPS)
    buffers = tuple(map(Buffer, range(len(task.inputs))))
    constants = step.places, *step.constants
    launch = Launch(WaveKernel(step.signature), blocks, buffers, constants, as_tuple=True)
    return gpu_plan(task.device, body.algorithm, [launch])
