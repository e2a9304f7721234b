"""What both GPU kernels know of their block's tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.control import Condition, minimum
from ferrum_numba.jit.values import Value
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.cuda import Access, Tiles


def get(address: Value, offset: int, dtype: DType, count: int = 1, where: Condition = True) -> Any:
    """Neighbouring elements of shared memory."""
    return load_elements(address, offset, dtype, count, WIDEST_ACCESS, where, ptx.load_shared)


def put(
    address: Value, offset: int, dtype: DType, numbers: Sequence[Any], where: Condition = True
) -> None:
    store_elements(address, offset, dtype, numbers, WIDEST_ACCESS, where, ptx.store_shared)


def wide(count: Value) -> Value:
    """An int32 that is not negative, which then multiplies a stride in two instructions."""
    return count.view(np.uint32).astype(np.int64)


class Tile:
    """`first` is the input's index at the corner of its box, and `length` counts channels."""

    def __init__(self, form: Form, access: Access, given: Tiles, out: Value, depth: Any) -> None:
        self.form, self.access, self.thread = form, access, ptx.thread_index()
        *self.outer, self.rows, self.columns = given.axes
        counter = access.counter
        digits = coordinates_of(ptx.block_index().view(np.uint32), given.grid)[::-1]
        *planes, row, column = (digit.view(np.int32).astype(counter) for digit in digits)
        height, width = given.height.astype(counter), given.width.astype(counter)
        row, column = row * height, column * width
        pairs = zip((*planes, row, column), given.axes, strict=True)
        self.first = [at - axis.before.astype(counter) for at, axis in pairs]
        self.height = minimum(self.rows.outputs.astype(counter) - row, height).astype(np.int32)
        width = minimum(self.columns.outputs.astype(counter) - column, width)
        self.length = width.astype(np.int32) * depth
        pairs = zip((*planes, row, column * depth), given.axes, strict=True)
        self.out = sum((at * axis.out_step for at, axis in pairs), out)
        self.fill = form.fill(given.fill)

    def read(self, address: Value) -> Any:
        source, alignment = self.form.source, self.access.source
        return load_elements(address, 0, source, 1, alignment, True, ptx.load_table)[0]

    def write(
        self,
        row: Value,
        place: Value,
        totals: Sequence[Any],
        divisor: Value,
        where: Condition = True,
    ) -> None:
        """Neighbours, which are aligned to their size if there are several."""
        result = self.form.result
        numbers = [self.form.finished(total, divisor) for total in totals]
        together = min(WIDEST_ACCESS, len(totals) * result.itemsize)
        alignment = together if len(totals) > 1 else self.access.result
        address = self.out + wide(row) * self.rows.out_step + wide(place) * self.columns.out_step
        store_elements(address, 0, result, numbers, alignment, where)

    def has(self, row: Value, place: Value) -> Value:
        return (row < self.height) & (place < self.length)
