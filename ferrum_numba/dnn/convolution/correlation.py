"""A convolution as planners see it: plain correlations of strided arrays.

A transposed convolution is one correlation for each remainder of a result's place by the stride,
with the taps that reach those places, so no product with an inserted zero is computed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Task
from ferrum_numba.dnn.convolution.problem import Convolution

_TERMS = {"bias": "bias", "shift": "bias", "scale": "scale_b", "residual": "c"}


class Axis(NamedTuple):
    """Tap t of result i is at `start + i * stride + t * dilation`, and zero outside `size`."""

    size: int
    results: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    start: int = 0

    @property
    def extent(self) -> int:
        """From the first place that is read to the last, with the padding."""
        return (self.results - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_plain(self) -> bool:
        return self == Axis(self.size, self.size)


_UNIT = Axis(1, 1)


def with_steps(x: Matrix, steps: Sequence[int], moved: int = 0) -> Matrix:
    return replace(x, down=steps[0], folded=tuple(steps[1:]), offset=x.offset + moved)


@dataclass(frozen=True)
class Correlation:
    """Each of `groups` takes so many `channels` to so many `filters`.

    `axes` are innermost first, and the last one is plain: mostly the batch. In `x`, `out` and the
    terms, a row is a pixel, folded over those axes, a column is a channel, and the batch is the
    groups. A row of `weight` is a filter, and its `folded` strides go from tap to tap.
    """

    axes: tuple[Axis, ...]
    groups: int
    channels: int
    filters: int
    x: Matrix
    weight: Matrix
    out: Matrix
    terms: Mapping[str, Matrix]
    finish: Finish
    scratch_slot: int

    @property
    def accumulator(self) -> DType:
        return self.finish.dtype

    @property
    def pixels(self) -> int:
        """Of the result."""
        return math.prod(axis.results for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    def with_results(self, change: Callable[[Matrix], Matrix]) -> Correlation:
        terms = {name: change(term) for name, term in self.terms.items()}
        return replace(self, out=change(self.out), terms=terms)

    def _arranged(self, axes: Sequence[Axis], sources: Sequence[int | None]) -> Correlation:
        """With other axes, which have the strides of the axes at `sources`."""

        def picked(steps: Sequence[int]) -> list[int]:
            return [0 if i is None else steps[i] for i in sources]

        def change(x: Matrix) -> Matrix:
            return with_steps(x, picked(x.row_steps))

        weight = replace(self.weight, folded=tuple(picked(self.weight.folded)))
        return replace(self.with_results(change), axes=tuple(axes), x=change(self.x), weight=weight)

    def in_four_axes(self) -> Correlation:
        *inner, last = range(len(self.axes))
        sources = [*inner, *[None] * (3 - last), last]
        return self._arranged([_UNIT if i is None else self.axes[i] for i in sources], sources)

    def part(self, position: int, first: int, results: int, step: int = 1) -> Correlation:
        """With only these results along one axis, which is otherwise left as it is."""

        def change(x: Matrix) -> Matrix:
            steps = list(x.row_steps)
            steps[position] *= step if results > 1 else 0
            return with_steps(x, steps, first * x.row_steps[position])

        axis = self.axes[position]
        moved = axis._replace(results=results, start=axis.start + first * axis.stride)
        return self.with_results(change).with_axis(position, moved)

    def with_axis(self, position: int, axis: Axis) -> Correlation:
        return replace(self, axes=(*self.axes[:position], axis, *self.axes[position + 1 :]))

    def _trimmed(self) -> Correlation:
        """Without the input that lies before the first tap, after the last, or between."""
        axes, steps, moved = [], [], 0
        for axis, step in zip(self.axes, self.x.row_steps, strict=True):
            size, results, taps, stride, dilation, start = axis
            size, moved = (
                min(size, start + axis.extent) - max(start, 0),
                moved + max(start, 0) * step,
            )
            if taps == 1 and size == axis.extent:
                size, step, stride = results, step * stride, 1
            stride, dilation = stride if results > 1 else 1, dilation if taps > 1 else 1
            axes.append(Axis(size, results, taps, stride, dilation, min(start, 0)))
            steps.append(step * (size > 1))
        if all(axis.size > 0 and axis.taps for axis in axes):
            return replace(self, axes=tuple(axes), x=with_steps(self.x, steps, moved))
        plain = tuple(Axis(axis.results, axis.results) for axis in axes)
        return replace(self, axes=plain, channels=0, x=with_steps(self.x, [0] * len(axes)))

    def simplified(self) -> Correlation:
        """With as few axes as possible, but two, and no `start` above zero."""
        whole = self._trimmed()
        steps = list(
            zip(*(x.row_steps for x in (whole.x, whole.out, *whole.terms.values())), strict=True)
        )
        axes: list[Axis] = []
        sources: list[int] = []
        for i, axis in enumerate(whole.axes):
            follows = axes and axes[-1].is_plain and axis.is_plain
            if follows and steps[i] == tuple(step * axes[-1].size for step in steps[sources[-1]]):
                axes[-1] = Axis(*[axes[-1].size * axis.size] * 2)
            elif axis != _UNIT:
                axes.append(axis)
                sources.append(i)
        missing = max(2 - len(axes), 0 if axes and axes[-1].is_plain else 1)
        return whole._arranged([*axes, *[_UNIT] * missing], [*sources, *[None] * missing])

    def as_product(self, least_rows: int) -> Product | None:
        """If nothing need be gathered, and its matrices would have so many rows or be alone."""
        rows, *others = self.axes
        is_tall = rows.size >= least_rows or rows.size == self.pixels
        if self.channels and not (is_tall and all(axis.is_plain for axis in self.axes)):
            return None
        weight = replace(self.weight, folded=(0,) * len(others)).transposed
        matrices = self.x, weight, self.out, *self.terms.values()
        strides = zip(*((*x.batch, *x.folded) for x in matrices), strict=True)
        sizes = self.groups, *(axis.size for axis in others)
        batch = merge_dimensions(map(Dimension, sizes, strides))
        a, b, out, *terms = (
            replace(x, folded=(), batch=tuple(axis.strides[i] for axis in batch) or (0,))
            for i, x in enumerate(matrices)
        )
        product = Product(
            rows.size, self.filters, self.channels, tuple(axis.size for axis in batch) or (1,),
            a, b, out, dict(zip(self.terms, terms, strict=True)), self.accumulator, self.finish,
            "full", "", self.scratch_slot,
        )  # fmt: skip
        return (
            product.transposed if 0 < abs(out.down) < abs(out.across) or not out.across else product
        )


def _strides(x: Layout) -> list[int]:
    return [stride * (size > 1) for size, stride in zip(x.shape, x.strides, strict=True)]


def _images(slot: int, x: Layout, rank: int, groups: int) -> Matrix:
    """An array of shape (N, C, ...) or (C, ...), or a vector with an element for each channel."""
    strides = [*_strides(x), *[0] * rank] if x.ndim == 1 else _strides(x)
    batch, channel, *pixels = [0, *strides][-rank - 2 :]
    each = x.shape[-rank - 1 if x.ndim > 1 else 0] // groups
    group = channel * each * (groups > 1)
    matrix = Matrix(slot, x.dtype, 0, channel * (each > 1), (group,), x.alignment)
    return with_steps(matrix, [*pixels[::-1], batch])


def _phases(whole: Correlation, position: int) -> Iterator[Correlation]:
    """Along an axis at which tap t of input i is added at `start + i * stride + t * dilation`."""
    size, results, taps, stride, dilation, start = whole.axes[position]
    common, weight = math.gcd(stride, dilation), whole.weight
    apart, step = stride // common, weight.folded[position]
    last_taps = {(start + t * dilation) % stride: t for t in range(max(0, taps - apart), taps)}
    for first in range(min(stride, results)):
        count, last = len(range(first, results, stride)), last_taps.get(first)
        phase = whole.part(position, first, count, stride)
        if last is None:
            yield phase.with_axis(position, Axis(size, count, 0))
            continue
        lowest = (first - start - last * dilation) // stride
        axis = Axis(size, count, last // apart + 1, 1, dilation // common, lowest)
        steps = list(weight.folded)
        steps[position] = -apart * step * (axis.taps > 1)
        backwards = replace(weight, folded=tuple(steps), offset=weight.offset + last * step)
        yield replace(phase.with_axis(position, axis), weight=backwards)


def correlations(task: Task[Convolution]) -> list[Correlation]:
    """Simplified. Between them, they write each element of the result once."""
    problem, (x, w, *others) = task.problem, task.inputs
    rank, groups = len(problem.stride), problem.groups
    first, second, *taps = _strides(w)
    each = w.shape[0] // groups
    weight = Matrix(
        1, w.dtype, first * (each > 1), second, (first * each * (groups > 1),), w.alignment,
        folded=(*taps[::-1], 0),
    )  # fmt: skip
    channels, filters = w.shape[1], each
    if problem.is_transposed:
        weight, channels, filters = weight.transposed, filters, channels
    sizes = x.shape[-rank:], problem.shape[-rank:], w.shape[2:]
    starts = [-before for before in problem.padding]
    axes = list(map(Axis, *sizes, problem.stride, problem.dilation, starts))
    batch = math.prod(x.shape[: -rank - 1])
    terms = {
        _TERMS[name]: _images(slot, term, rank, groups)
        for slot, name, term in zip(itertools.count(2), problem.names[2:], others)
    }
    whole = Correlation(
        (*axes[::-1], Axis(batch, batch)), groups, channels, filters, _images(0, x, rank, groups),
        weight, _images(len(task.inputs), task.result, rank, groups), terms, problem.finish,
        len(task.inputs) + 1,
    )  # fmt: skip
    found = [whole]
    for position in range(rank * problem.is_transposed):
        found = [phase for each in found for phase in _phases(each, position)]
    return [each.simplified() for each in found]
