"""Scans on the CPU: within vectors along a row, or a vector of columns at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit import spaced
from ferrum_numba.jit.bundles import Carried, each, spread
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value, constant, shuffle
from ferrum_numba.tensor.reductions.cpu import ELEMENTS_PER_CALL
from ferrum_numba.tensor.reductions.cpu_states import Running
from ferrum_numba.tensor.reductions.passes import Axis
from ferrum_numba.tensor.reductions.reducer import Reducer
from ferrum_numba.tensor.reductions.reducers import Recipe
from ferrum_numba.tensor.scan.problem import Scan, axes_of


class _Arguments(NamedTuple):
    """Each `_step` goes along the scanned axis, and each `_stride` to the next line."""

    source: Any
    source_step: Any
    source_stride: Any
    target: Any
    target_step: Any
    target_stride: Any
    length: Any
    skip: Any
    lines_left: Any
    tile: Any


@dataclass(frozen=True)
class _ScanKernel(Kernel):
    """With `dense`, a vector of the source is consecutive."""

    recipe: Recipe
    dense: bool
    Arguments = _Arguments

    @cached_property
    def reducer(self) -> Reducer:
        return self.recipe.reducer()

    @property
    def lanes(self) -> int:
        return vector_bytes() // max(4, *(field.itemsize for field in self.reducer.fields))

    @property
    def identity(self) -> Any:
        return spread(self.reducer.identity, self.lanes)

    def read(self, address: Value, stride: Value, count: Value) -> Any:
        apart = None if self.dense else stride
        return self.reducer.lift(spaced.read(address, apart, self.recipe.source, self.lanes, count))

    def write(self, address: Value, stride: Value, state: Any, count: Value) -> None:
        spaced.write(address, stride, self.recipe.result, self.reducer.finish(state, None), count)


@dataclass(frozen=True)
class AlongRows(_ScanKernel):
    def emit(self, given: _Arguments) -> None:
        for row in loop(0, minimum(given.lines_left, given.tile)):
            self._row(given, given.source + row * given.source_stride, row * given.target_stride)

    def _row(self, given: _Arguments, source: Value, offset: Value) -> None:
        lanes, step, target = self.lanes, given.target_step, given.target + offset
        when(given.skip > 0, lambda: self.write(target, step, self.identity, constant(1, "i8")))
        before = Carried(self.identity)
        for i in loop(0, given.length, lanes):
            count = minimum(given.length - i, lanes)
            state = self.read(source + i * given.source_step, given.source_step, count)
            state = self.reducer.combine(before.get(), self._within_vector(state))
            self.write(target + (i + given.skip) * step, step, state, count)
            before.set(each(lambda value: shuffle([lanes - 1] * lanes, value), state))

    def _within_vector(self, state: Any) -> Any:
        lanes = self.lanes
        for level in range(lanes.bit_length() - 1):
            picks = range(lanes - (1 << level), 2 * lanes - (1 << level))
            earlier = each(lambda a, b, p=picks: shuffle(p, a, b), self.identity, state)
            state = self.reducer.combine(earlier, state)
        return state


@dataclass(frozen=True)
class DownColumns(_ScanKernel):
    def emit(self, given: _Arguments) -> None:
        width, lanes = minimum(given.lines_left, given.tile), self.lanes
        running = Running(self.reducer, lanes)

        def start(column: Value) -> None:
            running.put(column, self.identity)
            when(given.skip > 0, lambda: write(0, column, self.identity))

        def write(row: Any, column: Value, state: Any) -> None:
            target = given.target + row * given.target_step + column * given.target_stride
            self.write(target, given.target_stride, state, width - column)

        for column in loop(0, width, lanes):
            start(column)
        for row in loop(0, given.length):
            for column in loop(0, width, lanes):
                source = given.source + row * given.source_step + column * given.source_stride
                item = self.read(source, given.source_stride, width - column)
                state = self.reducer.combine(running.get(column), item)
                running.put(column, state)
                write(row + given.skip, column, state)


def plan(task: Task[Scan]) -> Plan:
    recipe, skip = task.problem.recipe, int(task.problem.include_initial)
    along, columns, others = axes_of(task)
    threads = threads_for(task.result.nbytes)
    kernel: _ScanKernel
    if columns is None:
        inner, *others = others or [Axis(1, 0)]
        kernel = AlongRows(recipe, along.source == recipe.source.itemsize)
        tile = max(1, ELEMENTS_PER_CALL // along.size)
    else:
        inner, kernel = columns, DownColumns(recipe, columns.source == recipe.source.itemsize)
        shared_out = inner.size if others else max(-(-inner.size // threads), 256)
        tile = min(Running.capacity(kernel.reducer), shared_out + -shared_out % 16)
    counters = [Counter(-(-inner.size // tile)), *(Counter(axis.size) for axis in others)]
    indices = [Linear.of(counters[0]) * tile, *map(Linear.of, counters[1:])]
    source, target = (
        sum((i * axis[side] for i, axis in zip(indices, [inner, *others], strict=True)), base)
        for side, base in ((1, Linear.of(Slot(0))), (2, Linear.of(Slot(1))))
    )
    call = kernel(
        source, along.source, inner.source, target, along.target, inner.target,
        along.size - skip, skip, inner.size - indices[0], tile,
    )  # fmt: skip
    algorithm = "along rows" if columns is None else "down columns"
    return cpu_plan(algorithm, [[Stage(tuple(counters), (call,), threads)]], 2)
