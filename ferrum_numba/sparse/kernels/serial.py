"""Passes that one CPU thread makes over compressed rows, in place of sorting or arranging them.

The only item of each is the whole. The matrices must have entries.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.control import loop, while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import read, read_index, read_line, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)


def _counter() -> Variable:
    return Variable(constant(0, _INT64))


@dataclass(frozen=True)
class _Serial(Routine):
    index: DType

    def work(self, out: Layout, algorithm: str, numbers: dict[str, int], **more: Layout) -> Work:
        return Work(out.shape, out.dtype, algorithm, [Pass(self, 1, numbers)], more=more)


@dataclass(frozen=True)
class CountDescents(_Serial):
    """Of entries whose column is not past the one before: all, less those that begin a row."""

    def emit(self, item: Value, given: Any) -> None:
        def descends(place: Value, wanted: Any = True) -> Value:
            before, own = (read(given.indices, place - i, self.index, wanted) for i in (1, 0))
            return ((own <= before) & wanted).astype(_INT64)

        count = _counter()
        for place in loop(1, given.entries):
            count.set(count.get() + descends(place))
        for row in loop(0, given.rows):
            first, stop = read_line(given.indptr, row, self.index)
            count.set(count.get() - descends(first, (first > 0) & (first < stop)))
        write(given.out, 0, count.get())


def _descents(indices: Layout, indptr: Layout) -> Work:
    numbers = {"entries": indices.size, "rows": indptr.size - 1}
    return CountDescents(indices.dtype).work(Layout.contiguous((1,), _INT64), "descents", numbers)


@dataclass(frozen=True)
class MarkDiagonals(_Serial):
    """Marks each `column - row + rows`, and gives up after the row that makes them too many."""

    def emit(self, item: Value, given: Any) -> None:
        for place in loop(0, given.marks):
            write(given.out, place, constant(0, _BYTE))
        row, count = _counter(), _counter()
        for _ in while_loop(lambda: (row.get() < given.rows) & (count.get() <= given.most)):
            for entry in loop(*read_line(given.indptr, row.get(), self.index), rolled=True):
                place = read_index(given.indices, entry, self.index) - row.get() + given.rows
                count.set(count.get() + 1 - read_index(given.out, place, _BYTE))
                write(given.out, place, constant(1, _BYTE))
            row.set(row.get() + 1)


def _diagonals(indices: Layout, indptr: Layout, shape: tuple[int, int], most: int) -> Work:
    numbers = {"marks": sum(shape), "rows": shape[0], "most": most}
    marks = Layout.contiguous((sum(shape),), _BYTE)
    return MarkDiagonals(indices.dtype).work(marks, "mark diagonals", numbers)


@dataclass(frozen=True)
class GroupByKey(_Serial):
    """A stable counting sort, which gives each entry's place and label, and each key's start.

    With `by_rows`, the `labels` are row pointers and an entry's label is its row. Unless it is
    `placed`, an entry's place is its position.
    """

    by_rows: bool
    placed: bool

    def _entries(self, given: Any) -> Iterator[tuple[Value, Value]]:
        for i in loop(0, given.labelled):
            if self.by_rows:
                for entry in loop(*read_line(given.labels, i, self.index), rolled=True):
                    yield entry, i.astype(self.index)
            else:
                yield i, read(given.labels, i, self.index)

    def emit(self, item: Value, given: Any) -> None:
        index, cursors = self.index, given.starts + self.index.itemsize

        def advance(entry: Value) -> Value:
            key = read_index(given.keys, entry, index)
            cursor = read(cursors, key, index)
            write(cursors, key, cursor + 1)
            return cursor.astype(_INT64)

        for key in loop(0, given.groups + 1):
            write(given.starts, key, constant(0, index))
        for entry in loop(0, given.entries):
            advance(entry)
        total = Variable(constant(0, index))
        for key in loop(0, given.groups):
            count = read(cursors, key, index)
            write(cursors, key, total.get())
            total.set(total.get() + count)
        for entry, label in self._entries(given):
            target = advance(entry)
            place = read(given.places, entry, index) if self.placed else entry.astype(index)
            write(given.out, target, place)
            write(given.grouped, target, label)


def _group(
    keys: Layout, labels: Layout, places: Layout, groups: int, by_rows: bool, placed: bool
) -> Work:
    numbers = {"entries": keys.size, "groups": groups, "labelled": labels.size - by_rows}
    each, starts = (Layout.contiguous((n,), keys.dtype) for n in (keys.size, groups + 1))
    routine = GroupByKey(keys.dtype, by_rows, placed)
    return routine.work(each, "counting sort", numbers, grouped=each, starts=starts)


@dataclass(frozen=True)
class RowsTimesVector(_Serial):
    """It cuts rows where a stream's spans would, and joins them alike, to give the same bits."""

    dtype: DType

    def _sum(self, given: Any, first: Value, stop: Value) -> Value:
        total = Variable(constant(0, self.dtype))
        for entry in loop(first, stop, rolled=True):
            x = read(given.x, read_index(given.indices, entry, self.index), self.dtype)
            total.set(total.get() + read(given.values, entry, self.dtype) * x)
        return total.get()

    def emit(self, item: Value, given: Any) -> None:
        entry, edge = _counter(), Variable(given.span)  # the next span's first entry

        def sum_row(stop: Value) -> Value:
            carried = Variable(constant(0, self.dtype))
            edge.set(edge.get() - (entry.get() == stop).astype(_INT64))  # an empty row is a step
            for _ in while_loop(lambda: edge.get() < stop):
                cut = select(edge.get() > entry.get(), edge.get(), entry.get())
                carried.set(carried.get() + self._sum(given, entry.get(), cut))
                entry.set(cut)
                edge.set(edge.get() + given.span)
            total = self._sum(given, entry.get(), stop) + carried.get()
            entry.set(stop)
            return total

        for row in loop(0, given.rows):
            write(given.out, row, sum_row(read_index(given.indptr, row + 1, self.index)))


def _times(x: Layout, values: Layout, indices: Layout, indptr: Layout, span: int) -> Work:
    rows = indptr.size - 1
    out, numbers = Layout.contiguous((rows,), x.dtype), {"rows": rows, "span": span}
    return RowsTimesVector(indices.dtype, x.dtype).work(out, "rows in turn", numbers)


DESCENTS = operation("sparse_descents", _descents, "indices", "indptr")
DIAGONALS = operation("sparse_diagonals", _diagonals, "indices", "indptr")
GROUP = operation("sparse_grouping", _group, "keys", "labels", "places")
BY_ROWS = operation("spmv_by_rows", _times, "x", "values", "indices", "indptr")
