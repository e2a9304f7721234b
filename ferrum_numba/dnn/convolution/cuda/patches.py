"""Choosing what each thread of the direct kernel computes, and how it reads and writes that."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.cuda.operands import Access
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation
from ferrum_numba.dnn.convolution.cuda.strips import COLOURS

_FEW_FILTERS, _FEW_CHANNELS = 8, 16  # in a group
_SHALLOW = {2: 48, 4: 256, 8: 256}  # products, below which gathering colours costs more than FMAs
_MOST_TAPS, _TAPS_OF_A_PIECE = 13, 8  # a longer row of taps is taken in pieces
_MOST_HELD, _MOST_SUMS = 40, 64  # registers
_MOST_SHARED = 48 << 10
_MOST_CHANNELS_AT_ONCE = 4
_LINE_BYTES = 128
_SIDES = 1, 2, 4, 7, 8


class Patch(NamedTuple):
    """A thread's results. Of a block's `threads`, so many `lanes` differ in their filters."""

    filters: int
    height: int
    width: int
    lanes: int
    threads: int = 128


class Row(NamedTuple):
    """How a thread reads a row of the image: `access` at each of `loads`, from its first tap.

    A run `is_pixels`, or else it has a channel for each filter, or so many `channels` that they all
    share. A piece of the row has so many `taps`, but for the last, which has `last_taps`.
    """

    access: Access
    is_pixels: bool
    channels: int
    loads: tuple[int, ...]
    taps: int
    last_taps: int
    stride: int
    dilation: int


def places_read(results: int, axis: Axis) -> list[int]:
    steps = itertools.product(range(results), range(axis.taps))
    return sorted({i * axis.stride + t * axis.dilation for i, t in steps})


def unrolled_taps(axis: Axis) -> int:
    return axis.taps if axis.taps <= _MOST_TAPS else _TAPS_OF_A_PIECE


def _channel_access(problem: Correlation) -> Access:
    """A longer row of taps needs the registers for itself."""
    most = _MOST_CHANNELS_AT_ONCE if problem.axes[0].taps <= 3 else 1
    return _run_dividing(problem.x, problem.channels, most)


def rows_read(height: int, problem: Correlation) -> int:
    """By a patch, counting each piece."""
    x, y, z, _ = problem.axes
    pieces = ceil_div(x.taps, unrolled_taps(x))
    runs = problem.channels // _channel_access(problem).run
    return runs * z.taps * len(places_read(height, y)) * pieces


def along_filters(x: Matrix, problem: Correlation) -> Matrix:
    """With a column for each filter of every group, and a batch of rows of pixels."""
    across = x.across if problem.filters > 1 else x.batch[0]
    return replace(x, across=across, batch=x.folded, folded=())


def _run_dividing(x: Matrix, *counts: int) -> Access:
    return Access.of(x, math.gcd(WIDEST_ACCESS // x.dtype.itemsize, *counts))


def row_of(patch: Patch, problem: Correlation) -> Row:
    x, image = problem.axes[0], problem.x
    part = x._replace(taps=unrolled_taps(x))
    loads, is_pixels = places_read(patch.width, part), False
    access = _channel_access(problem)
    channels = access.run
    if problem.filters == 1 < patch.filters:
        access = Access.of(along_filters(image, problem), patch.filters)
    elif channels == 1:
        moves = x.size, patch.width * x.stride, part.taps * x.dilation * (part.taps < x.taps)
        pixels = _run_dividing(image.transposed, *moves)
        runs = sorted({at - (at + x.start) % pixels.run for at in loads})
        if len(runs) < len(loads) and len(runs) * pixels.run < 2 * len(loads):
            access, is_pixels, loads = pixels, True, runs
    last_taps = x.taps % part.taps or part.taps
    return Row(
        access, is_pixels, channels, tuple(loads), part.taps, last_taps, x.stride, x.dilation
    )


def writes_pixels(problem: Correlation) -> bool:
    """Whether the result's runs are along its rows."""
    out = along_filters(problem.out, problem)
    return not 0 < abs(out.across) < (abs(out.down) or math.inf)


def result_access(patch: Patch, problem: Correlation) -> Access:
    out = along_filters(problem.out, problem)
    if writes_pixels(problem):
        return _run_dividing(out.transposed, patch.width, problem.axes[0].results)
    return _run_dividing(out, patch.filters, problem.groups * problem.filters)


def _cost(patch: Patch, problem: Correlation, limits: Limits) -> float:
    """In instructions. An SM issues four while it accesses one line of its cache."""
    (x, y, z, batch), row = problem.axes, row_of(patch, problem)

    def lines(array: Matrix, stride: int) -> int:
        patches, span = WARP // patch.lanes, patch.width * stride * abs(array.down)
        return min(patches, 1 + patches * span // _LINE_BYTES)

    sums, depth = patch.filters * patch.height * patch.width, problem.channels * problem.taps
    rows = rows_read(patch.height, problem)
    loads, weights = rows * len(row.loads), patch.height * depth * ceil_div(patch.filters, 4)
    stores = sums // result_access(patch, problem).run
    issued = sums * (depth + 3) + weights + loads * (4 + row.access.run) + 30 * rows + 6 * stores
    accessed = loads * lines(problem.x, x.stride) + 2 * weights + 2 * stores * lines(problem.out, 1)
    threads = ceil_div(x.results, patch.width) * ceil_div(y.results, patch.height) * z.results
    threads *= batch.results * problem.groups * problem.filters // patch.filters
    return math.hypot(issued + 300, 4 * accessed) * max(threads, limits.sm_count * 256)


def _filters_and_lanes(problem: Correlation) -> tuple[int, int]:
    size, total = problem.accumulator.itemsize, problem.groups * problem.filters
    filters = 2 * WIDEST_ACCESS // size
    if problem.groups > 1 or total < _FEW_FILTERS:  # otherwise the last few need not exist
        filters = math.gcd(problem.filters, filters)
    if problem.filters == 1 and total % 2 == 0 and not writes_pixels(problem):
        filters = Access.of(along_filters(problem.x, problem), 2).run
    runs = ceil_div(problem.filters if writes_pixels(problem) else total, filters)
    most = WARP if filters * size <= WIDEST_ACCESS else 4  # more would share banks
    most = min(most, 1 << (runs - 1).bit_length())
    return filters, min((max(1, most >> i) for i in range(3)), key=lambda n: round_up(runs, n))


def patches(problem: Correlation, limits: Limits) -> list[Patch]:
    """Best first, and none if an implicit product suits better. `problem` has four axes."""
    size, depth = problem.accumulator.itemsize, problem.channels * problem.taps
    is_narrow = problem.filters <= _FEW_FILTERS and problem.channels <= _FEW_CHANNELS
    is_shallow = problem.channels <= COLOURS and depth <= _SHALLOW[problem.x.dtype.itemsize]
    if not (depth and (is_narrow or is_shallow)):
        return []
    (filters, lanes), y = _filters_and_lanes(problem), problem.axes[1]
    while lanes and depth * (lanes + 1) * filters * size > _MOST_SHARED:
        lanes //= 2

    def fits(patch: Patch) -> bool:
        row = row_of(patch, problem)
        held = len(row.loads) * row.access.run * size // 4
        is_useful = patch.height == 1 or (patch.height <= y.results and y.taps > 1)
        sums = filters * patch.height * patch.width * size // 4
        return is_useful and sums <= _MOST_SUMS and (patch.width == 1 or held <= _MOST_HELD)

    sides = itertools.product(_SIDES if lanes else (), repeat=2)
    every = (Patch(filters, height, width, lanes) for height, width in sides)
    return sorted(filter(fits, every), key=lambda patch: _cost(patch, problem, limits))
