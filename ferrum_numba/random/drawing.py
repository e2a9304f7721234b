"""The operation that fills a contiguous array from a stream, and what its kernels share.

The result is cut into groups, each of a number of members (threads or lanes) that make one block of
words a turn. Philox's members take neighbouring blocks. Those of a recurrence jump to where their
own run of blocks starts, so the words are the serial generator's however the work is cut.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import Operation, Table
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.values import Value
from ferrum_numba.random.distributions import Distribution, Numbers
from ferrum_numba.random.recurrences import STATE_WORDS, Recurrence, jump_table
from ferrum_numba.random.words import WORDS_PER_BLOCK, low_word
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
        return -(-self.size // self.method.distribution.per_block)


def _check(*arguments: Any) -> Draw:
    recurrence, distribution, shape = arguments[-3:]
    return Draw(Method(recurrence, distribution), shape)


# An empty array comes first, for its device and its kind, and the result follows the operands.
DRAW = Operation("random", _check, ("like", *OPERANDS), scalars=True)
SLOTS = range(1, len(OPERANDS) + 2)
registry.implement(DRAW, cpu="ferrum_numba.random.cpu:plan", cuda="ferrum_numba.random.cuda:plan")


def fill_new(like: Any, options: dispatch.Options, *operands: int) -> Any:
    """`DRAW` into a new Tensor. Its operands are all alike, so they need not be described."""
    prepared = plan_cache.get(key := (DRAW, options, like.device))
    if prepared is None:
        word = dispatch.Operand.of(np.uint64(0), scalars=True)
        described = dispatch.Operand.of(like), *[word] * len(OPERANDS)
        plan_cache.add(key, prepared := dispatch.prepare(DRAW, options, described, ()))
    prepared.recently_used = True
    return prepared.into_new(like, like, 0, *operands)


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


class Run:
    """A member's part of a recurrence's stream."""

    def __init__(
        self, recurrence: Recurrence, packed: Numbers, sizes: Sizes, group: Value, member: Value
    ) -> None:
        words = (low_word(word) for pair in packed for word in (pair, pair >> 32))
        self._recurrence = recurrence
        self._state = Carried(tuple(word.broadcast(member.lanes) for word in words))
        tables = (sizes.group_jumps, group), (sizes.member_jumps, member)
        rows = [table + row * STATE_WORDS * _WORD.itemsize for table, row in tables]
        for level in loop(0, 2, rolled=True):
            row = where(level == 0, *rows)
            fetched = (fetch(row + 4 * i, _WORD, 4, row != 0) for i in range(STATE_WORDS))
            jump = [low_word(word.astype(np.uint64)) for word in fetched]
            self._state.set(tuple(recurrence.jumped(self._state.get(), jump)))

    def block(self) -> Numbers:
        following, words = self._recurrence.block(self._state.get())
        self._state.set(tuple(following))
        return words
