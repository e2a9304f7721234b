"""LU and what is solved by it, for any size, as steps of a composite.

Pivots are columns of int32, and a status has one element for each matrix, unless it is None.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.linalg.arguments import as_column, as_element, converted, in_batch
from ferrum_numba.linalg.factors.elimination import (
    Determinant,
    DiagonalProduct,
    Eliminate,
    FindZero,
    Solve,
    SolveByFactors,
)
from ferrum_numba.linalg.factors.exchanges import exchange, exchange_beside
from ferrum_numba.linalg.onchip import Held, on_chip
from ferrum_numba.linalg.panels import LuPanel, in_registers
from ferrum_numba.linalg.sizes import (
    ALONG_ROWS,
    is_small,
    members_for,
    panel_shape,
    panel_width,
    prefers_panels,
    team_for,
)
from ferrum_numba.linalg.status import STATUS
from ferrum_numba.linalg.steps import block, by_halves, set_identity, substitute, subtract_product
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.views import diagonal

PIVOT = np.dtype(np.int32)
_WHOLE_IN_BATCHES = 96  # rows, up to which row exchanges cost more than panels save
_FEW_COLUMNS = 32  # more right-hand sides than this, and than rows, are worth sharing out


def _row_of(a: Any) -> Held:
    return Held(shape=(1, a.shape[-1]), dtype=a.dtype)


def flags_for(status: Any) -> Held:
    return Held(shape=(1, 1), dtype=STATUS) if status is None else Held(target=as_element(status))


def _diagonal_of(a: Any) -> Held:
    return Held(as_column(diagonal(a, 0, -2, -1)))


def find_zero_on_diagonal(a: Any, status: Any) -> None:
    if status is not None:
        on_chip(FindZero(), _diagonal_of(a), flags_for(status), members=a.shape[-1])


def _tiles(a: Any, lu: Any, pivots: Any, status: Any) -> tuple[Held, ...]:
    return Held(a, lu), Held(target=pivots), flags_for(status), _row_of(lu)


def factor(a: Any, lu: Any, pivots: Any, status: Any = None) -> None:
    rows, columns = a.shape[-2:]
    if not prefers_panels(lu, _WHOLE_IN_BATCHES) and is_small(
        lu, *_tiles(lu, lu, pivots, status), alone=ALONG_ROWS
    ):
        if a.dtype != lu.dtype:
            copyto(lu, a, "unsafe")
        tiles = _tiles(a if a.dtype == lu.dtype else lu, lu, pivots, status)
        size, members = team_for(lu, lu)
        return on_chip(Eliminate(size), *tiles, members=members, numbers=(0,))

    width = panel_width(lu)

    def panel(start: int, stop: int) -> None:
        part, own = block(lu, (start, None), (start, stop)), block(pivots, (start, stop))
        if shape := panel_shape(part, width):
            in_registers(LuPanel(shape), part, part, own, numbers=(start,))
        else:
            tiles = _tiles(part, part, own, None)
            on_chip(Eliminate(0), *tiles, members=rows - start, numbers=(start,))
        exchange_beside(own, block(lu, (start, None)), start, stop)

    def update(start: int, middle: int, stop: int) -> None:
        done, later, below = (start, middle), (middle, stop), (middle, None)
        upper = block(lu, done, later)
        substitute(block(lu, done, done), upper, lower=True, unit_diagonal=True)
        if middle < rows:
            subtract_product(block(lu, below, done), upper, block(lu, below, later))

    copyto(lu, a, "unsafe")
    by_halves(0, min(rows, columns), width, panel, update)
    if columns > rows:
        update(0, rows, columns)
    find_zero_on_diagonal(lu, status)


def _factored(a: Any, dtype: Any, status: Any = None) -> tuple[Any, Any]:
    lu, pivots = a.temporary(a.shape, dtype), a.temporary((*a.shape[:-1], 1), PIVOT)
    factor(a, lu, pivots, status)
    return lu, pivots


def _is_one_kernel(a: Any, x: Any, *tiles: Held, **limit: int) -> bool:
    """A matrix that several systems share is read again for each, so it must be tiny."""
    n, batch = a.shape[-1], x.shape[:-2]
    shared = a.size < in_batch(a, batch).size and n > _FEW_COLUMNS // 2
    few = x.shape[-1] <= max(n, _FEW_COLUMNS)
    return few and not shared and is_small(x, *tiles, **limit)


def solve_by_factors(lu: Any, pivots: Any, b: Any, x: Any, trans: str = "N") -> None:
    """The operands have the dtype of `x`."""
    tiles = Held(lu), Held(pivots), Held(b, x)
    if _is_one_kernel(lu, x, *tiles):
        return on_chip(SolveByFactors(trans), *tiles, members=members_for(x, lu.shape[-1]))
    if trans == "N":
        exchange(pivots, b, x)
        substitute(lu, x, lower=True, unit_diagonal=True)
        substitute(lu, x, lower=False)
    else:
        y = x.temporary(x.shape, x.dtype)
        substitute(lu, b, y, lower=False, trans=trans)
        substitute(lu, y, lower=True, trans=trans, unit_diagonal=True)
        exchange(pivots, y, x, undo=True)


def solve(a: Any, b: Any, x: Any, status: Any = None) -> None:
    """Without `b`, the inverse. `status` has the batch axes of `x`."""
    square, flags = Held(shape=a.shape[-2:], dtype=x.dtype), flags_for(status)
    row = Held(shape=(1, a.shape[-1]), dtype=x.dtype)
    limit = {"alone": ALONG_ROWS} if x.shape[-1] <= 2 else {}  # its substitution is scalar
    if not prefers_panels(a, _WHOLE_IN_BATCHES) and _is_one_kernel(
        a, x, square, Held(target=x), flags, row, **limit
    ):
        a, b = converted(a, x.dtype), None if b is None else converted(b, x.dtype)
        size, members = team_for(x, a)
        algorithm = Solve(size, inverts=b is None, by_columns=0 < size < 2 * x.shape[-1])
        return on_chip(algorithm, Held(a), Held(b, x), flags, row, members=members)
    shared = a.shape[:-2] != x.shape[:-2]
    lu, pivots = _factored(a, x.dtype, None if shared else status)
    if shared:
        find_zero_on_diagonal(lu, status)
    if b is None:
        set_identity(b := x.temporary(x.shape[-2:], x.dtype))
    solve_by_factors(lu, pivots, converted(b, x.dtype), x)


def determinant(a: Any, *results: Any) -> None:
    """One result is the determinant, and two are its sign and logarithm."""
    n, dtype = a.shape[-1], results[0].dtype
    square, pivots = Held(shape=(n, n), dtype=dtype), Held(shape=(n, 1), dtype=PIVOT)
    row, targets = Held(shape=(1, n), dtype=dtype), [Held(target=as_element(x)) for x in results]
    if not prefers_panels(a, _WHOLE_IN_BATCHES) and is_small(a, square, pivots, row, *targets):
        a = converted(a, dtype)
        size, members = team_for(a, a)
        return on_chip(Determinant(size), Held(a), pivots, row, *targets, members=members)
    lu, exchanges = _factored(a, dtype)
    on_chip(DiagonalProduct(), _diagonal_of(lu), Held(exchanges), *targets, members=n)
