"""Planning an analysis on the GPU: in one kernel, in two passes, or step by step."""

from __future__ import annotations

from dataclasses import replace

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import gpu_plan
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.recipes import ComplexTransform
from ferrum_numba.signal.spectral import cuda_long, stepwise
from ferrum_numba.signal.spectral.analysis import Spectra, Sweep
from ferrum_numba.signal.spectral.cuda_specs import frames_launch
from ferrum_numba.signal.spectral.cuda_tiles import choose, fits, need_of, parts_for

_FEW_FRAMES = 3  # too few to average in registers


def plan(task: Task[Spectra]) -> Plan:
    assert isinstance(task.device, Device)
    sweep, limits, rows = Sweep.of(task), task.device.limits, task.problem.rows
    analysis = sweep.analysis
    if analysis.trend_is_given:
        return cuda_long.plan(task, sweep, limits)
    apart = analysis.frames == 1 if analysis.averaged else len(sweep.signals) > 1
    if apart or sweep.reaches_far:
        return stepwise.plan(task)
    recipe = ComplexTransform(False) if analysis.averaged else analysis.recipe
    need = need_of(sweep, recipe, limits)
    if not fits(need, limits):
        if len(sweep.signals) > 1 or not analysis.keeps_bins:
            return stepwise.plan(task)
        apiece = replace(sweep, analysis=analysis._replace(averaged=False))
        if fits(need_of(apiece, analysis.recipe, limits), limits):
            return stepwise.plan(task, between_passes=0)
        return cuda_long.plan(task, sweep, limits)
    if analysis.averaged and analysis.frames <= _FEW_FRAMES:
        return stepwise.plan(task)
    choice = choose(need, limits)
    together = 2 if analysis.onesided else 1
    if analysis.averaged and not rows:
        parts = parts_for(-(-analysis.frames // together), sweep.batch_size, choice.tile, limits)
        return stepwise.plan(task, together * parts)
    launch = frames_launch(sweep, recipe, choice, rows // together or analysis.frames, limits)
    return gpu_plan(task.device, f"frames by {choice.core}", [launch])
