"""Planning the quantized linear layer on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.tensor_maps import TensorMap
from ferrum_numba.blas.cuda.hopper import PANEL
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.quantization.cuda.specs import (
    CHUNK_BYTES,
    LINES,
    ROWS,
    SEGMENT_BYTES,
    STEP,
    FewRowsKernel,
    HopperKernel,
    Setting,
)
from ferrum_numba.dnn.quantization.formats import as_read
from ferrum_numba.dnn.quantization.linear import Layer, Sizes, sizes_of, through_gemm

_MOST_PASSES = 4  # over the weight, beyond which writing it out once for the GEMM costs less
_WARPS, _STAGES, _THREADS_PER_SM = 8, 2, 768
_MOST_ROWS_ON_HOPPER = 2048  # likewise
_TILES, _PARTS = ((2, 32), (2, 64), (2, 128), (2, 256), (4, 32), (4, 64), (4, 128)), (1, 2, 4)
_LARGEST_WITH_OWN_SUMS = 256  # groups times rows
_DECODING_ROWS, _BLOCK_START = 100, 430_000  # in the time of one group's row, one code deep


def _setting(task: Task[Layer], sizes: Sizes) -> Setting | None:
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
    if alignment < WIDEST_ACCESS or not is_whole or max(sizes[:3]) >= 2**30:
        return None
    return Setting(
        format, x.dtype, as_read(scale.dtype), scale_alignment * bool(group), group,
        task.problem.has_bias, line_bytes % CHUNK_BYTES > 0,
    )  # fmt: skip


def _few_rows(setting: Setting, sizes: Sizes) -> FewRowsKernel | None:
    tiles = 2 if sizes.m > ROWS and is_half(setting.dtype) else 1
    if sizes.m > _MOST_PASSES * tiles * ROWS:
        return None
    warps = min(_WARPS, 1 << (ceil_div(sizes.k, setting.chunk) - 1).bit_length())
    threads = _THREADS_PER_SM if tiles == 1 and is_half(setting.dtype) else 512
    return FewRowsKernel(setting, tiles, warps, _STAGES, threads)


def _hopper_kernels(setting: Setting, sizes: Sizes, limits: Limits) -> Iterator[HopperKernel]:
    """The largest tiles have no registers for a group's own sums, so its scale must be folded."""
    is_exact, chunks = setting.format.has_tensor_scale, ceil_div(sizes.k, setting.chunk)
    can_fold = bool(setting.group) and not is_exact and setting.dtype != np.float16
    for (groups, rows), parts in itertools.product(_TILES, _PARTS):
        is_large = groups * rows > _LARGEST_WITH_OWN_SUMS
        folds = is_exact or (can_fold and (is_large or setting.group < STEP))
        if parts <= chunks and (folds or not (is_large and setting.group)):
            run = math.gcd(sizes.n, 4)
            yield HopperKernel(setting, groups, rows, parts, folds, run, limits.shared_per_block)


def _time(sizes: Sizes, limits: Limits, kernel: HopperKernel) -> float:
    """Fitted on an H100, where clusters of four leave a quarter of the SMs without a block."""
    blocks = ceil_div(sizes.m, kernel.rows) * ceil_div(sizes.n, kernel.lines) * kernel.parts
    at_once = limits.sm_count if kernel.parts <= 2 else max(1, limits.sm_count * 3 // 4)
    each = kernel.groups * (_DECODING_ROWS + kernel.rows) * sizes.k / kernel.parts
    return ceil_div(blocks, at_once) * (each + _BLOCK_START)


def _kernel(task: Task[Layer], sizes: Sizes, limits: Limits) -> FewRowsKernel | HopperKernel | None:
    setting = _setting(task, sizes)
    if not setting or limits.architecture < 80:
        return None
    can_map = all(0 < pitch < 2**40 for pitch in (sizes.x_pitch, sizes.data_pitch))
    suits = limits.capability == limits.architecture == 90 and is_half(setting.dtype) and can_map
    if suits and 2 * ROWS < sizes.m <= _MOST_ROWS_ON_HOPPER:
        return min(_hopper_kernels(setting, sizes, limits), key=partial(_time, sizes, limits))
    return _few_rows(setting, sizes)


def _launch(kernel: FewRowsKernel | HopperKernel, sizes: Sizes, arrays: int) -> Launch:
    m, n, k = sizes[:3]
    maps: tuple[TensorMap, ...] = ()
    if isinstance(kernel, HopperKernel):
        rows, lines, line_bytes = kernel.rows, kernel.lines, k // kernel.setting.format.per_byte
        maps = (
            TensorMap(Buffer(1), 1, (line_bytes, n), (sizes.data_pitch,), (CHUNK_BYTES, lines)),
            TensorMap(Buffer(0), 2, (k, m), (sizes.x_pitch,), (PANEL, rows)),
        )
    else:
        rows, lines = kernel.tiles * ROWS, LINES
    passes, buffers = ceil_div(m, rows), tuple(map(Buffer, range(arrays)))
    blocks = passes * ceil_div(n, lines) * kernel.resources.cluster
    constants = sizes._replace(height=Divisor.of(sizes.height)), Divisor.of(passes)
    return Launch(kernel, blocks, buffers, constants, as_tuple=True, tensor_maps=maps)


def plan(task: Task[Layer]) -> Plan:
    assert isinstance(task.device, Device)
    sizes = sizes_of(task)
    kernel = sizes and _kernel(task, sizes, task.device.limits)
    if not sizes or not kernel:
        return through_gemm(task)
    launch = _launch(kernel, sizes, len(task.inputs) + 1)
    return gpu_plan(task.device, "dequantized in registers", [launch])
