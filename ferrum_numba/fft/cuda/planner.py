"""Turning a checked transform into GPU launches."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cuda.chains import chained
from ferrum_numba.fft.cuda.long import long_transform
from ferrum_numba.fft.cuda.passes import Pass, demand_of, whole_pass
from ferrum_numba.fft.cuda.schedules import (
    Schedule,
    Target,
    in_sequence,
    one_kernel,
    quickest,
    two_axes,
)
from ferrum_numba.fft.problem import FftProblem
from ferrum_numba.fft.routing import Sweep, route

_SHORT = 512  # up to this size, no split into passes can beat one kernel
_NEAR_COPY_SPEED = 1.25  # nor can one if the kernel is within this factor of a copy
_STRIP = 64  # columns
_SCRATCH_SHARE = 8  # scratch stays within this fraction of the card's memory


def _part(whole: Pass, first: int, count: int) -> Pass:
    """The same work on a range of the outermost batch dimension."""
    moved = whole.with_ends(lambda end: end.moved(first * end.strides[-1]))
    return replace(moved, sizes=(*whole.sizes[:-1], min(count, whole.sizes[-1] - first)))


def _in_strips(whole: Pass, target: Target) -> Schedule | None:
    """Long columns, a strip at a time, which lets their passes run as a chain."""
    demand = demand_of(whole, target.limits.sm_count)
    strips, rest = divmod(whole.sizes[0], _STRIP)
    if len(whole.sizes) > 1 or strips < 2 or not (demand.entry.across and demand.exit.across):
        return None
    grouped = whole.with_ends(
        lambda end: replace(end, strides=(end.strides[0], end.strides[0] * _STRIP))
    )
    parts = [replace(grouped, sizes=(_STRIP, strips))]
    parts += [_part(whole, strips * _STRIP, rest)] if rest else []
    return in_sequence(long_transform(part, target, in_place=True) for part in parts)


def _schedule(sweep: Sweep, precision: DType, target: Target, allowed: int) -> Schedule | None:
    """`allowed` bounds the scratch, as far as working on part of the batch at a time can."""
    whole = whole_pass(sweep, precision)
    single = one_kernel(whole, target.limits)
    copy_time = 4 * precision.itemsize * whole.size * whole.lines
    if whole.filtering or (
        single and (whole.size <= _SHORT or single.time < _NEAR_COPY_SPEED * copy_time)
    ):
        return single
    ways = single, long_transform(whole, target, sweep.in_place), _in_strips(whole, target)
    best, batch = quickest(ways), whole.sizes[-1]
    if best is None or best.scratch_bytes <= allowed or batch == 1:
        return best
    most = max(1, batch * allowed // best.scratch_bytes)
    count = math.ceil(batch / math.ceil(batch / most))
    parts = [
        long_transform(_part(whole, first, count), target, sweep.in_place)
        for first in range(0, batch, count)
    ]
    total = in_sequence(parts)
    return (
        total
        and parts[0]
        and replace(total, description=f"{parts[0].description}, in {len(parts)} chunks")
    )


def _plan(task: Task[FftProblem], limits: Limits, fused: bool) -> Schedule | None:
    """With `fused`, a filter's two innermost transforms and its product are one kernel."""
    precision = task.problem.precision
    sweeps, scratch_slot, routed_bytes = route(task, lambda _: fused)
    target = Target(limits, scratch_slot, routed_bytes)
    operands = task.inputs[0].nbytes + task.result.nbytes
    allowed = min(
        limits.memory_bytes // _SCRATCH_SHARE, max(operands // 2, 2 * operands - routed_bytes)
    )
    schedules = [_schedule(sweep, precision, target, allowed) for sweep in sweeps]
    ways = [schedules]
    # The contiguous axis is transformed first, unless the result is real and it has to be last.
    pairs = range(len(sweeps) - 1)
    for i in reversed(pairs) if task.problem.steps[-1].recipe.real_output else pairs:
        plane, apart = (
            two_axes(sweeps[i], sweeps[i + 1], precision, limits),
            in_sequence(schedules[i : i + 2]),
        )
        if plane and quickest([plane, apart]) is plane:
            ways.append([*schedules[:i], plane, *schedules[i + 2 :]])
            break
    total = quickest(chained(way, Target(limits, scratch_slot, 0), routed_bytes) for way in ways)
    if total is None:
        return None
    uses_scratch = any(b.slot == scratch_slot for launch in total.launches for b in launch.buffers)
    return total if uses_scratch else replace(total, scratch_bytes=0)


def plan_on_gpu(task: Task[FftProblem]) -> Plan:
    assert isinstance(task.device, Device)
    limits = task.device.limits
    best = _plan(task, limits, fused=True) or _plan(task, limits, fused=False)
    if best is None:
        raise Unsupported(f"no way was found to split the transforms of shape {task.result.shape}")
    return gpu_plan(task.device, best.description, best.launches, best.scratch_bytes)
