"""Planning a recursive filter on the CPU: lanes are lines if there are enough, else runs of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Loop, Stage
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.signal.recursive.cpu_kernels import Carry, Enter, Filter, Move, Settle, lanes_of
from ferrum_numba.signal.recursive.leaps import Leaps, leaps_for
from ferrum_numba.signal.recursive.problem import Recursion, Start, Walk

_BLOCK_BYTES = 8 << 10  # a quarter of the first cache, which also holds what it is filled from
_FEWEST_ROWS = 64
_WIDEST_ROW = 512  # bytes
_SAMPLES_PER_THREAD = 1 << 17  # filtering this many outlasts waking a thread
# The time of a row of a block, next to that of lines that are walked.
_LEAPING, _TOTAL_ONLY, _STRIDED = 1.4, 0.6, 0.5
_WORTH_DESIGNING = 2000  # rows

Index = Linear | int


class _Calls:
    """The calls on one thread's block, which has `width` lanes, for the lines at `places`."""

    def __init__(
        self, task: Task[Recursion], walk: Walk, width: int, indices: Sequence[Linear]
    ) -> None:
        self.task, self.walk, self.width = task, walk, width
        self.cascade, self.form = task.problem.cascade, task.problem.cascade.form
        self.row_bytes, self.rows = width * self.form.dtype.itemsize, _rows(task, width)
        self.block = Buffer().holding(self.rows * self.row_bytes)
        self.states = Buffer().holding(self.form.states * self.row_bytes)
        self.places = walk.places(indices, len(task.results))

    def move(
        self, side: int, start: Index, rows: Index, strides: Sequence[int], lanes: Index
    ) -> Call:
        """Gather from the source (0) or scatter to the target (1), from sample `start` on."""
        stored, step = (self.task.inputs[0], self.task.result)[side].dtype, self.walk.along[side]
        dense = {strides[side]: "lanes", abs(step): "rows"}.get(stored.itemsize, "")
        array = self.places[side] + start * step
        kernel = Move(stored, self.form.dtype, dense, bool(side))
        return kernel(array, step, strides[side], self.block, self.width, rows, self.rows, lanes)

    def filter(self, gather: Call, scatter: Call, block_bytes: int) -> Call:
        """Between two moves. The next block's source is `block_bytes` on."""
        source, *source_strides, _, _, rows, _, lanes = gather.arguments
        table = Linear.of(self.cascade.coefficient_table)
        return Filter(self.form)(
            self.block, self.states, self.width, table, rows, self.rows, lanes,
            source + block_bytes, *source_strides, *scatter.arguments[:3],
        )  # fmt: skip

    def _move_states(self, side: int, strides: Sequence[int], lanes: Index) -> Loop:
        section, (_, order, dtype, _) = Counter(self.form.sections), self.form
        array = self.places[side] + Linear.of(section) * self.walk.sections[side]
        states = self.states + Linear.of(section) * (order * self.row_bytes)
        if side == 2 and self.task.problem.start is Start.REST:
            array = Linear.of(Table(np.zeros, (1, dtype)))
        kernel, step = Move(dtype, dtype, "", side == 3), self.walk.along[side]
        call = kernel(array, step, strides[side], states, self.width, order, order, lanes)
        return Loop(section, (call,))

    def begin(self, strides: Sequence[int], lanes: Index) -> list[Any]:
        if self.task.problem.start is not Start.STEADY:
            return [self._move_states(2, strides, lanes)]
        table = Linear.of(self.cascade.steady_table)
        settle = Settle(self.form)(self.block, self.states, self.width, table, 1, 1, lanes)
        return [self.move(0, 0, 1, strides, lanes), settle]

    def end(self, strides: Sequence[int], lanes: Index) -> list[Any]:
        return [self._move_states(3, strides, lanes)] if self.task.other_results else []


def _rows(task: Task[Recursion], width: int) -> int:
    rows = _BLOCK_BYTES // (width * task.result.dtype.itemsize)
    return max(rows, _FEWEST_ROWS) if width == lanes_of(task.problem.cascade.form) else rows


def _across_lines(task: Task[Recursion], walk: Walk, threads: int) -> list[Stage]:
    inner, *others = walk.lines
    width = lanes = lanes_of(task.problem.cascade.form)
    if any(abs(inner.strides[side]) < abs(walk.along[side]) for side in (0, 1)):
        shared_out = inner.size if others else -(-inner.size // threads)
        width = max(
            lanes, min(shared_out + -shared_out % lanes, _WIDEST_ROW // task.result.dtype.itemsize)
        )
    counters = [Counter(-(-inner.size // width)), *(Counter(line.size) for line in others)]
    indices = [Linear.of(counters[0]) * width, *map(Linear.of, counters[1:])]
    calls = _Calls(task, walk, width, indices)
    turn = Counter(-(-walk.length // calls.rows))
    start, count = Linear.of(turn) * calls.rows, inner.size - indices[0]
    gather, scatter = (
        calls.move(side, start, walk.length - start, inner.strides, count) for side in (0, 1)
    )
    blocks = Loop(
        turn, (gather, calls.filter(gather, scatter, calls.rows * walk.along.source), scatter)
    )
    body = *calls.begin(inner.strides, count), blocks, *calls.end(inner.strides, count)
    return [Stage(tuple(counters), body, threads)]


def _along_time(task: Task[Recursion], walk: Walk, threads: int, leaps: Leaps) -> list[Stage]:
    """Threads that share a line take spans of it, whose totals an earlier stage finds."""
    form = task.problem.cascade.form
    lanes, lines = lanes_of(form), walk.line_count
    run = _rows(task, lanes)
    runs, rest = divmod(walk.length, run)
    blocks = per_span = -(-runs // lanes)
    if lines < threads:
        per_span = 1 << max(0, (blocks * lines // (2 * threads)).bit_length() - 1)
    spans = -(-blocks // per_span)
    pitch = form.states * form.dtype.itemsize + CACHE_LINE
    totals = Buffer(shared=True).holding(lines * (spans - 1) * pitch)
    into, out_of, weights, powers, residues = map(Linear.of, leaps)
    level = (per_span * lanes - 1).bit_length() * form.table_bytes(len(form.coupling))
    apart = [step * run for step in walk.along[:2]] + [0, 0]

    def stage(filters: bool) -> Stage:
        span, turn = Counter(spans if filters else spans - 1), Counter(per_span)
        counters = [Counter(line.size) for line in walk.lines]
        calls, index = _Calls(task, walk, lanes, [*map(Linear.of, counters)]), Linear.of(span)
        own, size = totals if spans > 1 else Linear(), (spans - 1) * pitch
        for counter in counters:
            own, size = own + Linear.of(counter) * size, size * counter.count
        carried = Buffer().holding(pitch) if filters else own + index * pitch
        enter = Enter(form)(
            calls.states, carried, into, powers + level, residues + level, own, pitch,
            1 - index, index if filters else 0,
        )  # fmt: skip

        def block(start: Index, rows: int, count: Index) -> tuple[Call, ...]:
            whole = rows if rows == run else 0
            carry = Carry(form)(
                calls.states, carried, out_of, powers, residues, calls.block, weights, whole, count
            )
            gather, scatter = (calls.move(side, start, rows, apart, count) for side in (0, 1))
            filtering = calls.filter(gather, scatter, lanes * apart[0]), scatter
            return gather, carry, *(filtering if filters else ())

        first = (index * per_span + Linear.of(turn)) * lanes
        body = [*calls.begin(apart, 1), enter, Loop(turn, block(first * run, run, runs - first))]
        if filters:
            is_last = index + (2 - spans)  # as a count of lanes
            body += [*block(runs * run, rest, is_last), *calls.end(apart, is_last)]
        return Stage((span, *counters), tuple(body), threads)

    return [stage(False), stage(True)] if spans > 1 else [stage(True)]


def _rows_saved_by_leaping(task: Task[Recursion], walk: Walk, threads: int) -> float:
    lanes, lines = lanes_of(task.problem.cascade.form), walk.line_count
    run, inner = _rows(task, lanes), walk.lines[0].size
    groups = -(-inner // lanes) * (lines // inner)
    runs, rest = divmod(walk.length, run)
    row = _LEAPING + _TOTAL_ONLY * (lines < threads)
    row += _STRIDED * (abs(walk.along.source) != task.inputs[0].dtype.itemsize)
    turns = lines / threads if lines < threads else -(-lines // threads)
    return -(-groups // threads) * walk.length - turns * (-(-runs // lanes) * run * row + rest)


def plan(task: Task[Recursion]) -> Plan:
    walk, cascade = Walk.of(task), task.problem.cascade
    lanes = lanes_of(cascade.form)
    if walk.lines[0].size < lanes:
        by_size: list[Dimension] = sorted(walk.lines, key=lambda line: -min(line.size, lanes))
        walk = walk._replace(lines=tuple(by_size))
    threads = threads_for(task.result.size, _SAMPLES_PER_THREAD)
    worth_it = _rows_saved_by_leaping(task, walk, threads) > _WORTH_DESIGNING
    slots = 2 + len(task.results)
    if worth_it and (leaps := leaps_for(cascade, _rows(task, lanes), walk.length)):
        return cpu_plan("runs of a line", [_along_time(task, walk, threads, leaps)], slots)
    return cpu_plan("whole lines", [_across_lines(task, walk, threads)], slots)
