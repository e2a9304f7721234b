"""The kernel for depthwise layers on channels-last images, whose filters stay in registers.

A warp slides down a band of a few columns, with a channel or two in each lane. The rows ahead of it
are copied into a ring in shared memory, which fills in the padding and needs no registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, WARP, Limits
from ferrum_numba.blas.cuda.operands import Access, Ending, Targets, buffers_of, ending_buffers
from ferrum_numba.blas.cuda.routes import Route
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.correlation import Correlation
from ferrum_numba.dnn.convolution.cuda.direct import results_of
from ferrum_numba.dnn.convolution.cuda.patches import along_filters, writes_pixels
from ferrum_numba.dnn.convolution.cuda.windows import has_channel_runs

WARPS, STAGES = 4, 4  # the stages are a power of two
COPY_BYTES = WARP * WIDEST_ACCESS  # that a warp copies at a time
_MOST_TAPS, _MOST_STRIDE = 49, 2
_WIDTHS = 4, 7, 8
_SPARE_REGISTERS, _MOST_REGISTERS = 24, 168


class Band(NamedTuple):
    """A warp's results: so many `channels` in each lane, by `width` by `height` pixels."""

    channels: int
    width: int
    height: int


class Constants(NamedTuple):
    """`counts` are of bands, along the channels and then each axis. The others are the image's."""

    bands: Any
    counts: tuple[Divisor, ...]
    height: Any
    results: Any
    sizes: tuple[Any, ...]
    starts: tuple[Any, ...]
    steps: tuple[Any, ...]
    targets: Targets


@dataclass(frozen=True)
class SlidingKernel:
    """`taps` and `strides` are across and then down. The band's height is among the constants."""

    band: Band
    taps: tuple[int, int]
    strides: tuple[int, int]
    ending: Ending
    follows: bool

    @property
    def ages(self) -> int:
        """The rows of results that are under way at once."""
        return ceil_div(self.taps[1], self.strides[1])

    @property
    def columns(self) -> int:
        return (self.band.width - 1) * self.strides[0] + self.taps[0]

    @property
    def pixel_bytes(self) -> int:
        return WARP * self.band.channels * self.ending.out.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return round_up(self.columns * self.pixel_bytes, COPY_BYTES)

    @property
    def ring_bytes(self) -> int:
        return STAGES * self.strides[1] * self.row_bytes

    @property
    def warp_bytes(self) -> int:
        return self.ring_bytes + round_up(math.prod(self.taps) * self.pixel_bytes, COPY_BYTES)

    @property
    def registers(self) -> int:
        held = math.prod(self.taps) + self.ages * self.band.width + self.columns * self.strides[1]
        return held * self.band.channels * self.ending.accumulator.itemsize // 4 + _SPARE_REGISTERS

    @property
    def resources(self) -> Resources:
        blocks = min(4, REGISTERS_PER_SM // (WARPS * WARP * self.registers))
        return Resources(WARPS * WARP, WARPS * self.warp_bytes, blocks, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.dnn.convolution.cuda.sliding_kernel import build

        return build(self)


def _suits(problem: Correlation, limits: Limits) -> bool:
    (x, y, z, _), weight = problem.axes, problem.weight
    if limits.architecture < 80 or not problem.channels == problem.filters == 1 or not z.is_plain:
        return False
    size, image = weight.dtype.itemsize, along_filters(problem.x, problem)
    steps = [size * (x.taps > 1), size * x.taps, size * problem.taps]
    is_dense = [*weight.folded[:2], *weight.batch] == steps
    return (
        is_dense
        and math.gcd(weight.first_alignment, weight.offset) == WIDEST_ACCESS
        and has_channel_runs(image, problem.groups)
        and 2 * problem.groups > WARP
        and not writes_pixels(problem)
        and problem.taps <= _MOST_TAPS
        and all(axis.dilation == 1 and axis.stride <= _MOST_STRIDE for axis in (x, y))
    )


def _kernel(band: Band, problem: Correlation, limits: Limits) -> SlidingKernel:
    (x, y, *_), results = problem.axes, results_of(problem)
    ending = Ending.of(results, Access.of(results.out, band.channels))
    taps, strides = (x.taps, y.taps), (x.stride, y.stride)
    return SlidingKernel(band._replace(height=0), taps, strides, ending, limits.architecture >= 90)


def _counts(band: Band, problem: Correlation) -> list[int]:
    totals = problem.groups, *(axis.results for axis in problem.axes)
    return list(map(ceil_div, totals, (WARP * band.channels, band.width, band.height, 1, 1)))


def _timed(problem: Correlation, limits: Limits) -> Iterator[tuple[float, Band]]:
    """By the instructions of an SM's warps, of which it takes several to keep it busy."""
    rows = problem.axes[1].results
    heights = sorted({ceil_div(rows, parts) for parts in (1, 2, 3, 4, 7, 8, 16, 32, 64, 256)})
    for channels, width in itertools.product((1, 2), _WIDTHS):
        kernel = _kernel(Band(channels, width, 0), problem, limits)
        fits = kernel.registers <= _MOST_REGISTERS and kernel.ending.out.run == channels
        if not fits or 2 * kernel.resources.shared_bytes > limits.shared_per_block:
            continue
        reading = kernel.strides[1] * kernel.columns * (1 + channels + kernel.pixel_bytes / 32) + 30
        summing = width * (channels * problem.taps + 5)
        for band in (Band(channels, width, height) for height in heights):
            each = band.height * summing + (band.height + kernel.ages - 1) * reading + 500
            blocks = ceil_div(math.prod(_counts(band, problem)), WARPS * limits.sm_count)
            yield each * (max(blocks, 3) + 0.5), band


def bands(problem: Correlation, limits: Limits) -> list[Band]:
    """Best first, and none if the problem is of another kind. It has four axes."""
    return [band for _, band in sorted(_timed(problem, limits))] if _suits(problem, limits) else []


def route_by(band: Band, problem: Correlation, limits: Limits) -> Route:
    (x, y, *_), results, counts = problem.axes, results_of(problem), _counts(band, problem)
    constants = Constants(
        np.int32(math.prod(counts)), tuple(map(Divisor.of, counts)), np.int32(band.height),
        np.int32(y.results), (np.uint32(x.size), np.uint32(y.size)),
        (np.int32(x.start), np.int32(y.start)), problem.x.row_steps, Targets.of(results),
    )  # fmt: skip
    buffers = *buffers_of(problem.x), *buffers_of(problem.weight), *ending_buffers(results)
    kernel, blocks = _kernel(band, problem, limits), ceil_div(math.prod(counts), WARPS)
    name = f"sliding, {band.height} x {band.width} x {band.channels} bands"
    return Route(name, (Launch(kernel, blocks, buffers, constants, as_tuple=True),))
