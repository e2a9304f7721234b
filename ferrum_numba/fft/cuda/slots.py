"""Which thread holds which element of a tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.indices import Index, Symbol
from ferrum_numba.jit.trace import remember


@dataclass(frozen=True)
class Slot:
    """One register pair of every thread: element `index` of `line`, if each guard is negative."""

    line: Index
    index: Any
    guards: tuple[Index, ...] = ()

    @property
    def valid(self) -> Condition:
        def emit() -> Condition:
            result: Condition = True
            for guard in self.guards:
                result = both(result, guard < 0)
            return result

        return remember(("valid", self.guards), emit)

    @property
    def is_void(self) -> bool:
        return any(guard.low >= 0 for guard in self.guards)

    def at(self, index: Any) -> Slot:
        return Slot(self.line, index, self.guards)

    def only_if_below(self, value: Index, limit: int) -> Slot:
        return self if value.high < limit else replace(self, guards=(*self.guards, value - limit))


Held = dict[Slot, Complex]


@dataclass(frozen=True)
class Team:
    """The threads that share a tile of `lines` lines, `width` of them to a line."""

    symbol: Symbol
    lines: int
    width: int

    @property
    def thread(self) -> Index:
        return Index.of(self.symbol)

    def deal(self, count: int, across: bool) -> list[Slot]:
        """Items 0 to count - 1 of every line, one for each round. A thread stays on its line."""
        if across:
            place, line = divmod(self.thread, self.lines)
        else:
            line, place = divmod(self.thread, self.width)
        seat = Slot(line, place).only_if_below(self.thread, self.lines * self.width)
        items = [place + first for first in range(0, count, self.width)]
        return [seat.at(item).only_if_below(item, count) for item in items]

    def deal_flat(self, count: int) -> list[Slot]:
        """The same items, with consecutive threads running on from one line into the next."""
        total = self.lines * count
        positions = [self.thread + first for first in range(0, total, self.symbol.count)]
        return [Slot(*divmod(p, count)).only_if_below(p, total) for p in positions]

    def butterflies(self, length: int, radix: int, across: bool) -> list[list[Slot]]:
        """The inputs of a Stockham stage, a list for each round."""
        count = length // radix
        rounds = self.deal(count, across)
        return [[slot.at(slot.index + j * count) for j in range(radix)] for slot in rounds]
