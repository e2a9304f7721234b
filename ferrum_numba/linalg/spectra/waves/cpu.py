"""A wave on the CPU is a thread's vector."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, each, repeating
from ferrum_numba.jit.control import Condition, loop, minimum, when
from ferrum_numba.jit.native import compare_exchange, fetch_add
from ferrum_numba.jit.values import Value, constant, vector
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave
from ferrum_numba.linalg.spectra.waves.steps import Signature, Step

_CALLS_PER_THREAD = 16
_POLLS, _BYTES_PER_POLL = 2000, 256  # a poll takes some 20 nanoseconds


class _Vector(Wave):
    on_gpu = False

    def __init__(self, width: int) -> None:
        self.width, self.lane = width, simd.constants(range(width), np.int32)

    def total(self, bundle: Any) -> Any:
        return each(simd.folded, bundle)

    def any(self, condition: Value) -> Value:
        return simd.any_lane(condition)

    def phases(
        self, counters: Array, count: Value, crew: Value, nbytes: Value, body: Callable[..., None]
    ) -> None:
        """A thread draws a ticket only when its part can start, and so is free to leave.

        It does once it has waited longer than a part should take: the thread that it waits for has
        then lost its core, perhaps to this one, and will go on alone.
        """
        drawn, done = counters.address_of(0), counters.address_of(1)
        nothing, parts = constant(0, np.int64), crew.astype(np.int64)
        patience, polls = _POLLS + nbytes // (parts * _BYTES_PER_POLL), Carried(nothing)
        with repeating() as stop_if:
            ticket = fetch_add(drawn, nothing)
            stop_if((ticket >= count * parts) | (polls.get() > patience))
            phase = ticket // parts
            polls.set(polls.get() + 1)

            def take() -> None:
                body(phase.astype(np.int32), (ticket - phase * parts).astype(np.int32), crew)
                fetch_add(done, nothing + 1)
                polls.set(nothing)

            when(
                fetch_add(done, nothing) >= phase * parts,
                lambda: when(compare_exchange(drawn, ticket, ticket + 1) == ticket, take),
            )

    def load(self, address: Value, dtype: DType) -> Any:
        found = [simd.load_elements(address.lane(i), dtype) for i in range(address.lanes)]
        return found[0] if address.lanes == 1 else each(lambda *lanes: vector(lanes), *found)

    def store(self, address: Value, dtype: DType, number: Any, mask: Condition = True) -> None:
        for i in range(address.lanes):

            def store(i: int = i) -> None:
                simd.store_elements(address.lane(i), dtype, each(lambda x: x.lane(i), number))

            when(mask.lane(i) if isinstance(mask, Value) else mask, store)

    def load_run(self, array: Array, start: Value, stop: Value | None) -> Any:
        if not array.is_dense:
            return super().load_run(array, start, stop)
        if stop is None:
            return simd.load_elements(array.address_of(start), array.dtype, self.width)
        return simd.load_run(array.address_of(start), array.dtype, self.width, stop - start)

    def store_run(self, array: Array, start: Value, number: Any, stop: Value | None) -> None:
        if not array.is_dense:
            super().store_run(array, start, number, stop)
        elif stop is None:
            simd.store_elements(array.address_of(start), array.dtype, number)
        else:
            simd.store_run(array.address_of(start), array.dtype, number, stop - start)


@dataclass(frozen=True)
class WaveKernel(Kernel):
    """A call takes `count` places from `first` on."""

    signature: Signature

    @property
    def Arguments(self) -> Any:
        words = [f"word_{i}" for i in range(self.signature.words)]
        return namedtuple("Arguments", ["first", "count", "places", *words])

    def emit(self, given: Any) -> None:
        first, count, places, *words = given
        for position in loop(first, minimum(first + count, places), rolled=True):
            self.signature.run(_Vector(self.signature.lanes), words, position)


def plan(task: Task[Step]) -> Plan:
    step, arrays = task.problem, len(task.inputs)
    count = -(-step.places // (step.threads * _CALLS_PER_THREAD if step.threads > 1 else 1))
    counter = Counter(-(-step.places // count))
    addresses = [Linear.of(Slot(position)) for position in range(arrays)]
    kernel = WaveKernel(step.signature)
    call = kernel(Linear.of(counter) * count, count, step.places, *addresses, *step.constants)
    stage = Stage((counter,), (call,), step.threads)
    return cpu_plan(step.signature.body.algorithm, [[stage]], arrays + 1)
