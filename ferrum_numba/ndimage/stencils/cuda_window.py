"""Any window, from its table of taps, over a box of the input in shared memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import divided
from ferrum_numba.backends.cuda.elements import load_elements
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.stencils import arithmetic
from ferrum_numba.ndimage.stencils.arithmetic import Weight, located
from ferrum_numba.ndimage.stencils.cuda import BOX_BYTES, THREADS, Box, WindowKernel
from ferrum_numba.ndimage.stencils.cuda_tile import Tile, get, put, wide
from ferrum_numba.ndimage.stencils.taps import Run

Locate = Callable[[Value, Value], tuple[Value, Condition]]

_LOADS_AT_AN_EDGE = 4  # in flight for a thread, where each takes much code


def _word(address: Value, offset: int) -> Value:
    return ptx.load_table(address, offset, np.int64)[0]


class _Block:
    def __init__(self, spec: WindowKernel, buffers: Sequence[Value], given: Box) -> None:
        self.spec, self.form, self.given, self.x = spec, spec.form, given, buffers[0]
        (self.rule,), self.itemsize = spec.form.rules, spec.form.element.itemsize
        self.depth = given.depth.size.astype(np.int32)
        self.tile = Tile(spec.form, spec.access, given.tiles, buffers[-1], self.depth)
        self.weights = buffers[1] if len(buffers) > 2 else given.taps.weights
        self.box = ptx.shared_address(static_shared(BOX_BYTES))
        self.spacing = given.spacing.size.astype(np.int32)
        self.has_results = self.tile.thread < given.threads.astype(np.int32)
        group, within = divided(where(self.has_results, self.tile.thread, 0), given.spacing)
        self.own = group * self.spacing * spec.results + within

    def _copy(self, box: Value, loads: int, locate: Locate) -> None:
        """`locate(row, place)` gives an address that may be read, and whether it counts."""
        tile, staged = self.tile, self.given.staged.astype(np.int32)
        for start in loop(tile.thread, staged, loads * THREADS, rolled=True):
            steps = range(0, loads * THREADS, THREADS)
            places = [
                divided(minimum(start + step, staged - 1), self.given.pitch) for step in steps
            ]
            found = [locate(*place) for place in places]
            loaded = [tile.read(address) for address, _ in found]
            for step, number, (_, counts) in zip(steps, loaded, found, strict=True):
                element = where(counts, self.form.entered(number), tile.fill)
                address, wanted = box + start * self.itemsize, not step or start + step < staged
                put(address, step * self.itemsize, self.form.element, [element], wanted)

    def _copy_box(self, box: Value, first: Sequence[Value]) -> None:
        given, rows, columns = self.given, self.tile.rows, self.tile.columns
        plane, has_plane = arithmetic.plane_of(self.x, self.tile.outer, first[:-2])
        top, left = (index.astype(np.int64) for index in first[-2:])
        corner = plane + top * rows.step + left * self.depth * columns.step

        def inside(row: Value, place: Value) -> tuple[Value, Condition]:
            return corner + wide(row) * rows.step + wide(place) * columns.step, True

        def anywhere(row: Value, place: Value) -> tuple[Value, Condition]:
            column, channel = divided(place, given.depth)
            row, has_row = located(rows, first[-2] + row)
            column, has_column = located(columns, first[-1] + column)
            address = plane + row * rows.step + (column * self.depth + channel) * columns.step
            return address, both(has_plane, both(has_row, has_column))

        has_rows = (top >= 0) & (top + given.box_rows <= rows.size)
        has_columns = (left >= 0) & (given.pitch.size <= (columns.size - left) * self.depth)
        branch(
            both(has_plane, has_rows & has_columns),
            partial(self._copy, box, self.spec.results + 2, inside),
            partial(self._copy, box, _LOADS_AT_AN_EDGE, anywhere),
        )

    def _weight(self, address: Value) -> Weight:
        dtype, alignment = self.rule.weights, self.spec.access.weights
        if dtype is None:
            return Weight()
        (stored,) = load_elements(address, 0, dtype, 1, alignment, True, ptx.load_table)
        return Weight.of(self.rule, stored)

    def _group(self, totals: Sequence[Any], run: Run, start: Value, taps: int) -> tuple[Any, ...]:
        """Neighbouring taps read nearly the same elements, so these are loaded once."""
        step, weight_step = self.given.taps.step.astype(np.int32), self.given.taps.weight_step
        origin, sign = self.box + self.own * self.itemsize, run.sign.astype(self.rule.dtype)
        own = origin + run.offset.astype(np.int32) + start * step
        other = origin + run.partner.astype(np.int32) - start * step
        first_weight = self.weights + run.weight + start * weight_step
        weights = [self._weight(first_weight + tap * weight_step) for tap in range(taps)]

        @functools.cache
        def read(is_partner: bool, at: int) -> Any:
            return get((other if is_partner else own) + at * step, 0, self.form.element)[0]

        for tap, weight in enumerate(weights):
            totals = [
                arithmetic.tapped(
                    self.rule,
                    total,
                    read(False, i + tap),
                    weight,
                    sign,
                    partial(read, True, i - tap),
                )
                for i, total in enumerate(totals)
            ]
        return tuple(totals)

    def _apply(self, run: Run, totals: Carried) -> None:
        count, done = run.taps.astype(np.int32), Variable(constant(0, np.int32))
        for taps in (8, 5, 3, 1) if self.form.total.itemsize == 4 else (5, 3, 1):
            for start in loop(done.get(), count - (taps - 1), taps, rolled=True):
                totals.set(self._group(totals.get(), run, start, taps))
                done.set(start + taps)

    def _write(self, totals: Sequence[Any]) -> None:
        """Through shared memory, so that neighbouring threads store neighbours."""
        tile, dtype = self.tile, self.form.total
        for i, total in enumerate(totals):
            address = self.box + (self.own + i * self.spacing) * dtype.itemsize
            put(address, 0, dtype, [total], self.has_results)
        ptx.barrier()

        first = self.box + tile.thread * dtype.itemsize
        for step in range(0, len(totals) * THREADS, THREADS):
            row, place = divided(tile.thread + step, self.given.pitch)
            wanted = tile.has(row, place)
            total = get(first, step * dtype.itemsize, dtype, 1, wanted)
            tile.write(tile.address(row, place), total, self.given.taps.divisor, wanted)

    def run(self) -> None:
        rule, table, first = self.rule, self.given.taps.table, self.tile.first
        blank = (self.form.identity(),) * self.spec.results
        totals = Carried(blank)
        for piece, corner, _ in arithmetic.pieces(table, len(first), _word):
            shifted = [at + shift.astype(at.dtype) for at, shift in zip(first, corner, strict=True)]
            self._copy_box(self.box + piece.place.astype(np.int32), shifted)
            ptx.barrier()
            in_parts = rule.method == "sum" and not rule.exact  # which is more accurate
            part = Carried(blank) if in_parts else totals
            for run in arithmetic.runs(table, piece, _word):
                self._apply(run, part)
            if in_parts:
                totals.set(tuple(a + b for a, b in zip(totals.get(), part.get(), strict=True)))
            ptx.barrier()  # the next box, or the results, overwrite this one
        self._write(totals.get())


def build(spec: WindowKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Box) -> None:
        _Block(spec, buffers, given).run()

    @cuda_jit
    def window_filter(buffers: tuple[int, ...], constants: Box) -> None:
        """A box (32 KiB) is one flat row, in which each tap is an offset. A thread makes results
        that lie as far apart as the taps of a run, and drops those that fall in the margin."""
        filter_tile(buffers, constants)

    return window_filter
