"""Planning a convolution on the CPU. The number of threads changes no sum."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Buffer, Linear, Stage
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.blas.cpu.methods import ceil_div, even_block, lanes_for, registers, round_up
from ferrum_numba.blas.cpu.multiplying import Ahead, Pitches, Progress, Tiles
from ferrum_numba.blas.cpu.packing import Panels
from ferrum_numba.blas.cpu.planner import schedule
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import Dimension, merge_dimensions
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.dnn.convolution.correlation import Correlation, correlations
from ferrum_numba.dnn.convolution.cpu.blocks import (
    SQUARE,
    WHOLE_ROWS,
    Blocks,
    Body,
    Cut,
    address_of,
    call,
    copier,
    repeated,
    whole,
)
from ferrum_numba.dnn.convolution.cpu.kernels import Clear, PixelSums, Slide, TableTiles, Taps
from ferrum_numba.dnn.convolution.problem import Convolution

_LEAST_PRODUCT_ROWS = 32
_DEPTH_BYTES = 2048  # of one call, as in a matrix product
_FEW = 4  # filters or channels in a group, which leave most of a vector's lanes idle
_FEW_TAPS = 9  # for which copying the image takes as long as the sums
_SUMS_BYTES = 8 << 10  # of a block, which leave most of a first-level cache to the image
_SHORT_RUN = 32  # of products, after which storing the sums would cost too much


def tap_offsets(counts: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    """The first axis changes fastest."""
    return np.dot(steps[::-1], np.indices(counts[::-1], np.int64).reshape(len(counts), -1))


class _Packing(Blocks):
    """Each group and block of filters has a panel of weights, with a row for each product."""

    def __init__(self, problem: Correlation, tile_pixels: int) -> None:
        super().__init__(problem, tile_pixels)
        self.row = self.width * self.itemsize
        self.counts = tuple(axis.taps for axis in problem.axes[:3])
        self.panel_bytes = round_up(problem.taps * problem.channels * self.row, 64)
        panels = self.filters.counter.count
        self.panel = Buffer(shared=True).holding(
            self.panel_bytes * panels * self.groups.counter.count
        )
        self.panel += (self.filters.number + self.groups.number * panels) * self.panel_bytes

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
        turn = call(kernel, whole(1), whole(merged[0].size), self.outputs, flat, target)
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
        copy = call(kernel, *spans, source, Panels(place, tap, 0, self.row, self.width))
        is_ragged = any(cut.size % cut.block for cut in (self.filters, self.groups))
        clear = [Clear()(self.panel, self.panel_bytes)] * is_ragged
        return *clear, *before, *repeated([rows, planes], copy)

    def by_table(self, kernel: TableTiles, image: Place, steps: Sequence[int], sums: Place) -> Body:
        """`steps` are from channel to channel, and then from tap to tap."""
        problem, (columns, rows, _) = self.problem, self.pixels
        table = Table(tap_offsets, ((problem.channels, *self.counts), tuple(steps)))
        taps = Taps(problem.channels * problem.taps, Linear.of(table), self.panel)
        return (call(kernel, rows.span, columns.span, image, taps, sums),)


class _Dense(_Packing):
    """The product's tiles, with pixels down and filters across, for one row of taps at a time."""

    name = "tiles of pixels by filters"

    def __init__(self, problem: Correlation) -> None:
        dtype = problem.accumulator
        lanes = lanes_for(problem.filters, dtype)
        vectors = even_block(ceil_div(problem.filters, lanes), registers() // 8)
        tallest, pixels = min(8, (registers() - 2) // vectors - 1), problem.axes[0].results
        rows = min(range(tallest, tallest // 2, -1), key=lambda n: ceil_div(pixels, n) * (n + 0.5))
        self.kernel = Tiles(dtype, (1, 1), False, lanes, min(rows, pixels), vectors, False)
        self.runs, self.depth, self.width = 1, problem.channels, self.kernel.width
        self.groups, self.filters = Cut(problem.groups), Cut(problem.filters, self.width)
        self.inputs, self.outputs = whole(problem.channels), self.filters.span
        super().__init__(problem, self.kernel.rows)

    def channel_step(self, x: Matrix) -> int:
        return x.across

    def multiply(self, image: Place, offsets: Sequence[int], sums: Place) -> Body:
        (columns, rows, _), size, counts = self.pixels, self.itemsize, self.counts
        run = self.depth
        if self.problem.axes[0].dilation == 1:  # a row's taps then lie together
            run, counts = run * counts[0], (1, *counts[1:])
        if run < _SHORT_RUN and self.depth * self.problem.taps * size <= _DEPTH_BYTES:
            tile = self.kernel
            kernel = TableTiles(tile.dtype, tile.lanes, tile.vectors, tile.rows, is_shared=True)
            return self.by_table(kernel, image, (size, *offsets), sums)
        block = even_block(run, _DEPTH_BYTES // size)
        starts = enumerate(tap_offsets(counts, tuple(offsets)).tolist())
        calls = []
        for (i, offset), k in itertools.product(starts, range(0, run, block)):
            spans = rows.span, columns.span, whole(self.width), whole(min(block, run - k))
            a = image._replace(address=image.address + (offset + k * size))
            b = Place(self.panel + (i * run + k) * self.row, 0, self.row, size)
            pitches = Pitches(self.kernel.rows * image.down, size)
            others = Progress(i + k, 0), Ahead(0, 0), pitches, WHOLE_ROWS
            calls.append(call(self.kernel, *spans, a, b, sums, *others))
        return tuple(calls)


class _Depthwise(_Packing):
    """Groups of few channels fill the lanes, and their filters are taken in turn."""

    name = "vectors of groups"

    def __init__(self, problem: Correlation) -> None:
        lanes = lanes_for(problem.groups, problem.accumulator)
        vectors = min(2, ceil_div(problem.groups, lanes))
        pixels = even_block(problem.axes[0].results, SQUARE if registers() > 16 else SQUARE // 2)
        self.kernel = TableTiles(problem.accumulator, lanes, vectors, pixels, is_shared=False)
        self.runs = problem.channels
        self.depth = self.width = lanes * vectors
        self.groups, self.filters = Cut(problem.groups, self.width), Cut(problem.filters)
        self.inputs = self.outputs = self.groups.span
        super().__init__(problem, pixels)

    def channel_step(self, x: Matrix) -> int:
        return x.batch[0]

    def multiply(self, image: Place, offsets: Sequence[int], sums: Place) -> Body:
        return self.by_table(self.kernel, image, (self.row, *offsets), sums)


class _InPlace(_Packing):
    """Small depthwise filters over channels that lie together, with no copy of the image."""

    name = "vectors of groups, in place"

    @staticmethod
    def kernel_for(problem: Correlation) -> PixelSums | None:
        """The groups must fill a whole number of strips, of enough vectors to overlap."""
        dtype, (x, y, z, _) = problem.accumulator, problem.axes
        lanes = lanes_for(problem.groups, dtype)
        is_small = problem.channels == problem.filters == 1 and problem.taps <= _FEW_TAPS
        is_dense = problem.x.dtype == dtype and problem.x.batch[0] == dtype.itemsize
        fitting = [n for n in range(8, 1, -1) if problem.groups % (n * lanes) == 0]
        if is_small and is_dense and z.is_plain and dtype.kind == "f" and fitting:
            return PixelSums(dtype, lanes, fitting[0], (x.taps, y.taps))
        return None

    def __init__(self, problem: Correlation, kernel: PixelSums) -> None:
        self.kernel, self.width = kernel, kernel.lanes * kernel.vectors
        self.groups, self.filters = Cut(problem.groups, self.width), Cut(1)
        self.outputs = self.groups.span
        super().__init__(problem, 1)
        (x, y, *_), most = problem.axes, _SUMS_BYTES // self.row
        columns = Cut(x.results, even_block(x.results, most))
        rows = Cut(y.results, even_block(y.results, most // columns.block))
        self.pixels = columns, rows, self.pixels[2]

    def channel_step(self, x: Matrix) -> int:
        return x.batch[0]

    def stages(self) -> list[Stage]:
        x, (columns, rows, planes), sums = self.problem.x, self.pixels, self.sums()
        starts = planes.start, self.images.start, self.groups.start
        image = Place(address_of(x, starts, (*x.folded[1:], *x.batch)), x.folded[0], x.down, 0)
        across, down = (
            Slide(cut.start * axis.stride + axis.start, axis.stride, axis.dilation, axis.size)
            for cut, axis in zip((columns, rows), self.problem.axes, strict=False)
        )
        places = image, Place(self.panel, 0, 0, 0), sums
        multiply = call(self.kernel, rows.span, columns.span, down, across, *places)
        return [
            self.stage([self.groups], *self.pack_weights()),
            self.stage([self.groups, *self.pixels, self.images], multiply, *self.write(sums)),
        ]


def _schedule(problem: Correlation) -> tuple[str, list[Stage]]:
    is_narrow = problem.channels > 0 and max(problem.channels, problem.filters) <= _FEW
    is_depthwise = is_narrow and problem.groups > problem.filters
    if not is_depthwise and (product := problem.as_product(_LEAST_PRODUCT_ROWS)):
        return schedule(product)
    problem = problem.in_four_axes()
    if is_depthwise and (kernel := _InPlace.kernel_for(problem)):
        blocks: Blocks = _InPlace(problem, kernel)
    else:
        blocks = (_Depthwise if is_depthwise else _Dense)(problem)
    return blocks.name, blocks.stages()


def plan(task: Task[Convolution]) -> Plan:
    names, phases = zip(*map(_schedule, correlations(task)), strict=True)
    return cpu_plan("; ".join(dict.fromkeys(names)), phases, len(task.inputs) + 1)
