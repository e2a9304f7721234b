"""Joining the parts of rows that were cut, when work was shared out in spans of equal length.

A span writes the rows that end in it, and leaves the sum of what follows them as its carry. The
`spans` table has a pair for each span, and one more: its first row, and the span where that began.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.sparse.kernels.access import member_of, read, read_index, total_of, write
from ferrum_numba.sparse.kernels.routines import Pass, Routine

_IN_FLIGHT = 8


def first_row(given: Any, span: Value, index: DType) -> Value:
    return read_index(given.spans, 2 * span, index)


@dataclass(frozen=True)
class AddCarries(Routine):
    """An item is a column of a span's first row. The carries are added in a fixed order."""

    dtype: DType
    index: DType
    one_column: bool
    members: int

    @property
    def team(self) -> int:
        return self.members

    def emit(self, item: Value, given: Any) -> None:
        width = 1 if self.one_column else given.width
        span, column = (item, 0) if self.one_column else (item // width, item % width)
        row, origin = (read_index(given.spans, 2 * span + i, self.index) for i in range(2))
        member, team, together = member_of(self.team), self.team, _IN_FLIGHT if on_gpu() else 1

        def add() -> None:
            total, place = Variable(constant(0, self.dtype)), row * width + column
            for start in loop(origin + member, span, team * together, rolled=True):
                carries = [
                    read(
                        given.scratch,
                        (start + i) * width + column,
                        self.dtype,
                        not i or start + i < span,
                    )
                    for i in range(0, team * together, team)
                ]
                total.set(total.get() + pairwise(operator.add, carries))
            carried, leads = total_of(total.get(), team), member == 0
            write(given.out, place, read(given.out, place, self.dtype, leads) + carried, leads)

        when((origin < span) & (row < first_row(given, span + 1, self.index)), add)


def adding_carries(spans: Layout, dtype: DType, width: int, device: Device) -> list[Pass]:
    count = spans.shape[0] - 1
    team = WARP if device.type == "cuda" and width == 1 else 1
    routine = AddCarries(dtype, spans.dtype, width == 1, team)
    nbytes = count * max(64, width * dtype.itemsize)  # each touches a cache line at least
    return [Pass(routine, count * width, {"width": width}, nbytes)] * (count > 1)
