"""Padding an image's few channels to four, so that one copy moves a half-precision pixel."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.blas.cuda.operands import buffers_of
from ferrum_numba.blas.cuda.routes import Scratch, ceil_div
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.correlation import Correlation, with_steps

COLOURS, PIXEL_BYTES, THREADS = 4, 8, 256
_MOST_PIXELS = 1 << 30


class Job(NamedTuple):
    """One operand's constants."""

    pixels: Any
    sizes: tuple[Divisor, ...]
    steps: tuple[Any, ...]
    across: Any


@dataclass(frozen=True)
class PadKernel:
    """Its buffers are the source and the target of the image, and then of the weights."""

    channels: int
    alignment: int

    @property
    def resources(self) -> Resources:
        return Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.dnn.convolution.cuda.colours_kernel import build

        return build(self)


def suits(problem: Correlation) -> bool:
    is_small = math.prod(axis.size for axis in problem.axes) < _MOST_PIXELS
    has_colours = problem.groups == 1 < problem.channels <= COLOURS
    return is_small and has_colours and problem.x.dtype.itemsize * COLOURS == PIXEL_BYTES


def _target(
    x: Matrix, sizes: Sequence[int], steps: Sequence[int], scratch: Scratch
) -> tuple[Job, Matrix, list[int]]:
    """With the strides there."""
    *strides, nbytes = itertools.accumulate(sizes, operator.mul, initial=PIXEL_BYTES)
    offset = scratch.take(nbytes)
    job = Job(math.prod(sizes), tuple(map(Divisor.of, sizes)), tuple(steps), x.across)
    return (
        job,
        Matrix(scratch.slot, x.dtype, 0, x.dtype.itemsize, (0,), WIDEST_ACCESS, offset),
        strides,
    )


def padded(problem: Correlation, scratch: Scratch) -> tuple[Launch, Correlation]:
    x, weight = problem.x, problem.weight
    first, image, steps = _target(x, [axis.size for axis in problem.axes], x.row_steps, scratch)
    sizes = *(axis.taps for axis in problem.axes), problem.filters
    second, filters, (*taps, down) = _target(weight, sizes, (*weight.folded, weight.down), scratch)
    kernel = PadKernel(problem.channels, min(x.element_alignment, weight.element_alignment))
    buffers = tuple(each for y in (x, image, weight, filters) for each in buffers_of(y))
    blocks = ceil_div(max(first.pixels, second.pixels), THREADS)
    return Launch(kernel, blocks, buffers, (first, second), as_tuple=True), replace(
        problem, channels=COLOURS, x=with_steps(image, steps),
        weight=replace(filters, down=down, folded=tuple(taps)),
    )  # fmt: skip
