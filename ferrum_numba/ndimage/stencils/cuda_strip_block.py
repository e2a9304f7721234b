"""What the kernels that are compiled for a window's shape share: columns in, and runs out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import divided
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.boundaries import is_stored
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, both, clamped, loop, minimum, when, where
from ferrum_numba.jit.memory import decode_element, static_shared, stored_as
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.stencils.arithmetic import Weight, combined, located, tapped
from ferrum_numba.ndimage.stencils.cuda_specs import StripKernel, Strips
from ferrum_numba.ndimage.stencils.cuda_tile import Tile, get, put, wide
from ferrum_numba.ndimage.stencils.problem import Rule
from ferrum_numba.ndimage.stencils.taps import line_runs

Read = Callable[[int], Any]
Patch = Callable[[Value, Value], Sequence[Sequence[Any]]]

_INT64 = np.dtype(np.int64)


def weighted_line(
    rule: Rule, weights: Sequence[Weight], read: Read, starts: Sequence[int], apart: int = 1
) -> list[Any]:
    """A total for each start, of elements that are so far apart."""
    totals: list[Any] = [None] * len(starts)
    for first, count, sign in line_runs(len(weights), rule.order):
        for tap in range(first, first + count):
            for i, start in enumerate(starts):
                x, opposite = read(start + tap * apart), start + (len(weights) - 1 - tap) * apart
                totals[i] = tapped(rule, totals[i], x, weights[tap], sign, partial(read, opposite))
    return totals


def flat_line(
    rule: Rule, weight: Weight, taps: int, read: Read, count: int, apart: int = 1
) -> list[Any]:
    """Totals of equal taps, from 0 to `count`. Neighbours share what lies between their ends.

    A window is the end of one stretch of `taps` elements and the start of the next (van Herk).
    """

    def running(places: range) -> list[Any]:
        totals = [None]
        for place in places:
            totals.append(tapped(rule, totals[-1], read(place), weight))
        return totals

    totals = [None] * count
    for stretch in range(0, count, taps * apart):
        for first in range(stretch, min(count, stretch + apart)):
            border = first + taps * apart
            starts = range(first, min(count, border), apart)
            ends = running(range(first, border, apart)[::-1])[::-1]
            beyond = running(range(border, border + (len(starts) - 1) * apart, apart))
            for start, end, rest in zip(starts, ends, beyond, strict=False):
                totals[start] = combined(rule, rest, end)
    return totals


class StripBlock:
    """Its `strip` of shared memory has a column for each thread, and so many `rows`."""

    def __init__(
        self, spec: StripKernel, buffers: Sequence[Value], given: Strips, rows: int
    ) -> None:
        self.spec, self.form, self.given, self.x = spec, spec.form, given, buffers[0]
        self.tile = tile = Tile(spec.form, spec.access, given.tiles, buffers[-1], spec.depth)
        self.threads, self.span, self.height = spec.strip
        self.itemsize = spec.form.total.itemsize
        self.pitch = self.threads * self.itemsize
        self.strip = ptx.shared_address(static_shared(rows * self.pitch))
        self.length, self.out_step = tile.length, tile.rows.out_step  # of a row of the strip
        planes = zip(tile.first, tile.outer, strict=False)
        self.plane = sum((index * axis.step for index, axis in planes), self.x)
        # Threads start at the first result's column, so that a warp loads whole cache lines.
        margin, before = (spec.taps[1] - 1) * spec.depth, tile.columns.before * spec.depth
        turned = tile.thread + clamped(before, 0, margin).astype(np.int32)
        self.column = where(turned < self.threads, turned, turned - self.threads)
        self.columns = (tile.length + spec.run - 1 & -spec.run) + margin + -margin % spec.run
        ptx_async.follow_earlier_launches(spec.resources.follows)

    def list_rows(self, most: int, count: Any, row: Callable[[Value], Value]) -> Value:
        """The offsets of `row(0)`, `row(1)`, ..., which are folded once for the block."""
        rows, table = self.tile.rows, ptx.shared_address(static_shared(8 * most))
        for i in loop(self.tile.thread, count, self.threads, rolled=True):
            put(table + 8 * i, 0, _INT64, [located(rows, row(i))[0] * rows.step])
        ptx.barrier()
        return table

    def listed(self, source: Value, table: Value, count: int) -> tuple[Any, ...]:
        pairs = (get(table, 8 * i, _INT64, 2) for i in range(0, count, 2))
        offsets = itertools.islice(itertools.chain.from_iterable(pairs), count)
        return tuple(self.tile.read(source + offset) for offset in offsets)

    def column_at(self, shift: Any = 0) -> tuple[Value, Condition]:
        """The address of the thread's column in the plane, and whether it is not all fill."""
        tile, depth = self.tile, self.spec.depth
        column, channel = divided(minimum(self.column, self.columns - 1), depth)
        place, has_column = located(tile.columns, tile.first[-1] + column + shift)
        source = self.plane + (place * depth + channel) * tile.columns.step
        return source, not self.spec.fills or has_column

    def entered(self, stored: Any, row: Value) -> Any:
        """An element that was loaded for this row of the input, or the fill."""
        rows, x = self.tile.rows, self.form.entered(stored)
        if not self.spec.fills:
            return x
        is_there = is_stored(row, rows.size.astype(row.dtype), rows.mode.astype(np.int32))
        return where(is_there, x, self.tile.fill)

    def blank(self, count: int) -> tuple[Any, ...]:
        """Elements as they are loaded."""
        zero = constant(0, stored_as(self.form.source))
        return (decode_element([zero, zero], self.form.source),) * count

    def keep(self, row: Any, number: Any) -> None:
        address = self.strip + self.column * self.itemsize
        if isinstance(row, Value):
            address, row = address + row * self.pitch, 0
        put(address, row * self.pitch, self.form.total, [number])

    def row(self, row: Value, place: Value, below: int = 0) -> Read:
        """The strip from a place on, which is read 16 bytes at a time."""
        run, address = self.spec.run, self.strip + row * self.pitch + place * self.itemsize

        @functools.cache
        def fetched(first: int) -> Any:
            return get(address, below * self.pitch + first * self.itemsize, self.form.total, run)

        return lambda at: fetched(at & -run)[at % run]

    def has(self, row: Value, place: Value) -> Value:
        return self.tile.has(row, place)

    def _tops(self, height: Any, step: int) -> Iterator[tuple[Any, Value]]:
        """Rows so far apart, and the address of each one's results."""
        address = Variable(self.tile.out)
        is_staged = isinstance(height, Value)
        for top in loop(0, height, step, rolled=True) if is_staged else range(0, height, step):
            yield top, address.get()
            address.set(address.get() + step * self.out_step)

    def _offset(self, row: Value, place: Value) -> Value:
        return wide(row) * self.out_step + wide(place) * self.tile.columns.out_step

    def _write_runs(self, patch: Patch, rows: int, height: Any, below: Value, place: Value) -> None:
        offset = self._offset(below, place)
        for top, address in self._tops(height, self.spec.run * rows):
            for i, totals in enumerate(patch(top + below, place)):
                wanted = self.has(top + below + i, place)
                own = address + offset + i * self.out_step
                self.tile.write(own, totals, self.given.divisors[1], wanted)

    def _write_through(
        self, patch: Patch, rows: int, height: Any, below: Value, place: Value
    ) -> None:
        """Where runs are not aligned, a warp trades them so that each store is still coalesced."""
        thread, run, dtype = self.tile.thread, self.spec.run, self.form.total
        spare, targets = ptx.shared_address(static_shared(self.span * WIDEST_ACCESS)), []
        for start in range(0, run * WARP, WARP):
            at = (thread & -WARP) * run + (thread & WARP - 1) + start
            row, column = divided(at, self.span)
            targets.append((at, row * rows, column, self._offset(row * rows, column)))
        for top, address in self._tops(height, run * rows):
            made = Carried(((self.form.identity(),) * run,) * rows)

            def make(made: Carried = made, row: Value = top + below) -> None:
                made.set(tuple(map(tuple, patch(row, place))))

            when(place < self.length, make)
            for i, totals in enumerate(made.get()):
                put(spare + thread * (run * self.itemsize), 0, dtype, totals)
                ptx.warp_barrier()
                for at, row, column, offset in targets:
                    number = get(spare + at * self.itemsize, 0, dtype)
                    wanted = self.has(top + row + i, column)
                    own = address + offset + i * self.out_step
                    self.tile.write(own, number, self.given.divisors[1], wanted)
                ptx.warp_barrier()

    def write_patches(self, patch: Patch, rows: int, height: Any) -> None:
        """`patch(row, place)` gives a run of totals for each of so many rows.

        A `height` that is known while compiling is unrolled.
        """
        below, place = divided(self.tile.thread * self.spec.run, self.span)
        arguments = patch, rows, height, below * rows, place
        works = self.span == self.threads or self.tile.thread < self.span
        if self.spec.writes_runs:
            when(both(works, place < self.length), partial(self._write_runs, *arguments))
        else:
            when(works, partial(self._write_through, *arguments))
