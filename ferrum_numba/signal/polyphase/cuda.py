"""Planning on a GPU. A block holds a tile in shared memory, and a thread sums a patch of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, WARP, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.signal.polyphase.arithmetic import Form, Line, lines_of
from ferrum_numba.signal.polyphase.problem import Filtering, Job, jobs_of
from ferrum_numba.signal.polyphase.terms import Cycle, ceil_div
from ferrum_numba.tensor.reductions.passes import element_alignment, nearest_first

WEIGHTS = 8  # of a term: its phases times its results
UNROLLED = 4  # terms, whose places are one 16-byte load
THREADS = 128  # of the kernels that have no tile
_REGISTERS = 128
_BANK_BYTES, _SECTOR_BYTES = 128, 32
_LEAST_FILLING = 0.9  # the share of a cycle's groups that real phases take
_LEAST_WARP_TAPS = 64  # from here on, a warp shares the terms of a direct sum
_LEAST_AXES = 3  # of a grid, so that most shapes share a kernel
_OFFERED = 6  # tiles for the autotuner
# For the ranking, in an SM's clock cycles. These are estimates from the H100's published rates.
_BYTES_PER_CYCLE, _WEIGHT_CYCLES, _BLOCK_LATENCY = 13, 6, 2000


class Grid(NamedTuple):
    """The digits of a block's or a thread's number, and how each moves some quantities."""

    sizes: tuple[Divisor, ...]
    strides: tuple[tuple[Any, ...], ...]

    @staticmethod
    def of(axes: Sequence[Dimension]) -> Grid:
        unit = Dimension(1, (0,) * len(axes[0].strides))
        axes = [*axes, *[unit] * (_LEAST_AXES - len(axes))]
        strides = zip(*(axis.strides for axis in axes), strict=True)
        return Grid(tuple(Divisor.of(axis.size) for axis in axes), tuple(strides))


class Lines(NamedTuple):
    """The grid moves each array, and then the first output (or cycle) and the first column."""

    grid: Grid
    steps: tuple[Any, ...]
    lines: tuple[Line, ...]
    outputs: Any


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


class Tiling(NamedTuple):
    """Widths and `bands`, the warps' patches that cover the rows, are powers of two."""

    sources: Planes
    sums: Planes
    origin: Any
    stop: Any
    columns: Any
    column_steps: tuple[Any, ...]
    width_bits: Any
    band_bits: Any
    part_bits: Any
    groups: Any
    terms: Any
    places: Any
    weights: Any


@dataclass(frozen=True)
class Access:
    """The alignments of the sources' numbers and of the results'."""

    form: Form
    reads: int
    writes: int


@dataclass(frozen=True)
class TileKernel:
    """A thread sums `rows` rows of a group of phases."""

    access: Access
    rows: int
    threads: int
    copies_async: bool
    shared_bytes: int = field(repr=False)

    @property
    def resources(self) -> Resources:
        blocks = REGISTERS_PER_SM // (_REGISTERS * self.threads)
        return Resources(self.threads, self.shared_bytes, blocks)

    def build(self) -> Any:
        from ferrum_numba.signal.polyphase.cuda_kernels import build_tiles

        return build_tiles(self)


@dataclass(frozen=True)
class DirectKernel:
    """`lanes` threads share an output."""

    access: Access
    lanes: int
    resources = Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.signal.polyphase.cuda_kernels import build_direct

        return build_direct(self)


@dataclass(frozen=True)
class PickKernel:
    dtype: DType
    resources = Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.signal.polyphase.cuda_kernels import build_pick

        return build_pick(self)


@dataclass(frozen=True)
class _Tile:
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

    def is_across(self, operand: int) -> bool:
        columns, _ = self.job.columns()
        return nearest_first(columns.strides[operand]) < abs(self.job.steps[operand])

    def _pitch(self, operand: int, period: int, cycles: int) -> int:
        """The one with which a warp's moves meet the fewest bank conflicts."""
        size = self.job.dtype.itemsize
        banks, run = _BANK_BYTES // size, self.threads // self.width
        thread = np.arange(self.threads)
        position, column = divmod(thread, self.width if self.is_across(operand) else run)
        if not self.is_across(operand):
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
        numbers = start, pitch, period, planes * pitch, count, self.is_across(operand), step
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
        job, (columns, others) = self.job, self.job.columns()
        tiles = ceil_div(job.outputs, self.cycles * self.cycle.up)
        along = Dimension(tiles, (*[0] * len(job.steps), self.cycles, 0))
        strides = (*(self.width * stride for stride in columns.strides), 0, self.width)
        across = Dimension(ceil_div(columns.size, self.width), strides)
        rest = [Dimension(axis.size, (*axis.strides, 0, 0)) for axis in others]
        return [*((across, along) if job.has_columns else (along, across)), *rest]

    def cost(self, limits: Limits) -> float:
        """Shared memory and the first-level cache share one pipe, which sets the pace of a sum."""
        cycle, size, (reads, writes) = self.cycle, self.job.dtype.itemsize, self.counts
        moved = self.width * (cycle.sources * reads + cycle.results * writes * self.parts)
        patch = cycle.terms * (self.rows + _WEIGHT_CYCLES) * size / 4
        busy = self.patches * patch + moved * size / 64
        nbytes = self.width * (cycle.sources * reads + cycle.results * writes) * size
        run = min(WARP, self.width if self.job.has_columns else self.threads // self.width)
        memory = nbytes / _BYTES_PER_CYCLE * (1 + _SECTOR_BYTES / 2 / (run * size))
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


def _tiles(job: Job, limits: Limits) -> Iterator[_Tile]:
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
            tile = _Tile(job, cycle, *shape, parts)
            is_needed = tile.bands * parts == 1 or tile.patches <= 8
            if is_needed and tile.most_bytes <= limits.shared_per_block:
                yield tile


class _Launches:
    def __init__(self, task: Task[Filtering], job: Job) -> None:
        self.job, self.bank = job, task.problem.bank
        self.scratch_slot = len(task.inputs) + len(task.results)
        self.taps = Buffer(len(task.inputs) - 1)  # unused if they came from the host
        self.buffers = tuple(Buffer(*part) for part in (*job.sources, *job.results))
        sides = (task.inputs[: job.sources[-1].slot + 1], job.stored), (task.results, job.dtype)
        reads, writes = (min(d.itemsize, *map(element_alignment, xs)) for xs, d in sides)
        self.access = Access(Form.of(job), reads, writes)

    def _lines(self, axes: Sequence[Dimension]) -> Lines:
        return Lines(Grid.of(axes), self.job.steps, lines_of(self.job), self.job.outputs)

    def direct(self) -> list[Launch]:
        job = self.job
        lanes = WARP if job.problem.rate.taps >= _LEAST_WARP_TAPS and not job.has_columns else 1
        axes = [Dimension(axis.size, (*axis.strides, 0, 0)) for axis in job.others]
        axes.insert(job.has_columns, Dimension(job.outputs, (*[0] * len(job.steps), 1, 0)))
        total = job.lines * job.outputs
        bank = 0 if self.bank is None else self.bank.table(job.dtype)
        blocks, kernel = ceil_div(total * lanes, THREADS), DirectKernel(self.access, lanes)
        constants = self._lines(axes), job.problem.rate, bank, total
        return [Launch(kernel, blocks, (*self.buffers, self.taps), constants, True)]

    def tiled(self, tile: _Tile, architecture: int) -> tuple[list[Launch], int]:
        """And the bytes of scratch, in which taps that are on the device become weights."""
        job, cycle, size = self.job, tile.cycle, self.job.dtype.itemsize
        weights: Any = Table(Cycle.weights, (cycle, self.bank, job.dtype))
        launches, place, count = [], self.taps, 0
        if self.bank is None:
            weights, place = 0, Buffer(self.scratch_slot)
            count = cycle.groups * cycle.parts * cycle.terms * WEIGHTS
            picks = Table(Cycle.picks, (cycle,)), count
            launches = [
                Launch(PickKernel(job.dtype), ceil_div(count, THREADS), (self.taps, place), picks)
            ]
        columns, axes = job.columns()[0], tile.axes()
        stop = (ceil_div(job.outputs, cycle.up) - 1) * cycle.down + cycle.reach + cycle.origin
        bits = (np.int32(n.bit_length() - 1) for n in (tile.width, tile.bands, tile.parts))
        places = Table(Cycle.places, (cycle, int(tile.planes[0].pitch), tile.width * size))
        tiling = Tiling._make((
            *tile.planes, cycle.origin, stop, columns.size, columns.strides, *bits,
            np.int32(cycle.groups), np.int32(cycle.terms), places, weights,
        ))  # fmt: skip
        copies = architecture >= 80 and job.stored == job.dtype and self.access.reads == size
        kernel = TileKernel(self.access, tile.rows, tile.threads, copies, tile.shared_bytes)
        blocks, constants = math.prod(axis.size for axis in axes), (self._lines(axes), tiling)
        launches.append(Launch(kernel, blocks, (*self.buffers, place), constants, True))
        return launches, count * size


def _chosen(job: Job, limits: Limits) -> _Tile | None:
    ranked = sorted(_tiles(job, limits), key=lambda tile: tile.cost(limits))
    if not ranked:
        return None
    sizes = job.outputs.bit_length(), job.lines.bit_length(), job.has_columns
    key = f"{Form.of(job)} {job.problem.rate} {sizes}"
    return tuning.choose("polyphase", key, ranked[:_OFFERED], limits.name)


def plan(task: Task[Filtering]) -> Plan:
    assert isinstance(task.device, Device)
    limits, launches, scratch_bytes = task.device.limits, [], 0
    for job in jobs_of(task):
        tile, making = _chosen(job, limits), _Launches(task, job)
        own, scratch_bytes = (
            making.tiled(tile, limits.architecture) if tile else (making.direct(), 0)
        )
        launches += own
    algorithm = "polyphase tiles" if tile else "polyphase, direct"
    return gpu_plan(task.device, algorithm, launches, scratch_bytes)
