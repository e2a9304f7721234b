"""Planning on a GPU. A block holds a tile in shared memory, and a thread sums a patch of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, WARP, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.signal.polyphase.arithmetic import Form, Line, lines_of
from ferrum_numba.signal.polyphase.cuda_tiles import (
    WEIGHTS,
    Planes,
    Tile,
    best_tile,
    grid_axes,
    is_across,
)
from ferrum_numba.signal.polyphase.problem import Filtering, Job, jobs_of
from ferrum_numba.signal.polyphase.terms import Cycle
from ferrum_numba.tensor.reductions.passes import element_alignment

THREADS = 128  # of the kernels that have no choice of tile
_REGISTERS = 128
_LEAST_WARP_TAPS = 64  # from here on, a warp shares the terms of a direct sum
_MOST_WARPS = 1 << 32  # that a grid is sure to hold
_LEAST_AXES = 3  # of a grid, so that most shapes share a kernel
_WORTH_COMPILING = 1 << 20  # results, from which a short cycle gets a kernel of its own
_MOST_WEIGHTS, _MOST_PRODUCTS, _CHUNK_BYTES = 256, 2048, 256  # for a thread that sums cycles
_CYCLE_REGISTERS = 80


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


class Cycles(NamedTuple):
    """`weights` are for each tap, source, phase and result."""

    origin: Any
    stop: Any
    columns: Any
    column_steps: tuple[Any, ...]
    weights: tuple[Any, ...]


@dataclass(frozen=True)
class CycleKernel:
    """A thread sums a chunk of so many `cycles`. Each phase has `taps` from one of the `starts`.

    A block has `width` columns. `steps` are those along the lines, if these have no gaps.
    """

    access: Access
    starts: tuple[int, ...]
    down: int
    taps: int
    cycles: int
    width: int
    steps: tuple[int, ...]
    follows: bool

    @property
    def chunks(self) -> int:
        return THREADS // self.width

    @property
    def shares(self) -> tuple[int, int]:
        """A chunk's elements of a source, and of a result."""
        return self.cycles * self.down, self.cycles * len(self.starts)

    @property
    def reads(self) -> int:
        return self.chunks * self.shares[0] - self.down + self.starts[-1] + self.taps

    def padding(self, share: int) -> int:
        """Chunks that are an odd distance apart start in different banks."""
        return int(share % 2 == 0 and self.width < WARP)

    @property
    def apart(self) -> tuple[int, ...]:
        """The bytes of shared memory for each source, and for each result."""
        counts = self.reads, self.chunks * self.shares[1]
        pairs, size = zip(counts, self.shares, strict=True), self.access.form.dtype.itemsize
        return tuple((n + n // k * self.padding(k)) * self.width * size for n, k in pairs)

    @property
    def resources(self) -> Resources:
        form = self.access.form
        nbytes = max(form.sources * self.apart[0], form.results * self.apart[1])
        blocks = REGISTERS_PER_SM // (_CYCLE_REGISTERS * THREADS)
        return Resources(THREADS, nbytes, blocks, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.signal.polyphase.cuda_cycles import build

        return build(self)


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
        total, is_long = job.lines * job.outputs, job.problem.rate.taps >= _LEAST_WARP_TAPS
        lanes = WARP if is_long and not job.has_columns and total < _MOST_WARPS else 1
        axes = [Dimension(axis.size, (*axis.strides, 0, 0)) for axis in job.others]
        axes.insert(job.has_columns, Dimension(job.outputs, (*[0] * len(job.steps), 1, 0)))
        bank = 0 if self.bank is None else self.bank.table(job.dtype)
        blocks, kernel = ceil_div(total * lanes, THREADS), DirectKernel(self.access, lanes)
        constants = self._lines(axes), job.problem.rate, bank, total
        return [Launch(kernel, blocks, (*self.buffers, self.taps), constants, True)]

    def _cycle_kernel(self, cycle: Cycle, limits: Limits) -> CycleKernel | None:
        job, size = self.job, self.job.dtype.itemsize
        weights = cycle.up * cycle.rate.taps * cycle.sources * cycle.results
        nbytes = (cycle.sources * cycle.down + cycle.results * cycle.up) * size
        is_alike = all(is_across(job, i) == job.has_columns for i in range(len(job.steps)))
        if weights > _MOST_WEIGHTS or nbytes > _CHUNK_BYTES or not is_alike:
            return None
        cycles = 1 << min(_CHUNK_BYTES // nbytes, _MOST_PRODUCTS // weights).bit_length() - 1
        width = min(WARP, 1 << (job.columns()[0].size - 1).bit_length()) if job.has_columns else 1
        steps = job.steps if max(job.steps) <= width * size and min(job.steps) > 0 else ()
        follows = limits.architecture >= 90
        kernel = CycleKernel(
            self.access, cycle.starts, cycle.down, cycle.rate.taps, cycles, width, steps, follows
        )
        is_long = 2 * job.outputs >= kernel.chunks * kernel.shares[1]
        fits = kernel.resources.shared_bytes <= limits.shared_per_block
        return kernel if is_long and fits else None

    def unrolled(self, limits: Limits) -> Launch | None:
        job, (columns, _) = self.job, self.job.columns()
        if self.bank is None or job.lines * job.outputs < _WORTH_COMPILING:
            return None
        cycle = Cycle(job.problem.rate, len(job.sources), len(job.results))
        if not (kernel := self._cycle_kernel(cycle, limits)):
            return None
        weights = tuple(cycle.weights(self.bank, job.dtype).swapaxes(0, 1).ravel())
        own = Cycles(cycle.origin, cycle.stop(job.outputs), columns.size, columns.strides, weights)
        axes = grid_axes(job, cycle, kernel.chunks * kernel.cycles, kernel.width)
        blocks = math.prod(axis.size for axis in axes)
        return Launch(kernel, blocks, self.buffers, (self._lines(axes), own), True)

    def tiled(self, tile: Tile, architecture: int) -> tuple[list[Launch], int]:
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
        bits = (np.int32(n.bit_length() - 1) for n in (tile.width, tile.bands, tile.parts))
        places = Table(Cycle.places, (cycle, int(tile.planes[0].pitch), tile.width * size))
        tiling = Tiling._make((
            *tile.planes, cycle.origin, cycle.stop(job.outputs), columns.size, columns.strides,
            *bits, np.int32(cycle.groups), np.int32(cycle.terms), places, weights,
        ))  # fmt: skip
        copies = architecture >= 80 and job.stored == job.dtype and self.access.reads == size
        kernel = TileKernel(self.access, tile.rows, tile.threads, copies, tile.shared_bytes)
        blocks, constants = math.prod(axis.size for axis in axes), (self._lines(axes), tiling)
        launches.append(Launch(kernel, blocks, (*self.buffers, place), constants, True))
        return launches, count * size


def plan(task: Task[Filtering]) -> Plan:
    assert isinstance(task.device, Device)
    limits, launches, scratch_bytes = task.device.limits, [], 0
    for job in jobs_of(task):
        making = _Launches(task, job)
        if launch := making.unrolled(limits):
            algorithm, own = "polyphase cycles", [launch]
        elif tile := best_tile(job, limits):
            algorithm = "polyphase tiles"
            own, scratch_bytes = making.tiled(tile, limits.architecture)
        else:
            algorithm, own = "polyphase, direct", making.direct()
        launches += own
    return gpu_plan(task.device, algorithm, launches, scratch_bytes)
