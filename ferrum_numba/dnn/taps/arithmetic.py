"""From a window's taps to its result, over a GPU's registers or a CPU's vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.taps.problem import AxisConstants, AxisForm, Form
from ferrum_numba.jit.bundles import Carried, choose, each
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.values import Value, constant, select


class Tap(NamedTuple):
    number: Any
    place: Value
    present: Condition
    weight: Value | None


# From a row's offset, a tap in it, and whether both are there: each channel's element, or zeros.
Read = Callable[[Any, Tap, Condition], Sequence[Value]]


class Taps:
    """Along one axis, for the result at `position`, or for a vector of consecutive results.

    `load(address, dtype, lanes)` reads tables. Of taps that are counted at run time, a thread may
    take only a `share`: the number of its first, and the step to the next.
    """

    share: tuple[Any, int] = 0, 1

    def __init__(
        self,
        form: Form,
        axis: AxisForm,
        given: AxisConstants,
        position: Value,
        load: Callable[[Value, DType, int], Value],
    ) -> None:
        self.form, self.axis, self.given = form, axis, given
        self._position, self._load = position, load
        self.size, self._taps, stride, self._padding, self._dilation = (
            x.astype(form.counter)
            for x in (given.size, given.taps, given.stride, given.padding, given.dilation)
        )
        self._count = self._taps
        if axis.listed:
            self.first = self._entry(given.spans, 0, form.counter)
            self._count = self._entry(given.spans, 1, form.counter) if axis.ragged else self._taps
        else:
            self.first = position * stride - self._padding
        self._unrolled = [self._tap(number) for number in range(axis.taps)]

    def _entry(self, table: Value, row: Any, dtype: DType) -> Value:
        place = self.given.pitch * row + self._position.lane(0)
        return self._load(table + place * dtype.itemsize, dtype, self._position.lanes)

    def _tap(self, number: Any) -> Tap:
        sure = self.axis.always_has(number)
        if not self.axis.listed:
            place, unsigned = self.first + self._dilation * number, f"u{self.size.dtype.itemsize}"
            return Tap(number, place, sure or place.view(unsigned) < self.size.view(unsigned), None)
        weight = None
        if self.form.method == "weighted":
            weight = self._entry(self.given.weights, number, computed_as(self.form.dtype))
        return Tap(number, self.first + number, sure or self._count > number, weight)

    def __iter__(self) -> Iterator[Tap]:
        if self.axis.taps:
            return iter(self._unrolled)
        return map(self._tap, loop(self.share[0], self._taps, self.share[1]))

    def counted(self) -> Value:
        """Those that a mean divides by."""
        if self.axis.listed or not self.axis.ragged:
            return self._count
        first, end = self.first, self.first + self._taps
        if self.form.method == "padded mean":
            return minimum(end, self.size + self._padding) - first
        return minimum(end, self.size) - where(first > 0, first, 0)


def larger(best: Value, other: Value) -> Value:
    return select((other > best) | (other != other), other, best)


class Window:
    """Reduces one axis after another. Its state is a tuple with an item for each channel."""

    def __init__(
        self,
        form: Form,
        axes: Sequence[Taps],
        read: Read,
        shape: tuple[int, int],
        maximum: Callable[[Value, Value], Value] = larger,
    ) -> None:
        """`shape` is the number of values that `read` gives, and their lanes."""
        self.form, self.axes, self.read, self.maximum = form, axes, read, maximum
        self.channels, self.lanes = shape

    def _start(self) -> Any:
        method, dtype = self.form.method, computed_as(self.form.dtype)
        value = constant(-math.inf if method in ("max", "argmax") else -0.0, dtype, self.lanes)
        none = constant(-1, self.form.counter, self.lanes)
        return ((value, none) if method == "argmax" else value,) * self.channels

    def _joined(self, held: Any, new: Any, tap: Tap) -> Any:
        if self.form.method == "argmax":  # the first of equal values, but the last NaN
            (best, where_best), (value, place) = held, new
            wins = (value > best) | (value != value) | (where_best < 0)
            return choose(both(wins, tap.present), (value, place), held)
        if self.form.method == "max":
            is_first = isinstance(tap.number, int) and tap.number == 0
            return where(tap.present, new if is_first else self.maximum(held, new), held)
        if self.form.method == "pick":
            return new
        return held + (new if tap.weight is None else new * tap.weight)

    def _reduced(self, depth: int, offset: Any, index: Any, present: Condition) -> Any:
        axis, state = self.axes[depth], Carried(self._start())
        for tap in axis:
            here, number = both(present, tap.present), index * axis.size + tap.place
            if axis is not self.axes[-1]:
                row = offset + tap.place.astype(np.int64) * axis.given.step
                found = self._reduced(depth + 1, row, number, here)
            elif self.form.method == "argmax":
                found = [(x, number.broadcast(self.lanes)) for x in self.read(offset, tap, here)]
            else:
                found = self.read(offset, tap, here)
            pairs = zip(state.get(), found, strict=True)
            state.set(tuple(self._joined(held, new, tap) for held, new in pairs))
        return state.get()

    def results(self, divisor: Value, total: Any = None) -> list[tuple[Value, ...]]:
        """The value of each channel, and then for "argmax" the index of each.

        `total(state, combine)` joins the shares of several threads.
        """
        method, state = self.form.method, self._reduced(0, 0, 0, True)
        if total:
            state = total(state, partial(each, self.maximum if method == "max" else add))
        if method == "argmax":
            values, places = zip(*state, strict=True)
            return [values, tuple(place.astype(np.int64) for place in places)]
        if method not in ("mean", "padded mean", "sum"):
            return [state]
        count = divisor if method == "sum" else reduce(mul, [x.counted() for x in self.axes])
        count = count.astype(computed_as(self.form.dtype))
        if is_half(self.form.dtype):  # whose rounding hides that of a reciprocal
            reciprocal = 1 / count
            return [each(lambda total: total * reciprocal, state)]
        return [each(lambda total: total / count, state)]
