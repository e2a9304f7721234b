"""A tile on the CPU: copied with its margins into a buffer, filtered there, and written out.

Taps are then constant offsets from any place in the buffer, so the lanes run on from one row to
the next. What they make of the margins is never written.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.jit.bundles import Carried, each, leaves, repeating, shaped_like
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, loop, minimum, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value
from ferrum_numba.ndimage.stencils import arithmetic
from ferrum_numba.ndimage.stencils.arithmetic import Form, Weight, located
from ferrum_numba.ndimage.stencils.frames import Axis
from ferrum_numba.ndimage.stencils.problem import Rule
from ferrum_numba.ndimage.stencils.taps import Piece, Taps

_SUMS = 8  # vectors, which keep two multipliers with a latency of four busy
_FILLED = -(1 << 63)  # in place of a column's offset


class Tile(NamedTuple):
    """A call makes at most `height` by `width` results from `corner`, an index on each axis.

    Its box is larger by `margins`. Imaginary parts lie `plane` bytes after real ones. Sums go down
    the buffer in steps of `descent` bytes, so that a tall window stays in the first-level cache.
    """

    x: Any = 0
    out: Any = 0
    box: Any = 0
    totals: Any = 0
    edges: Any = 0
    plane: Any = 0
    pitch: Any = 0
    descent: Any = 0
    height: Any = 0
    width: Any = 0
    depth: Any = 0
    margins: Any = (0, 0)
    fill: Any = (0, 0)
    taps: Any = ()
    corner: Any = ()
    axes: Any = ()


@cache
def _words(count: int) -> Any:
    return namedtuple("_words", [f"word{i}" for i in range(count)])


def _word(address: Value, offset: int) -> Value:
    return load(address + offset, np.int64)


def _weight(rule: Rule, address: Value) -> Weight:
    if rule.weights is None:
        return Weight()
    return Weight.of(rule, simd.load_elements(address, rule.weights))


def _clipped(number: Value, most: Value) -> Value:
    return where(number < 0, 0, minimum(number, most))


@dataclass(frozen=True)
class TileKernel(Kernel):
    """With `by_levels`, each piece is one run of taps that are all alike."""

    form: Form
    axes: int
    lanes: int
    by_levels: bool

    @property
    def vectors(self) -> int:
        return _SUMS // 2 if self.form.result.kind == "c" else _SUMS

    @property
    def _blank(self) -> Tile:
        taps = (Taps(),) * len(self.form.rules)
        return Tile(taps=taps, corner=(0,) * self.axes, axes=(Axis(),) * self.axes)

    @property
    def Arguments(self) -> Any:
        return _words(len(leaves(self._blank)))

    def emit(self, words: Any) -> None:
        _Work(self, shaped_like(self._blank, words)).run()


class _Work:
    def __init__(self, kernel: TileKernel, given: Tile) -> None:
        self.given, self.form, self.lanes = given, kernel.form, kernel.lanes
        self.vectors, self.itemsize = kernel.vectors, kernel.form.dtype.itemsize
        self.by_levels = kernel.by_levels
        *self.outer, self.rows, self.columns = given.axes
        self.height = minimum(given.height, self.rows.outputs - given.corner[-2])
        self.width = minimum(given.width, self.columns.outputs - given.corner[-1])
        self.box_width = self.width + given.margins[1]
        self.fill = self.form.fill(given.fill)

    def _get(self, address: Value, dtype: DType, lanes: int) -> Any:
        real = load(address, self.form.dtype, lanes)
        if dtype.kind != "c":
            return real
        return Complex(real, load(address + self.given.plane, self.form.dtype, lanes))

    def _put(self, address: Value, number: Any) -> None:
        for position, part in enumerate(leaves(number)):
            store(address + position * self.given.plane, part)

    def _along(
        self, start: Any, stop: Value, dense: Condition, move: Callable[[Value, int], None]
    ) -> None:
        """By vectors if it can, of which the last may overlap the one before."""

        def by(lanes: int) -> None:
            for at in loop(start, stop, lanes, rolled=True):
                move(minimum(at, stop - lanes) if lanes > 1 else at, lanes)

        branch(both(dense, stop - start >= self.lanes), partial(by, self.lanes), partial(by, 1))

    def _set_to_fill(self, row: Value, start: Any, stop: Value) -> None:
        def move(at: Value, lanes: int) -> None:
            self._put(row + at * self.itemsize, each(lambda x: x.broadcast(lanes), self.fill))

        self._along(start, stop, True, move)

    def _inside(self, first: Value) -> tuple[Value, Value]:
        """The columns of a box that the input has, if it starts at column `first`."""
        low, high = -first, self.columns.size - first
        return _clipped(low, self.box_width), _clipped(high, self.box_width)

    def _list_edges(self, first: Value) -> None:
        """The offset in a row of the input of each of the box's other elements."""
        (low, high), depth = self._inside(first), self.given.depth
        for edge in loop(0, low + self.box_width - high, rolled=True):
            column = where(edge < low, edge, edge - low + high)
            place, is_stored = located(self.columns, first + column)
            for channel in loop(0, depth, rolled=True):
                offset = where(is_stored, (place * depth + channel) * self.columns.step, _FILLED)
                store(self.given.edges + 8 * (column * depth + channel), offset)

    def _copy_row(self, source: Value, row: Value, first: Value) -> None:
        form, step, depth = self.form, self.columns.step, self.given.depth
        low, high = (column * depth for column in self._inside(first))

        def read(address: Value, lanes: int = 1) -> Any:
            return form.entered(simd.load_elements(address, form.source, lanes))

        def move(at: Value, lanes: int) -> None:
            self._put(row + at * self.itemsize, read(source + (first * depth + at) * step, lanes))

        self._along(low, high, step == form.source.itemsize, move)
        for start, stop in (0, low), (high, self.box_width * depth):
            for at in loop(start, stop, rolled=True):
                offset = _word(self.given.edges + 8 * at, 0)
                number = read(source + where(offset == _FILLED, 0, offset))
                self._put(row + at * self.itemsize, where(offset == _FILLED, self.fill, number))

    def _copy_box(self, box: Value, first: Sequence[Value]) -> None:
        given = self.given
        plane, has_plane = arithmetic.plane_of(given.x, self.outer, first[:-2])
        self._list_edges(first[-1])
        for line in loop(0, self.height + given.margins[0], rolled=True):
            place, has_row = located(self.rows, first[-2] + line)
            row = box + line * given.pitch
            branch(
                both(has_plane, has_row),
                partial(self._copy_row, plane + place * self.rows.step, row, first[-1]),
                partial(self._set_to_fill, row, 0, self.box_width * given.depth),
            )

    def _sums(self, position: int, piece: Piece, source: Value, starts: Sequence[Any]) -> list[Any]:
        """Neighbouring vectors of totals, after the piece's taps."""
        rule, taps = self.form.rules[position], self.given.taps[position]
        totals, vector_bytes = Carried(tuple(starts)), self.lanes * self.itemsize

        def read(address: Value, vector: int) -> Any:
            return self._get(address + vector * vector_bytes, self.form.source, self.lanes)

        for run in arithmetic.runs(taps.table, piece, _word):
            sign = run.sign.astype(rule.dtype)
            for tap in loop(0, run.taps, rolled=True):
                weight = _weight(rule, taps.weights + run.weight + tap * taps.weight_step)
                own, other = source + run.offset, source + run.partner
                own, other = own + tap * taps.step, other - tap * taps.step
                after = [
                    arithmetic.tapped(rule, t, read(own, v), weight, sign, partial(read, other, v))
                    for v, t in enumerate(totals.get())
                ]
                totals.set(tuple(after))
        return list(totals.get())

    def _apply(self, position: int, piece: Piece, source: Value, target: Value, first: Any) -> None:
        """Unless it is the `first`, the piece joins the totals that are at the target."""
        form, given, rule = self.form, self.given, self.form.rules[position]
        hands_on = position < len(form.rules) - 1
        row_bytes = (self.box_width if hands_on else self.width) * given.depth * self.itemsize
        size, end = self.lanes * self.itemsize, (self.height - 1) * given.pitch + row_bytes
        identity = form.identity(self.lanes)
        for column in loop(0, minimum(row_bytes, given.descent), self.vectors * size, rolled=True):
            for at in loop(column, end, given.descent, rolled=True):
                places = [target + at + vector * size for vector in range(self.vectors)]

                def so_far(place: Value) -> Any:
                    return where(first, identity, self._get(place, form.result, self.lanes))

                starts = [so_far(place) if rule.exact else identity for place in places]
                totals = self._sums(position, piece, source + at, starts)
                for place, total in zip(places, totals, strict=True):
                    if not (rule.exact or first is True):  # long sums are more accurate in parts
                        total = arithmetic.combined(rule, so_far(place), total)
                    if hands_on:
                        total = form.handed_on(total, given.taps[0].divisor)
                    self._put(place, total)

    def _apply_by_levels(self, piece: Piece, first: Value) -> None:
        """A long box, in steps that grow with the logarithm of its length.

        Each level replaces an element by the total of four. A digit of the length, in base four,
        says how many of a level's elements join the result.
        """
        form, given, (rule,), (taps,) = self.form, self.given, self.form.rules, self.given.taps
        size, identity = self.lanes * self.itemsize, form.identity(self.lanes)
        end = (self.height - 1) * given.pitch + self.width * given.depth * self.itemsize
        get = partial(self._get, dtype=form.result, lanes=self.lanes)
        for at in loop(0, where(first, end, 0), size, rolled=True):
            self._put(given.totals + at, identity)
        for run in arithmetic.runs(taps.table, piece, _word):
            state = Carried((run.taps, given.box, taps.step))
            with repeating() as stop_if:
                left, source, step = state.get()
                weight = _weight(rule, taps.weights)
                if weight.value is not None:
                    weight = Weight(where(step == taps.step, weight.value, 1.0))
                joined = partial(arithmetic.tapped, rule, weight=weight)
                for digit in loop(0, left & 3, rolled=True):
                    for at in loop(0, end, size, rolled=True):
                        total = joined(get(given.totals + at), get(source + digit * step + at))
                        self._put(given.totals + at, total)
                source, left = source + (left & 3) * step, left >> 2
                stop_if(left == 0)
                for at in loop(source, source + end + (left - 1) * 4 * step, size, rolled=True):
                    self._put(at, reduce(joined, (get(at + i * step) for i in range(4)), None))
                state.set((left, source, 4 * step))

    def _refill(self, first: Value) -> None:
        """The second pass sees the constant itself beyond the ends of a row."""
        given, (low, high) = self.given, self._inside(first)
        for line in loop(0, self.height, rolled=True):
            row = given.totals + line * given.pitch
            self._set_to_fill(row, 0, low * given.depth)
            self._set_to_fill(row, high * given.depth, self.box_width * given.depth)

    def _write_row(self, totals: Value, target: Value) -> None:
        form, step = self.form, self.columns.out_step

        def move(at: Value, lanes: int) -> None:
            total = self._get(totals + at * self.itemsize, form.result, lanes)
            number = form.finished(total, self.given.taps[-1].divisor)
            simd.store_elements(target + at * step, form.result, number)

        self._along(0, self.width * self.given.depth, step == form.result.itemsize, move)

    def run(self) -> None:
        given, totals = self.given, self.given.totals
        first = [at - axis.before for at, axis in zip(given.corner, given.axes, strict=True)]
        if len(given.taps) == 1:
            table = given.taps[0].table
            for piece, corner, is_first in arithmetic.pieces(table, len(first), _word):
                shifted = [at + shift for at, shift in zip(first, corner, strict=True)]
                self._copy_box(given.box + piece.place, shifted)
                if self.by_levels:
                    self._apply_by_levels(piece, is_first)
                else:
                    self._apply(0, piece, given.box, totals, is_first)
        else:
            down, across = (arithmetic.piece_at(taps.table + 8, _word) for taps in given.taps)
            self._copy_box(given.box, first)
            self._apply(0, down, given.box, totals, True)
            when(self.columns.mode == MODES.index("constant"), partial(self._refill, first[-1]))
            self._apply(1, across, totals, given.box, True)
            totals = given.box
        indices = *given.corner[:-1], given.corner[-1] * given.depth
        steps = (at * axis.out_step for at, axis in zip(indices, given.axes, strict=True))
        target = sum(steps, given.out)
        for line in loop(0, self.height, rolled=True):
            self._write_row(totals + line * given.pitch, target + line * self.rows.out_step)
