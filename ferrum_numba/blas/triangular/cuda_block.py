"""The GPU kernel that solves by, or multiplies by, a lower triangle of up to a few hundred rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.writing import address_of, narrowed
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import Reciprocal, diagonal_term, one, with_sign
from ferrum_numba.blas.triangular.cuda import BlockKernel, SystemConstants
from ferrum_numba.blas.triangular.cuda_tiles import Tile, Transfer, squarest
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.cuda import log2

_STEPS_AT_ONCE = 4


class _Crew:
    """Its share of one system, and this thread's part in moving that through shared memory."""

    def __init__(
        self, spec: BlockKernel, shared: Value, buffers: Sequence[Value], given: SystemConstants
    ) -> None:
        self.spec, self.given = spec, given
        thread, crews = ptx.thread_index(), spec.threads // spec.crew
        self.member, place = thread & spec.crew - 1, thread >> log2(spec.crew)
        counter = np.uint64 if spec.wide else np.uint32
        number = ptx.block_index().astype(counter) * crews + place.astype(counter)
        share, *item = coordinates_of(number, given.sizes)
        left = share.astype(np.int64) * spec.shapes[1][1]
        exists = number < given.crews.astype(counter)
        self.columns = where(exists, narrowed(given.columns - left), 0)
        self.rows = where(exists, given.n, 0)
        self.corners = [
            address_of(first, steps, item, 0, column)
            for first, steps, column in zip(buffers, given.steps, (0, left, left), strict=True)
        ]
        a = Tile(shared, spec.shapes[0], spec.dtype)
        b = Tile(shared + crews * a.nbytes, spec.shapes[1], spec.dtype)
        self.a, self.b = (tile.at(place * tile.shape[0], 0) for tile in (a, b))
        self.transfers = [
            Transfer(tile, access, steps, self.member, squarest(spec.crew, tile.shape), down != 0)
            for tile, access, steps, down in zip(
                (self.a, self.b, self.b), spec.accesses, given.steps, given.run_down, strict=True
            )
        ]

    def meet(self) -> None:
        ptx.barrier() if self.spec.panels > 1 else ptx.warp_barrier()

    def _rows_from(self, which: int, top: Value) -> tuple[Value, Any]:
        corner = address_of(self.corners[which], self.given.steps[which], (), top, 0)
        return corner, lambda i, j: (i < self.rows - top) & (j < self.columns)

    def fetch(self, top: Value) -> tuple[Any, ...]:
        """The panel that starts at this row and column."""
        corner = address_of(self.corners[0], self.given.steps[0], (), top, top)
        a = self.transfers[0].fetch(corner, lambda i, j: (i < self.rows - top) & (j <= i))
        return a, self.transfers[1].fetch(*self._rows_from(1, top))

    def put(self, fetched: Sequence[Any]) -> None:
        self.transfers[0].put(fetched[0], partial(with_sign, sign=self.given.sign))
        self.transfers[1].put(fetched[1])

    def drain(self, top: Value) -> None:
        self.transfers[2].drain(*self._rows_from(2, top))


class _Team:
    """`sums` has, for this thread's row of each later panel, what the earlier ones add to it."""

    def __init__(self, crew: _Crew) -> None:
        self.spec, self.given = spec, _ = crew.spec, crew.given
        self.lane = crew.member & spec.lanes - 1
        first_column = (crew.member >> log2(spec.lanes)) * spec.columns
        self.has_work = spec.panels == 1 or first_column < crew.columns
        self.a, self.b = crew.a.at(self.lane, 0), crew.b.at(self.lane, first_column)
        self.zeros = (zero(spec.dtype),) * spec.columns
        self.sums = [Carried(self.zeros) for _ in range(spec.panels - 1)]

    def _advance(self) -> tuple[Any, ...]:
        """The sums for this panel. The others move up."""
        current, *later = *(row.get() for row in self.sums), self.zeros
        for row, sums in zip(self.sums, later, strict=True):
            row.set(sums)
        return current

    def take_panel(self, rows_left: Value) -> None:
        spec, is_unit = self.spec, self.given.unit_diagonal != 0
        diagonal = where(is_unit, one(spec.dtype), self.a.at(0, self.lane).get())
        b, sums = tuple(self.b.get(0, j) for j in range(spec.columns)), self._advance()
        if spec.solves:
            reciprocal = Reciprocal.of(diagonal)
            own = Carried(tuple(x - total for x, total in zip(b, sums, strict=True)))
            self._steps(rows_left, own, lambda: tuple(map(reciprocal.times, own.get())))
            results = [where(is_unit, x, reciprocal.times(x)) for x in own.get()]
        else:
            terms = (diagonal_term(diagonal, x, is_unit) for x in b)
            own = Carried(tuple(term + total for term, total in zip(terms, sums, strict=True)))
            self._steps(rows_left, own, lambda: b)
            results = list(own.get())
        for j, result in enumerate(results):
            self.b.put(0, j, result)

    def _steps(self, rows_left: Value, own: Carried, offered: Any) -> None:
        """In step j, lane j's row of x goes to the team, whose later rows each take a multiple."""
        lanes = self.spec.lanes

        def over(later: Sequence[Carried]) -> None:
            for first in loop(constant(0, np.int32), minimum(rows_left, lanes), _STEPS_AT_ONCE):
                a, rows = self.a.at(0, first), range(0, lanes * len(later) + 1, lanes)
                columns = [[a.get(i, j) for i in rows] for j in range(_STEPS_AT_ONCE)]
                for j, (element, *below) in enumerate(columns):
                    x = shuffle("idx", offered(), first + j, lanes)
                    added = _plus(own.get(), -element if self.spec.solves else element, x)
                    own.set(choose(self.lane > first + j, added, own.get()))
                    for row, factor in zip(later, below, strict=True):
                        row.set(_plus(row.get(), factor, x))

        panels_below = rows_left - 1 >> log2(lanes)
        for count in range(self.spec.panels):
            when(self.spec.panels == 1 or panels_below == count, partial(over, self.sums[:count]))


def _plus(totals: Sequence[Any], factor: Any, x: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(multiply_add(item, factor, total) for item, total in zip(x, totals, strict=True))


def build(spec: BlockKernel) -> Any:
    @unrolled
    def panels(shared: Value, a: Value, b: Value, out: Value, given: SystemConstants) -> None:
        crew = _Crew(spec, ptx.shared_address(shared), (a, b, out), given)
        team, start = _Team(crew), constant(0, np.int32)
        follow_earlier_launches(spec.follows)
        fetched = Carried(crew.fetch(start))
        for top in loop(start, given.n, spec.lanes) if spec.panels > 1 else [start]:
            crew.put(fetched.get())
            crew.meet()
            if spec.panels > 1:
                fetched.set(crew.fetch(top + spec.lanes))
            when(team.has_work, partial(team.take_panel, given.n - top))
            crew.meet()
            crew.drain(top)
            crew.meet()  # `b` may lie otherwise than `out`, so another thread refills this place

    @cuda_jit
    def triangular_block(a: int, b: int, out: int, constants: SystemConstants) -> None:
        """Right-looking, a panel of `lanes` columns of `a` at a time, with the sums in registers.

        The next panel is on its way into registers while this one is used from shared memory.
        """
        panels(cuda.shared.array(0, np.uint8), a, b, out, constants)

    return triangular_block
