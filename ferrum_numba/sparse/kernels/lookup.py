"""Finding things in compressed rows: a diagonal's elements, and the row of each entry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, while_loop
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import read, read_index, read_line, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

_LANES = 8  # entries that a CPU compares at once


def _bisected(
    array: Value, dtype: DType, first: Value, stop: Value, key: Value, few: int = 1
) -> Value:
    """The first of a `few` places in a sorted range that hold the last element up to `key`."""
    state = Carried((first, stop - first))
    for _ in while_loop(lambda: state.get()[1] > few):
        low, count = state.get()
        middle = low + (count >> 1)
        state.set((select(read_index(array, middle, dtype) > key, low, middle), count + 1 >> 1))
    return state.get()[0]


@dataclass(frozen=True)
class OnDiagonal(Routine):
    """An item is an element. The rows must be canonical."""

    dtype: DType
    index: DType

    def emit(self, item: Value, given: Any) -> None:
        first, stop = read_line(given.indptr, item + given.top, self.index)
        column, has_any = item + given.left, first < stop
        place = _bisected(given.indices, self.index, first, stop, column, 1 if on_gpu() else _LANES)
        if on_gpu():
            is_stored = has_any & (read_index(given.indices, place, self.index, has_any) == column)
            return write(given.out, item, read(given.values, place, self.dtype, is_stored))
        left = minimum(stop - place, _LANES).astype(self.index)
        exists = simd.constants(range(_LANES), self.index) < left
        columns = simd.masked_load(given.indices + place * self.index.itemsize, self.index, exists)
        is_stored = exists & (columns == column.astype(self.index))
        found = simd.masked_load(given.values + place * self.dtype.itemsize, self.dtype, is_stored)
        write(given.out, item, simd.folded(found))


def _diagonal(values: Layout, indices: Layout, indptr: Layout, k: int, length: int) -> Work:
    corner = {"top": max(-k, 0), "left": max(k, 0)}
    only = Pass(OnDiagonal(values.dtype, indices.dtype), length, corner, values.nbytes)
    return Work((length,), values.dtype, "bisect rows", [only])


@dataclass(frozen=True)
class RowOfEntry(Routine):
    """On the GPU: an item is an entry."""

    index: DType

    def emit(self, item: Value, given: Any) -> None:
        row = _bisected(given.indptr, self.index, constant(0, np.int64), given.rows, item)
        write(given.out, item, row.astype(self.index))


@dataclass(frozen=True)
class EntriesOfRow(Routine):
    """On the CPU: an item is a row."""

    index: DType

    def emit(self, item: Value, given: Any) -> None:
        for entry in loop(*read_line(given.indptr, item, self.index), rolled=True):
            write(given.out, entry, item.astype(self.index))


def _rows(indptr: Layout, entries: int, device: Device) -> Work:
    index, rows = indptr.dtype, indptr.size - 1
    only = Pass(EntriesOfRow(index), rows, {}, entries * index.itemsize)
    if device.type == "cuda":
        only = Pass(RowOfEntry(index), entries, {"rows": rows})
    return Work((entries,), index, "rows of entries", [only])


DIAGONAL = operation("sparse_diagonal", _diagonal, "values", "indices", "indptr")
ROWS = operation("sparse_rows", _rows, "indptr")
