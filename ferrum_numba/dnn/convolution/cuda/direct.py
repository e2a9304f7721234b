"""The kernel for groups of few filters or channels, which would leave tensor cores mostly idle.

A thread sums a patch of pixels for a few filters. It reads each row of the image that the patch
needs once, into registers, and adds it to every row of the patch that has a tap there. A block's
weights are in shared memory.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.blas.cuda.operands import Access, Ending, Targets, buffers_of, ending_buffers
from ferrum_numba.blas.cuda.routes import Route
from ferrum_numba.blas.product import Product
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.plans import Table
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation
from ferrum_numba.dnn.convolution.cuda import patches
from ferrum_numba.dnn.convolution.cuda.patches import Patch, Row, places_read
from ferrum_numba.dnn.convolution.cuda.windows import ABSENT, Windows, entries

_SHARED_STEP = 8 << 10  # so that few kernels are compiled


class Constants(NamedTuple):
    """`windows` are the patches', and their table has `rows`. `depth` and `taps` walk a filter."""

    windows: Windows
    rows: Any
    filters: Any
    filter_blocks: Divisor
    group_filters: Divisor
    filter_steps: tuple[Any, ...]
    products: Any
    channel_bytes: Any
    depth: tuple[Divisor, ...]
    taps: tuple[Any, ...]
    height: Any
    targets: Targets


@dataclass(frozen=True)
class DirectKernel:
    """The ending's matrix is a row's pixels by the filters, transposed if it `writes_pixels`."""

    patch: Patch
    row: Row
    weight: Access
    ending: Ending
    writes_pixels: bool
    shared_bytes: int = 0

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


def row_words(height: int) -> int:
    """An entry has an offset, three places, and each patch row's first weight there, or -1."""
    return round_up(5 + height, 4)


def _rows(
    axes: tuple[Axis, ...], channels: range, height: int, steps: tuple[int, ...]
) -> np.ndarray:
    """It ends with an entry that is read ahead but not used."""
    x, y, z = axes
    starts = range(0, x.taps, patches.unrolled_taps(x))
    ranges = channels, range(z.taps), places_read(height, y), starts
    channel, plane, row, tap = np.array(list(itertools.product(*ranges))).T
    places = [tap * x.dilation, row, plane * z.dilation]
    firsts = []
    for i in range(height):
        own, between = divmod(row - i * y.stride, y.dilation)
        first = ((channel * z.taps + plane) * y.taps + own) * x.taps + tap
        firsts.append(np.where((between == 0) & (own >= 0) & (own < y.taps), first, -1))
    table = entries(np.dot(steps, [channel, *places]), places + firsts, row_words(height))
    return np.vstack([table, [0, 0, 0, ABSENT, *table[0, 4:]]]).astype(np.int32)


def results_of(problem: Correlation) -> Product:
    """Only its ending is used."""
    x, *others = (axis.results for axis in problem.axes)
    flat = problem.with_results(lambda each: patches.along_filters(each, problem))
    product = Product(
        x, problem.groups * problem.filters, 0, tuple(others), flat.x, flat.weight, flat.out,
        flat.terms, problem.accumulator, problem.finish, "full", "", problem.scratch_slot,
    )  # fmt: skip
    return product.transposed if patches.writes_pixels(problem) else product


def _windows(patch: Patch, problem: Correlation) -> Windows:
    axes = [
        axis._replace(results=ceil_div(axis.results, side), stride=axis.stride * side)
        for axis, side in zip(problem.axes, (patch.width, patch.height, 1, 1), strict=True)
    ]
    image = problem.x
    steps = image.across, *image.row_steps[:3]
    channels = range(0, problem.channels, patches.row_of(patch, problem).channels)
    table = Table(_rows, (problem.axes[:3], channels, patch.height, steps))
    return Windows.of(table, axes, image.row_steps, *image.batch)


def route_by(patch: Patch, problem: Correlation) -> Route:
    (x, y, z, _), weight, results = problem.axes, problem.weight, results_of(problem)
    filters, depth = problem.groups * problem.filters, problem.channels * problem.taps
    kernel = DirectKernel(
        patch, patches.row_of(patch, problem), Access.of(weight),
        Ending.of(results, patches.result_access(patch, problem)), patches.writes_pixels(problem),
    )  # fmt: skip
    kernel = replace(kernel, shared_bytes=round_up(depth * kernel.pitch, _SHARED_STEP))
    windows, across = _windows(patch, problem), ceil_div(filters, patch.lanes * patch.filters)
    rows = patches.rows_read(patch.height, problem)
    constants = Constants(
        windows, np.int32(rows), np.int32(filters), Divisor.of(across), Divisor.of(problem.filters),
        (weight.down, *weight.batch), np.int32(depth), np.int32(problem.taps * kernel.pitch),
        tuple(map(Divisor.of, (x.taps, y.taps, z.taps, problem.channels))),
        (*weight.folded[:3], weight.across), np.int32(y.results), Targets.of(results),
    )  # fmt: skip
    blocks = across * ceil_div(int(windows.lines), patch.threads // patch.lanes)
    buffers = *buffers_of(problem.x), *buffers_of(weight), *ending_buffers(results)
    name = f"direct, {patch.height} x {patch.width} x {patch.filters} patches"
    return Route(name, (Launch(kernel, blocks, buffers, constants, as_tuple=True),))
