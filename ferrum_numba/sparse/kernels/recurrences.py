"""Solving for unknowns that each depend on earlier ones: substitution, levels and factorization.

The CPU takes them in turn. On the GPU all start as `unset`, and warps take them from a counter in
an order in which each follows what it needs, so a warp waits only for warps that are running. An
unknown is its own flag, which spares the fences that a flag beside it would need.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx_sync
from ferrum_numba.backends.cuda.collectives import shuffle, warp_reduce
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.bundles import Carried, repeating
from ferrum_numba.jit.control import Condition, both, loop, minimum, when, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import member_of, read, read_index, write
from ferrum_numba.sparse.kernels.routines import THREADS, Pass, Routine, Work

Fetch = Callable[[Value, Condition], Value]  # the unknown at a position if it is wanted, else zero

_INT64 = np.dtype(np.int64)
_LEVELS_AHEAD = 4  # more warps than can hold these would only slow the others by polling
_BLOCKS_PER_SM = 4


class Equation(NamedTuple):
    """The unknown is `finish(total, fetch)`, from the total of each `term(i, fetch)`."""

    terms: Value
    term: Callable[[Value, Fetch], Value]
    finish: Callable[[Value, Fetch], Value]


@dataclass(frozen=True)
class Recurrence:
    """Its unknowns have `width` columns, which do not depend on each other."""

    dtype: DType
    index: DType

    def combine(self, a: Value, b: Value) -> Value:
        return a + b

    def equation(self, given: Any, unknown: Value, column: Any, width: Any) -> Equation:
        raise NotImplementedError


def _in_natural_order(given: Any, turn: Value) -> Value:
    return select(given.backward > 0, given.unknowns - 1 - turn, turn)


@dataclass(frozen=True)
class InTurn(Routine):
    """On the CPU: the only item is the whole."""

    recurrence: Recurrence
    one_column: bool

    def emit(self, item: Value, given: Any) -> None:
        recurrence, width = self.recurrence, 1 if self.one_column else given.width

        def fetch(position: Value, wanted: Condition) -> Value:
            return read(given.out, position, recurrence.dtype, wanted)

        for turn in loop(0, given.unknowns):
            unknown = _in_natural_order(given, turn)
            for column in loop(0, width):
                count, term, finish = recurrence.equation(given, unknown, column, width)
                total = Variable(constant(0, recurrence.dtype))
                for i in loop(0, count, rolled=True):
                    total.set(recurrence.combine(total.get(), term(i, fetch)))
                write(given.out, unknown * width + column, finish(total.get(), fetch))


def _bits(value: Value) -> Value:
    return value.view(f"i{value.dtype.itemsize}")


@dataclass(frozen=True)
class Unset(Routine):
    """Sets every bit of the unknowns, and clears the counter."""

    word: DType

    def emit(self, item: Value, given: Any) -> None:
        write(given.out, item, constant(-1, self.word))
        write(given.scratch, 0, constant(0, _INT64), item == 0)


class _Polling:
    """A `Fetch` that notes whether all that it was asked for had `arrived`."""

    def __init__(self, unknowns: Value, dtype: DType, active: Condition = True) -> None:
        self.unknowns, self.dtype, self.active = unknowns, dtype, active
        self.arrived = active

    def __call__(self, position: Value, wanted: Condition) -> Value:
        address = self.unknowns + position * self.dtype.itemsize
        (value,) = ptx_sync.load_volatile(address, 0, self.dtype, 1, both(self.active, wanted))
        self.arrived = both(self.arrived, _bits(value) != -1)
        return value


@dataclass(frozen=True)
class AsReady(Routine):
    """An item is a warp, in which `members` threads share an unknown: one, or all of them.

    No thread spins alone. The warp goes round one loop, in which each does what it can, since a
    thread may be waiting for another of the same warp.
    """

    recurrence: Recurrence
    one_column: bool
    members: int

    @property
    def team(self) -> int:
        return WARP

    def emit(self, item: Value, given: Any) -> None:
        lane, width = member_of(WARP), 1 if self.one_column else given.width
        together, turns = constant(WARP // self.members, _INT64), given.unknowns * width
        with repeating() as stop_if:
            first = shuffle("idx", ptx_sync.atomic("add", given.scratch, 0, together, lane == 0), 0)
            stop_if(first >= turns)
            own = first + lane if self.members == 1 else first
            turn, column = minimum(own, turns - 1), 0
            if not self.one_column:
                turn, column = turn // width, turn % width
            listed = read_index(given.order, turn, self.recurrence.index, given.listed > 0)
            unknown = select(given.listed > 0, listed, _in_natural_order(given, turn))
            equation = self.recurrence.equation(given, unknown, column, width)
            self._solve(given.out, equation, unknown * width + column, own < turns)

    def _solve(self, unknowns: Value, equation: Equation, place: Value, exists: Value) -> None:
        dtype, combine, member = (
            self.recurrence.dtype,
            self.recurrence.combine,
            member_of(self.members),
        )
        state, pending = (
            Carried((constant(0, _INT64) + member, constant(0, dtype))),
            Variable(exists),
        )

        def take_a_term() -> None:
            (i, total), fetch = state.get(), _Polling(unknowns, dtype)
            more = combine(total, equation.term(i, fetch))
            state.set(
                (where(fetch.arrived, i + self.members, i), where(fetch.arrived, more, total))
            )

        def has_terms() -> Value:
            return pending.get() & (state.get()[0] < equation.terms)

        def finish() -> None:
            total, fetch = state.get()[1], _Polling(unknowns, dtype, member == 0)
            total = warp_reduce(total, combine) if self.members > 1 else total
            result = _bits(equation.finish(total, fetch))
            result = select(result == -1, np.iinfo(result.dtype).max, result)  # another NaN
            ptx_sync.store_volatile(unknowns + place * dtype.itemsize, 0, [result], fetch.arrived)
            stored = constant(True, np.bool_) & fetch.arrived
            pending.set(~shuffle("idx", stored, 0) if self.members > 1 else ~stored)

        with repeating() as stop_if:
            when(has_terms(), take_a_term)
            waiting = ptx_sync.ballot(has_terms()) != 0 if self.members > 1 else has_terms()
            when(pending.get() & ~waiting, finish)
            stop_if(ptx_sync.ballot(pending.get()) == 0)


class Pace(NamedTuple):
    """For the GPU: how many `levels` there are, if an order lists them, and a team's size."""

    backward: bool
    levels: int = 0
    members: int = 1


def solving(recurrence: Recurrence, shape: tuple[int, ...], pace: Pace, device: Any) -> Work:
    """The operation has an input "order", which is read only if the `pace` has levels."""
    dtype, unknowns, width = recurrence.dtype, shape[0], shape[1] if len(shape) > 1 else 1
    numbers = {"unknowns": unknowns, "width": width, "backward": int(pace.backward)}
    if device.type != "cuda":
        return Work(shape, dtype, "in turn", [Pass(InTurn(recurrence, width == 1), 1, numbers)])
    warps = -(-unknowns * width * pace.members // WARP)
    useful = -(-warps * _LEVELS_AHEAD // pace.levels) if pace.levels else warps
    warps = min(warps, useful, _BLOCKS_PER_SM * device.limits.sm_count * THREADS // WARP)
    passes = [
        Pass(Unset(np.dtype(f"i{dtype.itemsize}")), unknowns * width, {}),
        Pass(
            AsReady(recurrence, width == 1, pace.members), warps, numbers | {"listed": pace.levels}
        ),
    ]
    return Work(shape, dtype, "as dependencies arrive", passes, _INT64.itemsize)
