"""Filters of any number of sections, in one direction or both, as steps of composites."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.signal.recursive.cascade import Cascade
from ferrum_numba.signal.recursive.problem import FEEDBACK, RECURSION, Recursion, Start
from ferrum_numba.signal.steps import continue_past
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.designs import Array
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.views import flip, narrow

PAD_TYPES = ("even", "odd", "constant", None)
# Of one launch. With their coefficients, more would not stay in registers.
MOST_DIRECT_STATES, _MOST_SECTIONS, _MOST_COMPLEX_SECTIONS = 16, 6, 4


class Padding(NamedTuple):
    kind: str | None
    length: int


def extend(x: Placeholder, axis: int, kind: str | None, head: Any, tail: Any) -> None:
    """Write the samples that would come before `x`, and those after it."""
    length = head.shape[axis]
    for signal, added in (x, flip(head, axis)), (flip(x, axis), tail):
        continue_past(narrow(signal, axis, 0, 1), narrow(signal, axis, 1, length), kind, added)


@dataclass(frozen=True, eq=False)
class Filter:
    """`sections` has a numerator and a denominator, which starts with 1, for each."""

    sections: Array
    dtype: DType
    axis: int

    def state_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        count, _, taps = self.sections.shape
        return count, *replaced(shape, self.axis, taps - 1)

    def new_state(self, x: Placeholder) -> Placeholder:
        return x.temporary(self.state_shape(x.shape), self.dtype)

    def run(
        self,
        x: Placeholder,
        y: Placeholder,
        start: Placeholder | Start = Start.REST,
        last: Placeholder | None = None,
        backward: bool = False,
    ) -> None:
        """Filter `x` into `y`, which may be `x`, and leave the state in `last`."""
        count, _, taps = self.sections.shape
        operation = RECURSION if taps - 1 <= MOST_DIRECT_STATES else FEEDBACK
        launches = -(
            -count // (_MOST_COMPLEX_SECTIONS if self.dtype.kind == "c" else _MOST_SECTIONS)
        )
        for low, high in itertools.pairwise(count * i // launches for i in range(launches + 1)):
            cascade = Cascade.of(self.sections[low:high], self.dtype)
            if isinstance(start, Start):
                how, first = start, x
            else:
                how, first = Start.GIVEN, narrow(start, 0, low, high - low)
            kept = () if last is None else (narrow(last, 0, low, high - low),)
            others = tuple(Layout.contiguous(state.shape, state.dtype) for state in kept)
            problem = Recursion(x.shape, cascade, self.axis, how, backward, others)
            call(operation, (problem,), x, (y, *kept), first)
            x = y

    def resume(self, x: Placeholder, zi: Placeholder, y: Placeholder, zf: Placeholder) -> None:
        """From a state that may have another dtype, and need broadcasting."""
        if not x.size:
            return copyto(zf, zi)
        if (zi.shape, zi.dtype) != (zf.shape, zf.dtype):
            given, zi = zi, self.new_state(x)
            copyto(zi, given)
        self.run(x, y, zi, zf)

    def both_ways(self, padding: Padding, x: Placeholder, y: Placeholder) -> None:
        """The padding is filtered on its own and hands on its state, so `x` is never copied."""
        if not padding.length:
            self.run(x, y, Start.STEADY)
            return self.run(y, y, Start.STEADY, backward=True)
        edge = replaced(x.shape, self.axis, padding.length)
        head, tail = (x.temporary(edge, self.dtype) for _ in range(2))
        state, later = self.new_state(x), self.new_state(x)
        extend(x, self.axis, padding.kind, head, tail)
        self.run(head, head, Start.STEADY, state)
        self.run(x, y, state, later)
        self.run(tail, tail, later)
        self.run(tail, tail, Start.STEADY, state, backward=True)
        self.run(y, y, state, backward=True)
