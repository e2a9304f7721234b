"""Factorizations on a GPU of a matrix whose rows are each in one lane's registers.

Only shuffles cross lanes, a third of the traffic that the same work in shared memory would take.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx_sync
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.jit.bundles import Carried, Combine
from ferrum_numba.jit.control import minimum, when, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import (
    conjugate,
    dividing_by,
    is_zero,
    larger,
    like,
    positive_root,
    real_part,
    size_bits,
)
from ferrum_numba.linalg.onchip import Algorithm, Team, Tile


@dataclass(frozen=True)
class MaybeInRegisters(Algorithm):
    """With a `size`, it takes the way of this module, with the matrix padded to so many rows."""

    size: int
    unrolls = True

    @property
    def plain(self) -> Algorithm:
        return replace(self, size=0)


def _own_row(team: Team, a: Tile, size: int) -> list[Any]:
    """Zeros beyond the matrix."""
    row, columns = a.at(team.rank, 0), where(team.rank < a.rows, a.columns, 0)
    return [row.at(0, j).get(columns > j) for j in range(size)]


def _put_row(a: Tile, i: Value, row: Sequence[Any]) -> None:
    target, columns = a.at(i, 0), where(i < a.rows, a.columns, 0)
    for j, x in enumerate(row):
        target.at(0, j).put(x, columns > j)


def _extreme(team: Team, x: Value, pick: Combine) -> Value:
    """Of integers, which every lane gets alike from one butterfly."""
    for step in range(team.size.bit_length() - 1):
        x = pick(x, shuffle("bfly", x, 1 << step))
    return x


class LuInRegisters:
    """Rows never move. Each knows the `position` that the exchanges so far would have given it."""

    def __init__(self, team: Team, a: Tile, size: int) -> None:
        self.team, self.n, self.row = team, a.rows, _own_row(team, a, size)
        self.position = self.pivot = team.rank
        self.diagonal = like(self.row[0], 1)
        self.holders: list[Value] = []  # the lane of each row of U
        for k in range(size):
            self._eliminate(k)

    def _winner(self, k: int) -> Value:
        """Whether this lane has the largest element, and the first of any that are equal."""
        team, size = self.team, size_bits(self.row[k])
        size = where(self.position < k, -2, where(team.rank < self.n, size, -1))
        is_largest = size == _extreme(team, size, larger)
        wins = Carried(is_largest)

        def first() -> None:
            least = _extreme(team, where(is_largest, self.position, WARP), minimum)
            wins.set(self.position == least)

        when(ptx_sync.count_bits(ptx_sync.ballot(is_largest)) > WARP // team.size, first)
        return wins.get()

    def _eliminate(self, k: int) -> None:
        team, wins = self.team, self._winner(k)
        mates = constant(2**team.size - 1, np.uint32) << (ptx_sync.lane_index() & -team.size).view(
            "u4"
        )
        holder = WARP - 1 - ptx_sync.leading_zeros(ptx_sync.ballot(wins) & mates)
        was_at, (pivot, *later) = team.broadcast((self.position, tuple(self.row[k:])), holder)
        self.holders.append(holder)
        self.pivot = where(team.rank == k, was_at, self.pivot)
        self.position = where(wins, k, where(self.position == k, was_at, self.position))
        self.diagonal = where(wins, pivot, self.diagonal)
        rest = Carried(tuple(self.row[k:]))

        def update() -> None:
            factor = dividing_by(where(is_zero(pivot), like(pivot, 1), pivot))(self.row[k])
            pairs = zip(later, self.row[k + 1 :], strict=True)
            rest.set((factor, *(multiply_add(-factor, u, x) for u, x in pairs)))

        when(self.position > k, update)
        self.row[k:] = rest.get()

    def is_singular(self) -> Value:
        found = is_zero(self.diagonal) & (self.team.rank < self.n)
        return _extreme(self.team, found.astype(np.int32), larger) != 0

    def store(self, a: Tile, pivots: Tile, offset: Any) -> None:
        self.team.sync()
        _put_row(a, self.position, self.row)
        pivots.at(self.team.rank, 0).put(self.pivot + offset, self.team.rank < self.n)

    def solve(self, b: Tile) -> None:
        team, exists, divide = self.team, self.team.rank < self.n, dividing_by(self.diagonal)
        steps = [*enumerate(zip(self.holders, self.row, strict=True))]
        for j in team.steps(0, b.columns):
            x = b.at(team.rank, j).get(exists)
            for k, (holder, entry) in steps[:-1]:
                x = where(self.position > k, multiply_add(-entry, team.broadcast(x, holder), x), x)
            for k, (holder, entry) in steps[:0:-1]:
                known = team.broadcast(divide(x), holder)
                x = where((self.position < k) & (self.n > k), multiply_add(-entry, known, x), x)
            team.sync()
            b.at(self.position, j).put(divide(x), exists)


def cholesky(team: Team, a: Tile, size: int) -> Value:
    """Whether it failed. What lanes compute above the diagonal reaches no other, and is dropped."""
    row, failed = _own_row(team, a, size), constant(False, np.bool_)
    for k in range(size):
        pivot = where(a.rows > k, team.broadcast(real_part(row[k]), k), 1.0)
        root, failed = positive_root(pivot), failed | (pivot <= 0)
        own = row[k] * (1 / root)
        for j in range(k + 1, size):
            row[j] = multiply_add(-own, conjugate(team.broadcast(own, j)), row[j])
        row[k] = where(team.rank > k, own, like(own, where(team.rank == k, root, 0.0)))
    _put_row(a, team.rank, row)
    return failed
