"""How the inner loops are run: each is a routine that does one item of work, on either back end.

Their operands are contiguous and aligned, and their indices were checked when the sparse array was
made. So a routine needs only addresses and a few numbers, which it finds by name.
"""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import Kind
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.tensor import Tensor

THREADS = 256
_SHARES_PER_THREAD = 8


class Routine:
    """A frozen record whose repr names everything that it is specialised on."""

    @property
    def team(self) -> int:
        """The GPU threads that share an item: a power of two up to a warp, or a whole block."""
        return 1

    @property
    def threads(self) -> int:
        return THREADS if self.team <= WARP else self.team

    @property
    def blocks_per_sm(self) -> int:
        return 4

    @property
    def shared_bytes(self) -> int:
        """At the address "shared", for more than `static_shared` can give."""
        return 0

    def emit(self, item: Value, given: Any) -> None:
        """`given` has the inputs' addresses, "out", any "scratch", "items" and the numbers."""
        raise NotImplementedError


class Pass(NamedTuple):
    """A launch, or a stage on the CPU, where the `nbytes` that it moves decide its threads."""

    routine: Routine
    items: int
    numbers: Mapping[str, int]
    nbytes: int = 0


@dataclass(frozen=True)
class Work:
    """The problem of every sparse operation."""

    shape: tuple[int, ...]
    dtype: DType
    algorithm: str
    passes: Sequence[Pass]
    scratch_bytes: int = 0
    more: Mapping[str, Layout] = field(default_factory=dict)  # results besides "out"
    inputs: tuple[str, ...] = ()
    batch_axes: tuple[int, ...] = ()

    @property
    def addresses(self) -> tuple[str, ...]:
        return *self.inputs, "out", *self.more, *["scratch"] * bool(self.scratch_bytes)

    @property
    def other_results(self) -> tuple[Layout, ...]:
        return tuple(self.more.values())


@dataclass(frozen=True)
class _OnCpu(Kernel):
    routine: Routine
    names: tuple[str, ...]

    @property
    def Arguments(self) -> Any:
        return _arguments(("first", "share", *self.names))

    def emit(self, given: Any) -> None:
        for item in loop(given.first, minimum(given.first + given.share, given.items)):
            self.routine.emit(item, given)


@functools.cache
def _arguments(names: tuple[str, ...]) -> Any:
    return namedtuple("Arguments", names)


def _plan_on_cpu(task: Task[Work]) -> Plan:
    work, stages = task.problem, []
    addresses = [Linear.of(Slot(slot)) for slot in range(len(work.addresses))]
    for routine, items, numbers, nbytes in work.passes:
        threads = min(threads_for(nbytes), items)
        share = -(-items // (threads * _SHARES_PER_THREAD)) if threads > 1 else items
        counter = Counter(-(-items // share))
        kernel = _OnCpu(routine, (*work.addresses, "items", *numbers))
        call = kernel(Linear.of(counter) * share, share, *addresses, items, *numbers.values())
        stages.append(Stage((counter,), (call,), threads))
    return cpu_plan(
        work.algorithm, [stages], len(work.inputs) + len(task.results), work.scratch_bytes
    )


@dataclass(frozen=True)
class _OnGpu:
    routine: Routine
    names: tuple[str, ...]
    follows: bool

    @property
    def resources(self) -> Resources:
        routine = self.routine
        return Resources(
            routine.threads, routine.shared_bytes, routine.blocks_per_sm, follows=self.follows
        )

    def _emit(self, given: Any) -> None:
        routine, team = self.routine, self.routine.team
        block = ptx.block_index().astype(np.int64)
        follow_earlier_launches(self.follows)
        if team > WARP:
            return routine.emit(block, given)
        item = block * (THREADS // team) + (ptx.thread_index() >> team.bit_length() - 1)
        if team in (1, WARP):
            return when(item < given.items, lambda: routine.emit(item, given))
        # Shuffles need the whole warp, so its spare teams repeat the last item.
        last = given.items - 1
        when(item & -(WARP // team) <= last, lambda: routine.emit(minimum(item, last), given))

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled

        @unrolled
        def run(addresses: tuple[Value, ...], numbers: tuple[Value, ...], shared: Value) -> None:
            named = zip(self.names, (*addresses, *numbers), strict=True)
            self._emit(SimpleNamespace(**dict(named), shared=ptx.shared_address(shared)))

        @cuda_jit
        def sparse_routine(addresses: tuple[int, ...], numbers: tuple[int, ...]) -> None:
            run(addresses, numbers, cuda.shared.array(0, np.complex128))

        return sparse_routine


def _plan_on_gpu(task: Task[Work]) -> Plan:
    assert isinstance(task.device, Device)
    work, follows = task.problem, task.device.limits.architecture >= 90
    buffers = tuple(map(Buffer, range(len(work.addresses))))
    launches = [
        Launch(
            _OnGpu(routine, (*work.addresses, "items", *numbers), follows),
            -(-items * routine.team // routine.threads),
            buffers,
            (items, *numbers.values()),
            as_tuple=True,
        )
        for routine, items, numbers, _ in work.passes
    ]
    return gpu_plan(task.device, work.algorithm, launches, work.scratch_bytes)


def operation(name: str, plan: Callable[..., Work], *inputs: str) -> Operation:
    """`plan` takes the inputs' layouts and then the options."""
    made = Operation(name, lambda *arguments: replace(plan(*arguments), inputs=inputs), inputs)
    registry.implement(made, cpu=_plan_on_cpu, cuda=_plan_on_gpu)
    return made


class Request(NamedTuple):
    """A call that is yet to be made."""

    operation: Operation
    options: dispatch.Options
    arrays: Sequence[Any]

    def __call__(self, out: Any = None) -> Any:
        operation, options, (first, *others) = self
        return dispatch.call(operation, options, first, out, *others)

    def bound(self, out: Tensor) -> Callable[[], None]:
        """The bare launch, to repeat on the current stream. The arrays must be Tensors."""
        inputs, outputs = [*map(dispatch.Operand.of, self.arrays)], dispatch.describe_outputs(out)
        prepared = dispatch.prepare(self.operation, self.options, inputs, outputs)
        pointers = (operand.pointer for operand in (*inputs, *outputs))
        run = (
            prepared.run
            if prepared.new_scratch is None
            else functools.partial(prepared.launch, out)
        )
        launch = functools.partial(run, outputs[0].kind.stream(out, out.device), *pointers)
        launch.held = self.arrays, out  # type: ignore[attr-defined]
        return launch


class Shortcut:
    """A request to repeat on other arrays like its first, without describing the rest again."""

    def __init__(self, request: Request) -> None:
        inputs = [*map(dispatch.Operand.of, request.arrays)]
        self._prepared = dispatch.prepare(request.operation, request.options, inputs, [])
        self._pointers = [operand.pointer for operand in inputs[1:]]
        self._storages = [tensor._storage for tensor in request.arrays[1:]]

    def applies(self, kind: Kind, array: Any) -> bool:
        """Whether the array's work goes to the stream that Tensors are on."""
        device = self._prepared.device
        return device.type == "cpu" or kind.stream(array, device) == device.stream_handle()

    def __call__(self, x: Any, array: Any, pointer: int) -> Any:
        for storage in self._storages:
            storage.use()
        return self._prepared.into_new(x, array, pointer, *self._pointers)
