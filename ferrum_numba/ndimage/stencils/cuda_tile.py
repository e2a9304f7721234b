"""What the GPU's kernels know of their block's tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import SECTOR
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.control import Condition, minimum
from ferrum_numba.jit.values import Value
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.frames import Axis, Frame
from ferrum_numba.ndimage.stencils.problem import Pass

SECTOR_WORDS = SECTOR // 4


class Tiles(NamedTuple):
    """`grid` has the digits of a block's number, innermost first. `width` counts columns."""

    grid: tuple[Divisor, ...]
    axes: tuple[Axis, ...]
    height: Any
    width: Any
    fill: tuple[Any, Any]


class Access(NamedTuple):
    """The alignments of an element of each array, and the dtype that indexes an axis."""

    source: int
    weights: int
    result: int
    counter: DType


def tiles_of(frame: Frame, form: Form, first: Pass, height: int, width: int) -> tuple[Tiles, int]:
    """And how many there are."""
    sizes = *[1] * (len(frame.axes) - 2), height, width
    counts = [-(-axis.outputs // size) for axis, size in zip(frame.axes, sizes, strict=True)]
    grid = tuple(map(Divisor.of, counts[::-1]))
    fill = form.bits_of(first.window.fill)
    return Tiles(grid, frame.axes, height, width, fill), math.prod(counts)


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
        return load_elements(address, 0, source, 1, alignment)[0]

    def address(self, row: Value, place: Value) -> Value:
        return self.out + wide(row) * self.rows.out_step + wide(place) * self.columns.out_step

    def write(
        self, address: Value, totals: Sequence[Any], divisor: Value, where: Condition = True
    ) -> None:
        """Neighbours, which are aligned to their size if there are several."""
        result = self.form.result
        numbers = [self.form.finished(total, divisor) for total in totals]
        together = min(WIDEST_ACCESS, len(totals) * result.itemsize)
        alignment = together if len(totals) > 1 else self.access.result
        store_elements(address, 0, result, numbers, alignment, where)

    def has(self, row: Value, place: Value) -> Value:
        return (row < self.height) & (place < self.length)
