"""Where each step of a transform reads and writes. Both back ends plan from these sweeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import (
    WIDEST_ACCESS,
    Dimension,
    Layout,
    alignment_of,
    merge_dimensions,
)
from ferrum_numba.core.plans import Task
from ferrum_numba.fft.problem import FftProblem, Step, complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform

_SCRATCH_ROW_BYTES = 64  # long rows in scratch start on this boundary


@dataclass(frozen=True)
class View:
    """The lines of one array. `slot` is its place among the runner's pointers.

    `stride` (in bytes) and `length` run along the transformed axis. `alignment` holds for the
    start of every line.
    """

    slot: int
    dtype: DType
    stride: int
    length: int
    alignment: int


@dataclass(frozen=True)
class Sweep:
    """One pass over the data: a step, or a forward step fused with its weighted inverse.

    `batch` has the strides of source, target and response, innermost dimension first. If source
    and target share memory, each line of the one lies within the same line of the other.
    """

    steps: tuple[Step, ...]
    source: View
    target: View
    response: View | None
    batch: tuple[Dimension, ...]
    in_place: bool
    axes: dict[int, Dimension] = field(default_factory=dict, compare=False)  # `batch`, unmerged

    @property
    def lines(self) -> int:
        return math.prod(dimension.size for dimension in self.batch)


class Route(NamedTuple):
    """The sweeps use the first `scratch_bytes` of the scratch; a back end may add its own."""

    sweeps: tuple[Sweep, ...]
    scratch_slot: int
    scratch_bytes: int


class _Place(NamedTuple):
    slot: int
    layout: Layout


def _as_real_pairs(layout: Layout, precision: DType) -> Layout:
    """A real transform of complex data treats the two parts as one more batch axis."""
    strides = (*layout.strides, precision.itemsize)
    return Layout((*layout.shape, 2), strides, precision, layout.alignment)


def _broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    strides = [s if n > 1 else 0 for n, s in zip(layout.shape, layout.strides, strict=True)]
    return replace(layout, shape=shape, strides=(0,) * (len(shape) - layout.ndim) + tuple(strides))


def _grouped(steps: tuple[Step, ...], can_fuse: Callable[[Step], bool]) -> list[tuple[Step, ...]]:
    groups: list[tuple[Step, ...]] = []
    for step in steps:
        if step.extras.weighted and can_fuse(groups[-1][0]):
            groups[-1] += (step,)
        else:
            groups.append((step,))
    return groups


def _cropped(x: Layout, steps: tuple[Step, ...]) -> Layout:
    """Lines that a later step would crop away are never transformed."""
    shape = list(x.shape)
    for step in {step.axis: step for step in reversed(steps)}.values():
        if not step.extras.centered:
            shape[step.axis] = min(shape[step.axis], step.recipe.input_length(step.n))
    return replace(x, shape=tuple(shape))


def _scratch_layout(
    shapes: list[tuple[int, ...]], dtype: DType, order: Sequence[int]
) -> tuple[Layout, int]:
    """`order` lists the axes from the outermost in memory."""
    shape = tuple(map(max, zip(*shapes, strict=True)))
    per_boundary = _SCRATCH_ROW_BYTES // dtype.itemsize
    padded, row = list(shape), shape[order[-1]]
    padded[order[-1]] += -row % per_boundary if row > 8 * per_boundary else 0
    nbytes = max(1, math.prod(padded)) * dtype.itemsize  # even empty lines need an address
    layout = replace(Layout.contiguous(padded, dtype).ordered(order), shape=shape)
    return layout, nbytes + -nbytes % WIDEST_ACCESS


def _sweep(steps: tuple[Step, ...], places: list[_Place], in_place: bool) -> Sweep:
    axis, layouts = steps[0].axis, [place.layout for place in places]
    others = [a for a in range(layouts[0].ndim) if a != axis]
    dimensions = [
        Dimension(layouts[0].shape[a], tuple(layout.strides[a] for layout in layouts))
        for a in others
    ]
    batch = merge_dimensions(
        sorted(dimensions, key=lambda d: (abs(d.strides[1]), abs(d.strides[0])))
    )
    views = [
        View(
            slot,
            layout.dtype,
            layout.strides[axis] if layout.shape[axis] > 1 else layout.dtype.itemsize,
            layout.shape[axis],
            alignment_of(layout.alignment, *(dimension.strides[i] for dimension in batch)),
        )
        for i, (slot, layout) in enumerate(places)
    ]
    response, axes = views[2] if views[2:] else None, dict(zip(others, dimensions, strict=True))
    return Sweep(steps, views[0], views[1], response, batch, in_place, axes)


def route(task: Task[FftProblem], can_fuse: Callable[[Step], bool]) -> Route:
    """`can_fuse(forward_step)` says whether the back end can run it and its inverse in one sweep.

    An intermediate lives in the result if it fits there, and otherwise in scratch.
    """
    problem, result = task.problem, task.result
    x = _cropped(task.inputs[0], problem.steps)
    result_slot, scratch_slot = len(task.inputs), len(task.inputs) + 1
    first, last = problem.steps[0].recipe, problem.steps[-1].recipe
    if first.real_input and last.real_output and x.dtype.kind == "c":
        x, result = (_as_real_pairs(layout, problem.precision) for layout in (x, result))

    groups = _grouped(problem.steps, can_fuse)
    shapes = [x.shape]
    for *_, step in groups:
        length = step.recipe.output_length(step.n)
        shapes.append((*shapes[-1][: step.axis], length, *shapes[-1][step.axis + 1 :]))
    spectral = isinstance(first, ComplexTransform) or not first.real_output
    between = complex_dtype(problem.precision) if spectral else problem.precision
    fits = between == result.dtype and all(
        n <= room for shape in shapes[1:] for n, room in zip(shape, result.shape, strict=True)
    )
    middle, scratch_bytes = _Place(result_slot, result), 0
    if len(groups) > 1 and not fits:
        order = sorted(
            range(result.ndim), key=lambda a: (result.shape[a] > 1, -abs(result.strides[a]))
        )
        layout, scratch_bytes = _scratch_layout(shapes[1:-1], between, order)
        middle = _Place(scratch_slot, layout)

    sweeps, source = [], _Place(0, x)
    for position, group in enumerate(groups, 1):
        slot, whole = _Place(result_slot, result) if position == len(groups) else middle
        target = _Place(slot, replace(whole, shape=shapes[position]))
        places = [source, target]
        if group[-1].extras.weighted:
            spectrum = list(source.layout.shape)
            spectrum[group[-1].axis] = group[-1].recipe.input_length(group[-1].n)
            places.append(_Place(1, _broadcast(task.inputs[1], tuple(spectrum))))
        shares = source.slot == slot or (task.in_place and (source.slot, slot) == (0, result_slot))
        sweeps.append(_sweep(group, places, shares))
        source = target
    # An empty input that is padded along several axes gives the first sweeps no lines.
    return Route(tuple(sweep for sweep in sweeps if sweep.lines), scratch_slot, scratch_bytes)
