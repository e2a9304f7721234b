"""The sum of two matrices, by merging their canonical rows. Sums that are zero are left out."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.control import Condition, loop, minimum, where, while_loop
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.sparse.kernels.access import read, read_index, read_line, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

PAIR = "a_values", "a_indices", "a_indptr", "b_values", "b_indices", "b_indptr"


@dataclass(frozen=True)
class _Merging(Routine):
    dtype: DType
    index: DType

    def _merge(self, given: Any, row: Value, start: Value, fills: bool = True) -> Value:
        """The place after the row's sums, which go from `start` on."""
        (a_first, a_stop), (b_first, b_stop) = (
            read_line(indptr, row, self.index) for indptr in (given.a_indptr, given.b_indptr)
        )
        i, j, target = Variable(a_first), Variable(b_first), Variable(start)

        def head(indices: Value, values: Value, place: Value, exists: Condition) -> Any:
            ended = int(np.iinfo(self.index).max)
            column = where(exists, read(indices, place, self.index, exists), ended)
            return column, read(values, place, self.dtype, exists)

        def step(has_both: bool) -> None:
            left, a = head(given.a_indices, given.a_values, i.get(), has_both or i.get() < a_stop)
            right, b = head(given.b_indices, given.b_values, j.get(), has_both or j.get() < b_stop)
            total = select(left <= right, a, 0) + select(right <= left, b, 0)
            if fills:
                fits = not on_gpu() or total != 0  # the CPU's next sum overwrites a zero
                write(given.out, target.get(), total, fits)
                write(given.columns, target.get(), minimum(left, right), fits)
            for counter, moves in (i, left <= right), (j, right <= left), (target, total != 0):
                counter.set(counter.get() + moves.astype(start.dtype))

        for goes_on in operator.and_, operator.or_:  # most steps need not test for the ends
            for _ in while_loop(lambda: goes_on(i.get() < a_stop, j.get() < b_stop)):  # noqa: B023
                step(goes_on is operator.and_)
        return target.get()


@dataclass(frozen=True)
class AddInTurn(_Merging):
    """On the CPU: the only item is the whole."""

    def emit(self, item: Value, given: Any) -> None:
        end = Variable(constant(0, np.int64))
        write(given.indptr, 0, constant(0, self.index))
        for row in loop(0, given.rows):
            end.set(self._merge(given, row, end.get()))
            write(given.indptr, row + 1, end.get().astype(self.index))


@dataclass(frozen=True)
class CountRow(_Merging):
    def emit(self, item: Value, given: Any) -> None:
        write(given.out, item, self._merge(given, item, constant(0, self.index), fills=False))


@dataclass(frozen=True)
class FillRow(_Merging):
    def emit(self, item: Value, given: Any) -> None:
        self._merge(given, item, read_index(given.indptr, item, self.index))


def _in_turn(a: Layout, indices: Layout, indptr: Layout, b: Layout, *others: Layout) -> Work:
    """The results have room for the entries of both."""
    shape, index = (a.size + b.size,), indices.dtype
    only = Pass(AddInTurn(a.dtype, index), 1, {"rows": indptr.size - 1})
    more = {
        "columns": Layout.contiguous(shape, index),
        "indptr": Layout.contiguous(indptr.shape, index),
    }
    return Work(shape, a.dtype, "merge rows", [only], more=more)


def _count(a: Layout, indices: Layout, indptr: Layout, *others: Layout) -> Work:
    only = Pass(CountRow(a.dtype, indices.dtype), indptr.size - 1, {})
    return Work((only.items,), indices.dtype, "count entries", [only])


def _fill(a: Layout, indices: Layout, indptr: Layout, *others: Any) -> Work:
    only, shape = Pass(FillRow(a.dtype, indices.dtype), indptr.size - 1, {}), others[-1:]
    columns = Layout.contiguous(shape, indices.dtype)
    return Work(shape, a.dtype, "merge rows", [only], more={"columns": columns})


ADD_IN_TURN = operation("sparse_sum", _in_turn, *PAIR)
COUNT_SUMS = operation("sparse_sum_lengths", _count, *PAIR)
FILL_SUMS = operation("sparse_sum_entries", _fill, *PAIR, "indptr")
