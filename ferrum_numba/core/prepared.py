"""Loaded plans, joined to the allocators and the streams of a kind of array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.kinds import KINDS
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import Operation, Task, are_apart, hazards
from ferrum_numba.core.tasks import Operand, Options, data_position, make_task, plan_task, planning

_FEW_RESULTS = 4  # past this, sorting the arrays is quicker than trying every pair


class Miss(NamedTuple):
    """A call that has no shortcut. If it has a `key`, it may be given one."""

    key: Hashable = None


class Shortcut(NamedTuple):
    """How native code finishes a call: as `Prepared.into_new` does, unless there is a `handle`.

    That is called like `into_new`, or like `try_into` if the call has an `out`.
    """

    data: Any
    handle: Any
    new_result: Any
    new_scratch: Any
    current_stream: Any
    run: Any
    release_scratch: Any
    device: Any


class Prepared:
    """An entry of the plan cache."""

    def __init__(self, operation: Operation, task: Task[Any], operands: Sequence[Operand]) -> None:
        _, plan = planning.get()(operation, task)
        runner = plan.load()
        self.run, self.table_bytes = runner.run, runner.table_bytes
        self.data = data_position(operands)
        self.kind = kind = operands[self.data].kind
        self.device, self.recently_used = task.device, True
        self._task, self._pointwise = task, operation.pointwise
        many = len(task.results) > _FEW_RESULTS
        self._extents = [x.extent for x in (*task.inputs, *task.results)] if many else None
        made, self._has_out = task.results, len(operands) > len(task.inputs)
        if self._has_out:  # they are the caller's, and may have any strides
            made = tuple(Layout.contiguous(result.shape, result.dtype) for result in made)
        self.new_result, *self.new_others = (kind.allocator(each, task.device) for each in made)
        scratch = Layout.contiguous((plan.scratch_bytes,), np.dtype(np.uint8))
        self.new_scratch = kind.allocator(scratch, task.device) if plan.scratch_bytes else None
        self.current_stream = kind.stream_finder(task.device) if kind.has_current_stream else None
        others = [x.kind for i, x in enumerate(operands) if i != self.data and x.kind.has_stream]
        self._guests = [] if task.device.type == "cpu" else [each.library for each in others]

    def _stream(self, array: Any) -> int:
        current = self.current_stream
        return current() if current else self.kind.stream(array, self.device)

    def launch(self, like: Any, stream: int, *pointers: int) -> None:
        if self.new_scratch is None:
            self.run(stream, *pointers)
        else:
            scratch, address = self.new_scratch(like)
            self.run(stream, *pointers, address)
            self.kind.release_scratch(scratch, self.device)

    def into_new(self, x: Any, array: Any, *pointers: int) -> Any:
        """The whole of a call on inputs at `pointers`, whose data `x` is described as `array`."""
        convert = self.kind.convert
        result, address = self.new_result(array)
        if not self.new_others:
            self.launch(array, self._stream(array), *pointers, address)
            return result if convert is None else convert(result, x)
        results, addresses = [result], [address]
        for new in self.new_others:
            result, address = new(array)
            results.append(result)
            addresses.append(address)
        self.launch(array, self._stream(array), *pointers, *addresses)
        return tuple(results if convert is None else [convert(each, x) for each in results])

    @functools.cached_property
    def hazards(self) -> list[tuple[int, int, int, int, bool]]:
        return list(hazards(self._task, self._pointwise))

    def overlapping(self, pointers: Sequence[int]) -> int | None:
        """The position of an operand that writing a later one would spoil."""
        if self._extents and are_apart(self._extents, pointers, len(self._task.inputs)):
            return None
        for read, written, low, high, may_coincide in self.hazards:
            gap = pointers[written] - pointers[read]
            if low < gap < high and (gap or not may_coincide):
                return read
        return None

    def try_into(self, array: Any, out: Any, *pointers: int) -> Any:
        """The same into `out`, or a Miss if that takes a temporary."""
        if self.overlapping(pointers) is not None:
            return Miss()
        targets = out if type(out) is tuple else (out,)
        for x in targets:
            KINDS[type(x)].prepare_output(x)
        self.launch(array, self._stream(array), *pointers)
        return out if len(targets) > 1 else targets[0]

    def shortcut(self) -> Shortcut | None:
        """None if the streams of the arrays themselves have to be compared."""
        kind, current = self.kind, self.current_stream
        handle: Any = self.try_into if self._has_out else self.into_new
        if self._guests and not (current and all(x.has_current_stream for x in self._guests)):
            return None
        if current and (guests := set(self._guests) - {kind.library}):
            finders = [guest.stream_finder(self.device) for guest in guests]
            handle = functools.partial(_on_one_stream, handle, current, finders)
        elif current and not (self._has_out or self.new_others or kind.convert):
            handle = None
        allocators = self.new_result, self.new_scratch
        return Shortcut(
            self.data, handle, *allocators, current, self.run, kind.release_scratch, self.device
        )


def _on_one_stream(
    handle: Callable[..., Any], own: Callable[[], int], others: list[Callable[[], int]], *call: Any
) -> Any:
    stream = own()
    for other in others:
        if other() != stream:
            return Miss()
    return handle(*call)


def signature(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Hashable:
    """All that a plan knows of a call's arrays. For one input alone, that is its key."""
    keys = [operand.key for operand in (*inputs, *outputs)]
    if outputs:
        keys.append(outputs[0].pointer == inputs[0].pointer)
    return keys[0] if len(keys) == 1 else tuple(keys)


def prepare(
    operation: Operation, options: Options, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Prepared:
    key: tuple[Any, ...] = operation, options, signature(inputs, outputs)
    if planning.get() is not plan_task:
        key += (planning.get(),)
    prepared: Prepared | None = plan_cache.get(key)
    if prepared is None:
        task = make_task(operation, options, inputs, outputs)
        prepared = Prepared(operation, task, [*inputs, *outputs])
        plan_cache.add(key, prepared)
    prepared.recently_used = True
    return prepared
