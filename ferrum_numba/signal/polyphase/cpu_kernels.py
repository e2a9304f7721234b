"""The CPU's kernels: lines into a tile's planes and back, and sums along its rows."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Call, Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, leaves, shaped_like
from ferrum_numba.jit.control import clamped, loop, minimum, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant, shuffle, vector
from ferrum_numba.signal.polyphase.arithmetic import Form, Line, beyond, sums_at
from ferrum_numba.signal.polyphase.problem import Rate

SUMS = 8  # vectors, which keep two multipliers with a latency of four busy
LAST_SUMS = 2  # for the rows that are left; a plane has room for a whole number of these


def _words(example: Any) -> Any:
    return namedtuple("Words", [f"word{i}" for i in range(len(leaves(example)))])


def called(kernel: Kernel, arguments: Any) -> Call:
    return kernel(*leaves(arguments))


def _read(address: Value, stored: DType, dtype: DType, lanes: int = 1) -> Value:
    return simd.load_elements(address, stored, lanes).astype(dtype)


class Piece(NamedTuple):
    """Elements `first` to `first + count`, as far as `stop`, of the first `columns` or `width`."""

    array: Any = 0
    step: Any = 0
    column_step: Any = 0
    planes: Any = 0
    pitch: Any = 0
    period: Any = 0
    width: Any = 0
    columns: Any = 0
    first: Any = 0
    count: Any = 0
    stop: Any = 0
    line: Any = Line()


Method = Literal["columns", "dense columns", "transposed lines", "cycles", "woven", "transposed"]


@dataclass(frozen=True)
class Move(Kernel):
    """From a source into planes if it `gathers`, and otherwise from planes into a result.

    The `method` says what the innermost loop runs over. Cycles are "woven" in registers if they are
    dense and short, with the (period, width) in `weave`, and "transposed" if dense and long.
    Short lines that are each dense become columns as "transposed lines".
    """

    stored: DType
    dtype: DType
    lanes: int
    gathers: bool
    method: Method
    weave: tuple[int, int] = (0, 0)

    Arguments = _words(Piece())

    def _copy(self, element: Value, place: Value, lanes: int = 1) -> None:
        if self.gathers:
            store(place, _read(element, self.stored, self.dtype, lanes))
        else:
            store(element, load(place, self.dtype, lanes))

    def _place(self, given: Piece, position: Value) -> Value:
        cycle = (position.view(np.uint64) // given.period.view(np.uint64)).view(np.int64)
        plane = position - cycle * given.period
        return given.planes + plane * given.pitch + cycle * given.width * self.dtype.itemsize

    def _by_columns(self, given: Piece, position: Value) -> None:
        element = given.array + (given.first + position) * given.step
        place, size = self._place(given, position), self.dtype.itemsize
        done: Any = 0
        if self.method == "dense columns":
            done = given.columns & -self.lanes
            for column in loop(0, done, self.lanes, rolled=True):
                self._copy(
                    element + column * self.stored.itemsize, place + column * size, self.lanes
                )
        for column in loop(done, given.columns, rolled=self.method != "columns"):
            self._copy(element + column * given.column_step, place + column * size)

    def _columns_at(self, given: Piece, column: Value, lanes: int, index: Value) -> Value:
        first = given.array + column * given.column_step + index * given.step
        if lanes == 1 or self.method == "dense columns":
            return _read(first, self.stored, self.dtype, lanes)
        addresses = (first + lane * given.column_step for lane in range(lanes))
        return vector(_read(address, self.stored, self.dtype) for address in addresses)

    def _outside(self, given: Piece, position: Value) -> None:
        place, done = self._place(given, position), constant(0, np.int64)
        is_wide = self.method in ("dense columns", "transposed lines")
        for lanes in (self.lanes, 1) if is_wide else (1,):
            continued = beyond(given.line, given.first + position, self.dtype, lanes)
            for column in loop(done, given.columns & -lanes, lanes, rolled=True):
                elements = continued(partial(self._columns_at, given, column, lanes))
                store(place + column * self.dtype.itemsize, elements)
            done = given.columns & -lanes

    def _cycles(self, given: Piece, elements: Value, planes: Value, count: Value) -> None:
        size = self.dtype.itemsize
        for plane in loop(0, given.period):
            for column in loop(0, given.columns):
                element = elements + plane * given.step + column * given.column_step
                place = planes + plane * given.pitch + column * size
                for cycle in loop(0, count):
                    self._copy(
                        element + cycle * given.period * given.step,
                        place + cycle * given.width * size,
                    )

    def _woven(self, given: Piece, elements: Value, planes: Value, count: Value) -> None:
        (period, width), lanes = self.weave, self.lanes
        rows = lanes * width
        order = np.arange(period * rows).reshape(lanes, period, width).swapaxes(0, 1).ravel()
        for start in loop(0, count, lanes, rolled=True):
            cycle = minimum(start, count - lanes)  # the last turn overlaps the one before
            element = elements + cycle * (period * width * self.stored.itemsize)
            place = planes + cycle * (width * self.dtype.itemsize)
            places = [place + plane * given.pitch for plane in range(period)]
            if self.gathers:
                run = _read(element, self.stored, self.dtype, period * rows)
                for at, picks in zip(places, order.reshape(period, rows).tolist(), strict=True):
                    store(at, shuffle(picks, run))
            else:
                runs = [load(at, self.dtype, rows) for at in places]
                whole = simd.joined([*runs, *runs][: 1 << (period - 1).bit_length()])
                store(element, shuffle(np.argsort(order).tolist(), whole))

    def _transposed(self, given: Piece, elements: Value, planes: Value, count: Value) -> None:
        lanes, apart = self.lanes, given.period * self.stored.itemsize
        for start in loop(0, count, lanes, rolled=True):
            cycle = minimum(start, count - lanes)
            for first in loop(0, given.period, lanes, rolled=True):
                plane = minimum(first, given.period - lanes)
                element = elements + cycle * apart + plane * self.stored.itemsize
                place = planes + plane * given.pitch + cycle * self.dtype.itemsize
                here = [element + i * apart for i in range(lanes)]
                self._square(here, [place + i * given.pitch for i in range(lanes)])

    def _square(self, elements: list[Value], places: list[Value]) -> None:
        reads, writes = (elements, places) if self.gathers else (places, elements)
        rows = [_read(address, self.stored, self.dtype, self.lanes) for address in reads]
        for address, column in zip(writes, simd.transposed(rows), strict=True):
            store(address, column)

    def _transposed_lines(self, given: Piece, low: Value, high: Value) -> None:
        lanes = self.lanes
        for start in loop(low, high, lanes, rolled=True):
            position = minimum(start, high - lanes)
            places = [self._place(given, position + i) for i in range(lanes)]
            corner = given.array + (given.first + position) * self.stored.itemsize
            for first in loop(0, given.columns, lanes, rolled=True):
                column = minimum(first, given.columns - lanes)
                elements = [corner + (column + i) * given.column_step for i in range(lanes)]
                self._square(elements, [place + column * self.dtype.itemsize for place in places])

    def _in_bulk(self, given: Piece, low: Value, high: Value) -> tuple[Value, Value]:
        """Move most positions between these two, and give the range that was moved."""
        if self.method == "transposed lines":
            is_square = minimum(high - low, given.columns) >= self.lanes
            when(is_square, partial(self._transposed_lines, given, low, high))
            return where(is_square, low, high), high
        movers = {"cycles": self._cycles, "woven": self._woven, "transposed": self._transposed}
        if self.method not in movers:
            return high, high
        first = (low + given.period - 1) // given.period
        count, start = high // given.period - first, first * given.period
        elements = given.array + (given.first + start) * given.step
        planes = given.planes + first * given.width * self.dtype.itemsize
        are_enough = count >= (1 if self.method == "cycles" else self.lanes)
        when(are_enough, partial(movers[self.method], given, elements, planes, count))
        return where(are_enough, start, high), where(are_enough, start + count * given.period, high)

    def emit(self, words: Any) -> None:
        given = shaped_like(Piece(), words)
        given = given._replace(columns=minimum(given.columns, given.width))
        if self.method == "woven":
            given = given._replace(period=constant(self.weave[0], np.int64))
        count = minimum(given.count, given.stop - given.first)
        low = clamped(-given.first, 0, count)
        high = clamped(given.line.size - given.first, low, count)
        _around(low, self._in_bulk(given, low, high), high, partial(self._by_columns, given))
        if self.gathers:
            _around(0, (low, high), count, partial(self._outside, given))


def _around(start: Any, gap: tuple[Value, Value], stop: Value, body: Callable[..., None]) -> None:
    skipped = gap[1] - gap[0]
    for turn in loop(start, stop - skipped, rolled=True):
        body(where(turn < gap[0], turn, turn + skipped))


def _element(start: Value, step: Any, stored: DType, dtype: DType, index: Value) -> Value:
    return _read(start + index * step, stored, dtype)


class Tile(NamedTuple):
    """It has `rows`, or only the `left`. Each result has a plane for each of the `phases`."""

    planes: Any
    sums: Any
    pitch: Any
    places: Any
    weights: Any
    phases: Any
    terms: Any
    rows: Any
    left: Any


@dataclass(frozen=True)
class Sum(Kernel):
    dtype: DType
    lanes: int
    results: int

    Arguments = Tile

    def _rows(self, given: Tile, phase: Value, row: Value, vectors: int) -> None:
        size = self.dtype.itemsize
        offsets = [(row + turn * self.lanes) * size for turn in range(vectors)]
        sums = Carried(((constant(0, self.dtype, self.lanes),) * vectors,) * self.results)
        for term in loop(phase * given.terms, (phase + 1) * given.terms, rolled=True):
            place = given.planes + load(given.places + 4 * term, np.int32)
            xs = [load(place + offset, self.dtype, self.lanes) for offset in offsets]
            updated = []
            for result, totals in enumerate(sums.get()):
                weight = load(given.weights + (term * self.results + result) * size, self.dtype)
                updated.append(tuple(t + weight * x for t, x in zip(totals, xs, strict=True)))
            sums.set(tuple(updated))
        for result, totals in enumerate(sums.get()):
            plane = given.sums + (result * given.phases + phase) * given.pitch
            for offset, total in zip(offsets, totals, strict=True):
                store(plane + offset, total)

    def emit(self, given: Tile) -> None:
        rows, vectors = minimum(given.rows, given.left), SUMS // self.results
        step = vectors * self.lanes
        whole = (rows + LAST_SUMS * self.lanes - 1) & -step
        for row in loop(0, whole, step):
            for phase in loop(0, given.phases):
                self._rows(given, phase, row, vectors)
        for row in loop(whole, rows, LAST_SUMS * self.lanes):
            for phase in loop(0, given.phases):
                self._rows(given, phase, row, LAST_SUMS)


class Run(NamedTuple):
    """Outputs `first` to `first + count`, as far as `stop`. Sources come before results."""

    arrays: Any = (0,) * 4
    steps: Any = (0,) * 4
    lines: Any = (Line(),) * 2
    rate: Any = Rate(0, 0, 0, 0)
    bank: Any = 0
    first: Any = 0
    count: Any = 0
    stop: Any = 0


@dataclass(frozen=True)
class Direct(Kernel):
    """One output at a time, where a tile would be mostly empty."""

    form: Form

    Arguments = _words(Run())

    def emit(self, words: Any) -> None:
        given, form = shaped_like(Run(), words), self.form
        arrays = list(zip(given.arrays, given.steps, strict=True))
        reads = [partial(_element, *x, form.stored, form.dtype) for x in arrays[: form.sources]]
        read_tap = partial(_element, given.bank, form.dtype.itemsize, form.dtype, form.dtype)
        for output in loop(given.first, minimum(given.first + given.count, given.stop)):
            sums = sums_at(form, given.rate, output, given.lines[: form.sources], reads, read_tap)
            for (start, step), total in zip(arrays[form.sources :], sums, strict=False):
                store(start + output * step, total)
