"""The product with a vector of a matrix that has few diagonals, such as a stencil's.

No index is read. Rows lie in slices of `SLICE`, and a slice holds each of its diagonals in turn.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.elements import store_parts
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.core.tuning import choose
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import both, loop, when
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.sparse.kernels.access import present_product, read, read_index, read_once, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

SLICE = 32
_MOST_TOGETHER = 5  # diagonals whose entries, and those of x, fit in a thread's registers


@dataclass(frozen=True)
class RowsOfDiagonals(Routine):
    """A GPU thread takes 16 bytes of rows, and has `together` diagonals in flight."""

    dtype: DType
    index: DType
    together: int

    def emit(self, item: Value, given: Any) -> None:
        dtype, width = self.dtype, WIDEST_ACCESS // self.dtype.itemsize
        row, unsigned = item * width, f"u{self.index.itemsize}"
        start = (row & -SLICE) * given.diagonals + (row & SLICE - 1)
        sums = Carried((constant(0, dtype),) * width)

        def fetch(diagonal: Value, exists: Any) -> Any:
            entries = read_once(given.values, start + diagonal * SLICE, dtype, width, exists)
            column = row.astype(self.index) + read(given.offsets, diagonal, self.index, exists)
            near = given.x + column.astype(np.int64) * dtype.itemsize
            inside = [
                (column + i).view(unsigned) < given.columns.astype(unsigned) for i in range(width)
            ]
            return entries, [read(near, i, dtype, both(exists, inside[i])) for i in range(width)]

        for first in loop(0, given.diagonals, self.together, rolled=True):
            turns = range(self.together)
            for entries, x in [
                fetch(first + i, not i or first + i < given.diagonals) for i in turns
            ]:
                terms = map(present_product, entries, x)
                sums.set(tuple(total + term for total, term in zip(sums.get(), terms, strict=True)))

        def write_the_last() -> None:
            for i, total in enumerate(sums.get()):
                write(given.out, row + i, total, row + i < given.rows)

        is_whole, address = row + width <= given.rows, given.out + row * dtype.itemsize
        store_parts(address, 0, sums.get(), WIDEST_ACCESS, is_whole)
        when(~is_whole, write_the_last)


@dataclass(frozen=True)
class SliceOfDiagonals(Routine):
    """On the CPU, a slice is a vector."""

    dtype: DType
    index: DType

    def _x(self, given: Any, column: Value) -> Value:
        address = given.x + column * self.dtype.itemsize

        def at_an_edge() -> Value:
            columns = column.astype(self.index) + simd.constants(range(SLICE), self.index)
            inside = (columns >= 0) & (columns < given.columns.astype(self.index))
            return simd.masked_load(address, self.dtype, inside)

        is_whole = (column >= 0) & (column + SLICE <= given.columns)
        return branch(is_whole, lambda: load(address, self.dtype, SLICE), at_an_edge)

    def emit(self, item: Value, given: Any) -> None:
        dtype, row = self.dtype, item * SLICE
        sums = Variable(constant(0, dtype, SLICE))
        for diagonal in loop(0, given.diagonals):
            address = given.values + (row * given.diagonals + diagonal * SLICE) * dtype.itemsize
            x = self._x(given, row + read_index(given.offsets, diagonal, self.index))
            sums.set(sums.get() + present_product(load(address, dtype, SLICE), x))
        simd.store_run(given.out + row * dtype.itemsize, dtype, sums.get(), given.rows - row)


def _plan(x: Layout, values: Layout, offsets: Layout, device: Device, rows: int) -> Work:
    numbers = {"rows": rows, "columns": x.size, "diagonals": offsets.size}
    if device.type == "cuda":
        even = -(-offsets.size // -(-offsets.size // _MOST_TOGETHER))
        routines = [RowsOfDiagonals(x.dtype, offsets.dtype, n) for n in dict.fromkeys((even, 2, 1))]
        routine: Routine = choose("spmv", f"{offsets.size} {x.dtype}", routines, device.name)
        items = -(-rows * x.dtype.itemsize // WIDEST_ACCESS)
    else:
        routine, items = SliceOfDiagonals(x.dtype, offsets.dtype), -(-rows // SLICE)
    return Work((rows,), x.dtype, "diagonals", [Pass(routine, items, numbers, values.nbytes)])


BY_DIAGONALS = operation("spmv_by_diagonals", _plan, "x", "values", "offsets")
