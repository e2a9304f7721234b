"""Householder reflectors, `I - tau v v^H` with `v[0] = 1`, within a tile. They are LAPACK's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import minimum, when, where
from ferrum_numba.jit.functions import copysign
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.numbers import (
    conjugate,
    dividing_by,
    larger,
    like,
    real_part,
    size_bits,
    square_root,
    squared_modulus,
)
from ferrum_numba.linalg.onchip import Algorithm, Held, Team, Tile
from ferrum_numba.linalg.onchip.team import Span
from ferrum_numba.tensor.reductions import exponents

Column = Callable[[Any], Any]  # from a turn of `Team.rows` to an element


class _Measures(NamedTuple):
    """The first element, and the sum of squares and the largest `size_bits` of the rest."""

    first: Any
    squares: Value
    largest: Value


def _together(a: _Measures, b: _Measures) -> _Measures:
    return _Measures(a.first + b.first, a.squares + b.squares, larger(a.largest, b.largest))


def _scale_and_squares(
    team: Team, rows: Span, column: Column, found: _Measures
) -> tuple[Value, Value]:
    """A power of two, which is 1 unless a square would overflow or vanish, and the sum with it."""
    real = found.squares.dtype
    size = larger(found.largest, size_bits(found.first)).view(real)
    limit = 2.0 ** (3 * np.finfo(real).maxexp // 8)
    unsafe = (size > limit) | (size < 1 / limit) & (size > 0)
    result = Carried((like(size, 1), found.squares))

    def again() -> None:
        scale = where(unsafe, exponents.ldexp(like(size, 1), -exponents.split(size).exponent), 1.0)

        def term(i: Any) -> Value:
            return where(team.number(i) > rows[0], squared_modulus(column(i) * scale), 0.0)

        result.set((scale, where(unsafe, team.sum(rows, term, like(size, 0)), found.squares)))

    when(team.any(unsafe, agreed=True), again)
    return result.get()


class Reflector(NamedTuple):
    """Its adjoint takes a column to the real `beta` and zeros. `v` maps its later elements."""

    beta: Any
    tau: Any
    v: Callable[[Any], Any]

    @staticmethod
    def of(team: Team, rows: Span, column: Column, dtype: DType) -> Reflector:
        """The whole team calls this, and must sync before a loop comes back to it."""
        nothing, zero = -team.constant(0, dtype), team.constant(0, real_dtype(dtype))
        none = _Measures(nothing, zero, size_bits(zero))

        def term(i: Any) -> _Measures:
            x = column(i)
            rest = none._replace(squares=squared_modulus(x), largest=size_bits(x))
            return choose(team.number(i) == rows[0], none._replace(first=x), rest)

        found = team.sum(rows, term, none, _together)
        scale, squares = _scale_and_squares(team, rows, column, found)
        alpha, is_done = found.first * scale, found.largest == 0
        if isinstance(alpha, Complex):
            is_done = is_done & (alpha.imag == 0)
        beta = -copysign(square_root(squared_modulus(alpha) + squares), real_part(alpha))
        gap = alpha - like(alpha, beta)
        factor = where(is_done, like(alpha, 0), dividing_by(gap)(like(alpha, 1)))
        return Reflector(
            where(is_done, found.first, like(alpha, beta / scale)),
            where(is_done, like(alpha, 0), dividing_by(-beta)(gap)),
            lambda x: x * scale * factor,
        )


def reflect_tile(
    team: Team, v: Column, tau: Any, c: Tile, rows: Span, columns: Span, sums: Tile
) -> None:
    """`c -= tau v (v^H c)`. `sums` is a row of work space."""
    team.column_sums(sums, rows, columns, lambda i, j: conjugate(v(i)) * c[i, j])
    for i in team.rows(*rows):
        team.subtract_multiple(c.at(i, 0), v(i) * tau, sums, columns)


def triangularize(team: Team, a: Tile, taus: Tile, sums: Tile) -> None:
    """Leave R on and above the diagonal of `a`, and the reflectors below it."""
    for k in team.steps(0, minimum(a.rows, a.columns)):
        rows = k, a.rows

        def column(i: Any, k: Value = k) -> Any:
            return a[i, k]

        reflector = Reflector.of(team, rows, column, a.dtype)
        for i in team.rows(*rows):
            a[i, k] = where(team.number(i) == k, team.constant(1, a.dtype), reflector.v(a[i, k]))
        reflect_tile(team, column, conjugate(reflector.tau), a, rows, (k + 1, a.columns), sums)
        for i in team.rows(k, k + 1):
            a[i, k] = reflector.beta
            taus[k, 0] = reflector.tau


@dataclass(frozen=True)
class Triangularize(Algorithm):
    tall = unrolls = True

    def run(self, team: Team, a: Tile, taus: Tile, sums: Tile) -> None:
        triangularize(team, a, taus, sums)


def _copy_triangle(team: Team, a: Tile, r: Tile) -> None:
    for i in team.share(0, r.rows):
        for j in team.steps(0, r.columns):
            r[i, j] = where(i <= j, a[i, j], team.constant(0, a.dtype))


@dataclass(frozen=True)
class OnlyTriangle(Algorithm):
    """R alone, in place of a small matrix that is no taller than it is wide."""

    unrolls = True

    def run(self, team: Team, a: Tile, taus: Tile, sums: Tile) -> None:
        triangularize(team, a, taus, sums)
        _copy_triangle(team, a, a)


@dataclass(frozen=True)
class Orthogonalize(Algorithm):
    """Both factors of a small matrix, in full."""

    unrolls = True

    def run(self, team: Team, a: Tile, q: Tile, r: Tile, taus: Tile, sums: Tile) -> None:
        zero, one = team.constant(0, a.dtype), team.constant(1, a.dtype)
        triangularize(team, a, taus, sums)
        _copy_triangle(team, a, r)
        for i in team.share(0, q.rows):
            for j in team.steps(0, q.columns):
                q[i, j] = where(i == j, one, zero)
        for back in team.steps(0, taus.rows):
            k = taus.rows - 1 - back
            for i in team.share(k, k + 1):
                a[i, k] = one
            team.sync()
            column: Column = lambda i, k=k: a[i, k]  # type: ignore[misc]  # noqa: E731
            reflect_tile(team, column, taus[k, 0], q, (k, q.rows), (k, q.columns), sums)


def tiles_of_both(a: Any, q: Any, r: Any) -> tuple[Held, ...]:
    """For `Orthogonalize`."""
    rows, columns = a.shape[-2:]
    taus = Held(shape=(min(rows, columns), 1), dtype=q.dtype)
    sums = Held(shape=(1, max(columns, q.shape[-1])), dtype=q.dtype)
    return Held(a, shape=(rows, columns), dtype=q.dtype), Held(target=q), Held(target=r), taus, sums
