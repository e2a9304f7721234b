"""Planning on a GPU. Tiles lie in one block, across a cluster, or as a last resort in scratch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.cuda.operands import Access
from ferrum_numba.blas.triangular.problem import runs_down
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.linalg.onchip.problem import Move, OnChip, moves_of
from ferrum_numba.linalg.onchip.room import Extent, Room
from ferrum_numba.linalg.onchip.team import Algorithm

_ACCESSES_IN_FLIGHT = 4
_ROWS_WORTH_A_CLUSTER = 1024  # below which its barriers cost more than its shared memory saves
_SHARED_STEP = 1024  # sizes that round to one multiple of this share a loaded kernel
_LINE = 128


class Place(NamedTuple):
    """A tile's constants. `pitch` is the distance between rows, or in scratch between columns."""

    start: Any
    apart: Any
    pitch: Any
    rows: Any
    columns: Any


class Path(NamedTuple):
    """A block's part of an array, as `count` runs. `sizes` splits a run's number into its place in
    a line, its line and its team. Lines are columns if the array is `turned`."""

    count: Any
    sizes: tuple[Divisor, ...]
    turned: Any
    down: Any
    across: Any
    batch: tuple[Any, ...]


class Constants(NamedTuple):
    """`region` is a block's bytes of scratch."""

    items: Any
    batch: tuple[Divisor, ...]
    region: Any
    places: tuple[Place, ...]
    paths: tuple[Path, ...]
    numbers: tuple[Any, ...]


class Transfer(NamedTuple):
    """A thread has `depth` accesses in flight."""

    tile: int
    access: Access
    depth: int


@dataclass(frozen=True)
class OnChipKernel:
    algorithm: Algorithm
    dtypes: tuple[DType, ...]
    loads: tuple[Transfer, ...]
    stores: tuple[Transfer, ...]
    members: int
    teams: int
    cluster: int
    in_scratch: bool
    wide: bool  # whether numbering the matrices takes 64 bits
    follows: bool
    has_redux: bool
    shared_bytes: int = field(repr=False)

    @property
    def threads(self) -> int:
        return self.members * self.teams

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, self.shared_bytes, 1, self.cluster, self.follows)

    def build(self) -> Any:
        from ferrum_numba.linalg.onchip.cuda_kernel import build

        return build(self)


def _in_each_block(extents: tuple[Extent, ...], cluster: int) -> list[Extent]:
    """The first tile is dealt out. The others are copied, with rows for what blocks exchange."""
    first, *others = extents
    return [
        first._replace(rows=-(-first.rows // cluster)),
        *(each._replace(rows=max(each.rows, 2 * cluster + 2)) for each in others),
    ]


def _room(problem: OnChip, items: int, limits: Limits) -> tuple[Room, int]:
    """And the blocks of a cluster."""
    room, rows = Room.of(problem.extents, problem.members, limits), problem.extents[0].rows
    if not problem.algorithm.tall:
        if not room.fits:
            raise Unsupported(f"its tiles need {room.nbytes:,} bytes of shared memory")
        return room, 1
    cluster = limits.max_cluster
    has_idle_sms = items * cluster <= limits.sm_count and rows > _ROWS_WORTH_A_CLUSTER
    if room.fits and not has_idle_sms:
        return room, 1
    extents = _in_each_block(problem.extents, cluster)
    return Room.of(extents, max(extents[0].rows, 4 * WARP), limits), cluster


def _places(problem: OnChip, room: Room, cluster: int) -> tuple[list[Place], int]:
    """And a block's bytes of scratch."""
    if room.fits:
        pitches = [(columns | 1) * dtype.itemsize for _, columns, dtype in problem.extents]
        starts, kind, region = list(room.starts), np.int32, 0
    else:
        extents = _in_each_block(problem.extents, cluster)
        pitches = [-(-rows * dtype.itemsize // _LINE) * _LINE for rows, _, dtype in extents]
        sizes = (pitch * each.columns for pitch, each in zip(pitches, extents, strict=True))
        (*starts, region), kind = accumulate(sizes, initial=0), np.int64  # type: ignore[assignment]
    rows = zip(starts, room.apart, pitches, problem.extents, strict=True)
    return [
        Place(kind(start), np.int32(apart * room.fits), kind(pitch), *map(np.int32, extent[:2]))
        for start, apart, pitch, extent in rows
    ], region


def _path(move: Move, extent: Extent, room: Room, cluster: int) -> tuple[Transfer, Path]:
    x, rows = move.matrix, -(-extent.rows // cluster) if move.tile == 0 else extent.rows
    turned = runs_down(x) and cluster == 1
    length, lines = (rows, extent.columns) if turned else (extent.columns, rows)
    access = Access.widest(x.transposed if turned else x, length)
    sizes = length // access.run, lines, room.teams
    if (count := math.prod(sizes)) >= 2**31 - 2**16:
        raise Unsupported(f"a panel of {extent.rows:,} rows is too tall")
    depth = _ACCESSES_IN_FLIGHT if count > room.members * room.teams else 1
    path = Path(
        np.int32(count), tuple(map(Divisor.of, sizes)), np.int32(turned), x.down, x.across, x.batch
    )
    return Transfer(move.tile, access, depth), path


def plan(task: Task[OnChip]) -> Plan:
    assert isinstance(task.device, Device)
    (batch, loads, stores), problem, limits = moves_of(task), task.problem, task.device.limits
    items, moves = math.prod(batch), [*loads, *stores]
    room, cluster = _room(problem, items, limits)
    places, region = _places(problem, room, cluster)
    transfers, paths = zip(
        *(_path(move, problem.extents[move.tile], room, cluster) for move in moves), strict=True
    )
    kernel = OnChipKernel(
        problem.algorithm, tuple(extent.dtype for extent in problem.extents),
        transfers[: len(loads)], transfers[len(loads) :], room.members, room.teams, cluster,
        not room.fits, items >= 2**31 - room.teams, limits.architecture >= 90,
        limits.architecture >= 80,
        -(-room.nbytes // _SHARED_STEP) * _SHARED_STEP * room.fits,
    )  # fmt: skip
    constants = Constants(
        items, tuple(map(Divisor.of, batch)), region, tuple(places), paths,
        tuple(map(np.int32, problem.numbers)),
    )  # fmt: skip
    slots = [move.matrix.slot for move in moves]
    slots += [len(task.inputs) + len(task.results)] * kernel.in_scratch
    blocks = -(-items // room.teams) * cluster
    launch = Launch(kernel, blocks, tuple(map(Buffer, slots)), constants, as_tuple=True)
    where = "scratch" if kernel.in_scratch else "a cluster" if cluster > 1 else "shared memory"
    name = f"{problem.algorithm.name} in {where}"
    return gpu_plan(task.device, name, [launch], blocks * region)
