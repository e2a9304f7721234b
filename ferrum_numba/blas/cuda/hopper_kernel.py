"""The kernel that `hopper` describes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix, ptx_sync
from ferrum_numba.backends.cuda.ring import Ring
from ferrum_numba.blas.cuda.grid import Place, locate
from ferrum_numba.blas.cuda.hopper import (
    GROUP_ROWS,
    GROUP_THREADS,
    PANEL,
    SWIZZLE_BYTES,
    Constants,
    HopperKernel,
)
from ferrum_numba.blas.cuda.hopper_stores import store_boxes, store_chunks
from ferrum_numba.blas.cuda.packing import STEP_BYTES
from ferrum_numba.blas.cuda.splitting import PRODUCTS, rescuer
from ferrum_numba.blas.cuda.writing import Mend, Writer, address_of
from ferrum_numba.blas.sums import add, zero
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.values import Value

_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232
_SLICE_BYTES = 32  # of depth, for one `wgmma`
_SLICES = range(STEP_BYTES // _SLICE_BYTES)
_CHAIN_STEPS = 8

Sums = tuple[Value, ...]


class Block:
    """A subclass may `load` other boxes, and then has its own `mend`."""

    def __init__(
        self, spec: HopperKernel, shared: Value, buffers: Sequence[Value], given: Constants
    ) -> None:
        self.spec, self.given = spec, given
        self.warps_memory = shared + spec.stages * spec.stage_bytes
        barriers = self.warps_memory + 4 * spec.tile.groups * spec.warp_bytes
        self.ring = Ring(shared, barriers, spec.stages, spec.stage_bytes, spec.tile.cluster)
        self.verdict, buffers = buffers[0], buffers[spec.guarded :]
        self.scales, buffers = buffers[:2], buffers[len(given.scales) :]
        self.originals, self.ending = buffers[:2], buffers[2 if spec.rescue else 0 :]
        rank, down = ptx.block_index() & spec.tile.cluster - 1, spec.tile.down
        self.row, self.column = rank & down - 1, rank >> down.bit_length() - 1
        self.zero = zero(real_dtype(spec.ending.accumulator))

    def own(self, place: Place) -> tuple[Value, Value]:
        """This block's row and column among the tiles. A place is a whole cluster's."""
        row, column, tile = place.row.view(np.int32), place.column.view(np.int32), self.spec.tile
        return row * tile.down + self.row, column * tile.across + self.column

    def writer(self, place: Place, row: Value, column: Value) -> Writer:
        top, left = row * self.spec.tile.m, column * self.spec.columns
        return Writer(self.spec.ending, self.ending, self.given.targets, place.item, top, left)

    def each_tile(self, work: Callable[[Place, Value, Value], None]) -> None:
        """`work` takes the tile's place, its first step of k and the step after its last."""
        spec, tiles = self.spec, self.given.grid.tiles.astype(np.int32)
        ptx_async.follow_earlier_launches(True)
        if spec.guarded:
            raised = ptx.load_global(self.verdict, 0, np.int32)[0] != 0
            tiles = where(raised if spec.planes == 3 else ~raised, tiles, 0)
        tile, depth = spec.tile, spec.forms[0].depth
        first, step = (x // tile.cluster for x in (ptx.block_index(), ptx.grid_blocks()))
        for number in loop(first, tiles, step, rolled=True):
            place = locate(self.given.grid, number)
            ends = place.start, place.start + place.depth + (depth - 1)
            steps = [(end >> depth.bit_length() - 1).astype(np.int32) for end in ends]
            corner = self.writer(place, place.row * tile.down, place.column * tile.across)
            wanted = corner.wants_any(tile.m * tile.down, spec.columns * tile.across)
            when(wanted, partial(work, place, *steps))

    def copy_share(self, i: int, place: Place, step: Value, target: Value, full: Value) -> None:
        """This block's rows of each box of an operand, to each block that has the same lines."""
        spec, tile, deep = self.spec, self.spec.tile, self.spec.deep[i]
        if i == 0:
            lines, sharers, turn = tile.m, tile.across, self.column
            blocks = sum(1 << j * tile.down for j in range(sharers)) << self.row
        else:
            lines, sharers, turn = tile.n, tile.down, self.row
            blocks = 2**sharers - 1 << self.column * tile.down
        depth, line = spec.forms[0].depth, self.own(place)[i] * lines
        skipped = turn * ((lines if deep else depth) // sharers)
        moves = zip(place.item, self.given.moves[i], strict=False)
        item = [at.view(np.int32) * move.astype(np.int32) for at, move in moves]
        panels = range(0, lines, lines if deep else PANEL)
        for plane, panel in itertools.product(range(spec.planes), panels):
            k = (step * spec.planes + plane) * depth
            corner = (k, line + skipped) if deep else (line + panel, k + skipped)
            at = target + (skipped + plane * lines + panel) * STEP_BYTES
            self.load(i, at, [*corner, *item], full, blocks if sharers > 1 else None)

    def load(
        self, i: int, target: Value, corner: Sequence[Value], full: Value, blocks: Value | None
    ) -> None:
        ptx_async.load_box(target, ptx_async.tensor_map(i), corner, full, blocks)

    def mend(self, writer: Writer, place: Place) -> Mend | None:
        return rescuer(self.spec.rescue, self.originals, self.given.rescue, writer, place)

    def produce(self, place: Place, first: Value, last: Value) -> None:
        spec = self.spec
        for step in loop(first, last, rolled=True):
            stage, address = self.ring.take(to_fill=True)
            full = self.ring.full(stage)
            ptx_async.arrive_expecting(full, spec.stage_bytes)
            self.copy_share(0, place, step, address, full)
            self.copy_share(1, place, step, address + spec.planes * spec.tile.m * STEP_BYTES, full)

    def start_products(
        self, sums: Sums, address: Value, row: Value, slices: range, keep: bool
    ) -> Sums:
        """Of one stage, for the 64 rows from `row`."""
        spec, tile = self.spec, self.spec.tile
        starts = address + row * STEP_BYTES, address + spec.planes * tile.m * STEP_BYTES
        a, b = (
            ptx_matrix.matrix_descriptor(start, 16 if deep else PANEL * STEP_BYTES, SWIZZLE_BYTES)
            for start, deep in zip(starts, spec.deep, strict=True)
        )
        a_slice, b_slice = (_SLICE_BYTES if deep else 16 * STEP_BYTES for deep in spec.deep)
        kinds, transposed = (
            (spec.forms[0].kind, spec.forms[1].kind),
            (not spec.deep[0], not spec.deep[1]),
        )
        running = ptx_matrix.wgmma_fence(sums)
        for i, j in PRODUCTS[spec.planes]:
            for k in slices:
                x = a + (i * tile.m * STEP_BYTES + k * a_slice >> 4)
                y = b + (j * tile.n * STEP_BYTES + k * b_slice >> 4)
                running, keep = ptx_matrix.wgmma(kinds, x, y, running, keep, transposed), True
        ptx_matrix.wgmma_commit()
        return tuple(running)

    def sum_in_tensor_cores(
        self, rows: Sequence[Value], first: Value, last: Value
    ) -> tuple[Sums, ...]:
        """A step is queued before the one before it is waited for."""
        totals = [Carried((self.zero,) * (self.spec.tile.n // 2)) for _ in rows]
        held = Variable(first)
        for step in loop(first, last):
            stage, address = self.ring.take(to_fill=False)
            for total, row in zip(totals, rows, strict=True):
                total.set(self.start_products(total.get(), address, row, _SLICES, keep=True))
            ptx_matrix.wgmma_wait(len(rows))
            self.ring.release(held.get(), step > first)
            held.set(stage)
        sums = tuple(tuple(ptx_matrix.wgmma_wait(0, total.get())) for total in totals)
        self.ring.release(held.get())
        return sums

    def scale_of(self, place: Place, step: Value) -> Value:
        """Of the product of two blocks that were scaled into two planes."""
        writer = self.writer(place, *self.own(place))
        present = (writer.rows > 0) & (writer.columns > 0)
        blocks = zip(self.scales, self.given.scales, self.own(place), strict=True)
        addresses = (address_of(x, steps, place.item, at, step) for x, steps, at in blocks)
        a, b = (ptx.load_global(at, 0, np.float32, 1, present)[0] for at in addresses)
        return a * b

    def sum_in_registers(
        self, rows: Sequence[Value], place: Place, first: Value, last: Value
    ) -> tuple[Sums, ...]:
        """While one group adds what it has multiplied, the other keeps the tensor cores busy."""
        spec, zeros = self.spec, (self.zero,) * (self.spec.tile.n // 2)
        totals, latest = [Carried(zeros) for _ in rows], Carried(zeros)
        runs = [_SLICES[:2], _SLICES[2:]] if spec.planes > 1 else [_SLICES]
        for step in loop(first, last, rolled=True):
            scale = self.scale_of(place, step) if spec.planes == 2 else None
            stage, address = self.ring.take(to_fill=False)
            for (total, row), slices in itertools.product(zip(totals, rows, strict=True), runs):
                started = self.start_products(latest.get(), address, row, slices, keep=False)
                fresh = ptx_matrix.wgmma_wait(0, started)
                latest.set(tuple(fresh))
                self.ring.release(stage, row is rows[-1] and slices is runs[-1])
                total.set(add(total.get(), tuple(x if scale is None else x * scale for x in fresh)))
        return tuple(total.get() for total in totals)

    def sum_in_two_levels(
        self, rows: Sequence[Value], place: Place, first: Value, last: Value
    ) -> tuple[Sums, ...]:
        """Two short chains of additions round less than one long one."""
        total = Carried(((self.zero,) * (self.spec.tile.n // 2),) * len(rows))
        for start in loop(first, last, _CHAIN_STEPS, rolled=True):
            stop = minimum(start + _CHAIN_STEPS, last)
            chain = self.sum_in_registers(rows, place, start, stop)
            total.set(add(total.get(), chain))
        return total.get()

    def consume(self, warp: Value, place: Place, first: Value, last: Value) -> None:
        spec = self.spec
        height = spec.tile.m // spec.tile.groups
        rows = [(warp >> 2) * height + row for row in range(0, height, GROUP_ROWS)]
        if spec.planes > 1:
            sums = self.sum_in_two_levels(rows, place, first, last)
        elif spec.promotes:
            sums = self.sum_in_registers(rows, place, first, last)
        else:
            sums = self.sum_in_tensor_cores(rows, first, last)
        writer = self.writer(place, *self.own(place))
        memory = self.warps_memory + warp * spec.warp_bytes
        top = rows[0] + (warp & 3) * 16
        if spec.stores_boxes:
            return store_boxes(writer, memory, top, sums, place.item[:-1])
        store_chunks(writer, memory, top, sums, self.mend(writer, place))

    def run(self) -> None:
        spec, thread = self.spec, ptx.thread_index()
        warp = ptx_sync.shuffle("idx", thread >> 5, 0)  # which ptxas then knows to be uniform
        leads = thread == spec.tile.groups * GROUP_THREADS
        for position in range(2 + spec.stores_boxes):
            when(leads, partial(ptx_async.prefetch_tensor_map, ptx_async.tensor_map(position)))
        self.ring.prepare(4 * spec.tile.groups)

        def consumer() -> None:
            if spec.borrows_registers:
                ptx_matrix.set_registers(_CONSUMER_REGISTERS, more=True)
            self.each_tile(partial(self.consume, warp))
            if spec.stores_boxes:
                ptx_async.wait_for_boxes(0)

        def producer() -> None:
            if spec.borrows_registers:
                ptx_matrix.set_registers(_PRODUCER_REGISTERS, more=False)
            when(leads, partial(self.each_tile, self.produce))
            when(leads, self.ring.outlast_cluster)

        branch(warp < 4 * spec.tile.groups, consumer, producer)


def build(spec: HopperKernel, kind: type[Block] = Block) -> Any:
    @unrolled
    def multiply_tiles(shared: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        aligned = ptx.shared_address(shared) + (SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES
        kind(spec, aligned, buffers, given).run()

    @cuda_jit
    def hopper_gemm(buffers: tuple[int, ...], constants: Constants) -> None:
        """A block stays for many tiles, so the next one's operands arrive during the stores."""
        multiply_tiles(cuda.shared.array(0, np.uint8), buffers, constants)

    return hopper_gemm
