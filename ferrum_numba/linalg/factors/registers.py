"""Factorizations on a GPU of a matrix whose rows are each in one lane's registers.

Shuffles are what these kernels wait for. One serves all the teams of a warp, so a lane may take
several rows, to leave room for more teams.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.blas.triangular.arithmetic import Reciprocal
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import Condition, when, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, dividing_by, is_zero, like, real_part, size_bits
from ferrum_numba.linalg.onchip import Algorithm, Tile
from ferrum_numba.linalg.quotients import over_pivot, over_usual_pivot, root_and_reciprocal
from ferrum_numba.linalg.sizes import REGISTER_STEP
from ferrum_numba.linalg.warps import first_largest

if TYPE_CHECKING:
    from ferrum_numba.linalg.onchip.cuda_teams import Lanes

_ROW_BITS = 8


@dataclass(frozen=True)
class MaybeInRegisters(Algorithm):
    """With a `size`, it takes the way of this module, with the matrix padded to so many rows."""

    size: int
    unrolls = True

    @property
    def plain(self) -> Algorithm:
        return replace(self, size=0)


class _Padded:
    """A lane has the `rows` with these `numbers`. Beyond the matrix they are an identity's."""

    def __init__(self, team: Lanes, a: Tile, size: int) -> None:
        self.team, self.a, self.size = team, a, size
        self.numbers = [team.index(team.rank + first) for first in range(0, size, team.size)]
        self.rows = [self._row(i) for i in self.numbers]

    def has(self, *indices: int) -> Condition:
        return max(indices) <= self.size - REGISTER_STEP or self.a.rows > max(indices)

    def _row(self, i: Value) -> list[Any]:
        source, exists = self.a.at(i, 0), i < self.a.rows
        row = [source.at(0, j).get(exists & self.has(j)) for j in range(self.size)]
        for j in range(self.size - REGISTER_STEP + 1, self.size):
            row[j] = where(~exists & (i == j), like(row[j], 1), row[j])
        return row

    def put_rows(self, positions: Sequence[Value]) -> None:
        self.team.sync()
        for i, row in zip(positions, self.rows, strict=True):
            target = self.a.at(i, 0)
            for j, x in enumerate(row):
                target.at(0, j).put(x, (i < self.a.rows) & self.has(j))


class LuInRegisters(_Padded):
    """Rows never move. Each knows the position that the exchanges so far would have given it."""

    def __init__(self, team: Lanes, a: Tile, size: int) -> None:
        super().__init__(team, a, size)
        self.positions, self.pivots = list(self.numbers), list(self.numbers)
        self.diagonal = [team.constant(1, a.dtype)] * len(self.rows)
        self.sources: list[Value] = []  # the number of each row of U
        for k in range(size):
            self._eliminate(k)

    def _of_row(self, position: Any, source: Value, offers: Sequence[Any]) -> Any:
        """Every lane gets what goes with one row. Its lane makes an offer for each of its own."""
        offer = offers[0]
        for i, other in zip(self.positions[1:], offers[1:], strict=True):
            offer = choose(i == position, other, offer)
        return self.team.broadcast(offer, source)

    def _eliminate(self, k: int) -> None:
        # Padding is a pivot only after all else, even if a NaN has spread to it.
        sizes = [
            where(i < k, -2, where(number < self.a.rows, size_bits(row[k]), -1))
            for i, number, row in zip(self.positions, self.numbers, self.rows, strict=True)
        ]
        tags = [i << _ROW_BITS | j for i, j in zip(self.positions, self.numbers, strict=True)]
        _, tag = first_largest(sizes, tags, self.team.extreme)
        p, source = tag >> _ROW_BITS, tag & 2**_ROW_BITS - 1
        pivot, *later = self._of_row(p, source, [tuple(row[k:]) for row in self.rows])
        self.sources.append(source)
        own = k // self.team.size
        self.pivots[own] = where(self.numbers[own] == k, p, self.pivots[own])
        self.diagonal = [
            where(i == p, pivot, x) for i, x in zip(self.positions, self.diagonal, strict=True)
        ]
        self.positions = [where(i == p, k, where(i == k, p, i)) for i in self.positions]
        self._subtract(k, pivot, later)

    def _subtract(self, k: int, pivot: Any, later: Sequence[Any]) -> None:
        """A lane's only row is quicker within a branch, and several are quicker side by side."""

        def updated(row: Sequence[Any], factor: Any) -> tuple[Any, ...]:
            pairs = zip(later, row[k + 1 :], strict=True)
            return factor, *(multiply_add(-factor, u, x) for u, x in pairs)

        if len(self.rows) == 1:
            (only,), rest = self.rows, Carried(tuple(self.rows[0][k:]))
            when(
                self.positions[0] > k,
                lambda: rest.set(updated(only, over_usual_pivot(only[k], pivot))),
            )
            only[k:] = rest.get()
            return
        factors = over_pivot(tuple(row[k] for row in self.rows), pivot)
        for i, row, factor in zip(self.positions, self.rows, factors, strict=True):
            row[k:] = choose(i > k, updated(row, factor), tuple(row[k:]))

    def is_singular(self) -> Value:
        pairs = zip(self.positions, self.diagonal, strict=True)
        found = reduce(operator.or_, (is_zero(x) & (i < self.a.rows) for i, x in pairs))
        return self.team.extreme("max", found.astype(np.int32)) != 0

    def store(self, pivots: Tile, offset: Any) -> None:
        self.put_rows(self.positions)
        for i, p in zip(self.numbers, self.pivots, strict=True):
            pivots.at(i, 0).put(p + offset, i < self.a.rows)

    def solve_by_rows(self, b: Tile) -> None:
        """The team takes one column after another."""
        reciprocals = [Reciprocal.of(x) for x in self.diagonal]

        def less(x: list[Any], k: int, offers: list[Any], wanted: list[Value]) -> list[Any]:
            known, each = (
                self._of_row(k, self.sources[k], offers),
                zip(x, self.rows, wanted, strict=True),
            )
            return [where(does, multiply_add(-row[k], known, y), y) for y, row, does in each]

        for j in self.team.steps(0, b.columns):
            x = [b.at(i, j).get(i < b.rows) for i in self.numbers]
            for k in range(self.size - 1):
                x = less(x, k, x, [i > k for i in self.positions])
            for k in range(self.size - 1, 0, -1):
                offers = [r.times(y) for r, y in zip(reciprocals, x, strict=True)]
                x = less(x, k, offers, [(i < k) & self.has(k) for i in self.positions])
            self.team.sync()
            for i, y, d in zip(self.positions, x, self.diagonal, strict=True):
                # Dividing the padding's zeros would take a slow path.
                b.at(i, j).put(dividing_by(d)(where(i < b.rows, y, d)), i < b.rows)

    def solve_by_columns(self, b: Tile) -> None:
        """Each lane keeps a column in its registers, and reads the factors from their tile."""

        def entry(i: int, k: int) -> Any:
            return self.a.at(i, k).get(self.has(i, k))

        self.put_rows(self.positions)
        self.team.sync()
        for j in self.team.share(0, b.columns):
            x = [b.at(i, j).get(self.has(k)) for k, i in enumerate(self.sources)]
            for k in range(self.size):
                for i in range(k + 1, self.size):
                    x[i] = multiply_add(-entry(i, k), x[k], x[i])
            for k in reversed(range(self.size)):
                x[k] = where(self.has(k), Reciprocal.of(entry(k, k)).times(x[k]), like(x[k], 0))
                b.at(k, j).put(x[k], self.has(k))
                for i in range(k):
                    x[i] = multiply_add(-entry(i, k), x[k], x[i])


def cholesky(team: Lanes, a: Tile, size: int) -> Value:
    """Whether it failed. What lanes compute above the diagonal reaches no other, and is dropped."""
    held, failed = _Padded(team, a, size), constant(False, np.bool_)
    for k in range(size):
        pivot = team.broadcast(real_part(held.rows[k // team.size][k]), k % team.size)
        (root, reciprocal), failed = root_and_reciprocal(pivot), failed | (pivot <= 0)
        column = [row[k] * reciprocal for row in held.rows]
        for j in range(k + 1, size):
            first, lane = divmod(j, team.size)
            other = conjugate(team.broadcast(column[first], lane))
            for row, x in zip(held.rows[first:], column[first:], strict=True):
                row[j] = multiply_add(-x, other, row[j])
        for own, (i, x) in enumerate(zip(held.numbers, column, strict=True)):
            if own == k // team.size:
                x = where(i > k, x, like(x, where(i == k, root, 0.0)))
            held.rows[own][k] = x if own >= k // team.size else like(x, 0)
    held.put_rows(held.numbers)
    return failed
