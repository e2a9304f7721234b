"""A small window that does not separate, unrolled over a patch of results for each thread."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import divided
from ferrum_numba.backends.cuda.elements import load_elements
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.ndimage.stencils.arithmetic import Weight, combined, tapped
from ferrum_numba.ndimage.stencils.cuda_specs import PatchKernel, Strips
from ferrum_numba.ndimage.stencils.cuda_strip_block import (
    Read,
    StripBlock,
    flat_line,
    weighted_line,
)
from ferrum_numba.ndimage.stencils.cuda_tile import get, put
from ferrum_numba.ndimage.stencils.taps import runs_in


class _Block(StripBlock):
    spec: PatchKernel

    def __init__(self, spec: PatchKernel, buffers: Sequence[Value], given: Strips) -> None:
        super().__init__(spec, buffers, given, spec.strip.height + spec.taps[0] - 1)
        (self.rule,), self.operand = spec.form.rules, buffers[1]
        self.footprint = np.frombuffer(spec.footprint, bool).reshape(spec.taps)

    def _copy_weights(self) -> None:
        """An operand goes to shared memory, where its strides no longer matter."""
        dtype, count = self.rule.weights, self.footprint.size
        assert dtype is not None
        self._weights = ptx.shared_address(static_shared(count * dtype.itemsize + WIDEST_ACCESS))
        first, down, across = self.given.weights
        for tap in loop(self.tile.thread, count, self.threads, rolled=True):
            row, column = divided(tap, self.spec.taps[1])
            address = self.operand + first + row * down + column * across
            stored = load_elements(address, 0, dtype, 1, self.spec.access.weights)
            put(self._weights + tap * dtype.itemsize, 0, dtype, stored)

    def _weight(self, tap: int) -> Weight:
        dtype = self.rule.weights
        if dtype is None or not self.spec.has_operand:
            return Weight(None if dtype is None else self.given.weights[tap])
        return Weight.of(self.rule, get(self._weights, tap * dtype.itemsize, dtype)[0])

    def _extremes(self, lines: Sequence[Read]) -> list[list[Any]]:
        """The rows of a patch share the extremes of runs of taps."""
        spec = self.spec

        @functools.cache
        def of_run(line: int, start: int, taps: int) -> list[Any]:
            def read(at: int) -> Any:
                return lines[line](start * spec.depth + at)

            return flat_line(self.rule, Weight(), taps, read, spec.run, spec.depth)

        runs = [(i, *run) for i, row in enumerate(self.footprint) for run in runs_in(row)]
        found = [[of_run(row + i, *run) for i, *run in runs] for row in range(spec.rows)]
        best = partial(functools.reduce, partial(combined, self.rule))
        return [list(map(best, zip(*each, strict=True))) for each in found]

    def _in_order(self, lines: Sequence[Read]) -> list[list[Any]]:
        spec, rule = self.spec, self.rule
        totals = [[self.form.identity()] * spec.run for _ in range(spec.rows)]
        for turn, (down, across) in enumerate(np.argwhere(self.footprint).tolist()):
            weight = self._weight(down * spec.taps[1] + across)
            sign = int(rule.order == "first apart" and not turn)
            for row, i in np.ndindex(spec.rows, spec.run):
                x = lines[row + down](i + across * spec.depth)
                totals[row][i] = tapped(rule, totals[row][i], x, weight, sign)
        return totals

    def _patch(self, row: Value, place: Value) -> list[list[Any]]:
        spec, rule = self.spec, self.rule
        lines = [self.row(row, place, below) for below in range(spec.rows + spec.taps[0] - 1)]
        if rule.weights is None:
            return self._extremes(lines)
        if rule.order in ("plain", "first apart"):
            return self._in_order(lines)
        weights = list(map(self._weight, range(self.footprint.size)))
        return [weighted_line(rule, weights, line, range(spec.run), spec.depth) for line in lines]

    def _evenly(self, source: Value, step: Value, count: int) -> tuple[Any, ...]:
        return tuple(map(self.tile.read, itertools.accumulate([source, *[step] * (count - 1)])))

    def _copy_box(self) -> Any:
        """Gives the rows that have results."""
        source, has_column = self.column_at()
        rows, top, count = self.tile.rows, self.tile.first[-2], self.height + self.spec.taps[0] - 1
        loaded, even = Carried(self.blank(count)), count + count % 2
        branch(
            (top >= 0) & (top + count <= rows.size),
            lambda: loaded.set(self._evenly(source + top * rows.step, rows.step, count)),
            lambda: loaded.set(self.listed(source, self.list_rows(even, even, top.__add__), count)),
        )
        for row, x in enumerate(loaded.get()):
            self.keep(row, where(has_column, self.entered(x, top + row), self.tile.fill))
        return self.tile.height

    def run(self) -> None:
        height = self._copy_box()
        if self.spec.has_operand:
            self._copy_weights()
        ptx.barrier()
        self.write_patches(self._patch, self.spec.rows, height)


class _WindingBlock(_Block):
    """Each row of the strip goes on where the results of the one above it end."""

    def __init__(self, spec: PatchKernel, buffers: Sequence[Value], given: Strips) -> None:
        super().__init__(spec, buffers, given)
        self.length = constant(spec.width * spec.depth, np.int32)
        self.out_step = self.tile.columns.out_step * (spec.width * spec.depth)

    def has(self, row: Value, place: Value) -> Value:
        return (place < self.length) & (row * self.length + place < self.tile.length)

    def _copy_box(self) -> Any:
        tile, spec, first = self.tile, self.spec, self.tile.first[-1]
        step = tile.columns.step * self.length

        def inside() -> None:
            source, _ = self.column_at()
            for row, x in enumerate(self._evenly(source, step, self.height)):
                self.keep(row, self.form.entered(x))

        def anywhere() -> None:
            for row in loop(0, self.height, rolled=True):
                row = row.astype(np.int32)
                source, is_there = self.column_at(row * spec.width)
                self.keep(row, where(is_there, self.form.entered(tile.read(source)), tile.fill))

        span = (self.height - 1) * spec.width + -(-self.threads // spec.depth)
        branch((first >= 0) & (first + span <= tile.columns.size), inside, anywhere)
        return (tile.length + self.length - 1) // self.length


def build(spec: PatchKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Strips) -> None:
        (_WindingBlock if spec.winds else _Block)(spec, buffers, given).run()

    @cuda_jit
    def patch_filter(buffers: tuple[int, ...], constants: Strips) -> None:
        """A thread copies a column of the tile and its margins into shared memory. After a barrier
        it makes 16 bytes of each of a few rows at a time, which share what they read."""
        filter_tile(buffers, constants)

    return patch_filter
