"""Copying an image or the weights into scratch, channels-last, with whole steps for each tap."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from ferrum_numba.blas.cuda.packing import Copy, Form, source_of
from ferrum_numba.blas.cuda.routes import Scratch
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.dnn.convolution.correlation import Correlation, with_steps

_LONG_RUN = 32  # of lines that lie together, which is worth reading as one


def _packed(
    x: Matrix, channels: int, axes: Sequence[tuple[int, int]], form: Form, scratch: Scratch
) -> tuple[Copy, Matrix, list[int]]:
    """`axes` are sizes and strides. It gives a matrix at the target, and the strides there."""
    size, sizes = form.dtype.itemsize, [count for count, _ in axes]
    line = round_up(channels, form.depth) * form.planes * size
    steps = list(itertools.accumulate(sizes[:-1], operator.mul, initial=line))
    offset = scratch.take(line * math.prod(sizes))
    target = Matrix(scratch.slot, form.dtype, 0, size, (0,), WIDEST_ACCESS, offset)
    walked = (Dimension(n, (stride, step)) for (n, stride), step in zip(axes, steps, strict=True))

    def merit(axis: Dimension) -> tuple[bool, int]:
        return axis.strides[0] == x.dtype.itemsize and axis.size >= _LONG_RUN, axis.size

    one = Dimension(1, (0, 0))
    lines, *batch = sorted(merge_dimensions(walked), key=merit, reverse=True) or [one]
    batch = sorted(batch, key=lambda axis: abs(axis.strides[0])) or [one]
    source, into = (
        replace(each, down=lines.strides[i], batch=tuple(y.strides[i] for y in batch), folded=())
        for i, each in enumerate((x, target))
    )
    shape, counts = (lines.size, channels), [axis.size for axis in batch]
    copy = Copy.of(source_of(source, shape, form), shape, counts, source, into, into)
    return copy, target, [step * (count > 1) for step, count in zip(steps, sizes, strict=True)]


def pack_image(problem: Correlation, form: Form, scratch: Scratch) -> tuple[Copy, Matrix]:
    x, sizes = problem.x, (problem.groups, *(axis.size for axis in problem.axes))
    axes = list(zip(sizes, (*x.batch, *x.row_steps), strict=True))
    copy, target, (group, *steps) = _packed(x, problem.channels, axes, form, scratch)
    return copy, with_steps(replace(target, batch=(group,)), steps)


def pack_weights(problem: Correlation, form: Form, scratch: Scratch) -> tuple[Copy, Matrix]:
    w, sizes = problem.weight, (*(x.taps for x in problem.axes), problem.filters, problem.groups)
    axes = list(zip(sizes, (*w.folded, w.down, *w.batch), strict=True))
    copy, target, (*taps, down, group) = _packed(w, problem.channels, axes, form, scratch)
    return copy, replace(target, down=down, batch=(group,), folded=tuple(taps))
