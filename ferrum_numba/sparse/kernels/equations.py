"""The recurrences of triangular solves and incomplete factorizations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value, select
from ferrum_numba.sparse.kernels.access import read, read_index
from ferrum_numba.sparse.kernels.recurrences import Equation, Fetch, Pace, Recurrence, solving
from ferrum_numba.sparse.kernels.routines import Work, operation
from ferrum_numba.tensor.sorting.networks import bisect


class _StrictRow:
    """A row of a triangle without its diagonal. The entry that was solved for last comes last."""

    def __init__(self, given: Any, row: Value, index: DType) -> None:
        first, stop = (read_index(given.indptr, row + i, index) for i in range(2))
        self.count, self._backward = stop - first, given.backward > 0
        self._start, self._indices, self._index = (
            select(self._backward, stop - 1, first),
            given.indices,
            index,
        )

    def entry(self, i: Value) -> tuple[Value, Value]:
        """Its place and its column."""
        place = self._start + select(self._backward, -i, i)
        return place, read_index(self._indices, place, self._index)


@dataclass(frozen=True)
class Level(Recurrence):
    """One more than the highest level among the rows that a row needs."""

    def combine(self, a: Value, b: Value) -> Value:
        return select(a > b, a, b)

    def equation(self, given: Any, unknown: Value, column: Any, width: Any) -> Equation:
        row = _StrictRow(given, unknown, self.index)
        return Equation(
            row.count, lambda i, fetch: fetch(row.entry(i)[1], True), lambda n, _: n + 1
        )


@dataclass(frozen=True)
class Substitution(Recurrence):
    def equation(self, given: Any, unknown: Value, column: Any, width: Any) -> Equation:
        row = _StrictRow(given, unknown, self.index)
        b = read(given.b, unknown * width + column, self.dtype)
        diagonal = read(given.diagonal, unknown, self.dtype)

        def term(i: Value, fetch: Fetch) -> Value:
            place, source = row.entry(i)
            return read(given.values, place, self.dtype) * fetch(source * width + column, True)

        return Equation(row.count, term, lambda total, _: (b - total) / diagonal)


@dataclass(frozen=True)
class FactorEntry(Recurrence):
    """The entry (i, j) is A's, less row i of L times column j of U, and in L over the pivot.

    For `cholesky` the pattern is a lower triangle, and U's columns are L's rows. Otherwise they are
    the rows of the transposed pattern, whose entries lie at `t_places`. The `middles` are the
    places of the diagonal.
    """

    cholesky: bool

    def equation(self, given: Any, unknown: Value, column: Any, width: Any) -> Equation:
        index, size = self.index, self.index.itemsize
        i, j = (read_index(array, unknown, index) for array in (given.rows, given.indices))
        left, right = read_index(given.indptr, i, index), read_index(given.t_indptr, j, index)
        counts = (
            minimum(unknown, read_index(given.middles, i, index)) - left,
            read_index(given.t_middles, j, index) - right,
        )
        lists = given.indices + left * size, given.t_indices + right * size
        # Walk the shorter list and search the longer, or one dense row would take quadratic time.
        walks_left = counts[0] <= counts[1]
        count, length = select(walks_left, *counts), select(walks_left, *counts[::-1])
        walked, searched = select(walks_left, *lists), select(walks_left, *lists[::-1])
        entry, pivot = read(given.values, unknown, self.dtype), read_index(given.middles, j, index)

        def term(step: Value, fetch: Fetch) -> Value:
            k = read(walked, step, index)
            (found,) = bisect(length, [lambda at: read(searched, at, index) < k])
            found = minimum(found, length - 1)
            matches = read(searched, found, index) == k
            in_u = right + select(walks_left, found, step)
            in_u = in_u if self.cholesky else read_index(given.t_places, in_u, index)
            return fetch(left + select(walks_left, step, found), matches) * fetch(in_u, matches)

        def finish(total: Value, fetch: Fetch) -> Value:
            rest = entry - total
            otherwise = FUNCTIONS["sqrt"](rest) if self.cholesky else rest
            return select(j < i, rest / fetch(pivot, j < i), otherwise)

        return Equation(count, term, finish)


def _levels(indptr: Layout, indices: Layout, order: Layout, device: Device, pace: Pace) -> Work:
    return solving(Level(indptr.dtype, indptr.dtype), (indptr.size - 1,), pace, device)


def _substitution(b: Layout, *others: Any) -> Work:
    *_, order, device, pace = others
    return solving(Substitution(b.dtype, order.dtype), b.shape, pace, device)


def _factorization(values: Layout, *others: Any) -> Work:
    *_, order, device, pace, cholesky = others
    return solving(FactorEntry(values.dtype, order.dtype, cholesky), values.shape, pace, device)


LEVELS = operation("sparse_levels", _levels, "indptr", "indices", "order")
SUBSTITUTE = operation(
    "sparse_substitution", _substitution, "b", "values", "diagonal", "indptr", "indices", "order"
)
FACTORIZE = operation(
    "incomplete_factorization",
    _factorization,
    *("values", "rows", "indptr", "indices", "middles"),
    *("t_indptr", "t_indices", "t_middles", "t_places", "order"),
)
