"""Problems that are quicker as other steps."""

from __future__ import annotations

import math

from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.taps.axes import Axis, Listed, Sliding
from ferrum_numba.dnn.taps.problem import Resampling, operation
from ferrum_numba.tensor import composite
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.views import moveaxis, narrow

_REDUCTIONS = {"max": "max", "mean": "mean", "padded mean": "mean"}
_STEP = operation(lambda x, method, axes: Resampling.of(x, method, list(axes)))
_LEAST_TAPS = 256  # a reduction makes a pass for each axis, unless a window is a whole plane
_MOST_REDUCTIONS = 16
_WORTH_A_CALL = 512  # taps, for all the windows at once in the lanes of a vector
_LEAST_CHANNELS = 8  # to fill a vector
_LEAST_PLANE = 33  # a smaller window is unrolled


def as_reduction(task: Task[Resampling]) -> Plan | None:
    """For large windows that lie end to end, each of which many threads can then share."""
    problem, name = task.problem, _REDUCTIONS.get(task.problem.method)
    axes, leading = problem.axes, len(problem.shape) - len(problem.axes)
    tiles = all(isinstance(axis, Sliding) and axis.tiles for axis in axes)
    least = _LEAST_PLANE if all(axis.outputs == 1 for axis in axes) else _LEAST_TAPS
    if name is None or not tiles or math.prod(axis.taps for axis in axes) < least:
        return None

    def steps(x: composite.Placeholder, out: composite.Placeholder) -> None:
        taps, within = tuple(axis.taps for axis in axes), x.strides[leading:]
        between = (count * step for count, step in zip(taps, within, strict=True))
        windows = x._view((*out.shape, *taps), (*x.strides[:leading], *between, *within))
        reduce(name, windows, tuple(range(-len(taps), 0)), out=out)

    return composite.plan_steps(task, steps)


def as_several_reductions(task: Task[Resampling]) -> Plan | None:
    """For a few long windows of uneven lengths along a single axis: one for each."""
    (axis, *others), name = task.problem.axes, _REDUCTIONS.get(task.problem.method)
    if name is None or others or not isinstance(axis, Listed):
        return None
    x, calls = task.inputs[0], axis.outputs
    pays = axis.taps >= 4 * calls and x.size >= _WORTH_A_CALL * calls**2
    if not pays or calls > _MOST_REDUCTIONS or x.strides[-1] != x.dtype.itemsize:
        return None

    def steps(x: composite.Placeholder, out: composite.Placeholder) -> None:
        listing, last = axis.listing(), x.ndim - 1
        for i, window in enumerate(zip(listing.first.tolist(), listing.taps.tolist(), strict=True)):
            reduce(name, narrow(x, last, *window), last, out=narrow(out, last, i, 1), keepdims=True)

    return composite.plan_steps(task, steps)


def with_channels_last(task: Task[Resampling]) -> Plan | None:
    """For channels that lie together only in the input. The result is made so, and transposed."""
    problem, (x,), out = task.problem, task.inputs, task.result
    channel = out.ndim - len(problem.axes) - 1
    if channel < 0 or problem.method in ("argmax", "sum") or out.shape[channel] < _LEAST_CHANNELS:
        return None
    if x.strides[channel] != x.dtype.itemsize or out.strides[channel] == x.dtype.itemsize:
        return None

    def steps(x: composite.Placeholder, out: composite.Placeholder) -> None:
        stored = x.temporary(moveaxis(out, channel, -1).shape, x.dtype)
        result = moveaxis(stored, -1, channel)
        call(_STEP, (problem.method, problem.axes), x, result)
        call(COPY, (), result, out)

    return composite.plan_steps(task, steps)


def with_columns_last(task: Task[Resampling]) -> Plan | None:
    """Rows are combined first, so that only as many as the result has need gathering."""
    method, (*outer, last) = task.problem.method, task.problem.axes
    is_separable = method == "max" or not (
        method in ("argmax", "sum") or is_half(task.result.dtype)
    )
    if not is_separable or all(axis.taps == 1 for axis in outer):
        return None

    def steps(x: composite.Placeholder, out: composite.Placeholder) -> None:
        rows = x.temporary((*out.shape[:-1], last.size), x.dtype)
        kept: list[Axis] = [Sliding(axis.outputs, axis.outputs) for axis in outer]
        call(_STEP, (method, (*outer, Sliding(last.size, last.size))), x, rows)
        call(_STEP, (method, (*kept, last)), rows, out)

    return composite.plan_steps(task, steps)
