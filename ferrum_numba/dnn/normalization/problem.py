"""A checked normalization, and its arrays as seen from one space of axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.core.promotion import computed_as, is_half

PARAMETERS = ("weight", "bias")
RESULTS = ("result", "sum")
FULL_SIZED = ("input", "residual", *RESULTS)
RUNNING = ("running_mean", "running_var")


@dataclass(frozen=True)
class Normalization:
    """`names` are the inputs': "input", and then any of "residual", "weight" and "bias".

    The space is the input's shape, with axis 1 split into `groups` if there are any. A set spans
    its `axes`. A parameter's axes start at the input's `first_parameter_axis`. With a residual,
    the sum is a second result, and is what is normalized. The `running` statistics are results too,
    which move towards those of the sets by a last input, the scalar "momentum".
    """

    shape: tuple[int, ...]
    dtype: DType
    rule: str
    names: tuple[str, ...]
    axes: tuple[int, ...]
    axis_order: tuple[int, ...] | None
    first_parameter_axis: int = 0
    groups: int = 0
    eps: float = 0.0
    batch_axes: tuple[int, ...] = ()
    running: tuple[Layout, ...] = ()

    @property
    def other_results(self) -> tuple[Layout, ...]:
        total = Layout.contiguous(self.shape, self.dtype)
        return (total,) if "residual" in self.names else self.running

    @property
    def operands(self) -> tuple[str, ...]:
        """The names of the runner's pointers."""
        others = ("sum",) if "residual" in self.names else RUNNING[: len(self.running)]
        return *self.names, "result", *others

    @property
    def working(self) -> DType:
        return computed_as(self.dtype)

    @property
    def rough(self) -> bool:
        return is_half(self.dtype)

    def in_space(self, array: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides with which an operand broadcasts to the space."""
        before = self.first_parameter_axis if array.ndim < len(self.shape) else 0
        after = len(self.shape) - before - array.ndim
        shape = [*[1] * before, *array.shape, *[1] * after]
        strides = [*[0] * before, *array.strides, *[0] * after]
        if self.groups:
            within = shape[1] // self.groups
            shape[1:2], strides[1:2] = (self.groups, within), (strides[1] * within, strides[1])
        return tuple(shape), tuple(s if n > 1 else 0 for n, s in zip(shape, strides, strict=True))


class Sets(NamedTuple):
    """A dimension has a stride for each operand. Innermost, in the input, comes first."""

    operands: dict[str, Layout]
    within: tuple[Dimension, ...]
    between: tuple[Dimension, ...]

    @staticmethod
    def of(task: Task[Normalization]) -> Sets:
        problem = task.problem
        operands = dict(zip(problem.operands, (*task.inputs, *task.results), strict=True))
        shapes, strides = zip(*map(problem.in_space, operands.values()), strict=True)
        axes = [*map(Dimension, shapes[0], zip(*strides, strict=True))]
        single = Dimension(1, tuple(layout.dtype.itemsize for layout in operands.values()))

        def merged(within: bool) -> tuple[Dimension, ...]:
            chosen = (axis for i, axis in enumerate(axes) if (i in problem.axes) == within)
            ordered = sorted(chosen, key=lambda axis: abs(axis.strides[0]) or math.inf)
            return merge_dimensions(ordered) or (single,)

        return Sets(operands, merged(True), merged(False))

    @property
    def is_turned(self) -> bool:
        """Whether the input is dense along the sets and the result across them, or the reverse."""
        along, across, at = self.within[0], self.between[0], [*self.operands].index("result")
        dense = self.operands["input"].dtype.itemsize, self.operands["result"].dtype.itemsize
        turns = (along.strides[0], across.strides[at]), (across.strides[0], along.strides[at])
        return min(along.size, across.size) > 1 and dense in turns

    @property
    def length(self) -> int:
        return math.prod(dimension.size for dimension in self.within)

    @property
    def number(self) -> int:
        return math.prod(dimension.size for dimension in self.between)


@functools.cache
def normalization(check: Callable[..., Normalization], *names: str) -> Operation:
    """`check` takes the inputs in a dict, and then the options."""

    def check_named(*arguments: Any) -> Normalization:
        return check(dict(zip(names, arguments, strict=False)), *arguments[len(names) :])

    return Operation("normalize", check_named, names)


registry.implement(
    normalization(Normalization), cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan"
)
