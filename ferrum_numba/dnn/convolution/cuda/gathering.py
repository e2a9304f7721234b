"""Reading the operands that `windows` describes, in `@unrolled` code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.operands import Access, Rescue
from ferrum_numba.blas.cuda.splitting import mending
from ferrum_numba.blas.cuda.tiled import Load
from ferrum_numba.blas.cuda.tiled_loads import Loader, Sources
from ferrum_numba.blas.cuda.writing import Mend, Places, Writer, load_run
from ferrum_numba.dnn.convolution.cuda.windows import ABSENT, Windows, entry_words
from ferrum_numba.jit.bundles import from_words
from ferrum_numba.jit.control import where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value


class Point(NamedTuple):
    """A window's first element, or a move within a window."""

    address: Value
    places: tuple[Value, ...]


def places_of(given: Windows, line: Value) -> list[Value]:
    """Of a window's first tap, along each axis."""
    *digits, last = (x.view(np.int32) for x in coordinates_of(line.view(np.uint32), given.counts))
    axes = zip(digits, given.strides, given.starts, strict=True)
    return [*(digit * stride + start for digit, stride, start in axes), last]


def window_at(given: Windows, first: Value, group: Value, line: Value) -> Point:
    places = places_of(given, line)
    moves = (at.astype(np.int64) * step for at, step in zip(places, given.steps, strict=True))
    address = sum(moves, first + group.astype(np.int64) * given.group)
    return Point(address, (where(line < given.lines, places[0], ABSENT), *places[1:-1]))


def read_entry(address: Value, offset: int, words: int) -> Point:
    loads = range(offset, offset + 4 * words, 16)
    low, high, *places = (x for at in loads for x in ptx.load_table(address, at, np.uint32, 4))
    return Point(from_words(address, [low, high]), tuple(x.view(np.int32) for x in places))


def is_inside(sizes: Sequence[Value], window: Sequence[Value], tap: Sequence[Value]) -> Value:
    axes = zip(sizes, window, tap, strict=False)
    inside = ((a + b).view(np.uint32) < size.view(np.uint32) for size, a, b in axes)
    return functools.reduce(operator.and_, inside)


class WindowLoader(Loader):
    """For the tile's lines from `top`. A thread keeps its windows, and reads each k's entry."""

    def __init__(
        self, spec: Load, threads: int, given: Windows, first: Value, place: Place, top: Value
    ) -> None:
        super().__init__(spec, threads, threads if spec.deep else WARP)
        line, k = spec.oriented(self.row, self.column)
        lines, self._depths = spec.oriented(self.rows, self.columns)
        self._sizes, self._words = given.sizes, entry_words(len(given.sizes))
        line += top.astype(np.int32)
        self._windows = {i: window_at(given, first, place.item[0], line + i) for i in lines}
        self._entry = Variable(given.table + (place.start + k) * (4 * self._words))

    def advance(self) -> Sources:
        entry, nbytes = self._entry.get(), 4 * self._words
        self._entry.set(entry + self.spec.depth * nbytes)
        taps = {k: read_entry(entry, k * nbytes, self._words) for k in self._depths}

        def address(row: int, column: int) -> Value:
            line, k = self.spec.oriented(row, column)
            return self._windows[line].address + taps[k].address

        def exists(row: int, column: int) -> Value:
            line, k = self.spec.oriented(row, column)
            return is_inside(self._sizes, self._windows[line].places, taps[k].places)

        return Sources(address, exists)


def rescuer(
    spec: Rescue | None,
    buffers: Sequence[Value],
    operands: Sequence[Windows],
    writer: Writer,
    place: Place,
) -> Mend | None:
    """The `mending` of a product of windows."""
    if spec is None:
        return None
    accesses, corner = (spec.a, spec.b), (writer.top, writer.left)

    def reader(access: Access, first: Value, given: Windows, top: Value, k: Value) -> Any:
        words = entry_words(len(given.sizes))
        tap = read_entry(given.table + k * (4 * words), 0, words)

        def read(line: Value) -> Value:
            window = window_at(given, first, place.item[0], top.astype(np.int32) + line)
            valid = is_inside(given.sizes, window.places, tap.places)
            return load_run(access, window.address + tap.address, 0, 1, valid)[0]

        return read

    def add_products(places: Places, done: Value, sums: Any) -> Any:
        both = zip(accesses, buffers, operands, corner, strict=True)
        x, weight = (reader(*each, place.start + done) for each in both)
        xs = [x(row) for row, _ in places]
        return tuple(
            tuple(total + factor * weight(column + i) for i, total in enumerate(run))
            for factor, (_, column), run in zip(xs, places, sums, strict=True)
        )

    return mending(add_products, place.depth, 1)
