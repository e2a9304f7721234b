"""A triangle and one vector on the CPU, in one pass: their product, or the solution.

Lanes lie along the rows of the triangle, a few of which are read side by side.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import Reciprocal, diagonal_term, with_sign
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried, choose, spread
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast


@dataclass(frozen=True)
class _VectorKernel(Kernel):
    """`lower`, `rows` and `columns` are those of `Sweep`."""

    source: DType
    dtype: DType
    dense: bool
    lower: bool
    rows: int
    columns: int

    @property
    def lanes(self) -> int:
        return vector_bytes() // real_dtype(self.dtype).itemsize

    @property
    def group(self) -> int:
        """As many rows as have room in the registers."""
        return (8 if vector_bytes() == 64 else 4) // (2 if self.dtype.kind == "c" else 1)


class _Group:
    """The rows from `top` on. Those past the last stand in for it, and count for nothing."""

    def __init__(self, kernel: _VectorKernel, given: Any, top: Value) -> None:
        self.kernel, self.top, self.n = kernel, top, given.n
        self.rows = [minimum(top + i, given.n - 1) for i in range(kernel.group)]
        self.exists = [top + i < given.n for i in range(kernel.group)]
        self.starts = [given.a + row * given.down for row in self.rows]
        self.across: Any = kernel.source.itemsize if kernel.dense else given.across

    def element(self, i: int, j: int) -> Any:
        stored = simd.load_elements(self.starts[i] + self.rows[j] * self.across, self.kernel.source)
        return with_sign(cast(stored, self.kernel.dtype), self.kernel.rows + self.kernel.columns)

    def read(self, vector: Value) -> list[Any]:
        dtype = self.kernel.dtype
        return [simd.load_elements(vector + row * dtype.itemsize, dtype) for row in self.rows]

    def write(self, vector: Value, numbers: Sequence[Any], step: Value | None = None) -> None:
        dtype = self.kernel.dtype
        apart = dtype.itemsize if step is None else step
        for row, exists, number in zip(self.rows, self.exists, numbers, strict=True):
            when(exists, partial(simd.store_elements, vector + row * apart, dtype, number))

    def sweep(self, x: Value, y: Value, own: Sequence[Any], ends: Sequence[Value]) -> list[Any]:
        """Each row's product with `x`. Each row times its `own` factor is added to `y`.

        A row's stored elements end before its column in `ends`, or if upper start after it.
        """
        kernel, n, top = self.kernel, self.n, self.top
        dtype, size, lanes = kernel.dtype, kernel.dtype.itemsize, kernel.lanes
        sums = [Carried(spread(zero(dtype), lanes)) for _ in self.rows]
        step = None if kernel.dense else self.across

        def stored(i: int, j: Value, count: Value) -> Value:
            end = minimum(where(ends[i] < j, -1, ends[i] - j), lanes).astype(np.int32)
            lane = simd.constants(range(lanes), np.int32)
            inside = lane < end if kernel.lower else lane > end
            return inside & simd.first_lanes(count, lanes) & self.exists[i]

        def take(j: Value, count: Value | None) -> None:
            """With a `count`, near the diagonal or an edge, each row has its own lanes."""
            factors, totals = (spaced.read(v + j * size, None, dtype, lanes, count) for v in (x, y))
            for i, start in enumerate(self.starts):
                a = spaced.read(start + j * self.across, step, kernel.source, lanes, count)
                a, wanted = cast(a, dtype), count is None or stored(i, j, count)
                if kernel.rows:
                    added = multiply_add(with_sign(a, kernel.rows), factors, sums[i].get())
                    sums[i].set(choose(wanted, added, sums[i].get()))
                if kernel.columns:
                    added = multiply_add(with_sign(a, kernel.columns), own[i], totals)
                    totals = choose(wanted, added, totals)
            if kernel.columns and count is not None:
                spaced.write(y + j * size, None, dtype, totals, count)
            elif kernel.columns:
                simd.store_elements(y + j * size, dtype, totals)

        near, after = top & -lanes, minimum(top + kernel.group + lanes - 1 & -lanes, n)
        if kernel.lower:
            start, stop = 0, where(self.exists[-1], near, 0)
            edges = [(stop, after)]
        else:
            start, stop = after, where(n & -lanes > after, n & -lanes, after)
            edges = [(near, after), (stop, n)]
        for j in loop(start, stop, lanes):
            take(j, None)
        for edge in edges:
            for j in loop(*edge, lanes):
                take(j, minimum(n - j, lanes))
        return [simd.folded(total.get()) if kernel.rows else zero(dtype) for total in sums]


class _SweepArguments(NamedTuple):
    """A part takes groups of rows from `first` on, `step` apart, and adds into its own `y`."""

    a: Any
    down: Any
    across: Any
    n: Any
    unit_diagonal: Any
    x: Any
    y: Any
    first: Any
    step: Any


@dataclass(frozen=True)
class TriangularSweep(_VectorKernel):
    Arguments = _SweepArguments

    def emit(self, given: _SweepArguments) -> None:
        size, lanes, is_unit = self.dtype.itemsize, self.lanes, given.unit_diagonal != 0
        is_hermitian = self.rows == -self.columns
        for j in loop(0, given.n, lanes):
            zeros = spread(zero(self.dtype), lanes)
            spaced.write(given.y + j * size, None, self.dtype, zeros, minimum(given.n - j, lanes))
        for top in loop(given.first, given.n, given.step):
            group = _Group(self, given, top)
            own = group.read(given.x)
            sums = group.sweep(given.x, given.y, own, group.rows)
            for i, x in enumerate(own):
                sums[i] += diagonal_term(group.element(i, i), x, is_unit, is_hermitian)
            group.write(given.y, list(map(operator.add, group.read(given.y), sums)))


class _SolveArguments(NamedTuple):
    """`x` is a buffer."""

    a: Any
    down: Any
    across: Any
    n: Any
    unit_diagonal: Any
    x: Any
    b: Any
    b_step: Any
    out: Any
    out_step: Any


@dataclass(frozen=True)
class TriangularSolve(_VectorKernel):
    """By `rows` a group takes in what is solved; by `columns` it hands on its own solution."""

    Arguments = _SolveArguments

    def emit(self, given: _SolveArguments) -> None:
        dtype, is_forward = self.dtype, self.lower == bool(self.rows)
        for j in loop(0, given.n):
            b = simd.load_elements(given.b + j * given.b_step, dtype)
            simd.store_elements(given.x + j * dtype.itemsize, dtype, b)
        for done in loop(0, given.n, self.group):
            top = done if is_forward else (given.n - 1 & -self.group) - done
            group = _Group(self, given, top)
            ends, x = (
                [top if self.lower else top + self.group - 1] * self.group,
                group.read(given.x),
            )
            if self.rows:
                x = list(map(operator.sub, x, group.sweep(given.x, given.x, x, ends)))
            self._solve_corner(group, x, given.unit_diagonal != 0, is_forward)
            if self.columns:
                group.sweep(given.x, given.x, [-solved for solved in x], ends)
            group.write(given.x, x)
            group.write(given.out, x, given.out_step)

    def _solve_corner(self, group: _Group, x: list[Any], is_unit: Value, is_forward: bool) -> None:
        order = range(self.group)[:: 1 if is_forward else -1]
        for place, j in enumerate(order):
            x[j] = where(is_unit, x[j], Reciprocal.of(group.element(j, j)).times(x[j]))
            for i in order[place + 1 :]:
                element = group.element(i, j) if self.rows else group.element(j, i)
                x[i] = choose(group.exists[j], multiply_add(x[j], -element, x[i]), x[i])
