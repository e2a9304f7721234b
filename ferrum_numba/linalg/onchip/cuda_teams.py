"""A GPU's tiles and teams: part of a warp, a block, or a cluster of blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, shuffle, warp_reduce
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add
from ferrum_numba.jit.bundles import Carried, Combine, pairwise
from ferrum_numba.jit.control import Condition, loop, minimum, when
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import larger
from ferrum_numba.linalg.onchip.team import Candidate, Row, Span, Team, Tile
from ferrum_numba.tensor.reductions.cuda import log2


@dataclass(frozen=True, eq=False)
class GpuTile(Tile):
    """`load` and `store` are those of its state space."""

    load: Any = None
    store: Any = None

    def get(self, where: Condition = True) -> Any:
        size = self.dtype.itemsize
        return load_elements(self.address, self.offset, self.dtype, 1, size, where, self.load)[0]

    def put(self, number: Any, where: Condition = True) -> None:
        size = self.dtype.itemsize
        store_elements(self.address, self.offset, self.dtype, [number], size, where, self.store)


@dataclass(frozen=True, eq=False)
class ClusterTile(Tile):
    """`own` is this block's part, and `in_block(part, rank)` the same part of another's."""

    own: Any = None
    in_block: Any = None
    blocks: int = 1


class Dealt(ClusterTile):
    """Row i is in block `i % blocks`."""

    def at(self, i: Any, j: Any) -> Tile:
        if isinstance(i, Row):
            return self.own.at(i.place, j)
        rank = i & self.blocks - 1
        rank = rank if isinstance(rank, Value) else constant(rank, np.int32)
        return self.in_block(self.own.at(i >> log2(self.blocks), j), rank)


class Copied(ClusterTile):
    """Every block has all of it, so a store goes to each."""

    def at(self, i: Any, j: Any) -> Tile:
        return replace(self, own=self.own.at(i.number if isinstance(i, Row) else i, j))

    def get(self, where: Condition = True) -> Any:
        return self.own.get(where)

    def put(self, number: Any, where: Condition = True) -> None:
        for rank in range(self.blocks):
            self.in_block(self.own, constant(rank, np.int32)).put(number, where)


class Lanes(Team):
    """Neighbouring lanes of a warp."""

    index_dtype = np.dtype(np.int32)

    def __init__(self, size: int, has_redux: bool) -> None:
        self._has_redux = has_redux and size == WARP
        self.size, self.rank = size, ptx.thread_index() & size - 1 if size > 1 else 0

    def sync(self) -> None:
        if self.size > 1:
            ptx.warp_barrier()

    def reduce(self, bundle: Any, combine: Combine) -> Any:
        self.sync()
        return warp_reduce(bundle, combine, self.size) if self.size > 1 else bundle

    def broadcast(self, bundle: Any, member: Any) -> Any:
        return shuffle("idx", bundle, member, self.size) if self.size > 1 else bundle

    def extreme(self, which: Literal["min", "max"], word: Value) -> Value:
        """Of the members' 32-bit integers."""
        if self._has_redux:
            return ptx_sync.extreme(which, word)
        for step in range(log2(self.size)):
            word = (larger if which == "max" else minimum)(word, shuffle("bfly", word, 1 << step))
        return word

    def any(self, condition: Value, agreed: bool = False) -> Value:
        self.sync()
        return ptx_sync.ballot(condition) != 0


class Blocks(Team):
    """One block or a cluster of them, whose threads take turns: member i is in block i % blocks."""

    index_dtype = np.dtype(np.int32)

    def __init__(self, threads: int, blocks: int) -> None:
        self.size, self._threads, self._blocks = threads * blocks, threads, blocks
        self._thread, self._block = ptx.thread_index(), ptx.rank_in_cluster() if blocks > 1 else 0
        self._warp, self._lane = self._thread >> log2(WARP), self._thread & WARP - 1
        self.rank = self._thread * blocks + self._block

    def _row(self, i: Value) -> Any:
        return Row(i, i >> log2(self._blocks)) if self._blocks > 1 else i

    def rows(self, start: Any, stop: Any) -> Iterator[Any]:
        return map(self._row, self.share(start, stop))

    def sync(self) -> None:
        if self._blocks == 1:
            return ptx.barrier()
        ptx.warp_barrier()
        ptx.cluster_arrive()
        ptx.cluster_wait()

    def reduce(self, bundle: Any, combine: Combine) -> Any:
        """Each warp's total goes to every block, where every warp combines them all."""
        warps = self._threads // WARP
        count, total = warps * self._blocks, warp_reduce(bundle, combine)
        totals, place = SharedBundles(total, count), self._block * warps + self._warp
        if self._blocks == 1:
            totals.put(place, total, self._lane == 0)
        else:
            totals.send(self._lane & self._blocks - 1, place, total, self._lane < self._blocks)
        self.sync()
        width = min(count, WARP)
        own = [totals.get((self._lane & width - 1) + first) for first in range(0, count, WARP)]
        return warp_reduce(pairwise(combine, own), combine, width)

    def pivot(
        self, a: Tile, k: Value, work: Tile, swapped: Callable[[Value], None]
    ) -> tuple[Candidate, Tile]:
        """A cluster's barrier is slow, so each block sends its best row before the winner is known.

        Steps alternate between two sets of rows in `work`, the last of each for row `k`.
        """
        if not isinstance(a, Dealt):
            return super().pivot(a, k, work, swapped)
        (term, better, none), blocks, lane = self._candidates(a, k), self._blocks, self._lane
        own = Carried(none)
        for i in self.rows(k, a.rows):
            own.set(better(own.get(), term(i)))
        best, first = Blocks(self._threads, 1).reduce(own.get(), better), (k & 1) * (blocks + 1)
        offers, old = SharedBundles(best, 2 * blocks + 2), work.at(first + blocks, 0)

        def copy(row: Value, other: Tile, inward: bool, wanted: Condition = True) -> None:
            def elements() -> None:
                ends = a.own.at(row >> log2(blocks), 0), other
                target, source = ends if inward else ends[::-1]
                for j in self.steps(self._thread, a.columns, self._threads):
                    target[0, j] = source[0, j]

            when((row & blocks - 1 == self._block) & wanted, elements)

        copy(best.row, work.at(first + self._block, 0), False, best.size >= 0)
        copy(k, old, False)
        offers.send(lane & blocks - 1, first + self._block, best, self._thread < blocks)
        self.sync()
        best = warp_reduce(offers.get(first + (lane & blocks - 1)), better, blocks)
        new = work.at(first + (best.row & blocks - 1), 0)
        copy(best.row, old, True)
        copy(k, new, True)
        swapped(best.row)
        ptx.barrier()
        return best, new

    def any(self, condition: Value, agreed: bool = False) -> Value:
        if agreed:
            return condition
        found = self.reduce(condition, operator.or_)
        self.sync()
        return found

    def column_sums(
        self, sums: Tile, rows: Span, columns: Span, term: Callable[[Any, Value], Any]
    ) -> None:
        """A warp takes a column of the block's own rows. Row b of `sums` gets block b's part."""
        (start, stop), stride = map(self.index, rows), WARP * self._blocks
        first = start + (self._lane * self._blocks + self._block - start & stride - 1)
        ptx.barrier()
        for j in self.steps(columns[0] + self._warp, columns[1], self._threads // WARP):
            total = Carried(self.constant(0, sums.dtype))
            for i in loop(first, stop, stride):
                total.set(total.get() + term(self._row(i), j))
            sums.at(self._block, j).put(warp_reduce(total.get(), add), self._lane == 0)
        self.sync()
        if isinstance(sums, Copied):
            for j in self.steps(columns[0] + self._thread, columns[1], self._threads):
                sums.own[0, j] = pairwise(add, [sums[b, j] for b in range(self._blocks)])
            ptx.barrier()
