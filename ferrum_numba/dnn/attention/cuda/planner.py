"""Choosing the kernels, their tiles, and the parts of the keys."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.backends.cuda.tensor_maps import TensorMap
from ferrum_numba.blas.cuda.hopper import GROUP_ROWS, MOST_BATCH_AXES, WARP_ROWS, box_map, can_map
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.cuda.routes import Scratch, ceil_div, rounded_up
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, contiguous_strides
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.attention.cuda import specs
from ferrum_numba.dnn.attention.cuda.specs import (
    MOST_PARTS,
    PLAIN_WARPS,
    SUMMARIES,
    Constants,
    Form,
    HopperKernel,
    Setting,
    TiledKernel,
)
from ferrum_numba.dnn.attention.problem import OF_VALUES, Attention, matrices_of
from ferrum_numba.tensor.copy import plan_on_gpu
from ferrum_numba.tensor.shapes import broadcast_strides

_WIDEST_HEAD = 256  # whose sums fit a warp's registers
_MOST_ROWS = 2**30
_LONGEST_STEP = 128
_FEW_ROWS = 64  # that half of a Hopper tile would be wasted on
_LEAST_PART = 64  # keys
_WARPS_FOR_EACH_SM = 24  # about four waves
_LEAST_WARPS, _BYTES_IN_FLIGHT = 4, 64 << 10  # for each SM, which keep memory busy
_GAIN_OF_THREE_GROUPS = 1.18  # on an H100 at a width of 64, where exponentials are the limit
_OF_ROWS = "query", "key", "grad_query", "grad_key", *OF_VALUES


@dataclass(frozen=True)
class _Call:
    """The arrays of a launch, and the gradients that it `wants`."""

    problem: Attention
    batch: Sequence[int]
    arrays: dict[str, Matrix]
    limits: Limits
    pages: int
    wants: tuple[str, ...] = ()
    split: bool = False

    def _form(self, name: str, x: Matrix) -> Form:
        if name in _OF_ROWS:
            width = self.problem.widths[name in OF_VALUES]
            return Form.of(name, x, width, WIDEST_ACCESS // x.dtype.itemsize)
        in_pairs = (
            name == "mask" and "grad_key" not in self.wants and "grad_value" not in self.wants
        )
        return Form.of(name, x, self.problem.keys, 2 if in_pairs else 1)

    @property
    def setting(self) -> Setting:
        problem, mask = self.problem, self.arrays.get("mask")
        adds = mask is not None and mask.dtype.kind != "b"
        a, b = (rounded_up(max(width, 1), 16) for width in problem.widths)
        return Setting(
            tuple(self._form(*each) for each in self.arrays.items()), (a, b), self.wants,
            problem.causal, is_half(problem.dtype) and 2**-60 < problem.scale < 2**60 and not adds,
            self.split, self.limits.architecture,
        )  # fmt: skip

    @property
    def own_side(self) -> tuple[int, int]:
        """The resident rows of a head, and the heads."""
        problem = self.problem
        by_key = self.setting.by_key
        return (problem.keys, problem.key_heads) if by_key else (problem.queries, problem.heads)

    def launch(self, kernel: specs.Kernel, tiles: int, heads: int, per_block: int = 1) -> Launch:
        problem, grid = self.problem, (tiles, heads, *self.batch)
        total = math.prod(grid)
        if max(total, problem.keys, problem.queries * problem.group, self.pages) > _MOST_ROWS:
            raise Unsupported(f"attention takes at most {_MOST_ROWS} tokens, tiles or blocks")
        if max(problem.widths) > _MOST_ROWS:
            raise ValueError(f"heads must be at most {_MOST_ROWS} wide, got {problem.widths}")
        constants = Constants(
            tuple(map(Steps.of, self.arrays.values())),
            tuple(Divisor.of(max(size, 1)) for size in grid),
            np.int32(total), np.int32(problem.queries), np.int32(problem.keys),
            (np.int32(problem.widths[0]), np.int32(problem.widths[1])),
            Divisor.of(problem.group), Divisor.of(problem.page_size or 1), np.int32(self.pages),
            computed_as(problem.dtype).type(problem.scale), np.int32(0),
        )  # fmt: skip
        buffers = tuple(Buffer(x.slot, x.offset) for x in self.arrays.values())
        return Launch(kernel, ceil_div(total, per_block), buffers, constants, as_tuple=True)


def _has_tensor_cores(call: _Call) -> bool:
    problem = call.problem
    oldest = {"float16": 75, "bfloat16": 80, "float32": 80}.get(problem.dtype.name, math.inf)
    filled = min(problem.queries, problem.keys, *problem.widths) > 0
    return filled and call.limits.architecture >= oldest and max(problem.widths) <= _WIDEST_HEAD


def _suits_hopper(call: _Call) -> bool:
    problem, limits, setting = call.problem, call.limits, call.setting
    if not (limits.capability == limits.architecture == 90 and is_half(problem.dtype)):
        return False
    (rows, heads), names = call.own_side, (*setting.resident, *setting.streamed)
    lines = (problem.keys if x in ("key", "value") else problem.queries for x in names)
    mappable = all(map(can_map, map(call.arrays.__getitem__, names), lines))
    blocks = ceil_div(rows, 2 * _FEW_ROWS) * heads * math.prod(call.batch)
    wants_parts = not call.wants and 4 * blocks <= limits.sm_count and problem.keys > 16 * rows
    simple = not problem.page_size and len(call.batch) < MOST_BATCH_AXES
    return simple and mappable and rows > _FEW_ROWS and not wants_parts


def _maps(call: _Call, kernel: HopperKernel) -> Iterator[TensorMap]:
    problem, setting = call.problem, kernel.setting
    for names, box_rows in ((setting.resident, kernel.rows), (setting.streamed, kernel.step)):
        for name in names:
            of_keys = name in ("key", "value")
            shape = problem.keys if of_keys else problem.queries, problem.widths[name in OF_VALUES]
            heads = problem.key_heads if of_keys else problem.heads
            yield box_map(call.arrays[name], shape, (heads, *call.batch), box_rows)
    for name in SUMMARIES if setting.by_key else ():
        folded = replace(call.arrays[name], down=4 * WARP, across=4)
        shape = rounded_up(problem.queries, _LONGEST_STEP) // WARP, WARP
        yield box_map(folded, shape, (problem.heads, *call.batch), kernel.step // WARP)
    if kernel.mask_pitch:
        shape = problem.queries, problem.keys
        yield box_map(call.arrays["mask"], shape, (problem.heads, *call.batch), kernel.rows)


def _groups(call: _Call) -> int:
    """Narrow heads leave registers for a third, which pays unless its taller tiles add waste."""
    problem, items = call.problem, call.problem.heads * math.prod(call.batch)
    if call.wants or max(problem.widths) > 64 or "mask" in call.arrays:
        return 2

    def time(rows: int) -> int:
        waves = ceil_div(ceil_div(problem.queries, rows) * items, call.limits.sm_count)
        return waves * rows * (problem.queries + rows * problem.causal)

    return 3 if time(3 * GROUP_ROWS) < time(2 * GROUP_ROWS) * _GAIN_OF_THREE_GROUPS else 2


def _hopper_kernel(call: _Call) -> HopperKernel:
    setting, mask = call.setting, call.arrays.get("mask")
    size = mask.dtype.itemsize if mask and not call.wants and mask.down and can_map(mask, 1) else 0
    widest = 64 if setting.by_key else 128  # that leaves registers for the longest step
    roomy = max(setting.widths) <= widest and (mask is None or 0 < size <= 2)
    step = _LONGEST_STEP if roomy else _LONGEST_STEP // 2
    pitch = rounded_up(step * size, specs.ROW_BYTES)
    return HopperKernel(setting, _groups(call), step, call.limits.shared_per_block, pitch)


def _on_hopper(call: _Call) -> Launch:
    setting, limits, (rows, heads) = call.setting, call.limits, call.own_side
    kernel = _hopper_kernel(call)
    tiles = ceil_div(rows, kernel.rows)
    pairs = setting.causal and tiles * heads * math.prod(call.batch) > limits.sm_count
    launch = call.launch(kernel, ceil_div(tiles, 2) if pairs else tiles, heads)
    assert isinstance(launch.constants, Constants)
    return replace(
        launch, blocks=min(launch.blocks, limits.sm_count),
        tensor_maps=tuple(_maps(call, kernel)),
        constants=launch.constants._replace(paired_tiles=np.int32(tiles * pairs)),
    )  # fmt: skip


def _tiled_kernel(call: _Call, rows: int) -> TiledKernel:
    """The largest tiles of which an SM holds two, or else one."""
    setting, limits = call.setting, call.limits
    sums = sum(map(setting.width, call.wants or ["out"]))
    longest = 64 if is_half(setting.dtype) and sums <= 128 and rows > WARP_ROWS else 32
    streamed = call.problem.queries if setting.by_key else call.problem.keys
    kernels = [
        TiledKernel(setting, resident, step, 2)
        for resident in ((64, 32, 16) if rows > WARP_ROWS else (16,))
        for step in (64, 32, 16)
        if step <= (longest if streamed > 16 else 16)
    ]
    fitting = [x for x in kernels if x.resources.shared_bytes <= limits.shared_per_block]
    twice = (x for x in fitting if 2 * (x.resources.shared_bytes + 1024) <= limits.shared_per_sm)
    return next((x for x in twice if x.rows == fitting[0].rows), fitting[0])


def _main_launch(call: _Call) -> Launch:
    rows, heads = call.own_side
    if not _has_tensor_cores(call):
        return call.launch(specs.RowsKernel(call.setting), rows, heads, PLAIN_WARPS)
    if not call.split and _suits_hopper(call):
        return _on_hopper(call)
    if not call.wants:
        rows, heads = rows * call.problem.group, call.problem.key_heads
    kernel = _tiled_kernel(call, rows)
    return call.launch(kernel, ceil_div(rows, kernel.rows), heads)


def _parts(call: _Call, launch: Launch) -> int:
    """Enough for several waves of warps, so that sequences of different lengths even out.

    A few that have one length are quicker in one wave.
    """
    kernel, problem = launch.kernel, call.problem
    if not isinstance(kernel, TiledKernel) or problem.queries * problem.group > 16 * _FEW_ROWS:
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


def _forward(call: _Call, scratch: Scratch) -> list[Launch]:
    problem, whole = call.problem, _main_launch(call)
    if (parts := _parts(call, whole)) == 1:
        return [whole]
    batch, single = (*call.batch, parts), np.dtype(np.float32)
    out, lse = (
        scratch.matrix(single, problem.queries, columns, (problem.heads, *batch))
        for columns in (problem.widths[1], 2)
    )
    arrays = {name: replace(x, batch=(*x.batch, 0)) for name, x in call.arrays.items()}
    in_parts = replace(call, batch=batch, arrays=arrays | {"out": out, "lse": lse}, split=True)
    kept = {name: x for name, x in call.arrays.items() if name in ("query", "out", "lse")}
    joining = replace(
        call, problem=replace(problem, keys=parts), arrays=kept | {"value": out, "peaks": lse}
    )
    kernel = specs.JoiningKernel(replace(joining.setting, folds=False, causal=False))
    return [_main_launch(in_parts), joining.launch(kernel, *call.own_side, PLAIN_WARPS)]


def _backward(call: _Call, scratch: Scratch) -> list[Launch]:
    problem, real = call.problem, computed_as(call.problem.dtype)
    padded, items = rounded_up(problem.queries, _LONGEST_STEP), (problem.heads, *call.batch)
    summaries = {name: scratch.matrix(real, 1, padded, items) for name in SUMMARIES}
    summaries = {name: replace(x, down=real.itemsize, across=0) for name, x in summaries.items()}
    call = replace(call, arrays=call.arrays | summaries)
    per_block = PLAIN_WARPS * WARP // specs.SUMMARY_LANES
    launches = [call.launch(specs.SummaryKernel(call.setting), padded, problem.heads, per_block)]
    together = sum(rounded_up(x, 64) for x in problem.widths) <= _WIDEST_HEAD
    of_keys = [("grad_key", "grad_value")] if together else [("grad_key",), ("grad_value",)]
    return launches + [_main_launch(replace(call, wants=x)) for x in [("grad_query",), *of_keys]]


_NAMES = {HopperKernel: "wgmma", TiledKernel: "mma", specs.RowsKernel: "a warp for each row"}


def _packed(task: Task[Attention], slot: int, scratch: Scratch) -> tuple[Layout, int, list[Launch]]:
    """A copy of an input with aligned rows, in scratch: its layout, its offset and its launches."""
    x = task.inputs[slot]
    sizes = [size if stride else 1 for size, stride in zip(x.shape[:-1], x.strides, strict=False)]
    pitch = rounded_up(x.shape[-1] * x.dtype.itemsize, WIDEST_ACCESS)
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
    task: Task[Attention], call: _Call, scratch: Scratch
) -> tuple[_Call, list[Launch]]:
    """Rows that many blocks read are worth copying first, if they cannot be read in bulk."""
    problem, inputs, offsets, launches = task.problem, list(task.inputs), {}, []
    if _has_tensor_cores(call) and problem.queries > _FEW_ROWS and not problem.page_size:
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
    call = _Call(problem, *matrices_of(task), task.device.limits, pages)
    call, launches = _with_aligned_rows(task, call, scratch)
    launches += [
        x for x in (_backward if problem.is_backward else _forward)(call, scratch) if x.blocks
    ]
    notes = [*dict.fromkeys(filter(None, (_NAMES.get(type(x.kernel)) for x in launches)))]
    notes += ["keys in parts"] * isinstance(launches[-1].kernel, specs.JoiningKernel)
    return gpu_plan(
        task.device, ", ".join(notes), launches, max(scratch.nbytes, int(problem.is_backward))
    )
