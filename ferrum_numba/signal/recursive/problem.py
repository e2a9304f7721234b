"""The one operation behind the recursive filters: a short cascade along an axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.program import Linear, Slot
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.signal.recursive.cascade import Cascade
from ferrum_numba.tensor.reductions.cuda import padded
from ferrum_numba.tensor.reductions.passes import nearest_first


class Start(IntEnum):
    """The state before the first sample. `STEADY` is as if that sample had always been there."""

    REST = 0
    GIVEN = 1
    STEADY = 2


@dataclass(frozen=True)
class Recursion:
    """The inputs are the signal and its first state, which only a given start reads.

    The other result, if there is one, is the last state. A state has an axis of sections, and then
    the signal's axes with the section's delays in place of time.
    """

    shape: tuple[int, ...]
    cascade: Cascade
    axis: int
    start: Start
    backward: bool
    other_results: tuple[Layout, ...]
    batch_axes: tuple[int, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.cascade.dtype


class Strides(NamedTuple):
    source: Any = 0
    target: Any = 0
    first: Any = 0
    last: Any = 0


class Walk(NamedTuple):
    """`origin` is the offset of a line's first sample. `along` steps through samples and delays."""

    length: int
    origin: Strides
    along: Strides
    sections: Strides
    lines: tuple[Dimension, ...]

    @staticmethod
    def of(task: Task[Recursion]) -> Walk:
        problem, (x, first) = task.problem, task.inputs
        absent = (0,) * (x.ndim + 1)
        sections, *axes = map(
            Strides,
            (0, *x.strides),
            (0, *task.result.strides),
            first.strides if problem.start is Start.GIVEN else absent,
            task.other_results[0].strides if task.other_results else absent,
        )
        lines = list(map(Dimension, x.shape, axes))
        length, along, origin = lines.pop(problem.axis).size, axes[problem.axis], Strides()
        if problem.backward:
            origin = Strides((length - 1) * along.source, (length - 1) * along.target)
            along = along._replace(source=-along.source, target=-along.target)
        lines.sort(key=lambda line: nearest_first(line.strides[0]))
        merged = merge_dimensions(lines) or (Dimension(1, Strides()),)
        return Walk(length, origin, along, sections, merged)

    @property
    def line_count(self) -> int:
        return math.prod(line.size for line in self.lines)

    @property
    def line_constants(self) -> tuple[tuple[Divisor, ...], tuple[Strides, ...]]:
        """The sizes and the strides by which a GPU kernel finds a line from its number."""
        axes = padded(self.lines, Dimension(1, Strides()))
        return tuple(Divisor.of(a.size) for a in axes), tuple(Strides(*a.strides) for a in axes)

    def places(self, indices: Sequence[Linear], results: int) -> Strides:
        """Where a CPU program finds the line that has these coordinates."""
        slots = 0, 2, 1, 1 + results
        places = [Linear.of(Slot(slot)) + at for slot, at in zip(slots, self.origin, strict=True)]
        for index, line in zip(indices, self.lines, strict=True):
            places = [at + index * step for at, step in zip(places, line.strides, strict=True)]
        return Strides(*places)


RECURSION = Operation("recursion", lambda x, zi, problem: problem, ("x", "zi"), in_place=True)
registry.implement(RECURSION, cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan")

# For one section of any order, whose numerator is 1, from rest. The input has the result's dtype.
FEEDBACK = replace(RECURSION, name="feedback")
registry.implement(
    FEEDBACK, cpu=f"{__package__}.feedback:plan_on_cpu", cuda=f"{__package__}.feedback:plan_on_gpu"
)
