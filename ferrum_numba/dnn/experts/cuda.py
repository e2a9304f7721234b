"""Planning the steps on a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, GpuKernel, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import MAX_THREADS, WARP, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.experts import cuda_products
from ferrum_numba.dnn.experts.layer import Layer, plan_layer
from ferrum_numba.dnn.experts.parts import MOST_EXPERTS, Part

THREADS = 128
SLOTS_AT_ONCE = 4  # for a thread that sorts


@dataclass(frozen=True)
class _Kernel:
    """`dtypes` are those of the step's inputs."""

    dtypes: tuple[DType, ...]
    architecture: int

    @property
    def follows(self) -> bool:
        return self.architecture >= 90

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.dnn.experts.cuda_kernels import build

        return build(self)


@dataclass(frozen=True)
class ChooseKernel(_Kernel):
    choices: int
    renormalize: bool


@dataclass(frozen=True)
class SortKernel(_Kernel):
    threads: int
    counters: int
    lists_owners: bool

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, follows=self.follows)


@dataclass(frozen=True)
class RowsKernel(_Kernel):
    """A thread has `run` columns of a token, which it `mixes` or spreads."""

    choices: int
    run: int
    mixes: bool


class Sorting(NamedTuple):
    """A warp sorts `share` consecutive slots. A tile has 2**`shift` rows."""

    slots: Any
    share: Any
    experts: Any
    shift: Any
    tiles: Any


class Rows(NamedTuple):
    """A token has `blocks`."""

    blocks: Divisor
    columns: Any
    rows: Any


def _limits(task: Task[Any]) -> Limits:
    assert isinstance(task.device, Device)
    return task.device.limits


def _common(task: Task[Part]) -> tuple[tuple[DType, ...], int]:
    return tuple(x.dtype for x in task.inputs), _limits(task).architecture


def _plan(task: Task[Part], name: str, kernel: GpuKernel, blocks: int, constants: Any) -> Plan:
    buffers = tuple(map(Buffer, range(len(task.inputs) + len(task.results))))
    return gpu_plan(task.device, name, [Launch(kernel, blocks, buffers, constants, as_tuple=True)])


def plan_choosing(task: Task[Part]) -> Plan:
    kernel = ChooseKernel(*_common(task), task.result.shape[1], task.problem.setting)
    shape = task.inputs[0].shape
    return _plan(task, "top-k", kernel, -(-shape[0] * WARP // THREADS), shape)


def plan_sorting(task: Task[Part]) -> Plan:
    slots, (offsets, *owners) = task.result.size, task.other_results
    threads = THREADS if slots <= 2 * THREADS * SLOTS_AT_ONCE else MAX_THREADS
    counters = 256 if offsets.size <= 257 else MOST_EXPERTS
    kernel = SortKernel(*_common(task), threads, counters, bool(owners))
    share, shift = WARP * -(-slots // threads), task.problem.setting.bit_length() - 1
    constants = Sorting(slots, share, offsets.size - 1, shift, owners[0].size if owners else 0)
    return _plan(task, "counting sort", kernel, offsets.size, constants)


def _plan_rows(task: Task[Part], mixes: bool) -> Plan:
    (rows, columns), (tokens, choices) = task.inputs[0].shape, task.inputs[1].shape
    size = task.result.dtype.itemsize
    kernel = RowsKernel(*_common(task), choices, alignment_of(columns * size) // size, mixes)
    blocks = -(-columns // (kernel.run * THREADS))
    constants = Rows(Divisor.of(blocks), columns, rows)
    return _plan(task, "mix" if mixes else "spread", kernel, tokens * blocks, constants)


def plan_spreading(task: Task[Part]) -> Plan:
    return _plan_rows(task, mixes=False)


def plan_mixing(task: Task[Part]) -> Plan:
    return _plan_rows(task, mixes=True)


def plan_transforming(task: Task[Part]) -> Plan:
    return gpu_plan(task.device, *cuda_products.route(task, _limits(task)))


def plan(task: Task[Layer]) -> Plan:
    _, _, experts, *matrices = task.inputs
    return plan_layer(task, cuda_products.best_tile(matrices, experts.size, _limits(task)))
