"""Restarted GMRES, with modified Gram-Schmidt and Givens rotations on the device.

`column` counts the finished columns of the Hessenberg matrix, and `row` walks down the next. Each
entry is rotated as soon as it is known, so only the triangle is stored.
"""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.functions import copysign, hypot
from ferrum_numba.jit.values import Value
from ferrum_numba.sparse.krylov.steps import Scalars, Step
from ferrum_numba.sparse.krylov.system import CONVERGED, Action, System, absolute, sqrt

_COSINE, _SINE, _RIGHT_SIDE, _TRIANGLE = range(4)  # what is stored for each column


def _start_of(column: Any) -> Any:
    return column * _TRIANGLE + (column * (column + 1) >> 1)


def _places(s: Scalars) -> tuple[Value, Value]:
    return s.row.astype(np.int64), s.column.astype(np.int64)


@dataclass(frozen=True)
class Begin(Step):
    vectors, sums = "w", 1

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        return [v.w * v.w]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        s.set(rest=sqrt(sums[0]), scale=1 / sqrt(sums[0]), column=0)


@dataclass(frozen=True)
class Normalize(Step):
    vectors = "unit w"

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.unit = v.w * s.scale
        return []


@dataclass(frozen=True)
class FirstEntry(Step):
    vectors, sums = "w unit", 2

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        return [v.w * v.w, v.w * v.unit]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        s.set(norm=sqrt(sums[0]), coefficient=sums[1], pending=sums[1], row=0)


@dataclass(frozen=True)
class NextEntry(Step):
    """Takes out the part along one unit vector, and measures that along the next."""

    vectors, sums = "w earlier unit", 1

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.w = v.w - s.coefficient * v.earlier
        return [v.w * v.unit]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        (row, column), (entry,) = _places(s), sums
        cosine, sine = s[_start_of(row) + _COSINE], s[_start_of(row) + _SINE]
        s[_start_of(column) + _TRIANGLE + row] = cosine * s.pending + sine * entry
        s.set(coefficient=entry, pending=cosine * entry - sine * s.pending, row=row + 1)


@dataclass(frozen=True)
class LastEntry(Step):
    """Also leaves the last unknown of the triangle as the `coefficient`, for `Combine`."""

    vectors, sums = "w earlier", 1

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.w = v.w - s.coefficient * v.earlier
        return [v.w * v.w]

    def conclude(self, s: Scalars, *sums: Any) -> None:
        column, length = _places(s)[1], sqrt(sums[0])
        is_exact = length <= float(np.finfo(length.dtype).eps) * s.norm
        entry, start = where(is_exact, 0.0, length), _start_of(column)
        pivot = copysign(hypot(s.pending, entry), s.pending)
        cosine = where(is_exact, 1.0, s.pending / pivot)
        sine = where(is_exact, 0.0, entry / pivot)
        s[start + _COSINE], s[start + _SINE], s[start + _RIGHT_SIDE] = cosine, sine, cosine * s.rest
        s[start + _TRIANGLE + column] = pivot
        rest, unknown = -sine * s.rest, where(pivot == 0, 0.0, cosine * s.rest / pivot)
        s.set(rest=rest, scale=1 / length, coefficient=unknown, row=column, column=column + 1)
        s.set(
            is_exact=is_exact,
            status=where(is_exact | (absolute(rest) <= s.tolerance), CONVERGED, 0),
        )


@dataclass(frozen=True)
class Combine(Step):
    """Adds a unit vector's share of the correction, and substitutes back for the one before it."""

    vectors = "w unit"

    def apply(self, s: Scalars, v: Any) -> Sequence[Value]:
        v.w = v.w + s.coefficient * v.unit
        return []

    def conclude(self, s: Scalars, *sums: Any) -> None:
        row = _places(s)[0]
        for above in loop(0, row, rolled=True):
            place = _start_of(above) + _RIGHT_SIDE
            s[place] = s[place] - s.coefficient * s[_start_of(row) + _TRIANGLE + above]

        def solve_for_the_next() -> None:
            start = _start_of(row - 1)
            side, pivot = s[start + _RIGHT_SIDE], s[start + _TRIANGLE + row - 1]
            s.set(coefficient=where(side == 0, 0.0, side / pivot), row=row - 1)

        when(row > 0, solve_for_the_next)


class _Cycle:
    """The work between two restarts."""

    def __init__(self, system: System, restart: int) -> None:
        self._system, self._restart = system, restart
        self._w, *self._units = system.vectors(1 + restart)
        self._step = functools.cache(self._bind)
        self._product = functools.cache(self._bind_product)
        self._precondition = system.preconditioner(system.r, self._w)
        self._finish_product = system.preconditioner(system.work, self._w)

    def _bind(self, step: type[Step], *units: int) -> Action:
        vectors = self._w, *(self._units[i] for i in units)
        return self._system.step(step(), *vectors[:: -1 if step is Normalize else 1])

    def _bind_product(self, column: int) -> list[Action]:
        system, unit = self._system, self._units[column]
        if system.is_preconditioned:
            return [system.operator(unit, system.work), self._finish_product]
        return [system.operator(unit, self._w)]

    def norm_after_preconditioning(self, vector: Any) -> float:
        self._system.preconditioner(vector, self._w)()
        self._step(Begin)()
        return self._system.look().rest

    def run(self, tolerance: float, most: int, report: Callable[[float], Any] | None) -> Any:
        """Improves `x` by at most so many columns, and gives the scalars after the last."""
        system, step = self._system, self._step
        system.set(tolerance=tolerance)
        self._precondition()
        step(Begin)()
        for column in system.turns(min(self._restart, most), report is not None):
            step(Normalize, column)()
            for action in self._product(column):
                action()
            step(FirstEntry, 0)()
            for row in range(column):
                step(NextEntry, row, row + 1)()
            step(LastEntry, column)()
            if report is not None:
                report(abs(system.look().rest) / system.b_norm)
        reached = system.look()
        system.set(status=0)
        self._w.fill(0)
        for column in reversed(range(int(reached.column))):
            step(Combine, column)()
        system.x += self._w
        return reached


def _callback_type(callback: Any, callback_type: str | None) -> str | None:
    if callback is not None and callback_type is None:
        warnings.warn(
            "gmres was given a callback but no callback_type; pass 'pr_norm', 'x' or 'legacy'",
            DeprecationWarning,
            stacklevel=3,
        )
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"callback_type is {callback_type!r}; use 'x', 'pr_norm' or 'legacy'")
    return None if callback is None else callback_type or "legacy"


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    callback_type: str | None = None,
) -> tuple[Any, int]:
    """As `cg`, for any square `A`, restarting every `restart` (20) iterations. `M` is on the left.

    `maxiter` counts restarts. The callback gets `x` at each restart if `callback_type` is "x", and
    the relative preconditioned residual at each iteration if it is "pr_norm". "legacy" is the same,
    but `maxiter` then counts iterations.
    """
    reporting = _callback_type(callback, callback_type)
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if (restart := 20 if restart is None else operator.index(restart)) < 1:
        raise ValueError(f"restart is {restart}; it must be at least 1")
    restart = min(restart, system.size)
    if not system.begin(_start_of(restart)):
        return system.result(0)
    cycle, eps, wanted = (
        _Cycle(system, restart),
        float(np.finfo(system.dtype).eps),
        system.tolerance,
    )
    # The cycles see only the preconditioned residual, so their goal follows how the true one fares.
    goal, caution = cycle.norm_after_preconditioning(system.b) * min(1, wanted / system.b_norm), 1.0
    left = system.maxiter * (1 if reporting == "legacy" else restart)
    for _ in range(system.maxiter):
        reached = cycle.run(goal, left, None if reporting == "x" else callback)
        norm, estimate, left = system.residual(), abs(reached.rest), left - int(reached.column)
        if reporting == "x":
            callback(system.handed_out(system.x))
        is_lost = callback is None and math.isnan(estimate)  # x is all NaN, and would stay so
        if norm <= wanted or reached.is_exact or not left or is_lost:
            break
        caution = max(eps, caution / 4) if estimate <= goal else min(1.0, 1.5 * caution)
        goal = estimate * min(caution, wanted / norm)
    return system.result(0 if norm <= wanted else system.maxiter)
