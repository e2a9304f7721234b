"""Counting and locating nonzero elements on the CPU, from the bits of vector comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.counting.nonzero import TILE, Search
from ferrum_numba.tensor.reductions import vectors
from ferrum_numba.tensor.reductions.cpu import threads_for
from ferrum_numba.tensor.reductions.reducers import is_nonzero

_WORD = 64


class _Arguments(NamedTuple):
    """`starts` is where this tile's count goes, or where its first and last ranks are."""

    source: Any
    first: Any
    count: Any
    starts: Any
    target: Any = 0
    element_stride: Any = 0
    coordinate_stride: Any = 0
    sizes: Any = 0
    rank: Any = 0


@dataclass(frozen=True)
class _Tile(Kernel):
    dtype: DType
    Arguments = _Arguments

    def bits(self, given: _Arguments, start: Value) -> Value:
        """Which of the 64 elements from `start` on exist and are nonzero."""
        size = self.dtype.itemsize
        lanes, word = max(2, vector_bytes() // size), constant(0, np.uint64)
        left = minimum(given.count - start, _WORD)
        for k in range(0, _WORD, lanes):
            items = vectors.read(
                given.source + (start + k) * size, None, self.dtype, lanes, left - k
            )
            word |= simd.lane_bits(is_nonzero(items)) << k
        return word


@dataclass(frozen=True)
class CountTile(_Tile):
    def emit(self, given: _Arguments) -> None:
        total = Carried(constant(0, np.int64))
        for start in loop(given.first, minimum(given.first + TILE, given.count), _WORD):
            total.set(total.get() + simd.count_bits(self.bits(given, start)))
        store(given.starts, total.get())


@dataclass(frozen=True)
class LocateInTile(_Tile):
    def emit(self, given: _Arguments) -> None:
        first, last = (load(given.starts + 8 * i, np.int64) for i in range(2))
        when(first < last, lambda: self._write(given, first, last))

    def _write(self, given: _Arguments, first: Value, last: Value) -> None:
        positions, found = stack_memory(8 * TILE), Carried(constant(0, np.int64))
        for start in loop(given.first, minimum(given.first + TILE, given.count), _WORD):
            word = Carried(self.bits(given, start))
            before, after = found.get(), found.get() + simd.count_bits(word.get())
            for i in loop(before, after):
                bits = word.get()
                store(positions + 8 * i, start + simd.count_bits(bits - 1 & ~bits))
                word.set(bits & bits - 1)
            found.set(after)
        count = minimum(found.get(), last - first)  # another thread may be changing the array
        target = given.target + first * given.element_stride
        for axis in loop(1, given.rank):
            size = load(given.sizes + 8 * (given.rank - axis), np.int64)
            column = target + (given.rank - axis) * given.coordinate_stride
            self._split_off(positions, count, size, column, given.element_stride)
        for i in loop(0, count):
            store(target + i * given.element_stride, load(positions + 8 * i, np.int64))

    @staticmethod
    def _split_off(positions: Value, count: Value, size: Value, target: Value, step: Value) -> None:
        """Write the positions modulo `size`, and keep their quotients, which seldom change."""
        row = Carried(constant(0, np.int64))
        for i in loop(0, count):
            position = load(positions + 8 * i, np.int64)

            def next_row(position: Value = position) -> None:
                row.set((position.view(np.uint64) // size.view(np.uint64)).view(np.int64))

            when(position - row.get() * size >= size, next_row)
            store(target + i * step, position - row.get() * size)
            store(positions + 8 * i, row.get())


def plan(task: Task[Search]) -> Plan:
    x, problem = task.inputs[0], task.problem
    tiles = Counter(-(-x.size // TILE))
    tile = (
        Linear.of(Slot(0)),
        Linear.of(tiles) * TILE,
        x.size,
        Linear.of(Slot(1)) + Linear.of(tiles) * 8,
    )
    if len(task.inputs) == 1:
        call = CountTile(x.dtype)(*tile)
    else:
        strides = task.result.strides[:: 1 if problem.by_element else -1]
        sizes = Linear.of(Table(np.array, (problem.sizes, np.int64)))
        call = LocateInTile(x.dtype)(*tile, Linear.of(Slot(2)), *strides, sizes, len(problem.sizes))
    stage = Stage((tiles,), (call,), threads_for(x.nbytes + task.result.nbytes))
    return cpu_plan("bit masks", [[stage]], len(task.inputs) + 1)
