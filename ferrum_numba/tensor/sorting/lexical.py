"""The order of a matrix's rows, compared as words are: by their first column, then their second."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.indexing.functions import (
    put_along_unchecked,
    take_along_unchecked,
    take_unchecked,
)
from ferrum_numba.tensor.sorting.functions import argsort, order_by
from ferrum_numba.tensor.sorting.problems import INDEX
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import narrow, transpose, unstack
from ferrum_numba.tensor.windows import in_numpy, new_like, strided

_FEW_COLUMNS = 4  # which are sorted by in turn
_MOST_RANKED = 1 << 31  # rows, so that a pair of ranks fits an int64


def _differ(a: Any, b: Any) -> Any:
    return a != b and (a == a or b == b)


@fuse
def _sort_apart(a: Any, b: Any) -> Any:
    return _differ(a.real, b.real) or _differ(a.imag, b.imag)


def _changes(x: Any, axis: int) -> Strided:
    """Whether each element and the one after it have different places in a sort."""
    x = strided(x)
    return strided(_sort_apart(*(narrow(x, axis, at, x.shape[axis] - 1) for at in (0, 1))))


def _by_each_column(rows: Strided) -> Any:
    return order_by([(column, False) for column in unstack(rows, axis=1)], 0)


def _is_settled(rows: Strided, order: Any) -> bool:
    """Whether the rows that agree in their first few columns agree in all."""
    changes = _changes(take_unchecked(rows, order, 0), 0)
    early, ever = (xp.any(x, axis=1) for x in (narrow(changes, 1, 0, _FEW_COLUMNS), changes))
    return not in_numpy(xp.any(xp.not_equal(early, ever)))


def _ranks(lines: Strided) -> Strided:
    """For each element, how many distinct ones of its line come before it."""
    order = argsort(lines)
    changes = _changes(take_along_unchecked(lines, order, 1), 1)
    counts, ranks = (new_like(lines, lines.shape, INDEX) for _ in range(2))
    xp.cumulative_sum(changes, axis=1, out=counts, include_initial=True)
    put_along_unchecked(ranks, order, counts, 1)
    return ranks


def _by_pairs_of_ranks(rows: Strided) -> Any:
    """Two neighbouring columns' ranks make one integer, so each round halves the columns."""
    columns, count = transpose(rows), rows.shape[0]
    while (width := columns.shape[0]) > 1:
        ranks = _ranks(columns)
        columns = new_like(ranks, (width - width // 2, count), INDEX)
        odd = narrow(ranks, 0, 1, width - 1)
        steps = 2 * ranks.strides[0], ranks.strides[1]
        xp.multiply(ranks._view(columns.shape, steps), count, out=columns)
        paired = narrow(columns, 0, 0, width // 2)
        xp.add(paired, odd._view(paired.shape, steps), out=paired)
    return argsort(columns, None)


def order_of_rows(rows: Strided) -> Any:
    """Stable. It may wait for the GPU."""
    count = rows.shape[0]
    if not rows.size:  # empty rows are all equal
        rows = new_like(rows, (count, 1), np.dtype(bool))
        assign(rows, False)
    if rows.shape[1] <= 2 * _FEW_COLUMNS or count > _MOST_RANKED:
        return _by_each_column(rows)
    order = _by_each_column(narrow(rows, 1, 0, _FEW_COLUMNS))
    return order if _is_settled(rows, order) else _by_pairs_of_ranks(rows)
