"""Passes that one CPU thread makes over compressed rows, in place of sorting or arranging them.

The only item of each is the whole. The matrices must have entries.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.control import Condition, loop, minimum, where, while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import read, read_index, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)


def _counter() -> Variable:
    return Variable(constant(0, _INT64))


@dataclass(frozen=True)
class _Serial(Routine):
    index: DType

    def _line(self, indptr: Value, row: Value) -> tuple[Value, Value]:
        return read_index(indptr, row, self.index), read_index(indptr, row + 1, self.index)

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
            first, stop = self._line(given.indptr, row)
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
            for entry in loop(*self._line(given.indptr, row.get()), rolled=True):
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
                for entry in loop(*self._line(given.labels, i), rolled=True):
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
class AddRows(_Serial):
    """Merges the canonical rows of two matrices, and leaves out the sums that are zero."""

    dtype: DType

    def emit(self, item: Value, given: Any) -> None:
        index, ended = self.index, int(np.iinfo(self.index).max)
        i, j, target = _counter(), _counter(), _counter()
        write(given.indptr, 0, constant(0, index))

        def head(indices: Value, values: Value, place: Value, exists: Condition) -> Any:
            column = where(exists, read(indices, place, index, exists), ended)
            return column, read(values, place, self.dtype, exists)

        def merge(a_stop: Value, b_stop: Value, has_both: bool) -> None:
            goes_on = operator.and_ if has_both else operator.or_
            for _ in while_loop(lambda: goes_on(i.get() < a_stop, j.get() < b_stop)):
                left, a = head(
                    given.a_indices, given.a_values, i.get(), has_both or i.get() < a_stop
                )
                right, b = head(
                    given.b_indices, given.b_values, j.get(), has_both or j.get() < b_stop
                )
                total = select(left <= right, a, 0) + select(right <= left, b, 0)
                write(given.out, target.get(), total)
                write(given.columns, target.get(), minimum(left, right))
                for counter, moves in (
                    (i, left <= right),
                    (j, right <= left),
                    (target, total != 0),
                ):
                    counter.set(counter.get() + moves.astype(_INT64))

        for row in loop(1, given.rows + 1):
            a_stop, b_stop = (read_index(x, row, index) for x in (given.a_indptr, given.b_indptr))
            for has_both in (True, False):  # most steps need not wait for a test of the ends
                merge(a_stop, b_stop, has_both)
            write(given.indptr, row, target.get().astype(index))


def _add(a: Layout, indices: Layout, indptr: Layout, b: Layout, *others: Layout) -> Work:
    """The results have room for the entries of both."""
    values, columns = (Layout.contiguous((a.size + b.size,), x.dtype) for x in (a, indices))
    starts, numbers = Layout.contiguous(indptr.shape, indptr.dtype), {"rows": indptr.size - 1}
    routine = AddRows(indices.dtype, a.dtype)
    return routine.work(values, "merge rows", numbers, columns=columns, indptr=starts)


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
ADD_ROWS = operation(
    "sparse_sum", _add, "a_values", "a_indices", "a_indptr", "b_values", "b_indices", "b_indptr"
)
BY_ROWS = operation("spmv_by_rows", _times, "x", "values", "indices", "indptr")
