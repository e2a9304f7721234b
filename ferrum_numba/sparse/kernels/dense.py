"""Products with dense matrices: a sparse one times a dense one, and a sample of two dense ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.jit.bundles import Carried, each
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select
from ferrum_numba.sparse.kernels.access import Strip, member_of, read, read_index, write
from ferrum_numba.sparse.kernels.carries import adding_carries, first_row
from ferrum_numba.sparse.kernels.routines import Pass, Routine, Work, operation

_IN_FLIGHT = 4
_WAVES = 8
_SHORTEST_SPAN, _CPU_SPAN = 32, 4096


def span_for(steps: int, longest_row: int, width: int, device: Any) -> int:
    """A power of two. One thread adds a row's carries, so it should not have far more of those."""
    if device.type != "cuda":
        return _CPU_SPAN
    threads = _WAVES * device.limits.sm_count * device.limits.threads_per_sm
    span = max(_SHORTEST_SPAN, steps * -(-width // 4) // threads, math.isqrt(longest_row) // 2)
    return 1 << span.bit_length() - 1


@dataclass(frozen=True)
class SpanOfRows(Routine):
    """An item is a strip of the result's columns and a span of steps: entries and ends of rows."""

    strip: Strip
    index: DType

    def _sum(self, given: Any, first: Value, stop: Value, column: Value) -> Any:
        sums, together = Carried(self.strip.zeros()), _IN_FLIGHT if on_gpu() else 1
        for start in loop(first, stop, together, rolled=True):
            places = [(start + i, not i or start + i < stop) for i in range(together)]
            sources = [read_index(given.indices, at, self.index, exists) for at, exists in places]
            entries = [read(given.values, at, self.strip.dtype, exists) for at, exists in places]
            rows = [
                self.strip.read(
                    given.x, source * given.width + column, given.width - column, exists
                )
                for source, (_, exists) in zip(sources, places, strict=True)
            ]
            for entry, row in zip(entries, rows, strict=True):
                sums.set(each(lambda total, x, a=entry: total + a * x, sums.get(), row))
        return sums.get()

    def emit(self, item: Value, given: Any) -> None:
        span, column = item // given.strips, item % given.strips * self.strip.width
        first, last = (first_row(given, span + i, self.index) for i in range(2))
        entry = Variable(span * given.span - first)
        end = minimum((span + 1) * given.span, given.steps) - last
        for row in loop(first, last + 1):
            ends = row < last
            stop = select(ends, read_index(given.indptr, row + 1, self.index, ends), end)
            sums = self._sum(given, entry.get(), stop, column)
            place = select(ends, row, span) * given.width + column
            self.strip.write(
                select(ends, given.out, given.scratch), place, sums, given.width - column
            )
            entry.set(stop)


def _plan_spmm(
    x: Layout,
    values: Layout,
    indices: Layout,
    indptr: Layout,
    spans: Layout,
    device: Device,
    span: int,
) -> Work:
    rows, width, count = indptr.size - 1, x.shape[1], spans.shape[0] - 1
    strip = Strip.along(width, device, x)
    strips, steps = -(-width // strip.width), rows + indices.size
    numbers = {"width": width, "strips": strips, "span": span, "steps": steps}
    row_bytes = width * x.dtype.itemsize
    first = Pass(SpanOfRows(strip, indices.dtype), count * strips, numbers, steps * row_bytes)
    passes = [first, *adding_carries(spans, x.dtype, width, device)]
    return Work((rows, width), x.dtype, "spans of rows", passes, count * row_bytes)


@dataclass(frozen=True)
class SampledDot(Routine):
    """An item is an entry: a row of `a` times a row of `b`."""

    strip: Strip
    index: DType
    members: int

    @property
    def team(self) -> int:
        return self.members

    def emit(self, item: Value, given: Any) -> None:
        strip, member, depth = self.strip, member_of(self.team), given.depth
        row, column = (read_index(array, item, self.index) for array in (given.rows, given.columns))
        sums = Carried(strip.zeros())
        for k in loop(member * strip.width, depth, self.team * strip.width):
            a = strip.read(given.a, row * depth + k, depth - k)
            b = strip.read(given.b, column * depth + k, depth - k)
            sums.set(each(lambda total, x, y: total + x * y, sums.get(), a, b))
        write(given.out, item, strip.total(sums.get(), self.team), member == 0)


def _plan_sddmm(a: Layout, b: Layout, rows: Layout, columns: Layout, device: Device) -> Work:
    depth = a.shape[1]
    strip = Strip.along(depth, device, a, b)
    strips = depth // strip.width if device.type == "cuda" else 0
    team = 1 if strips < 4 else 4 if strips < 16 else 8 if strips < 128 else WARP
    nbytes = rows.size * max(64, depth * a.dtype.itemsize)
    only = Pass(SampledDot(strip, rows.dtype, team), rows.size, {"depth": depth}, nbytes)
    return Work(rows.shape, a.dtype, "sampled dot products", [only])


SPMM = operation("spmm", _plan_spmm, "x", "values", "indices", "indptr", "spans")
SDDMM = operation("sddmm", _plan_sddmm, "a", "b", "rows", "columns")
