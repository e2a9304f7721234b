"""Counting and locating nonzero elements on a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.counting.nonzero import TILE, Search
from ferrum_numba.tensor.reductions.cuda import THREADS
from ferrum_numba.tensor.reductions.passes import element_alignment


class Constants(NamedTuple):
    """The result's strides lead to the next element found, and to its next coordinate."""

    length: Any
    total: Any
    sizes: tuple[Divisor, ...]
    element_stride: Any
    coordinate_stride: Any


@dataclass(frozen=True)
class NonzeroKernel:
    dtype: DType
    alignment: int
    locates: bool
    wide: bool  # whether counting the elements takes 64 bits

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=4, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.counting.cuda_kernels import build_nonzero

        return build_nonzero(self)


def plan(task: Task[Search]) -> Plan:
    x, problem, locates = task.inputs[0], task.problem, len(task.inputs) > 1
    kernel = NonzeroKernel(x.dtype, element_alignment(x), locates, locates and x.size >= 2**31)
    order = 1 if problem.by_element else -1
    strides = task.result.strides[::order] if locates else (0, 0)
    sizes = tuple(map(Divisor.of, problem.sizes[::-1]))
    constants = Constants(x.size, problem.shape[::order][0], sizes, *strides)
    buffers = Buffer(0), Buffer(1), Buffer(len(task.inputs))
    return gpu_plan(
        task.device, "ballots", [Launch(kernel, -(-x.size // TILE), buffers, constants)]
    )
