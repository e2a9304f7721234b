"""Planning a transform on the CPU: how each sweep fills the vector lanes and uses the threads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cpu.program import Buffer, Counter, Linear, Loop, Slot, Stage
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cpu import costs
from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.cpu.across import Across
from ferrum_numba.fft.cpu.along import Along
from ferrum_numba.fft.cpu.pipeline import Pipeline
from ferrum_numba.fft.cpu.places import Place
from ferrum_numba.fft.problem import FftProblem, complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform
from ferrum_numba.fft.routing import Sweep, View, route

_CYCLES_PER_THREAD = 250_000  # waking a thread takes about a third of this
_LEAST_STREAMED_BYTES = 48 << 20  # such operands would flush the last-level cache anyway
_LONGEST_FUSED_BYTES = 1 << 20  # beyond it the spectrum leaves the cache anyway


class _Choice(NamedTuple):
    """Lanes run across the batch's dimension `axis`, or along the line if that is None."""

    cost: float
    axis: int | None
    vectors: Vectors


def _views(sweep: Sweep) -> list[View]:
    return [view for view in (sweep.source, sweep.target, sweep.response) if view is not None]


def _lengths(sweep: Sweep) -> list[int]:
    """How much of each view's lines is used."""
    first = sweep.steps[0]
    lengths = [view.length for view in _views(sweep)]
    if not first.extras.centered:
        lengths[0] = min(lengths[0], first.recipe.input_length(first.n))
    return lengths


def _lanes(sweep: Sweep, position: int, axis: int | None, vectors: Vectors) -> Lanes:
    view = _views(sweep)[position]
    contiguous = view.stride == view.dtype.itemsize
    if axis is None:
        return Lanes.ALONG if contiguous else Lanes.STRIDED
    lane_stride = sweep.batch[axis].strides[position]
    if lane_stride == view.dtype.itemsize:
        return Lanes.ADJACENT
    if view is sweep.response:
        return Lanes.SHARED if lane_stride == 0 else Lanes.STRIDED
    native = view.dtype in (vectors.precision, complex_dtype(vectors.precision))
    mostly_used = _lengths(sweep)[position] <= sweep.steps[0].n + 1
    return Lanes.ROWS if contiguous and native and mostly_used else Lanes.STRIDED


def _cost(sweep: Sweep, axis: int | None, vectors: Vectors) -> float:
    along, width = axis is None, vectors.width
    lanes = 1 if axis is None else sweep.batch[axis].size
    per_vector = width if along else 1
    cost = 0.0
    for step in sweep.steps:
        size = step.recipe.size(step.n)
        cost += costs.method(size, vectors, along).cost
        if not isinstance(step.recipe, ComplexTransform):
            trigonometric = step.recipe.real_input and step.recipe.real_output
            cost += costs.recipe_edges(size, vectors, along, trigonometric)
    for position, (view, length) in enumerate(zip(_views(sweep), _lengths(sweep), strict=True)):
        lane_distance = abs(view.stride if axis is None else sweep.batch[axis].strides[position])
        form = Form(view.dtype, _lanes(sweep, position, axis, vectors))
        cost += costs.moving(
            -(-length // per_vector), form, lane_distance, _operand_bytes(sweep), vectors
        )
    return cost * (sweep.lines // lanes) * -(-lanes // width)


def _choose(sweep: Sweep, widest: Vectors) -> _Choice:
    longest = max(costs.method(s.recipe.size(s.n), widest, False).length for s in sweep.steps)
    room = max(costs.SMALL_BUFFER_BYTES, 2 * _operand_bytes(sweep))
    choices = [_Choice(_cost(sweep, None, widest), None, widest)]
    for axis, dimension in enumerate(sweep.batch):
        vectors = widest
        # Idle lanes matter, enough to compile narrower kernels, once they crowd the cache.
        if 2 * longest * widest.element_bytes > costs.FIRST_LEVEL_BYTES:
            vectors = widest._replace(width=min(widest.width, power_of_two(dimension.size)))
        if 2 * longest * vectors.element_bytes <= room:
            speed = 1 if vectors == widest else costs.NARROW_SPEED
            choices.append(_Choice(_cost(sweep, axis, vectors) / speed, axis, vectors))
    return min(choices, key=lambda choice: choice.cost)


def _operand_bytes(sweep: Sweep) -> int:
    views = zip((sweep.source, sweep.target), _lengths(sweep), strict=False)
    return sweep.lines * sum(view.dtype.itemsize * length for view, length in views)


def _fill(
    pipeline: Pipeline,
    sweep: Sweep,
    axis: int | None,
    walked: Sequence[Dimension],
    indices: Sequence[Linear | int],
) -> None:
    """Add the calls for the lines at `indices` of the dimensions `walked`."""
    places: list[Place] = []
    for position, (view, length) in enumerate(zip(_views(sweep), _lengths(sweep), strict=True)):
        steps = [dimension.strides[position] for dimension in walked]
        offsets = (index * step for index, step in zip(indices, steps, strict=True))
        place = Place(
            address=Linear.of(Slot(view.slot)) + sum(offsets),
            form=Form(view.dtype, _lanes(sweep, position, axis, pipeline.vectors)),
            length=length,
            stride=view.stride,
            lane_stride=0 if axis is None else sweep.batch[axis].strides[position],
            ahead=steps[0] if steps else 0,
        )
        places.append(place)
    source, target, response = places[0], places[1], places[2] if sweep.response else None
    if not sweep.in_place and _operand_bytes(sweep) >= _LEAST_STREAMED_BYTES:
        target = replace(target, streams=True)
    for step in sweep.steps[:-1]:
        source = pipeline.step(step, source, None, response)
    pipeline.step(sweep.steps[-1], source, target, response)


def _by_lines(
    sweep: Sweep, axis: int | None, vectors: Vectors, threads: int
) -> tuple[Pipeline, list[Stage]]:
    """Each thread takes whole lines, or vectors of them."""
    walked, width = list(sweep.batch), vectors.width
    if axis is not None:
        lanes = walked.pop(axis)
        groups = Dimension(-(-lanes.size // width), tuple(s * width for s in lanes.strides))
        walked.insert(0, groups)
    counters = tuple(Counter(dimension.size) for dimension in walked)
    indices = [Linear.of(counter) for counter in counters]
    pipeline: Pipeline
    if axis is None:
        pipeline = Along(vectors, shared=False)
    else:
        pipeline = Across(vectors, lanes.size - indices[0] * width, (Buffer(), Buffer()))
    _fill(pipeline, sweep, axis, walked, indices)
    stage = Stage(counters, tuple(pipeline.body))
    work = sum(term.nbytes for term in stage.terms() if isinstance(term, Buffer))
    if work > costs.SMALL_BUFFER_BYTES:
        threads = min(threads, max(1, 2 * _operand_bytes(sweep) // work))
    return pipeline, [replace(stage, threads=min(threads, stage.items))]


def _within_lines(sweep: Sweep, vectors: Vectors, threads: int) -> tuple[Pipeline, list[Stage]]:
    """All the threads work on one line after another."""
    pipeline = Along(vectors, shared=True)
    for indices in itertools.product(*(range(dimension.size) for dimension in sweep.batch)):
        pipeline.descriptions.clear()
        _fill(pipeline, sweep, None, sweep.batch, indices)
    return pipeline, [
        Stage((entry.counter,), entry.body, min(threads, entry.counter.count))
        if isinstance(entry, Loop)
        else Stage((), (entry,))
        for entry in pipeline.body
    ]


def _plan_sweep(sweep: Sweep, widest: Vectors, most_threads: int) -> tuple[str, list[Stage]]:
    cost, axis, vectors = _choose(sweep, widest)
    threads = max(1, min(most_threads, int(cost / _CYCLES_PER_THREAD)))
    # A line's threads meet after each half of the transform, so each half must be worth sharing.
    per_line = min(most_threads, int(cost / sweep.lines / (2 * _CYCLES_PER_THREAD)))
    pipeline, stages = _by_lines(sweep, axis, vectors, threads)
    busy = sweep.lines / -(-sweep.lines // stages[0].threads)
    if axis is None and per_line > 1.2 * busy:
        pipeline, stages = _within_lines(sweep, vectors, per_line)
    filling = "along lines" if axis is None else "across lines"
    return f"{' '.join(pipeline.descriptions)} {filling}", stages


def plan_on_cpu(task: Task[FftProblem]) -> Plan:
    precision = task.problem.precision
    vectors = Vectors(precision, vector_bytes() // precision.itemsize)
    threads = min(thread_count(), task.problem.workers or thread_count())
    sweeps, scratch_slot, reserved = route(
        task, lambda step: 2 * step.n * precision.itemsize <= _LONGEST_FUSED_BYTES
    )
    texts, phases = zip(*(_plan_sweep(sweep, vectors, threads) for sweep in sweeps), strict=True)
    return cpu_plan("; ".join(texts), phases, scratch_slot, reserved)
