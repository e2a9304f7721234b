"""From a call's arrays and options to a checked task, and to its plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import Kind, kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import NOTHING_TO_DO, Operation, Plan, Task
from ferrum_numba.core.promotion import can_store
from ferrum_numba.core.registry import make_plan
from ferrum_numba.core.room import check_countable, check_readable, check_room
from ferrum_numba.core.scalars import Scalar, ScalarKind, scalar_kind

Options = tuple[Hashable, ...]
Planning = Callable[[Operation, Task[Any]], tuple[str, Plan]]


class Operand(NamedTuple):
    kind: Kind
    array: Any
    pointer: int
    key: Hashable

    @staticmethod
    def of(array: Any, scalars: bool = False) -> Operand:
        kind = (scalar_kind(type(array)) if scalars else None) or kind_of(array)
        return Operand(kind, *kind.describe(array))

    def interpret(self) -> tuple[Layout, Device]:
        return self.kind.interpret(self.key)


@dataclass(frozen=True)
class _Copy:
    shape: tuple[int, ...]
    dtype: DType
    batch_axes: tuple[int, ...] = ()


COPY = Operation("copy", lambda x: _Copy(x.shape, x.dtype), in_place=True)


def _check_output(out: Layout, result: Layout, pointwise: bool) -> None:
    sizes = zip(result.shape[::-1], out.shape[::-1], strict=False)
    broadcasts = result.ndim <= out.ndim and all(n in (1, wanted) for n, wanted in sizes)
    if out.shape != result.shape and not (pointwise and broadcasts):
        raise ValueError(f"out has shape {out.shape}; the result has shape {result.shape}")
    if out.dtype != result.dtype and not (pointwise and can_store(result.dtype, out.dtype)):
        raise TypeError(f"out has dtype {out.dtype}; the result has dtype {result.dtype}")
    if out.may_overlap_itself:
        raise ValueError(
            f"out has strides {out.strides}, so its elements overlap; pass a plain array"
        )


def check_fits(result: Layout, device: Device) -> None:
    if not 0 < result.nbytes <= device.memory_bytes:
        check_room(f"a {result.dtype} result of shape {result.shape}", result.nbytes, device)
        check_countable(result.shape, result.dtype.itemsize)


def _interpret(name: str, operand: Operand) -> tuple[Layout, Device]:
    try:
        return operand.interpret()
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


def data_position(operands: Sequence[Operand]) -> int:
    """The first array, which gives a call its device, its stream and the kind of its results."""
    arrays = (i for i, operand in enumerate(operands) if not isinstance(operand.kind, ScalarKind))
    return next(arrays, 0)


def make_task(
    operation: Operation,
    options: Options,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand] = (),
) -> Task[Any]:
    """Everything about a call that can be checked without its data."""
    operands = [*inputs, *outputs]
    names = [*operation.inputs, *["out"] * len(outputs)]
    layouts, places = zip(*map(_interpret, names, operands), strict=True)
    sources, targets = layouts[: len(inputs)], layouts[len(inputs) :]
    data = data_position(operands)
    device = places[data]
    problem = operation.check(*sources, *options)
    first = Layout.contiguous(problem.shape, problem.dtype)
    results = (first, *getattr(problem, "other_results", ()))
    if outputs and len(outputs) != len(results):
        raise ValueError(f"out has {len(outputs)} array(s); there are {len(results)} result(s)")
    for target, result in zip(targets, results, strict=False):
        _check_output(target, result, operation.pointwise)
    if operation.pointwise and len({target.shape for target in targets}) > 1:
        raise ValueError(f"out has shapes {[target.shape for target in targets]}; they must agree")
    if not outputs:
        check_fits(max(results, key=lambda result: result.nbytes), device)
    for name, layout, place in zip(names, layouts, places, strict=True):
        if place is not device and not isinstance(layout, Scalar):
            raise ValueError(
                f"{name} is on {place} but {names[data]} is on {device}; "
                "move one with fn.asarray(array, device=...)"
            )
        if first.size and not (operation.picks or isinstance(layout, Scalar)):
            check_readable(name, layout.nbytes, device)
    if operation.pointwise and operands[data].kind.allocates_any_order:
        results = tuple(result.ordered_like(sources) for result in results)  # as NumPy does
    order = getattr(problem, "axis_order", None)
    if device.type != "cpu":
        order = getattr(problem, "device_axis_order", order)
    if order and first.size and operands[data].kind.allocates_any_order:
        results = tuple(r.ordered(order) if r.shape == first.shape else r for r in results)
    first, *others = targets or results
    same_address = bool(outputs) and outputs[0].pointer == inputs[0].pointer
    in_place = operation.in_place and same_address and sources[0] == first
    return Task(problem, sources, first, device, in_place, tuple(others))


def plan_task(operation: Operation, task: Task[Any]) -> tuple[str, Plan]:
    """The name of the back end that takes a task, and its plan."""
    if not any(result.size for result in task.results):
        return task.device.type, NOTHING_TO_DO
    backend, plan = make_plan(operation, task)
    check_room("this call's scratch", plan.scratch_bytes, task.device)
    return backend.name, plan


# Set by `offload`, together with an interceptor, since `call` finds only plans of the default's.
planning: ContextVar[Planning] = ContextVar("planning", default=plan_task)
