"""Plans that raise BadIndexError if an index is out of range. The caller finds out which it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout, numpy_view
from ferrum_numba.core.plans import NOTHING_TO_DO, Operation, Plan, Runner, Task
from ferrum_numba.tensor.indexing.moves import BadIndexError, Move, Walk, reach_of
from ferrum_numba.tensor.strided import Shape

__all__ = ["CHECK", "BadIndexError", "checked"]

Test = Callable[[Sequence[int]], bool]


def _test(slot: int, index: Layout, low: int, high: int, ignored: int | None = None) -> Test:
    """Whether the host array at one of a runner's pointers is within range(low, high)."""
    shape = tuple(n if stride else 1 for n, stride in zip(index.shape, index.strides, strict=True))
    unsigned, reach = reach_of(index.dtype, high)
    layout = Layout(shape, index.strides, unsigned)

    def holds(pointers: Sequence[int]) -> bool:
        values = numpy_view(pointers[slot], layout)
        if values.max() < reach:
            return True
        values = values.view(index.dtype)
        values = values if ignored is None else values[values != ignored]
        return not values.size or bool(low <= values.min() and values.max() < high)

    return holds


def _tested(plan: Plan, tests: Sequence[Test]) -> Plan:
    def load() -> Runner:
        runner = plan.load()

        def run(stream: int, *pointers: int) -> None:
            for holds in tests:
                if not holds(pointers):
                    raise BadIndexError("an index is out of bounds")
            runner.run(stream, *pointers)

        return Runner(run, runner.table_bytes)

    return replace(plan, load=load)


def checked(
    task: Task[Any], plan: Plan, position: int, size: int, ignored: int | None = None
) -> Plan:
    """`plan`, for an input at `position` whose elements must be in range(size), or be `ignored`.

    On a GPU the plan is queued before the verdict is known, so it must bear any index. Nothing is
    checked while a graph is captured.
    """
    index = task.inputs[position]
    if not index.size:
        return plan
    if task.device.type == "cpu":
        return _tested(plan, [_test(position, index, 0, size, ignored)])
    from ferrum_numba.tensor.indexing import cuda

    return cuda.beside_a_check(task, plan, position, size, ignored)


def plan_move_on_cpu(task: Task[Move]) -> Plan:
    from ferrum_numba.tensor.indexing import cpu

    lookups = enumerate(Walk.of(task).lookups if task.problem.check == "before" else (), 1)
    tests = [_test(slot, task.inputs[slot], -size, size) for slot, (size, _) in lookups]
    return _tested(cpu.plan(task), tests) if tests else cpu.plan(task)


@dataclass(frozen=True)
class _Below:
    """The result means nothing."""

    size: int
    shape: Shape = ()
    dtype: DType = np.dtype(bool)  # noqa: RUF009  (a dtype is immutable)
    batch_axes: Shape = ()


def _plan_alone(task: Task[_Below]) -> Plan:
    return checked(task, NOTHING_TO_DO, 0, task.problem.size)


CHECK = Operation("check_indices", lambda index, size: _Below(size))
registry.implement(CHECK, cpu=_plan_alone, cuda=_plan_alone)
