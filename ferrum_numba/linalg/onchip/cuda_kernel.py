"""The GPU kernel that loads tiles, runs an algorithm on them and stores them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.jit.control import both, loop, minimum, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.onchip.cuda import Constants, OnChipKernel, Path, Transfer
from ferrum_numba.linalg.onchip.cuda_teams import Blocks, Copied, Dealt, GpuTile, Lanes
from ferrum_numba.linalg.onchip.team import Team, Tile
from ferrum_numba.tensor.reductions.cuda import log2


class _Run(NamedTuple):
    """Neighbours in an array, and their places in a tile."""

    address: Value
    elements: list[Tile]
    exists: Value


class _Block:
    def __init__(self, spec: OnChipKernel, shared: Value, scratch: Value, given: Constants) -> None:
        self.spec, self.given = spec, given
        self.rank = ptx.rank_in_cluster() if spec.cluster > 1 else 0
        self.counter = np.uint64 if spec.wide else np.uint32
        self.first_item = (ptx.block_index() >> log2(spec.cluster)).astype(
            self.counter
        ) * spec.teams
        self.memory = ptx.shared_address(shared)
        if spec.in_scratch:
            self.memory = scratch + ptx.block_index() * given.region

    def own(self, position: int, team: Any) -> GpuTile:
        """What this block has of a team's tile."""
        place, dtype = self.given.places[position], self.spec.dtypes[position]
        address, sizes = self.memory + place.start, (place.rows, place.columns, dtype, 0)
        if self.spec.in_scratch:
            down = constant(dtype.itemsize, np.int64)
            return GpuTile(address, down, place.pitch, *sizes, ptx.load_global, ptx.store_global)
        address = address + team * place.apart if self.spec.teams > 1 else address
        return GpuTile(
            address, place.pitch, dtype.itemsize, *sizes, ptx.load_shared, ptx.store_shared
        )

    def _in_block(self, part: GpuTile, rank: Value) -> GpuTile:
        if self.spec.in_scratch:
            return replace(part, address=part.address + (rank - self.rank) * self.given.region)
        address = ptx.address_in_block(part.address, rank)
        return replace(part, address=address, load=ptx.load_cluster, store=ptx.store_cluster)

    def tile(self, position: int) -> Tile:
        own = self.own(position, ptx.thread_index() >> log2(self.spec.members))
        if self.spec.cluster == 1:
            return own
        return (Copied if position else Dealt)(
            own.address, own.down, own.across, own.rows, own.columns, own.dtype, 0,
            own, self._in_block, self.spec.cluster,
        )  # fmt: skip

    def _run(
        self, array: Value, transfer: Transfer, path: Path, number: Value, inward: bool
    ) -> _Run:
        """Teams beyond the batch get its last matrix, so that they can keep in step."""
        spec, run, turned = self.spec, transfer.access.run, path.turned != 0
        along, line, team = (
            x.view(np.int32) for x in coordinates_of(number.view("u4"), path.sizes)
        )
        i, j = where(turned, along * run, line), where(turned, line, along * run)
        tile, exists = self.own(transfer.tile, team).at(i, j), number < path.count
        item, last = (
            self.first_item + team.astype(self.counter),
            (self.given.items - 1).astype(self.counter),
        )
        if spec.cluster > 1 and transfer.tile == 0:
            i = i * spec.cluster + self.rank
            exists = exists & (i < tile.rows)
        elif not inward:
            exists = both(exists & (item <= last), self.rank == 0)
        (offset,) = strided_offsets(minimum(item, last), self.given.batch, path.batch)
        step = where(turned, tile.down, tile.across)
        elements: list[Tile] = [replace(tile, address=tile.address + e * step) for e in range(run)]
        return _Run(array + offset + i * path.down + j * path.across, elements, exists)

    def _runs(
        self, array: Value, transfer: Transfer, path: Path, inward: bool
    ) -> Iterator[list[_Run]]:
        threads = self.spec.threads
        for first in loop(ptx.thread_index(), path.count, threads * transfer.depth, rolled=True):
            numbers = (first + threads * turn for turn in range(transfer.depth))
            yield [self._run(array, transfer, path, number, inward) for number in numbers]

    def load(self, array: Value, transfer: Transfer, path: Path) -> None:
        access = transfer.access
        for runs in self._runs(array, transfer, path, True):
            loaded = [
                load_elements(
                    run.address, 0, access.dtype, access.run, access.alignment, run.exists
                )
                for run in runs
            ]
            for run, numbers in zip(runs, loaded, strict=True):
                for element, number in zip(run.elements, numbers, strict=True):
                    element.put(number, run.exists)

    def store(self, array: Value, transfer: Transfer, path: Path) -> None:
        access = transfer.access
        for runs in self._runs(array, transfer, path, False):
            for run in runs:
                numbers = [element.get(run.exists) for element in run.elements]
                store_elements(run.address, 0, access.dtype, numbers, access.alignment, run.exists)


def build(spec: OnChipKernel) -> Any:
    @unrolled
    def run(shared: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        follow_earlier_launches(spec.follows)
        block, within_warp = _Block(spec, shared, buffers[-1], given), spec.members <= WARP
        team: Team = (
            Lanes(spec.members, spec.has_redux)
            if within_warp
            else Blocks(spec.members, spec.cluster)
        )
        meet = ptx.barrier if within_warp else team.sync
        moves = [*zip(buffers, (*spec.loads, *spec.stores), given.paths, strict=False)]
        for move in moves[: len(spec.loads)]:
            block.load(*move)
        meet()
        spec.algorithm.run(team, *map(block.tile, range(len(spec.dtypes))), *given.numbers)
        meet()
        for move in moves[len(spec.loads) :]:
            block.store(*move)

    @cuda_jit
    def on_chip(buffers: tuple[int, ...], constants: Constants) -> None:
        """The whole block moves its teams' matrices, in the order in which they lie in memory."""
        run(cuda.shared.array(0, np.uint8), buffers, constants)

    return on_chip
