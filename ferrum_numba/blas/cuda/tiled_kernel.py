"""The kernel that `tiled` describes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.ptx_async import (
    commit_copies,
    follow_earlier_launches,
    wait_for_copies,
)
from ferrum_numba.blas.cuda.grid import locate
from ferrum_numba.blas.cuda.splitting import rescuer
from ferrum_numba.blas.cuda.tiled import Constants, TiledKernel
from ferrum_numba.blas.cuda.tiled_loads import Loader, MatrixLoader, Shared
from ferrum_numba.blas.cuda.tiled_math import MATHS, Sums
from ferrum_numba.blas.cuda.writing import Mend, Writer, address_of
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant


def _own_product(
    buffers: tuple[Value, ...], products: Sequence[Constants]
) -> tuple[tuple[Value, ...], Constants, Value]:
    """The buffers and constants of this block's product, and the block's number in it."""
    each, block = len(buffers) // len(products), ptx.block_index()
    own = buffers[:each], products[0], block
    for i in range(1, len(products)):
        block -= products[i - 1].grid.tiles.astype(np.int32)
        own = choose(block >= 0, (buffers[i * each : (i + 1) * each], products[i], block), own)
    return own


class Block:
    """A subclass may have other `loaders`, and then its own `mend`."""

    def __init__(
        self,
        spec: TiledKernel,
        shared: Value,
        buffers: Sequence[Value],
        given: Constants,
        tile: Value,
    ) -> None:
        self.spec, self.shared, self.buffers, self.given = spec, shared, buffers, given
        self.place = place = locate(given.grid, tile)
        top, left = place.row.astype(np.int64), place.column.astype(np.int64)
        self.first_lines = top * spec.tile.m, left * spec.tile.n
        ending = buffers[4 if spec.rescue else 2 :]
        self.writer = Writer(
            spec.ending, ending, given.targets, place.item, top * spec.tile.m, left * spec.columns
        )
        self.math = MATHS[spec.tile.math](spec)
        warp, self.warp = ptx.thread_index() >> 5, []
        for count in spec.tile.warps:
            self.warp.append(warp & count - 1)
            warp >>= count.bit_length() - 1

    def loaders(self) -> list[Loader]:
        spec, place, given = self.spec, self.place, self.given
        lines = self.writer.rows, self.writer.columns
        loaders: list[Loader] = []
        for i, (load, steps) in enumerate(((spec.a, given.a), (spec.b, given.b))):
            first = address_of(self.buffers[i], steps, place.item, self.first_lines[i], place.start)
            left = where(lines[i] < load.lines, lines[i], load.lines)
            left *= spec.tile.n // spec.columns if i else 1
            loaders.append(MatrixLoader(load, spec.tile.threads, first, steps, left, place.depth))
        return loaders

    def mend(self) -> Mend | None:
        spec, originals = self.spec, self.buffers[2:4]
        return rescuer(spec.rescue, originals, self.given.rescue, self.writer, self.place)

    def multiply(self) -> Sums:
        """Tile i is multiplied while tile i + stages - 1 is on its way.

        Operands are read a step before they are multiplied, so that barriers leave no gap.
        """
        spec, tile, loaders = self.spec, self.spec.tile, self.loaders()
        stage_bytes, copies = spec.a.nbytes + spec.b.nbytes, spec.a.copies or spec.b.copies
        stages = spec.stages
        row, column, k = (w * size for w, size in zip(self.warp, tile.of_a_warp, strict=True))
        steps = (self.place.depth + (tile.k - 1) >> tile.k.bit_length() - 1).astype(np.int32)
        sums, filling = Carried(self.math.zeros()), Variable(constant(0, np.int32))

        def following(stage: Value) -> Value:
            return where(stage < (stages - 1) * stage_bytes, stage + stage_bytes, 0)

        def start_tile() -> list[Callable[[], None]]:
            target = self.shared + filling.get()
            filling.set(following(filling.get()))
            started = [loaders[0].start(target), loaders[1].start(target + spec.a.nbytes)]
            if copies:
                commit_copies()
            return started

        def operands(stage: Value, depth: int) -> Any:
            a = Shared(spec.a, self.shared + stage).at(row, k)
            b = Shared(spec.b, self.shared + stage + spec.a.nbytes).at(column, k)
            return self.math.operands(a, b, depth)

        def land(started: Sequence[Callable[[], None]]) -> None:
            for complete in started:
                complete()
            if copies:
                wait_for_copies(stages - 2)
            ptx.barrier()  # the next tile has landed, and every warp has read all of this one

        follow_earlier_launches(spec.architecture >= 90)
        land([each for _ in range(stages - 1) for each in start_tile()])
        ahead = Carried(operands(constant(0, np.int32), 0))
        for _ in loop(0, steps, rolled=True):
            started, stage = start_tile(), filling.get()
            for depth in (*range(self.math.step, self.math.depth, self.math.step), 0):
                held = ahead.get()
                if not depth:
                    land(started)
                ahead.set(operands(stage if depth else following(stage), depth))
                sums.set(self.math.multiply(sums.get(), held))
        if copies:
            wait_for_copies(0)
        return sums.get()

    def write(self, sums: Sums) -> None:
        """Through shared memory, which adds up the warps along k and makes the stores wide."""
        spec, tile, pitch, dtype = (
            self.spec,
            self.spec.tile,
            self.spec.sums_pitch,
            self.spec.sum_dtype,
        )
        rows, columns, _ = tile.of_a_warp
        top, left = self.warp[2] * tile.m + self.warp[0] * rows, self.warp[1] * columns
        ptx.barrier()  # the stages are free
        for row, column, run in self.math.places(sums):
            address = self.shared + (top + row) * pitch + (left + column) * dtype.itemsize
            store_elements(
                address, 0, dtype, run, len(run) * dtype.itemsize, store=ptx.store_shared
            )
        ptx.barrier()
        mend = self.mend()
        slices = [self.shared + i * tile.m * pitch for i in range(tile.warps[2])]
        shape = tile.m, spec.columns
        self.writer.drain(slices, pitch, (0, 0), shape, ptx.thread_index(), tile.threads, mend)


def build(spec: TiledKernel, kind: type[Block] = Block) -> Any:
    @unrolled
    def multiply_tile(
        shared: Value, buffers: tuple[Value, ...], given: Sequence[Constants]
    ) -> None:
        block = kind(spec, ptx.shared_address(shared), *_own_product(buffers, given))
        wanted = block.writer.wants_any(spec.tile.m, spec.columns)
        when(wanted, lambda: block.write(block.multiply()))

    @cuda_jit
    def tiled_gemm(buffers: tuple[int, ...], constants: tuple[Constants, ...]) -> None:
        """A block computes one tile of the result, over one part of k."""
        multiply_tile(cuda.shared.array(0, np.uint8), buffers, constants)

    return tiled_gemm
