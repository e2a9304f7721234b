"""The kernel for groups of few filters, which would leave most of a tensor core's tile empty.

A thread sums a patch of pixels for a few filters. It reads each row of the image that the patch
needs once, into registers, and adds it to every row of the patch that has a tap there. A block's
weights are in shared memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.cuda.operands import Access, Ending, Targets, buffers_of, ending_buffers
from ferrum_numba.blas.cuda.routes import Route, ceil_div, rounded_up
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.plans import Table
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation
from ferrum_numba.dnn.convolution.cuda.windows import ABSENT, Windows, entries

_FEW_FILTERS, _FEW_CHANNELS = 8, 16  # in a group
_MOST_TAPS = 16  # of a row, that are unrolled
_MOST_HELD = 40  # elements of a row, in registers
_SHARED_STEP, _MOST_SHARED = 16 << 10, 48 << 10


class Patch(NamedTuple):
    """A thread's results. Of a block's `threads`, so many `lanes` differ in their filters."""

    filters: int
    height: int
    width: int
    lanes: int
    threads: int = 128


class Constants(NamedTuple):
    """`windows` are the patches', and their table has `rows`. `depth` and `taps` walk a filter."""

    windows: Windows
    rows: Any
    filter_blocks: Divisor
    group_filters: Divisor
    depth: tuple[Divisor, ...]
    products: Any
    taps: tuple[Any, ...]
    filter_steps: tuple[Any, ...]
    height: Any
    targets: Targets


@dataclass(frozen=True)
class DirectKernel:
    """A run of `image` has a channel for each of a patch's filters, or one that they all share.

    `taps`, `stride` and `dilation` are along a row.
    """

    patch: Patch
    taps: int
    stride: int
    dilation: int
    image: Access
    weight: Access
    ending: Ending
    shared_bytes: int

    @property
    def pitch(self) -> int:
        """Of the weights, with a gap that spreads a filter over the banks."""
        patch = self.patch
        return (patch.lanes + (patch.lanes > 1)) * patch.filters * self.ending.accumulator.itemsize

    @property
    def resources(self) -> Resources:
        return Resources(self.patch.threads, self.shared_bytes)

    def build(self) -> Any:
        from ferrum_numba.dnn.convolution.cuda.direct_kernel import build

        return build(self)


def columns_read(width: int, taps: int, stride: int, dilation: int) -> list[int]:
    return sorted({i * stride + t * dilation for i in range(width) for t in range(taps)})


def row_words(height: int) -> int:
    """An entry has an offset, three places, and each patch row's first weight there, or -1."""
    return rounded_up(5 + height, 4)


def _unrolled_taps(axis: Axis) -> int:
    return max(n for n in range(1, _MOST_TAPS + 1) if axis.taps % n == 0)


def _rows(axes: tuple[Axis, ...], channels: int, height: int, steps: tuple[int, ...]) -> np.ndarray:
    """It ends with an entry that is read ahead but not used."""
    x, y, z, _ = axes
    rows = columns_read(height, y.taps, y.stride, y.dilation)
    ranges = range(channels), range(z.taps), rows, range(0, x.taps, _unrolled_taps(x))
    channel, plane, row, tap = np.array(list(itertools.product(*ranges))).T
    places = [tap * x.dilation, row, plane * z.dilation]
    firsts = []
    for i in range(height):
        own, between = divmod(row - i * y.stride, y.dilation)
        first = ((channel * z.taps + plane) * y.taps + own) * x.taps + tap
        firsts.append(np.where((between == 0) & (own >= 0) & (own < y.taps), first, -1))
    table = entries(np.dot(steps, [channel, *places]), places + firsts, row_words(height))
    return np.vstack([table, [0, 0, 0, ABSENT, *table[0, 4:]]]).astype(np.int32)


def _along_filters(x: Matrix, problem: Correlation) -> Matrix:
    """With a column for each filter of every group, and a batch of rows of pixels."""
    across = x.across if problem.filters > 1 else x.batch[0]
    return replace(x, across=across, batch=x.folded, folded=())


def _image_run(problem: Correlation, filters: int) -> Access:
    return Access.of(_along_filters(problem.x, problem), filters if problem.filters == 1 else 1)


def _lanes(runs: int) -> int:
    most = min(WARP, 1 << (runs - 1).bit_length())
    return min((most, max(1, most // 2), max(1, most // 4)), key=lambda n: rounded_up(runs, n))


def patches(problem: Correlation, limits: Limits) -> Iterator[Patch]:
    """Those that will do, best first. `problem` has four axes."""
    if problem.filters > _FEW_FILTERS or not 0 < problem.channels <= _FEW_CHANNELS:
        return
    (x, y, *_), words = problem.axes, problem.accumulator.itemsize // 4
    out, total = _along_filters(problem.out, problem), problem.groups * problem.filters
    is_channels_last = 0 < abs(out.across) < (abs(out.down) or math.inf)
    filters = math.gcd(problem.filters, 4 // words)
    if problem.filters == 1 and total % 2 == 0 and is_channels_last:
        filters = _image_run(problem, 2).run
    lanes = _lanes(total // filters) if is_channels_last else 1
    while problem.channels * problem.taps * (lanes + 1) * filters * words * 4 > _MOST_SHARED:
        if not (lanes := lanes // 2):
            return

    def cost(patch: Patch) -> float:
        """Instructions for all threads, of which there are taken to be enough to fill the GPU."""
        columns = len(columns_read(patch.width, _unrolled_taps(x), x.stride, x.dilation))
        rows = len(columns_read(patch.height, y.taps, y.stride, y.dilation))
        sums, reads = patch.filters * patch.height * patch.width, columns * (5 + patch.filters)
        apart = 1 if lanes > 1 else patch.width  # neighbouring threads' accesses
        each = sums * (x.taps * y.taps + 4 * apart) + 2 * patch.height * x.taps * y.taps
        each += rows * (reads + columns * apart + 30) * x.taps // _unrolled_taps(x) + 300
        count = problem.pixels // (x.results * y.results) * total // filters
        count *= ceil_div(x.results, patch.width) * ceil_div(y.results, patch.height)
        return each * max(count, limits.sm_count * 256)

    shapes = itertools.product((1, 2, 4, 7, 8), (1, 2, 4, 7, 8))
    legal = [
        Patch(filters, height, width, lanes)
        for height, width in shapes
        if filters * height * width * words <= 64
        and (height == 1 or (height <= y.results and y.taps > 1))
        and (
            width == 1
            or len(columns_read(width, _unrolled_taps(x), x.stride, x.dilation)) * words
            <= _MOST_HELD
        )
    ]
    yield from sorted(legal, key=cost)


def route_by(patch: Patch, problem: Correlation) -> Route:
    (x, y, z, batch), image, weight = problem.axes, problem.x, problem.weight
    total, depth = problem.groups * problem.filters, problem.channels * problem.taps
    results = problem.with_results(lambda each: _along_filters(each, problem))
    rows = Product(
        x.results, total, depth, (y.results, z.results, batch.results), image, weight, results.out,
        results.terms, problem.accumulator, problem.finish, "full", "", problem.scratch_slot,
    )  # fmt: skip
    kernel = DirectKernel(
        patch, _unrolled_taps(x), x.stride, x.dilation, _image_run(problem, patch.filters),
        Access.of(weight), Ending.of(rows, Access.of(rows.out, patch.filters)), 0,
    )  # fmt: skip
    kernel = replace(kernel, shared_bytes=rounded_up(depth * kernel.pitch, _SHARED_STEP))
    of_patches = [
        axis._replace(results=ceil_div(axis.results, side), stride=axis.stride * side)
        for axis, side in zip(problem.axes, (patch.width, patch.height, 1, 1), strict=True)
    ]
    steps = image.across, *image.row_steps[:3]
    table = Table(_rows, (problem.axes, problem.channels, patch.height, steps))
    windows = Windows.of(table, of_patches, image.row_steps, *image.batch)
    lines = len(columns_read(patch.height, y.taps, y.stride, y.dilation))
    filter_blocks = ceil_div(total, patch.lanes * patch.filters)
    sizes = x.taps, y.taps, z.taps, problem.channels
    constants = Constants(
        windows, np.int32(depth // y.taps // kernel.taps * lines), Divisor.of(filter_blocks),
        Divisor.of(problem.filters), tuple(map(Divisor.of, sizes)),
        np.int32(depth), (*weight.folded[:3], weight.across), (weight.down, *weight.batch),
        np.int32(y.results), Targets.of(rows),
    )  # fmt: skip
    blocks = filter_blocks * ceil_div(int(windows.lines), patch.threads // patch.lanes)
    buffers = *buffers_of(image), *buffers_of(weight), *ending_buffers(rows)
    name = f"direct, {patch.height} x {patch.width} x {patch.filters} patches"
    return Route(name, (Launch(kernel, blocks, buffers, constants, as_tuple=True),))
