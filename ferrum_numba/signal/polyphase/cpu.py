"""Planning on the CPU. A thread gathers a tile that stays in its cache, sums it and writes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Slot, Stage
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.signal.polyphase.arithmetic import Form, Line, lines_of
from ferrum_numba.signal.polyphase.cpu_kernels import (
    LAST_SUMS,
    SUMS,
    Direct,
    Method,
    Move,
    Piece,
    Run,
    Sum,
    called,
)
from ferrum_numba.signal.polyphase.problem import Filtering, Job, jobs_of
from ferrum_numba.signal.polyphase.terms import Cycle

_TILE_BYTES = 16 << 10  # within the first-level cache, and on the executor's stack
_WIDE_TILE_BYTES = 128 << 10  # with many columns, long runs of memory matter more
_MOST_TILE_BYTES = 16 << 20
_LONGEST_RUN_BYTES = 1024
_LEAST_ROWS = 3  # of a tile; with fewer, its lanes gain less than its tables cost
_MOST_WOVEN = 8  # numbers in a cycle
_TERMS_PER_THREAD, _TERMS_PER_CALL = 1 << 20, 1 << 14


def _starts(job: Job, walked: Sequence[tuple[Counter, Sequence[int]]]) -> list[Linear]:
    """Each array's address, as counters with a stride for each array move it."""
    return [
        sum((Linear.of(c) * strides[i] for c, strides in walked), Linear.of(Slot(slot)) + offset)
        for i, (slot, offset) in enumerate((*job.sources, *job.results))
    ]


def _stage(job: Job, counters: Sequence[Counter], calls: Sequence[Call]) -> Stage:
    terms = job.lines * job.outputs * len(job.steps) * (job.problem.rate.taps + SUMS)
    threads = threads_for(terms, _TERMS_PER_THREAD)
    return Stage(tuple(counters), tuple(calls), threads)


def _directly(job: Job) -> Stage:
    problem = job.problem
    assert problem.bank is not None
    count = ceil_div(_TERMS_PER_CALL, problem.rate.taps)
    along = Counter(ceil_div(job.outputs, count))
    walked = [(Counter(axis.size), axis.strides) for axis in job.others]
    run = Run(
        (*_starts(job, walked), 0, 0)[:4], (*job.steps, 0, 0)[:4], (*lines_of(job), Line())[:2],
        problem.rate, Linear.of(problem.bank.table(job.dtype)), Linear.of(along) * count, count,
        job.outputs,
    )  # fmt: skip
    return _stage(job, [*(c for c, _ in walked), along], [called(Direct(Form.of(job)), run)])


class _Tiles:
    """A tile has `cycles` of `width` lines, which are neighbours along `columns`."""

    def __init__(self, job: Job, cycle: Cycle) -> None:
        self.job, self.cycle = job, cycle
        size = job.dtype.itemsize
        self.lanes = vector_bytes() // size
        self.total = ceil_div(job.outputs, cycle.up)
        full, least = SUMS * self.lanes, max(1, 4 * cycle.halo)
        row_bytes = (cycle.sources * cycle.down + cycle.results * cycle.up) * size
        self.columns, self.others = job.columns()
        are_many = self.columns.size >= self.lanes
        if not job.has_columns and self.total >= (2 * full if are_many else LAST_SUMS * self.lanes):
            self.columns, self.others = Dimension(1, self.columns.strides), job.others
        affordable = _WIDE_TILE_BYTES // (row_bytes * min(least + cycle.halo, self.total))
        widest = max(full, min(_LONGEST_RUN_BYTES // size, affordable))
        if not job.has_columns and self.columns.size > 1:  # a tile has whole, short lines
            least = self.total
            widest = max(self.lanes, min(full, _TILE_BYTES // (row_bytes * least)))
        self.width = _even_share(self.columns.size, widest, self.lanes)
        wanted = _TILE_BYTES // (row_bytes * self.width) - cycle.halo
        filling = ceil_div(full, self.width)
        self.cycles = min(self.total, ceil_div(max(least, wanted - filling), filling) * filling)
        self.pitch = self._pitch(self.cycles * self.width, cycle.halo * self.width)
        self.sums_pitch = self._pitch(self.cycles * self.width, 0)
        self.planes_bytes = cycle.sources * cycle.down * self.pitch
        self.sums_bytes = cycle.results * cycle.up * self.sums_pitch

    def _pitch(self, rows: int, halo: int) -> int:
        """An odd number of cache lines, so that the planes fall in different sets."""
        rows += -rows % (LAST_SUMS * self.lanes) + halo
        return (ceil_div(rows * self.job.dtype.itemsize, CACHE_LINE) | 1) * CACHE_LINE

    @property
    def are_worthwhile(self) -> bool:
        cycle, rows = self.cycle, self.cycles * self.width
        fits = self.planes_bytes + self.sums_bytes <= _MOST_TILE_BYTES
        is_mostly_read = cycle.down <= 4 * cycle.up * cycle.rate.taps
        return fits and is_mostly_read and (rows >= _LEAST_ROWS or cycle.up <= self.lanes)

    def _move(self, operand: int, period: int) -> Move:
        job, lanes, width = self.job, self.lanes, self.width
        gathers = operand < len(job.sources)
        stored = job.stored if gathers else job.dtype
        has_dense_columns = self.columns.strides[operand] == stored.itemsize
        is_dense = job.steps[operand] == width * stored.itemsize and (
            width == 1 or (has_dense_columns and width == self.columns.size)
        )
        if is_dense and period * width <= _MOST_WOVEN and self.cycles >= lanes:
            return Move(stored, job.dtype, lanes, gathers, "woven", (period, width))
        method: Method = "cycles" if self.cycles > width else "columns"
        if is_dense and width == 1 and period >= lanes:
            method = "transposed"
        elif has_dense_columns and width >= lanes:
            method = "dense columns"
        elif job.steps[operand] == stored.itemsize and width >= lanes:
            method = "transposed lines"
        return Move(stored, job.dtype, lanes, gathers, method)

    def stage(self) -> Stage:
        job, cycle, width = self.job, self.cycle, self.width
        along = Counter(ceil_div(self.total, self.cycles))
        across = Counter(ceil_div(self.columns.size, width))
        batch = [(Counter(axis.size), axis.strides) for axis in self.others]
        starts = _starts(job, [(across, [width * s for s in self.columns.strides]), *batch])
        planes, sums = Buffer().holding(self.planes_bytes), Buffer().holding(self.sums_bytes)
        first = Linear.of(along) * self.cycles

        def moved(operand: int, period: int, **fields: Any) -> Call:
            piece = Piece(
                starts[operand], job.steps[operand], self.columns.strides[operand], period=period,
                width=width, columns=self.columns.size - Linear.of(across) * width, **fields,
            )  # fmt: skip
            return called(self._move(operand, period), piece)

        gathers = [
            moved(
                source, cycle.down, planes=planes + source * cycle.down * self.pitch,
                pitch=self.pitch, first=first * cycle.down + cycle.origin,
                count=(self.cycles - 1) * cycle.down + cycle.reach,
                stop=(self.total - 1) * cycle.down + cycle.reach + cycle.origin, line=line,
            )
            for source, line in enumerate(lines_of(job))
        ]  # fmt: skip
        places = Table(Cycle.places, (cycle, self.pitch, width * job.dtype.itemsize))
        weights = Table(Cycle.weights, (cycle, job.problem.bank, job.dtype))
        add = Sum(job.dtype, self.lanes, cycle.results)(
            planes, sums, self.sums_pitch, Linear.of(places), Linear.of(weights), cycle.up,
            cycle.terms, self.cycles * width, (self.total - first) * width,
        )  # fmt: skip
        writes = [
            moved(
                cycle.sources + result, cycle.up, planes=sums + result * cycle.up * self.sums_pitch,
                pitch=self.sums_pitch, first=first * cycle.up, count=self.cycles * cycle.up,
                stop=job.outputs, line=Line(job.outputs),
            )
            for result in range(cycle.results)
        ]  # fmt: skip
        return _stage(job, [across, along, *(c for c, _ in batch)], [*gathers, add, *writes])


def _even_share(size: int, most: int, multiple: int) -> int:
    if size <= most:
        return size
    return ceil_div(size, ceil_div(size, most) * multiple) * multiple


def plan(task: Task[Filtering]) -> Plan:
    jobs = jobs_of(task)
    cycle = Cycle(task.problem.rate, len(jobs[0].sources), len(jobs[0].results))
    tiles = [_Tiles(job, cycle) for job in jobs]
    if tiles[0].are_worthwhile:
        algorithm, stages = "polyphase tiles", [each.stage() for each in tiles]
    else:
        algorithm, stages = "polyphase, direct", [_directly(job) for job in jobs]
    return cpu_plan(algorithm, [stages], len(task.inputs) + len(task.results))
