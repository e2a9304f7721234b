"""Checking a scan's arguments, and how its axes lie."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.tensor.reductions.passes import Axis, merged, nearest_first
from ferrum_numba.tensor.reductions.problem import recipe_for
from ferrum_numba.tensor.reductions.reducers import Recipe
from ferrum_numba.tensor.shapes import replaced


@dataclass(frozen=True)
class Scan:
    shape: tuple[int, ...]
    dtype: DType
    recipe: Recipe
    axis: int
    include_initial: bool

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis != self.axis)


def _check(
    x: Layout, name: str, axis: int | None, dtype: DType | None, include_initial: bool
) -> Scan:
    recipe, shape = recipe_for(name, x.dtype, dtype), x.shape or (1,)
    if axis is None and x.ndim > 1:
        raise ValueError(f"x has {x.ndim} dimensions, so axis must say which one to follow")
    axis = normalize_axis_index(axis or 0, len(shape), "axis")
    shape = replaced(shape, axis, shape[axis] + include_initial)
    return Scan(shape, recipe.result, recipe, axis, include_initial)


def axes_of(task: Task[Scan]) -> tuple[Axis, Axis | None, list[Axis]]:
    """The scanned axis of the result, an axis of columns that lie closer, and the others."""
    result = task.result
    axes = list(map(Axis, result.shape, task.inputs[0].strides or (0,), result.strides))
    along = axes.pop(task.problem.axis)
    others = merged(axes)
    for side in (2, 1):  # scattered writes cost more than scattered reads
        nearest = min(others, key=lambda axis: nearest_first(axis[side]), default=along)
        if nearest_first(nearest[side]) < abs(along[side]):
            return along, nearest, [axis for axis in others if axis is not nearest]
    return along, None, others


SCAN = Operation("scan", _check, in_place=True)
registry.implement(SCAN, cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan")
