"""Making an image of few channels into one of many, which tensor cores read 16 bytes at a time.

A strip is what one row of results needs of one column of the image: its channels at each of the
other axes' taps. Strips lie side by side, padding included, so a result's window is a run of them.
The least strip is one pixel, padded to four colours so that one copy moves it.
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
from ferrum_numba.blas.cuda.routes import Scratch
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation, with_steps

THREADS, RUN, COLOURS = 256, 8, 4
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
    depth: int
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


def has_colours(problem: Correlation) -> bool:
    """Whether it can be `padded`."""
    is_small = math.prod(axis.size for axis in problem.axes) < _MOST_STRIPS
    return (
        is_small and problem.groups == 1 < problem.channels <= COLOURS and is_half(problem.x.dtype)
    )


def _copied(
    problem: Correlation, spanned: Sequence[Axis], depth: int, scratch: Scratch
) -> tuple[Launch, Matrix, Matrix]:
    """The image and the weights in strips, which span the taps of the axes after the first.

    `spanned` are those axes, or none.
    """
    x, weight, first = problem.x, problem.weight, problem.axes[0]
    if spanned:
        pixels = [Axis(first.size, first.extent, start=first.start), *spanned]
    else:
        pixels = [Axis(axis.size, axis.size) for axis in problem.axes]
    taps = [
        Axis(axis.taps, 1, axis.taps) if i and spanned else Axis(axis.taps, axis.taps)
        for i, axis in enumerate(problem.axes[:-1])
    ]
    filters = Axis(problem.filters, problem.filters)
    jobs, targets = [], []
    for source, axes, steps in (
        (x, pixels, x.row_steps), (weight, [*taps, filters], (*weight.folded[:-1], weight.down)),
    ):  # fmt: skip
        counts, size = [axis.results for axis in axes], source.dtype.itemsize
        *strides, nbytes = itertools.accumulate(counts, operator.mul, initial=depth * size)
        narrow = tuple(Axis._make(map(np.int32, axis)) for axis in axes)
        sizes = tuple(map(Divisor.of, counts))
        jobs.append(Job(math.prod(counts), sizes, narrow, tuple(steps), source.across))
        offset = scratch.take(nbytes)
        target = Matrix(scratch.slot, source.dtype, 0, size, (0,), WIDEST_ACCESS, offset)
        targets.append(with_steps(target, strides))
    alignment = min(x.element_alignment, weight.element_alignment)
    kernel = StripKernel(problem.channels, tuple(axis.taps for axis in pixels), depth, alignment)
    image, (*along, down) = targets[0], targets[1].row_steps
    buffers = tuple(each for y in (x, image, weight, targets[1]) for each in buffers_of(y))
    blocks = ceil_div(max(job.strips for job in jobs), THREADS)
    launch = Launch(kernel, blocks, buffers, tuple(jobs), as_tuple=True)
    return launch, image, replace(targets[1], down=down, folded=(*along, 0))


def padded(problem: Correlation, scratch: Scratch) -> tuple[Launch, Correlation]:
    launch, x, weight = _copied(problem, (), COLOURS, scratch)
    return launch, replace(problem, channels=COLOURS, x=x, weight=weight)


def in_strips(problem: Correlation, scratch: Scratch) -> tuple[Launch, Correlation]:
    row, *others = problem.axes
    depth = round_up(problem.channels * problem.taps // row.taps, RUN)
    launch, x, weight = _copied(problem, others, depth, scratch)
    lowered = replace(
        problem, axes=tuple(Axis(axis.results, axis.results) for axis in problem.axes),
        channels=depth * row.taps, x=replace(x, down=x.down * row.stride),
        weight=replace(weight, folded=(0,) * len(problem.axes)),
    )  # fmt: skip
    return launch, lowered.simplified()
