"""Choosing the CPU's steps for `sort`, `argsort` and `top_k`.

Where vectors can be partitioned, a row is sorted by quicksort. Elsewhere it is cut into pieces that
are merged from blocks within a core's cache. With many rows each thread takes whole ones; with few,
the threads sort pieces of each and share their merges.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Loop, Slot, Stage
from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.integers import ceil_div, power_of_two
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.loader import host_cpu
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.sorting.cpu import kernels
from ferrum_numba.tensor.sorting.cpu.buffers import Merge, Quicksort
from ferrum_numba.tensor.sorting.keys import Keys, Order, Ranks
from ferrum_numba.tensor.sorting.problems import (
    ARGSORT,
    INDEX,
    SORT,
    Sorting,
    has_little_scratch,
    within_scratch_limit,
)
from ferrum_numba.tensor.views import moveaxis

_PIECE_BYTES = 128 << 10  # two fit any second-level cache
_ELEMENTS_PER_THREAD = 1 << 15  # sorting this many outlasts waking a thread
_ROWS_PER_THREAD = 4  # with fewer, whole rows would not share out evenly
_WORTH_TRANSPOSING = 1 << 18  # elements, from which a copy goes by tiles
_LINES_IN_A_SET = 8  # a row this short stays in the cache, whatever its stride
_BLOCK_VECTORS, _MERGED_VECTORS = 16, 4
_METHODS = {
    kernels.BestOfGroups: "best of groups",
    kernels.SortBlocks: "network",
    kernels.ShortRows: "network",
    Quicksort: "quicksort",
    Merge: "merge",
}


class _Row(NamedTuple):
    address: Linear
    stride: int
    length: int


class _Groups(NamedTuple):
    chosen: Linear
    kept: int
    group_bits: int


class _Schedule:
    """For one of several `turns`, among which the outermost axis of the batch is shared out."""

    def __init__(self, task: Task[Sorting], turn: int, turns: int) -> None:
        problem, layouts = task.problem, (*task.inputs, *task.results)
        source, axis = layouts[0], problem.axis
        self.order = Order.of(source.dtype, problem.descending)
        self.position_bytes = 0
        if problem.gives_indices:
            self.position_bytes = (
                8 if source.dtype.itemsize == 8 or source.shape[axis] >= 2**32 else 4
            )
        self.keys = Keys.of(source.dtype, max(2, self.position_bytes))
        ranks = Ranks(self.keys, self.position_bytes)
        self.words = ranks.words if self.position_bytes else (self.keys.word,)
        half_a_row = max(2, power_of_two(source.shape[axis]) // 2)  # a network needs two vectors
        self.lanes = min(vector_bytes() // self.words[0].itemsize, half_a_row)
        self.piece = _PIECE_BYTES // sum(word.itemsize for word in self.words)
        self.can_partition = self.words[0].itemsize >= 4 and "avx2" in host_cpu()[1]

        batch = merge_dimensions(
            Dimension(source.shape[i], tuple(layout.strides[i] for layout in layouts))
            for i in problem.batch_axes[::-1]
        )
        *inner, outer = batch or [Dimension(1, (0,) * len(layouts))]
        first, stop = (outer.size * at // turns for at in (turn, turn + 1))
        batch = (*inner, Dimension(stop - first, outer.strides))
        self.counters = tuple(Counter(dimension.size) for dimension in batch)
        self.rows = []
        for slot, layout in enumerate(layouts):
            steps = {c: d.strides[slot] for c, d in zip(self.counters, batch, strict=True)}
            address = Linear(first * outer.strides[slot], dict([(Slot(slot), 1), *steps.items()]))
            self.rows.append(_Row(address, layout.strides[axis], layout.shape[axis]))
        self.threads = threads_for(source.size, _ELEMENTS_PER_THREAD)
        few = self.row_count < _ROWS_PER_THREAD * self.threads
        self.cooperates = few and self.threads > 1 and source.shape[axis] > self.piece
        self.steps: list[Loop] = []
        self.sides = [Buffer(self.cooperates) for _ in range(2)]  # that every sort merges between

    def reserve(self, nbytes: int, buffer: Buffer | None = None) -> Linear:
        """Memory for each row that is being worked on."""
        nbytes += -nbytes % 64
        offset = Linear()
        for counter in self.counters if self.cooperates else ():
            offset, nbytes = offset + Linear.of(counter) * nbytes, nbytes * counter.count
        return (buffer or Buffer(self.cooperates)).holding(nbytes) + offset

    def in_parts(self, total: int, each: int, calls: Callable[[Linear, int], list[Call]]) -> None:
        part = Counter(ceil_div(total, each))
        start = Linear.of(part) * each if part.count > 1 else Linear()
        self.steps.append(Loop(part, tuple(calls(start, each))))

    def stages(self) -> list[Stage]:
        if self.cooperates:
            return [
                Stage((part, *self.counters), body, min(self.threads, part.count * self.row_count))
                for part, body in self.steps
            ]
        body = [e for step in self.steps for e in ([step] if step.counter.count > 1 else step.body)]
        return [Stage(self.counters, tuple(body), min(self.threads, self.row_count))]

    @property
    def row_count(self) -> int:
        return math.prod(counter.count for counter in self.counters)

    def _reading(self, x: _Row) -> tuple[Keys, int, int, bool]:
        return self.keys, self.position_bytes, self.lanes, x.stride == self.keys.size

    def _blocks(self, x: _Row, count: int, grouped: bool = False) -> kernels.SortBlocks:
        most = _BLOCK_VECTORS // len(self.words)
        vectors = min(power_of_two(ceil_div(count, self.lanes)), most)
        return kernels.SortBlocks(*self._reading(x), max(vectors, 2), grouped)

    def _unpacking(self, result: _Row) -> kernels.Unpack:
        size = INDEX.itemsize if self.position_bytes else self.keys.size
        return kernels.Unpack(self.keys, self.position_bytes, self.lanes, result.stride == size)

    def _restoring(self, x: _Row) -> kernels.RestoreBits | None:
        needed = self.keys.floating and not self.position_bytes
        return kernels.RestoreBits(*self._reading(x)) if needed else None

    def _sort_short_rows(self, x: _Row, result: _Row) -> None:
        """The kernel takes over the innermost loop, since a call costs as much as such a row."""
        inner, *outer = self.counters
        kernel = kernels.ShortRows(
            self._blocks(x, x.length), self._unpacking(result), self._restoring(x)
        )
        steps = [row.address.factors[inner] for row in (x, result)]
        source, target = (
            row.address + Linear.of(inner) * -step
            for row, step in zip((x, result), steps, strict=True)
        )
        each = ceil_div(self.piece, x.length)
        part = Counter(ceil_div(inner.count, each))
        self.counters = part, *outer
        step = kernel(
            source, *x[1:], *self.order, target, result.stride, inner.count, *steps,
            Linear.of(part) * each, each,
        )  # fmt: skip
        self.in_parts(1, 1, lambda *_: [step])

    def _sort(self, x: _Row, result: _Row, groups: _Groups | None = None) -> Linear:
        """Write the first values or indices to `result`, and give the sorted items' address."""
        count = groups.kept << groups.group_bits if groups else x.length
        first, quick = self._blocks(x, count, groups is not None), None
        merge, piece, run = Merge(first.items, _MERGED_VECTORS), self.piece, first.block
        if self.can_partition and count > first.block:
            quick, first = Quicksort(first.items, first.vectors), replace(first, vectors=1)
            pieces = 2 * self.threads if self.cooperates else 1
            piece = run = power_of_two(max(count // pieces, piece))
        total = ceil_div(count, first.block) * first.block
        plane = (total + (quick or merge).vectors * self.lanes) * self.words[0].itemsize
        runs = [run << level for level in range(((total - 1) // run).bit_length())]
        sides = self.sides[: 2 if runs or quick else 1]
        buffers = [self.reserve(plane * len(self.words), side) for side in sides]

        def merge_runs(level: int, start: Linear, each: int) -> list[Call]:
            source, target = buffers[level % 2], buffers[1 - level % 2]
            return [merge(source, target, plane, total, runs[level], start, each)]

        def sort_piece(start: Linear, each: int) -> list[Call]:
            calls = [first(*x, *self.order, buffers[0], plane, total, start, each, *(groups or ()))]
            if quick:
                calls.append(quick(*buffers, plane, Linear.of(quick.partings), total, start, each))
            return calls + [call for i in range(in_piece) for call in merge_runs(i, start, each)]

        in_piece = sum(run < piece for run in runs)
        self.in_parts(total, piece, sort_piece)
        for level in range(in_piece, len(runs)):
            self.in_parts(total, self.piece, partial(merge_runs, level))
        items, unpack = buffers[len(runs) % 2], self._unpacking(result)
        self.in_parts(
            result.length,
            self.piece,
            lambda *part: [unpack(items, plane, *self.order, *result, *part)],
        )
        return items

    def sort(self, x: _Row, result: _Row) -> None:
        if x.length <= self._blocks(x, x.length).block:
            return self._sort_short_rows(x, result)
        items = self._sort(x, result)
        if restore := self._restoring(x):
            self.in_parts(1, 1, lambda *_: [restore(*x, *self.order, items, *result[:2])])

    def choose_groups(self, x: _Row, kept: int) -> _Groups | None:
        """The first k of a row lie in the k groups whose best come first. This size sorts least."""
        size = max(self.lanes, power_of_two(math.isqrt(x.length // kept)))
        if 2 * kept * size > x.length:
            return None
        bits, count = size.bit_length() - 1, ceil_div(x.length, size)
        best = _Row(self.reserve(count * self.keys.size), self.keys.size, count)
        keys, _, _, dense = self._reading(x)
        kernel = kernels.BestOfGroups(keys, 0, min(size, vector_bytes() // keys.word_bytes), dense)
        self.in_parts(
            count,
            ceil_div(self.piece, size),
            lambda *part: [kernel(*x, *self.order, best.address, bits, *part)],
        )
        chosen = _Row(self.reserve(kept * INDEX.itemsize), INDEX.itemsize, kept)
        self._sort(best, chosen)
        return _Groups(chosen.address, kept, bits)

    def select(self, x: _Row, values: _Row, indices: _Row) -> None:
        self._sort(x, indices, self.choose_groups(x, values.length))
        take = kernels.TakeValues(self.keys.stored)
        self.in_parts(
            values.length, self.piece, lambda *part: [take(*x[:2], *indices[:2], *values, *part)]
        )


def _stages(task: Task[Sorting], turn: int, turns: int) -> list[Stage]:
    schedule = _Schedule(task, turn, turns)
    if not schedule.row_count:
        return []
    x, first, *others = schedule.rows
    if others:
        schedule.select(x, first, *others)
    else:
        schedule.sort(x, first)
    return schedule.stages()


def _plan_in(task: Task[Sorting], turns: int) -> Plan:
    phases = [stages for turn in range(turns) if (stages := _stages(task, turn, turns))]
    used = {type(call.kernel) for stage in phases[0] for call in stage.calls()}
    algorithm = ", ".join(name for kernel, name in _METHODS.items() if kernel in used)
    return cpu_plan(algorithm, phases, 1 + len(task.results))


def _is_across(x: Layout, axis: int) -> bool:
    """Whether each element of a row lies in another cache line, which other rows share."""
    return abs(x.strides[axis]) >= CACHE_LINE and x.dtype.itemsize in map(abs, x.strides)


def _in_dense_rows(problem: Sorting, x: Placeholder, out: Placeholder) -> None:
    def dense(array: Placeholder) -> Placeholder:
        if not _is_across(array._layout, axis):
            return array
        return moveaxis(x.temporary(moveaxis(array, axis, -1).shape, array.dtype), -1, axis)

    axis = problem.axis
    rows, result = dense(x), dense(out)
    if rows is not x:
        call(COPY, (), x, rows)
    call(SORT if problem.gives_values else ARGSORT, (axis, problem.descending), rows, result)
    if result is not out:
        call(COPY, (), result, out)


def plan(task: Task[Sorting]) -> Plan:
    axis, x = task.problem.axis, task.inputs[0]
    is_large = x.size >= _WORTH_TRANSPOSING and x.shape[axis] > _LINES_IN_A_SET
    if is_large and not task.other_results and any(_is_across(y, axis) for y in (x, task.result)):
        transposing = plan_steps(task, partial(_in_dense_rows, task.problem))
        if has_little_scratch(task, transposing):
            return transposing
    return within_scratch_limit(task, partial(_plan_in, task))
