"""Reading and writing the rows of one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.blas.cuda.operands import Steps
from ferrum_numba.blas.cuda.writing import address_of
from ferrum_numba.dnn.attention.cuda.specs import Form
from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.values import Value

Item = Sequence[Value]  # int32s: a head, and a place along each batch axis


class Line(NamedTuple):
    """A row of an array. One that is not `valid` reads as zeros and is not written."""

    item: Item
    position: Value
    valid: Condition


class View(NamedTuple):
    form: Form
    first: Value
    steps: Steps
    columns: Any

    def address(self, line: Line, column: Any = 0, offset: int = 0) -> tuple[Value, int]:
        """Of the element `offset` columns after `column`, as an access takes it."""
        across: Any = self.form.dtype.itemsize if self.form.dense else self.steps.across
        steps = self.steps._replace(across=across)
        at = address_of(self.first, steps, line.item, line.position, column)
        return (at, offset * across) if self.form.dense else (at + across * offset, 0)

    def _runs(self, offset: int, count: int) -> tuple[range, int]:
        """Where each access starts, and its alignment."""
        run = min(count, self.form.run)
        alignment = min(self.form.alignment, run * self.form.dtype.itemsize)
        return range(offset, offset + count, run), alignment

    def has(self, line: Line, column: Any, offset: int) -> Condition:
        return both(line.valid, self.columns - column > offset)

    def read(self, line: Line, column: Any = 0, offset: int = 0, count: int = 1) -> list[Value]:
        """A power of two of elements, from a multiple of that. Zeros lie beyond the row."""
        (starts, alignment), found = self._runs(offset, count), []
        for at in starts:
            place, wanted = self.address(line, column, at), self.has(line, column, at)
            found += load_elements(*place, self.form.dtype, starts.step, alignment, wanted)
        return found

    def write(self, line: Line, numbers: Sequence[Value], column: Any = 0, offset: int = 0) -> None:
        starts, alignment = self._runs(offset, len(numbers))
        for at in starts:
            place, run = self.address(line, column, at), numbers[at - offset :][: starts.step]
            store_elements(*place, self.form.dtype, run, alignment, self.has(line, column, at))
