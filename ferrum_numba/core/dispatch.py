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
from ferrum_numba.core.kinds import KINDS, Kind, LazyArrayError, Transfer, kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import NOTHING_TO_DO, Operation, Plan, Task, are_apart, hazards
from ferrum_numba.core.promotion import can_store
from ferrum_numba.core.registry import make_plan
from ferrum_numba.core.room import check_countable, check_readable, check_room
from ferrum_numba.core.scalars import SCALAR_KINDS, Scalar, ScalarKind, scalar_kind

Options = tuple[Hashable, ...]
Interceptor = Callable[[Operation, Options, Sequence[Any], Any], Any]
Planning = Callable[[Operation, Task[Any]], tuple[str, Plan]]

_FEW_RESULTS = 4  # past this, sorting the arrays is quicker than trying every pair
_NO_KINDS: dict[type, Kind] = {}

# Set by `explain` and `offload`, which take over every call made within them.
interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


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


class Prepared:
    """A loaded plan with the allocators of the caller's array kind: an entry of the plan cache."""

    def __init__(self, operation: Operation, task: Task[Any], operands: Sequence[Operand]) -> None:
        _, plan = planning.get()(operation, task)
        runner = plan.load()
        self.run, self.table_bytes = runner.run, runner.table_bytes
        self.data = data_position(operands)
        self.kind = kind = operands[self.data].kind
        self.device, self.recently_used = task.device, True
        self.one_stream = task.device.type == "cpu" or (
            kind.has_current_stream
            and all(o.kind is kind or isinstance(o.kind, ScalarKind) for o in operands)
        )
        self._task, self._pointwise = task, operation.pointwise
        many = len(task.results) > _FEW_RESULTS
        self._extents = [x.extent for x in (*task.inputs, *task.results)] if many else None
        made = task.results
        if len(operands) > len(task.inputs):  # they are the caller's, and may have any strides
            made = tuple(Layout.contiguous(result.shape, result.dtype) for result in made)
        self.new_result, *self.new_others = (kind.allocator(each, task.device) for each in made)
        scratch = Layout.contiguous((plan.scratch_bytes,), np.dtype(np.uint8))
        self.new_scratch = kind.allocator(scratch, task.device) if plan.scratch_bytes else None
        self.current_stream = kind.stream_finder(task.device) if kind.has_current_stream else None
        if self.current_stream and not (self.new_others or kind.convert):
            self.into_new = self._plainly(len(task.inputs), self.current_stream)  # type: ignore[method-assign]

    def _plainly(self, inputs: int, stream: Callable[[], int]) -> Callable[..., Any]:
        """`into_new` with nothing left to decide, which saves a twentieth of a small GPU call."""
        new_result, run, new_scratch = self.new_result, self.run, self.new_scratch
        release_scratch, device = self.kind.release_scratch, self.device

        def into_new(x: Any, array: Any, pointer: int) -> Any:
            result, address = new_result(array)
            run(stream(), pointer, address)
            return result

        def from_several(x: Any, array: Any, *pointers: int) -> Any:
            result, address = new_result(array)
            run(stream(), *pointers, address)
            return result

        if new_scratch is None:
            return into_new if inputs == 1 else from_several

        def with_scratch(x: Any, array: Any, *pointers: int) -> Any:
            result, address = new_result(array)
            scratch, scratch_address = new_scratch(array)
            run(stream(), *pointers, address, scratch_address)
            release_scratch(scratch, device)
            return result

        return with_scratch

    def launch(self, like: Any, stream: int, *pointers: int) -> None:
        if self.new_scratch is None:
            self.run(stream, *pointers)
        else:
            scratch, address = self.new_scratch(like)
            self.run(stream, *pointers, address)
            self.kind.release_scratch(scratch, self.device)

    def into_new(self, x: Any, array: Any, *pointers: int) -> Any:
        """The whole of a call on inputs at `pointers`, whose data `x` is described as `array`."""
        kind = self.kind
        result, result_pointer = self.new_result(array)
        stream = kind.stream(array, self.device)
        if self.new_others:
            others, addresses = zip(*[new(array) for new in self.new_others], strict=True)
            self.launch(array, stream, *pointers, result_pointer, *addresses)
            results = result, *others
            return results if kind.convert is None else tuple(kind.convert(r, x) for r in results)
        if self.new_scratch is None:
            self.run(stream, *pointers, result_pointer)
        else:
            self.launch(array, stream, *pointers, result_pointer)
        return result if kind.convert is None else kind.convert(result, x)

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

    def try_into(self, array: Any, out: Any, *pointers: int) -> bool:
        """The same into an `out` of the same kind, unless that takes a temporary or two streams."""
        if not self.one_stream or self.overlapping(pointers) is not None:
            return False
        for x in out if type(out) is tuple else (out,):
            KINDS[type(x)].prepare_output(x)
        current = self.current_stream
        self.launch(
            array, current() if current else self.kind.stream(array, self.device), *pointers
        )
        return True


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


def execute(
    operation: Operation,
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    find: Callable[..., Prepared] = prepare,
) -> Any:
    """Run any call, whatever its number of inputs and their kinds, bypassing the interceptor."""
    inputs, given = describe_inputs(operation, arrays), _each(out)
    outputs = describe_outputs(out)
    for target, array in zip(outputs, given, strict=True):
        target.kind.prepare_output(array)
    prepared = find(operation, options, inputs, outputs)
    operands, device = [*inputs, *outputs], prepared.device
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
    guests = [operand for operand in operands if not isinstance(operand.kind, ScalarKind)]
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


def _call_on_several(operation: Operation, options: Options, arrays: Any, out: Any) -> Any:
    """`execute` for a cached plan whose arrays share a stream, with the least work."""
    by_value = SCALAR_KINDS if operation.scalars else _NO_KINDS
    described, pointers, keys = [], [], []
    for x in arrays:
        array, pointer, key = (by_value.get(type(x)) or KINDS.get(type(x)) or kind_of(x)).describe(
            x
        )
        described.append(array)
        pointers.append(pointer)
        keys.append(key)
    if out is None:
        prepared = plan_cache.get((operation, options, tuple(keys)))
        if prepared is not None and prepared.one_stream:
            prepared.recently_used = True
            return prepared.into_new(arrays[prepared.data], described[prepared.data], *pointers)
    elif given := _each(out):
        for x in given:
            if (kind := KINDS.get(type(x))) is None or (found := kind.describe(x))[0] is not x:
                return execute(operation, options, arrays, out)
            described.append(x)
            pointers.append(found[1])
            keys.append(found[2])
        in_place = pointers[len(arrays)] == pointers[0]
        prepared = plan_cache.get((operation, options, (*keys, in_place)))
        if prepared and prepared.try_into(described[prepared.data], out, *pointers):
            prepared.recently_used = True
            return out if len(given) > 1 else given[0]
    return execute(operation, options, arrays, out)


def _call_on_two(operation: Operation, options: Options, x: Any, y: Any) -> Any:
    """The same for `x + y`, where the loop and its lists would be a fifth of the call."""
    by_value = SCALAR_KINDS if operation.scalars else _NO_KINDS
    first = (by_value.get(type(x)) or KINDS.get(type(x)) or kind_of(x)).describe(x)
    second = (by_value.get(type(y)) or KINDS.get(type(y)) or kind_of(y)).describe(y)
    prepared = plan_cache.get((operation, options, (first[2], second[2])))
    if prepared is None or not prepared.one_stream:
        return execute(operation, options, (x, y), None)
    prepared.recently_used = True
    if prepared.data:
        return prepared.into_new(y, second[0], first[1], second[1])
    return prepared.into_new(x, first[0], first[1], second[1])


def call(operation: Operation, options: Options, x: Any, out: Any = None, *others: Any) -> Any:
    """What every public function ends in. `options` must be hashable and of their final types."""
    try:
        intercept = interceptor.get()
        if intercept is not None or others:
            if intercept is None and out is None and len(others) == 1:
                return _call_on_two(operation, options, x, others[0])
            return (intercept or _call_on_several)(operation, options, (x, *others), out)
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
            if prepared and target is out and prepared.try_into(array, out, pointer, address):
                prepared.recently_used = True
                return out
        else:  # a number into an array, for one
            return _call_on_several(operation, options, (x,), out)
        return execute(operation, options, (x,), out)
    except LazyArrayError as error:
        lazy = error  # so that a mistake in the call is not shown as following from this
    if (result := lazy.defer(operation, options, (x, *others), out)) is None:
        raise lazy
    return result
