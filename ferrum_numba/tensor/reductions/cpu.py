"""Reductions on the CPU: vectors lie along the reduced axis, or across neighbouring outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage, float_bits
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried, choose, leaves, repeating, shaped_like, spread
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.cpu_states import Running
from ferrum_numba.tensor.reductions.extremes import PlaceOfExtreme
from ferrum_numba.tensor.reductions.passes import LONGEST_CHAIN, Pass, States, plan_passes, planes
from ferrum_numba.tensor.reductions.problem import Reduction
from ferrum_numba.tensor.reductions.reducer import Chunk, Reducer
from ferrum_numba.tensor.reductions.reducers import Recipe

ELEMENTS_PER_CALL = 1 << 14
_FEW_COLUMNS = 4  # would leave most lanes idle, so each is walked on its own
_EXACT_CHAINS = 16  # where nothing rounds, parts are only for the threads, and can be longer
_WORTH_SEARCHING = 4  # chunks
_SHORT_ROW = 32  # up to here, gathering across rows beats combining the lanes of each


def lanes_for(reducer: Reducer) -> int:
    """A register of what the reducer computes in, unless its state would then fill too many."""
    widest = max(field.itemsize for field in reducer.fields)
    return vector_bytes() // max(real_dtype(reducer.working).itemsize, widest // 4)


class _Arguments(NamedTuple):
    """Each `_step` goes along the reduced axis, and each `_stride` to the next output."""

    source: Any
    source_pitch: Any
    first: Any
    source_step: Any
    source_stride: Any
    target: Any
    target_pitch: Any
    place: Any
    target_stride: Any
    position: Any
    position_step: Any
    position_stride: Any
    length_left: Any
    span: Any
    outputs_left: Any
    tile: Any
    divisor: Any


@dataclass(frozen=True)
class _ReduceKernel(Kernel):
    """One part of the axis for a tile of outputs. With `dense`, a vector is consecutive."""

    recipe: Recipe
    reads_states: bool
    writes_states: bool
    dense: bool
    loads: int  # vectors in a chunk
    Arguments = _Arguments

    @cached_property
    def reducer(self) -> Reducer:
        return self.recipe.reducer()

    @property
    def lanes(self) -> int:
        return lanes_for(self.reducer)

    def read(self, given: _Arguments, offset: Value, stride: Value, count: Any) -> Any:
        if not self.reads_states:
            apart = None if self.dense else stride
            return spaced.read(given.source + offset, apart, self.recipe.source, self.lanes, count)
        fields = self.reducer.fields
        values = [
            spaced.read(start + offset * field.itemsize, None, field, self.lanes, count)
            for start, field in zip(
                planes(given.source, given.source_pitch, fields), fields, strict=False
            )
        ]
        return shaped_like(self.reducer.identity, values)

    def state_of(self, chunk: Chunk) -> Any:
        if self.reads_states:
            return self.reducer.merge(chunk.items, chunk.valid)
        return spread(self.reducer.gather(chunk), self.lanes)

    def write(self, given: _Arguments, output: Value, state: Any, count: Value | None) -> None:
        """Vectors for `count` outputs, or scalars for one."""

        def put(address: Value, stride: Value, dtype: Any, number: Any) -> None:
            if count is None:
                simd.store_elements(address, dtype, number)
            else:
                spaced.write(address, stride, dtype, number, count)

        place, stride = given.place + output * given.target_stride, given.target_stride
        if self.writes_states:
            starts = planes(given.target, given.target_pitch, self.reducer.fields)
            for start, value in zip(starts, leaves(state), strict=False):
                size = value.dtype.itemsize
                put(start + place * size, stride * size, value.dtype, value)
            return
        divisor = given.divisor.view(np.float64).astype(self.reducer.divisor_dtype)
        result, dtype = self.reducer.finish(state, divisor), self.recipe.result
        for i, number in enumerate(result if isinstance(result, tuple) else [result]):
            put(given.target + place + i * dtype.itemsize, stride, dtype, number)


@dataclass(frozen=True)
class AlongRows(_ReduceKernel):
    def emit(self, given: _Arguments) -> None:
        length = minimum(given.length_left, given.span)
        for row in loop(0, minimum(given.outputs_left, given.tile)):
            self.write(given, row, self._of_all_lanes(self._row(given, row, length)), None)

    def _row(self, given: _Arguments, row: Value, length: Value) -> Any:
        reducer, whole = self.reducer, length & -self.loads * self.lanes
        state = Carried(spread(reducer.identity, self.lanes))

        def add(start: Value, left: Value | None = None) -> Any:
            state.set(
                reducer.combine(state.get(), self.state_of(self._chunk(given, row, start, left)))
            )
            return state.get()

        if isinstance(reducer, PlaceOfExtreme) and not self.reads_states:
            chunk, search = self.loads * self.lanes, partial(self._best_chunk, reducer, given, row)
            is_long = whole > _WORTH_SEARCHING * chunk
            first = branch(is_long, lambda: search(whole), lambda: constant(0, np.int64))
            for start in loop(first, where(is_long, first + chunk, whole), chunk):
                add(start)
        else:
            self._until_settled(whole, add)
        when(whole < length, lambda: add(whole, length - whole))
        return state.get()

    def _until_settled(self, stop: Value, add: Callable[[Value], Any]) -> None:
        start = Carried(constant(0, np.int64))
        with repeating() as stop_if:
            stop_if(start.get() >= stop)
            settled = self.reducer.settled(add(start.get()))
            if isinstance(settled, Value):
                stop_if(simd.any_lane(settled))
            start.set(start.get() + self.loads * self.lanes)

    def _best_chunk(
        self, reducer: PlaceOfExtreme, given: _Arguments, row: Value, stop: Value
    ) -> Value:
        """Where the first chunk that holds the extreme starts: cheaper than placing each item."""
        best = Carried(spread((reducer.worst, constant(0, np.int32)), self.lanes))

        def add(start: Value) -> Any:
            value = reducer.unplaced.gather(self._chunk(given, row, start, None))
            better = reducer.beats(value, best.get()[0])
            best.set(choose(better, (value, start.astype(np.int32)), best.get()))
            return best.get()

        self._until_settled(stop, add)
        return self._of_all_lanes(best.get())[1].astype(np.int64)

    def _chunk(self, given: _Arguments, row: Value, start: Value, left: Value | None) -> Chunk:
        lanes, first = self.lanes, given.first + row * given.source_stride
        step = given.source_step
        if self.dense:
            step = 1 if self.reads_states else self.recipe.source.itemsize
        items, valid = [], []
        for k in range(0, self.loads * lanes, lanes):
            count = None if left is None else left - k
            items.append(self.read(given, first + (start + k) * step, step, count))
            valid.append(count is None or simd.first_lanes(count, lanes))

        def position(number: Value) -> Value:
            index = number * lanes + simd.constants(range(lanes), np.int32) + start.astype("i4")
            base = given.position + row * given.position_stride
            return base + index.astype(np.int64) * given.position_step

        return Chunk(items, valid, position)

    def _of_all_lanes(self, state: Any) -> Any:
        return simd.folded(state, self.reducer.combine)


@dataclass(frozen=True)
class DownColumns(_ReduceKernel):
    """A few rows at a time are read from end to end of the tile, as the prefetcher likes."""

    def emit(self, given: _Arguments) -> None:
        length, width = (
            minimum(given.length_left, given.span),
            minimum(given.outputs_left, given.tile),
        )
        running = Running(self.reducer, self.lanes)
        for row in loop(0, where(length > 0, length, 1), self.loads):
            for column in loop(0, width, self.lanes):
                self._take(given, running, row, length - row, column, width - column)

    def _take(
        self,
        given: _Arguments,
        running: Running,
        row: Value,
        rows_left: Value,
        column: Value,
        count: Value,
    ) -> None:
        lanes, reducer = self.lanes, self.reducer
        first = given.first + column * given.source_stride + row * given.source_step

        def position(number: Value) -> Value:
            base = given.position + (column + simd.lane_numbers(lanes)) * given.position_stride
            return base + (row + number.astype(np.int64)) * given.position_step

        state = Carried(spread(reducer.identity, lanes))

        def take(whole: bool, count: Value | None) -> None:
            """A row that does not exist is read from the first one instead, and not counted."""
            valid = [whole or k < rows_left for k in range(self.loads)]
            offsets = [where(v, first + k * given.source_step, first) for k, v in enumerate(valid)]
            items = [self.read(given, offset, given.source_stride, count) for offset in offsets]
            state.set(self.state_of(Chunk(items, valid, position)))

        def whole_vector() -> None:
            is_whole = self.dense and rows_left >= self.loads
            branch(is_whole, lambda: take(True, None), lambda: take(False, None))

        count_read = where(rows_left > 0, count, 0)
        branch(count_read >= lanes, whole_vector, lambda: take(False, count_read))
        when(row > 0, lambda: state.set(reducer.combine(running.get(column), state.get())))
        branch(
            rows_left > self.loads,
            lambda: running.put(column, state.get()),
            lambda: self.write(given, column, state.get(), count),
        )


def _kernel(step: Pass, recipe: Recipe) -> _ReduceKernel:
    inner, n, unit = step.kept[0], step.along.size, 1 if step.reads else recipe.source.itemsize
    if step.reads:
        across = step.outputs > 1
    elif n <= _SHORT_ROW and n < inner.size:
        across = True
    else:
        across = step.across and step.along.source != unit and inner.size > _FEW_COLUMNS
    dense = step.reads is not None or (inner if across else step.along).source == unit
    loads = 4 if step.reads or not dense or (across and n <= 4) else 8
    kind = DownColumns if across else AlongRows
    return kind(recipe, step.reads is not None, step.writes is not None, dense, loads)


def _span(step: Pass, recipe: Recipe) -> int:
    kernel = _kernel(step, recipe)
    chunk = kernel.loads * (kernel.lanes if isinstance(kernel, AlongRows) else 1)
    exact = not kernel.reducer.rounds or kernel.reducer.working.kind in "biu"
    return chunk * LONGEST_CHAIN * (_EXACT_CHAINS if exact and not step.across else 1)


def _stage(step: Pass, task: Task[Reduction]) -> Stage:
    kernel, along, (inner, *outer) = _kernel(step, task.problem.recipe), step.along, step.kept
    if isinstance(kernel, DownColumns):
        tile = Running.capacity(kernel.reducer)
    else:
        tile = 1 if step.parts > 1 else max(1, ELEMENTS_PER_CALL // max(along.size, 1))
    parts, tiles = Counter(step.parts), Counter(-(-inner.size // tile))
    others = [Counter(axis.size) for axis in outer]
    start, output = Linear.of(parts) * step.span, Linear.of(tiles) * tile
    walked = [(output, inner), *zip(map(Linear.of, others), outer, strict=True)]
    first, place, position = (
        sum((index * axis[field] for index, axis in walked), Linear()) for field in (1, 2, 3)
    )
    scratch = Linear.of(Slot(2))
    call = kernel(
        source=scratch + step.reads.offset if step.reads else Linear.of(Slot(0)) + step.offset,
        source_pitch=(step.reads or States()).pitch,
        first=first + start * along.source,
        source_step=along.source,
        source_stride=inner.source,
        target=scratch + step.writes.offset if step.writes else Linear.of(Slot(1)),
        target_pitch=(step.writes or States()).pitch,
        place=place + Linear.of(parts) * along.target,
        target_stride=inner.target,
        position=position + start * along.position,
        position_step=along.position,
        position_stride=inner.position,
        length_left=along.size - start,
        span=step.span,
        outputs_left=inner.size - output,
        tile=tile,
        divisor=float_bits(task.problem.divisor),
    )
    counters = (tiles, parts) if step.across else (parts, tiles)
    threads = threads_for(step.outputs * along.size * task.problem.recipe.source.itemsize)
    return Stage((*counters, *others), (call,), threads)


def plan(task: Task[Reduction]) -> Plan:
    passes, scratch_bytes = plan_passes(task, lambda step: _span(step, task.problem.recipe))
    stages = [_stage(step, task) for step in passes]
    across = isinstance(next(stages[0].calls()).kernel, DownColumns)
    return cpu_plan("down columns" if across else "along rows", [stages], 2, scratch_bytes)
