"""Drawing on a GPU, with a block of words in each thread.

Within its group a block is counted in 32 bits, as instructions are what limits these kernels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.random.distributions import Distribution, Numbers
from ferrum_numba.random.drawing import SLOTS, Draw, Method, Run, Sizes, cut
from ferrum_numba.random.philox import philox, plus
from ferrum_numba.random.words import LOW_HALF, WORDS_PER_BLOCK, low_word

_THREADS = 256
_BLOCK_BYTES = 4 * WORDS_PER_BLOCK
_PHILOX_GROUPS_PER_SM, _MOST_PHILOX_TURNS = 8, 16  # the turns share the ten rounds' keys
_RECURRENCE_GROUPS_PER_SM = 2  # few, as a thread starts with two jumps
_MOST_RECURRENCE_TURNS = 1 << 16
_TOGETHER = 4  # Philox's turns that share a loop's constants and its counting
_TILE = 8  # a recurrence's blocks that are written side by side


class _Group(NamedTuple):
    """The part of the result that a block of threads writes."""

    distribution: Distribution
    parameters: tuple[Value, Value]
    target: Value
    elements: Value
    alignment: int

    def numbers(self, words: Numbers) -> Numbers:
        return self.distribution.numbers([w.astype(np.uint64) for w in words], *self.parameters)

    def address(self, block: Value) -> Value:
        return self.target + block.view(np.uint32).astype(np.int64) * self.distribution.block_bytes

    def store_whole(self, address: Value, offset: int, numbers: Numbers) -> None:
        store_elements(address, offset, self.distribution.dtype, numbers, self.alignment)

    def store(self, block: Value, numbers: Numbers) -> None:
        dtype, address = self.distribution.dtype, self.address(block)
        left = self.elements - block * len(numbers)

        def those_that_fit() -> None:
            alignment = min(self.alignment, dtype.itemsize)
            for i, number in enumerate(numbers[:-1]):
                store_elements(address, i * dtype.itemsize, dtype, [number], alignment, left > i)

        branch(left >= len(numbers), partial(self.store_whole, address, 0, numbers), those_that_fit)


def _fill_by_philox(group: _Group, key: Value, low: Value, high: Value, turns: Value) -> None:
    thread, blocks, per_block = ptx.thread_index(), turns * _THREADS, group.distribution.per_block

    def plainly() -> None:
        """Three words of the counter are constant, and so is what the first rounds make of them."""
        for block in loop(thread, blocks, _TOGETHER * _THREADS, rolled=True):
            later = range(0, _TOGETHER * _THREADS, _THREADS)
            counters = (low & ~LOW_HALF | low_word(low) + block.view(np.uint32) + i for i in later)
            drawn = [group.numbers(philox(key, counter, high)) for counter in counters]
            for i, numbers in zip(later, drawn, strict=True):
                group.store_whole(group.address(block), i * group.distribution.block_bytes, numbers)

    def with_care() -> None:
        for block in loop(thread, (group.elements - 1) // per_block + 1, _THREADS, rolled=True):
            group.store(block, group.numbers(philox(key, *plus(low, high, block.astype(np.int64)))))

    is_whole = (group.elements == blocks * per_block) & (turns & _TOGETHER - 1 == 0)
    branch(is_whole & (low_word(~low) >= blocks.view(np.uint32)), plainly, with_care)


def _fill_by_recurrence(group: _Group, run: Run, turns: Value) -> None:
    """Threads' runs lie far apart, so a warp trades words until its stores fill cache lines."""
    thread, pitch = ptx.thread_index(), (_TILE + 1) * _BLOCK_BYTES
    rows = ptx.shared_address(static_shared(_THREADS * pitch))
    top, column = (thread & -WARP) + (thread & WARP - 1) // _TILE, thread & _TILE - 1
    for turn in loop(0, turns, _TILE, rolled=True):
        for place in range(_TILE):
            ptx.store_shared(rows + thread * pitch, place * _BLOCK_BYTES, run.block())
        ptx.warp_barrier()
        for down in loop(0, constant(WARP, np.int32), WARP // _TILE, rolled=True):
            address = rows + (top + down) * pitch + column * _BLOCK_BYTES
            words = ptx.load_shared(address, 0, np.uint32, WORDS_PER_BLOCK)
            group.store((top + down) * turns + turn + column, group.numbers(words))
        ptx.warp_barrier()


@dataclass(frozen=True)
class DrawKernel:
    method: Method
    alignment: int
    follows: bool

    @property
    def resources(self) -> Resources:
        resident = 2 if self.method.distribution.dtype == np.float64 else 4
        return Resources(_THREADS, blocks_per_sm=resident, follows=self.follows)

    def _emit(self, operands: Any, sizes: Sizes) -> None:
        follow_earlier_launches(self.follows)
        *state, a, b = (bits.view(np.uint64) for bits in operands[:-1])
        index = ptx.block_index().astype(np.int64)
        first, distribution = index * _THREADS * sizes.turns, self.method.distribution
        skipped = first * distribution.per_block
        elements = minimum(
            sizes.elements - skipped, sizes.turns * _THREADS * distribution.per_block
        )
        target = operands[-1] + skipped * distribution.dtype.itemsize
        group = _Group(distribution, (a, b), target, elements.astype(np.int32), self.alignment)
        turns = sizes.turns.astype(np.int32)
        if self.method.recurrence is None:
            return _fill_by_philox(group, state[0], *plus(state[1], state[2], first), turns)
        run = Run(self.method.recurrence, state, sizes, index, ptx.thread_index().astype(np.int64))
        _fill_by_recurrence(group, run, turns)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def draw(operands: Any, sizes: Any) -> None:
            self._emit(operands, sizes)

        @cuda_jit
        def draw_numbers(operands: tuple[int, ...], sizes: Sizes) -> None:
            """A thread turns a block of words into numbers at each turn, and only writes."""
            draw(operands, sizes)

        return draw_numbers


def plan(task: Task[Draw]) -> Plan:
    assert isinstance(task.device, Device)
    draw, limits = task.problem, task.device.limits
    each_sm = -(-draw.blocks // (_THREADS * limits.sm_count))
    if draw.method.recurrence is None:
        turns = max(1, min(each_sm // _PHILOX_GROUPS_PER_SM, _MOST_PHILOX_TURNS))
        turns = turns & -_TOGETHER or turns
    else:
        tiles = -(-each_sm // (_RECURRENCE_GROUPS_PER_SM * _TILE))
        turns = min(tiles * _TILE, _MOST_RECURRENCE_TURNS)
    groups, sizes = cut(draw, _THREADS, turns)
    alignment = math.gcd(task.result.alignment, draw.method.distribution.block_bytes)
    kernel = DrawKernel(draw.method, alignment, limits.architecture >= 90)
    launch = Launch(kernel, groups, tuple(map(Buffer, SLOTS)), sizes, as_tuple=True)
    return gpu_plan(task.device, "a block in each thread", [launch])
