"""Winograd's F(2 x 2, 3 x 3): a square of results from 16 products for each channel, not 36.

A square's 4 x 4 pixels and a filter's taps are each spread into 16 points. The points' products
are summed over the channels, and those sums are gathered into results.

A result depends on no pixel outside its own window. But it is a difference of sums that have each
pixel times every tap, so a square is summed again directly if those might drown a result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import Place, at_least
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.functions import absolute
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant

TAPS, SIDE, SPAN, POINTS = 3, 2, 4, 16
_CORNERS = tuple(product(range(SIDE), repeat=2))

# How many times a square's loudness, the total size of its sums, may be that of a square nearby,
# and the size of one of its results. One result of noise in 3000 is smaller than that.
_MOST_LOUDER, _MOST_CANCELLED = 8.0, 2.0**15


def _both_ways(transform: Callable[..., list[Value]], square: Sequence[Value]) -> list[Value]:
    """Down and then across a square that is listed row by row."""
    side = math.isqrt(len(square))
    columns = [transform(*square[first::side]) for first in range(side)]
    return [x for row in zip(*columns, strict=True) for x in transform(*row)]


_spread_pixels = partial(_both_ways, lambda a, b, c, d: [a - c, b + c, c - b, d - b])
_spread_taps = partial(_both_ways, lambda a, b, c: [a, a + c + b, a + c - b, c])
_results = partial(_both_ways, lambda a, b, c, d: [a + (b + c) * 0.5, d + (b - c) * 0.5])


def _is_trusted(results: Sequence[Value], loudness: Value, nearby: Sequence[Value]) -> Value:
    """For all the filters or none, since a huge pixel's products may cancel in any one."""
    least, quietest = reduce(minimum, map(absolute, results)), reduce(minimum, nearby)
    is_quiet = (loudness <= quietest * _MOST_LOUDER) & (loudness < math.inf)
    return simd.all_lanes(is_quiet & (loudness <= least * _MOST_CANCELLED))


class Points(NamedTuple):
    """Those of a block's squares, with the bytes to the next point, row and square."""

    address: Any
    point: Any
    row: Any
    square: Any

    def of(self, row: Value, column: Value) -> Value:
        """The first point of the square that has this pixel."""
        return self.address + row // SIDE * self.row + column // SIDE * self.square


class Filters(NamedTuple):
    """A panel: for each tap and channel, a row of weights that is `pitch` bytes long."""

    address: Any
    channels: Any
    pitch: Any

    @property
    def tap(self) -> Any:
        return self.channels * self.pitch


def _squares(rows: Span, columns: Span) -> Iterator[tuple[Value, Value]]:
    for row in loop(0, rows.size, SIDE):
        for column in loop(0, columns.size, SIDE):
            yield row, column


def _pixels(image: Place, row: Value, column: Value, rows: Span, columns: Span) -> list[Value]:
    """The addresses of a square's. Past an odd side it repeats the last, for unwanted results."""
    downs, acrosses = (
        [minimum(first + i, span.size + 1) * step for i in range(SPAN)]
        for first, span, step in ((row, rows, image.item), (column, columns, image.down))
    )
    return [image.address + y + x for y, x in product(downs, acrosses)]


@dataclass(frozen=True)
class _Transform(RecordKernel):
    """It has channels or filters in its lanes, and reads and writes whole vectors."""

    dtype: DType
    lanes: int

    def vectors(self, nbytes: Value) -> Iterator[Value]:
        return loop(0, nbytes, self.lanes * self.dtype.itemsize)

    def read(self, address: Value, count: int = 1, step: Any = 0) -> list[Value]:
        return [load(address + i * step, self.dtype, self.lanes) for i in range(count)]


@dataclass(frozen=True)
class SpreadFilters(_Transform):
    """Into a panel for each point."""

    @property
    def records(self) -> tuple[Any, ...]:
        return Filters, Place

    def run(self, *records: Any) -> None:
        filters, panels = records
        for at in self.vectors(filters.tap):
            taps = self.read(filters.address + at, TAPS * TAPS, filters.tap)
            for i, point in enumerate(_spread_taps(taps)):
                store(panels.address + at + i * panels.item, point)


@dataclass(frozen=True)
class SpreadPixels(_Transform):
    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Place, Points

    def run(self, *records: Any) -> None:
        rows, columns, image, points = records
        for row, column in _squares(rows, columns):
            pixels, first = _pixels(image, row, column, rows, columns), points.of(row, column)
            for at in self.vectors(image.down):
                spread = _spread_pixels([self.read(pixel + at)[0] for pixel in pixels])
                for i, point in enumerate(spread):
                    store(first + at + i * points.point, point)


@dataclass(frozen=True)
class Gather(_Transform):
    """Whole squares of results. The sums need room for one more point, which is their loudness."""

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Points, Place, Filters, Place

    def run(self, *records: Any) -> None:
        rows, columns, sums, image, filters, results = records
        loudness = sums._replace(address=sums.address + POINTS * sums.point)

        def write(row: Value, column: Value, at: Value, square: Sequence[Value]) -> None:
            first = results.address + row * results.item + column * results.down + at
            for (i, j), result in zip(_CORNERS, square, strict=True):
                store(first + i * results.item + j * results.down, result)

        def mend(row: Value, column: Value, at: Value) -> None:
            pixels = _pixels(image, row, column, rows, columns)
            own = filters._replace(address=filters.address + at)
            write(row, column, at, self._directly(pixels, own))

        for row, column in _squares(rows, columns):
            for at in self.vectors(filters.pitch):
                own = self.read(sums.of(row, column) + at, POINTS, sums.point)
                write(row, column, at, _results(own))
                total = pairwise(operator.add, list(map(absolute, own)))
                store(loudness.of(row, column) + at, total)
        for row, column in _squares(rows, columns):
            # A pixel is in two squares along each axis, so these are the nearest without it.
            ys, xs = (
                (at_least(place - SPAN, 0), minimum(place + SPAN, span.size - 1))
                for place, span in ((row, rows), (column, columns))
            )
            places = (row, column), *((y, column) for y in ys), *((row, x) for x in xs)
            squares = [loudness.of(*place) for place in places]
            first = results.address + row * results.item + column * results.down
            for at in self.vectors(filters.pitch):
                here, *nearby = (self.read(square + at)[0] for square in squares)
                top, bottom = (
                    self.read(first + i * results.item + at, SIDE, results.down) for i in (0, 1)
                )
                when(~_is_trusted(top + bottom, here, nearby), partial(mend, row, column, at))

    def _directly(self, addresses: Sequence[Value], filters: Filters) -> Sequence[Value]:
        totals = Carried((constant(0, self.dtype, self.lanes),) * len(_CORNERS))
        for channel in loop(0, filters.channels, rolled=True):
            taps = self.read(filters.address + channel * filters.pitch, TAPS * TAPS, filters.tap)
            pixels = [load(x + channel * self.dtype.itemsize, self.dtype) for x in addresses]
            windows = (
                [pixels[(i + y) * SPAN + j + x] for y, x in product(range(TAPS), repeat=2)]
                for i, j in _CORNERS
            )
            sums = (reduce(operator.add, map(operator.mul, each, taps)) for each in windows)
            totals.set(tuple(map(operator.add, totals.get(), sums)))
        return totals.get()
