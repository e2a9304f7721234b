"""Planning a scan on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.reductions.cuda import THREADS, log2, padded
from ferrum_numba.tensor.reductions.passes import Axis, element_alignment
from ferrum_numba.tensor.reductions.reducers import Recipe
from ferrum_numba.tensor.scan.problem import Scan, axes_of

TICKET_BYTES = 128  # the counter that numbers the tiles has a cache line to itself
_SECTOR_COLUMNS = 8
LINE_BYTES = 128
_ITEMS, _FEWEST_ITEMS = 17, 5
_L2_SHARES = 8  # on an H100, fetching 4 to 8 MiB ahead is best, and 16 MiB worse than none
_MOST_WORDS = 34  # for each thread, of the 48 KiB that a block's static shared memory may be
_CHAINS_PER_SM = 16  # with this many, blocks that walk them keep the card busy to the end


class Prefetch(NamedTuple):
    """Tile `i` asks for `share` bytes of the source, from `ahead + i * share` on, up to `end`."""

    ahead: Any = 0
    share: Any = 0
    end: Any = 0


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
    prefetch: Prefetch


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

    @property
    def resources(self) -> Resources:
        """A block is idle while it looks back, so more of them are worth fewer registers."""
        light = self.method == "look back" and self.recipe.reducer().words == 1
        return Resources(THREADS, blocks_per_sm=6 if light else 4, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.scan.cuda_kernel import build

        return build(self)


class Tiling(NamedTuple):
    """`counts` are those of the tiles across the columns, along the axis, and across the lines."""

    method: str
    items: int
    columns: int
    width: int
    lines_per_tile: int
    counts: tuple[int, int, int]


def _tile_columns(along: Axis, columns: Axis, lines: int, items: int) -> int:
    if abs(columns.source) > abs(along.source) or abs(columns.target) >= abs(along.target):
        count = _SECTOR_COLUMNS  # one side is transposed
    else:  # a tile's edges cost more when they cut cache lines
        count = 2 * WARP if along.target % LINE_BYTES else WARP
    while count > _SECTOR_COLUMNS and -columns.size % count > columns.size // 3:
        count //= 2
    threads_down = power_of_two(-(-along.size * lines // items))
    return min(max(count, THREADS // threads_down), power_of_two(columns.size))


def choose_tiling(along: Axis, columns: Axis, lines: int, words: int, limits: Limits) -> Tiling:
    few = along.size * lines <= _FEWEST_ITEMS and columns.size > THREADS
    items = min(_FEWEST_ITEMS if few else _ITEMS, _MOST_WORDS // words - 1 | 1)
    n, across = along.size, _tile_columns(along, columns, lines, items)
    group = THREADS // across
    parts = -(-n // (group * items))
    width = n if parts == 1 else -(-n // (parts * group)) * group
    lines_per_tile = min(lines, group * items // width) if parts == 1 else 1
    counts = -(-columns.size // across), parts, -(-lines // lines_per_tile)
    many = counts[0] * counts[2] >= _CHAINS_PER_SM * limits.sm_count
    method = "whole lines" if parts == 1 else "walk" if many else "look back"
    return Tiling(method, items, across, width, lines_per_tile, counts)


def _spacing(along: Axis, others: Sequence[Axis], tiling: Tiling, problem: Scan) -> str:
    end_to_end = along.size * along.source, along.size * along.target
    follow_on = len(others) == 1 and others[0][1:3] == end_to_end and not problem.include_initial
    if tiling.lines_per_tile > 1 and not follow_on:
        return "any"
    sizes = problem.recipe.source.itemsize, problem.recipe.result.itemsize
    return "dense" if along[1:3] == sizes else "even"


def _prefetch(x: Layout, blocks: int, limits: Limits) -> Prefetch:
    """One slow load holds up every later tile, and memory then idles unless it has this to do."""
    if not x.is_contiguous:
        return Prefetch()
    share = -(-x.nbytes // (blocks * LINE_BYTES)) * LINE_BYTES
    return Prefetch(limits.l2_bytes // _L2_SHARES, share, x.nbytes)


def plan(task: Task[Scan]) -> Plan:
    assert isinstance(task.device, Device)
    x, recipe, limits = task.inputs[0], task.problem.recipe, task.device.limits
    along, across, others = axes_of(task)
    columns, others = across or Axis(1, 0), others or [Axis(1, 0)]
    lines, words = math.prod(axis.size for axis in others), recipe.reducer().words
    tiling = choose_tiling(along, columns, lines, words, limits)
    kernel = ScanKernel(
        recipe,
        tiling.method,
        tiling.columns,
        tiling.items,
        _spacing(along, others, tiling, task.problem),
        (element_alignment(x), element_alignment(task.result)),
        lines >= 2**31 - THREADS * tiling.items,
    )
    looks_back, (column_tiles, parts, line_tiles) = tiling.method == "look back", tiling.counts
    grid = column_tiles, parts if looks_back else 1, line_tiles
    levels = range(0, parts.bit_length(), log2(THREADS // tiling.columns) or 1)
    line_axes, blocks = padded(others, Axis(1, 0)), math.prod(grid)
    constants = Constants(
        along,
        columns,
        lines,
        tuple(Divisor.of(axis.size) for axis in line_axes),
        line_axes,
        tuple(map(Divisor.of, grid)),
        Divisor.of(tiling.width),
        tiling.lines_per_tile,
        int(task.problem.include_initial),
        sum(parts >> level for level in levels),
        _prefetch(x, blocks, limits),
    )
    if not looks_back:
        launch = Launch(kernel, blocks, (Buffer(0), Buffer(1), Buffer(1)), constants)
        return gpu_plan(task.device, tiling.method, [launch])
    launch = Launch(kernel, blocks, (Buffer(0), Buffer(1), Buffer(2)), constants)
    totals = constants.totals_per_chain * column_tiles * line_tiles
    nbytes = TICKET_BYTES + 8 * words * tiling.columns * totals
    return gpu_plan(task.device, tiling.method, [fill(Buffer(2), nbytes), launch], nbytes)
