"""A checked call of the family, and how kernels on either back end are told of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Table, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.memory_format import axis_order_of
from ferrum_numba.dnn.taps.axes import Axis, Listed, Sliding

# A "padded mean" counts the padding, a "sum" has a divisor of its own, and "pick" has one tap.
Method = Literal["max", "argmax", "mean", "padded mean", "sum", "weighted", "pick"]

MOST_AXES = 3
INDEX = np.dtype(np.int64)
_MOST_UNROLLED = 32  # taps of a window


@dataclass(frozen=True)
class Resampling:
    """`axes` are the last of the input's."""

    shape: tuple[int, ...]
    dtype: DType
    method: Method
    axes: tuple[Axis, ...]
    divisor: int
    axis_order: tuple[int, ...] | None
    other_results: tuple[Layout, ...]
    batch_axes: tuple[int, ...]

    @staticmethod
    def of(x: Layout, method: Method, axes: list[Axis], divisor: int = 1) -> Resampling:
        leading = x.ndim - len(axes)
        shape = *x.shape[:leading], *(axis.outputs for axis in axes)
        others = (Layout.contiguous(shape, INDEX),) if method == "argmax" else ()
        order = axis_order_of(x) if leading == 2 else None
        batch = () if others else tuple(range(leading))
        return Resampling(shape, x.dtype, method, tuple(axes), divisor, order, others, batch)


def operation(check: Callable[..., Resampling]) -> Operation:
    return Operation("taps", check, ("input",))


registry.implement(
    operation(Resampling.of),
    cpu="ferrum_numba.dnn.taps.cpu:plan",
    cuda="ferrum_numba.dnn.taps.cuda:plan",
)


class AxisForm(NamedTuple):
    """What a kernel is compiled for. With no `taps`, they are counted at run time."""

    listed: bool
    doubtful: tuple[int, int]
    taps: int

    @property
    def ragged(self) -> bool:
        return any(self.doubtful)

    def always_has(self, tap: Any) -> bool:
        before, after = self.doubtful
        return before <= tap < self.taps - after if self.taps else not self.ragged


class AxisConstants(NamedTuple):
    """`step` and `out_step` are strides. `spans` and `weights` are tables of rows `pitch` long."""

    size: Any = 1
    outputs: Any = 1
    step: Any = 0
    out_step: Any = 0
    taps: Any = 1
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    pitch: Any = 0
    spans: Any = 0
    weights: Any = 0


@dataclass(frozen=True)
class Form:
    """Places are counted in `counter`. To "pick" is to move bits, so its dtype is unsigned."""

    method: Method
    dtype: DType
    counter: DType
    axes: tuple[AxisForm, ...]


@dataclass(frozen=True)
class Geometry:
    """The strides of `channels` and `items` are the input's and the result's."""

    form: Form
    axes: tuple[AxisConstants, ...]
    channels: Dimension
    items: Dimension

    @staticmethod
    def of(task: Task[Resampling]) -> Geometry:
        problem, (x,), out = task.problem, task.inputs, task.result
        leading = x.ndim - len(problem.axes)
        dimensions = [
            Dimension(size, (step, out_step) if size > 1 else (0, 0))
            for size, step, out_step in zip(
                out.shape[:leading], x.strides, out.strides, strict=False
            )
        ]
        none = Dimension(1, (0, 0))
        channels, items, *_ = *merge_dimensions(dimensions[::-1]), none, none
        reaches = [axis.reach for axis in problem.axes if isinstance(axis, Sliding)]
        wide = max(math.prod(x.shape[leading:]), out.size, *reaches) >= 2**30
        counter = np.dtype(np.int64 if wide else np.int32)
        dtype = np.dtype(f"u{x.dtype.itemsize}") if problem.method == "pick" else x.dtype
        form = Form(problem.method, dtype, counter, _forms(problem.axes))
        steps = zip(problem.axes, x.strides[leading:], out.strides[leading:], strict=True)
        return Geometry(form, tuple(_constants(form, *each) for each in steps), channels, items)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def has_channels_innermost(self) -> bool:
        steps = [abs(axis.step) for axis in self.axes if axis.size > 1]
        return 0 < abs(self.channels.strides[0]) < min(steps, default=math.inf)


def _forms(axes: tuple[Axis, ...]) -> tuple[AxisForm, ...]:
    forms, unrolled = [], 1
    for axis in reversed(axes):
        taps = axis.taps if unrolled * axis.taps <= _MOST_UNROLLED else 0
        unrolled *= taps or 1
        doubtful = axis.doubtful if taps else (0, int(any(axis.doubtful)))
        forms.append(AxisForm(isinstance(axis, Listed), doubtful, taps))
    return tuple(forms[::-1])


def _constants(form: Form, axis: Axis, step: int, out_step: int) -> AxisConstants:
    common = AxisConstants(axis.size, axis.outputs, step, out_step, axis.taps)
    if isinstance(axis, Sliding):
        return common._replace(stride=axis.stride, padding=axis.padding, dilation=axis.dilation)
    weights = Table(Listed.weights, (axis, computed_as(form.dtype)))
    return common._replace(
        pitch=axis.pitch,
        spans=Table(Listed.spans, (axis, form.counter)),
        weights=weights if form.method == "weighted" else 0,
    )
