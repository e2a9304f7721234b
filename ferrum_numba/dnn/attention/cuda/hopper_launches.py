"""When Hopper's kernel runs, its tiles, and its tensor maps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ferrum_numba.backends.cuda.launch import Launch
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.tensor_maps import TensorMap
from ferrum_numba.blas.cuda.hopper import (
    GROUP_ROWS,
    MOST_BATCH_AXES,
    box_map,
    can_map,
)
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.attention.cuda import specs
from ferrum_numba.dnn.attention.cuda.calls import Call
from ferrum_numba.dnn.attention.cuda.specs import LONGEST_STEP, SUMMARIES, Constants, HopperKernel
from ferrum_numba.dnn.attention.problem import OF_VALUES

FEW_ROWS = 64  # that half of a Hopper tile would be wasted on
_GAIN_OF_THREE_GROUPS = 1.18  # on an H100 at a width of 64, where exponentials are the limit


def suits_hopper(call: Call) -> bool:
    problem, limits, setting = call.problem, call.limits, call.setting
    if not (limits.capability == limits.architecture == 90 and is_half(problem.dtype)):
        return False
    (rows, heads), names = call.own_side, (*setting.resident, *setting.streamed)
    lines = (problem.keys if x in ("key", "value") else problem.queries for x in names)
    mappable = all(map(can_map, map(call.arrays.__getitem__, names), lines))
    blocks = ceil_div(rows, 2 * FEW_ROWS) * heads * math.prod(call.batch)
    wants_parts = not call.wants and 4 * blocks <= limits.sm_count and problem.keys > 16 * rows
    simple = not problem.page_size and len(call.batch) < MOST_BATCH_AXES
    return simple and mappable and rows > FEW_ROWS and not wants_parts


def _maps(call: Call, kernel: HopperKernel) -> Iterator[TensorMap]:
    problem, setting = call.problem, kernel.setting
    for names, box_rows in (setting.resident, kernel.rows), (setting.streamed, kernel.step):
        for name in names:
            of_keys = name in ("key", "value")
            shape = problem.keys if of_keys else problem.queries, problem.widths[name in OF_VALUES]
            heads = problem.key_heads if of_keys else problem.heads
            yield box_map(call.arrays[name], shape, (heads, *call.batch), box_rows)
    for name in SUMMARIES if setting.by_key else ():
        folded = replace(call.arrays[name], down=4 * WARP, across=4)
        shape = round_up(problem.queries, LONGEST_STEP) // WARP, WARP
        yield box_map(folded, shape, (problem.heads, *call.batch), kernel.step // WARP)
    if kernel.mask_pitch:
        shape = problem.queries, problem.keys
        yield box_map(call.arrays["mask"], shape, (problem.heads, *call.batch), kernel.rows)


def _groups(call: Call) -> int:
    """Narrow heads leave registers for a third, which pays unless its taller tiles add waste."""
    problem, items = call.problem, call.problem.heads * math.prod(call.batch)
    if call.wants or max(problem.widths) > 64 or "mask" in call.arrays:
        return 2

    def time(rows: int) -> int:
        waves = ceil_div(ceil_div(problem.queries, rows) * items, call.limits.sm_count)
        return waves * rows * (problem.queries + rows * problem.causal)

    return 3 if time(3 * GROUP_ROWS) < time(2 * GROUP_ROWS) * _GAIN_OF_THREE_GROUPS else 2


def _hopper_kernel(call: Call) -> HopperKernel:
    setting, mask = call.setting, call.arrays.get("mask")
    size = mask.dtype.itemsize if mask and not call.wants and mask.down and can_map(mask, 1) else 0
    widest = 64 if setting.by_key else 128  # that leaves registers for the longest step
    roomy = max(setting.widths) <= widest and (mask is None or 0 < size <= 2)
    step = LONGEST_STEP if roomy else LONGEST_STEP // 2
    pitch = round_up(step * size, specs.ROW_BYTES)
    return HopperKernel(setting, _groups(call), step, call.limits.shared_per_block, pitch)


def on_hopper(call: Call) -> Launch:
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
