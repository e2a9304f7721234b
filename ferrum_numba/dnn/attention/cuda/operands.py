"""A launch's arrays as a kernel sees them, and the arithmetic of scores that all kernels share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.attention.cuda.specs import Constants, Setting
from ferrum_numba.dnn.attention.cuda.views import Item, Line, View
from ferrum_numba.dnn.attention.problem import OF_VALUES
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

LOG2_E = math.log2(math.e)


class Operands:
    def __init__(self, setting: Setting, buffers: Sequence[Value], given: Constants) -> None:
        self.setting, self.given, self.real = setting, given, computed_as(setting.dtype)
        self.lane = ptx.thread_index() & WARP - 1
        columns = dict.fromkeys(("mask", "table"), given.keys)
        columns |= dict.fromkeys(("lse", "lengths", "reference", "delta", "peaks"), 2)
        self.views = {
            x.name: View(x, first, steps, columns.get(x.name, given.widths[x.name in OF_VALUES]))
            for x, first, steps in zip(setting.forms, buffers, given.steps, strict=True)
        }
        self.group = given.group.size.astype(np.int32)

    def number(self, value: float) -> Value:
        return constant(value, self.real)

    def locate(self, number: Value) -> list[Value]:
        """A piece of the launch's work, as its tile and then its item."""
        return [x.view(np.int32) for x in coordinates_of(number.view(np.uint32), self.given.grid)]

    def per_group(self, count: Value) -> Value:
        return quotient(count.view(np.uint32), self.given.group).view(np.int32)

    def key_item(self, item: Item) -> Item:
        return self.per_group(item[0]), *item[1:]

    def _page_of(self, position: Value) -> Value:
        return quotient(position.view(np.uint32), self.given.page).view(np.int32)

    def _block(self, line: Line, page: Value) -> tuple[Value, Value]:
        """The table's entry, and whether the cache has it."""
        (block,) = self.views["table"].read(line, page)
        return block.astype(np.int32), (block >= 0) & (block < self.given.pages)

    def stored(self, line: Line) -> Line:
        """Where a key and its value lie."""
        if "table" not in self.views:
            return line
        page = self._page_of(line.position)
        block, exists = self._block(line, page)
        row = line.position - page * self.given.page.size.astype(np.int32)
        return Line((line.item[0], block), row, both(line.valid, exists))

    def keys_of(self, item: Item, step: int) -> Keys:
        """All of a warp calls this. Parts start at multiples of `step`."""
        zero = constant(0, np.int32)
        keys = Keys(zero, self.given.keys, zero, False)
        if "lengths" in self.views:
            (length,) = self.views["lengths"].read(Line(item, zero, True))
            fits = (length >= 0) & (length <= self.given.keys)
            stop = where(fits, length, 0).astype(np.int32)
            keys = Keys(zero, stop, stop - self.given.queries, ~fits)
        if self.setting.split:
            steps, parts = (keys.stop + (step - 1)) // step, self.given.grid[-1]
            spare = steps + parts.size.astype(np.int32) - 1
            share = quotient(spare.view(np.uint32), parts).view(np.int32) * step
            start = share * item[-1]
            keys = keys._replace(start=start, stop=minimum(keys.stop, start + share))
        return self._checked(item, keys) if "table" in self.views else keys

    def _checked(self, item: Item, keys: Keys) -> Keys:
        assert isinstance(keys.spoiled, Value)
        spoiled = Variable(keys.spoiled)
        last = where(keys.stop > keys.start, self._page_of(keys.stop - 1) + 1, 0)
        for page in loop(self._page_of(keys.start) + self.lane, last, WARP, rolled=True):
            spoiled.set(spoiled.get() | ~self._block(Line(item, keys.start, True), page)[1])
        return keys._replace(spoiled=ptx_sync.ballot(spoiled.get()) != 0)

    def stop_for(self, keys: Keys, position: Value) -> Value:
        """The key after the last that a query may see."""
        return minimum(keys.stop, position + keys.shift + 1) if self.setting.causal else keys.stop

    def score(self, dot: Value, term: Value | None, seen: Condition) -> tuple[Value, Condition]:
        """From a product and the mask's element; and whether the key is seen."""
        score = dot if self.setting.folds else dot * self.given.scale
        if term is not None and term.dtype.kind == "b":
            seen = both(seen, term)
        elif term is not None:
            score += term.astype(self.real)
        return where(seen, score, -math.inf), seen

    def level(self, score: Value) -> Value:
        """A score in the units of a reference."""
        return score * (self.given.scale * LOG2_E) if self.setting.folds else score

    def factor(self, distance: Value) -> Value:
        """The exponential of a difference of two levels."""
        if self.real == np.float64:
            return FUNCTIONS["exp"](distance)
        return ptx.power_of_two(distance if self.setting.folds else distance * LOG2_E)

    def weight(self, score: Value, reference: Value) -> Value:
        return self.factor(self.level(score) - reference)

    def raised(self, peak: Value, level: Value) -> tuple[Value, Value, Value]:
        """The new peak, the reference for weights, and the factor for what has been summed."""
        higher = ptx.larger_number(peak, level)
        reference = where(higher == -math.inf, 0.0, higher)
        return higher, reference, self.factor(peak - reference)

    def finish(self, line: Line, peak: Value, total: Value, spoiled: Condition) -> Value:
        """Record a row's total weight, and give what its sums are to be multiplied by."""
        total = where(spoiled, math.nan, total)
        if "lse" in self.views:
            peak = peak * math.log(2) if self.setting.folds else peak
            kept = [peak, total] if self.setting.split else [peak + FUNCTIONS["log"](total)]
            self.views["lse"].write(line, kept)
        return where(total == 0, 0.0, 1 / total)


class Keys(NamedTuple):
    """The range of keys that a block is to see. Query i is at the place of key `i + shift`."""

    start: Value
    stop: Value
    shift: Value
    spoiled: Condition
