"""A reduction over any axes, as passes that each reduce one axis.

The first pass reads the array. If it leaves axes to reduce, or cuts its own into parts, it writes
states to scratch, laid out so that all that is left to reduce is one axis for the next pass. No
part is longer than a short chain of additions for each lane, so that sums are trees throughout.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, alignment_of, contiguous_strides, merge_dimensions
from ferrum_numba.core.plans import Task
from ferrum_numba.tensor.reductions.problem import Reduction

LONGEST_CHAIN = 32  # chunks that a lane adds one after another
_WORTH_WALKING = 32  # a shorter innermost axis is left for later if there is a longer one
_BOUNDARY = 64


class Axis(NamedTuple):
    """Strides count bytes in an array, and states in scratch. `position` counts elements."""

    size: Any
    source: Any
    target: Any = 0
    position: Any = 0


class States(NamedTuple):
    """States in scratch. Each field has a plane of its own, with room for `pitch` values."""

    offset: int = 0
    pitch: int = 0


def planes(start: Any, pitch: Any, fields: Sequence[DType]) -> list[Any]:
    """Where each field's plane starts, and then where the last one ends."""
    sizes = itertools.accumulate((field.itemsize for field in fields), initial=0)
    return [start + pitch * size for size in sizes]


@dataclass(frozen=True)
class Pass:
    """Reduces `along` in parts of `span`. `kept` is not empty, and has the innermost axis first.

    `reads` is None for the array, from `offset` bytes on, and `writes` is None for the result.
    """

    along: Axis
    kept: tuple[Axis, ...]
    offset: int = 0
    reads: States | None = None
    writes: States | None = None
    span: int = 0

    @property
    def outputs(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def parts(self) -> int:
        return max(1, -(-self.along.size // self.span))

    @property
    def across(self) -> bool:
        """Whether neighbours in memory belong to different outputs."""
        return 0 < abs(self.kept[0].source) < abs(self.along.source) or self.along.size == 1


def nearest_first(stride: int) -> float:
    return abs(stride) or math.inf


def merged(axes: Iterable[Axis]) -> list[Axis]:
    ordered = sorted(axes, key=lambda axis: nearest_first(axis.source))
    dimensions = merge_dimensions(Dimension(axis.size, axis[1:]) for axis in ordered)
    return [Axis(dimension.size, *dimension.strides) for dimension in dimensions]


def _axes(task: Task[Reduction], positional: bool) -> tuple[list[Axis], list[Axis], int]:
    """The reduced and the kept axes, and the offset at which the reduced ones start."""
    x, axes = task.inputs[0], sorted(task.problem.axes)
    sizes, offset = [x.shape[axis] for axis in axes], 0
    reduced = []
    for axis, size, position in zip(axes, sizes, contiguous_strides(sizes, 1), strict=True):
        stride = x.strides[axis]
        if stride < 0 and size and not positional:
            offset, stride = offset + (size - 1) * stride, -stride
        reduced.append(Axis(size, stride, 0, position * positional))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    places = others if task.problem.keepdims else range(len(others))
    kept = [
        Axis(x.shape[axis], x.strides[axis], task.result.strides[place])
        for axis, place in zip(others, places, strict=True)
    ]
    return merged(reduced) if all(sizes) else [Axis(0, 0)], merged(kept), offset


def _dense(axes: Sequence[Axis]) -> list[Axis]:
    """The axes with the target strides of states that lie one after another."""
    strides = itertools.accumulate((axis.size for axis in axes), int.__mul__, initial=1)
    return [axis._replace(target=stride) for axis, stride in zip(axes, strides, strict=False)]


def _kept(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    return tuple(merged(axes)) or (Axis(1, 0),)


def plan_passes(task: Task[Reduction], span_of: Callable[[Pass], int]) -> tuple[list[Pass], int]:
    """The passes, and the bytes of scratch that they need."""
    reducer = task.problem.recipe.reducer()
    reduced, kept, offset = _axes(task, reducer.positional)
    along = max(reduced, key=lambda axis: min(axis.size, _WORTH_WALKING), default=Axis(1, 0))
    rest = [axis for axis in reduced if axis is not along]
    passes: list[Pass] = []
    reads, used = None, 0
    while True:
        dense = _dense([*kept, *rest])
        step = Pass(along, _kept(dense), offset, reads)
        step = replace(step, span=span_of(step))
        if step.parts == 1 and not rest:
            return [*passes, replace(step, kept=_kept(kept))], used
        count, outputs = step.outputs * step.parts, math.prod(axis.size for axis in kept)
        reads = States(used, count + -count % _BOUNDARY)
        used = planes(used, reads.pitch, reducer.fields)[-1]
        passes.append(replace(step, along=along._replace(target=step.outputs), writes=reads))
        kept = [Axis(a.size, d.target, a.target) for a, d in zip(kept, dense, strict=False)]
        along, rest, offset = Axis(count // outputs, outputs), [], 0


def element_alignment(layout: Any) -> int:
    """What every element's address is a multiple of, up to its size."""
    strides = (s for s, n in zip(layout.strides, layout.shape, strict=True) if n > 1)
    return alignment_of(layout.alignment, layout.dtype.itemsize, *strides)
