"""Planning on a GPU. The kernels see a lower triangle: an upper one is read backwards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.cuda.operands import Access, Steps
from ferrum_numba.blas.product import Matrix
from ferrum_numba.blas.triangular.problem import (
    OnTriangle,
    Sweep,
    matrices_of,
    rows_in_registers,
    runs_down,
    sweep_tile,
)
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div, power_of_two
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.scan.cuda import TICKET_BYTES

_THREADS = 256
_LEAST_LANES = 4


class SystemConstants(NamedTuple):
    """`sizes` splits a crew's number into its share of the columns, its item and any band."""

    n: Any
    columns: Any
    crews: Any
    sizes: tuple[Divisor, ...]
    steps: tuple[Steps, ...]
    run_down: tuple[Any, ...]
    unit_diagonal: Any
    sign: Any


@dataclass(frozen=True)
class _Kernel:
    """`accesses` are to the triangle, the other input and the result."""

    accesses: tuple[Access, ...]
    follows: bool

    @property
    def dtype(self) -> DType:
        return self.accesses[-1].dtype


@dataclass(frozen=True)
class BlockKernel(_Kernel):
    """A team of `lanes` threads takes `columns` columns, and a thread one row of each panel.

    A crew shares one triangle: the whole block if it has several `panels`, and else one team.
    """

    solves: bool
    lanes: int
    panels: int
    columns: int
    wide: bool  # whether counting the crews takes 64 bits

    @property
    def threads(self) -> int:
        return _THREADS if self.panels > 1 else _THREADS * 4 // self.dtype.itemsize

    @property
    def crew(self) -> int:
        return self.threads if self.panels > 1 else self.lanes

    @property
    def shapes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Of what a crew has in shared memory: a panel's columns of `a`, and its rows of `b`."""
        width = self.crew // self.lanes * self.columns
        return (self.panels * self.lanes, self.lanes), (self.lanes, width)

    @property
    def resources(self) -> Resources:
        each = sum(rows * (columns | 1) for rows, columns in self.shapes) * self.dtype.itemsize
        return Resources(self.threads, self.threads // self.crew * each, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.triangular.cuda_block import build

        return build(self)


@dataclass(frozen=True)
class ChainKernel(_Kernel):
    @property
    def warps(self) -> int:
        """That have rows. Each has two squares in shared memory."""
        return 16 // self.dtype.itemsize

    @property
    def resources(self) -> Resources:
        shared = 2 * WARP * (self.warps * (WARP + 1) + 1) * self.dtype.itemsize
        return Resources((self.warps + 1) * WARP, shared, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.triangular.cuda_chain import build

        return build(self)


def _backwards(x: Matrix, rows: int, columns: int) -> Matrix:
    """So many rows and columns in reverse order. A count of 1 leaves that axis alone."""
    offset = x.offset + (rows - 1) * x.down + (columns - 1) * x.across
    down, across = -x.down if rows > 1 else x.down, -x.across if columns > 1 else x.across
    return replace(x, down=down, across=across, offset=offset)


def _limits(task: Task[OnTriangle]) -> Limits:
    assert isinstance(task.device, Device)
    return task.device.limits


def _with_columns(kernel: BlockKernel, columns: int, items: int, limits: Limits) -> BlockKernel:
    """As many as keep most SMs at work: a team's steps follow each other, however few it has."""
    teams = kernel.crew // kernel.lanes
    for count in (8, 4, 2)[kernel.dtype.itemsize > 4 :]:
        threads = items * ceil_div(columns, teams * count) * kernel.crew
        if columns > teams * count // 2 and threads > limits.sm_count * _THREADS // 2:
            return replace(kernel, columns=count)
    return kernel


def _constants(
    task: Task[OnTriangle], matrices: Sequence[Matrix], crews: int, sizes: Sequence[int]
) -> SystemConstants:
    (n, columns), triangle = task.result.shape[-2:], task.problem.triangle
    return SystemConstants(
        np.int32(n), columns, crews, tuple(map(Divisor.of, sizes)),
        tuple(map(Steps.of, matrices)), tuple(np.int32(runs_down(x)) for x in matrices),
        np.int32(triangle.unit_diagonal), np.int32(-1 if triangle.conjugate else 1),
    )  # fmt: skip


def _common(task: Task[OnTriangle], matrices: Sequence[Matrix]) -> tuple[tuple[Access, ...], bool]:
    return tuple(map(Access.of, matrices)), _limits(task).architecture >= 90


def _buffers(matrices: Sequence[Matrix]) -> tuple[Buffer, ...]:
    return tuple(Buffer(x.slot, x.offset) for x in matrices)


def _plan_chain(task: Task[OnTriangle], batch: Sequence[int], matrices: Sequence[Matrix]) -> Plan:
    """Scratch has the counter of blocks, and 8 bytes for each 4 of every column's solution."""
    kernel = ChainKernel(*_common(task, matrices))
    (n, columns), scratch = task.result.shape[-2:], Buffer(len(matrices))
    systems, bands = task.result.size // n, ceil_div(n, kernel.warps * WARP)
    constants = _constants(task, matrices, systems, (columns, *batch, bands))
    launch = Launch(kernel, systems * bands, (*_buffers(matrices), scratch), constants, True)
    nbytes = TICKET_BYTES + 2 * task.result.nbytes
    return gpu_plan(task.device, "chained substitution", [fill(scratch, nbytes), launch], nbytes)


def plan_block(task: Task[OnTriangle]) -> Plan:
    (batch, matrices), limits = matrices_of(task), _limits(task)
    (n, columns), items = task.result.shape[-2:], math.prod(batch)
    if not task.problem.triangle.lower:
        matrices = [_backwards(x, n, 1 if x.slot else n) for x in matrices]
    if n > rows_in_registers(task.result.dtype):
        return _plan_chain(task, batch, matrices)
    size = max(power_of_two(n), _LEAST_LANES)
    kernel = BlockKernel(
        *_common(task, matrices), task.problem.solves, min(size, WARP), ceil_div(size, WARP),
        columns=1, wide=items * columns >= 2**31 - _THREADS,
    )  # fmt: skip
    kernel = _with_columns(kernel, columns, items, limits)
    shares = ceil_div(columns, kernel.shapes[1][1])
    constants = _constants(task, matrices, shares * items, (shares, *batch))
    blocks = ceil_div(shares * items * kernel.crew, kernel.threads)
    name = "substitution" if kernel.solves else "triangular product"
    return gpu_plan(task.device, name, [Launch(kernel, blocks, _buffers(matrices), constants)])


class Squares(NamedTuple):
    """The constants of a kernel whose blocks each take a square of a triangle, `tiles` high."""

    n: Any
    tiles: Any
    sizes: tuple[Divisor, ...]
    steps: tuple[Steps, ...]

    @staticmethod
    def of(n: int, tile: int, batch: Sequence[int], matrices: Sequence[Matrix]) -> Squares:
        tiles = ceil_div(n, tile)
        sizes = tuple(map(Divisor.of, (tiles + 1, ceil_div(tiles, 2), *batch)))
        return Squares(n, np.int32(tiles), sizes, tuple(map(Steps.of, matrices)))

    @property
    def blocks(self) -> int:
        return math.prod(divisor.size for divisor in self.sizes)


class SweepConstants(NamedTuple):
    squares: Squares
    signs: tuple[Any, ...]
    unit_diagonal: Any


@dataclass(frozen=True)
class SweepKernel(_Kernel):
    @property
    def tile(self) -> int:
        return sweep_tile(self.dtype)

    @property
    def resources(self) -> Resources:
        shared = self.tile * (self.tile + 3) * self.dtype.itemsize
        return Resources(2 * self.tile, shared, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.triangular.cuda_sweep import build

        return build(self)


def plan_sweep(task: Task[OnTriangle]) -> Plan:
    batch, (a, *vectors) = matrices_of(task)
    n, triangle = task.result.shape[-1], task.problem.triangle
    a, lower, *signs = Sweep.of(a, triangle)
    matrices = [a, *vectors]
    if not lower:
        matrices = [_backwards(x, 1 if x.slot else n, n) for x in matrices]
    kernel = SweepKernel(*_common(task, matrices))
    squares = Squares.of(n, kernel.tile, batch, matrices)
    constants = SweepConstants(
        squares, tuple(map(np.int32, signs)), np.int32(triangle.unit_diagonal)
    )
    launch = Launch(kernel, squares.blocks, _buffers(matrices), constants)
    return gpu_plan(task.device, "sweep", [launch])


@dataclass(frozen=True)
class OuterKernel(_Kernel):
    tile = 64

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.triangular.cuda_outer import build

        return build(self)


def plan_outer(task: Task[OnTriangle]) -> Plan:
    (batch, (x, y, a)), n = matrices_of(task), task.result.shape[-1]
    a, lower, *_ = Sweep.of(a, task.problem.triangle)
    matrices = [x, y, a] if lower else [_backwards(m, n if m is a else 1, n) for m in (x, y, a)]
    kernel = OuterKernel(*_common(task, matrices))
    squares = Squares.of(n, kernel.tile, batch, matrices)
    launch = Launch(kernel, squares.blocks, _buffers(matrices), squares)
    return gpu_plan(task.device, "triangular outer product", [launch])
