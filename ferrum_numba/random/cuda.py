"""Drawing on a GPU, with a block of words in each thread."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value
from ferrum_numba.random.distributions import Numbers
from ferrum_numba.random.drawing import SLOTS, Draw, Method, Sizes, cut, each_turn

_THREADS = 256
_PHILOX_BLOCKS_PER_SM, _MOST_PHILOX_TURNS = 8, 16  # the turns share the ten rounds' keys
_RECURRENCE_BLOCKS_PER_SM, _FEWEST_RECURRENCE_TURNS = 2, 16  # a thread starts with two jumps


@dataclass(frozen=True)
class DrawKernel:
    method: Method
    alignment: int

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS)

    def _store(self, address: Value, numbers: Numbers, left: Value) -> None:
        dtype = self.method.distribution.dtype

        def those_that_fit() -> None:
            alignment = min(self.alignment, dtype.itemsize)
            for i, number in enumerate(numbers[:-1]):
                store_elements(address, i * dtype.itemsize, dtype, [number], alignment, left > i)

        whole = partial(store_elements, address, 0, dtype, numbers, self.alignment)
        branch(left >= len(numbers), whole, those_that_fit)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def draw(words: Any, sizes: Any) -> None:
            *operands, target = words
            group, member = (n.astype(np.int64) for n in (ptx.block_index(), ptx.thread_index()))
            for at, numbers in each_turn(self.method, operands, sizes, group, member, _THREADS):
                address = target + at * self.method.distribution.dtype.itemsize
                self._store(address, numbers, sizes.elements - at)

        @cuda_jit
        def draw_numbers(words: tuple[int, ...], sizes: Sizes) -> None:
            """A thread turns a block of words into numbers at each turn, and reads nothing."""
            draw(words, sizes)

        return draw_numbers


def plan(task: Task[Draw]) -> Plan:
    assert isinstance(task.device, Device)
    draw, distribution = task.problem, task.problem.method.distribution
    needed = -(-draw.blocks // _THREADS)
    each_sm = -(-needed // task.device.limits.sm_count)
    if draw.method.recurrence is None:
        turns = max(1, min(each_sm // _PHILOX_BLOCKS_PER_SM, _MOST_PHILOX_TURNS))
    else:
        turns = max(-(-each_sm // _RECURRENCE_BLOCKS_PER_SM), min(needed, _FEWEST_RECURRENCE_TURNS))
    blocks, sizes = cut(draw, _THREADS, turns)
    alignment = math.gcd(task.result.alignment, distribution.per_block * draw.dtype.itemsize)
    buffers = tuple(map(Buffer, SLOTS))
    launch = Launch(DrawKernel(draw.method, alignment), blocks, buffers, sizes, as_tuple=True)
    return gpu_plan(task.device, "a block in each thread", [launch])
