"""Transfer functions with no feedback or with many delays: a convolution, and then the feedback.

The direct form's state is what the past adds to the coming outputs. So a first state is added to
the start of the convolution, and what that would give beyond the end is its share of the last.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.signal.polyphase.problem import Filtering, Rate, operation
from ferrum_numba.signal.recursive.cascade import Cascade
from ferrum_numba.signal.recursive.problem import Start
from ferrum_numba.signal.recursive.steps import MOST_DIRECT_STATES, Filter, Padding, extend
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.designs import Array, Design
from ferrum_numba.tensor.elementwise.functions import copyto
from ferrum_numba.tensor.elementwise.table import add, multiply
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.views import flip, narrow, squeeze

_CONVOLVE = operation(lambda x, problem: problem, "x")


def _as_section(b: Array, a: Array) -> Array:
    section = np.zeros((1, 2, max(len(b), len(a))), a.dtype)
    section[0, 0, : len(b)], section[0, 1, : len(a)] = b, a
    return section


@dataclass(frozen=True, eq=False)
class _LongFilter(Filter):
    b: Array
    a: Array

    def _convolve(self, taps: Array, x: Placeholder, y: Placeholder, first: int = 0) -> None:
        """The full convolution from element `first` on, for as long as `y` is."""
        is_complex = bool(taps.imag.any())
        rows = [[taps.real, taps.imag], [-taps.imag, taps.real]] if is_complex else [[taps.real]]
        bank = Design(np.array(rows[: 2 if x.dtype.kind == "c" else 1], real_dtype(y.dtype)))
        rate = Rate(up=1, down=1, offset=first, length=len(taps))
        problem = Filtering(y.shape, y.dtype, self.axis, bank, rate, has_complex_taps=is_complex)
        call(_CONVOLVE, (problem,), x, y)

    def _add_state(self, total: Placeholder, state: Placeholder, first: int = 0) -> None:
        """Add the delays from `first` on to the start of `total`."""
        delays = squeeze(state, 0)
        count = min(total.shape[self.axis], delays.shape[self.axis] - first)
        if count > 0:
            start = narrow(total, self.axis, 0, count)
            add(start, narrow(delays, self.axis, first, count), out=start)

    def _steady_state(self, x: Placeholder) -> Placeholder:
        cascade, state = Cascade.of(self.sections, self.dtype), self.new_state(x)
        shape = cascade.form.order, *[1] * (x.ndim - 1 - self.axis)
        level = x.constant(cascade.steady_table, shape, cascade.form.factor)
        return multiply(narrow(x, self.axis, 0, 1), level, out=state)

    def run(
        self,
        x: Placeholder,
        y: Placeholder,
        start: Placeholder | Start = Start.REST,
        last: Placeholder | None = None,
        backward: bool = False,
    ) -> None:
        in_place = x is y
        if backward:
            x, y = flip(x, self.axis), flip(y, self.axis)
        if in_place:
            x = y.temporary(y.shape, y.dtype)
            copyto(x, y)
        if start is Start.STEADY:
            start = self._steady_state(x)
        self._convolve(self.b, x, y)
        if not isinstance(start, Start):
            self._add_state(y, start)
        poles = Filter(_as_section(np.ones(1), self.a), self.dtype, self.axis)
        fed_back = None if last is None or len(self.a) == 1 else poles.new_state(x)
        if len(self.a) > 1:
            poles.run(y, y, last=fed_back)
        if last is not None:
            delays, length = squeeze(last, 0), x.shape[self.axis]
            self._convolve(self.b, x, delays, length)
            if not isinstance(start, Start):
                self._add_state(delays, start, length)
            if fed_back is not None:
                self._add_state(delays, fed_back)

    def both_ways(self, padding: Padding, x: Placeholder, y: Placeholder) -> None:
        """With no feedback and enough padding, neither pass's start reaches the result."""
        axis, order, length = self.axis, len(self.b) - 1, x.shape[self.axis]
        if len(self.a) > 1 or padding.length < order:
            return super().both_ways(padding, x, y)
        padded = x.temporary(replaced(x.shape, axis, length + 2 * order), self.dtype)
        head, tail = (narrow(padded, axis, first, order) for first in (0, order + length))
        extend(x, axis, padding.kind, head, tail)
        copyto(narrow(padded, axis, order, length), x)
        taps = self.b.astype(np.promote_types(self.dtype, np.float64))
        self._convolve(np.convolve(taps, taps[::-1]), padded, y, 2 * order)


def transfer_function(b: Array, a: Array, dtype: DType, axis: int) -> Filter:
    """`a` starts with 1."""
    section = _as_section(b, a)
    if len(a) > 1 and max(len(b), len(a)) - 1 <= MOST_DIRECT_STATES:
        return Filter(section, dtype, axis)
    return _LongFilter(section, dtype, axis, b, a)
