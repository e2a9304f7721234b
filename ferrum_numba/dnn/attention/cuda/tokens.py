"""The kernels that take each token by itself: rotating it, and storing it in a paged cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.attention.cache import Update, matrices_of_update
from ferrum_numba.dnn.attention.cuda.specs import Built, Form
from ferrum_numba.dnn.attention.rotary import Rotation

THREADS = 128
HEADS_AT_ONCE = 4  # that share a thread's sines and cosines


class Constants(NamedTuple):
    """`grid` has the sizes of the threads' places: along a row, the heads, tokens and the batch."""

    steps: tuple[Steps, ...]
    grid: tuple[Divisor, ...]
    total: Any
    sizes: tuple[Any, ...]


@dataclass(frozen=True)
class TokenKernel(Built):
    """`job` is "halves" or "neighbours" for the two pairings of a rotation, or "update"."""

    job: str
    forms: tuple[Form, ...]
    run: int
    follows: bool
    builder = "token_kernels:build"

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, follows=self.follows)


def _plan(
    task: Task[Any], job: str, arrays: Sequence[Matrix], columns: int, grid: Sequence[int],
    sizes: tuple[Any, ...],
) -> Plan:  # fmt: skip
    """`grid` starts with the elements of a row, and a thread's run divides `columns`."""
    assert isinstance(task.device, Device)
    run = WIDEST_ACCESS // task.result.dtype.itemsize
    run = run if columns % run == 0 else 1
    forms = tuple(Form.of("", x, columns, 1 if x.dtype.kind == "i" else run) for x in arrays)
    grid = ceil_div(grid[0], run), *grid[1:]
    total = math.prod(grid)
    if total >= 2**31 - THREADS:
        raise Unsupported(f"{total:,} threads are more than one launch has")
    divisors = tuple(Divisor.of(max(size, 1)) for size in grid)
    constants = Constants(tuple(map(Steps.of, arrays)), divisors, total, sizes)
    kernel = TokenKernel(job, forms, run, task.device.limits.architecture >= 90)
    buffers = tuple(Buffer(x.slot) for x in arrays)
    launch = Launch(kernel, max(1, ceil_div(total, THREADS)), buffers, constants, as_tuple=True)
    return gpu_plan(task.device, job, [launch])


def plan_rotation(task: Task[Rotation]) -> Plan:
    problem = task.problem
    (heads, *batch), arrays = problem.matrices(task)
    (tokens, width), pairs = problem.shape[-2:], len(problem.frequencies)
    grid = ceil_div(width, 2), ceil_div(heads, HEADS_AT_ONCE), tokens, *batch
    sizes = np.int32(width), np.int32(pairs), np.int32(heads), problem.table
    job = "neighbours" if problem.interleaved else "halves"
    return _plan(task, job, arrays, math.gcd(width, pairs), grid, sizes)


def plan_update(task: Task[Update]) -> Plan:
    (batch, heads, tokens, width), value_width = task.inputs[0].shape, task.inputs[1].shape[3]
    pages, page_size, *_ = task.result.shape
    word = np.dtype(f"u{task.result.dtype.itemsize}")
    arrays = [
        x if x.dtype.kind == "i" else replace(x, dtype=word) for x in matrices_of_update(task)
    ]
    keys = task.inputs[2].shape[1] * page_size
    if max(keys, pages) >= 2**31:
        raise Unsupported("a table and a cache must have fewer than 2**31 tokens and blocks")
    sizes = (np.int32(width), np.int32(value_width)), keys, pages, Divisor.of(page_size)
    grid = max(width, value_width), heads, tokens, batch
    return _plan(task, "update", arrays, math.gcd(width, value_width), grid, sizes)
