"""Packing the weights into the panels that the CPU's kernels read."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Buffer, Linear
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.blas.cpu.methods import even_block, lanes_for, registers
from ferrum_numba.blas.cpu.multiplying import Tiles
from ferrum_numba.blas.cpu.packing import Panels
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import Dimension, merge_dimensions
from ferrum_numba.core.plans import Table
from ferrum_numba.dnn.convolution.correlation import Correlation
from ferrum_numba.dnn.convolution.cpu.blocks import (
    SQUARE,
    Blocks,
    Body,
    Cut,
    address_of,
    copier,
    repeated,
    whole,
)
from ferrum_numba.dnn.convolution.cpu.kernels import Clear, TableTiles, Taps

DEPTH_BYTES = 2048  # of one call, as in a matrix product


def tiles_for(problem: Correlation, count: int) -> Tiles:
    """The product's kernel, for so many rows by the filters."""
    lanes = lanes_for(problem.filters, problem.accumulator)
    vectors = even_block(ceil_div(problem.filters, lanes), registers() // 8)
    tallest = min(8, (registers() - 2) // vectors - 1)
    rows = min(range(tallest, tallest // 2, -1), key=lambda n: ceil_div(count, n) * (n + 0.5))
    return Tiles(problem.accumulator, (1, 1), False, lanes, min(rows, count), vectors, False)


def tap_offsets(counts: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    """The first axis changes fastest."""
    return np.dot(steps[::-1], np.indices(counts[::-1], np.int64).reshape(len(counts), -1))


class Packing(Blocks):
    """Each group and block of filters has a panel of weights, with a row for each product."""

    shares_weights = True  # or else a thread holds only the panel that it is using

    def __init__(self, problem: Correlation, tile_pixels: int) -> None:
        super().__init__(problem, tile_pixels)
        self.row = self.width * self.itemsize
        self.counts = tuple(axis.taps for axis in problem.axes[:3])
        self.panel_bytes = round_up(problem.taps * problem.channels * self.row, CACHE_LINE)
        self.panel = self.room_for_panels(self.panel_bytes)

    def room_for_panels(self, nbytes: int) -> Linear:
        """The address of the current group's and filters'."""
        if not self.shares_weights:
            return Buffer().holding(nbytes)
        panels = self.filters.counter.count
        first = Buffer(shared=True).holding(nbytes * panels * self.groups.counter.count)
        return first + (self.filters.number + self.groups.number * panels) * nbytes

    def _turned(self, source: Place, taps: Sequence[int]) -> tuple[Place, list[int], Body] | None:
        """Filters that each lie together are transposed as they are, and then put in order."""
        problem, size = self.problem, self.problem.weight.dtype.itemsize
        axes = zip((problem.channels, *self.counts), (source.down, *taps), strict=True)
        merged = merge_dimensions(
            Dimension(n, (step,)) for n, step in sorted(axes, key=operator.itemgetter(1))
        )
        if [axis.strides for axis in merged] != [(size,)] or source.across == size:
            return None
        turned = Buffer().holding(round_up(merged[0].size, SQUARE) * self.row)
        flat = source._replace(down=size)
        kernel = copier(problem.weight.dtype, problem.accumulator, flat, self.width, True)
        target = Panels(turned, 0, 0, self.row, self.width)
        turn = kernel.on(whole(1), whole(merged[0].size), self.outputs, flat, target)
        channel, *steps = (step // size * self.row for step in (source.down, *taps))
        return Place(turned, steps[0], channel, self.itemsize), steps, (turn,)

    def pack_weights(self) -> Body:
        problem, w = self.problem, self.problem.weight
        first = address_of(w, (self.filters.start, self.groups.start), (w.down, *w.batch))
        across = self.channel_step(w.transposed)
        source, taps = Place(first, w.folded[0], w.across, across), list(w.folded[:3])
        dtype = w.dtype
        before: Body = ()
        if turned := self._turned(source, taps):
            dtype, (source, taps, before) = problem.accumulator, turned
        rows, planes = map(Cut, self.counts[1:])
        source = source._replace(
            address=source.address + rows.start * taps[1] + planes.start * taps[2]
        )
        tap = problem.channels * self.row
        place = self.panel + (rows.start + planes.start * rows.size) * (self.counts[0] * tap)
        kernel = copier(dtype, problem.accumulator, source, self.width, False)
        spans = whole(self.counts[0]), whole(problem.channels), self.outputs
        copy = kernel.on(*spans, source, Panels(place, tap, 0, self.row, self.width))
        is_ragged = any(cut.size % cut.block for cut in (self.filters, self.groups))
        clear = [Clear()(self.panel, self.panel_bytes)] * is_ragged
        return *clear, *before, *repeated([rows, planes], copy)

    def by_table(self, kernel: TableTiles, image: Place, steps: Sequence[int], sums: Place) -> Body:
        """`steps` are from channel to channel, and then from tap to tap."""
        problem, (columns, rows, _) = self.problem, self.pixels
        table = Table(tap_offsets, ((problem.channels, *self.counts), tuple(steps)))
        taps = Taps(problem.channels * problem.taps, Linear.of(table), self.panel)
        return (kernel.on(rows.span, columns.span, image, taps, sums),)
