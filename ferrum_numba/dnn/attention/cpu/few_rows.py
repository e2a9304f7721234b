"""The forward pass for queries too few to fill the lanes, as in decoding.

The lanes lie along the width for the products, and along the keys for the softmax. Dense keys and
values are read where they are. A row's vector from some column is a panel's line `column + row`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from ferrum_numba.dnn.attention.cpu.kernel import STEP, AttentionKernel, Block, exp, larger
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, Combine, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.values import Value, select, shuffle

_NAMES = "key", "value"
_AHEAD = 32  # keys between the one that is read and the one that is prefetched
_STEP = STEP - _AHEAD
_VECTORS = 4  # of a row of the result, summed in registers at once


@dataclass(frozen=True)
class FewRowsKernel(AttentionKernel):
    def run(self, *records: Any) -> None:
        _FewRows(self, *records).attend()


def _over_lanes(combine: Combine, x: Value) -> Value:
    """The same in every lane."""
    for bit in range(x.lanes.bit_length() - 1):
        x = combine(x, shuffle([i ^ 1 << bit for i in range(x.lanes)], x))
    return x


def _lane_sums(vectors: Sequence[Value]) -> Value:
    """Lane i is the sum of vector i."""
    return pairwise(lambda a, b: add(*simd.deinterleave(simd.joined([a, b]))), vectors)


class _FewRows(Block):
    def _list(self, count: Value, which: int, row: Value, start: Value) -> None:
        """Note where a streamed row is. Gathering is slow, so a strided one is copied, once."""
        if not self.forms[_NAMES[which]][1]:
            when(row < count, partial(self._copy, _NAMES, which, row, start))
            start = self.memory.of("streamed", which) + row * self.sizes.pitch
        store(self._entry(which, row), start)

    def _entry(self, which: int, row: Value) -> Value:
        return self.memory.terms + 8 * (2 * row + which)

    def _listed(self, which: int, row: Value) -> Value:
        return load(self._entry(which, row), np.int64)

    def _read(self, which: int, row: Value, column: Value, whole: bool) -> Value:
        (dtype, dense), start = self.forms[_NAMES[which]], self._listed(which, row)
        dtype = dtype if dense else self.real
        at, lanes = start + column * dtype.itemsize, self.panels.lanes
        prefetch(self._listed(which, row + _AHEAD) + column * dtype.itemsize)
        if whole:
            return simd.load_elements(at, dtype, lanes)
        return simd.load_run(at, dtype, lanes, self._width(_NAMES[which]) - column)

    def _start(self, name: str, row: Value) -> Value:
        (member, position), place = self._own(row), self.places[name]
        return place.address + member * place.item + position * place.down

    def _read_own(self, name: str, row: Value, column: Value, stop: Value) -> Value:
        start = self._start(name, row)
        return self.panels.read(self._rows(name, start), start, column, stop)

    def _products(self, row: Value, top: Value) -> Value:
        """With a vector of keys from `top`. Spare lanes repeat the last key."""
        panels, width = self.panels, self.sizes.key_width
        sums, edge = Carried(panels.filled(0) * panels.lanes), width & -panels.lanes
        for whole, start, stop in (True, 0, edge), (False, edge, width):
            for column in loop(start, stop, panels.lanes, rolled=True):
                (query,) = panels.get(self.memory.resident_0, column + row)
                keys = (self._read(0, top + i, column, whole) for i in range(panels.lanes))
                sums.set(tuple(x + query * key for x, key in zip(sums.get(), keys, strict=True)))
        return _lane_sums(sums.get())

    def _row_scores(self, row: Value, first: Value, top: Value, count: Value) -> Value:
        scores, stop = self._products(row, top) * self.scale, first + count
        if "mask" in self.places:
            terms = self._read_own("mask", row, first + top, stop)
            hides = self.forms["mask"][0] == np.bool_
            scores = select(terms != 0, scores, -math.inf) if hides else scores + terms
        if self.spec.causal:
            stop = minimum(stop, self._own(row)[1] + self.shift + 1)
        return select(simd.lane_numbers(scores.lanes) < stop - first - top, scores, -math.inf)

    def _add_values(self, row: Value, count: Value, factor: Value) -> None:
        panels, memory, width = self.panels, self.memory, self.sizes.value_width
        edge = width & -(_VECTORS * panels.lanes)
        for vectors, start, stop in (_VECTORS, 0, edge), (1, edge, width):
            for left in loop(start, stop, vectors * panels.lanes, rolled=True):
                columns = [left + i * panels.lanes for i in range(vectors)]
                sums = Carried(panels.filled(0) * vectors)
                for key in loop(0, count, rolled=True):
                    weight = load(memory.dots_0 + key * self.real.itemsize, self.real)
                    values = [self._read(1, key, column, vectors > 1) for column in columns]
                    if self.hides:
                        values = [select(panels.filled(0)[0] == weight, 0.0, x) for x in values]
                    sums.set(tuple(x + weight * y for x, y in zip(sums.get(), values, strict=True)))
                for column, fresh in zip(columns, sums.get(), strict=True):
                    (old,) = panels.get(memory.sums_0, column + row)
                    panels.put(memory.sums_0, column + row, [old * factor + fresh])

    def _step(self, row: Value, first: Value, count: Value) -> None:
        """A row's peak and its lanes' totals are kept in the panels that gradients would use."""
        panels, memory, size = self.panels, self.memory, self.real.itemsize
        (before,), (total,) = panels.get(memory.dots_1, row), panels.get(memory.sums_1, row)
        peaks, fresh = Carried(before), Carried(panels.filled(0)[0])
        for top in loop(0, count, panels.lanes, rolled=True):
            scores = self._row_scores(row, first, top, count)
            store(memory.dots_0 + top * size, scores)
            peaks.set(larger(peaks.get(), scores))
        peak = _over_lanes(larger, peaks.get())
        reference = select(peak == -math.inf, 0.0, peak)
        for at in loop(memory.dots_0, memory.dots_0 + count * size, panels.pitch, rolled=True):
            weights = exp(load(at, self.real, panels.lanes) - reference)
            store(at, weights)
            fresh.set(fresh.get() + weights)
        factor = exp(before - reference)
        panels.put(memory.dots_1, row, [peak])
        panels.put(memory.sums_1, row, [total * factor + fresh.get()])
        self._add_values(row, count, factor)

    def _finish(self, row: Value) -> None:
        panels, memory, width = self.panels, self.memory, self.sizes.value_width
        total = _over_lanes(add, *panels.get(memory.sums_1, row))
        mass, dtype = select(self.spoiled.get(), math.nan, total), self.forms["out"][0]
        factor, start = select(mass == 0, 0.0, 1 / mass), self._start("out", row)
        for column in loop(0, width, panels.lanes, rolled=True):
            (sums,) = panels.get(memory.sums_0, column + row)
            simd.store_run(start + column * dtype.itemsize, dtype, sums * factor, width - column)
        if "lse" in self.places:
            lse = panels.get(memory.dots_1, row)[0] + FUNCTIONS["log"](mass)
            store(self._start("lse", row), lse.lane(0))

    def attend(self) -> None:
        panels, memory, sizes = self.panels, self.memory, self.sizes
        rows = partial(loop, 0, sizes.queries * sizes.group, rolled=True)
        for row in rows():
            for column in loop(0, sizes.key_width, panels.lanes, rolled=True):
                query = self._read_own("query", row, column, sizes.key_width)
                panels.put(memory.resident_0, column + row, [query])
            for column in loop(0, sizes.value_width, panels.lanes, rolled=True):
                panels.put(memory.sums_0, column + row, panels.filled(0))
            panels.put(memory.dots_1, row, panels.filled(-math.inf))
            panels.put(memory.sums_1, row, panels.filled(0))
        stop = self._keys_seen()
        for first in loop(0, stop, _STEP, rolled=True):
            count = minimum(stop - first, _STEP)
            self._stream(_NAMES, 0, first, minimum(stop - first, STEP), partial(self._list, count))
            count = select(self.spoiled.get(), 0, count)  # a missing page's rows are not listed
            for spare in loop(count, count + (-count & panels.lanes - 1), rolled=True):
                store(self._entry(0, spare), self._listed(0, count - 1))
            for row in rows():
                self._step(row, first, count)
        for row in rows():
            self._finish(row)
