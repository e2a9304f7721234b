"""Exchanging rows on the CPU, in place. Threads take bands of columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Stage
from ferrum_numba.blas.triangular.cpu import first_of
from ferrum_numba.blas.triangular.problem import batch_and_matrices
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.factors.exchanges import Exchanges

_BAND_BYTES = 8 << 10
_WORD = 4  # every element is a whole number of these


class _Arguments(NamedTuple):
    """The band is `low` to `high` bytes along a row, but no further than `end`."""

    pivots: Any
    pivot_step: Any
    count: Any
    first: Any
    undo: Any
    x: Any
    down: Any
    rows: Any
    low: Any
    high: Any
    end: Any


@dataclass(frozen=True)
class ExchangeRows(Kernel):
    lanes: int
    Arguments = _Arguments

    def emit(self, given: _Arguments) -> None:
        for step in loop(0, given.count):
            k = where(given.undo != 0, given.count - 1 - step, step)
            p = load(given.pivots + k * given.pivot_step, np.int32) - given.first
            when((p != k) & (p >= 0) & (p < given.rows), lambda k=k, p=p: self._swap(given, k, p))  # type: ignore[misc]

    def _swap(self, given: _Arguments, k: Value, p: Value) -> None:
        high = minimum(given.high, given.end)
        whole = given.low + (high - given.low & -_WORD * self.lanes)
        here, there = given.x + k * given.down, given.x + p * given.down
        for start, stop, lanes in ((given.low, whole, self.lanes), (whole, high, 1)):
            for at in loop(start, stop, _WORD * lanes, rolled=True):
                old, new = (load(row + at, np.int32, lanes) for row in (here, there))
                store(here + at, new)
                store(there + at, old)


def plan(task: Task[Exchanges]) -> Plan:
    problem, (*batch_shape, rows, columns) = task.problem, task.result.shape
    batch, (pivots, x) = batch_and_matrices((*task.inputs, task.result), tuple(batch_shape))
    assert x.has_dense_rows or columns == 1
    count, size, stages = task.inputs[0].shape[-2], x.dtype.itemsize, []
    for start, stop in ((0, problem.skipped[0]), (problem.skipped[1], columns)):
        if start < stop:
            bands, counters = (
                Counter(-(-(stop - start) * size // _BAND_BYTES)),
                [*map(Counter, batch)],
            )
            low = start * size + Linear.of(bands) * _BAND_BYTES
            call = ExchangeRows(vector_bytes() // _WORD)(
                first_of(pivots, counters), pivots.down, count, problem.first, int(problem.undo),
                first_of(x, counters), x.down, rows, low, low + _BAND_BYTES, stop * size,
            )  # fmt: skip
            threads = threads_for(2 * math.prod(batch) * count * (stop - start) * size)
            stages.append(Stage((bands, *counters), (call,), threads))
    return cpu_plan("row exchanges", [stages], scratch_slot=2)
