"""Connecting a recipe's `Line` to a block's share of the arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.fft.cuda.memories import DenseLine, GlobalLine, Memory, look_up
from ferrum_numba.fft.cuda.slots import Slot
from ferrum_numba.fft.cuda.specs import Access, Constants, LinesKernel, Turn, Walk
from ferrum_numba.fft.cuda.twiddles import computed_root
from ferrum_numba.fft.line import Extras, Line
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, minimum
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value


@dataclass(frozen=True, eq=False)
class _Port:
    """Every access is also subject to the `guard` of the slot that it is made for."""

    memory: Memory
    guard: Condition
    find_root: Callable[[int, Any, Condition], Complex]
    response: Callable[[], Memory]

    def load(self, index: Any, valid: Condition) -> Complex:
        return self.memory.load(index, both(valid, self.guard))

    def store(self, index: Any, value: Complex, valid: Condition) -> None:
        self.memory.store(index, value, both(valid, self.guard))

    def load_pair(self, pair: Any) -> Complex:
        return self.memory.load(pair, self.guard, pair=True)

    def store_pair(self, pair: Any, value: Complex) -> None:
        self.memory.store(pair, value, self.guard, pair=True)

    def weight(self, index: Any, valid: Condition) -> Complex:
        return self.response().load(index, both(valid, self.guard))

    def root(self, which: int, k: Any) -> Complex:
        return self.find_root(which, k, self.guard)


class _Place(NamedTuple):
    """Where one of the tile's lines lies in the batch."""

    exists: Condition
    source: Value
    target: Value
    response: Value
    group: Any = None  # in a pass, divmod(column, span)
    position: Any = None


@dataclass(frozen=True, eq=False)
class Arrays:
    """The kernel's arrays, as seen by a team whose lines start at `first_line` of the batch."""

    spec: LinesKernel
    constants: Constants
    first_line: Value
    source: Value
    target: Value
    response: Value

    def integer(self, value: Value) -> Value:
        return value.astype(np.int64 if self.spec.wide else np.int32)

    def place(self, slot: Slot) -> _Place:
        return remember((self, slot.line), lambda: self._locate(slot))

    def _locate(self, slot: Slot) -> _Place:
        constants, counter = self.constants, self.first_line.dtype
        line, total = (
            self.first_line + slot.line.staged().astype(counter),
            constants.lines.astype(counter),
        )
        exists = self.spec.tile.lines == 1 or line < total
        line = line if exists is True else minimum(line, total - 1)
        walks = constants.source.batch, constants.target.batch, constants.response.batch
        offsets = strided_offsets(line, constants.sizes, *walks, *filter(len, [constants.column]))
        starts = self.source + offsets[0], self.target + offsets[1], self.response + offsets[2]
        if not constants.column:
            return _Place(exists, *starts)
        column = offsets[3].astype(counter)
        position, group = map(self.integer, coordinates_of(column, [constants.span] * 2))
        return _Place(exists, *starts, group, position)

    def long_index(self, slot: Slot, walk: Walk) -> Any:
        """The slot's index within the whole transform."""
        if self.spec.n is not None:
            return slot.index
        place = self.place(slot)
        outer, inner, gap = map(self.integer, (walk.outer, walk.inner, walk.gap))
        start = remember(
            (self, slot.line, id(walk)), lambda: place.group * outer + place.position * inner
        )
        return slot.index * gap + start

    def _global(self, which: str, access: Access | None, slot: Slot) -> Memory:
        assert access is not None
        step, precision = getattr(self.constants, which).step, self.spec.precision
        if not access.pitch:
            place = self.place(slot)
            return GlobalLine(access, precision, getattr(place, which), step, place.exists)

        def whole_tile() -> tuple[GlobalLine, Value]:
            first = self.first_line.astype(np.int64)
            start = getattr(self, which) + first * (access.pitch * access.dtype.itemsize)
            lines = minimum(self.constants.lines - first, self.spec.tile.lines).astype(np.int32)
            return GlobalLine(access, precision, start, step, True), lines * access.pitch

        tile, remaining = remember((self, which), whole_tile)
        return DenseLine(tile, slot.line * access.pitch, remaining)

    def source_of(self, slot: Slot) -> Memory:
        return self._global("source", self.spec.entry.access, slot)

    def target_of(self, slot: Slot) -> Memory:
        return self._global("target", self.spec.exit.access, slot)

    def response_of(self, slot: Slot) -> Memory:
        return self._global("response", self.spec.response, slot)

    @property
    def n(self) -> Any:
        return self.integer(self.constants.n) if self.spec.n is None else self.spec.n

    @property
    def span(self) -> Value:
        return self.integer(self.constants.span.size)

    def line(
        self,
        slot: Slot,
        memory: Memory,
        extras: Extras,
        roots: tuple[Any, ...] = (),
        scale: Any = 1.0,
        guard: Condition = True,
    ) -> Line:
        def find_root(which: int, k: Any, valid: Condition) -> Complex:
            source = roots[which]
            if isinstance(source, Turn):
                return computed_root(
                    source, k * self.integer(source.step) + self.integer(source.start)
                )
            return look_up(source, k, self.spec.precision, valid)

        port = _Port(memory, both(slot.valid, guard), find_root, lambda: self.response_of(slot))
        available = remember((self, "available"), lambda: self.integer(self.constants.available))
        return Line(port, extras, self.n, available, scale)
