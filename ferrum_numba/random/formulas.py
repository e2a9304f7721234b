"""Distributions whose parameters differ from element to element, as elementwise formulas.

Those that need an unknown number of words take them from Philox, under a key and half a counter
that are one block of the generator's stream. The other half is the element's position.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import contiguous_strides
from ferrum_numba.jit.control import when, while_loop
from ferrum_numba.jit.functions import FUNCTIONS, absolute, convert
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.random.distributions import Continuous, bits_for, fraction, scaled_down
from ferrum_numba.random.philox import philox
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping

_DOUBLE = np.dtype(np.float64)
_LEAST_MEAN_FOR_REJECTION = 10
_SHIFT = 8  # from here on, four terms of Stirling's series are within 1e-11
_sqrt, _log, _log1p = (FUNCTIONS[name] for name in ("sqrt", "log", "log1p"))


@dataclass(frozen=True)
class Shaped:
    distribution: Continuous
    cost = 12

    def __call__(self, x: Value, *parameters: Value) -> Sequence[Value]:
        return [self.distribution.shaped(x, *(each.astype(x.dtype) for each in parameters))]


@dataclass(frozen=True)
class Bounded:
    endpoint: bool
    cost = 120

    def __call__(self, *numbers: Value) -> Sequence[Value]:
        key, half, low, high, position = (each.astype(np.uint64) for each in numbers)
        return [low + scaled_down(philox(key, position, half), high - low - (not self.endpoint))]


def _is_accepted(k: Value, mean: Value, above: Value, below: Value) -> Value:
    """Whether `above / below` is at most the probability of k, however large the mean is."""
    shifted = k + _SHIFT
    both = 1 / (mean * shifted)  # divisions are most of the cost
    inverse, small = both * shifted, both * mean
    ratio = math.prod((k + i) * inverse for i in range(1, _SHIFT + 1))
    excess, square = shifted - mean, small * small
    stirling = (1 / 12 - (1 / 360 - (1 / 1260 - square * (1 / 1680)) * square) * square) * small
    logarithm = excess - shifted * _log1p(excess * inverse) - stirling
    return _log(above * _sqrt(2 * math.pi * shifted) / (below * ratio)) <= logarithm


@dataclass(frozen=True)
class Poisson:
    """Inversion for a small mean, and otherwise Hörmann's transformed rejection (PTRS, 1993)."""

    cost = 400

    def __call__(self, key: Value, half: Value, mean: Value, position: Value) -> Sequence[Value]:
        mean = mean.astype(_DOUBLE)
        result = Variable(constant(0, _DOUBLE, mean.lanes))
        attempt = Variable(half.lane(0).astype(np.uint64))

        def fractions() -> list[Value]:
            words = philox(key.astype(np.uint64), position.view(np.uint64), attempt.get())
            attempt.set(attempt.get() + 1)
            return [fraction(bits, _DOUBLE) for bits in bits_for(words, _DOUBLE)]

        is_small, first = mean < _LEAST_MEAN_FOR_REJECTION, attempt.get()
        when(any_lane(is_small), lambda: self._search(result, mean, fractions()[0], is_small))
        attempt.set(first)  # so that no lane's words depend on the other lanes
        self._reject(result, mean, fractions, mean >= _LEAST_MEAN_FOR_REJECTION)
        return [convert(result.get(), np.dtype(np.int64))]

    @staticmethod
    def _search(result: Variable, mean: Value, target: Value, wanted: Value) -> None:
        rest, chance = Variable(select(wanted, target, -1.0)), Variable(FUNCTIONS["exp"](-mean))
        k = Variable(constant(0, _DOUBLE))

        def is_beyond() -> Value:
            """Rounding can leave a rest that the tail never uses up."""
            return (rest.get() >= chance.get()) & (chance.get() > 2.0**-60)

        for _ in while_loop(lambda: any_lane(is_beyond())):
            k.set(k.get() + 1)
            result.set(select(is_beyond(), k.get(), result.get()))
            rest.set(rest.get() - chance.get())
            chance.set(chance.get() * mean * (1 / k.get()))

    @staticmethod
    def _reject(result: Variable, mean: Value, fractions: Any, wanted: Value) -> None:
        pending = Variable(wanted)
        b = 0.931 + 2.53 * _sqrt(mean)
        a = 0.02483 * b - 0.059
        for _ in while_loop(lambda: any_lane(pending.get())):
            u, v = fractions()
            edge = 0.5 - absolute(u - 0.5)
            k = FUNCTIONS["floor"]((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
            result.set(select(pending.get(), k, result.get()))
            pending.set(pending.get() & ~((edge >= 0.07) & ((0.9277 - v) * (b - 2) >= 3.6224)))
            possible = pending.get() & (k >= 0) & ((edge >= 0.013) | (v <= edge))

            def test(
                k: Value = k, edge: Value = edge, v: Value = v, live: Value = possible
            ) -> None:
                above = v * (1.1239 * (b - 3.4) + 1.1328) * (edge * edge)
                below = (a + b * (edge * edge)) * (b - 3.4)
                pending.set(pending.get() & ~(live & _is_accepted(k, mean, above, below)))

            when(any_lane(possible), test)


def _shaped(*arguments: Any) -> Mapped:
    x, *_, formula = arguments
    return Mapped(x.shape, x.dtype, formula)


def _keyed(*arguments: Any) -> Mapped:
    formula, shape = arguments[-3:-1]
    dtype: DType = arguments[-1]
    return Mapped(shape, dtype, formula, indices=(contiguous_strides(shape, 1),))


SHAPE = mapping(_shaped, "x", "first", "second")
BOUNDED = mapping(_keyed, "key", "counter", "low", "high")
POISSON = mapping(_keyed, "key", "counter", "lam")
