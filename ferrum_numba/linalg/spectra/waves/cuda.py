"""A wave on the GPU is a warp."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, shuffle, warp_reduce
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.bundles import Carried, Combine, choose, repeating
from ferrum_numba.jit.control import Condition, both, loop, minimum, when, where, while_loop
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.spectra.waves.staged import Array, Term, Wave
from ferrum_numba.linalg.spectra.waves.steps import Signature, Step

_WARPS = 4  # one for each of an SM's schedulers, so that a few waves spread over many SMs


class _Warp(Wave):
    on_gpu = True

    def __init__(self, shared: Value) -> None:
        self.shared = shared
        self.width, self.lane = WARP, ptx.thread_index() & WARP - 1

    def _rest(
        self, start: Value, stop: Value, term: Term, zero: Any, most: int
    ) -> Iterator[list[Any]]:
        for _ in loop(start, stop, most, rolled=True):
            turns = (start + i for i in range(most - 1))
            yield [choose(j < stop, term(minimum(j, stop - 1)), zero) for j in turns]

    def in_groups(self, bits: Value) -> Wave:
        return _Groups(self.shared, bits)

    def total(self, bundle: Any) -> Any:
        return warp_reduce(bundle, add)

    def any(self, condition: Value) -> Value:
        return ptx_sync.ballot(condition) != 0

    def sync(self) -> None:
        ptx.warp_barrier()

    def phases(
        self, counters: Array, count: Value, crew: Value, nbytes: Value, body: Callable[..., None]
    ) -> None:
        """A block draws its next ticket while it reports its last part, which hides a wait."""
        thread, one = ptx.thread_index(), constant(1, np.int32)
        drawn, done = counters.address_of(0), counters.address_of(1)
        board, leads = SharedBundles((one, one), 1), (thread == 0) & (crew > 1)
        ticket = Carried(ptx_sync.atomic("add", drawn, 0, one, leads))
        turn = Carried(one - 1)

        def wait() -> None:
            phase = (ticket.get().view(np.uint32) // crew.view(np.uint32)).view(np.int32)
            needed = where(phase < count, phase * crew, 0)
            for _ in while_loop(lambda: ptx_sync.load_acquire(done, 0, np.int32) < needed):
                pass
            board.put(0, (phase, ticket.get() - needed))

        def report() -> None:
            ptx_sync.fence()
            ptx_sync.accumulate("add", done, 0, one)

        with repeating() as stop_if:
            when(leads, wait)
            when(crew > 1, ptx.barrier)
            phase, part = choose(crew > 1, board.get(0, crew > 1), (turn.get(), one - 1))
            stop_if(phase >= count)
            # Neighbouring workers are in different blocks, so a short phase has many SMs.
            body(phase, (thread >> 5) * crew + part, (ptx.block_width() >> 5) * crew)
            ticket.set(ptx_sync.atomic("add", drawn, 0, one, leads))
            ptx.barrier()
            when(leads, report)
            turn.set(phase + 1)

    def load(self, address: Value, dtype: DType) -> Any:
        return load_elements(address, 0, dtype, 1, dtype.itemsize)[0]

    def store(self, address: Value, dtype: DType, number: Any, mask: Condition = True) -> None:
        store_elements(address, 0, dtype, [number], dtype.itemsize, mask)

    def load_run(self, array: Array, start: Value, stop: Value | None) -> Any:
        if stop is not None:
            return super().load_run(array, start, stop)
        return array.after(self.lane)[start]  # so that unrolled runs differ by constant offsets


class _Groups(_Warp):
    def __init__(self, shared: Value, bits: Value, all_store: bool = False) -> None:
        super().__init__(shared)
        self.bits, self.members = bits, constant(1, np.int32) << bits
        self.width, self.member = constant(WARP, np.int32) >> bits, self.lane & self.members - 1
        self.lane, self._stores = self.lane >> bits, all_store or self.member == 0

    @property
    def apart(self) -> Wave:
        return _Groups(self.shared, self.bits, all_store=True)

    def store(self, address: Value, dtype: DType, number: Any, mask: Condition = True) -> None:
        super().store(address, dtype, number, both(mask, self._stores))

    def sum(
        self, count: Value, term: Term, zero: Any, together: int = 4, combine: Combine = add
    ) -> Any:
        def own(turn: Value) -> Any:
            return term((turn.astype(np.int32) << self.bits) + self.member)

        turns = (count + self.members - 1 - self.member) >> self.bits
        return self.of_members(super().sum(turns, own, zero, together, combine), combine)

    def of_members(self, bundle: Any, combine: Combine = add) -> Any:
        """They get the same bits, since the last operation is one that commutes."""
        total = Carried(bundle)
        for bit in loop(0, self.bits, rolled=True):
            other = shuffle("bfly", total.get(), constant(1, np.int32) << bit)
            total.set(combine(total.get(), other))
        return total.get()


@dataclass(frozen=True)
class WaveKernel:
    signature: Signature

    @property
    def resources(self) -> Resources:
        return self.signature.body.block or Resources(_WARPS * WARP)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled

        signature = self.signature

        @unrolled
        def wave(shared: Value, addresses: tuple[Value, ...], constants: tuple[Value, ...]) -> None:
            places, *words = constants
            position = ptx.block_index().astype(np.int64)
            if not signature.body.block:
                position = position * _WARPS + (ptx.thread_index() >> 5)
            warp = _Warp(ptx.shared_address(shared))
            when(position < places, lambda: signature.run(warp, [*addresses, *words], position))

        @cuda_jit
        def spectral_waves(addresses: tuple[int, ...], constants: tuple[int, ...]) -> None:
            """A warp takes a place of the grid, or a block does if the body asks for one."""
            wave(cuda.shared.array(0, np.uint8), addresses, constants)

        return spectral_waves


def plan(task: Task[Step]) -> Plan:
    step, body = task.problem, task.problem.signature.body
    blocks = step.places if body.block else -(-step.places // _WARPS)
    buffers = tuple(map(Buffer, range(len(task.inputs))))
    constants = step.places, *step.constants
    launch = Launch(WaveKernel(step.signature), blocks, buffers, constants, as_tuple=True)
    return gpu_plan(task.device, body.algorithm, [launch])
