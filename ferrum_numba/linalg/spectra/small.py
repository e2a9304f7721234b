"""Eigenvalues and singular values of matrices that stay on the chip throughout.

Reflectors reduce a matrix to a real tridiagonal or bidiagonal one, and QR iterations finish it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.jit.bundles import Carried, choose, leaves, pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import when
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.arguments import as_element, as_row, converted
from ferrum_numba.linalg.numbers import (
    conjugate,
    larger,
    like,
    real_part,
    size_bits,
)
from ferrum_numba.linalg.onchip import Algorithm, Held, Team, Tile, fits, on_chip, unrolled
from ferrum_numba.linalg.onchip.room import Extent
from ferrum_numba.linalg.sizes import is_small, tuned
from ferrum_numba.linalg.spectra import jacobi
from ferrum_numba.linalg.spectra.arithmetic import unit_of
from ferrum_numba.linalg.spectra.iterations import Bidiagonal, Tridiagonal
from ferrum_numba.linalg.spectra.tiles import Rows, accumulate, make_reflector, reflect_rows
from ferrum_numba.tensor.views import matrix_transpose

_LARGEST = 64  # beyond which divide and conquer does far less work
_LARGEST_IN_IDLE_LANES = 32
_LARGEST_ON_IDLE_SMS = 40  # for eigenvalues
_TALLEST_ON_GPU = 128  # one thread sums a column, which QR shares out
_WARPS_TO_FILL_AN_SM = 12


def _unit(team: Team, a: Tile, columns_of: Callable[[Value], Any]) -> Value:
    """What to divide by, given how many elements of each row count."""
    zero = real_part(team.constant(0, a.dtype))

    def of_row(i: Value) -> Value:
        largest = Carried(size_bits(zero))
        for j in team.steps(0, columns_of(i)):
            largest.set(pairwise(larger, [largest.get(), *map(size_bits, leaves(a[i, j]))]))
        return largest.get()

    return unit_of(team.fold(0, a.rows, of_row, larger, size_bits(zero)).view(zero.dtype))


def _finish(team: Team, values: Tile, failed: Value, unit: Value, status: Tile) -> None:
    for i in team.share(0, values.columns):
        values[0, i] = values[0, i] * unit
    status.put((failed | (unit != unit)).astype(status.dtype), team.rank == 0)


def _clear_ends(team: Team, beside: Tile) -> None:
    for end in (0, beside.columns - 1):
        beside.at(0, end).put(team.constant(0, beside.dtype), team.rank == 0)


def _scale(team: Team, a: Tile, sign: Value) -> Value:
    """And fill in the upper triangle."""
    for i in team.share(0, a.rows) if a.dtype.kind == "c" else ():
        a[i, i] = like(a[i, i], a[i, i].real)
    unit = _unit(team, a, lambda i: i + 1)
    shrink = 1 / unit
    for i in team.share(0, a.rows):
        for j in team.steps(0, i + 1):
            x = a[i, j] * shrink
            x = Complex(x.real, x.imag * sign) if isinstance(x, Complex) else x
            a[i, j], a[j, i] = x, conjugate(x)
    team.sync()
    return unit


@dataclass(frozen=True)
class Eigenvalues(Algorithm):
    """Of the lower triangle, or of its conjugate if the sign is negative.

    A member has up to `held` of the rows.
    """

    with_vectors: bool
    held: int

    def run(self, team: Team, /, *given: Any) -> None:
        a, values, status, beside, work, sign = given
        n, columns, taus, w = a.rows, a.transposed, work, work.at(1, 0)
        unit = _scale(team, a, sign)
        _clear_ends(team, beside)
        for k in team.steps(0, n - 1):
            v = columns.at(k, 0)
            tau = make_reflector(team, v, k + 1, beside.at(0, k + 1), taus.at(0, k))
            self._update(team, columns, v, w, k + 1, tau)
        for i in team.share(0, n):
            values[0, i] = real_part(a[i, i])
        team.sync()
        if self.with_vectors:
            accumulate(team, columns, columns, taus, 1, unit, self.held)
        iteration = Tridiagonal(team, values, beside, [(columns, self.held)] * self.with_vectors)
        failed = iteration.converge()
        iteration.sort(1.0)
        _finish(team, values, failed, unit, status)

    def _update(self, team: Team, columns: Tile, v: Tile, w: Tile, first: Value, tau: Any) -> None:
        """`A - v w^H - w v^H`, which is the reflector applied from both sides."""
        form = Carried(like(tau, 0))
        for rows in Rows.each(team, columns, first, self.held, first):
            for i, dot, present in zip(rows.numbers, rows.dots(v), rows.present, strict=True):
                w.at(0, i).put(product := conjugate(dot) * tau, present)
                form.set(choose(present, form.get() + conjugate(product) * v[0, i], form.get()))
        multiple = 0.5 * real_part(team.reduce(form.get(), add) * tau)
        for i in team.share(first, columns.rows):
            w[0, i] = w[0, i] - v[0, i] * multiple
        team.sync()
        for rows in Rows.each(team, columns, first, self.held, first):
            of_v, of_w = ([conjugate(x[0, i]) for i in rows.numbers] for x in (w, v))
            rows.subtract((of_v, v), (of_w, w))
        team.sync()


@dataclass(frozen=True)
class JacobiEigenvalues(Algorithm):
    """The same for many tiny matrices. It works only when it is unrolled."""

    with_vectors: bool
    unrolls = True

    def run(self, team: Team, a: Tile, values: Tile, status: Tile, sign: Value) -> None:
        unit = _scale(team, a, sign)
        one = like(a[0, 0], unit - unit + 1) if self.with_vectors else None
        failed = jacobi.diagonalize(team, a, values, one)
        jacobi.sort_columns(values, *[a] * self.with_vectors)
        _finish(team, values, failed, unit, status)


@dataclass(frozen=True)
class SingularValues(Algorithm):
    """Of a matrix that is not wide. Any further tiles get `vh`, and the transpose of `u`.

    A member has up to `held` of the rows and of the columns.
    """

    held: tuple[int, int]

    def run(self, team: Team, /, *given: Any) -> None:
        a, values, status, beside, taus, *vectors = given
        n, columns, unit = a.columns, a.transposed, _unit(team, a, lambda _: a.columns)
        shrink = 1 / unit
        for i in team.share(0, a.rows):
            for j in team.steps(0, n):
                a[i, j] = a[i, j] * shrink
        _clear_ends(team, beside)
        team.sync()
        for k in team.steps(0, n):

            def eliminate(lines: Tile, pivot: Value, beta: Tile, side: int, k: Value = k) -> None:
                tau = make_reflector(team, lines.at(k, 0), pivot, beta, taus.at(side, k))
                reflect_rows(
                    team, lines, k + 1, lines.at(k, 0), pivot, conjugate(tau), self.held[side]
                )

            eliminate(columns, k, values.at(0, k), 1)
            when(k + 1 < n, lambda k=k, f=eliminate: f(a, k + 1, beside.at(0, k + 1), 0))  # type: ignore[misc]
        for side, (q, lines) in enumerate(zip(vectors, (a, columns), strict=False)):
            accumulate(team, q, lines, taus.at(side, 0), 1 - side, unit, self.held[1])
        iteration = Bidiagonal(team, values, beside, [*zip(vectors, self.held[::-1], strict=False)])
        failed = iteration.converge()
        for i in team.share(0, n):
            sign = copysign(like(unit, 1), values[0, i])
            values[0, i] = absolute(values[0, i])
            for j in team.steps(0, n) if vectors else ():
                vectors[0][i, j] = vectors[0][i, j] * sign
        iteration.sort(-1.0)
        _finish(team, values, failed, unit, status)


def _members(family: str, a: Any, tiles: Sequence[Held]) -> int:
    """A thread with several rows finds each rotation once, which pays if an SM stays full."""
    if not isinstance(a.device, Gpu):
        return 1
    limits, rows = a.device.limits, power_of_two(a.shape[-2])
    nbytes = sum(m * n * dtype.itemsize for m, n, dtype in (tile.extent for tile in tiles))
    on_an_sm = min(math.prod(a.shape[:-2]) // limits.sm_count, limits.shared_per_sm // nbytes)
    shares = sorted({min(max(rows // each, 1), WARP) for each in (1, 2, 4)})
    filling = [each for each in shares if on_an_sm * each >= _WARPS_TO_FILL_AN_SM * WARP]
    return tuned(family, a, [*dict.fromkeys(filling + shares[::-1])])


def _outcomes(values: Any, status: Any) -> tuple[Held, Held]:
    return Held(target=as_row(values)), Held(target=as_element(status))


def _if_small(
    kind: Callable[[int, int], Algorithm],
    a: Any,
    dtype: Any,
    results: Any,
    *more: Any,
    **numbers: Any,
) -> bool:
    (values, status, in_place), (m, n) = results, a.shape[-2:]
    held = [
        *_outcomes(values, status),
        Held(shape=(1, n + 1), dtype=values.dtype), Held(shape=(2, n), dtype=dtype), *more,
    ]  # fmt: skip
    tile = Held(shape=(m, n), dtype=dtype)
    too_tall = isinstance(a.device, Gpu) and m > _TALLEST_ON_GPU
    if n > _LARGEST or too_tall or not is_small(a, tile, *held, alone=_LARGEST_IN_IDLE_LANES):
        return False
    if not fits(
        a.device, tile, *held, members=(members := _members(kind(0, 0).name, a, [tile, *held]))
    ):
        return False
    first = Held(converted(a, dtype), in_place)
    shares = (-(-size // members) if isinstance(a.device, Gpu) else 1 for size in (m, n))
    algorithm = kind(*shares)
    on_chip(algorithm, first, *held, members=members, numbers=[*numbers.values()])
    return True


def small_eigenvalues(a: Any, lower: bool, dtype: Any, values: Any, status: Any, v: Any) -> bool:
    """Whether the matrices were small enough. `v` may be None."""
    is_idle = isinstance(a.device, Gpu) and math.prod(a.shape[:-2]) <= a.device.limits.sm_count
    if is_idle and a.shape[-1] > _LARGEST_ON_IDLE_SMS:
        return False
    triangle, sign = (a, 1) if lower else (matrix_transpose(a), -1)
    results, n = (values, status, v), a.shape[-1]
    if n > 1 and unrolled.suits(a.device, [Extent(n, n, dtype)], math.prod(a.shape[:-2])):
        tiles = Held(converted(triangle, dtype), v), *_outcomes(values, status)
        on_chip(JacobiEigenvalues(v is not None), *tiles, members=1, numbers=[sign])
        return True
    return _if_small(
        lambda held, _: Eigenvalues(v is not None, held), triangle, dtype, results, sign=sign
    )


def small_singular_values(a: Any, dtype: Any, values: Any, status: Any, u: Any, vh: Any) -> bool:
    vectors = () if u is None else (Held(target=vh), Held(target=matrix_transpose(u)))
    return _if_small(lambda *held: SingularValues(held), a, dtype, (values, status, None), *vectors)
