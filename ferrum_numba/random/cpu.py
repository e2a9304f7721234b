"""Drawing on the CPU, with a block of words in each lane."""

from __future__ import annotations

from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from typing import Any

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import when
from ferrum_numba.jit.values import Value, shuffle
from ferrum_numba.random.drawing import OPERANDS, SLOTS, Draw, Method, Sizes, cut, each_turn

_WORK_PER_THREAD = 4 << 20  # instructions, were they scalar; this much outlasts waking a thread
_PHILOX_TURNS = 256
_FEWEST_RECURRENCE_TURNS, _MOST_RECURRENCE_GROUPS = 1024, 64  # each group starts with two jumps


@dataclass(frozen=True)
class DrawKernel(Kernel):
    method: Method

    Arguments = namedtuple("Arguments", (*OPERANDS, "target", "group", *Sizes._fields))  # type: ignore[misc]

    @property
    def lanes(self) -> int:
        """Several vectors of 64-bit words, since each round waits for the one before."""
        return vector_bytes() // (4 if self.method.recurrence else 2)

    def emit(self, given: Any) -> None:
        sizes, lanes = Sizes(*given[-len(Sizes._fields) :]), self.lanes
        dtype, each = self.method.distribution.dtype, self.method.distribution.per_block

        def store(position: Value, numbers: Value) -> None:
            address, left = given.target + position * dtype.itemsize, sizes.elements - position
            when(left > 0, partial(simd.store_run, address, dtype, numbers, left))

        operands, members = given[: len(OPERANDS)], simd.lane_numbers(lanes)
        for at, numbers in each_turn(self.method, operands, sizes, given.group, members, lanes):
            order = [i % each * lanes + i // each for i in range(each * lanes)]
            in_order = shuffle(order, simd.joined(numbers))
            if self.method.recurrence is None:
                store(at.lane(0), in_order)
                continue
            for lane in range(lanes):
                store(at.lane(lane), shuffle(range(lane * each, (lane + 1) * each), in_order))


def plan(task: Task[Draw]) -> Plan:
    draw, kernel = task.problem, DrawKernel(task.problem.method)
    turns = _PHILOX_TURNS
    if draw.method.recurrence is not None:
        needed = -(-draw.blocks // kernel.lanes)
        groups = max(1, min(needed // _FEWEST_RECURRENCE_TURNS, _MOST_RECURRENCE_GROUPS))
        turns = -(-needed // groups) + 3 & ~3 | 4  # so that the lanes' runs fall in different sets
    groups, sizes = cut(draw, kernel.lanes, turns)
    counter = Counter(groups)
    slots = [Linear.of(Slot(position)) for position in SLOTS]
    numbers = [Linear.of(size) if isinstance(size, Table) else size for size in sizes]
    work = draw.size * draw.method.distribution.cost
    threads = max(1, min(thread_count(), groups, work // _WORK_PER_THREAD))
    stage = Stage((counter,), (kernel(*slots, Linear.of(counter), *numbers),), threads)
    return cpu_plan("a block in each lane", [[stage]], SLOTS.stop)
