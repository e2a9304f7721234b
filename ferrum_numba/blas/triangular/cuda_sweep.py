"""The GPU kernel that multiplies a vector by a lower triangle, and by its mirror image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.writing import address_of, narrowed
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.blas.triangular.arithmetic import diagonal_term, with_sign
from ferrum_numba.blas.triangular.cuda import SweepConstants, SweepKernel
from ferrum_numba.blas.triangular.cuda_tiles import Tile, Transfer, square_of_block
from ferrum_numba.jit.bundles import Carried, choose, pairwise
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant

_CHAINS, _STEPS_AT_ONCE = 4, 16


class _Square:
    """One tile. The first half of the threads have a row of it each, and the others a column."""

    def __init__(
        self, spec: SweepKernel, shared: Value, buffers: Sequence[Value], constants: SweepConstants
    ) -> None:
        given, self.signs, self.unit_diagonal = constants
        self.spec, self.given, side = spec, given, spec.tile
        self.row, self.column, self.exists, item = square_of_block(given)
        self.first = [
            address_of(*pair, item, 0, 0) for pair in zip(buffers, given.steps, strict=True)
        ]
        self.thread = ptx.thread_index()
        self.has_row, self.line = self.thread < side, self.thread & side - 1
        self.a = Tile(shared, (side, side), spec.dtype)
        self.x = Tile(shared + self.a.nbytes, (2 * side, 1), spec.dtype)
        self.index = where(self.has_row, self.row, self.column).astype(np.int64) * side + self.line

    def load(self) -> None:
        spec, steps, side = self.spec, self.given.steps, self.spec.tile
        top, left = (each.astype(np.int64) * side for each in (self.row, self.column))
        rows, below = narrowed(self.given.n - top), narrowed(top - left)
        transfer = Transfer(self.a, spec.accesses[0], steps[0], self.thread, (2, side))
        corner = address_of(self.first[0], steps[0], (), top, left)
        fetched = transfer.fetch(corner, lambda i, j: (i < rows) & (i >= j - below))
        address, alignment = (
            self.first[1] + self.index * steps[1].across,
            spec.accesses[1].alignment,
        )
        (x,) = load_elements(address, 0, spec.dtype, 1, alignment, self.index < self.given.n)
        transfer.put(fetched)
        self.x.at(self.thread, 0).put(0, 0, x)

    def total(self) -> Any:
        dtype, side = self.spec.dtype, self.spec.tile
        sign, sums = where(self.has_row, *self.signs), Carried((zero(dtype),) * _CHAINS)
        x = self.x.at(where(self.has_row, side, 0), 0)

        def walk(down: int, across: int, on_diagonal: bool) -> None:
            start = self.a.at(self.line * across, self.line * down)
            for first in loop(constant(0, np.int32), side, _STEPS_AT_ONCE):
                a, totals = start.at(first * down, first * across), list(sums.get())
                for k in range(_STEPS_AT_ONCE):
                    element, before = with_sign(a.get(k * down, k * across), sign), totals.pop(0)
                    stored = first + k > self.line if down else first + k < self.line
                    after = multiply_add(element, x.at(first, 0).get(k), before)
                    totals.append(choose(not on_diagonal or stored, after, before))
                sums.set(tuple(totals))

        def along(on_diagonal: bool) -> None:
            branch(self.has_row, lambda: walk(0, 1, on_diagonal), lambda: walk(1, 0, on_diagonal))

        is_diagonal = self.row == self.column
        when(sign != 0, lambda: branch(~is_diagonal, lambda: along(False), lambda: along(True)))
        signs, is_unit = self.signs[0] + self.signs[1], self.unit_diagonal != 0
        element = with_sign(self.a.at(self.line, self.line).get(), signs)
        term = diagonal_term(element, x.at(self.line, 0).get(), is_unit, is_real=signs == 0)
        total = pairwise(add, sums.get())
        return choose(is_diagonal & self.has_row, total + term, total)

    def write(self, total: Any) -> None:
        part = where(self.has_row, self.column, self.row + 1)
        address = address_of(self.first[2], self.given.steps[2], (), part, self.index)
        alignment = self.spec.accesses[2].alignment
        store_elements(address, 0, self.spec.dtype, [total], alignment, self.index < self.given.n)


def build(spec: SweepKernel) -> Any:
    @unrolled
    def square(shared: Value, a: Value, x: Value, parts: Value, given: SweepConstants) -> None:
        tile = _Square(spec, ptx.shared_address(shared), (a, x, parts), given)
        follow_earlier_launches(spec.follows)

        def work() -> None:
            tile.load()
            ptx.barrier()
            tile.write(tile.total())

        when(tile.exists, work)

    @cuda_jit
    def triangular_sweep(a: int, x: int, parts: int, constants: SweepConstants) -> None:
        """Tile (i, j) writes its rows' sums in part j, and its columns' in part i + 1.

        That fills every part, each element once, so their sum needs no atomics.
        """
        square(cuda.shared.array(0, np.uint8), a, x, parts, constants)

    return triangular_sweep
