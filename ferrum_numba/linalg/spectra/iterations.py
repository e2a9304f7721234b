"""Implicitly shifted QR iterations on a small real tridiagonal or bidiagonal matrix.

The matrices that run in step deflate the same row together. Each has a sweep of its own, which
starts below its last negligible element; outside that, its rotations are exactly the identity.
Every member of a team follows the sweep, and turns its own elements of the vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.bundles import Carried, choose, repeating
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import larger, like, square_root
from ferrum_numba.linalg.onchip import Team, Tile
from ferrum_numba.linalg.onchip.team import AT_ONCE
from ferrum_numba.linalg.spectra.arithmetic import epsilon, only_if

_STRICT_SWEEPS = 3  # after which the tolerance grows: no shift tells apart values an ulp apart
_PATIENCE = 12  # sweeps for one value, after which it need be accurate only beside the largest
_MOST_SWEEPS = 90


class _Rotation(NamedTuple):
    cosine: Value
    sine: Value
    length: Value

    @staticmethod
    def of(aim: tuple[Value, Value], wanted: Value) -> _Rotation:
        """The one that takes (x, z) to (length, 0)."""
        x, z = aim
        square = x * x + z * z
        if on_gpu():  # where an exact root and two quotients would be most of a sweep's latency
            inverse = ptx.reciprocal_root(square)
            cosine, sine = x * inverse, z * inverse
            lack = 0.5 * (1 - cosine * cosine - sine * sine)
            found = _Rotation(*(rough + rough * lack for rough in (cosine, sine, square * inverse)))
        else:
            length = square_root(square)
            found = _Rotation(x / length, z / length, length)
        usable = wanted & (square > float(np.finfo(x.dtype).tiny))
        return choose(usable, found, _Rotation(like(x, 1), like(x, 0), x))

    def turned(self, a: Any, b: Any) -> tuple[Any, Any]:
        return a * self.cosine + b * self.sine, b * self.cosine - a * self.sine


class _Block(NamedTuple):
    """The rows from `begin` on, and the extremes of their diagonal's magnitudes."""

    begin: Value
    least: Value
    most: Value


class _Tolerance(NamedTuple):
    relative: Value
    floor: Value


class Iteration:
    """`beside[0, i]` joins `i - 1` and `i`, and is zero at both ends. Each vector is a row."""

    negligible: ClassVar[float]  # in epsilons of the sum of its neighbours on the diagonal

    def __init__(self, team: Team, diagonal: Tile, beside: Tile, vectors: Sequence[Tile]) -> None:
        self.team, self.diagonal, self.beside, self.vectors = team, diagonal, beside, vectors
        self.n, self.zero = diagonal.columns, team.constant(0, diagonal.dtype)

    def _sweep(self, block: _Block, last: Value) -> None:
        raise NotImplementedError

    def _steps(self, block: _Block, last: Value) -> Any:
        """Each row, whether the sweep has reached it and starts at it, and the next elements."""
        for i in self.team.steps(0, last):
            ahead, number = (self.diagonal[0, i + 1], self.beside[0, i + 2]), self.team.number(i)
            self.team.sync()
            yield i, number >= block.begin, number == block.begin, *ahead

    def _record(self, i: Value, diagonal: Value, beside: Value) -> None:
        self.diagonal.at(0, i).put(diagonal, self.team.rank == 0)
        self.beside.at(0, i).put(beside, self.team.rank == 0)

    def _turn(self, side: int, i: Value, rotation: _Rotation) -> None:
        """A GPU's thread loads several pairs before it needs the first."""
        team, count = self.team, AT_ONCE if on_gpu() else 1
        for vectors in self.vectors[side : side + 1]:
            for first in team.steps(team.rank, vectors.columns, count * team.size):
                columns = [first + more * team.size for more in range(count)]
                present = [True, *(j < vectors.columns for j in columns[1:])]
                pairs = [[vectors.at(row, j) for row in (i, i + 1)] for j in columns]
                old = [[x.get(has) for x in pair] for pair, has in zip(pairs, present, strict=True)]
                for (upper, lower), has, numbers in zip(pairs, present, old, strict=True):
                    above, below = rotation.turned(*numbers)
                    upper.put(above, has)
                    lower.put(below, has)

    def _tolerance(self, sweeps: Value) -> _Tolerance:
        eps, late = epsilon(self.zero), larger(sweeps - _STRICT_SWEEPS, 0).astype(self.zero.dtype)
        floor = select(sweeps < _PATIENCE, self.zero + eps * eps, eps)
        return _Tolerance((self.negligible + 0.25 * late) * eps, floor)

    def _is_joined(self, i: Value, tolerance: _Tolerance) -> Value:
        size = absolute(self.diagonal[0, i - 1]) + absolute(self.diagonal[0, i])
        return absolute(self.beside[0, i]) > larger(tolerance.relative * size, tolerance.floor)

    def _last_block(self, last: Value, tolerance: _Tolerance) -> _Block:
        team, first = self.team, absolute(self.diagonal[0, 0])
        block = Carried(_Block(team.number(team.index(0)), first, first))
        for i in team.steps(1, last + 1):
            (begin, least, most), size = block.get(), absolute(self.diagonal[0, i])
            longer = _Block(begin, minimum(least, size), larger(most, size))
            block.set(
                choose(self._is_joined(i, tolerance), longer, _Block(team.number(i), size, size))
            )
        return block.get()

    def converge(self) -> Value:
        """Whether it failed to."""
        team, failed = self.team, Carried(self.zero != 0)
        for back in team.steps(1, self.n):
            last, sweeps = self.n - back, Carried(team.index(0))
            with repeating() as stop_if:
                team.sync()
                tolerance = self._tolerance(sweeps.get())
                is_joined, gives_up = self._is_joined(last, tolerance), sweeps.get() == _MOST_SWEEPS
                failed.set(failed.get() | (is_joined & gives_up))
                stop_if(~team.any(is_joined) | gives_up)
                self._sweep(self._last_block(last, tolerance), last)
                sweeps.set(sweeps.get() + 1)
        return failed.get()

    def _corner(self, last: Value) -> tuple[Value, Value, Value]:
        return self.diagonal[0, last - 1], self.beside[0, last], self.diagonal[0, last]

    def sort(self, sign: float) -> None:
        """Ascending, or with a negative sign descending."""
        team, values = self.team, self.diagonal.transposed
        for k in team.steps(0, self.n - 1):
            team.sync()
            best = Carried((values[k, 0] * sign, team.number(k)))
            for i in team.steps(k + 1, self.n):
                value = values[i, 0] * sign
                best.set(choose(value < best.get()[0], (value, team.number(i)), best.get()))
            team.sync()
            for tile in (values, *self.vectors):
                team.swap_rows(tile, k, best.get()[1])
        team.sync()


class Tridiagonal(Iteration):
    negligible = 0.5

    def _sweep(self, block: _Block, last: Value) -> None:
        """With Wilkinson's shift."""
        above, link, below = self._corner(last)
        half = 0.5 * (above - below)
        shift = below - link * link / (
            half + copysign(square_root(half * half + link * link), half)
        )
        state = Carried((self.zero, self.zero, self.diagonal[0, 0], self.beside[0, 1]))
        for i, is_on, starts, next_diagonal, next_beside in self._steps(block, last):
            before, bulge, a, b = state.get()
            rotation = _Rotation.of(choose(starts, (a - shift, b), (before, bulge)), is_on)
            cosine, sine, length = rotation
            mixed = sine * (next_diagonal - a) + 2 * b * cosine
            self._record(i, a + sine * mixed, select(starts, before, length))
            state.set((
                cosine * mixed - b, sine * next_beside, next_diagonal - sine * mixed,
                cosine * next_beside,
            ))  # fmt: skip
            self._turn(0, i, rotation)
        self.team.sync()
        self._record(last, state.get()[2], state.get()[0])


class Bidiagonal(Iteration):
    """Its vectors are the right ones and the left ones."""

    negligible = 1.0

    def _sweep(self, block: _Block, last: Value) -> None:
        """A block that is singular to working precision gets Demmel and Kahan's zero shift."""
        above, link, below = map(absolute, self._corner(last))
        spans = [square_root(x * x + link * link) for x in (above + below, above - below)]
        shift = 2 * above * below / (spans[0] + spans[1])
        unshifted = block.least <= epsilon(shift) * block.most
        state = Carried((self.zero, self.zero, self.diagonal[0, 0], self.beside[0, 1]))
        for i, is_on, starts, next_diagonal, next_beside in self._steps(block, last):
            before, bulge, a, b = state.get()
            shifted = (absolute(a) - shift) * (copysign(like(a, 1), a) + shift / a)
            aim = choose(unshifted, (a, b), choose(starts, (shifted, b), (before, bulge)))
            right = _Rotation.of(aim, is_on)
            a, b = right.turned(a, b)
            left = _Rotation.of((a, right.sine * next_diagonal), is_on)
            self._record(i, left.length, select(starts, before, right.turned(before, bulge)[0]))
            b, a = left.turned(only_if(~(unshifted & is_on), b), right.cosine * next_diagonal)
            state.set((b, left.sine * next_beside, a, left.cosine * next_beside))
            self._turn(0, i, right)
            self._turn(1, i, left)
        self.team.sync()
        self._record(last, state.get()[2], state.get()[0])
