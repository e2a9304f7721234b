"""The one way through a call: describe the arrays, find the plan, allocate, run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from ferrum_numba.core.device import Device
from ferrum_numba.core.kinds import Kind, LazyArrayError, Transfer
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.prepared import Miss, Prepared, prepare, signature
from ferrum_numba.core.scalars import ScalarKind, scalar_kind
from ferrum_numba.core.tasks import (
    COPY,
    Operand,
    Options,
    Planning,
    check_fits,
    data_position,
    make_task,
    plan_task,
    planning,
)

# With those of `tasks` and `prepared` that the upper layers use.
__all__ = [
    "COPY", "Operand", "Options", "Planning", "Prepared", "call", "check_fits", "data_position",
    "describe_inputs", "describe_outputs", "execute", "interceptor", "make_task", "plan_task",
    "planning", "prepare", "signature",
]  # fmt: skip

Interceptor = Callable[[Operation, Options, Sequence[Any], Any], Any]

# Set by `explain` and `offload`, which take over every call made within them.
interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
_shortcuts = plan_cache.shortcuts


class Native:
    """The tensor layer fills this in, from `tensor.shortcuts`."""

    follow: Callable[..., Any]


@functools.lru_cache(maxsize=256)
def _device_of(kind: Kind, key: Hashable) -> Device:
    return kind.interpret(key)[1]


def describe_inputs(operation: Operation, arrays: Sequence[Any]) -> list[Operand]:
    """Describe the inputs, sending design inputs from the host to the data's device."""
    inputs = [Operand.of(array, operation.scalars) for array in arrays]
    for position, name in enumerate(operation.inputs):
        kind, _, _, key = inputs[position]
        if name in operation.design_inputs and not isinstance(kind, ScalarKind):
            device = _device_of(inputs[0].kind, inputs[0].key)
            if device.type != "cpu" == _device_of(kind, key).type:
                inputs[position] = Operand.of(Transfer.to_device(arrays[position], arrays[0]))
    return inputs


def _each(out: Any) -> tuple[Any, ...]:
    return () if out is None else out if type(out) is tuple else (out,)


def describe_outputs(out: Any) -> list[Operand]:
    return [Operand.of(array) for array in _each(out)]


def _takes_as_given(
    operation: Operation, arrays: Sequence[Any], inputs: Sequence[Operand], device: Device
) -> bool:
    """Whether no design input may have been moved, and no number has to become an array."""
    for name, x, found in zip(operation.inputs, arrays, inputs, strict=False):
        if name in operation.design_inputs and found.array is not x and device.type != "cpu":
            return False
    return operation.scalars or not any(scalar_kind(type(x)) for x in arrays)


def execute(
    operation: Operation,
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    find: Callable[..., Prepared] = prepare,
    keep: Callable[[Prepared], None] | None = None,
) -> Any:
    """Run any call, whatever its number of inputs and their kinds, bypassing the interceptor.

    `keep` is given the plan if it takes such arrays as they are, and so can have a shortcut.
    """
    inputs, given = describe_inputs(operation, arrays), _each(out)
    outputs = describe_outputs(out)
    for target, array in zip(outputs, given, strict=True):
        target.kind.prepare_output(array)
    prepared = find(operation, options, inputs, outputs)
    operands, device = [*inputs, *outputs], prepared.device
    if keep is not None and _takes_as_given(operation, arrays, inputs, device):
        keep(prepared)
    pointers = [operand.pointer for operand in operands]
    spoiled = prepared.overlapping(pointers) if outputs else None
    if spoiled is not None and (operation.pointwise or operation.updates):
        copied = list(arrays)
        copied[spoiled] = execute(COPY, (), [arrays[spoiled]], None)
        return execute(operation, options, copied, out, find)
    if spoiled is not None:
        results = _each(execute(operation, options, arrays, None, find))
        for result, array in zip(results, given, strict=True):
            execute(COPY, (), [result], array)
        return out if len(given) > 1 else given[0]

    data = operands[prepared.data]
    stream = data.kind.stream(data.array, device)
    guests = [operand for operand in operands if operand.kind.has_stream]
    other_streams = {guest.kind.stream(guest.array, device) for guest in guests} - {stream}
    for other in other_streams:
        device.order(other, stream)
    if outputs:
        prepared.launch(data.array, stream, *pointers)
        result = out if len(given) > 1 else given[0]
    else:
        result = prepared.into_new(arrays[prepared.data], data.array, *pointers)
    for other in other_streams:
        device.order(stream, other)
    for target, array in zip(outputs, given, strict=True):
        if target.array is not array:
            target.kind.write_back(array, target.array)
    return result


def _keep_shortcut(key: Hashable, prepared: Prepared) -> None:
    if key is not None and planning.get() is plan_task and (shortcut := prepared.shortcut()):
        plan_cache.add_shortcut(key, prepared, shortcut)


def call(operation: Operation, options: Options, x: Any, out: Any = None, *others: Any) -> Any:
    """What every public function ends in. `options` must be hashable and of their final types."""
    try:
        if (intercept := interceptor.get()) is not None:
            return intercept(operation, options, (x, *others), out)
        result = Native.follow(_shortcuts, operation, options, x, out, others)
        if type(result) is not Miss:
            return result
        keep = functools.partial(_keep_shortcut, result.key)
        return execute(operation, options, (x, *others), out, prepare, keep)
    except LazyArrayError as error:
        lazy = error  # so that a mistake in the call is not shown as following from this
    if (result := lazy.defer(operation, options, (x, *others), out)) is None:
        raise lazy
    return result
