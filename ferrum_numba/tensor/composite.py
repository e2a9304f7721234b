"""Operations made of other operations, written once for every back end.

A composite's steps are ordinary calls on views. They run once, on placeholders, when the plan is
made; the plan then runs theirs in turn on raw addresses. A step without an `out` gives
temporaries. Nothing guards an `out` against overlapping an input, so a step may update one block of
a matrix from another.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import device as cuda
from ferrum_numba.backends.cuda.launch import Launch, LoadedTable, hold_for_graph, load_kernels
from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.adapters import aligned_empty
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import KINDS, Allocator, Kind
from ferrum_numba.core.layout import Layout, alignment_of
from ferrum_numba.core.plans import Operation, Plan, Runner, Table, Task
from ferrum_numba.core.scalars import Scalar, ScalarKind
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.windows import native, new_like

_BOUNDARY = 256  # of the arrays within scratch
_SLOT_SPAN = 1 << 60  # keeps the made-up addresses of different operands apart


@dataclass(frozen=True)
class Composite:
    """`steps(*inputs, out)` gets Placeholders. Working in place, the first input is `out`."""

    shape: Shape
    dtype: DType
    steps: Callable[..., None]
    batch_axes: tuple[int, ...] = ()
    other_results: tuple[Layout, ...] = ()
    axis_order: Shape | None = None


def composite(
    check: Callable[..., Composite], inputs: tuple[str, ...], in_place: bool, updates: bool = False
) -> Operation:
    return Operation("composite", check, inputs, in_place=in_place, scalars=True, updates=updates)


class _Source(NamedTuple):
    recording: _Recording
    slot: int
    layout: Layout


class Placeholder(Strided):
    """A view of one of the runner's pointers. `_pointer` is its offset."""

    __slots__ = ()
    _storage: _Source

    def __init__(self, source: _Source, offset: int = 0) -> None:
        self._storage, self._pointer, self._writable = source, offset, True
        self.device, layout = source.recording.device, source.layout
        self.shape, self.strides, self.dtype = layout.shape, layout.strides, layout.dtype

    @property
    def _layout(self) -> Layout:
        whole = self._storage.layout
        if isinstance(whole, Scalar):
            return whole
        alignment = alignment_of(whole.alignment, self._pointer)
        return Layout(self.shape, self.strides, self.dtype, alignment)

    def temporary(self, shape: Shape, dtype: DType) -> Placeholder:
        """An uninitialised contiguous array in the call's scratch."""
        return self._storage.recording.reserve(Layout.contiguous(shape, dtype))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The temporaries that are made within this give their room to later ones."""
        recording = self._storage.recording
        in_use = recording.in_use
        yield
        recording.in_use = in_use

    def constant(self, table: Table, shape: Shape, dtype: DType) -> Placeholder:
        """A table of this shape and dtype, to be read. It is computed when the plan is loaded."""
        recording, layout = self._storage.recording, Layout.contiguous(shape, dtype)
        dispatch.check_fits(layout, self.device)
        slot = recording.tables.setdefault(table, -2 - len(recording.tables))
        return Placeholder(_Source(recording, slot, layout))


class _PlaceholderKind(Kind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        address = array._storage.slot * _SLOT_SPAN + array._pointer
        return array, address, (array._layout, array.device)

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        return key

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        return lambda like: (like.temporary(layout.shape, layout.dtype), 0)


KINDS[Placeholder] = _PlaceholderKind()


class _Step(NamedTuple):
    """Each of its pointers is a slot's plus an offset. A number has slot -1, and tables less."""

    plan: Plan
    places: list[tuple[int, int]]


class _Recording:
    """The slots are the task's inputs and its results, and then the scratch."""

    def __init__(self, task: Task[Composite]) -> None:
        self.device, self.reserved, self.in_use = task.device, 0, 0
        self.scratch_slot = len(task.inputs) + len(task.results)
        self.steps: list[_Step] = []
        self.tables: dict[Table, int] = {}
        self._plans: dict[Hashable, Plan] = {}

    def reserve(self, layout: Layout) -> Placeholder:
        dispatch.check_fits(layout, self.device)  # before any step is planned for it
        offset = self.in_use
        nbytes = max(1, layout.nbytes)  # even an empty array needs the scratch's address
        self.in_use += nbytes + -nbytes % _BOUNDARY
        self.reserved = max(self.reserved, self.in_use)
        return Placeholder(_Source(self, self.scratch_slot, layout), offset)

    def __call__(
        self, operation: Operation, options: dispatch.Options, arrays: Sequence[Any], out: Any
    ) -> Any:
        inputs = dispatch.describe_inputs(operation, arrays)
        if out is None:
            results = dispatch.make_task(operation, options, inputs).results
            made = tuple(self.reserve(result) for result in results)
            out = made if len(made) > 1 else made[0]
        outputs = dispatch.describe_outputs(out)
        key = operation, options, dispatch.signature(inputs, outputs)
        if key not in self._plans:
            task = dispatch.make_task(operation, options, inputs, outputs)
            _, self._plans[key] = dispatch.plan_task(operation, task)
        places = [
            (-1, pointer) if isinstance(kind, ScalarKind) else (x._storage.slot, x._pointer)
            for kind, x, pointer, _ in (*inputs, *outputs)
        ]
        if nbytes := self._plans[key].scratch_bytes:  # after the temporaries that are in use
            places.append((self.scratch_slot, self.in_use))
            self.reserved = max(self.reserved, self.in_use + nbytes)
        self.steps.append(_Step(self._plans[key], places))
        return out


class _HostTable:
    def __init__(self, table: Table) -> None:
        values = np.asarray(table.compute(*table.arguments))
        self._array, self.pointer = aligned_empty(values.shape, values.dtype, values.nbytes)
        self._array[...], self.nbytes = values, values.nbytes


def _load_with_tables(steps: Sequence[_Step], tables: dict[Table, int], device: Device) -> Runner:
    gpu = device if isinstance(device, cuda.Device) else None
    held = {slot: LoadedTable(gpu, t) if gpu else _HostTable(t) for t, slot in tables.items()}

    def place(slot: int, offset: int) -> tuple[int, int]:
        return (-1, held[slot].pointer + offset) if slot in held else (slot, offset)

    runner = _load([_Step(plan, [place(*each) for each in places]) for plan, places in steps])

    def run(stream: int, *pointers: int, kept: Any = held) -> None:
        if gpu and stream and gpu.do(gpu.driver.is_capturing, stream):
            hold_for_graph(gpu, kept.values())
        runner.run(stream, *pointers)

    return Runner(run, runner.table_bytes + sum(table.nbytes for table in held.values()))


def _load(steps: Sequence[_Step]) -> Runner:
    from ferrum_numba.backends.runners import in_turn

    distinct = {id(plan): plan for plan, _ in steps}
    loaded = {key: plan.load() for key, plan in distinct.items()}
    run = in_turn([(loaded[id(plan)].run, places) for plan, places in steps])
    return Runner(run, sum(runner.table_bytes for runner in loaded.values()))


def _all_kernels(steps: Sequence[_Step], device: Device) -> Sequence[Any]:
    """Loaded at once, since they are then compiled side by side."""
    if not isinstance(device, cuda.Device):
        return ()
    launches = {id(each): each for plan, _ in steps for each in plan.launches}
    return load_kernels(device, [each for each in launches.values() if isinstance(each, Launch)])


def plan(task: Task[Composite]) -> Plan:
    recording = _Recording(task)
    layouts = *task.inputs, *task.results
    operands = [Placeholder(_Source(recording, *each)) for each in enumerate(layouts)]
    if task.in_place:
        operands[0] = operands[len(task.inputs)]
    token = dispatch.interceptor.set(recording)
    try:
        task.problem.steps(*operands)
    finally:
        dispatch.interceptor.reset(token)
    steps, tables, device = recording.steps, recording.tables, task.device

    def load() -> Runner:
        _kernels = _all_kernels(steps, device)  # held until the steps hold them
        return _load_with_tables(steps, tables, device) if tables else _load(steps)

    return Plan(
        ", ".join(dict.fromkeys(step.plan.algorithm for step in steps)),
        tuple(launch for step in steps for launch in step.plan.launches),
        recording.reserved,
        load,
    )


def step_by_step(problem: Composite, *inputs: Strided) -> Any:
    """A composite without temporaries, run as ordinary calls, for a plan that would not recur."""
    result = new_like(inputs[0], problem.shape, problem.dtype)
    problem.steps(*inputs, result)
    return native(result)


def plan_steps(task: Task[Any], steps: Callable[..., None]) -> Plan:
    """For the planner of any operation that hands some of its problems on to others."""
    return plan(replace(task, problem=Composite(task.result.shape, task.result.dtype, steps)))


registry.implement(composite(Composite, (), False), cpu=plan, cuda=plan)
