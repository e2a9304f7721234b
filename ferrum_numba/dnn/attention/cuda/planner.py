"""Choosing the kernels, their tiles, and the parts of the keys."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.cuda.hopper import WARP_ROWS, can_map
from ferrum_numba.blas.cuda.routes import Scratch
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, contiguous_strides
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.attention.cuda import specs
from ferrum_numba.dnn.attention.cuda.calls import Call, has_tensor_cores, widest
from ferrum_numba.dnn.attention.cuda.hopper_launches import FEW_ROWS, on_hopper, suits_hopper
from ferrum_numba.dnn.attention.cuda.specs import (
    LONGEST_STEP,
    MOST_PARTS,
    PLAIN_WARPS,
    SUMMARIES,
    HopperKernel,
    TiledKernel,
)
from ferrum_numba.dnn.attention.matrices import matrices_of
from ferrum_numba.dnn.attention.problem import Attention
from ferrum_numba.tensor.copy import plan_on_gpu
from ferrum_numba.tensor.shapes import broadcast_strides

_LEAST_PART = 64  # keys
_WARPS_FOR_EACH_SM = 24  # about four waves
_LEAST_WARPS, _BYTES_IN_FLIGHT = 4, 64 << 10  # for each SM, which keep memory busy


def _tiled_kernel(call: Call, rows: int) -> TiledKernel:
    """The largest tiles of which an SM holds two, or else one."""
    setting, limits = call.setting, call.limits
    sums = sum(map(setting.width, call.wants or ["out"]))
    longest = 64 if is_half(setting.dtype) and sums <= 128 and rows > WARP_ROWS else 32
    streamed = call.problem.queries if setting.by_key else call.problem.keys
    splits_once = setting.dtype == np.float32 and max(setting.widths) <= 64  # or it spills
    kernels = [
        TiledKernel(setting, resident, step, splits_once and resident == 64)
        for resident in ((64, 32, 16) if rows > WARP_ROWS else (16,))
        for step in (64, 32, 16)
        if step <= (longest if streamed > 16 else 16)
    ]
    fitting = [x for x in kernels if x.resources.shared_bytes <= limits.shared_per_block]
    twice = (x for x in fitting if 2 * (x.resources.shared_bytes + 1024) <= limits.shared_per_sm)
    return next((x for x in twice if x.rows == fitting[0].rows), fitting[0])


def _main_launch(call: Call) -> Launch:
    rows, heads = call.own_side
    if not has_tensor_cores(call):
        return call.launch(specs.RowsKernel(call.setting), rows, heads, PLAIN_WARPS)
    if not call.split and suits_hopper(call):
        return on_hopper(call)
    if not call.wants:
        rows, heads = rows * call.problem.group, call.problem.key_heads
    kernel = _tiled_kernel(call, rows)
    return call.launch(kernel, ceil_div(rows, kernel.rows), heads)


def _parts(call: Call, launch: Launch) -> int:
    """Enough for several waves of warps, so that sequences of different lengths even out.

    A few that have one length are quicker in one wave.
    """
    kernel, problem = launch.kernel, call.problem
    if not isinstance(kernel, TiledKernel) or problem.queries * problem.group > 16 * FEW_ROWS:
        return 1
    keys = (
        min(problem.keys, problem.queries)
        if problem.causal and not problem.page_size
        else problem.keys
    )
    warps = launch.blocks * kernel.rows // WARP_ROWS
    each, is_even = _WARPS_FOR_EACH_SM, not problem.page_size or math.prod(call.batch) == 1
    is_light = kernel.rows == WARP_ROWS and is_half(problem.dtype)
    if is_even and is_light and warps <= call.limits.sm_count:
        each = max(_LEAST_WARPS, _BYTES_IN_FLIGHT // kernel.stage_bytes)
    wanted = each * call.limits.sm_count // warps
    return max(1, min(wanted, keys // (_LEAST_PART * kernel.rows // WARP_ROWS), MOST_PARTS))


def _forward(call: Call, scratch: Scratch) -> list[Launch]:
    problem, whole = call.problem, _main_launch(call)
    if (parts := _parts(call, whole)) == 1:
        return [whole]
    batch, real = (*call.batch, parts), computed_as(problem.dtype)
    out, lse = (
        scratch.matrix(real, problem.queries, columns, (problem.heads, *batch))
        for columns in (problem.widths[1], 2)
    )
    arrays = {name: replace(x, batch=(*x.batch, 0)) for name, x in call.arrays.items()}
    in_parts = replace(call, batch=batch, arrays=arrays | {"out": out, "lse": lse}, split=True)
    kept = {name: x for name, x in call.arrays.items() if name in ("query", "out", "lse")}
    joining = replace(
        call, problem=replace(problem, keys=parts), arrays=kept | {"value": out, "peaks": lse}
    )
    setting = replace(joining.setting, folds=False, causal=False)
    kernel = specs.JoiningKernel(setting, round_up(parts, WARP))
    tiles = problem.queries * ceil_div(setting.width("out"), WARP)
    return [_main_launch(in_parts), joining.launch(kernel, tiles, problem.heads, PLAIN_WARPS)]


def _backward(call: Call, scratch: Scratch) -> list[Launch]:
    problem, real = call.problem, computed_as(call.problem.dtype)
    padded, items = round_up(problem.queries, LONGEST_STEP), (problem.heads, *call.batch)
    summaries = {name: scratch.matrix(real, 1, padded, items) for name in SUMMARIES}
    summaries = {name: replace(x, down=real.itemsize, across=0) for name, x in summaries.items()}
    call = replace(call, arrays=call.arrays | summaries)
    per_block = PLAIN_WARPS * WARP // specs.SUMMARY_LANES
    launches = [call.launch(specs.SummaryKernel(call.setting), padded, problem.heads, per_block)]
    together = sum(round_up(x, 64) for x in problem.widths) <= widest(problem)
    of_keys = [("grad_key", "grad_value")] if together else [("grad_key",), ("grad_value",)]
    return launches + [_main_launch(replace(call, wants=x)) for x in (("grad_query",), *of_keys)]


_NAMES = {HopperKernel: "wgmma", TiledKernel: "mma", specs.RowsKernel: "a warp for each row"}


def _packed(task: Task[Attention], slot: int, scratch: Scratch) -> tuple[Layout, int, list[Launch]]:
    """A copy of an input with aligned rows, in scratch: its layout, its offset and its launches."""
    x = task.inputs[slot]
    sizes = [size if stride else 1 for size, stride in zip(x.shape[:-1], x.strides, strict=False)]
    pitch = round_up(x.shape[-1] * x.dtype.itemsize, WIDEST_ACCESS)
    strides = contiguous_strides(sizes, pitch)
    source = replace(x, shape=(*sizes, x.shape[-1]))
    target = Layout(source.shape, (*strides, x.dtype.itemsize), x.dtype)
    places = Buffer(slot), Buffer(scratch.slot, scratch.take(math.prod(sizes) * pitch))
    launches = [
        replace(each, buffers=tuple(places[buffer.slot] for buffer in each.buffers))
        for each in plan_on_gpu(Task(task.problem, (source,), target, task.device)).launches
    ]
    repeated = broadcast_strides(target.shape, target.strides, x.shape)
    return Layout(x.shape, repeated, x.dtype), places[1].offset, launches


def _with_aligned_rows(
    task: Task[Attention], call: Call, scratch: Scratch
) -> tuple[Call, list[Launch]]:
    """Rows that many blocks read are worth copying first, if they cannot be read in bulk."""
    problem, inputs, offsets, launches = task.problem, list(task.inputs), {}, []
    if has_tensor_cores(call) and problem.queries > FEW_ROWS and not problem.page_size:
        for name in filter(call.arrays.__contains__, ("query", "key", "value", "grad_out")):
            x = call.arrays[name]
            if not can_map(x, 1):
                inputs[x.slot], offsets[name], copies = _packed(task, x.slot, scratch)
                launches += copies
    batch, arrays = matrices_of(replace(task, inputs=tuple(inputs)))
    arrays |= {x: replace(arrays[x], slot=scratch.slot, offset=at) for x, at in offsets.items()}
    return replace(call, batch=batch, arrays=arrays), launches


def plan(task: Task[Attention]) -> Plan:
    assert isinstance(task.device, Device)
    problem, scratch = task.problem, Scratch(len(task.problem.names))
    pages = task.inputs[1].shape[0] if problem.page_size else 0
    call = Call(problem, *matrices_of(task), task.device.limits, pages)
    call, launches = _with_aligned_rows(task, call, scratch)
    launches += [
        x for x in (_backward if problem.is_backward else _forward)(call, scratch) if x.blocks
    ]
    kernels = [launch.kernel for launch in launches]
    notes = [*dict.fromkeys(filter(None, (_NAMES.get(type(x)) for x in kernels)))]
    notes += ["keys in parts"] * isinstance(kernels[-1], specs.JoiningKernel)
    return gpu_plan(
        task.device, ", ".join(notes), launches, max(scratch.nbytes, int(problem.is_backward))
    )
