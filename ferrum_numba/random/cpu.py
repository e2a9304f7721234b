"""Drawing on the CPU, with a block of words in each lane."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value, shuffle
from ferrum_numba.random.distributions import Numbers
from ferrum_numba.random.drawing import OPERANDS, SLOTS, Draw, Method, Run, Sizes, cut
from ferrum_numba.random.philox import philox, plus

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

    def _blocks(self, state: Numbers, sizes: Sizes, group: Value) -> Iterator[tuple[Value, Any]]:
        """Each lane's block and its words, turn by turn. Some may lie beyond the result."""
        lanes, members = self.lanes, simd.lane_numbers(self.lanes)
        first, per_block = group * lanes * sizes.turns, self.method.distribution.per_block
        if self.method.recurrence is not None:
            run = Run(self.method.recurrence, state, sizes, group, members)
            for turn in loop(0, sizes.turns, rolled=True):
                yield first + members * sizes.turns + turn, run.block()
            return
        key, low, high = state
        left = (sizes.elements - first * per_block - 1) // (lanes * per_block) + 1
        for turn in loop(0, minimum(sizes.turns, left), rolled=True):
            block = members + (first + turn * lanes)
            yield block, philox(key, *plus(low, high, block))

    def emit(self, given: Any) -> None:
        sizes, lanes = Sizes(*given[-len(Sizes._fields) :]), self.lanes
        dtype, each = self.method.distribution.dtype, self.method.distribution.per_block

        def store(position: Value, numbers: Value) -> None:
            address, left = given.target + position * dtype.itemsize, sizes.elements - position
            when(left > 0, partial(simd.store_run, address, dtype, numbers, left))

        *state, a, b = (bits.view(np.uint64) for bits in given[: len(OPERANDS)])
        for block, words in self._blocks(state, sizes, given.group):
            at, numbers = block * each, self.method.distribution.numbers(words, a, b)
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
    threads = min(threads_for(work, _WORK_PER_THREAD), max(groups, 1))
    stage = Stage((counter,), (kernel(*slots, Linear.of(counter), *numbers),), threads)
    return cpu_plan("a block in each lane", [[stage]], SLOTS.stop)
