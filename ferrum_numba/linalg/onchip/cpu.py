"""Planning on the CPU: tiles are interleaved into a buffer, worked on there, and moved back."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.blas.triangular.problem import runs_down
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.linalg.onchip.cpu_moves import Interleave
from ferrum_numba.linalg.onchip.cpu_teams import Batched, LaneTile, Tall, TallTile
from ferrum_numba.linalg.onchip.problem import Move, OnChip, moves_of
from ferrum_numba.linalg.onchip.room import Extent, Lanes, in_lanes, pitch_of
from ferrum_numba.linalg.onchip.team import Algorithm
from ferrum_numba.linalg.onchip.unrolled import Unrolled

_BYTES_PER_CALL = 8 << 10  # enough tiny matrices to hide the cost of the calls, in the first cache


@dataclass(frozen=True)
class Work(Kernel):
    """Its arguments are `_FIXED`, each tile's start, rows and columns, and then the numbers."""

    algorithm: Algorithm
    dtypes: tuple[DType, ...]
    numbers: int
    lanes: int
    tall: bool

    _FIXED = "buffer", "left", "most", "group_step"

    @property
    def Arguments(self) -> Any:
        others = (f"word{i}" for i in range(3 * len(self.dtypes) + self.numbers))
        return namedtuple("Arguments", (*self._FIXED, *others))

    def emit(self, given: Any) -> None:
        lanes, words = self.lanes, given[len(self._FIXED) :]
        team = (Tall if self.tall else Batched)(lanes, self.dtypes[0])
        groups = (minimum(given.left, given.most) + lanes - 1) // lanes
        for group in loop(0, groups, rolled=True):
            tiles = []
            for position, dtype in enumerate(self.dtypes):
                start, rows, columns = words[3 * position : 3 * position + 3]
                address, across = (
                    given.buffer + group * given.group_step + start,
                    lanes * dtype.itemsize,
                )
                tile = (TallTile if self.tall else LaneTile)(
                    address,
                    pitch_of(columns) * across,
                    across,
                    rows,
                    columns,
                    dtype,
                    0,
                    lanes,
                    team.lanes,
                )
                tiles.append(tile)
            self.algorithm.run(team, *tiles, *words[3 * len(tiles) :])


def _work(problem: OnChip, room: Lanes, tall: bool, *fixed: Linear | int) -> Call:
    dtypes = tuple(extent.dtype for extent in problem.extents)
    kernel = Work(problem.algorithm, dtypes, len(problem.numbers), room.lanes, tall)
    tiles = zip(room.starts, problem.extents, strict=True)
    words = [word for start, (rows, columns, _) in tiles for word in (start, rows, columns)]
    return kernel(*fixed, room.nbytes, *words, *problem.numbers)


def _address(move: Move, counters: Sequence[Counter], strides: Sequence[int]) -> Linear:
    return Linear.of(Slot(move.matrix.slot)) + Linear(0, dict(zip(counters, strides, strict=True)))


def _lines(move: Move, extent: Extent, lanes: int) -> tuple[int, ...]:
    """A matrix as `Interleave`'s lines, which run along memory and are as few as can be."""
    x, step = move.matrix, lanes * extent.dtype.itemsize
    down, across = (
        (extent.rows, x.down, pitch_of(extent.columns) * step),
        (extent.columns, x.across, step),
    )
    if runs_down(x):
        return *across, *down
    if x.down == extent.columns * x.across and pitch_of(extent.columns) == extent.columns:
        return 1, 0, 0, extent.rows * extent.columns, x.across, step
    return *down, *across


def _across_batch(task: Task[OnChip], room: Lanes) -> tuple[list[Counter], list[Call]]:
    (batch, loads, stores), problem = moves_of(task), task.problem
    axis, counters = batch.index(max(batch)), [*map(Counter, batch)]
    most = max(1, _BYTES_PER_CALL // room.nbytes) * room.lanes
    counters[axis].count = -(-batch[axis] // most)
    left = batch[axis] - Linear.of(counters[axis]) * most
    buffer = Buffer().holding(most // room.lanes * room.nbytes)

    def moving(move: Move, inward: bool) -> Call:
        extent, strides = problem.extents[move.tile], list(move.matrix.batch)
        strides[axis] *= most
        geometry = move.matrix.batch[axis], room.nbytes, *_lines(move, extent, room.lanes)
        is_dense = geometry[0] == extent.rows * extent.columns * extent.dtype.itemsize
        is_usual = is_dense and isinstance(problem.algorithm, Unrolled)
        kernel = Interleave(extent.dtype, room.lanes, inward, geometry if is_usual else ())
        tiles = buffer + room.starts[move.tile]
        return kernel(_address(move, counters, strides), tiles, left, most, *geometry)

    work = _work(problem, room, False, buffer, left, most)
    return counters, [*(moving(x, True) for x in loads), work, *(moving(x, False) for x in stores)]


def _along_rows(task: Task[OnChip], lanes: int) -> tuple[list[Counter], list[Call]]:
    (batch, loads, stores), problem = moves_of(task), task.problem
    room = in_lanes([each._replace(rows=-(-each.rows // lanes)) for each in problem.extents])
    counters, buffer = [*map(Counter, batch)], Buffer().holding(room.nbytes)

    def moving(move: Move, inward: bool) -> Call:
        (rows, columns, dtype), x = problem.extents[move.tile], move.matrix
        step = lanes * dtype.itemsize
        return Interleave(dtype, lanes, inward)(
            _address(move, counters, x.batch), buffer + room.starts[move.tile], rows, rows,
            x.down, pitch_of(columns) * step, 1, 0, 0, columns, x.across, step,
        )  # fmt: skip

    work = _work(problem, room, True, buffer, 1, 1)
    return counters, [*(moving(x, True) for x in loads), work, *(moving(x, False) for x in stores)]


def plan(task: Task[OnChip]) -> Plan:
    problem, (batch, _, _) = task.problem, moves_of(task)
    room, (rows, columns, dtype) = in_lanes(problem.extents), problem.extents[0]
    lanes_idle = 2 * max(batch) <= room.lanes and rows > room.lanes
    tall = problem.algorithm.tall and (lanes_idle or not room.fits)
    counters, calls = _along_rows(task, room.lanes) if tall else _across_batch(task, room)
    work = math.prod(batch) * rows * columns * dtype.itemsize * (2 + columns // 4)
    stage = Stage(
        tuple(counters), tuple(calls), min(threads_for(work), math.prod(c.count for c in counters))
    )
    way = "along the rows" if tall else "across the batch"
    name = f"{problem.algorithm.name} in lanes {way}"
    return cpu_plan(name, [[stage]], len(task.inputs) + len(task.results))
