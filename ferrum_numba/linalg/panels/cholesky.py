"""Cholesky's factorization of a square that is dealt out, both ways, over a block's registers.

Every block of a panel factors the square for itself, together with its own rows from below it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import clamped, loop, when, where
from ferrum_numba.jit.functions import absolute
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, like, real_part
from ferrum_numba.linalg.onchip import Tile
from ferrum_numba.linalg.panels.kernel import Block
from ferrum_numba.linalg.panels.shapes import SquareShape
from ferrum_numba.linalg.quotients import root_and_reciprocal
from ferrum_numba.linalg.warps import get_run, new_shared, odd_pitch, put_run
from ferrum_numba.tensor.reductions.cuda import log2

_RUN = 8  # lanes that are neighbours in memory


class _Column(NamedTuple):
    """What a thread needs of a column: its elements in the thread's rows, and in its columns."""

    pivot: Value
    down: tuple[Any, ...]
    across: tuple[Any, ...]

    def scaled(self) -> _Column:
        _, reciprocal = root_and_reciprocal(self.pivot)
        down, across = (tuple(x * reciprocal for x in each) for each in self[1:])
        return _Column(self.pivot, down, across)


class _Square:
    """The thread has element (`i`, `j`) of each small square. `columns` start on the diagonal."""

    def __init__(self, shape: SquareShape, block: Block, a: Tile) -> None:
        self.shape, self.a, self.n, side = shape, a, a.columns, shape.side
        thread = ptx.thread_index()
        slow = thread >> log2(_RUN) & side - 1
        fast = thread & _RUN - 1 | thread >> log2(side) & side - _RUN
        self.i, self.j = choose(absolute(a.down) < absolute(a.across), (fast, slow), (slow, fast))
        self.rows = [self.i + side * i for i in range(shape.count)]
        self.rows_below = [
            self.i + side * (block.number * shape.below + i) for i in range(shape.below)
        ]
        self._tops = [self._top(j) for j in range(shape.count)]
        self.columns = [self._load(j) for j in range(shape.count)]
        self._pitch = odd_pitch(len(self.columns[0]) * a.dtype.itemsize)
        self._shared = new_shared(2 * side * self._pitch)
        self.failed = Carried(constant(False, np.bool_))

    def _top(self, stage: int) -> Any:
        i, j = self.rows[stage], self.j + stage * self.shape.side
        return self.a.at(i, 0).at(0, j).get((i < self.n) & (i >= j))

    def _load(self, stage: int) -> list[Carried]:
        """The top starts at zero, and gathers what one stage takes from it."""
        a, j = self.a, self.j + stage * self.shape.side
        places = [(i, i < self.n) for i in self.rows[stage + 1 :]]
        places += [(i + self.n, (i + self.n < a.rows) & (j < self.n)) for i in self.rows_below]
        rest = (a.at(i, 0).at(0, j).get(exists) for i, exists in places)
        return [Carried(x) for x in (zero(a.dtype), *rest)]

    def _share(self, stage: int, k: Any) -> _Column:
        """Steps alternate between two places, so each needs only one barrier."""
        own = tuple(cell.get() for cell in self.columns[stage])
        first = self._shared + (k & 1) * (self.shape.side * self._pitch)
        put_run(first + self.i * self._pitch, own, self.j == k)
        ptx.barrier()
        return _Column(
            get_run(first + k * self._pitch, real_part(own[0])),
            get_run(first + self.i * self._pitch, own),
            get_run(first + self.j * self._pitch, own[: self.shape.count - stage]),
        )

    def _update(self, stage: int, column: _Column, later: Sequence[int]) -> None:
        for j in later:
            for cell, x in zip(self.columns[stage + j], column.down[j:], strict=True):
                cell.set(multiply_add(-x, conjugate(column.across[j]), cell.get()))

    def _settle_tops(self, stage: int) -> None:
        """The diagonal is the largest, and would lose most if it were rounded at every step."""
        for j in range(stage, self.shape.count):
            top = self.columns[j][0]
            self._tops[j] = self._tops[j] + top.get()
            top.set(self._tops[j] if j == stage else zero(self.a.dtype))

    def eliminate(self, stage: int) -> Value:
        """The pivot of the thread's own column, which is left unscaled.

        The next column is shared as soon as it is ready, and the others are updated meanwhile.
        """
        left, later = self.n - stage * self.shape.side, range(1, self.shape.count - stage)
        self._settle_tops(stage)
        current = Carried(self._share(stage, 0).scaled())
        pivot = Carried(current.get().pivot)
        self.failed.set(self.failed.get() | (pivot.get() <= 0) & (left > 0))
        even = clamped(left + 1 & -2, 2, self.shape.side)
        for k in loop(constant(1, np.int32), even, rolled=True):
            column = current.get()
            when(self.j >= k, partial(self._update, stage, column, [0]))
            following = self._share(stage, k)
            self._update(stage, column, later)
            current.set(following.scaled())
            pivot.set(where(self.j == k, following.pivot, pivot.get()))
            self.failed.set(self.failed.get() | (following.pivot <= 0) & (left > k))
        self._update(stage, current.get(), later)
        return pivot.get()


def factor(shape: SquareShape, block: Block, a: Tile, out: Tile, other: Tile | None = None) -> None:
    square, is_first = _Square(shape, block, a), block.number == 0
    below, status = (other, None) if shape.below else (None, other)
    n, nothing = square.n, zero(a.dtype)
    for stage in range(shape.count):
        root, reciprocal = root_and_reciprocal(square.eliminate(stage))
        j = square.j + stage * shape.side
        top, *rest = (cell.get() * reciprocal for cell in square.columns[stage])
        top = where(square.i > square.j, top, like(top, where(square.i == square.j, root, 0.0)))
        column = [*[nothing] * stage, top, *rest]
        for i, x in zip(square.rows, column, strict=False):
            out.at(i, 0).at(0, j).put(x, is_first & (i < n) & (j < n))
        if below is not None:
            for i, x in zip(square.rows_below, column[shape.count :], strict=True):
                below.at(i, 0).at(0, j).put(x, (i < below.rows) & (j < n))
    if status is not None:
        status.put(square.failed.get().astype(status.dtype), ptx.thread_index() == 0)
