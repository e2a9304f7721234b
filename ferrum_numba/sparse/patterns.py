"""Where a matrix's entries are, and what follows from that alone. Nothing here ever changes."""

from __future__ import annotations

from typing import Any, NamedTuple

from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.sparse.kernels.serial import DESCENTS, GROUP
from ferrum_numba.sparse.structure import (
    analysis,
    counting,
    gathered,
    index_dtype,
    places_of,
    run_of_each,
    starts_in,
    starts_of,
)
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.sorting.functions import order_by
from ferrum_numba.tensor.tensor import Tensor

Shape = tuple[int, int]

_COLUMNS_PER_ENTRY = 8  # up to which counting each column's entries is quicker than sorting


@fuse
def _follows(row: Any, column: Any, row_before: Any, column_before: Any) -> Any:
    return (row > row_before) | (row == row_before) & (column > column_before)


def span_table(starts: Tensor, span: int, steps: int) -> Tensor:
    """The table that `kernels.carries` describes, for rows that begin at the steps in `starts`."""
    edges = xp.minimum(xp.arange(-(-steps // span) + 1, device=starts.device) * span, steps)
    rows = xp.searchsorted(starts[1:], edges.astype(starts.dtype), side="right").astype(
        starts.dtype
    )
    return xp.stack([rows, gathered(starts, rows) // span], axis=1)


def _narrowest(shape: Shape, entries: int, *indices: Tensor) -> list[Tensor]:
    return [each.astype(index_dtype(shape, entries), copy=False) for each in indices]


class Pattern:
    """Compressed rows. Their columns may be in any order and may repeat, unless it is canonical."""

    def __init__(
        self, shape: Shape, indptr: Tensor, indices: Tensor, canonical: bool | None = None
    ) -> None:
        self.shape, self.device, self.entries = shape, indptr.device, indices.size
        self.indptr, self.indices = _narrowest(shape, indices.size, indptr, indices)
        self.index, self._canonical = self.indptr.dtype, canonical
        self.analyses: dict[Any, Any] = {}

    def find_rows(self) -> Tensor:
        return run_of_each(self.indptr, self.entries)

    @analysis
    def rows(self) -> Tensor:
        """The row of each entry, for those who need it often enough to keep it."""
        return self.find_rows()

    def lengths(self) -> Tensor:
        return self.indptr[1:] - self.indptr[:-1]

    @analysis
    def longest_row(self) -> int:
        return xp.max(self.lengths()).item() if self.entries else 0

    def is_canonical(self) -> bool:
        if self._canonical is None:
            self._canonical = self.entries < 2 or self._ascends()
        return self._canonical

    @analysis
    def _ascends(self) -> bool:
        if self.device.type == "cpu":
            return not Request(DESCENTS, (), (self.indices, self.indptr))().item()
        rows, columns = self.find_rows(), self.indices
        return bool(xp.all(_follows(rows[1:], columns[1:], rows[:-1], columns[:-1])))

    @analysis
    def assembly(self) -> Assembly:
        return Coordinates(self.shape, self.find_rows(), self.indices).assembly()

    @analysis
    def transposed(self) -> tuple[Pattern, Tensor]:
        """With the place here of each of its entries."""
        if self.device.type == "cpu" and self.entries:
            arrays = self.indices, self.indptr, self.indices
            order, indices, indptr = Request(GROUP, (self.shape[1], True, False), arrays)()
        else:
            order = xp.argsort(self.indices).astype(self.index)
            indptr = starts_in(self.indices, self.shape[1])
            indices = gathered(self.find_rows(), order)
        return Pattern(
            (self.shape[1], self.shape[0]), indptr, indices, self._canonical or None
        ), order

    def _indptr_of(self, mask: Tensor) -> Tensor:
        return gathered(starts_of(mask, self.index), self.indptr)

    def selected(self, mask: Tensor) -> tuple[Pattern, Tensor]:
        """The entries for which `mask` holds, with their places here."""
        places = places_of(mask, self.index)
        indices = gathered(self.indices, places)
        return Pattern(self.shape, self._indptr_of(mask), indices, self._canonical or None), places

    @analysis
    def triangle(self, lower: bool, strict: bool) -> tuple[Pattern, Tensor]:
        rows = self.find_rows()
        larger, smaller = (rows, self.indices) if lower else (self.indices, rows)
        return self.selected(smaller < larger if strict else smaller <= larger)

    @analysis
    def middles(self) -> Tensor:
        """In each sorted row, the place of the first entry that is not left of the diagonal."""
        before = self._indptr_of(self.indices < self.find_rows())
        return self.indptr[:-1] + (before[1:] - before[:-1])

    @analysis
    def spans(self, span: int) -> Tensor:
        """For steps that are each an entry or the end of a row."""
        rows = self.shape[0]
        return span_table(self.indptr + counting(rows + 1, self.indptr), span, rows + self.entries)


class Assembly(NamedTuple):
    """Each row of `sources` lists the given entries that add up to one of the canonical pattern."""

    pattern: Pattern
    sources: Pattern


class Coordinates:
    """A row and a column for each entry, in any order."""

    def __init__(self, shape: Shape, rows: Tensor, columns: Tensor) -> None:
        self.shape, self.device = shape, rows.device
        self.rows, self.columns = _narrowest(shape, rows.size, rows, columns)
        self.analyses: dict[Any, Any] = {}

    def _sorted(self) -> tuple[Pattern, Tensor]:
        """With the duplicates side by side, and the place here of each entry."""
        rows, columns, (height, width) = self.rows, self.columns, self.shape
        if rows.size < 2 or not xp.any(_follows(rows[:-1], columns[:-1], rows[1:], columns[1:])):
            return Pattern(self.shape, starts_in(rows, height), columns), counting(rows.size, rows)
        if self.device.type == "cpu" and width <= _COLUMNS_PER_ENTRY * rows.size:
            order, rows, starts = Request(GROUP, (width, False, False), (columns, rows, rows))()
            order, columns, starts = Request(GROUP, (height, True, True), (rows, starts, order))()
            return Pattern(self.shape, starts, columns), order
        order = order_by([(rows, False), (columns, False)], 0).astype(rows.dtype, copy=False)
        return Pattern(self.shape, starts_in(rows, height), gathered(columns, order)), order

    @analysis
    def assembly(self) -> Assembly:
        (pattern, order), index, given = self._sorted(), self.rows.dtype, self.rows.size
        if pattern.is_canonical():
            return Assembly(pattern, Pattern((given, given), counting(given + 1, order), order))
        rows, columns = pattern.find_rows(), pattern.indices
        is_new = xp.ones(given + 1, bool, device=self.device)  # the last ends the last run
        _follows(rows[1:], columns[1:], rows[:-1], columns[:-1], out=is_new[1:-1])
        starts = places_of(is_new, index)
        indptr, columns = pattern._indptr_of(is_new[:-1]), gathered(columns, starts[:-1])
        pattern = Pattern(self.shape, indptr, columns, canonical=True)
        return Assembly(pattern, Pattern((pattern.entries, given), starts, order))
