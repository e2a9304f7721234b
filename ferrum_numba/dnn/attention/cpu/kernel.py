"""A block of resident rows in the lanes, and the other side's rows streamed past them.

The forward pass and the gradient of the queries keep queries, a group's heads in turn for each
position. The gradients of keys and values keep keys.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.records import RecordKernel
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.core.dtypes import DType
from ferrum_numba.dnn.attention.cpu.lanes import Panels, Rows
from ferrum_numba.dnn.attention.problem import OF_VALUES
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum, when
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.series.exponentials import exp2_or_zero
from ferrum_numba.jit.values import Value, constant, select

STEP = 96  # streamed rows at a time, a multiple of every height and of the lanes


class Sizes(NamedTuple):
    """`top` is the block's first row. `pitch` is that of the copies of streamed rows."""

    top: Any
    queries: Any
    keys: Any
    group: Any
    key_width: Any
    value_width: Any
    scale: Any
    pitch: Any


class Pages(NamedTuple):
    size: Any
    total: Any
    key_step: Any
    value_step: Any


class Memory(NamedTuple):
    """Two lists of addresses; then pairs of panels, and of copies of the streamed rows."""

    starts: Any
    mask_starts: Any
    terms: Any
    resident_0: Any
    resident_1: Any
    sums_0: Any
    sums_1: Any
    dots_0: Any
    dots_1: Any
    streamed_0: Any
    streamed_1: Any

    def of(self, name: str, which: int) -> Value:
        return getattr(self, f"{name}_{which}")


@dataclass(frozen=True)
class AttentionKernel(RecordKernel):
    """`arrays` has each one's name and dtype, and whether its rows are dense."""

    arrays: tuple[tuple[str, DType, bool], ...]
    panels: Panels
    causal: bool

    @property
    def records(self) -> tuple[Any, ...]:
        return Sizes, Pages, Memory, *[Place] * len(self.arrays)

    def run(self, *records: Any) -> None:
        block = Block(self, *records)
        if "grad_key" in block.places:
            return block.key_gradients()
        return block.query_gradient() if "grad_query" in block.places else block.attend()


def exp(x: Value) -> Value:
    return exp2_or_zero(x * math.log2(math.e))


def larger(a: Value, b: Value) -> Value:
    return select(b > a, b, a)


class Block:
    def __init__(
        self, spec: AttentionKernel, sizes: Sizes, pages: Pages, memory: Memory, *places: Place
    ) -> None:
        self.spec, self.panels, self.sizes, self.pages = spec, spec.panels, sizes, pages
        self.places = {name: x for (name, *_), x in zip(spec.arrays, places, strict=True)}
        self.forms = {name: (dtype, dense) for name, dtype, dense in spec.arrays}
        self.memory, self.real, self.by_key = memory, spec.panels.real, "grad_key" in self.places
        self.scale = sizes.scale.view(np.float64).astype(self.real)
        self.hides = spec.causal or ("mask" in self.forms and self.forms["mask"][0] == np.bool_)
        self.keys, self.shift = sizes.keys, constant(0, np.int64)
        self.spoiled = Variable(constant(False, np.bool_))
        if "lengths" in self.places:
            length = self._index("lengths", 0)
            self.spoiled.set((length < 0) | (length > sizes.keys))
            self.keys = select(self.spoiled.get(), 0, length)
            self.shift = self.keys - sizes.queries
        for row in loop(0, self.panels.rows, rolled=True):
            store(memory.starts + 4 * row, self._own(row)[1].astype(np.int32))
        firsts = range(0, 4 * self.panels.rows, 4 * self.panels.lanes)
        self.positions = [load(memory.starts + at, np.int32, self.panels.lanes) for at in firsts]

    def _index(self, name: str, column: Any) -> Value:
        place = self.places[name]
        return load(place.address + column * place.across, self.forms[name][0]).astype(np.int64)

    def _width(self, name: str) -> Value:
        return self.sizes.value_width if name in OF_VALUES else self.sizes.key_width

    def _own(self, row: Any) -> tuple[Any, Value]:
        """A resident row's head in its group, and its position. Spare lanes repeat the last row."""
        sizes = self.sizes
        if self.by_key:
            return 0, minimum(sizes.top + row, sizes.keys - 1)
        number = minimum(sizes.top + row, sizes.queries * sizes.group - 1).view(np.uint64)
        position = (number // sizes.group.view(np.uint64)).view(np.int64)
        return number.view(np.int64) - position * sizes.group, position

    def _rows(self, name: str, starts: Value) -> Rows:
        dtype, dense = self.forms[name]
        return Rows(starts, dtype, None if dense else self.places[name].across)

    def _resident(self, name: str, starts: Value | None = None, head: Any = 0) -> Rows:
        place, starts = self.places[name], self.memory.starts if starts is None else starts
        for row in loop(0, self.panels.rows, rolled=True):
            member, position = self._own(row)
            offset = (head + member) * place.item + position * place.down
            store(starts + 8 * row, place.address + offset)
        return self._rows(name, starts)

    def _begin(self, names: Sequence[str], summed: Sequence[str]) -> None:
        panels, memory = self.panels, self.memory
        for i, name in enumerate(names):
            panels.fill(memory.of("resident", i), self._resident(name), 0, self._width(name))
        for i, name in enumerate(summed):
            for line in loop(0, self._width(name) + panels.height):
                panels.put(memory.of("sums", i), line, panels.filled(0))

    def _end(self, which: int, name: str, factors: Sequence[Any]) -> None:
        sums, width = self.memory.of("sums", which), self._width(name)
        for line in loop(0, width):
            self.panels.put(sums, line, [*map(mul, self.panels.get(sums, line), factors)])
        self.panels.drain(sums, self._resident(name), width)

    def _write_each(self, name: str, numbers: Sequence[Value]) -> None:
        self.panels.put(self.memory.dots_0, 0, numbers)
        self.panels.drain(self.memory.dots_0, self._resident(name), constant(1, np.int64))

    def _stream(
        self,
        names: Sequence[str],
        member: Any,
        first: Value,
        count: Value,
        take: Callable[..., None] | None = None,
    ) -> None:
        """Copy rows, or give `take` each one's array, its number and its address."""
        take = take or partial(self._copy, names)
        for row in loop(0, count, rolled=True):
            position, block = first + row, constant(0, np.int64)
            exists: Condition = True
            if "table" in self.places:
                page = (position.view(np.uint64) // self.pages.size.view(np.uint64)).view(np.int64)
                position, block = position - page * self.pages.size, self._index("table", page)
                exists = (block >= 0) & (block < self.pages.total)
                self.spoiled.set(self.spoiled.get() | ~exists)
            for i, name in enumerate(names):
                place = self.places[name]
                start = place.address + member * place.item + position * place.down
                start += block * self.pages[2 + i]
                when(exists, partial(take, i, row, start))

    def _copy(self, names: Sequence[str], which: int, row: Value, start: Value) -> None:
        name, target = names[which], self.memory.of("streamed", which) + row * self.sizes.pitch
        rows, width = self._rows(name, start), self._width(name)
        for column in loop(0, width, self.panels.lanes, rolled=True):
            store(
                target + column * self.real.itemsize, self.panels.read(rows, start, column, width)
            )

    def _dots(self, which: int, count: Value) -> None:
        memory, steps = self.memory, (self.sizes.pitch, self.real.itemsize)
        self.panels.multiply(
            memory.of("streamed", which), steps, memory.of("resident", which),
            (count, self._width(("key", "value")[which])),
            partial(self.panels.put, memory.of("dots", which)),
        )  # fmt: skip

    def _mix(self, weights: Value, which: int, sums: Value, count: Value, factors: Any) -> None:
        def finish(line: Value, fresh: Sequence[Value]) -> None:
            terms = zip(self.panels.get(sums, line), factors, fresh, strict=True)
            self.panels.put(sums, line, [old * factor + new for old, factor, new in terms])

        steps, width = (self.real.itemsize, self.sizes.pitch), self._width(("key", "value")[which])
        streamed = self.memory.of("streamed", which)
        self.panels.multiply(streamed, steps, weights, (width, count), finish, self.hides)

    def _scores(self, first: Value, count: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Each streamed row's, with minus infinity for the pairs that are hidden."""
        panels, memory = self.panels, self.memory
        self._dots(0, count)
        if "mask" in self.places:
            mask = self._rows("mask", memory.mask_starts)
            panels.fill(memory.terms, mask, first, count)
        for row in loop(0, count, rolled=True):
            scores = [x * self.scale for x in panels.get(memory.dots_0, row)]
            if "mask" in self.places and mask.dtype != np.bool_:
                scores = [*map(add, scores, panels.get(memory.terms, row))]
            elif "mask" in self.places:
                pairs = zip(panels.get(memory.terms, row), scores, strict=True)
                scores = [select(term != 0, x, -math.inf) for term, x in pairs]
            if self.spec.causal:
                other = (first + row - self.shift).astype(np.int32)
                seen = (own <= other if self.by_key else own >= other for own in self.positions)
                scores = [select(*pair, -math.inf) for pair in zip(seen, scores, strict=True)]
            yield row, scores

    def _keys_seen(self) -> Value:
        last = self._own(self.panels.rows - 1)[1] + self.shift
        return minimum(self.keys, last + 1) if self.spec.causal else self.keys

    def _key_steps(self) -> Iterator[tuple[Value, Value]]:
        if "mask" in self.places:
            self._resident("mask", self.memory.mask_starts)
        stop = self._keys_seen()
        for first in loop(0, stop, STEP, rolled=True):
            count = minimum(stop - first, STEP)
            self._stream(("key", "value"), 0, first, count)
            yield first, count

    def attend(self) -> None:
        panels, dots = self.panels, self.memory.dots_0
        self._begin(["query"], ["out"])
        peaks, totals = Carried(panels.filled(-math.inf)), Carried(panels.filled(0))
        for first, count in self._key_steps():
            before = peaks.get()
            for row, scores in self._scores(first, count):
                panels.put(dots, row, scores)
                peaks.set(tuple(map(larger, peaks.get(), scores)))
            references = [select(peak == -math.inf, 0.0, peak) for peak in peaks.get()]
            fresh = Carried(panels.filled(0))
            for row in loop(0, count, rolled=True):
                weights = [
                    exp(x - y) for x, y in zip(panels.get(dots, row), references, strict=True)
                ]
                panels.put(dots, row, weights)
                fresh.set(tuple(map(add, fresh.get(), weights)))
            factors = [exp(x - y) for x, y in zip(before, references, strict=True)]
            totals.set(tuple(map(add, map(mul, totals.get(), factors), fresh.get())))
            self._mix(dots, 1, self.memory.sums_0, count, factors)
        masses = [select(self.spoiled.get(), math.nan, total) for total in totals.get()]
        self._end(0, "out", [select(mass == 0, 0.0, 1 / mass) for mass in masses])
        if "lse" in self.places:
            self._write_each("lse", [*map(add, peaks.get(), map(FUNCTIONS["log"], masses))])

    def _differentiate(self, first: Value, count: Value, summaries: Any) -> None:
        """Leave the weights in the first panel of dots, and the scores' gradients in the second."""
        panels, memory = self.panels, self.memory
        self._dots(1, count)
        for row, scores in self._scores(first, count):
            lse, deltas = summaries(row)
            weights = [
                select(score == -math.inf, 0.0, exp(score - x))
                for score, x in zip(scores, lse, strict=True)
            ]
            terms = zip(weights, panels.get(memory.dots_1, row), deltas, strict=True)
            slopes = [(w, w * (dot - delta)) for w, dot, delta in terms]
            panels.put(memory.dots_0, row, weights)
            panels.put(
                memory.dots_1, row, [select(w == 0, 0.0, x) if self.hides else x for w, x in slopes]
            )

    def query_gradient(self) -> None:
        panels, memory, width = self.panels, self.memory, self.sizes.value_width
        self._begin(["query", "grad_out"], ["grad_query"])
        panels.fill(memory.sums_1, self._resident("out"), 0, width)
        deltas = Carried(panels.filled(0))
        for line in loop(0, width):
            products = map(
                mul, panels.get(memory.sums_1, line), panels.get(memory.resident_1, line)
            )
            deltas.set(tuple(map(add, deltas.get(), products)))
        self._write_each("delta", deltas.get())
        panels.fill(memory.sums_1, self._resident("lse"), 0, constant(1, np.int64))
        lse = panels.get(memory.sums_1, 0)
        for first, count in self._key_steps():
            self._differentiate(first, count, lambda _: (lse, deltas.get()))
            self._mix(memory.dots_1, 0, memory.sums_0, count, panels.filled(1))
        self._end(0, "grad_query", [self.scale] * panels.vectors)

    def _summaries(self, member: Value, first: Value, row: Value) -> list[list[Value]]:
        found = []
        for name in "lse", "delta":
            place = self.places[name]
            at = place.address + member * place.item + (first + row) * place.down
            number = simd.load_elements(at, self.forms[name][0]).astype(self.real)
            found.append([number] * self.panels.vectors)
        return found

    def key_gradients(self) -> None:
        sizes, memory, ones = self.sizes, self.memory, self.panels.filled(1)
        self._begin(["key", "value"], ["grad_key", "grad_value"])
        for member in loop(0, sizes.group, rolled=True):
            if "mask" in self.places:
                self._resident("mask", memory.mask_starts, member)
            for first in loop(
                sizes.top if self.spec.causal else 0, sizes.queries, STEP, rolled=True
            ):
                count = minimum(sizes.queries - first, STEP)
                self._stream(("query", "grad_out"), member, first, count)
                self._differentiate(first, count, partial(self._summaries, member, first))
                self._mix(memory.dots_1, 0, memory.sums_0, count, ones)
                self._mix(memory.dots_0, 1, memory.sums_1, count, ones)
        self._end(0, "grad_key", [self.scale] * len(ones))
        self._end(1, "grad_value", ones)
