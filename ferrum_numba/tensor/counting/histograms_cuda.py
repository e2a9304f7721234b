"""Planning histograms on a GPU.

Atomics come in any order, so weights are added as integers, which gives the same bits every time.
A first pass finds the largest exponent in each bin. The second cuts each weight into limbs below
that exponent, which hold 36 bits more than a float of the largest weight does.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.tensor.counting.bins import Binning, HostArray, Tally
from ferrum_numba.tensor.reductions.cuda import log2
from ferrum_numba.tensor.reductions.passes import element_alignment

THREADS = 512
LIMB_BITS = 30  # leaves room in an int64 to add 2**33 of them
_SHARED_BYTES = 32 << 10  # so that blocks fill an SM of any card
_BLOCKS_PER_SM = 2
_MOST_PER_BLOCK = 2**31  # a block counts in 32 bits


class Constants(NamedTuple):
    """Shared memory has `2**copies` cells for each bin, among which a warp's lanes spread."""

    length: Any
    source_step: Any
    weights_step: Any
    bins: Any
    table: Any
    copies: Any
    blocks: Any


def summed_as(result: DType) -> DType:
    return np.dtype(np.float32 if computed_as(result) == np.float32 else np.float64)


def limbs_of(result: DType) -> int:
    return 2 if summed_as(result) == np.float32 else 3


@dataclass(frozen=True)
class TallyKernel:
    """`adds` is "counts", "exponents" or "limbs".

    With `cached`, the bins do not fit in shared memory, whose cells go to those that come first.
    """

    binning: Binning
    adds: str
    weights: DType | None
    result: DType
    alignments: tuple[int, int]
    cached: bool = False

    @property
    def loads(self) -> int:
        return 8 if self.weights is None and self.binning.dtype.itemsize == 4 else 4

    @property
    def cell(self) -> tuple[DType, int]:
        """The dtype and the number of a cell's words."""
        return (
            (np.dtype("i8"), limbs_of(self.result)) if self.adds == "limbs" else (np.dtype("u4"), 1)
        )

    @property
    def cells(self) -> int:
        word, count = self.cell
        return 1 << log2(_SHARED_BYTES // (word.itemsize * count + 4 * self.cached))

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=_BLOCKS_PER_SM, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.counting.cuda_kernels import build_tally

        return build_tally(self)


@dataclass(frozen=True)
class JoinKernel:
    result: DType

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.counting.cuda_kernels import build_join

        return build_join(self)


def _tally(task: Task[Tally], adds: str, exponents: Buffer, sums: Buffer) -> Launch:
    assert isinstance(task.device, Device)
    x, weights, bins, limits = task.inputs[0], task.inputs[-1], task.result.size, task.device.limits
    binning, table = Binning.of(x, task.problem.edges)
    alignments = element_alignment(x), element_alignment(weights)
    weights_dtype = None if adds == "counts" else weights.dtype
    kernel = TallyKernel(binning, adds, weights_dtype, task.result.dtype, alignments)
    kernel = replace(kernel, cached=bins > kernel.cells)
    resident = limits.sm_count * _BLOCKS_PER_SM
    blocks = min(-(-x.size // (THREADS * kernel.loads)), resident)
    blocks = max(blocks, x.size // _MOST_PER_BLOCK + 1)
    copies = 0 if kernel.cached else log2(min(WARP, kernel.cells // bins))
    constants = Constants(
        x.size, x.strides[0], weights.strides[0], bins, table or 0, copies, blocks
    )
    buffers = Buffer(0), Buffer(len(task.inputs) - 1), exponents, sums
    return Launch(kernel, blocks, buffers, constants)


def plan(task: Task[Tally]) -> Plan:
    bins, dtype = task.result.size, task.result.dtype
    algorithm = f"{Binning.of(task.inputs[0], task.problem.edges)[0].method} bins"
    if len(task.inputs) == 1:
        launches = [fill(Buffer(1), 8 * bins), _tally(task, "counts", Buffer(1), Buffer(1))]
        return gpu_plan(task.device, algorithm, launches)
    limbs, exponents = Buffer(3), Buffer(3, 8 * bins * limbs_of(dtype))
    scratch_bytes = exponents.offset + 8 * -(-bins // 2)
    launches = [
        fill(Buffer(3), scratch_bytes),
        _tally(task, "exponents", exponents, exponents),
        _tally(task, "limbs", exponents, limbs),
        Launch(JoinKernel(dtype), -(-bins // THREADS), (exponents, limbs, Buffer(2)), (bins,)),
    ]
    return gpu_plan(task.device, f"{algorithm}, in fixed point", launches, scratch_bytes)


def plan_constant(task: Task[Tally]) -> Plan:
    table = Table(HostArray.array, (task.problem.edges,))
    return gpu_plan(task.device, "copy", [fill(Buffer(1), task.result.nbytes, table)])
