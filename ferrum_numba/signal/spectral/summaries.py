"""One number for the shape of a frame's spectrum, over staged values, for both back ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.analysis import Feature
from ferrum_numba.tensor.elementwise.numbers import fetch

Term = Callable[[Any, Value], Value]  # of a bin's number, as a float, and its magnitude or power
_RUN = 32  # terms that are added one after another


class Spectrum(Protocol):
    def total(self, term: Term) -> Value:
        """The sum over the bins."""

    def bins_short_of(self, threshold: Value) -> Value:
        """At how many bins the running sum is less, as a float."""


def summarised(feature: Feature, spectrum: Spectrum, bins: Any, number: Value) -> Value:
    """`number` is the floor of a flatness, or the share of a rolloff. Frequencies count bins."""
    if feature == "flatness":

        def floored(_: Any, power: Value) -> Value:
            return where(power < number, number, power)

        logarithm = spectrum.total(lambda k, power: FUNCTIONS["log"](floored(k, power))) / bins
        return FUNCTIONS["exp"](logarithm) / (spectrum.total(floored) / bins)
    total = spectrum.total(lambda _, magnitude: magnitude)
    if feature == "rolloff":
        return minimum(spectrum.bins_short_of(total * number), bins - 1)
    scale = 1.0 / where(total < float(np.finfo(total.dtype).tiny), 1.0, total)
    centre = spectrum.total(lambda k, magnitude: magnitude * scale * k)
    if feature == "centroid":
        return centre
    variance = spectrum.total(lambda k, magnitude: magnitude * scale * (centre - k) * (centre - k))
    return FUNCTIONS["sqrt"](variance)


@dataclass(frozen=True)
class Walked:
    """A spectrum whose `bins` one thread, or one lane, reads in turn."""

    read: Callable[[Value], Value]
    bins: Value
    zero: Value

    def _sums(self, term: Term, visit: Callable[[Value], None] = lambda running: None) -> Value:
        """Short runs, whose sums are added with what each addition rounded off (Kahan)."""
        total, lost = Variable(self.zero), Variable(self.zero)
        for first in loop(0, self.bins, _RUN, rolled=True):
            run, number = Variable(lost.get()), Variable(self.zero + first.astype(self.zero.dtype))
            before = total.get()
            for k in loop(first, minimum(first + _RUN, self.bins), rolled=True):
                run.set(run.get() + term(number.get(), self.read(k)))
                number.set(number.get() + 1.0)
                visit(before + run.get())
            total.set(before + run.get())
            lost.set(run.get() - (total.get() - before))
        return total.get()

    def total(self, term: Term) -> Value:
        return self._sums(term)

    def bins_short_of(self, threshold: Value) -> Value:
        count = Variable(self.zero)
        self._sums(
            lambda _, magnitude: magnitude,
            lambda running: count.set(count.get() + where(running < threshold, 1.0, self.zero)),
        )
        return count.get()

    def summary(self, feature: Feature, number: Value) -> Value:
        return summarised(feature, self, self.zero + self.bins.astype(self.zero.dtype), number)


@dataclass(frozen=True)
class FromMemory:
    """The elementwise formula for a frame whose bins lie side by side at `address + offset`."""

    feature: Feature
    dtype: DType
    cost = 1000

    def __call__(self, *numbers: Value) -> Sequence[Any]:
        address, nbytes, bins, number, offset = numbers  # a spare lane's lies beyond the `nbytes`
        size, zero = self.dtype.itemsize, constant(0, self.dtype, offset.lanes)

        def read(k: Value) -> Value:
            return fetch(address + offset + k * size, self.dtype, size, offset < nbytes)

        return [Walked(read, bins.lane(0), zero).summary(self.feature, zero + number)]
