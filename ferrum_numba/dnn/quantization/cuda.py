"""Planning the quantized linear layer on a GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.quantization.formats import Format, as_read
from ferrum_numba.dnn.quantization.linear import Layer, Sizes, sizes_of, through_gemm

LINES, ROWS = 16, 8  # of the weight and of the input, in one `mma`
CHUNK_BYTES, SEGMENT_BYTES = 128, 16  # of each line, in a stage and in one matrix of `ldmatrix`
STAGE_BYTES = LINES * CHUNK_BYTES
_MOST_PASSES = 4  # over the weight, beyond which writing it out once for the GEMM costs less
_WARPS, _STAGES, _THREADS_PER_SM = 8, 2, 768


@dataclass(frozen=True)
class FewRowsKernel:
    """A block takes 16 lines of the weight and `tiles` of 8 rows. Its warps take chunks in turn.

    `group` is 0 if a line has one scale. If `ragged`, the last chunk of a line is not whole.
    """

    format: Format
    dtype: DType
    scale_dtype: DType
    scale_alignment: int
    group: int
    has_bias: bool
    ragged: bool
    tiles: int
    warps: int
    stages: int
    threads_per_sm: int

    @property
    def resources(self) -> Resources:
        threads, shared = WARP * self.warps, self.warps * self.stages * STAGE_BYTES
        return Resources(threads, shared, min(16, self.threads_per_sm // threads))

    def build(self) -> Any:
        from ferrum_numba.dnn.quantization.cuda_kernel import build

        return build(self)


def _kernel(task: Task[Layer], sizes: Sizes, limits: Limits) -> FewRowsKernel | None:
    (x, data, scale, *_), format = task.inputs, task.problem.format
    line_bytes, group = data.shape[1], sizes.group * (sizes.group < sizes.k)
    alignment = alignment_of(
        x.alignment, data.alignment, sizes.x_pitch, sizes.data_pitch, line_bytes
    )
    scale_alignment = alignment_of(scale.alignment, sizes.scale_pitch)
    if format.has_tensor_scale:  # whose scales are read four at a time
        is_whole = math.gcd(scale_alignment, scale.shape[-1]) >= 4
    else:
        is_whole = group % (SEGMENT_BYTES * format.per_byte) == 0
    tiles = 2 if sizes.m > ROWS and is_half(x.dtype) else 1
    is_few = sizes.m <= _MOST_PASSES * tiles * ROWS and max(sizes.n, sizes.k) < 2**30
    if limits.architecture < 80 or alignment < WIDEST_ACCESS or not (is_whole and is_few):
        return None
    chunks = -(-line_bytes // CHUNK_BYTES)
    warps = min(_WARPS, 1 << (chunks - 1).bit_length())
    threads = _THREADS_PER_SM if tiles == 1 and is_half(x.dtype) else 512
    return FewRowsKernel(
        format, x.dtype, as_read(scale.dtype), scale_alignment * bool(group), group,
        task.problem.has_bias, line_bytes % CHUNK_BYTES > 0, tiles, warps, _STAGES, threads,
    )  # fmt: skip


def plan(task: Task[Layer]) -> Plan:
    assert isinstance(task.device, Device)
    sizes = sizes_of(task)
    kernel = sizes and _kernel(task, sizes, task.device.limits)
    if not sizes or not kernel:
        return through_gemm(task)
    passes = -(-sizes.m // (kernel.tiles * ROWS))
    buffers = tuple(map(Buffer, range(len(task.inputs) + 1)))
    constants = sizes._replace(height=Divisor.of(sizes.height)), Divisor.of(passes)
    launch = Launch(kernel, passes * -(-sizes.n // LINES), buffers, constants, as_tuple=True)
    return gpu_plan(task.device, "dequantized in registers", [launch])
