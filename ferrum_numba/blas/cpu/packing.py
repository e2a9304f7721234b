"""Copying a block of an operand into the order and the dtype that the multiplying kernels read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import encode_element, store
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast

_ROWS_AHEAD = 12


class Panels(NamedTuple):
    """Matrices cut into panels of `width` columns, with the bytes to the next of each thing."""

    address: Any
    item: Any
    panel: Any
    row: Any
    width: Any


@dataclass(frozen=True)
class Pack(RecordKernel):
    """The source is dense "across", dense "down", or "scattered".

    Whole vectors are written, and whole squares of them from a source that is dense down, so the
    target must have room for those.
    """

    source: DType
    target: DType
    order: str
    lanes: int

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Place, Panels

    def run(self, *records: Any) -> None:
        *spans, source, target = records
        items, rows, columns = (span.size for span in spans)
        panels = (columns + target.width - 1) // target.width
        copy = self._by_squares if self.order == "down" else self._by_rows
        for item in loop(0, items):
            one, into = (x._replace(address=x.address + item * x.item) for x in (source, target))
            copy(rows, columns, panels, one, into)

    def _by_rows(
        self, rows: Value, columns: Value, panels: Value, source: Place, target: Panels
    ) -> None:
        step = None if self.order == "across" else source.across
        for row in loop(0, rows):
            for panel in loop(0, panels):
                first = panel * target.width
                for within in loop(0, minimum(columns - first, target.width), self.lanes):
                    column = first + within
                    address = source.address + row * source.down + column * source.across
                    prefetch(address + _ROWS_AHEAD * source.down)
                    number = spaced.read(address, step, self.source, self.lanes, columns - column)
                    self._write(target, panel, row, within, self._parts(number))

    def _by_squares(
        self, rows: Value, columns: Value, panels: Value, source: Place, target: Panels
    ) -> None:
        lanes = self.lanes
        for panel in loop(0, panels):
            first = panel * target.width
            for within in loop(0, minimum(columns - first, target.width), lanes):
                starts = [
                    source.address + minimum(first + within + i, columns - 1) * source.across
                    for i in range(lanes)
                ]
                for row in loop(0, rows, lanes):
                    down = row * self.source.itemsize
                    numbers = [
                        spaced.read(x + down, None, self.source, lanes, rows - row) for x in starts
                    ]
                    squares = map(simd.transposed, zip(*map(self._parts, numbers), strict=True))
                    for i, parts in enumerate(zip(*squares, strict=True)):
                        self._write(target, panel, row + i, within, parts)

    def _parts(self, number: Any) -> list[Value]:
        return encode_element(cast(number, self.target), self.target)

    def _write(
        self, target: Panels, panel: Value, row: Value, column: Value, parts: Sequence[Value]
    ) -> None:
        address = target.address + panel * target.panel + row * target.row
        vector = simd.interleave(*parts) if len(parts) > 1 else parts[0]
        store(address + column * self.target.itemsize, vector)
