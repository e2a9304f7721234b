"""Planning a scan on a GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.reductions.cuda import THREADS, log2, padded, power_of_two_from
from ferrum_numba.tensor.reductions.passes import Axis, element_alignment
from ferrum_numba.tensor.reductions.reducers import Recipe
from ferrum_numba.tensor.scan.problem import Scan, axes_of

TICKET_BYTES = 128  # the counter that numbers the tiles has a cache line to itself
_SECTOR_COLUMNS = 8
_FEWEST_ITEMS = 5


class Constants(NamedTuple):
    """A tile has `2**apart` columns of `lines_per_tile` lines, and `width` elements of each.

    `grid` splits its number into those of its columns, its part of the axis, and its lines. The
    first `skip` elements of a line have no source.
    """

    along: Axis
    columns: Axis
    lines: Any
    sizes: tuple[Divisor, ...]
    line_axes: tuple[Axis, ...]
    grid: tuple[Divisor, ...]
    width: Divisor
    lines_per_tile: Any
    apart: Any
    skip: Any
    totals_per_chain: Any


@dataclass(frozen=True)
class ScanKernel:
    """A `chained` tile is a part of one line. In a `linear` one, elements are evenly spaced."""

    recipe: Recipe
    items: int  # for each thread; odd, so that runs of them start in different banks
    chained: bool
    linear: bool
    alignments: tuple[int, int]
    wide: bool  # whether counting the lines takes 64 bits

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=4)

    def build(self) -> Any:
        from ferrum_numba.tensor.scan.cuda_kernel import build

        return build(self)


def items_for(words: int) -> int:
    """As many as leave shared memory for a full SM of blocks."""
    return {1: 17, 2: 9}.get(words, _FEWEST_ITEMS)


def tile_columns(along: Axis, columns: Axis, lines: int, items: int) -> int:
    if columns.size == 1:
        return 1
    sides_agree = abs(columns.source) <= abs(along.source) and abs(columns.target) < abs(
        along.target
    )
    count = WARP if sides_agree else _SECTOR_COLUMNS
    while count > _SECTOR_COLUMNS and -columns.size % count > columns.size // 4:
        count //= 2
    threads_down = power_of_two_from(-(-along.size * lines // items))
    return min(max(count, THREADS // threads_down), power_of_two_from(columns.size))


def plan(task: Task[Scan]) -> Plan:
    recipe, skip = task.problem.recipe, int(task.problem.include_initial)
    along, across, others = axes_of(task)
    columns, others = across or Axis(1, 0), others or [Axis(1, 0)]
    n, lines = along.size, math.prod(axis.size for axis in others)
    words = sum(-(-field.itemsize // 4) for field in recipe.reducer().fields)
    few = n * lines <= _FEWEST_ITEMS and columns.size > THREADS
    items = _FEWEST_ITEMS if few else items_for(words)
    apart = tile_columns(along, columns, lines, items)
    group = THREADS // apart
    parts = -(-n // (group * items))
    width = n if parts == 1 else -(-n // (parts * group)) * group
    lines_per_tile = min(lines, group * items // width) if parts == 1 else 1
    follow_on = not skip and len(others) == 1 and others[0][1:3] == (n * along[1], n * along[2])
    kernel = ScanKernel(
        recipe,
        items,
        parts > 1,
        lines_per_tile == 1 or follow_on,
        (element_alignment(task.inputs[0]), element_alignment(task.result)),
        lines >= 2**31 - THREADS * items,
    )
    grid = -(-columns.size // apart), parts, -(-lines // lines_per_tile)
    totals = sum(parts >> level for level in range(0, parts.bit_length(), log2(group) or 1))
    line_axes = padded(others, Axis(1, 0))
    constants = Constants(
        along,
        columns,
        lines,
        tuple(Divisor.of(axis.size) for axis in line_axes),
        line_axes,
        tuple(map(Divisor.of, grid)),
        Divisor.of(width),
        lines_per_tile,
        log2(apart),
        skip,
        totals,
    )
    buffers = Buffer(0, -skip * along.source * (n > 1)), Buffer(1), Buffer(2 if parts > 1 else 1)
    launch = Launch(kernel, math.prod(grid), buffers, constants)
    if parts == 1:
        return gpu_plan(task.device, "whole lines", [launch])
    scratch_bytes = TICKET_BYTES + 8 * words * apart * totals * grid[0] * grid[2]
    return gpu_plan(
        task.device, "look-back", [fill(Buffer(2), scratch_bytes), launch], scratch_bytes
    )
