"""A tall panel whose rows are in its threads' registers, and the records that its warps trade.

A step drops the first column and moves the others up, so a loop needs no indexed registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, to_words
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.onchip import Tile
from ferrum_numba.linalg.onchip.cuda_teams import GpuTile
from ferrum_numba.linalg.panels.kernel import Block
from ferrum_numba.linalg.panels.shapes import PanelShape
from ferrum_numba.linalg.warps import new_shared, odd_pitch
from ferrum_numba.tensor.reductions.cuda import log2

_NARROWEST = 8
_MBARRIER_BYTES = 8


class Rows:
    """A warp has consecutive rows. They pass through shared memory, as do finished columns."""

    def __init__(self, shape: PanelShape, block: Block, a: Tile, out: Tile) -> None:
        self.shape, self.a, self.out = shape, a, out
        thread, size = ptx.thread_index(), a.dtype.itemsize
        self.warp, self.lane = thread >> log2(WARP), thread & WARP - 1
        own = WARP * shape.rows
        self._top = (block.number * shape.warps + self.warp) * own
        self._diagonal = Carried(out.at(0, self.lane).address)
        self._top_row_steps = where(self._top == 0, out.columns - self.lane, 0)
        self.numbers = tuple(self._top + self.lane + i for i in range(0, own, WARP))
        self._tile = GpuTile(
            block.shared, (shape.width + 1) * size, size, own, shape.width, a.dtype, 0,
            ptx.load_shared, ptx.store_shared,
        ).at(self.warp * own, 0)  # fmt: skip
        self._own = [self._tile.at(self.lane, 0).at(i, 0) for i in range(0, own, WARP)]
        self._place = self.lane >> log2(shape.width), self.lane & shape.width - 1
        self._turns = range(0, own, WARP // shape.width)

    def load(self) -> None:
        (i, j), a = self._place, self.a
        source, target = a.at(self._top + i, j), self._tile.at(i, j)
        left = where(j < a.columns, a.rows - self._top - i, 0)
        loaded = [source.at(turn, 0).get(left > turn) for turn in self._turns]
        for turn, x in zip(self._turns, loaded, strict=True):
            target[turn, 0] = x
        ptx.warp_barrier()
        self._cells = [[Carried(row[0, j]) for j in range(row.columns)] for row in self._own]

    def steps(self) -> Iterator[tuple[Value, list[tuple[Any, ...]]]]:
        """Each column's number, and the thread's rows from it on. Later loops have fewer."""
        width = live = self.shape.width
        count = minimum(self.a.rows, self.a.columns)
        while live:
            later = live // 2 if live > _NARROWEST else 0
            first, stop = constant(width - live, np.int32), minimum(count, width - later)
            for k in loop(first, stop, rolled=True):
                yield k, [tuple(cell.get() for cell in row[:live]) for row in self._cells]
            live = later

    def advance(self, k: Value, factors: Sequence[Any], other: Sequence[Any]) -> None:
        """Column `k` becomes `factors`, and each row loses its multiple of `other` after that."""
        for own, cells, factor in zip(self._own, self._cells, factors, strict=True):
            own[0, k] = factor
            for j, x in enumerate(other):
                cells[j].set(multiply_add(-factor, x, cells[j + 1].get()))
            cells[len(other)].set(zero(self.a.dtype))

    def put_top_row(self, k: Value, number: Any) -> None:
        """Each lane of the first warp has an element of row `k`, from the diagonal on."""
        address = self._diagonal.get()
        replace(self.out, address=address).put(number, k < self._top_row_steps)
        self._diagonal.set(address + (self.out.down + self.out.across))

    def store_for_each_column(self, vector: Tile, number: Any) -> None:
        vector.at(self.lane, 0).put(number, (self._top == 0) & (self.lane < vector.rows))

    def store_below_diagonal(self, positions: Sequence[Value] | None = None) -> None:
        """Each row goes to its position, or else to where it came from."""
        (i, j), source, out = self._place, self._tile.at(*self._place), self.out
        # Distances of 32 bits, and one comparison, make a store five instructions.
        column = replace(out.at(0, j), down=out.down.astype(np.int32).astype(np.int64))
        last_above = where(j < out.columns, j, out.rows)
        targets = [where(row < out.rows, row, 0) for row in positions or ()]
        ptx.warp_barrier()
        for turn in self._turns:
            if positions:
                row = shuffle("idx", targets[turn // WARP], i + turn % WARP)
                column.at(row, 0).put(source[turn, 0], row > last_above)
            else:
                row = self._top + i + turn
                column.at(row, 0).put(source[turn, 0], (row > last_above) & (row < out.rows))


class Trade:
    """In each round every warp posts a record, and every block then gets one from each block.

    Rounds alternate between two sets of places. No warp can be two rounds ahead of another.
    """

    def __init__(self, shape: PanelShape, block: Block, nbytes: int) -> None:
        self._shape, self._rank, self.pitch = shape, block.number, odd_pitch(nbytes)
        self._round, self._thread = Carried(constant(0, np.int32)), ptx.thread_index()
        self._posted = new_shared(2 * shape.warps * self.pitch)
        if shape.blocks > 1:
            self._received = new_shared(2 * shape.blocks * self.pitch)
            self._barriers = new_shared(2 * _MBARRIER_BYTES)
            own = self._barriers + self._thread * _MBARRIER_BYTES
            ptx_async.init_mbarrier(own, 1, self._thread < 2)
            ptx_async.publish_mbarriers()
            ptx.cluster_arrive(release=False)

    def open(self) -> None:
        if self._shape.blocks > 1:
            ptx.cluster_wait()

    def posted(self, warp: Any) -> Value:
        return self._posted + ((self._round.get() & 1) * self._shape.warps + warp) * self.pitch

    def finish(self, nbytes: int, summary: Callable[[Value], Any]) -> tuple[Value, int]:
        """The address and the number of the records: the warps', or in a cluster the blocks'.

        A block's has `nbytes`, and `summary(offset)` gives 16 of them, from what it has posted.
        """
        number, blocks, records = self._round.get(), self._shape.blocks, self.posted(0)
        ptx.barrier()
        if blocks > 1:
            records = self._received + (number & 1) * (blocks * self.pitch)
            barrier = self._barriers + (number & 1) * _MBARRIER_BYTES
            warp, offset = self._thread >> log2(WARP), (self._thread & WARP - 1) * WIDEST_ACCESS
            words = to_words(summary(minimum(offset, nbytes - WIDEST_ACCESS)))
            for first in range(0, blocks, self._shape.warps):
                places = records + self._rank * self.pitch + offset, barrier
                target, counter = (
                    ptx.address_in_block(x, warp + first & blocks - 1) for x in places
                )
                ptx_async.send(target, words, counter, (offset < nbytes) & (warp < blocks))
            when(self._thread == 0, lambda: ptx_async.arrive_expecting(barrier, blocks * nbytes))
            ptx_async.wait_for_phase(barrier, number >> 1 & 1)
        self._round.set(number + 1)
        return records, blocks if blocks > 1 else self._shape.warps
