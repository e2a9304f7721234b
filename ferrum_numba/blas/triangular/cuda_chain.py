"""The GPU kernel that solves a lower triangle of any size for one column, in one launch."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import PUBLISHED, shuffle, ticket
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.writing import address_of
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import Reciprocal, one, with_sign
from ferrum_numba.blas.triangular.cuda import ChainKernel, SystemConstants
from ferrum_numba.blas.triangular.cuda_tiles import Tile, Transfer, squarest
from ferrum_numba.jit.bundles import Carried, from_words, pairwise, repeating, to_words
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.scan.cuda import LINE_BYTES, TICKET_BYTES

_CHAINS = 4
_SQUARES_AHEAD = 4  # asked for in L2, so that a block keeps up with those that it follows


class _Warp:
    """It has panel `own` of the rows, a thread a row. The block's last warp has none, and polls."""

    def __init__(
        self, spec: ChainKernel, shared: Value, buffers: Sequence[Value], given: SystemConstants
    ) -> None:
        self.spec, self.given = spec, given
        thread, number = ptx.thread_index(), ticket(buffers[3])
        column, *item, band = coordinates_of(number, given.sizes)
        warp, self.lane = thread >> 5, thread & WARP - 1
        self.polls, self.first = warp == spec.warps, band.view(np.int32) * spec.warps
        self.own = where(self.polls, -1, self.first + warp)
        top = self.own * WARP
        self.rows = where(self.polls, 0, given.n - top)
        self.a, b, self.out = (
            address_of(first, steps, item, *place)
            for first, steps, place in zip(
                buffers, given.steps, [(top, 0), *[(top + self.lane, column)] * 2], strict=False
            )
        )
        system = (number - band * given.crews.astype(np.uint32)).astype(np.int64)
        self.mail = buffers[3] + TICKET_BYTES + system * given.n * 2 * spec.dtype.itemsize
        self.x = Tile(shared, (2 * WARP, 1), spec.dtype)
        squares = Tile(shared + self.x.nbytes, (WARP, WARP), spec.dtype)
        self.square, self.diagonal = (squares.at((2 * warp + i) * WARP, 0) for i in range(2))
        self.runs_down = given.run_down[0] != 0
        self.transfer, to_diagonal = (
            Transfer(
                tile, spec.accesses[0], given.steps[0], self.lane, squarest(WARP, tile.shape),
                self.runs_down,
            )
            for tile in (self.square, self.diagonal)
        )  # fmt: skip
        self.signed, alignment = partial(with_sign, sign=given.sign), spec.accesses[1].alignment
        self.rest = Carried(load_elements(b, 0, spec.dtype, 1, alignment, self.lane < self.rows)[0])
        fetched = to_diagonal.fetch(self._corner(self.own), lambda i, j: (i < self.rows) & (j <= i))
        self.fetched = Carried(self._fetch(constant(0, np.int32)))
        when(~self.polls, lambda: to_diagonal.put(fetched, self.signed))
        ptx.warp_barrier()
        self.is_unit, element = given.unit_diagonal != 0, Carried(one(spec.dtype))
        when(
            ~self.polls & ~self.is_unit,
            lambda: element.set(self.diagonal.at(self.lane, self.lane).get()),
        )
        self.reciprocal = Reciprocal.of(element.get())

    def _corner(self, panel: Value) -> Value:
        return address_of(self.a, self.given.steps[0], (), 0, panel * WARP)

    def _fetch(self, panel: Value) -> tuple[Any, ...]:
        ahead, lane = panel + _SQUARES_AHEAD, self.lane
        wanted = (ahead < self.own) & (self.rows >= WARP)
        for at in range(0, WARP, LINE_BYTES // max(self.spec.accesses[0].dtype.itemsize, 4)):
            place = where(self.runs_down, at, lane), where(self.runs_down, lane, at)
            ptx.prefetch(address_of(self._corner(ahead), self.given.steps[0], (), *place), wanted)
        rows = where(panel < self.own, self.rows, 0)
        return self.transfer.fetch(self._corner(panel), lambda i, j: i < rows)

    def stage(self, panel: Value) -> None:
        ptx.warp_barrier()
        self.transfer.put(self.fetched.get(), self.signed)
        self.fetched.set(self._fetch(panel + 1))

    def _x_of(self, panel: Value) -> Tile:
        """Two places take turns, so that one barrier for each panel is enough."""
        return self.x.at((panel & 1) * WARP, 0)

    def _letter(self, panel: Value) -> Value:
        row = (panel * WARP + self.lane).astype(np.int64)
        return self.mail + row * 2 * self.spec.dtype.itemsize

    def poll(self, panel: Value) -> None:
        like, address = zero(self.spec.dtype), self._letter(panel)
        offsets = range(0, 2 * self.spec.dtype.itemsize, 8)
        with repeating() as stop_if:
            words = [ptx_sync.load_volatile(address, at, np.uint64)[0] for at in offsets]
            stop_if(ptx_sync.ballot(reduce(operator.and_, words) < PUBLISHED) == 0)
        x = from_words(like, [word.astype(np.uint32) for word in words])
        self._x_of(panel).at(self.lane, 0).put(0, 0, x)

    def solve(self) -> None:
        rest, row, exists = self.rest.get(), self.diagonal.at(self.lane, 0), self.lane < self.rows
        for j, element in enumerate([row.get(0, j) for j in range(WARP - 1)]):
            x = shuffle("idx", self.reciprocal.times(rest), j)
            rest = where(self.lane > j, multiply_add(x, -element, rest), rest)
        x = where(self.is_unit, rest, self.reciprocal.times(rest))
        self._x_of(self.own).at(self.lane, 0).put(0, 0, x)
        for i, word in enumerate(to_words(x)):
            letter = word.astype(np.uint64) | PUBLISHED
            ptx_sync.store_volatile(self._letter(self.own), 8 * i, [letter], exists)
        store_elements(self.out, 0, self.spec.dtype, [x], self.spec.accesses[2].alignment, exists)

    def subtract(self, panel: Value) -> None:
        row, x = self.square.at(self.lane, 0), self._x_of(panel)
        sums = [zero(self.spec.dtype)] * _CHAINS
        for j in range(WARP):
            sums.append(multiply_add(x.get(j), row.get(0, j), sums.pop(0)))
        self.rest.set(self.rest.get() - pairwise(add, sums))


def build(spec: ChainKernel) -> Any:
    @unrolled
    def band(shared: Value, buffers: tuple[Value, ...], given: SystemConstants) -> None:
        follow_earlier_launches(spec.follows)
        warp = _Warp(spec, ptx.shared_address(shared), buffers, given)
        for panel in loop(constant(0, np.int32), warp.first + spec.warps):
            when(panel == warp.own, warp.solve)
            when(panel < warp.own, partial(warp.stage, panel))
            when(warp.polls & (panel < warp.first), partial(warp.poll, panel))
            ptx.barrier()
            when(panel < warp.own, partial(warp.subtract, panel))

    @cuda_jit
    def triangular_chain(buffers: tuple[int, ...], constants: SystemConstants) -> None:
        """A block takes a band of rows from left to right, as the bands above publish their x.

        Blocks number themselves as they start, so they wait only for blocks that have started.
        """
        band(cuda.shared.array(0, np.uint8), buffers, constants)

    return triangular_chain
