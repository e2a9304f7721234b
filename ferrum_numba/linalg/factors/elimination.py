"""Gaussian elimination with partial pivoting within a tile, and what follows from it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import minimum, where
from ferrum_numba.jit.functions import FUNCTIONS, absolute, hypot
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.factors.registers import LuInRegisters, MaybeInRegisters
from ferrum_numba.linalg.numbers import conjugate, dividing_by, is_zero, like
from ferrum_numba.linalg.onchip import Algorithm, Team, Tile
from ferrum_numba.tensor.reductions import exponents
from ferrum_numba.tensor.reductions.exponents import Scaled


def _eliminate(team: Team, a: Tile, work: Tile, swapped: Callable[[Value, Value], None]) -> Value:
    """Whether a pivot was zero. `work` is a row, and `swapped(k, p)` hears of each exchange."""
    singular, one = Carried(team.constant(False, np.bool_)), team.constant(1, a.dtype)
    for k in team.steps(0, minimum(a.rows, a.columns)):
        (size, _), row = team.pivot(a, k, work, partial(swapped, k))
        singular.set(singular.get() | (size == 0))
        divide = dividing_by(where(size == 0, one, row[0, k]))
        for i in team.rows(k + 1, a.rows):
            a[i, k] = factor = divide(a[i, k])
            team.subtract_multiple(a.at(i, 0), factor, row, (k + 1, a.columns))
    return singular.get()


def _factor(team: Any, a: Tile, pivots: Tile, row: Tile, size: int, offset: Any = 0) -> Value:
    if not size:
        return _eliminate(team, a, row, lambda k, p: team.report(pivots.at(k, 0), p + offset))
    lu = LuInRegisters(team, a, size)
    lu.store(pivots, offset)
    return lu.is_singular()


def _substitute(
    team: Team, a: Tile, b: Tile, lower: bool, unit: bool, conjugated: bool = False
) -> None:
    """Members take columns of `b` if there are enough, since they then need not wait."""

    def entry(i: Value, j: Value) -> Any:
        return conjugate(a[i, j]) if conjugated else a[i, j]

    def factors(k: Value, j: Value, i: Value) -> tuple[Any, Any]:
        return entry(k, i), b[i, j]

    def rows() -> Iterator[Value]:
        return (step if lower else a.rows - 1 - step for step in team.steps(0, a.rows))

    def by_columns() -> None:
        for k in rows():
            known = (0, k) if lower else (k + 1, a.rows)
            for j in team.share(0, b.columns):
                x = team.less_products(b[k, j], known, partial(factors, k, j))
                b[k, j] = x if unit else dividing_by(entry(k, k))(x)

    def by_rows() -> None:
        for k in rows():
            if not unit:
                for j in team.share(0, b.columns):
                    b[k, j] = dividing_by(entry(k, k))(b[k, j])
                team.sync()
            for i in team.share(*((k + 1, a.rows) if lower else (0, k))):
                team.subtract_multiple(b.at(i, 0), entry(i, k), b.at(k, 0), (0, b.columns))
            team.sync()

    team.sync()
    branch(team.size == 1 or b.columns * 4 > a.rows, by_columns, by_rows)


@dataclass(frozen=True)
class Eliminate(MaybeInRegisters):
    """`offset` is added to the pivots, for a panel of a larger matrix."""

    tall = True

    def run(
        self, team: Team, a: Tile, pivots: Tile, status: Tile, row: Tile, offset: Value
    ) -> None:
        team.report(status, _factor(team, a, pivots, row, self.size, offset))


@dataclass(frozen=True)
class Solve(MaybeInRegisters):
    inverts: bool
    by_columns: bool
    tall = True

    def run(self, team: Any, a: Tile, b: Tile, status: Tile, row: Tile) -> None:
        for i in team.share(0, b.rows) if self.inverts else ():
            for j in team.steps(0, b.columns):
                b[i, j] = where(i == j, team.constant(1, b.dtype), team.constant(0, b.dtype))
        if self.size:
            lu = LuInRegisters(team, a, self.size)
            lu.solve_by_columns(b) if self.by_columns else lu.solve_by_rows(b)
            return team.report(status, lu.is_singular())
        singular = _eliminate(team, a, row, lambda k, p: team.swap_rows(b, k, p))
        _substitute(team, a, b, lower=True, unit=True)
        _substitute(team, a, b, lower=False, unit=False)
        team.report(status, singular)


@dataclass(frozen=True)
class SolveByFactors(Algorithm):
    """A pivot that is out of range exchanges nothing."""

    trans: str

    def run(self, team: Team, lu: Tile, pivots: Tile, b: Tile) -> None:
        plain = self.trans == "N"

        def exchange() -> None:
            for step in team.steps(0, lu.rows):
                k = step if plain else lu.rows - 1 - step
                p = pivots[k, 0]
                team.swap_rows(b, k, where((p >= 0) & (p < lu.rows), p, k.astype(p.dtype)))

        if plain:
            exchange()
        for lower in (True, False):
            a = lu if plain else lu.transposed
            _substitute(team, a, b, lower, lower == plain, self.trans == "C")
        if not plain:
            team.sync()
            exchange()


def _report_determinant(
    team: Team, diagonal: Callable[[Any], Any], pivots: Tile, results: tuple[Tile, ...]
) -> None:
    """One result is the determinant, and two are its sign and logarithm."""

    def factor(i: Any) -> Scaled:
        x = diagonal(i)
        return exponents.split(where(pivots[i, 0] == team.number(i), x, -x))

    one = Scaled(team.constant(1, results[0].dtype), team.constant(0, np.int32))
    product = team.fold(0, pivots.rows, factor, exponents.multiply, one)
    x = product.fraction + like(product.fraction, 0)  # a singular matrix has no sign
    if len(results) == 1:
        return team.report(results[0], exponents.joined(product._replace(fraction=x)))
    size = hypot(x.real, x.imag) if isinstance(x, Complex) else absolute(x)
    sign = dividing_by(size)(x) if isinstance(x, Complex) else where(x < 0, like(x, -1), 1.0)
    team.report(results[0], where(size == 0, x, sign))
    team.report(
        results[1], FUNCTIONS["log"](size) + product.exponent.astype(size.dtype) * math.log(2)
    )


@dataclass(frozen=True)
class Determinant(MaybeInRegisters):
    def run(self, team: Team, a: Tile, pivots: Tile, row: Tile, *results: Tile) -> None:
        _factor(team, a, pivots, row, self.size)
        team.sync()
        _report_determinant(team, lambda i: a[i, i], pivots, results)


@dataclass(frozen=True)
class DiagonalProduct(Algorithm):
    tall = True

    def run(self, team: Team, diagonal: Tile, pivots: Tile, *results: Tile) -> None:
        _report_determinant(team, lambda i: diagonal[i, 0], pivots, results)


@dataclass(frozen=True)
class FindZero(Algorithm):
    tall = True

    def run(self, team: Team, diagonal: Tile, status: Tile) -> None:
        none = team.constant(False, np.bool_)
        found = team.fold(0, diagonal.rows, lambda i: is_zero(diagonal[i, 0]), operator.or_, none)
        team.report(status, found)
