"""The planners that the registry calls. Each back end's code is imported on first use."""

from __future__ import annotations

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import COPY
from ferrum_numba.core.importing import import_along_with
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.helpers import SHIFT
from ferrum_numba.fft.problem import FILTER, TRANSFORM, FftProblem
from ferrum_numba.tensor import copy


def _plan(task: Task[FftProblem]) -> Plan:
    if not task.problem.steps:
        return registry.make_plan(COPY, task)[1]
    if task.device.type == "cuda":
        from ferrum_numba.fft.cuda.planner import plan_on_gpu

        return plan_on_gpu(task)
    from ferrum_numba.fft.cpu.planner import plan_on_cpu

    return plan_on_cpu(task)


def register() -> None:
    for operation in (TRANSFORM, FILTER):
        registry.implement(operation, cpu=_plan, cuda=_plan)
    import_along_with("numba", "ferrum_numba.fft.cpu.njit")
    registry.implement(SHIFT, cpu=copy.plan_on_cpu, cuda=copy.plan_on_gpu)
