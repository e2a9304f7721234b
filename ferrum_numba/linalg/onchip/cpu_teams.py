"""The CPU's two uses of its lanes: a matrix in each, or a row of one tall matrix in each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.blas.sums import add
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, Combine, choose, each, leaves, spread
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, minimum
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant, vector
from ferrum_numba.linalg.onchip.team import Row, Span, Team, Tile
from ferrum_numba.tensor.reductions.cuda import log2

_STRETCH, _MOST_STRETCHES = 32, 256


@dataclass(frozen=True, eq=False)
class LaneTile(Tile):
    """An element is a vector of real parts, and then any vector of imaginary ones."""

    lanes: int = 1
    touched: int = 1  # how many of them an access has
    present: Condition = True

    def _parts(self) -> list[Value]:
        size = real_dtype(self.dtype).itemsize
        first = self.address + self.offset
        if first.lanes > 1:
            first = first + simd.lane_numbers(self.lanes) * size
        return [first + at * self.lanes for at in range(0, self.dtype.itemsize, size)]

    def get(self, where: Condition = True) -> Any:
        part, every = real_dtype(self.dtype), constant(True, np.bool_, self.lanes)
        parts = [
            simd.gather(at, part, every) if at.lanes > 1 else load(at, part, self.touched)
            for at in self._parts()
        ]
        return Complex(*parts) if len(parts) > 1 else parts[0]

    def put(self, number: Any, where: Condition = True) -> None:
        if self.present is not True:
            number = choose(self.present, number, self.get())
        for at, part in zip(self._parts(), leaves(number), strict=True):
            whole = part.astype(real_dtype(self.dtype)).broadcast(self.touched)
            if at.lanes > 1:
                simd.scatter(at, whole, constant(True, np.bool_, self.lanes))
            else:
                store(at, whole)


class _OneThread(Team):
    """Rounding errors grow with the length of a chain of additions, so it cuts a long one up."""

    _width = 1  # the rows that it takes at once

    def in_stretches(
        self, span: Span, part: Callable[[Span], Any], zero: Any, combine: Combine = add
    ) -> Any:
        start, stop = map(self.index, span)
        least = _STRETCH * self._width
        length = least + (stop - start >> log2(_MOST_STRETCHES) & -least)
        total = Carried(self._spread(zero))
        for low in loop(start, stop, length, rolled=True):
            total.set(combine(total.get(), part((low, minimum(low + length, stop)))))
        return total.get()

    def _spread(self, bundle: Any) -> Any:
        return spread(bundle, self.lanes * self._width)


class Batched(_OneThread):
    def __init__(self, lanes: int, dtype: np.dtype[Any]) -> None:
        self.lanes, self._beside = lanes, np.dtype(f"i{real_dtype(dtype).itemsize}")

    def number(self, row: Any) -> Value:
        return super().number(row.astype(self._beside))

    def any(self, condition: Value, agreed: bool = False) -> Value:
        return simd.any_lane(condition)

    def swap_rows(self, a: Tile, k: Value, p: Value, copy: Tile | None = None) -> None:
        """A lane at a time, from addresses that are found once: quicker than gathers or blends."""
        size = real_dtype(a.dtype).itemsize
        rows = [a.at(p.lane(lane), 0) for lane in range(self.lanes)]
        rows = [replace(row, offset=row.offset + i * size, touched=1) for i, row in enumerate(rows)]  # type: ignore[call-arg]
        for j in self.steps(0, a.columns):
            old, new = a[k, j], each(lambda *parts: vector(parts), *(row[0, j] for row in rows))
            for lane, row in enumerate(rows):
                row[0, j] = each(partial(Value.lane, position=lane), old)
            a[k, j] = new
            if copy is not None:
                copy[0, j] = new


@dataclass(frozen=True, eq=False)
class TallTile(LaneTile):
    """Rows lie in groups of `lanes`, each group as one row of a LaneTile. `down` is a group's."""

    def at(self, i: Any, j: Any) -> Tile:
        if isinstance(i, Row):
            return replace(self, touched=self.lanes, present=i.present)._in_group(i.place, j)
        within = (i & self.lanes - 1) * real_dtype(self.dtype).itemsize
        return replace(self, address=self.address + within)._in_group(i >> log2(self.lanes), j)

    def _in_group(self, group: Any, j: Any) -> Tile:
        return Tile.at(self, group, j)


class Tall(_OneThread):
    """What belongs to the matrix is a scalar, and what belongs to a `Row` is a vector."""

    def __init__(self, lanes: int, dtype: np.dtype[Any]) -> None:
        self._width, self._beside = lanes, np.dtype(f"i{real_dtype(dtype).itemsize}")

    def rows(self, start: Any, stop: Any) -> Iterator[Row]:
        start, stop, width = self.index(start), self.index(stop), self._width
        for group in self.steps(start >> log2(width), stop + width - 1 >> log2(width)):
            first, low, high = (x.astype(self._beside) for x in (group * width, start, stop))
            numbers = first + simd.constants(range(width), self._beside)
            yield Row(numbers, group, (numbers >= low) & (numbers < high))

    def number(self, row: Any) -> Value:
        return row.number if isinstance(row, Row) else row.astype(self._beside)

    def any(self, condition: Value, agreed: bool = False) -> Value:
        return condition

    def _own_total(
        self, span: Span, term: Callable[[Any], Any], combine: Combine, identity: Any
    ) -> Any:
        def if_present(row: Row) -> Any:
            return choose(row.present, term(row), identity)

        return super()._own_total(span, if_present, combine, self._spread(identity))

    def reduce(self, bundle: Any, combine: Combine) -> Any:
        return simd.folded(bundle, combine)

    def column_sums(
        self, sums: Tile, rows: Span, columns: Span, term: Callable[[Any, Value], Any]
    ) -> None:
        for first, count in self.bunches(*columns):
            wanted = [first + j for j in range(count)]
            totals = self.sum(
                rows,
                lambda i, wanted=wanted: tuple(term(i, j) for j in wanted),  # type: ignore[misc]
                (self.constant(0, sums.dtype),) * count,
            )
            for j, total in zip(wanted, totals, strict=True):
                sums[0, j] = total
