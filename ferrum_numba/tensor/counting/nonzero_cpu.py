"""Counting and locating nonzero elements on the CPU, from the bits of vector comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.counting.nonzero import TILE, Search
from ferrum_numba.tensor.reductions.reducer import is_nonzero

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
    bit_places: Any = 0


def _bit_places() -> np.ndarray[Any, Any]:
    """For each byte, the places of its set bits, and then the others."""
    is_clear = ~np.arange(256)[:, None] >> np.arange(8) & 1
    return np.argsort(is_clear, kind="stable").astype(np.uint8)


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
            items = spaced.read(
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
        positions, found = stack_memory(8 * (TILE + 8)), Carried(constant(0, np.int64))

        def append(start: Value, word: Value) -> None:
            """Each byte writes eight positions, and keeps as many as it has bits."""
            for shift in range(0, _WORD, 8):
                byte = word >> shift & 0xFF
                places = load(given.bit_places + 8 * byte.view(np.int64), np.uint8, 8)
                store(positions + 8 * found.get(), places.astype(np.int64) + (start + shift))
                found.set(found.get() + simd.count_bits(byte))

        for start in loop(given.first, minimum(given.first + TILE, given.count), _WORD):
            word = self.bits(given, start)
            when(word != 0, partial(append, start, word))
        count = minimum(found.get(), last - first)  # another thread may be changing the array
        target = given.target + first * given.element_stride
        for axis in loop(1, given.rank):
            size = load(given.sizes + 8 * (given.rank - axis), np.int64)
            column = target + (given.rank - axis) * given.coordinate_stride
            self._split_off(positions, count, size, column, given.element_stride)
        for i in loop(0, count, 8):
            step, eight = given.element_stride, load(positions + 8 * i, np.int64, 8)
            spaced.write(target + i * step, step, eight.dtype, eight, count - i)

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
        target, rank, places = (
            Linear.of(Slot(2)),
            len(problem.sizes),
            Linear.of(Table(_bit_places, ())),
        )
        call = LocateInTile(x.dtype)(*tile, target, *strides, sizes, rank, places)
    stage = Stage((tiles,), (call,), threads_for(x.nbytes + task.result.nbytes))
    return cpu_plan("bit masks", [[stage]], len(task.inputs) + 1)
