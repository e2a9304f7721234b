"""Planning a convolution on the CPU. The number of threads changes no sum."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Stage
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.blas.cpu.methods import even_block, lanes_for, registers
from ferrum_numba.blas.cpu.multiplying import Ahead, Pitches, Progress
from ferrum_numba.blas.cpu.planner import schedule
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.convolution.correlation import Correlation, correlations
from ferrum_numba.dnn.convolution.cpu.blocks import (
    SQUARE,
    WHOLE_ROWS,
    Blocks,
    Body,
    Cut,
    address_of,
    whole,
)
from ferrum_numba.dnn.convolution.cpu.kernels import PixelSums, Slide, TableTiles
from ferrum_numba.dnn.convolution.cpu.panels import DEPTH_BYTES, Packing, tap_offsets, tiles_for
from ferrum_numba.dnn.convolution.cpu.winograd import Winograd, pays_for
from ferrum_numba.dnn.convolution.problem import Convolution

_LEAST_PRODUCT_ROWS = 32
_FEW = 4  # filters or channels in a group, which leave most of a vector's lanes idle
_FEW_TAPS = 9  # for which copying the image takes as long as the sums
_SUMS_BYTES = 8 << 10  # of a block, which leave most of a first-level cache to the image
_SHORT_RUN = 32  # of products, after which storing the sums would cost too much


class _Dense(Packing):
    """The product's tiles, with pixels down and filters across, for one row of taps at a time."""

    name = "tiles of pixels by filters"

    def __init__(self, problem: Correlation) -> None:
        self.kernel = tiles_for(problem, problem.axes[0].results)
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
        if run < _SHORT_RUN and self.depth * self.problem.taps * size <= DEPTH_BYTES:
            tile = self.kernel
            kernel = TableTiles(tile.dtype, tile.lanes, tile.vectors, tile.rows, is_shared=True)
            return self.by_table(kernel, image, (size, *offsets), sums)
        block = even_block(run, DEPTH_BYTES // size)
        starts = enumerate(tap_offsets(counts, tuple(offsets)).tolist())
        calls = []
        for (i, offset), k in itertools.product(starts, range(0, run, block)):
            spans = rows.span, columns.span, whole(self.width), whole(min(block, run - k))
            a = image._replace(address=image.address + (offset + k * size))
            b = Place(self.panel + (i * run + k) * self.row, 0, self.row, size)
            pitches = Pitches(self.kernel.rows * image.down, size)
            others = Progress(i + k, 0), Ahead(0, 0), pitches, WHOLE_ROWS
            calls.append(self.kernel.on(*spans, a, b, sums, *others))
        return tuple(calls)


class _Depthwise(Packing):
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


class _InPlace(Packing):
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
        multiply = self.kernel.on(rows.span, columns.span, down, across, *places)
        return [
            self.stage([self.groups], *self.pack_weights()),
            self.stage([self.groups, *self.pixels, self.images], multiply, *self.write(sums)),
        ]


def _schedule(problem: Correlation) -> tuple[str, list[Stage]]:
    is_narrow = problem.channels > 0 and max(problem.channels, problem.filters) <= _FEW
    is_depthwise = is_narrow and problem.groups > problem.filters
    if not is_depthwise and (product := problem.as_product(_LEAST_PRODUCT_ROWS)):
        return schedule(product)
    spreads, problem = pays_for(problem), problem.in_four_axes()
    if is_depthwise and (kernel := _InPlace.kernel_for(problem)):
        blocks: Blocks = _InPlace(problem, kernel)
    else:
        blocks = (_Depthwise if is_depthwise else Winograd if spreads else _Dense)(problem)
    return blocks.name, blocks.stages()


def plan(task: Task[Convolution]) -> Plan:
    names, phases = zip(*map(_schedule, correlations(task)), strict=True)
    return cpu_plan("; ".join(dict.fromkeys(names)), phases, len(task.inputs) + 1)
