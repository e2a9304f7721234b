"""The tiles that a block may hold: how each lies in shared memory, and which is likely quickest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, SECTOR, WARP, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import Dimension
from ferrum_numba.signal.polyphase.arithmetic import Form
from ferrum_numba.signal.polyphase.problem import Job
from ferrum_numba.signal.polyphase.terms import Cycle
from ferrum_numba.tensor.reductions.passes import nearest_first

WEIGHTS = 8  # of a term: its phases times its results
UNROLLED = 4  # terms, whose places are one 16-byte load
_BANK_BYTES = 128
_LEAST_FILLING = 0.9  # the share of a cycle's groups that real phases take
_OFFERED = 6  # tiles for the autotuner
# For the ranking, in an SM's clock cycles. These are estimates from the H100's published rates.
_BYTES_PER_CYCLE, _WEIGHT_CYCLES, _BLOCK_LATENCY = 13, 6, 2000


class Planes(NamedTuple):
    """Where a tile's sources or sums lie, each `apart` from the last, and `count` to a line.

    Position `i` is at `i * step + (i * magic >> 32) * jump`: the second term takes it from the
    last plane back to the first. With `across`, neighbouring threads move neighbouring columns.
    """

    start: Any
    pitch: Any
    period: Any
    apart: Any
    count: Any
    across: Any
    step: Any
    jump: Any
    magic: Any


def grid_axes(job: Job, cycle: Cycle, cycles: int, width: int) -> list[Dimension]:
    """For tiles of so many cycles and columns."""
    columns, others = job.columns()
    along = Dimension(ceil_div(job.outputs, cycles * cycle.up), (*[0] * len(job.steps), cycles, 0))
    strides = (*(width * stride for stride in columns.strides), 0, width)
    across = Dimension(ceil_div(columns.size, width), strides)
    rest = [Dimension(axis.size, (*axis.strides, 0, 0)) for axis in others]
    return [*((across, along) if job.has_columns else (along, across)), *rest]


def is_across(job: Job, operand: int) -> bool:
    """Whether its nearest elements belong to different lines."""
    return nearest_first(job.columns()[0].strides[operand]) < abs(job.steps[operand])


@dataclass(frozen=True)
class Tile:
    job: Job = field(repr=False)
    cycle: Cycle = field(repr=False)
    width: int
    rows: int
    bands: int
    parts: int

    @property
    def cycles(self) -> int:
        return self.bands * self.rows * WARP // self.width

    @property
    def patches(self) -> int:
        return self.bands * self.parts * self.cycle.groups

    @property
    def threads(self) -> int:
        return WARP * (4 if self.patches <= 4 else 8)

    @property
    def counts(self) -> tuple[int, int]:
        """The elements of a line that it reads, and that it writes."""
        cycle = self.cycle
        return (self.cycles - 1) * cycle.down + cycle.reach, self.cycles * cycle.up

    def _pitch(self, operand: int, period: int, cycles: int) -> int:
        """The one with which a warp's moves meet the fewest bank conflicts."""
        size = self.job.dtype.itemsize
        banks, run = _BANK_BYTES // size, self.threads // self.width
        thread = np.arange(self.threads)
        position, column = divmod(thread, self.width if is_across(self.job, operand) else run)
        if not is_across(self.job, operand):
            position, column = column, position
        pitches = cycles * self.width + np.arange(banks)
        places = position % period * pitches[:, None] + position // period * self.width + column
        hits = places.reshape(banks, -1, banks, 1) % banks == np.arange(banks)
        return int(pitches[hits.sum(2).max(2).sum(1).argmin()]) * size

    @property
    def _planes(self) -> tuple[int, int]:
        cycle = self.cycle
        return cycle.sources * cycle.down, self.parts * cycle.groups * WEIGHTS

    @property
    def most_bytes(self) -> int:
        """With any padding."""
        row_bytes, (sources, sums) = self.width * self.job.dtype.itemsize, self._planes
        rows = sources * (self.cycles + self.cycle.halo) + sums * self.cycles
        return rows * row_bytes + (sources + sums) * _BANK_BYTES

    def _laid_out(self, start: int, operand: int, period: int, planes: int, count: int) -> Planes:
        pitch = self._pitch(operand, period, ceil_div(count, period))
        row_bytes = self.width * self.job.dtype.itemsize
        step = pitch if period > 1 else row_bytes
        numbers = start, pitch, period, planes * pitch, count, is_across(self.job, operand), step
        magic = np.uint32(ceil_div(1 << 32, period) if period > 1 else 0)
        return Planes._make((*map(np.int32, (*numbers, row_bytes - period * step)), magic))

    @cached_property
    def planes(self) -> tuple[Planes, Planes]:
        cycle, (reads, writes) = self.cycle, self.counts
        sources = self._laid_out(0, 0, cycle.down, cycle.down, reads)
        start, phases = cycle.sources * int(sources.apart), cycle.groups * cycle.together
        return sources, self._laid_out(start, cycle.sources, cycle.up, phases, writes)

    @property
    def shared_bytes(self) -> int:
        sums = self.planes[1]
        return int(sums.start) + self._planes[1] * int(sums.pitch)

    def axes(self) -> list[Dimension]:
        return grid_axes(self.job, self.cycle, self.cycles, self.width)

    def cost(self, limits: Limits) -> float:
        """Shared memory and the first-level cache share one pipe, which sets the pace of a sum."""
        cycle, size, (reads, writes) = self.cycle, self.job.dtype.itemsize, self.counts
        moved = self.width * (cycle.sources * reads + cycle.results * writes * self.parts)
        patch = cycle.terms * (self.rows + _WEIGHT_CYCLES) * size / 4
        busy = self.patches * patch + moved * size / 64
        nbytes = self.width * (cycle.sources * reads + cycle.results * writes) * size
        run = min(WARP, self.width if self.job.has_columns else self.threads // self.width)
        memory = nbytes / _BYTES_PER_CYCLE * (1 + SECTOR / 2 / (run * size))
        alone = _BLOCK_LATENCY + memory / 2 + 10 * moved / self.threads
        alone += max(busy, 4 * ceil_div(self.patches * WARP, self.threads) * patch)
        most = min(limits.threads_per_sm, REGISTERS_PER_SM // (32 + 16 * self.rows)) // self.threads
        resident = max(1, min(most, limits.shared_per_sm // (self.most_bytes + 1024)))
        turns = ceil_div(math.prod(axis.size for axis in self.axes()), limits.sm_count)
        throughput = turns * math.hypot(busy, memory)
        return math.hypot(throughput, ceil_div(turns, resident) * alone)


def _widths(job: Job, cycle: Cycle) -> list[int]:
    """Columns fill a line of the cache if they can. Short lines share a tile."""
    most = min(WARP, 1 << (job.columns()[0].size - 1).bit_length())
    if job.has_columns:
        return [most, *([most // 4] if most == WARP else [])]
    is_long = job.outputs >= 32 * WARP * cycle.up
    return [1] if is_long else [width for width in (1, 2, 4, 8, 16, 32) if width <= most]


def _tiles(job: Job, limits: Limits) -> Iterator[Tile]:
    together = WEIGHTS // len(job.results)
    base = Cycle(job.problem.rate, len(job.sources), len(job.results), 1, together, 1, UNROLLED)
    if max(base.up, base.reach, base.down) * job.dtype.itemsize > limits.shared_per_block:
        return
    repeated = (replace(base, repeats=repeats) for repeats in itertools.count(1))
    whole = next(each for each in repeated if each.up >= _LEAST_FILLING * each.groups * together)
    rows = (4, 2, 1) if job.dtype.itemsize == 4 else (2, 1)
    for parts in (1, 2, 4, 8):
        cycle = replace(whole, parts=parts)
        for shape in itertools.product(_widths(job, cycle), rows, (1, 2, 4)):
            tile = Tile(job, cycle, *shape, parts)
            is_needed = tile.bands * parts == 1 or tile.patches <= 8
            if is_needed and tile.most_bytes <= limits.shared_per_block:
                yield tile


def best_tile(job: Job, limits: Limits) -> Tile | None:
    ranked = sorted(_tiles(job, limits), key=lambda tile: tile.cost(limits))
    if not ranked:
        return None
    sizes = job.outputs.bit_length(), job.lines.bit_length(), job.has_columns
    key = f"{Form.of(job)} {job.problem.rate} {sizes}"
    return tuning.choose("polyphase", key, ranked[:_OFFERED], limits.name)
