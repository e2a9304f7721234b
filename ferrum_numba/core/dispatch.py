"""The one way through a call: describe the arrays, find the plan, allocate, run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import KINDS, Kind, Transfer, kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import NOTHING_TO_DO, Operation, Plan, Problem, Task
from ferrum_numba.core.registry import make_plan

Options = tuple[Hashable, ...]
Interceptor = Callable[[Operation, Options, Sequence[Any], Any], Any]
Planning = Callable[[Operation, Task[Any]], tuple[str, Plan]]

# Set by `explain` and `offload`, which take over every call made within them.
interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


class Operand(NamedTuple):
    kind: Kind
    array: Any
    pointer: int
    key: Hashable

    @staticmethod
    def of(array: Any) -> Operand:
        kind = kind_of(array)
        return Operand(kind, *kind.describe(array))

    def interpret(self) -> tuple[Layout, Device]:
        return self.kind.interpret(self.key)


@dataclass(frozen=True)
class _Copy:
    shape: tuple[int, ...]
    dtype: DType
    batch_axes: tuple[int, ...] = ()


COPY = Operation("copy", lambda x: _Copy(x.shape, x.dtype), in_place=True)


def _check_output(out: Layout, problem: Problem) -> None:
    if out.shape != problem.shape:
        raise ValueError(f"out has shape {out.shape}; the result has shape {problem.shape}")
    if out.dtype != problem.dtype:
        raise TypeError(f"out has dtype {out.dtype}; the result has dtype {problem.dtype}")
    if out.may_overlap_itself:
        raise ValueError(
            f"out has strides {out.strides}, so its elements overlap; pass a plain array"
        )


def check_fits(result: Layout, device: Device) -> None:
    if result.nbytes > device.memory_bytes:
        raise MemoryError(
            f"a {result.dtype} result of shape {result.shape} needs {result.nbytes:,} bytes; "
            f"{device} has {device.memory_bytes:,}"
        )


def _interpret(name: str, operand: Operand) -> tuple[Layout, Device]:
    try:
        return operand.interpret()
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


def make_task(
    operation: Operation,
    options: Options,
    inputs: Sequence[Operand],
    out: Operand | None = None,
    same_address: bool = False,
) -> Task[Any]:
    """Everything about a call that can be checked without its data."""
    layouts, places = zip(*map(_interpret, operation.inputs, inputs), strict=True)
    device = places[0]
    problem = operation.check(*layouts, *options)
    result = Layout.contiguous(problem.shape, problem.dtype)
    named = dict(zip(operation.inputs, places, strict=True))
    if out is not None:
        result, named["out"] = _interpret("out", out)
        _check_output(result, problem)
    else:
        check_fits(result, device)
    for name, place in named.items():
        if place is not device:
            raise ValueError(
                f"{name} is on {place} but {operation.inputs[0]} is on {device}; "
                "move one with fn.asarray(array, device=...)"
            )
    in_place = operation.in_place and same_address and layouts[0] == result
    return Task(problem, layouts, result, device, in_place)


def plan_task(operation: Operation, task: Task[Any]) -> tuple[str, Plan]:
    """The name of the back end that takes a task, and its plan."""
    if task.result.size == 0:
        return task.device.type, NOTHING_TO_DO
    backend, plan = make_plan(operation, task)
    return backend.name, plan


# Set by `offload`, together with an interceptor, since `call` finds only plans of the default's.
planning: ContextVar[Planning] = ContextVar("planning", default=plan_task)


class Prepared:
    """A loaded plan with the allocators of the caller's array kind: an entry of the plan cache."""

    def __init__(self, operation: Operation, task: Task[Any], kind: Kind) -> None:
        _, plan = planning.get()(operation, task)
        runner = plan.load()
        self.run, self.table_bytes = runner.run, runner.table_bytes
        self.kind, self.device, self.in_place = kind, task.device, task.in_place
        self.extents = [layout.extent for layout in (*task.inputs, task.result)]
        self.recently_used = True
        result = Layout.contiguous(task.result.shape, task.result.dtype)
        self.new_result = kind.allocator(result, task.device)
        scratch = Layout.contiguous((plan.scratch_bytes,), np.dtype(np.uint8))
        self.new_scratch = kind.allocator(scratch, task.device) if plan.scratch_bytes else None

    def launch(self, like: Any, stream: int, *pointers: int) -> None:
        if self.new_scratch is None:
            self.run(stream, *pointers)
        else:
            scratch, address = self.new_scratch(like)
            self.run(stream, *pointers, address)
            self.kind.release_scratch(scratch, self.device)

    def into_new(self, x: Any, array: Any, pointer: int) -> Any:
        """The whole of a call on the one input `x`, described as `array` at `pointer`."""
        kind = self.kind
        result, result_pointer = self.new_result(array)
        stream = kind.stream(array, self.device)
        if self.new_scratch is None:
            self.run(stream, pointer, result_pointer)
        else:
            self.launch(array, stream, pointer, result_pointer)
        return result if kind.convert is None else kind.convert(result, x)

    def try_into(self, array: Any, pointer: int, out: Any, out_pointer: int) -> bool:
        """The same into an `out` of the same kind, unless that takes a temporary or two streams."""
        (first, last), (low, high) = self.extents
        gap, kind = out_pointer - pointer, self.kind
        stream = kind.stream(array, self.device)
        overlaps = first - high < gap < last - low and not self.in_place
        if overlaps or kind.stream(out, self.device) != stream:
            return False
        kind.prepare_output(out)
        self.launch(array, stream, pointer, out_pointer)
        return True

    def result_overlaps(self, inputs: Sequence[Operand], result: int) -> bool:
        low, high = self.extents[-1]
        return any(
            operand.pointer + first < result + high and result + low < operand.pointer + last
            for operand, (first, last) in list(zip(inputs, self.extents, strict=False))[
                self.in_place :
            ]
        )


def signature(inputs: Sequence[Operand], out: Operand | None) -> Hashable:
    """All that a plan knows of a call's arrays. For one input alone, that is its key."""
    keys = [operand.key for operand in inputs]
    if out is not None:
        keys += (out.key, out.pointer == inputs[0].pointer)
    return keys[0] if len(keys) == 1 else tuple(keys)


def prepare(
    operation: Operation, options: Options, inputs: Sequence[Operand], out: Operand | None
) -> Prepared:
    key: tuple[Any, ...] = operation, options, signature(inputs, out)
    if planning.get() is not plan_task:
        key += (planning.get(),)
    prepared: Prepared | None = plan_cache.get(key)
    if prepared is None:
        same_address = out is not None and out.pointer == inputs[0].pointer
        task = make_task(operation, options, inputs, out, same_address)
        prepared = Prepared(operation, task, inputs[0].kind)
        plan_cache.add(key, prepared)
    prepared.recently_used = True
    return prepared


@functools.lru_cache(maxsize=256)
def _device_of(kind: Kind, key: Hashable) -> Device:
    return kind.interpret(key)[1]


def describe_inputs(operation: Operation, arrays: Sequence[Any]) -> list[Operand]:
    """Describe the inputs, sending design inputs from the host to the data's device."""
    inputs = [Operand.of(array) for array in arrays]
    for position, name in enumerate(operation.inputs):
        if name in operation.design_inputs:
            device = _device_of(inputs[0].kind, inputs[0].key)
            if device.type != "cpu" == _device_of(inputs[position].kind, inputs[position].key).type:
                inputs[position] = Operand.of(Transfer.to_device(arrays[position], device))
    return inputs


def execute(
    operation: Operation,
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    find: Callable[..., Prepared] = prepare,
) -> Any:
    """Run any call, whatever its number of inputs and their kinds, bypassing the interceptor."""
    inputs = describe_inputs(operation, arrays)
    data, target = inputs[0], None
    if out is not None:
        target = Operand.of(out)
        target.kind.prepare_output(out)
    prepared = find(operation, options, inputs, target)
    device = prepared.device
    if target is not None and prepared.result_overlaps(inputs, target.pointer):
        return execute(COPY, (), [execute(operation, options, arrays, None, find)], out)

    stream = data.kind.stream(data.array, device)
    guests = inputs[1:] if target is None else [*inputs[1:], target]
    other_streams = {guest.kind.stream(guest.array, device) for guest in guests} - {stream}
    for other in other_streams:
        device.order(other, stream)
    result, pointer = prepared.new_result(data.array) if target is None else target[1:3]
    prepared.launch(data.array, stream, *[operand.pointer for operand in inputs], pointer)
    for other in other_streams:
        device.order(stream, other)

    if target is None:
        return result if data.kind.convert is None else data.kind.convert(result, arrays[0])
    if result is not out:
        target.kind.write_back(out, result)
    return out


def call(operation: Operation, options: Options, x: Any, out: Any = None, *others: Any) -> Any:
    """What every public function ends in. `options` must be hashable and of their final types."""
    intercept = interceptor.get()
    if intercept is not None or others:
        return (intercept or execute)(operation, options, (x, *others), out)
    # `execute` for one input and a cached plan, which is most calls, with the least work.
    kind = KINDS.get(type(x)) or kind_of(x)
    array, pointer, key = kind.describe(x)
    if out is None:
        prepared = plan_cache.get((operation, options, key))
        if prepared is not None:
            prepared.recently_used = True
            return prepared.into_new(x, array, pointer)
    elif type(out) is type(x):
        target, address, out_key = kind.describe(out)
        prepared = plan_cache.get((operation, options, (key, out_key, address == pointer)))
        if prepared and target is out and prepared.try_into(array, pointer, out, address):
            prepared.recently_used = True
            return out
    return execute(operation, options, (x,), out)
