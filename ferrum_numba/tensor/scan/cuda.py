"""Planning a scan on a GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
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
_ITEMS, _FEWEST_ITEMS = 17, 5
_MOST_WORDS = 34  # for each thread, of the 48 KiB that a block's static shared memory may be
_CHAINS_PER_SM = 16  # with this many, blocks that walk them keep the card busy to the end


class Constants(NamedTuple):
    """A tile has its columns of `lines_per_tile` lines, and `width` elements of each.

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
    skip: Any
    totals_per_chain: Any


@dataclass(frozen=True)
class ScanKernel:
    """`method` is "whole lines" for tiles that hold them. A longer line is a chain of tiles, which
    one block can "walk", or which "look back" for their prefixes.

    `spacing` is "dense" or "even" if a column's elements in a tile are so, or else "any".
    """

    recipe: Recipe
    method: str
    columns: int
    items: int  # for each thread; odd, so that runs of them start in different banks
    spacing: str
    alignments: tuple[int, int]
    wide: bool  # whether counting the lines takes 64 bits
    pause: int = 100  # nanoseconds between two looks at a total that is not there yet

    @property
    def resources(self) -> Resources:
        """A block is idle while it looks back, so more of them are worth fewer registers."""
        light = self.spacing != "any" and self.items * self.recipe.reducer().words <= _ITEMS
        return Resources(THREADS, blocks_per_sm=6 if light else 4)

    def build(self) -> Any:
        from ferrum_numba.tensor.scan.cuda_kernel import build

        return build(self)


def items_for(words: int, elements: int, columns: int) -> int:
    """`elements` is how many each column has."""
    if elements <= _FEWEST_ITEMS and columns > THREADS:
        return _FEWEST_ITEMS
    return min(_ITEMS, _MOST_WORDS // words - 1 | 1)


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
    words = recipe.reducer().words
    items = items_for(words, n * lines, columns.size)
    apart = tile_columns(along, columns, lines, items)
    group = THREADS // apart
    parts = -(-n // (group * items))
    width = n if parts == 1 else -(-n // (parts * group)) * group
    lines_per_tile = min(lines, group * items // width) if parts == 1 else 1
    follow_on = not skip and len(others) == 1 and others[0][1:3] == (n * along[1], n * along[2])
    spacing = "even" if lines_per_tile == 1 or follow_on else "any"
    if spacing == "even" and along[1:3] == (recipe.source.itemsize, recipe.result.itemsize):
        spacing = "dense"
    tiles = -(-columns.size // apart), -(-lines // lines_per_tile)
    assert isinstance(task.device, Device)
    many = math.prod(tiles) >= _CHAINS_PER_SM * task.device.limits.sm_count
    method = "whole lines" if parts == 1 else "walk" if many else "look back"
    kernel = ScanKernel(
        recipe,
        method,
        apart,
        items,
        spacing,
        (element_alignment(task.inputs[0]), element_alignment(task.result)),
        lines >= 2**31 - THREADS * items,
    )
    grid = tiles[0], parts if method == "look back" else 1, tiles[1]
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
        skip,
        totals,
    )
    source = Buffer(0, -skip * along.source * (n > 1))
    if method != "look back":
        launch = Launch(kernel, math.prod(grid), (source, Buffer(1), Buffer(1)), constants)
        return gpu_plan(task.device, method, [launch])
    launch = Launch(kernel, math.prod(grid), (source, Buffer(1), Buffer(2)), constants)
    scratch_bytes = TICKET_BYTES + 8 * words * apart * totals * math.prod(tiles)
    return gpu_plan(task.device, method, [fill(Buffer(2), scratch_bytes), launch], scratch_bytes)
