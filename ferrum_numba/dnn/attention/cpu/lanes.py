"""Panels: working memory in which each vector lane belongs to one of a block's resident rows.

With the rows across the lanes, a softmax needs no sum over lanes, and the streamed rows are read an
element at a time, so they are never transposed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried, pairwise
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant, select


class Rows(NamedTuple):
    """Rows of an array, whose addresses are listed at `starts`. `across` is None if dense."""

    starts: Value
    dtype: DType
    across: Value | None


@dataclass(frozen=True)
class Panels:
    """A panel's line has `vectors` vectors. A product sums `height` lines in registers at once."""

    real: DType
    lanes: int
    vectors: int
    height: int

    @property
    def rows(self) -> int:
        return self.lanes * self.vectors

    @property
    def pitch(self) -> int:
        return self.rows * self.real.itemsize

    def filled(self, number: float) -> tuple[Value, ...]:
        return (constant(number, self.real, self.lanes),) * self.vectors

    def _at(self, panel: Value, line: Any, vector: Any) -> Value:
        return panel + line * self.pitch + vector * (self.pitch // self.vectors)

    def get(self, panel: Value, line: Any) -> tuple[Value, ...]:
        places = (self._at(panel, line, i) for i in range(self.vectors))
        return tuple(load(at, self.real, self.lanes) for at in places)

    def put(self, panel: Value, line: Any, vectors: Sequence[Value]) -> None:
        for i, x in enumerate(vectors):
            store(self._at(panel, line, i), x)

    def read(self, rows: Rows, start: Value, column: Value, count: Value) -> Value:
        """A vector along the row at `start`, with zeros from column `count` on."""
        at = start + column * (rows.dtype.itemsize if rows.across is None else rows.across)
        return spaced.read(at, rows.across, rows.dtype, self.lanes, count - column).astype(
            self.real
        )

    def _squares(self, rows: Rows, count: Value) -> Iterator[tuple[Value, Value, list[Value]]]:
        """A vector, a first column, and the addresses of the rows in the vector's lanes."""
        for vector in loop(0, self.vectors, rolled=True):
            first = rows.starts + vector * (8 * self.lanes)
            for column in loop(0, count, self.lanes, rolled=True):
                yield vector, column, [load(first + 8 * i, np.int64) for i in range(self.lanes)]

    def fill(self, panel: Value, rows: Rows, first: Any, count: Value) -> None:
        """A line for each of `count` columns from `first`."""
        for vector, column, starts in self._squares(rows, count):
            square = [self.read(rows, x, first + column, first + count) for x in starts]
            for i, line in enumerate(simd.transposed(square)):
                store(self._at(panel, column + i, vector), line)

    def drain(self, panel: Value, rows: Rows, count: Value) -> None:
        """The inverse of `fill`, into dense rows."""
        for vector, column, starts in self._squares(rows, count):
            places = (self._at(panel, column + i, vector) for i in range(self.lanes))
            square = simd.transposed([load(at, self.real, self.lanes) for at in places])
            for start, row in zip(starts, square, strict=True):
                simd.store_run(
                    start + column * rows.dtype.itemsize, rows.dtype, row, count - column
                )

    def multiply(
        self, first: Value, steps: tuple[Any, Any], panel: Value, sizes: tuple[Value, Value],
        finish: Callable[[Value, Sequence[Value]], None], skips_zeros: bool = False,
    ) -> None:  # fmt: skip
        """`finish` takes each line of a matrix times a panel. Lines are rounded up to `height`.

        If it `skips_zeros`, a zero in the panel gives zero even when it meets NaN.
        """
        for top in loop(0, sizes[0], self.height, rolled=True):
            starts = [first + (top + i) * steps[0] for i in range(self.height)]
            sums = Carried(self.filled(0) * self.height)
            add_up = partial(self._add_up, sums, starts, steps[1], panel, sizes[1])
            add_up(False)
            if skips_zeros:
                spoiled = pairwise(add, sums.get()) * 0.0 != 0
                when(simd.any_lane(spoiled), partial(add_up, True))
            for i, at in enumerate(range(0, self.height * self.vectors, self.vectors)):
                finish(top + i, sums.get()[at : at + self.vectors])

    def _add_up(
        self, sums: Carried, starts: Sequence[Value], step: Any, panel: Value, depth: Value,
        skips_zeros: bool,
    ) -> None:  # fmt: skip
        sums.set(self.filled(0) * self.height)
        for k in loop(0, depth, rolled=True):
            line, totals = self.get(panel, k), iter(sums.get())
            fresh = []
            for start in starts:
                x = load(start + k * step, self.real)
                factors = [select(y == 0, 0.0, x) if skips_zeros else x for y in line]
                fresh += [next(totals) + a * y for a, y in zip(factors, line, strict=True)]
            sums.set(tuple(fresh))
