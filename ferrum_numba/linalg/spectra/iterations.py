"""Implicitly shifted QR iterations on a small real tridiagonal or bidiagonal matrix.

Each of the matrices that run in step has a sweep of its own, between two negligible elements;
outside that, its rotations are exactly the identity. Those of a CPU deflate the same row together.
Every member of a team follows the sweep, and turns its own elements of the vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from ferrum_numba.jit.bundles import Carried, choose, each, repeating
from ferrum_numba.jit.control import when
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import larger, like, square_root
from ferrum_numba.linalg.onchip import Team, Tile
from ferrum_numba.linalg.spectra.arithmetic import epsilon, only_if
from ferrum_numba.linalg.spectra.rotations import Rotation, Turning, TurningInRegisters

_STRICT_SWEEPS = 3  # after which the tolerance grows: no shift tells apart values an ulp apart
_PATIENCE = 12  # sweeps for one value, after which it need be accurate only beside the largest
_MOST_SWEEPS = 90


class _Block(NamedTuple):
    """The rows from `begin` to `last`. No matrix in step has a `last` beyond `bound`."""

    begin: Value
    last: Value
    bound: Value


class _Tolerance(NamedTuple):
    relative: Value
    floor: Value


def _lesser(a: tuple[Value, Value], b: tuple[Value, Value]) -> Any:
    return choose(b[0] < a[0], b, a)


class Iteration:
    """`beside[0, i]` joins `i - 1` and `i`, and is zero at both ends. Each vector is a row."""

    negligible: ClassVar[float]  # in epsilons of the sum of its neighbours on the diagonal

    def __init__(
        self, team: Team, diagonal: Tile, beside: Tile, sides: Sequence[tuple[Tile, int]]
    ) -> None:
        """Each side has its vectors, and how many elements of one a GPU's member has at most."""
        self.team, self.diagonal, self.beside, self.sides = team, diagonal, beside, sides
        self.n, self.zero = diagonal.columns, team.constant(0, diagonal.dtype)

    def _sweep(self, block: _Block) -> None:
        raise NotImplementedError

    def _chase(self, block: _Block, step: Callable[..., tuple[Any, ...]]) -> None:
        """`step(state, is_on, starts, next_diagonal, next_beside)` for each row.

        The state is the element before the row's, the bulge, and the row's two elements. A step
        gives the finished elements of the diagonal and before it, the state, and the rotations.
        """
        team = self.team
        state = Carried((self.zero, self.zero, self.diagonal[0, 0], self.beside[0, 1]))
        sides = [
            TurningInRegisters(team, vectors, held) if on_gpu() else Turning(team, vectors)
            for vectors, held in self.sides
        ]
        for i in self._rows(block.bound):
            ahead, number = (self.diagonal[0, i + 1], self.beside[0, i + 2]), team.number(i)
            turns = [side.step(i) for side in sides]
            team.sync()
            is_on = (number >= block.begin) & (number < team.number(block.last))
            finished, later, *rotations = step(state.get(), is_on, number == block.begin, *ahead)
            self._record(i, *finished)
            state.set(later)
            for turn, rotation in zip(turns, rotations, strict=False):
                turn(rotation)
        team.sync()
        self._record(block.bound, state.get()[2], state.get()[0])
        for side in sides:
            side.end(block.bound)

    def _rows(self, stop: Value) -> Iterator[Value]:
        """A GPU takes a few in each turn of its loop, which saves moving their addresses."""
        if not on_gpu():
            return self.team.steps(0, stop)
        return (first + i for first, count in self.team.bunches(0, stop) for i in range(count))

    def _record(self, i: Value, diagonal: Value, beside: Value) -> None:
        if self.team.size == 1:
            self.diagonal[0, i], self.beside[0, i] = diagonal, beside
            return
        is_first = self.team.rank == 0  # one store serves for both
        line = replace(
            self.diagonal, address=select(is_first, self.diagonal.address, self.beside.address)
        )
        line.at(0, i).put(select(is_first, diagonal, beside), self.team.rank < 2)

    def _tolerance(self, sweeps: Value) -> _Tolerance:
        eps, late = epsilon(self.zero), larger(sweeps - _STRICT_SWEEPS, 0).astype(self.zero.dtype)
        floor = select(sweeps < _PATIENCE, self.zero + eps * eps, eps)
        return _Tolerance((self.negligible + 0.25 * late) * eps, floor)

    def _is_joined(self, i: Value, tolerance: _Tolerance) -> Value:
        size = absolute(self.diagonal[0, i - 1]) + absolute(self.diagonal[0, i])
        return absolute(self.beside[0, i]) > larger(tolerance.relative * size, tolerance.floor)

    def _block(self, last: Value, bound: Value, tolerance: _Tolerance) -> _Block:
        team, top = self.team, self.team.number(self.team.index(0))

        def cut(i: Value) -> Value:
            return select(self._is_joined(i, tolerance), top, team.number(i))

        return _Block(team.fold(1, last + 1, cut, larger, top), last, bound)

    def converge(self) -> Value:
        """Whether it failed to."""
        team, failed = self.team, Carried(self.zero != 0)
        state = Carried((team.index(self.n - 1), team.index(0)))

        def sweep(last: Value, bound: Value, tolerance: _Tolerance) -> None:
            self._sweep(self._block(last, bound, tolerance))
            state.set((last, state.get()[1] + 1))

        for back in team.steps(1, self.n):
            bound = self.n - back
            with repeating() as stop_if:
                team.sync()
                last, sweeps = state.get()
                tolerance, gives_up = self._tolerance(sweeps), sweeps == _MOST_SWEEPS
                is_joined = self._is_joined(larger(last, 1), tolerance) & (last > 0)
                failed.set(failed.get() | (is_joined & gives_up))
                goes_on = (is_joined if on_gpu() else team.any(is_joined)) & ~gives_up
                settles = ~goes_on & (last > 0)
                state.set(choose(goes_on, (last, sweeps), (larger(last - 1, 0), team.index(0))))
                stop_if(~self._anywhere(state.get()[0] == bound))
                when(~self._anywhere(settles), partial(sweep, last, bound, tolerance))
        return failed.get()

    def _anywhere(self, condition: Value) -> Value:
        return self.team.any(condition) if on_gpu() else condition

    def _corner(self, block: _Block) -> tuple[Value, Value, Value]:
        last = larger(block.last, 1)
        return self.diagonal[0, last - 1], self.beside[0, last], self.diagonal[0, last]

    def sort(self, sign: float) -> None:
        """Ascending, or with a negative sign descending."""
        team, values = self.team, self.diagonal.transposed

        def entry(i: Value) -> tuple[Value, Value]:
            return values[i, 0] * sign, team.number(i)

        for k in team.steps(0, self.n - 1):
            team.sync()
            _, best = team.fold(k + 1, self.n, entry, _lesser, entry(k))
            for tile in (values, *(vectors for vectors, _ in self.sides)):
                team.swap_rows(tile, k, best)
        team.sync()


class Tridiagonal(Iteration):
    negligible = 0.5

    def _sweep(self, block: _Block) -> None:
        """With Wilkinson's shift."""
        above, link, below = self._corner(block)
        half = 0.5 * (above - below)
        shift = below - link * link / (
            half + copysign(square_root(half * half + link * link), half)
        )

        def step(state: Any, is_on: Value, starts: Value, *ahead: Value) -> tuple[Any, ...]:
            (before, bulge, a, b), (next_diagonal, next_beside) = state, ahead
            rotation = Rotation.of(choose(starts, (a - shift, b), (before, bulge)), is_on)
            cosine, sine, length = rotation
            mixed = sine * (next_diagonal - a) + 2 * b * cosine
            later = (
                cosine * mixed - b, sine * next_beside, next_diagonal - sine * mixed,
                cosine * next_beside,
            )  # fmt: skip
            return (a + sine * mixed, select(starts, before, length)), later, rotation

        self._chase(block, step)


class Bidiagonal(Iteration):
    """Its vectors are the right ones and the left ones."""

    negligible = 1.0

    def _is_singular(self, block: _Block) -> Value:
        """To working precision."""
        team, end = self.team, absolute(self.diagonal[0, block.last])

        def extremes(i: Value) -> tuple[Value, Value]:
            size = select(team.number(i) >= block.begin, absolute(self.diagonal[0, i]), end)
            return -size, size

        negated, most = team.fold(0, block.last, extremes, partial(each, larger), (-end, end))
        return -negated <= epsilon(most) * most

    def _sweep(self, block: _Block) -> None:
        """A singular block gets Demmel and Kahan's zero shift."""
        above, link, below = map(absolute, self._corner(block))
        spans = [square_root(x * x + link * link) for x in (above + below, above - below)]
        shift = 2 * above * below / (spans[0] + spans[1])
        unshifted = self._is_singular(block)

        def aim_at(a: Value) -> Value:
            return (absolute(a) - shift) * (copysign(like(a, 1), a) + shift / a)

        # The rows of a CPU's lanes cannot be read at once, but its quotients are cheap.
        known = aim_at(self.diagonal[0, block.begin]) if on_gpu() else None

        def step(state: Any, is_on: Value, starts: Value, *ahead: Value) -> tuple[Any, ...]:
            (before, bulge, a, b), (next_diagonal, next_beside) = state, ahead
            shifted = aim_at(a) if known is None else known
            aim = choose(unshifted, (a, b), choose(starts, (shifted, b), (before, bulge)))
            right = Rotation.of(aim, is_on)
            a, b = right.turned(a, b)
            left = Rotation.of((a, right.sine * next_diagonal), is_on)
            finished = left.length, select(starts, before, right.turned(before, bulge)[0])
            b, a = left.turned(only_if(~(unshifted & is_on), b), right.cosine * next_diagonal)
            return finished, (b, left.sine * next_beside, a, left.cosine * next_beside), right, left

        self._chase(block, step)
