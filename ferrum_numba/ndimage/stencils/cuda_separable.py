"""A separable filter in one kernel: down the columns in registers, then along the rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.boundaries import is_stored
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value
from ferrum_numba.ndimage.stencils.arithmetic import Weight, located, tapped
from ferrum_numba.ndimage.stencils.cuda import Lines, SeparableKernel
from ferrum_numba.ndimage.stencils.cuda_tile import Tile, get, put
from ferrum_numba.ndimage.stencils.taps import line_runs

_INT64 = np.dtype(np.int64)


class _Block:
    def __init__(self, spec: SeparableKernel, x: Value, out: Value, given: Lines) -> None:
        self.spec, self.form, self.given, self.x = spec, spec.form, given, x
        self.tile = Tile(spec.form, spec.access, given.tiles, out, spec.depth)
        self.threads, self.height = spec.strip
        self.itemsize, self.box_rows = spec.form.total.itemsize, self.height + spec.taps[0] - 1
        self.pitch = self.threads * self.itemsize
        self.strip = ptx.shared_address(static_shared(self.height * self.pitch))
        self.offsets = ptx.shared_address(static_shared(8 * (self.box_rows + 1)))

    def _filtered(self, axis: int, results: int, read: Callable[[int, int], Any]) -> list[Any]:
        """`read(result, tap)` gives an element."""
        taps = self.spec.taps[axis]
        if taps == 1:
            return [read(result, 0) for result in range(results)]
        rule = self.form.rules[-axis]
        weights = self.given.weights[-taps:] if axis else self.given.weights
        totals: list[Any] = [None] * results
        for start, count, sign in line_runs(taps, rule.order):
            for tap in range(start, start + count):
                weight = Weight(None if rule.weights is None else weights[tap])
                for i, total in enumerate(totals):
                    partner = partial(read, i, taps - 1 - tap)
                    totals[i] = tapped(rule, total, read(i, tap), weight, sign, partner)
        return totals

    def _list_rows(self) -> None:
        """Rows are folded once for the block, so that the edges cost no more than the middle."""
        tile = self.tile
        for row in loop(tile.thread, self.box_rows + self.box_rows % 2, self.threads, rolled=True):
            place, _ = located(tile.rows, tile.first[-2] + row)
            put(self.offsets + 8 * row, 0, _INT64, [place * tile.rows.step])

    def _down(self) -> None:
        spec, form, tile = self.spec, self.form, self.tile
        column, channel = _divided(tile.thread, spec.depth)
        place, has_column = located(tile.columns, tile.first[-1] + column)
        planes = zip(tile.first, tile.outer, strict=False)
        source = sum((index * axis.step for index, axis in planes), self.x)
        source += (place * spec.depth + channel) * tile.columns.step
        offsets = [
            x for i in range(0, self.box_rows, 2) for x in get(self.offsets, 8 * i, _INT64, 2)
        ]
        elements = [form.entered(tile.read(source + at)) for at in offsets[: self.box_rows]]
        if spec.fills:
            top, mode = tile.first[-2], tile.rows.mode.astype(np.int32)
            size = tile.rows.size.astype(top.dtype)
            elements = [
                where(is_stored(top + row, size, mode), x, tile.fill)
                for row, x in enumerate(elements)
            ]
        for row, total in enumerate(self._filtered(0, self.height, lambda i, k: elements[i + k])):
            if len(form.rules) > 1:
                total = form.handed_on(total, self.given.divisors[0])
            total = where(not spec.fills or has_column, total, tile.fill)
            put(self.strip + tile.thread * self.itemsize, row * self.pitch, form.total, [total])

    def _across(self, row: Value, place: Value) -> list[Any]:
        run, address = self.spec.run, self.strip + row * self.pitch + place * self.itemsize

        @functools.cache
        def fetched(number: int) -> Any:
            return get(address, number * run * self.itemsize, self.form.total, run)

        def read(result: int, tap: int) -> Any:
            number, within = divmod(result + tap * self.spec.depth, run)
            return fetched(number)[within]

        return self._filtered(1, run, read)

    def _write_run(self, row: Value, place: Value) -> None:
        self.tile.write(row, place, self._across(row, place), self.given.divisors[1])

    def _write_through(self, spare: Value, top: Value, row: Value, place: Value) -> None:
        """Where runs are not aligned, a warp trades them so that each store is still coalesced."""
        tile, run, total = self.tile, self.spec.run, self.form.total
        own = spare + tile.thread * (run * self.itemsize)
        when(tile.has(row, place), lambda: put(own, 0, total, self._across(row, place)))
        ptx.warp_barrier()

        for start in range(0, run * WARP, WARP):
            at = (tile.thread & -WARP) * run + (tile.thread & WARP - 1) + start
            below, place = _divided(at, self.threads)
            wanted = tile.has(top + below, place)
            number = get(spare + at * self.itemsize, 0, total, 1, wanted)
            tile.write(top + below, place, number, self.given.divisors[1], wanted)
        ptx.warp_barrier()

    def run(self) -> None:
        spec, tile, run = self.spec, self.tile, self.spec.run
        self._list_rows()
        ptx.barrier()
        margin = (spec.taps[1] - 1) * spec.depth
        when(tile.thread < (tile.length + run - 1 & -run) + margin + -margin % run, self._down)
        ptx.barrier()
        below, place = _divided(tile.thread * run, self.threads)
        spare = None if spec.writes_runs else ptx.shared_address(static_shared(run * self.pitch))
        for top in loop(0, tile.height, run, rolled=True):
            row = top + below
            if spare is None:
                when(tile.has(row, place), partial(self._write_run, row, place))
            else:
                self._write_through(spare, top, row, place)


def _divided(number: Value, size: int) -> tuple[Value, Value]:
    quotient = (number.view(np.uint32) // size).view(np.int32)
    return quotient, number - quotient * size


def build(spec: SeparableKernel) -> Any:
    @unrolled
    def filter_tile(x: Value, out: Value, given: Lines) -> None:
        _Block(spec, x, out, given).run()

    @cuda_jit
    def separable_filter(x: int, out: int, constants: Lines) -> None:
        """A thread loads a column of the tile and its margins, filters it, and leaves it in shared
        memory (at most 32 KiB). After a barrier it makes 16 bytes of a row at a time."""
        filter_tile(x, out, constants)

    return separable_filter
