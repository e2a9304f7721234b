"""Planning a level along two axes as one launch, where its filters and its mode allow."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, merge_dimensions
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.signal.polyphase import problem as engine
from ferrum_numba.signal.polyphase.arithmetic import Form, Line, line_of
from ferrum_numba.signal.polyphase.cuda import Access, Grid
from ferrum_numba.signal.polyphase.problem import Rate
from ferrum_numba.signal.wavelets.planes import PlaneLevel, plan_passes
from ferrum_numba.tensor.reductions.passes import element_alignment, nearest_first

THREADS, SHARED_ROWS = 128, 32
_LONGEST_FILTER = 24  # a column of a tile, with its overlap, must stay in a thread's registers
_LONGEST_SIDE = 1 << 29  # so that places along it are counted in 32 bits
_FEW_ELEMENTS = 1 << 18  # below this, launches cost more than idle threads do
_LEAST_BLOCKS = {4: 6, 8: 3}  # on an SM, by the size of a number


@dataclass(frozen=True)
class PlaneKernel:
    """Along each axis, `access.form` has the bands that go in and come out.

    The offset of `rate` is only the phase of a tile's first output.
    """

    access: Access
    rate: Rate

    @property
    def dtype(self) -> DType:
        return self.access.form.dtype

    def reach(self, outputs: int) -> int:
        """The elements that so many outputs read."""
        up, down, phase, _ = self.rate
        return ((outputs - 1) * down + phase) // up + self.rate.taps

    @property
    def tile(self) -> tuple[int, int]:
        """A result's rows and columns."""
        form = self.access.form
        widths = range(0, THREADS // form.results + 1, self.rate.up)
        return SHARED_ROWS // form.results, max(
            width for width in widths if self.reach(width) <= THREADS // form.sources
        )

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=_LEAST_BLOCKS[self.dtype.itemsize])

    def build(self) -> Any:
        from ferrum_numba.signal.wavelets.cuda_kernel import build

        return build(self)


class Side(NamedTuple):
    """One of the two axes. `steps` has a stride for each array."""

    line: Line
    outputs: Any
    steps: tuple[Any, ...]


class Constants(NamedTuple):
    """The grid moves each array, and then a tile's first row and its first column."""

    grid: Grid
    rows: Side
    columns: Side
    origin: Any
    bank: tuple[Any, ...]


def _suits(task: Task[PlaneLevel]) -> bool:
    (first, second), (one, other) = task.problem.passes, task.problem.steps
    rule = line_of(first.extension, 1).rule
    if one[:2] != other[:2] or first.axis == second.axis or task.result.dtype.kind == "c":
        return False
    if first.rate.length > _LONGEST_FILTER or rule not in (engine.AS_IT_IS, engine.CONSTANT):
        return False
    whole = task.inputs[0] if task.other_results else task.result
    if max(whole.shape[first.axis], whole.shape[second.axis]) > _LONGEST_SIDE:
        return False
    are_rows = all(
        nearest_first(x.strides[second.axis]) <= nearest_first(stride)
        for x in (*task.inputs, *task.results)
        for size, stride in zip(x.shape, x.strides, strict=True)
        if size > 1
    )
    return whole.size < _FEW_ELEMENTS or (are_rows and 2 * whole.shape[second.axis] >= THREADS)


def plan(task: Task[PlaneLevel]) -> Plan:
    if not _suits(task):
        return plan_passes(task)
    (first, second), arrays = task.problem.passes, (*task.inputs, *task.results)
    assert first.bank is not None
    dtype, rate = task.result.dtype, first.rate
    form = Form(task.inputs[0].dtype, dtype, *first.bank.shape[:2])
    access = Access(form, *(min(map(element_alignment, xs)) for xs in (task.inputs, task.results)))
    kernel = PlaneKernel(access, rate._replace(offset=rate.offset % rate.up))

    axes = list(map(Dimension, task.result.shape, zip(*(x.strides for x in arrays), strict=True)))
    rows, columns = (
        Side(line_of(first.extension, task.inputs[0].shape[i]), axes[i].size, axes[i].strides)
        for i in (first.axis, second.axis)
    )
    others = [axis for number, axis in enumerate(axes) if number not in (first.axis, second.axis)]
    (height, width), still = kernel.tile, (0,) * len(arrays)
    grid = [
        Dimension(-(-columns.outputs // width), (*still, 0, width)),
        Dimension(-(-rows.outputs // height), (*still, height, 0)),
        *(Dimension(axis.size, (*axis.strides, 0, 0)) for axis in merge_dimensions(others[::-1])),
    ]
    origin = np.int32(rate.offset // rate.up - rate.taps + 1)
    bank = tuple(first.bank.values.astype(dtype).flat)
    constants = Constants(Grid.of(grid), rows, columns, origin, bank)
    blocks, buffers = math.prod(axis.size for axis in grid), tuple(map(Buffer, range(len(arrays))))
    return gpu_plan(
        task.device, "both axes in a tile", [Launch(kernel, blocks, buffers, constants, True)]
    )
