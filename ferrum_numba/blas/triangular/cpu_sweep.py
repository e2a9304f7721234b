"""Multiplying a vector by a triangle, and by its mirror image, in one pass on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Stage
from ferrum_numba.blas.cuda.writing import multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import diagonal_term, with_sign
from ferrum_numba.blas.triangular.cpu_block import first_of
from ferrum_numba.blas.triangular.problem import OnTriangle, Sweep, matrices_of
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, choose, each
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.values import Value, shuffle
from ferrum_numba.tensor.elementwise.numbers import cast, spread
from ferrum_numba.tensor.reductions import vectors
from ferrum_numba.tensor.reductions.cpu import threads_for

_ROWS = 8  # read side by side, for each load and store of the vectors


class _Arguments(NamedTuple):
    """A part takes groups of rows from `first` on, `step` apart, and adds into its own `y`."""

    a: Any
    down: Any
    across: Any
    x: Any
    y: Any
    n: Any
    first: Any
    step: Any
    lower: Any
    unit_diagonal: Any


@dataclass(frozen=True)
class TriangularSweep(Kernel):
    """`rows` and `columns` are those of `Sweep`."""

    source: DType
    dtype: DType
    dense: bool
    rows: int
    columns: int
    real_diagonal: bool
    Arguments = _Arguments

    @property
    def lanes(self) -> int:
        return vector_bytes() // real_dtype(self.dtype).itemsize

    @property
    def group(self) -> int:
        return _ROWS // (2 if self.dtype.kind == "c" else 1) // (1 if vector_bytes() == 64 else 2)

    def emit(self, given: _Arguments) -> None:
        size, zeros = self.dtype.itemsize, spread(zero(self.dtype), self.lanes)
        for j in loop(0, given.n, self.lanes):
            vectors.write(given.y + j * size, size, self.dtype, zeros, minimum(given.n - j, 64))
        for top in loop(given.first, given.n, given.step):
            self._rows(given, top)

    def _rows(self, given: _Arguments, top: Value) -> None:
        dtype, size, lanes, n = self.dtype, self.dtype.itemsize, self.lanes, given.n
        rows = [minimum(top + i, n - 1) for i in range(self.group)]
        starts, is_lower = [given.a + row * given.down for row in rows], given.lower != 0
        own = [simd.load_elements(given.x + row * size, dtype) for row in rows]
        sums = [Carried(spread(zero(dtype), lanes)) for _ in rows]
        step, across = (None, self.source.itemsize) if self.dense else (given.across,) * 2

        def take(j: Value, count: Value | None) -> None:
            """With a `count`, near the diagonal or an edge, each row has its own lanes."""
            x, y = (
                vectors.read(v + j * size, None, dtype, lanes, count) for v in (given.x, given.y)
            )
            for i, start in enumerate(starts):
                stored: Any = True
                if count is not None:
                    diagonal = minimum(where(top + i < j, -1, top + i - j), lanes).astype(np.int32)
                    lane = simd.constants(range(lanes), np.int32)
                    stored = where(is_lower, lane < diagonal, lane > diagonal) & (top + i < n)
                    stored &= vectors.first_lanes(count, lanes)
                a = cast(vectors.read(start + j * across, step, self.source, lanes, count), dtype)
                if self.rows:
                    added = multiply_add(with_sign(a, self.rows), x, sums[i].get())
                    sums[i].set(choose(stored, added, sums[i].get()))
                if self.columns:
                    y = choose(stored, multiply_add(with_sign(a, self.columns), own[i], y), y)
            if self.columns and count is not None:
                vectors.write(given.y + j * size, size, dtype, y, count)
            elif self.columns:
                simd.store_elements(given.y + j * size, dtype, y)

        near, end = top & -lanes, n & -lanes
        after = minimum(top + self.group + lanes - 1 & -lanes, n)
        is_whole = top + self.group <= n
        start, stop = where(is_lower, 0, after), where(is_lower, where(is_whole, near, 0), end)
        for j in loop(start, stop, lanes):
            take(j, None)
        for edge in loop(0, 2):
            start = where(edge == 0, where(is_lower, stop, near), where(end > after, end, after))
            for j in loop(start, where((edge == 0) | is_lower, after, n), lanes):
                take(j, minimum(n - j, lanes))

        def finish(i: int) -> None:
            element = cast(simd.load_elements(starts[i] + rows[i] * across, self.source), dtype)
            element = with_sign(element, self.rows + self.columns)
            total = diagonal_term(element, own[i], given.unit_diagonal != 0, self.real_diagonal)
            if self.rows:
                total += each(_sum_of_lanes, sums[i].get())
            y = given.y + rows[i] * size
            simd.store_elements(y, dtype, simd.load_elements(y, dtype) + total)

        for i in range(self.group):
            when(top + i < n, partial(finish, i))


def _sum_of_lanes(x: Value) -> Value:
    while (half := x.lanes // 2) > 0:
        x = shuffle(range(half), x) + shuffle(range(half, 2 * half), x)
    return x


def plan(task: Task[OnTriangle]) -> Plan:
    batch, (a, x, y) = matrices_of(task)
    (count, n), triangle = task.result.shape[-2:], task.problem.triangle
    a, lower, rows, columns = Sweep.of(a, triangle)
    real_diagonal = triangle.mirror == "hermitian"
    kernel = TriangularSweep(a.dtype, y.dtype, a.has_dense_rows, rows, columns, real_diagonal)
    parts, counters = Counter(count), [*map(Counter, batch)]
    part = Linear.of(parts)
    call = kernel(
        first_of(a, counters), a.down, a.across,
        first_of(x, counters), first_of(y, counters) + part * y.down,
        n, part * kernel.group, count * kernel.group, int(lower), int(triangle.unit_diagonal),
    )  # fmt: skip
    threads = threads_for(task.result.size // count * n * a.dtype.itemsize // 2)
    return cpu_plan("sweep", [[Stage((parts, *counters), (call,), threads)]], scratch_slot=3)
