"""Winograd's method on the CPU, around the matrix product's tiles."""

from __future__ import annotations

import math

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Buffer, Call, Linear, Stage
from ferrum_numba.backends.cpu.records import Span
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.blas.cpu.methods import even_block, lanes_for
from ferrum_numba.blas.cpu.multiplying import Ahead, Pitches, Progress
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.dnn.convolution.correlation import Correlation
from ferrum_numba.dnn.convolution.cpu.blocks import (
    WHOLE_ROWS,
    Body,
    Cut,
    repeated,
    threads_of,
    whole,
)
from ferrum_numba.dnn.convolution.cpu.panels import DEPTH_BYTES, Packing, tiles_for
from ferrum_numba.dnn.convolution.cpu.winograd_kernels import (
    POINTS,
    SIDE,
    TAPS,
    Filters,
    Gather,
    Points,
    SpreadFilters,
    SpreadPixels,
)

_BLOCK_SQUARES, _BLOCK_COLUMNS = 64, 16


def _squares(problem: Correlation) -> list[int]:
    """Along a row and down an image, and then the images."""
    x, y, *_, batch = problem.axes
    return [ceil_div(x.results, SIDE), ceil_div(y.results, SIDE), batch.results]


def _has_many_squares(problem: Correlation) -> bool:
    return math.prod(_squares(problem)) > problem.filters


def pays_for(problem: Correlation) -> bool:
    """The costs are in products, for one channel and filter. They were fitted on a Zen 3."""
    *image, batch = problem.axes
    steps = [(axis.taps, axis.stride, axis.dilation) for axis in image]
    if steps != [(TAPS, 1, 1)] * 2 or problem.groups > 1 or not problem.channels:
        return False
    transforms = 14 / problem.channels + 4 / problem.filters
    passes = batch.results if _has_many_squares(problem) else 1  # over the weights' points
    cost = POINTS * (math.prod(_squares(problem)) * (1 + transforms) + 1.5 * passes + 2.5)
    return cost < 0.9 * problem.taps * problem.pixels


def _staggered(nbytes: int) -> int:
    """An odd number of cache lines, so that steps of it meet every set of a cache."""
    return round_up(nbytes, 2 * CACHE_LINE) + CACHE_LINE


class Winograd(Packing):
    """The threads share the points of the filters, or of the pixels if those are fewer.

    A thread spreads the other operand a block at a time, just before it multiplies that block.
    """

    name = "Winograd"

    def __init__(self, problem: Correlation) -> None:
        across, down, batch = _squares(problem)
        columns = even_block(across, _BLOCK_COLUMNS)
        rows = even_block(down, _BLOCK_SQUARES // columns)
        self.block_count = ceil_div(across, columns) * ceil_div(down, rows) * batch
        panels = ceil_div(problem.filters, tiles_for(problem, 1).width)
        would_idle = threads_of(problem) > panels and self.block_count > 2
        self.shares_weights = _has_many_squares(problem) or would_idle
        self.held = (columns, rows, 1) if self.shares_weights else (across, down, batch)
        self.kernel = tiles_for(problem, math.prod(self.held))
        self.runs, self.depth, self.width = 1, problem.channels, self.kernel.width
        self.groups, self.filters = Cut(1), Cut(problem.filters, self.width)
        self.inputs, self.outputs = whole(problem.channels), self.filters.span
        super().__init__(problem, 1)
        x, y, *_ = problem.axes
        self.pixels = Cut(x.results, SIDE * columns), Cut(y.results, SIDE * rows), Cut(1)
        self.taps = Filters(self.panel, self.depth, self.row)
        point = _staggered(self.depth * self.row)
        self.weights = Place(self.room_for_panels(POINTS * point), point, self.row, self.itemsize)
        self.spread = self._points(_staggered(self.depth * self.itemsize), not self.shares_weights)
        self.products = self._points(self.row, False)

    def channel_step(self, x: Matrix) -> int:
        return x.across

    def _points(self, square: int, shared: bool) -> Points:
        """Room for those of the squares that are multiplied at once."""
        point = _staggered(math.prod(self.held) * square)
        return Points(
            Buffer(shared).holding((POINTS + 1) * point), point, self.held[0] * square, square
        )

    def _of_block(self, points: Points) -> Points:
        if self.shares_weights:
            return points
        columns, rows, _ = self.pixels
        row = self.images.start * self.held[1] + rows.number * (rows.block // SIDE)
        moved = row * points.row + columns.number * (columns.block // SIDE * points.square)
        return points._replace(address=points.address + moved)

    def pack_weights(self) -> Body:
        kernel = SpreadFilters(self.problem.accumulator, self.kernel.lanes)
        return *super().pack_weights(), kernel.on(self.taps, self.weights)

    def _spread_pixels(self, image: Linear) -> Call:
        (columns, rows, _), dtype = self.pixels, self.problem.accumulator
        kernel = SpreadPixels(dtype, lanes_for(self.depth, dtype))
        return kernel.on(rows.span, columns.span, self.window(image), self._of_block(self.spread))

    def _multiply(self, squares: Span) -> Body:
        spread, products, size = self.spread, self.products, self.itemsize
        sums = Place(products.address, products.point, products.square, size)
        pitches = Pitches(self.kernel.rows * spread.square, size)
        block, calls = even_block(self.depth, DEPTH_BYTES // size), []
        for k in range(0, self.depth, block):
            spans = whole(POINTS), squares, whole(self.width), Span(self.depth - k, block)
            a = Place(spread.address + k * size, spread.point, spread.square, size)
            b = self.weights._replace(address=self.weights.address + k * self.row)
            others = Progress(k, 0), Ahead(0, 0), pitches, WHOLE_ROWS
            calls.append(self.kernel.on(*spans, a, b, sums, *others))
        return tuple(calls)

    def _gather(self, image: Linear) -> Body:
        (columns, rows, _), sums = self.pixels, self.sums()
        kernel = Gather(self.problem.accumulator, self.kernel.lanes)
        places = self._of_block(self.products), self.window(image), self.taps, sums
        return kernel.on(rows.span, columns.span, *places), *self.write(sums)

    def blocks(self, image: Linear) -> tuple[list[Cut], Body]:
        count, across = math.prod(self.held), self.held[0]
        left = across * _squares(self.problem)[1] - self.pixels[1].number * count
        spread, panel = self._spread_pixels(image), self._multiply(Span(left, count))
        panel += self._gather(image)
        if self.block_count < self.threads:
            return [self.filters, *self.pixels], (spread, *panel)
        return list(self.pixels), (spread, *repeated([self.filters], *panel))

    def stages(self) -> list[Stage]:
        if self.shares_weights:
            return super().stages()
        (image, copies), blocks = self.shared_images(), [*self.pixels, self.images]
        multiply = *self.pack_weights(), *self._multiply(whole(math.prod(self.held)))
        return [
            *copies,
            self.stage(blocks, self._spread_pixels(image)),
            self.stage([self.filters], *multiply, *repeated(blocks, *self._gather(image))),
        ]
