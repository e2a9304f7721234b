"""Cholesky's factorization within a tile, and of any size as steps of a composite.

A pivot that is not positive leaves a zero on the diagonal, by which a failure is found afterwards.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count, pairwise, takewhile
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import multiply_add
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import minimum, when, where
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.arguments import as_element, converted
from ferrum_numba.linalg.factors import registers
from ferrum_numba.linalg.factors.lu import find_zero_on_diagonal, flags_for
from ferrum_numba.linalg.numbers import conjugate, like, positive_root, real_part
from ferrum_numba.linalg.onchip import Held, Team, Tile, on_chip
from ferrum_numba.linalg.onchip.team import AT_ONCE
from ferrum_numba.linalg.panels import CholeskyPanel, in_registers
from ferrum_numba.linalg.sizes import (
    holds_square,
    is_on_gpu,
    rows_with_square,
    square_shape,
    square_width,
    team_for,
)
from ferrum_numba.linalg.steps import bands, block, by_halves, substitute, subtract_product
from ferrum_numba.tensor.elementwise.fills import tril
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import matrix_transpose

# From this depth the rows below the square get a product of their own, whose stores are wider.
_WORTH_TWO_PRODUCTS = 512
_LEADING_BYTES = 1024  # of a row, which are summed apart from the rest
_TRIANGLE_BYTES = 512  # of a lane's rows, about half of which take no registers


class _Band:
    """`width` columns from `first` on. Those beyond the matrix repeat its last, and are not stored.

    A row's sums stay in registers, and share each load of that row.
    """

    def __init__(self, team: Team, a: Tile, first: Value, width: int) -> None:
        self.team, self.a, self.first = team, a, first
        self.columns = [minimum(first + j, a.rows - 1) for j in range(width)]

    def _put(self, i: Value, row: Sequence[Any]) -> None:
        """The matrix's last column is stored after its repeats."""
        for j, x in reversed([*zip(self.columns, row, strict=True)]):
            self.a[i, j] = x

    def subtract_earlier_columns(self) -> None:
        a = self.a
        for i in self.team.share(self.first, a.rows):
            sums = Carried(tuple(a[i, j] for j in self.columns))
            for k in self.team.steps(0, self.first, AT_ONCE):
                own, *others = (a.at(row, k) for row in (i, *self.columns))
                totals = sums.get()
                for more in range(AT_ONCE):
                    less, pairs = -own[0, more], zip(others, totals, strict=True)
                    totals = tuple(multiply_add(less, conjugate(y[0, more]), x) for y, x in pairs)
                sums.set(totals)
            self._put(i, sums.get())

    def finish(self) -> Value:
        """Whether it failed. Each member factors the square on the diagonal for itself."""
        team, a = self.team, self.a
        square: list[list[Any]] = []
        roots: list[Value] = []
        reciprocals: list[Value] = []

        def solved(i: Value, count: int) -> list[Any]:
            row: list[Any] = []
            for j in range(count):
                row.append(_less_dot(a[i, self.columns[j]], row, square[j]) * reciprocals[j])
            return row

        for j, i in enumerate(self.columns):
            square.append(row := solved(i, j))
            pivot = real_part(_less_dot(a[i, i], row, row))
            roots.append(positive_root(where(self.first + j < a.rows, pivot, like(pivot, 1))))
            reciprocals.append(1 / roots[j])
        team.sync()
        zero = team.constant(0, a.dtype)
        for i in team.share(self.first, a.rows):
            own = zip(self.columns, solved(i, len(roots)), roots, strict=True)
            self._put(
                i, [where(i > j, x, where(i == j, like(x, root), zero)) for j, x, root in own]
            )
        for i in team.share(0, self.first):
            self._put(i, [zero] * len(roots))
        return reduce(operator.or_, (root == 0 for root in roots))


def _less_dot(x: Any, left: Sequence[Any], right: Sequence[Any]) -> Any:
    for a, b in zip(left, right, strict=True):
        x = multiply_add(-a, conjugate(b), x)
    return x


def _by_bands(team: Team, a: Tile) -> Value:
    """Whether it failed."""
    failed = Carried(team.constant(False, np.bool_))
    for first in team.steps(0, a.rows, AT_ONCE):
        band = _Band(team, a, first, AT_ONCE)
        when(first > 0, band.subtract_earlier_columns)
        team.sync()
        failed.set(failed.get() | band.finish())
        team.sync()
    return failed.get()


@dataclass(frozen=True)
class Cholesky(registers.MaybeInRegisters):
    def run(self, team: Any, a: Tile, status: Tile) -> None:
        failed = registers.cholesky(team, a, self.size) if self.size else _by_bands(team, a)
        team.report(status, failed)


def _by_squares(a: Any, lower: Any, width: int, status: Any = None) -> None:
    flags = () if status is None else (as_element(status),)
    in_registers(CholeskyPanel(square_shape(lower, width)), a, lower, *flags)


def _as_one(a: Any, lower: Any, status: Any) -> None:
    size, members = team_for(lower, lower, _TRIANGLE_BYTES)
    if is_on_gpu(lower) and a.shape[-1] > 2 and not 0 < size <= WARP:
        return _by_squares(a, lower, a.shape[-1], status)
    on_chip(Cholesky(size), Held(a, lower), flags_for(status), members=members)


def _summed_together(lower: Any, start: int, stop: int) -> Iterable[tuple[int, int]]:
    """The ranges of columns that one product takes.

    In double precision a GPU adds each sum's terms in turn. The first columns of an ill-conditioned
    factor are far the largest, and every later term would be rounded at their size.
    """
    if start or not is_on_gpu(lower) or np.finfo(lower.dtype).bits < 64:
        return [(start, stop)]
    cuts = (_LEADING_BYTES // lower.itemsize * 4**k for k in count())
    return pairwise([0, *takewhile(lambda cut: cut < stop, cuts), stop])


def factor(a: Any, lower: Any, status: Any = None) -> None:
    """Only the lower triangle of `a` has an effect."""
    if holds_square(lower):
        return _as_one(converted(a, lower.dtype), lower, status)
    n, width = a.shape[-1], square_width(lower)
    # Blocks that take rows below a square all read it, so its factor must at first go elsewhere.
    apart = [k for k in range(0, n - width, width) if rows_with_square(lower, width, n - width - k)]
    squares = lower.temporary((*lower.shape[:-2], len(apart) * width, width), lower.dtype)

    def panel(start: int, stop: int) -> None:
        part = block(lower, (start, None), (start, stop))
        square, below = block(part, (0, width)), block(part, (width, None))
        if start in apart:
            shape = square_shape(lower, width, rows_with_square(lower, width, n - stop))
            result = block(squares, (start - apart[0], stop - apart[0]))
            return in_registers(CholeskyPanel(shape), part, result, below)
        if is_on_gpu(lower):
            _by_squares(square, square, width)
        else:
            _as_one(square, square, None)
        if stop < n:
            substitute(square, below, lower=True, trans="C", right=True)

    def update(start: int, middle: int, stop: int) -> None:
        later = (middle, stop)
        for done in _summed_together(lower, start, middle):
            right = matrix_transpose(block(lower, later, done))
            cut = stop if done[1] - done[0] >= _WORTH_TWO_PRODUCTS else n
            for rows, triangle in (((middle, cut), "lower"), ((cut, n), "")):
                if rows[0] < rows[1]:
                    left, c = block(lower, rows, done), block(lower, rows, later)
                    subtract_product(left, right, c, conjugate=(False, True), triangle=triangle)

    if a.dtype != lower.dtype:
        copyto(lower, a, "unsafe")
    tril(a if a.dtype == lower.dtype else lower, out=lower)
    by_halves(0, n, width, panel, update)
    if apart:
        corner, shape = (apart[0], apart[0]), (len(apart), width, width)
        copyto(bands(lower, corner, shape, width), bands(squares, (0, 0), shape))
    find_zero_on_diagonal(lower, status)


def solve_by_factor(c: Any, b: Any, x: Any, lower: bool) -> None:
    first, second = "NC" if lower else "CN"
    substitute(c, b, x, lower=lower, trans=first)
    substitute(c, x, lower=lower, trans=second)
