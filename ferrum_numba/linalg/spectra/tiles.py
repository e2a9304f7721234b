"""Making reflectors in tiles on the chip, and applying them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

from ferrum_numba.blas.sums import add, multiply_add
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import Condition, when
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import (
    conjugate,
    like,
    real_part,
    squared_modulus,
)
from ferrum_numba.linalg.onchip import Team, Tile
from ferrum_numba.linalg.onchip.team import Span
from ferrum_numba.linalg.spectra.arithmetic import Reflector


def make_reflector(team: Team, line: Tile, pivot: Value, beta: Tile, tau: Tile) -> Any:
    """The row `line` becomes its vector from the pivot on. Returns its tau."""
    alpha = line[0, pivot]
    zero = like(real_part(alpha), 0)
    tail = team.sum((pivot + 1, line.columns), lambda j: squared_modulus(line[0, j]), zero)
    reflector = Reflector.of(alpha, tail)
    team.sync()
    for j in team.share(pivot, line.columns):
        line[0, j] = choose(j == pivot, like(alpha, 1), line[0, j] * reflector.scale)
    beta.put(reflector.beta, team.rank == 0)
    tau.put(reflector.tau, team.rank == 0)
    team.sync()
    return reflector.tau


class Rows:
    """Some of a member's rows, which it takes at once to share their loops and their vectors."""

    def __init__(self, team: Team, a: Tile, first: Value, count: int, span: Span) -> None:
        numbers = [first + more * team.size for more in range(1, count)]
        self.present: list[Condition] = [True, *(i < a.rows for i in numbers)]
        self.numbers = [first, *(select(i < a.rows, i, first) for i in numbers)]
        self.team, self.span, self.lines = team, span, [a.at(i, 0) for i in self.numbers]

    @staticmethod
    def each(team: Team, a: Tile, first: Value, count: int, pivot: Value) -> Iterator[Rows]:
        """Of the rows from the `first` on, and their elements from the pivot on."""
        for i in team.steps(first + team.rank, a.rows, count * team.size):
            yield Rows(team, a, i, count, (pivot, a.columns))

    def dots(self, vector: Tile) -> Any:
        """Their products with its conjugate."""
        zeros = (self.team.constant(0, vector.dtype),) * len(self.lines)

        def of_stretch(span: Span) -> Any:
            totals = Carried(zeros), Carried(zeros)
            for start, count in self.team.bunches(*span):
                for j, total in zip(range(count), cycle(totals), strict=False):
                    x = conjugate(vector.at(0, start)[0, j])
                    pairs = zip(self.lines, total.get(), strict=True)
                    total.set(tuple(multiply_add(a.at(0, start)[0, j], x, s) for a, s in pairs))
            return add(*(total.get() for total in totals))

        return self.team.in_stretches(self.span, of_stretch, zeros)

    def subtract(self, *multiples: tuple[Sequence[Any], Tile]) -> None:
        """Of vectors, with a factor for each row."""
        for start, count in self.team.bunches(*self.span):
            places = [[line.at(0, start).at(0, j) for j in range(count)] for line in self.lines]
            rows = [[place.get() for place in row] for row in places]
            for factors, vector in multiples:
                elements = [vector.at(0, start)[0, j] for j in range(count)]
                rows = [
                    [*map(partial(multiply_add, -factor), elements, row)]
                    for factor, row in zip(factors, rows, strict=True)
                ]
            for row, numbers, present in zip(places, rows, self.present, strict=True):
                for place, number in zip(row, numbers, strict=True):
                    place.put(number, present)


def reflect_rows(
    team: Team, a: Tile, first: Value, vector: Tile, pivot: Value, tau: Any, held: int
) -> None:
    """The rows from the `first` on."""
    for rows in Rows.each(team, a, first, held, pivot):
        rows.subtract(([dot * tau for dot in rows.dots(vector)], vector))
    team.sync()


def accumulate(
    team: Team, q: Tile, vectors: Tile, taus: Tile, offset: int, unit: Value, held: int
) -> None:
    """The rows of `q` become the columns of the reflectors' product, or NaN if the unit is.

    Vector `k` has its pivot at `k + offset`. With an offset, `q` may be the vectors' tile.
    """
    one, zero = (like(team.constant(0, q.dtype), x) for x in (unit - unit + 1, unit - unit))
    for back in team.steps(1, q.rows + 1):
        pivot = q.rows - back
        for tile in (q, q.transposed):
            for j in team.share(pivot, tile.columns):
                tile[pivot, j] = choose(j == pivot, one, zero)
        team.sync()

        def reflect(pivot: Value = pivot, k: Value = pivot - offset) -> None:
            reflect_rows(team, q, pivot, vectors.at(k, 0), pivot, taus[0, k], held)

        when((pivot >= offset) & (pivot < taus.columns), reflect)
