"""A wave on the CPU is a thread's vector."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.blas.sums import add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, each, repeating
from ferrum_numba.jit.control import Condition, loop, minimum, when, while_loop
from ferrum_numba.jit.native import fetch_add
from ferrum_numba.jit.values import Value, constant, shuffle, vector
from ferrum_numba.linalg.spectra.waves.staged import Array, Term, Wave
from ferrum_numba.linalg.spectra.waves.steps import Signature, Step

_CALLS_PER_THREAD = 16


def _across(value: Value) -> Value:
    while (half := value.lanes // 2) > 0:
        value = operator.add(*(shuffle(range(at, at + half), value) for at in (0, half)))
    return value


class _Vector(Wave):
    on_gpu = False

    def __init__(self, width: int) -> None:
        self.width, self.lane = width, simd.constants(range(width), np.int32)

    def _add_rest(self, total: Carried, start: Value, stop: Value, term: Term, most: int) -> None:
        for j in loop(start, stop, rolled=True):
            total.set(add(total.get(), term(j)))

    def total(self, bundle: Any) -> Any:
        return each(_across, bundle)

    def any(self, condition: Value) -> Value:
        return simd.any_lane(condition)

    def phases(self, counters: Array, count: Value, crew: Value, body: Callable[..., None]) -> None:
        def counted(counter: int, amount: int) -> Value:
            return fetch_add(counters.address_of(counter), constant(amount, "i8")).astype(np.int32)

        def wait_for(ticket: Callable[[], Value]) -> None:
            for _ in while_loop(lambda: minimum(ticket() // crew, count) * crew > counted(1, 0)):
                pass

        with repeating() as stop_if:
            # A thread that loses its core while it waits must not hold a ticket that others need.
            when(crew > 1, lambda: wait_for(lambda: counted(0, 0)))
            ticket = counted(0, 1)
            stop_if(ticket >= count * crew)
            wait_for(lambda: ticket)
            phase = ticket // crew
            body(phase, ticket - phase * crew, crew)
            counted(1, 1)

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
