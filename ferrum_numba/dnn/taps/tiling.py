"""Large windows that lie end to end are a reduction, which shares each among many threads."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrum_numba.blas import composite
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.taps.axes import Sliding
from ferrum_numba.dnn.taps.problem import Resampling
from ferrum_numba.tensor.reductions.functions import reduce

_REDUCTIONS = {"max": "max", "mean": "mean", "padded mean": "mean"}
_LEAST_TAPS = 256  # a reduction makes a pass for each axis, unless a window is a whole plane
_LEAST_PLANE = 33  # a smaller window is unrolled


def as_reduction(task: Task[Resampling]) -> Plan | None:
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

    whole = composite.Composite(problem.shape, problem.dtype, steps)
    return composite.plan(replace(task, problem=whole))  # type: ignore[arg-type]
