"""The operation that fills a contiguous array from a stream, and its loop on both back ends.

The result is cut into groups, each of a number of members (threads or lanes) that make one block of
words a turn. Philox's members take neighbouring blocks. Those of a recurrence jump to where their
own run of blocks starts, so the words are the serial generator's however the work is cut.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Operation, Table
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value
from ferrum_numba.random.distributions import Distribution, Numbers
from ferrum_numba.random.philox import LOW_HALF, WORDS_PER_BLOCK, philox
from ferrum_numba.random.recurrences import STATE_WORDS, Recurrence, jump_table
from ferrum_numba.tensor.elementwise.numbers import fetch

OPERANDS = ("state_0", "state_1", "state_2", "first", "second")
_WORD = np.dtype(np.uint32)


@dataclass(frozen=True)
class Method:
    """What a kernel is specialised on. Without a recurrence, the words are Philox's."""

    recurrence: Recurrence | None
    distribution: Distribution


@dataclass(frozen=True)
class Draw:
    method: Method
    shape: tuple[int, ...]
    batch_axes: tuple[int, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.method.distribution.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def blocks(self) -> int:
        return self.method.distribution.blocks_for(self.size)


def _check(*arguments: Any) -> Draw:
    recurrence, distribution, shape = arguments[-3:]
    return Draw(Method(recurrence, distribution), shape)


# An empty array comes first, for its device and its kind, and the result follows the operands.
DRAW = Operation("random", _check, ("like", *OPERANDS), scalars=True)
SLOTS = range(1, len(OPERANDS) + 2)
registry.implement(DRAW, cpu="ferrum_numba.random.cpu:plan", cuda="ferrum_numba.random.cuda:plan")


class Sizes(NamedTuple):
    """The result's elements, a member's turns, and a recurrence's tables of jumps."""

    elements: Any
    turns: Any
    group_jumps: Any
    member_jumps: Any


def cut(draw: Draw, members: int, turns: int) -> tuple[int, Sizes]:
    """The number of groups, and the kernel's arguments."""
    groups = -(-draw.blocks // (members * turns))
    if (recurrence := draw.method.recurrence) is None:
        return groups, Sizes(draw.size, turns, 0, 0)
    steps = turns * WORDS_PER_BLOCK
    tables = (recurrence, steps * members, groups), (recurrence, steps, members)
    return groups, Sizes(draw.size, turns, *(Table(jump_table, each) for each in tables))


def _philox_blocks(
    state: Numbers, first: Value, member: Value, members: int, turns: Value
) -> Iterator[tuple[Value, Numbers]]:
    key, low, high = state
    for turn in loop(0, turns, rolled=True):
        block = member + (first + turn * members)
        counter = low + block.view(np.uint64)
        yield block, philox(key, counter, high + (counter < low).astype(np.uint64))


def _recurrence_blocks(
    recurrence: Recurrence, packed: Numbers, first: Value, rows: Numbers, turns: Value
) -> Iterator[tuple[Value, Numbers]]:
    words = (word for pair in packed for word in (pair & LOW_HALF, pair >> 32))
    state = [Variable(word.broadcast(first.lanes)) for word in words]

    def become(words: Sequence[Value]) -> None:
        for variable, word in zip(state, words, strict=True):
            variable.set(word)

    for level in loop(0, 2, rolled=True):
        row = where(level == 0, *rows)
        jump = [fetch(row + 4 * i, _WORD, 4, row != 0) for i in range(STATE_WORDS)]
        current = [variable.get() for variable in state]
        become(recurrence.jumped(current, [word.astype(np.uint64) for word in jump]))
    for turn in loop(0, turns, rolled=True):
        following, block = recurrence.block([variable.get() for variable in state])
        become(following)
        yield first + turn, block


def each_turn(
    method: Method, operands: Numbers, sizes: Sizes, group: Value, member: Value, members: int
) -> Iterator[tuple[Value, Numbers]]:
    """A run-time loop over a member's blocks: the position of the first number, and the numbers.

    Positions may lie beyond the end of the result.
    """
    *state, a, b = (bits.view(np.uint64) for bits in operands)
    first, per_block = group * members * sizes.turns, method.distribution.per_block
    if method.recurrence is None:
        left = (sizes.elements - first * per_block - 1) // (members * per_block) + 1
        blocks = _philox_blocks(state, first, member, members, minimum(sizes.turns, left))
    else:
        tables = (sizes.group_jumps, group), (sizes.member_jumps, member)
        rows = [table + row * STATE_WORDS * _WORD.itemsize for table, row in tables]
        start = first + member * sizes.turns
        blocks = _recurrence_blocks(method.recurrence, state, start, rows, sizes.turns)
    for block, words in blocks:
        yield block * per_block, method.distribution.numbers(words, a, b)
