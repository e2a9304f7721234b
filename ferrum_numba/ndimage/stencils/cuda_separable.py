"""A separable filter in one kernel: down the columns in registers, then along the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value
from ferrum_numba.ndimage.stencils.arithmetic import Weight
from ferrum_numba.ndimage.stencils.cuda_specs import MOST_STEPS, SeparableKernel, Strips
from ferrum_numba.ndimage.stencils.cuda_strip_block import (
    Read,
    StripBlock,
    flat_line,
    weighted_line,
)

_SHORT_ROW = 33  # taps, up to which the rows of a strip are unrolled
_LONG_SUM = 16  # taps. A shorter one keeps one order, so that a flat region stays exactly flat


class _Block(StripBlock):
    """It marches over its tile a strip at a time."""

    spec: SeparableKernel

    def _filtered(self, axis: int, read: Read, results: int, apart: int = 1) -> list[Any]:
        taps, rule = self.spec.taps[axis], self.form.rules[-axis]
        if taps == 1:
            return [read(result) for result in range(results)]
        given = self.given.weights[-taps:] if axis else self.given.weights[:taps]
        weights = [Weight(None if rule.weights is None else each) for each in given]
        may_regroup = rule.method != "sum" or (taps >= _LONG_SUM and not rule.exact)
        if self.spec.equal and may_regroup:
            return flat_line(rule, weights[0], taps, read, results, apart)
        return weighted_line(rule, weights, read, range(results), apart)

    def _down(self, column: Sequence[Any], has_column: Condition) -> None:
        for row, total in enumerate(self._filtered(0, column.__getitem__, self.height)):
            if len(self.form.rules) > 1:
                total = self.form.handed_on(total, self.given.divisors[0])
            self.keep(row, where(has_column, total, self.tile.fill))

    def _across(self, row: Value, place: Value) -> list[list[Any]]:
        return [self._filtered(1, self.row(row, place), self.spec.run, self.spec.depth)]

    def _all_entered(self, stored: Sequence[Any], top: Any) -> tuple[Any, ...]:
        return tuple(self.entered(x, self.tile.first[-2] + top + i) for i, x in enumerate(stored))

    def run(self) -> None:
        tile, height, margin = self.tile, self.height, self.spec.taps[0] - 1
        strips, out, rows = self.strip, tile.out, tile.height
        source, has_column = self.column_at()
        odd = margin % 2  # one more row first, so that a step's offsets are aligned in pairs
        most, count = (odd + margin + n for n in (MOST_STEPS * height, rows + height - 1 & -height))
        table = self.list_rows(most, count, lambda i: tile.first[-2] + i - odd)
        before, coming = self.listed(source, table, odd + margin)[odd:], Carried(self.blank(height))

        def fetch(top: Any) -> None:
            offsets = table + 8 * (odd + margin + top)
            coming.set(self.blank(height))  # which frees the registers of the last ones
            when(rows > top, lambda: coming.set(self.listed(source, offsets, height)))

        fetch(0)
        kept = Carried(self._all_entered(before, 0))
        for top in loop(0, rows, height, rolled=True):
            self.strip = strips + (top & height) * self.pitch
            column = kept.get() + self._all_entered(coming.get(), top + margin)
            if self.spec.fetches_first:
                fetch(top + height)
            self._down(column, has_column)
            kept.set(column[height:])
            if not self.spec.fetches_first:
                fetch(top + height)
            ptx.barrier()  # the strip is full, and nobody still reads the other one
            tile.out, tile.height = out + top * self.out_step, rows - top
            unrolls = self.spec.taps[1] <= _SHORT_ROW
            self.write_patches(self._across, 1, height if unrolls else minimum(rows - top, height))


def build(spec: SeparableKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Strips) -> None:
        _Block(spec, buffers, given, 2 * spec.strip.height).run()

    @cuda_jit
    def separable_filter(buffers: tuple[int, ...], constants: Strips) -> None:
        """A thread filters its column in registers, and leaves a strip of it in shared memory.
        While the next rows load, it makes 16 bytes of a row of that strip at a time."""
        filter_tile(buffers, constants)

    return separable_filter
