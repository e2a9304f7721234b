"""Turning a checked transform into GPU launches."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cuda import cost
from ferrum_numba.fft.cuda.long import long_transform
from ferrum_numba.fft.cuda.options import Demand, Edge
from ferrum_numba.fft.cuda.passes import Pass, whole_pass
from ferrum_numba.fft.cuda.schedules import Schedule, Target, one_kernel, quickest, two_axes
from ferrum_numba.fft.problem import FftProblem, Step
from ferrum_numba.fft.routing import Sweep, route

_SHORT = 512  # up to this size, no split into passes can beat one kernel
_MAX_SCRATCH_BYTES = 1 << 30


def _in_chunks(
    whole: Pass, schedule: Schedule, target: Target, in_place: bool, allowed: int
) -> Schedule:
    """The same work over parts of the outermost batch dimension, so that its scratch is bounded."""
    count = whole.sizes[-1]
    chunk = -(-count // math.ceil(schedule.scratch_bytes / allowed))
    if chunk == count:
        return schedule
    parts = []
    for first in range(0, count, chunk):
        entry, exit, response = (
            end.moved(first * end.strides[-1]) for end in (whole.entry, whole.exit, whole.response)
        )
        sizes = (*whole.sizes[:-1], min(chunk, count - first))
        part = replace(whole, sizes=sizes, entry=entry, exit=exit, response=response)
        parts.append(long_transform(part, target, in_place) or schedule)
    total = sum(parts[1:], parts[0])
    return replace(total, description=f"{parts[0].description}, in {len(parts)} chunks")


def _schedule(sweep: Sweep, precision: DType, target: Target, scratch_allowed: int) -> Schedule:
    whole = whole_pass(sweep, precision)
    single = one_kernel(whole, target.limits)
    if single and (whole.filtering or whole.size <= _SHORT):
        return single
    copy_time = 4 * precision.itemsize * whole.size * whole.lines
    if single and single.time < 1.25 * copy_time:
        return single
    best = quickest([single, long_transform(whole, target, sweep.in_place)])
    if best is None:
        raise Unsupported(f"no way was found to split a transform of length {whole.n}")
    if best.scratch_bytes > scratch_allowed:
        return _in_chunks(whole, best, target, sweep.in_place, scratch_allowed)
    return best


def plan_on_gpu(task: Task[FftProblem]) -> Plan:
    device, precision = task.device, task.problem.precision
    assert isinstance(device, Device)
    limits, word = device.limits, precision.itemsize

    def can_fuse(step: Step) -> bool:
        edge = Edge(False, 2 * word, 2 * word)
        return (
            cost.choose(Demand(step.recipe.size(step.n), word, edge, edge, 2), limits) is not None
        )

    sweeps, scratch_slot, routed_bytes = route(task, can_fuse)
    target = Target(limits, scratch_slot, routed_bytes)
    operands = task.inputs[0].nbytes + task.result.nbytes
    allowed = min(_MAX_SCRATCH_BYTES, max(operands // 2, 2 * operands - routed_bytes))
    schedules = [_schedule(sweep, precision, target, allowed) for sweep in sweeps]
    for i in (
        reversed(range(len(sweeps) - 1))
        if task.problem.steps[-1].recipe.real_output
        else range(len(sweeps) - 1)
    ):
        fused = two_axes(sweeps[i], sweeps[i + 1], precision, limits)
        if fused and fused.time < schedules[i].time + schedules[i + 1].time:
            schedules[i : i + 2] = [fused]
            break
    total = sum(schedules[1:], schedules[0])
    uses_scratch = any(b.slot == scratch_slot for launch in total.launches for b in launch.buffers)
    scratch_bytes = routed_bytes + total.scratch_bytes if uses_scratch else 0
    return gpu_plan(device, total.description, total.launches, scratch_bytes)
