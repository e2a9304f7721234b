"""The kernels that take each token by itself: rotating it, and storing it in a paged cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Counter, Linear, Slot, Stage
from ferrum_numba.backends.cpu.records import RecordKernel
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import NOTHING_TO_DO, Plan, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.attention.cache import Update, matrices_of_update
from ferrum_numba.dnn.attention.rotary import Rotation
from ferrum_numba.dnn.attention.turning import turn
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, shuffle

_TOKENS_AT_ONCE = 16  # whose sines and cosines serve every head


class _Turns(NamedTuple):
    """`tokens` are those that are left."""

    tokens: Any
    heads: Any
    width: Any
    pairs: Any
    table: Any
    factors: Any


@dataclass(frozen=True)
class _Rows(RecordKernel):
    dtype: DType
    dense: bool
    index_dtypes: tuple[DType, ...]
    lanes: int

    def read(self, x: Place, row: Value, column: Value, stop: Value) -> Value:
        step = None if self.dense else x.across
        return spaced.read(row + column * x.across, step, self.dtype, self.lanes, stop - column)

    def write(self, row: Value, column: Value, stop: Value, numbers: Value) -> None:
        simd.store_run(row + column * self.dtype.itemsize, self.dtype, numbers, stop - column)


@dataclass(frozen=True)
class RotatingKernel(_Rows):
    interleaved: bool
    records = _Turns, Place, Place, Place

    def run(self, *records: Any) -> None:
        (given, x, positions, out), real, lanes = records, computed_as(self.dtype), self.lanes
        tokens, nbytes = minimum(given.tokens, _TOKENS_AT_ONCE), lanes * real.itemsize

        def kept(token: Value, pair: Value) -> Value:
            return given.factors + (token * (given.pairs + lanes) + pair) * (2 * real.itemsize)

        for token in loop(0, tokens):
            position = load(positions.address + token * positions.down, self.index_dtypes[0])
            for pair in loop(0, given.pairs, lanes, rolled=True):
                at, left = given.table + 8 * pair, given.pairs - pair
                factor = turn(position, simd.load_run(at, np.dtype(np.uint64), lanes, left), real)
                store(kept(token, pair), factor.real)
                store(kept(token, pair) + nbytes, factor.imag)
        for head in loop(0, given.heads):
            for token in loop(0, tokens):
                source, target = (y.address + head * y.item + token * y.down for y in (x, out))
                for pair in loop(0, given.pairs, lanes, rolled=True):
                    factor = Complex(
                        *(load(kept(token, pair) + i, real, lanes) for i in (0, nbytes))
                    )
                    self._turn(x, source, target, pair, given.pairs, factor)
                for column in loop(2 * given.pairs, given.width, lanes, rolled=True):
                    self.write(
                        target, column, given.width, self.read(x, source, column, given.width)
                    )

    def _turn(
        self, x: Place, source: Value, target: Value, pair: Value, pairs: Value, factor: Complex
    ) -> None:
        if not self.interleaved:
            runs = (pair, pairs), (pair + pairs, 2 * pairs)
            turned = Complex(*(self.read(x, source, *run) for run in runs)) * factor
            parts: Sequence[Value] = turned.real, turned.imag
        else:
            runs = (2 * pair, 2 * pairs), (minimum(2 * pair + self.lanes, 2 * pairs), 2 * pairs)
            both = simd.joined([self.read(x, source, *run) for run in runs])
            turned = Complex(*simd.deinterleave(both)) * factor
            woven = simd.interleave(turned.real, turned.imag)
            parts = [shuffle(range(i, i + self.lanes), woven) for i in (0, self.lanes)]
        for run, part in zip(runs, parts, strict=True):
            self.write(target, *run, part)


class _Slots(NamedTuple):
    tokens: Any
    heads: Any
    width: Any
    keys: Any
    pages: Any
    page_size: Any
    page_step: Any


@dataclass(frozen=True)
class UpdatingKernel(_Rows):
    """One sequence's keys, or its values."""

    records = _Slots, Place, Place, Place, Place

    def run(self, *records: Any) -> None:
        given, source, table, lengths, cache = records
        length = load(lengths.address, self.index_dtypes[1]).astype(np.int64)

        def copy(token: Value, first: Value) -> None:
            for head in loop(0, given.heads):
                row = source.address + head * source.item + token * source.down
                target = first + head * cache.item
                if self.dense:
                    for column in loop(0, given.width, self.lanes, rolled=True):
                        self.write(
                            target, column, given.width, self.read(source, row, column, given.width)
                        )
                    continue
                for column in loop(0, given.width):
                    store(
                        target + column * cache.across,
                        load(row + column * source.across, self.dtype),
                    )

        def place(token: Value, position: Value) -> None:
            page = position // given.page_size
            block = load(table.address + page * table.across, self.index_dtypes[0])
            first = (
                cache.address + block * given.page_step + position % given.page_size * cache.down
            )
            when((block >= 0) & (block < given.pages), lambda: copy(token, first))

        for token in loop(0, given.tokens):
            position = length - given.tokens + token
            when(
                (length >= 0) & (position >= 0) & (position < given.keys),
                partial(place, token, position),
            )


def _place(x: Matrix, counters: Sequence[Counter], row: Linear | int = 0) -> tuple[Any, ...]:
    first = Linear.of(Slot(x.slot)) + Linear(0, dict(zip(counters, x.batch[1:], strict=False)))
    return first + row * x.down, x.batch[0], x.down, x.across


def plan_rotation(task: Task[Rotation]) -> Plan:
    problem, size = task.problem, computed_as(task.problem.dtype).itemsize
    (heads, *batch), arrays = problem.matrices(task)
    (tokens, width), pairs, lanes = (
        problem.shape[-2:],
        len(problem.frequencies),
        vector_bytes() // size,
    )
    runs, counters = Counter(-(-tokens // _TOKENS_AT_ONCE)), [*map(Counter, batch)]
    first, factors = Linear.of(runs) * _TOKENS_AT_ONCE, 2 * size * _TOKENS_AT_ONCE * (pairs + lanes)
    kernel = RotatingKernel(
        problem.dtype, arrays[0].has_dense_rows, (arrays[1].dtype,), lanes, problem.interleaved
    )
    call = kernel(
        tokens - first, heads, width, pairs, Linear.of(problem.table), Buffer().holding(factors),
        *(word for x in arrays for word in _place(x, counters, first)),
    )  # fmt: skip
    stage = Stage((runs, *counters), (call,), threads_for(2 * task.result.nbytes))
    return cpu_plan("rotation", [[stage]], scratch_slot=3)


def plan_update(task: Task[Update]) -> Plan:
    *sources, table, lengths, key_cache, value_cache = matrices_of_update(task)
    (pages, page_size, *_), size = task.result.shape, task.result.dtype.itemsize
    sequences, calls = Counter(task.inputs[0].shape[0]), []
    for layout, source, cache in zip(task.inputs, sources, (key_cache, value_cache), strict=False):
        (_, heads, tokens, width), keys = layout.shape, task.inputs[2].shape[1] * page_size
        dense, indices = (
            source.has_dense_rows and cache.has_dense_rows,
            (table.dtype, lengths.dtype),
        )
        kernel = UpdatingKernel(np.dtype(f"u{size}"), dense, indices, vector_bytes() // size)
        places = [word for x in (source, table, lengths) for word in _place(x, [sequences])]
        sizes = tokens, heads, width, keys, pages, page_size, cache.batch[1]
        calls.append(kernel(*sizes, *places, *_place(cache, [])))
    stage = Stage((sequences,), tuple(calls), threads_for(4 * task.inputs[0].nbytes))
    return cpu_plan("update", [[stage]], scratch_slot=6) if stage.items else NOTHING_TO_DO
