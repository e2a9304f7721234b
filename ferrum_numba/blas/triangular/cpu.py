"""Planning on the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Slot, Stage
from ferrum_numba.blas.product import Matrix
from ferrum_numba.blas.triangular.cpu_block import TriangularBlock
from ferrum_numba.blas.triangular.cpu_outer import TriangularOuter
from ferrum_numba.blas.triangular.cpu_vector import TriangularSolve, TriangularSweep
from ferrum_numba.blas.triangular.problem import OnTriangle, Sweep, matrices_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import real_dtype

_WORK_PER_CALL = 1 << 14
_WORTH_LANES = 32  # rows, below which one column is solved quicker with scalars


def first_of(x: Matrix, counters: Sequence[Counter], items: int = 1) -> Linear:
    """The address of the item that these count, the first of them in steps of `items`."""
    strides = x.batch[0] * items, *x.batch[1:]
    return Linear.of(Slot(x.slot)) + Linear(0, dict(zip(counters, strides, strict=True)))


def _plan(name: str, counters: Sequence[Counter], call: Call, nbytes: int) -> Plan:
    """`nbytes` is how much memory could be read in the time that it takes."""
    return cpu_plan(name, [[Stage(tuple(counters), (call,), threads_for(nbytes))]], scratch_slot=3)


def _for_vector(
    task: Task[OnTriangle], a: Matrix, n: int, counters: Sequence[Counter]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """How the record of either kernel for one vector starts, and how its arguments do."""
    triangle = task.problem.triangle
    a, *sweep = Sweep.of(a, triangle)
    arguments = first_of(a, counters), a.down, a.across, n, int(triangle.unit_diagonal)
    return (a.dtype, task.result.dtype, a.has_dense_rows, *sweep), arguments


def plan_sweep(task: Task[OnTriangle]) -> Plan:
    (batch, (a, x, y)), (count, n) = matrices_of(task), task.result.shape[-2:]
    parts, counters = Counter(count), [*map(Counter, batch)]
    fields, arguments = _for_vector(task, a, n, counters)
    kernel = TriangularSweep(*fields)
    part = Linear.of(parts)
    call = kernel(
        *arguments, first_of(x, counters), first_of(y, counters) + part * y.down,
        part * kernel.group, count * kernel.group,
    )  # fmt: skip
    return _plan("sweep", (parts, *counters), call, task.result.nbytes // count * n // 2)


def plan_outer(task: Task[OnTriangle]) -> Plan:
    (batch, (x, y, a)), n = matrices_of(task), task.result.shape[-1]
    a, lower, *_ = Sweep.of(a, task.problem.triangle)
    rows = -(-_WORK_PER_CALL * 4 // n)
    bands, counters = Counter(-(-n // rows)), [*map(Counter, batch)]
    call = TriangularOuter(a.dtype, x.dtype, a.has_dense_rows)(
        *(first_of(each, counters) for each in (x, y, a)),
        a.down, a.across, n, int(lower), Linear.of(bands) * rows, rows,
    )  # fmt: skip
    return _plan("triangular outer product", (bands, *counters), call, task.result.nbytes)


def _plan_one_column(task: Task[OnTriangle]) -> Plan:
    (batch, (a, b, out)), n = matrices_of(task), task.result.shape[-2]
    counters = [*map(Counter, batch)]
    fields, arguments = _for_vector(task, a, n, counters)
    call = TriangularSolve(*fields)(
        *arguments, Buffer().holding(n * out.dtype.itemsize),
        first_of(b, counters), b.down, first_of(out, counters), out.down,
    )  # fmt: skip
    return _plan("substitution", counters, call, task.result.nbytes * n // 2)


def _order(x: Matrix, lanes: int) -> str:
    if lanes == 1 or x.has_dense_rows:
        return "across"
    return "down" if x.transposed.has_dense_rows else "scattered"


def plan_block(task: Task[OnTriangle]) -> Plan:
    batch, (a, b, out) = matrices_of(task)
    (n, columns), triangle, dtype = task.result.shape[-2:], task.problem.triangle, out.dtype
    if task.problem.solves and columns == 1 and n >= _WORTH_LANES:
        return _plan_one_column(task)
    lanes = 1 if columns == 1 else vector_bytes() // real_dtype(dtype).itemsize
    registers = (4 if vector_bytes() == 64 else 2) // (2 if dtype.kind == "c" else 1)
    kernel = TriangularBlock(
        task.problem.solves, triangle.conjugate, a.dtype, dtype,
        (_order(b, lanes), _order(out, lanes)), lanes, registers if columns > 2 * lanes else 1,
    )  # fmt: skip
    width, pitch = kernel.vectors * lanes, kernel.vectors * kernel.vector_bytes
    work = n * (n // 2 + 8) * kernel.vectors  # about the cycles that a share of an item takes
    items = max(1, _WORK_PER_CALL // work)
    shares, counters = Counter(-(-columns // width)), [*map(Counter, batch)]
    counters[0].count = -(-batch[0] // items)
    left, buffer = Linear.of(shares) * width, Buffer().holding((n + lanes) * pitch)
    last, sign = (0, 1) if triangle.lower else (n - 1, -1)
    call = kernel(
        first_of(a, counters, items) + last * (a.down + a.across),
        a.batch[0], sign * a.down, sign * a.across,
        first_of(b, counters, items) + left * b.across, b.batch[0], b.down, b.across,
        first_of(out, counters, items) + left * out.across, out.batch[0], out.down, out.across,
        buffer, buffer + last * pitch, sign * pitch,
        n, columns - left, batch[0] - Linear.of(counters[0]) * items, items,
        int(triangle.unit_diagonal),
    )  # fmt: skip
    name = "substitution" if kernel.solves else "triangular product"
    return _plan(name, (shares, *counters), call, 8 * work * shares.count * math.prod(batch))
