"""Jacobi's method for a Hermitian matrix whose size is compiled in.

It does more arithmetic than QR iterations, but indexes nothing, so all of it stays in registers.
"""

from __future__ import annotations

import operator
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.jit.bundles import Carried, choose, repeating
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import conjugate, like, real_part, square_root, squared_modulus
from ferrum_numba.linalg.onchip import Team, Tile
from ferrum_numba.linalg.spectra.arithmetic import epsilon, only_if

_MOST_SWEEPS = 30


def _inverse_root(x: Value) -> Value:
    if not on_gpu():
        return 1 / square_root(x)
    rough = ptx.reciprocal_root(x)
    return rough + rough * (0.5 - 0.5 * rough * (x * rough))


def _matters(first: Value, link: Any, second: Value) -> Value:
    """Beside its two elements of the diagonal, and beside the largest, which is near 1."""
    eps = epsilon(first)
    return squared_modulus(link) > absolute(first * second) * (eps / 4) ** 2 + eps**4


class _Turn(NamedTuple):
    """A rotation, and what it moves from the first element of the diagonal to the second."""

    cosine: Value
    sine: Any
    shift: Value

    @staticmethod
    def of(first: Value, link: Any, second: Value) -> _Turn:
        """The lesser of those that clear the link, or the identity if that is negligible."""
        half, square = 0.5 * (second - first), squared_modulus(link)
        over_length = 0.5 * _inverse_root(half * half + square)
        cosine_squared = 0.5 + absolute(half) * over_length
        secant = _inverse_root(cosine_squared)
        factor = copysign(over_length * secant, half)
        cosine, sine = cosine_squared * secant, link * factor
        lack = 0.5 * (1 - cosine * cosine - squared_modulus(sine))
        wanted = _matters(first, link, second)
        rest = only_if(wanted, (sine + sine * lack, square * factor * secant))
        return _Turn(select(wanted, cosine + cosine * lack, 1.0), *rest)

    def turned(self, x: Any, y: Any) -> tuple[Any, Any]:
        return (
            multiply_add(-conjugate(self.sine), y, x * self.cosine),
            multiply_add(self.sine, x, y * self.cosine),
        )


def _pairs(n: int) -> list[tuple[int, int]]:
    """In rounds that share no row, so that the rotations of a round overlap in time."""
    return sorted(combinations(range(n), 2), key=lambda pair: sum(pair) % n)


def diagonalize(team: Team, a: Tile, values: Tile, one: Any) -> Value:
    """Whether it failed to. With a `one`, which may be NaN, `a` becomes the vectors."""
    n, pairs = a.rows, _pairs(a.rows)
    links = {pair: Carried(a[pair]) for pair in pairs}
    for i in range(n):
        values[0, i] = real_part(a[i, i])
        for j in range(n) if one is not None else ():
            a[i, j] = one if i == j else one - one

    def link(i: int, j: int) -> Any:
        return links[i, j].get() if i < j else conjugate(links[j, i].get())

    def is_unfinished() -> Value:
        return reduce(
            operator.or_, (_matters(values[0, p], link(p, q), values[0, q]) for p, q in pairs)
        )

    sweeps = Carried(team.index(0))
    with repeating() as stop_if:
        stop_if(~team.any(is_unfinished()) | (sweeps.get() == _MOST_SWEEPS))
        sweeps.set(sweeps.get() + 1)
        for p, q in pairs:
            turn = _Turn.of(values[0, p], link(p, q), values[0, q])
            values[0, p], values[0, q] = values[0, p] - turn.shift, values[0, q] + turn.shift
            links[p, q].set(like(link(p, q), 0))
            for i in sorted({*range(n)} - {p, q}):
                for j, x in zip((p, q), turn.turned(link(i, p), link(i, q)), strict=True):
                    links[min(i, j), max(i, j)].set(x if i < j else conjugate(x))
            for i in range(n) if one is not None else ():
                a[i, p], a[i, q] = turn.turned(a[i, p], a[i, q])
    return is_unfinished()


def sort_columns(values: Tile, *others: Tile) -> None:
    """By the first tile's one row, ascending."""
    for turn in range(values.columns):
        for j in range(turn % 2, values.columns - 1, 2):
            is_late = values[0, j] > values[0, j + 1]
            for tile in (values, *others):
                for i in range(tile.rows):
                    pair = tile[i, j], tile[i, j + 1]
                    tile[i, j], tile[i, j + 1] = choose(is_late, pair[::-1], pair)
