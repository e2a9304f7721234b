"""Making an image of few channels into one of many, which tensor cores read 16 bytes at a time.

A strip is what one row of results needs of one column of the image: its channels at each of the
other axes' taps. Strips lie side by side, padding included, so a result's window is a run of them.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.operands import buffers_of
from ferrum_numba.blas.cuda.routes import Scratch, ceil_div, rounded_up
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation, with_steps

THREADS, RUN = 256, 8
_MOST_CHANNELS, _LEAST_FILTERS = 16, 32
_DEPTHS = range(RUN // 2, 129)  # of a strip, which is then mostly filled, and fits in registers
_LEAST_PRODUCTS = 5e8  # that repay two more launches
_MOST_STRIPS = 1 << 30


class Job(NamedTuple):
    """One operand's constants. `sizes` count the strips along each axis."""

    strips: Any
    sizes: tuple[Divisor, ...]
    axes: tuple[Any, ...]
    steps: tuple[Any, ...]
    across: Any


@dataclass(frozen=True)
class StripKernel:
    """Its buffers are the source and the target of the image, and then of the weights."""

    channels: int
    taps: tuple[int, ...]
    alignment: int

    @property
    def resources(self) -> Resources:
        return Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.dnn.convolution.cuda.strips_kernel import build

        return build(self)


def pays_for(problem: Correlation, limits: Limits) -> bool:
    """Only Hopper's copy engine reads them faster than padded colours are gathered."""
    row = problem.axes[0]
    if not (limits.capability == limits.architecture == 90 and is_half(problem.x.dtype)):
        return False
    slides = row.dilation == 1 < row.taps and row.stride <= row.taps and problem.groups == 1
    widens = problem.channels <= _MOST_CHANNELS and problem.filters >= _LEAST_FILTERS
    depth = problem.channels * problem.taps
    is_large = problem.pixels * problem.filters * depth >= _LEAST_PRODUCTS
    fits = (problem.pixels + problem.filters) * row.taps < _MOST_STRIPS
    return slides and widens and is_large and fits and depth // row.taps in _DEPTHS


def _target(
    x: Matrix, axes: Sequence[Axis], steps: Sequence[int], depth: int, scratch: Scratch
) -> tuple[Job, Matrix, list[int]]:
    """With the strides there."""
    axes = Axis(axes[0].size, axes[0].extent, start=axes[0].start), *axes[1:]
    counts = [axis.results for axis in axes]
    *strides, nbytes = itertools.accumulate(counts, operator.mul, initial=depth * x.dtype.itemsize)
    narrow = tuple(Axis._make(map(np.int32, axis)) for axis in axes)
    job = Job(math.prod(counts), tuple(map(Divisor.of, counts)), narrow, tuple(steps), x.across)
    offset = scratch.take(nbytes)
    target = Matrix(scratch.slot, x.dtype, 0, x.dtype.itemsize, (0,), WIDEST_ACCESS, offset)
    return job, target, strides


def in_strips(problem: Correlation, scratch: Scratch) -> tuple[Launch, Correlation]:
    x, weight, (row, *others) = problem.x, problem.weight, problem.axes
    taps = tuple(axis.taps for axis in others)
    depth = rounded_up(problem.channels * math.prod(taps), RUN)
    first, image, steps = _target(x, problem.axes, x.row_steps, depth, scratch)
    windows = [Axis(axis.taps, 1, axis.taps) for axis in problem.axes[:-1]]
    windows.append(Axis(problem.filters, problem.filters))
    strides = *weight.folded[:-1], weight.down
    second, filters, (*_, down) = _target(weight, windows, strides, depth, scratch)
    alignment = min(x.element_alignment, weight.element_alignment)
    buffers = tuple(buffer for y in (x, image, weight, filters) for buffer in buffers_of(y))
    launch = Launch(
        StripKernel(problem.channels, taps, alignment),
        ceil_div(max(first.strips, second.strips), THREADS), buffers, (first, second),
        as_tuple=True,
    )  # fmt: skip
    lowered = replace(
        problem, axes=tuple(Axis(axis.results, axis.results) for axis in problem.axes),
        channels=depth * row.taps, x=with_steps(image, [steps[0] * row.stride, *steps[1:]]),
        weight=replace(filters, down=down, folded=(0,) * len(problem.axes)),
    )  # fmt: skip
    return launch, lowered.simplified()
