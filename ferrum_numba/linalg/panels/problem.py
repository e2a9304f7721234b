"""A panel's factorization as a step of a composite, and its plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.blas.cuda.operands import Access, Steps
from ferrum_numba.blas.triangular.problem import batch_and_matrices
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.linalg.panels.shapes import Method


@dataclass(frozen=True)
class Panel:
    method: Method
    numbers: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: DType
    other_results: tuple[Layout, ...]
    batch_axes: tuple[int, ...] = ()


class Constants(NamedTuple):
    """`sizes` splits a block's number into its place among those of a matrix, and its item."""

    sizes: tuple[Divisor, ...]
    steps: tuple[Steps, ...]
    extents: tuple[tuple[Any, Any], ...]
    numbers: tuple[Any, ...]


@dataclass(frozen=True)
class PanelKernel:
    method: Method
    accesses: tuple[Access, ...]
    follows: bool

    @property
    def resources(self) -> Resources:
        return self.method.resources(self.accesses[0].dtype)._replace(follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.linalg.panels.kernel import build

        return build(self)


def plan(task: Task[Panel]) -> Plan:
    assert isinstance(task.device, Device)
    method, layouts = task.problem.method, (*task.inputs, *task.results)
    batch, matrices = batch_and_matrices(layouts, task.result.shape[:-2])
    sizes = method.blocks(*layouts[0].shape[-2:]), *batch
    constants = Constants(
        tuple(map(Divisor.of, sizes)), tuple(map(Steps.of, matrices)),
        tuple((np.int32(x.shape[-2]), np.int32(x.shape[-1])) for x in layouts),
        tuple(map(np.int32, task.problem.numbers)),
    )  # fmt: skip
    follows = task.device.limits.architecture >= 90
    kernel = PanelKernel(method, tuple(map(Access.of, matrices)), follows)
    buffers = tuple(Buffer(x.slot) for x in matrices)
    launch = Launch(kernel, math.prod(sizes), buffers, constants, as_tuple=True)
    place = "a cluster's registers" if kernel.resources.cluster > 1 else "registers"
    return gpu_plan(task.device, f"{type(method).__name__} in {place}", [launch])


_PANEL = Operation("panel", lambda *given: given[-1], ("a",))
registry.implement(_PANEL, cuda=plan)


def in_registers(method: Method, a: Any, *results: Any, numbers: Sequence[int] = ()) -> None:
    """`method.run(block, a, *results, *numbers)` for each matrix of a batch on a GPU."""
    first, *others = (Layout.contiguous(x.shape, x.dtype) for x in results)
    problem = Panel(method, tuple(numbers), first.shape, first.dtype, tuple(others))
    call(_PANEL, (problem,), a, results)
