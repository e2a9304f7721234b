"""The complementary error function."""

from __future__ import annotations

import functools
from decimal import Decimal

from ferrum_numba.jit.series.exponentials import exp
from ferrum_numba.jit.series.pieces import HALF_PI, at_most, fma, magnitude, polynomial
from ferrum_numba.jit.values import Value, select

_SMALL = 0.5  # below it, 1 - erf(x) does not cancel
_MIDDLE = 3  # of the arguments, which (x - _MIDDLE) / (x + _MIDDLE) maps to zero
_VANISHES = {4: 10.5, 8: 27.5}  # for each size of float, where erfc has underflowed


def without_its_decay(x: Decimal) -> Decimal:
    """erfc(x) * exp(x * x), by a series near zero and a continued fraction elsewhere."""
    root_of_pi = (2 * Decimal(HALF_PI.numerator) / HALF_PI.denominator).sqrt()
    if x < 3:
        terms = range(199, 1, -2)
        series = functools.reduce(lambda rest, k: 1 + rest * 2 * x * x / k, terms, Decimal(1))
        return (x * x).exp() - 2 * x * series / root_of_pi
    return 1 / (
        root_of_pi * functools.reduce(lambda rest, k: x + k / (2 * rest), range(200, 0, -1), x)
    )


def _nearly_zero(mapped: Decimal) -> Decimal:
    x = _MIDDLE * (1 + mapped) / (1 - mapped)
    return (1 + 2 * x) * without_its_decay(x) - 1


def _erf_over_x(square: Decimal) -> Decimal:
    x = square.sqrt()
    return (1 - without_its_decay(x) / square.exp()) / x


def erfc(x: Value) -> Value:
    """With the change of variable of Shepherd and Laframboise, one polynomial serves the tails."""
    limit = _VANISHES[x.dtype.itemsize]
    size = at_most(magnitude(x), limit)
    mapped, square = (size - _MIDDLE) / (size + _MIDDLE), fma(size, size, 0.0)
    ends = ((each - _MIDDLE) / (each + _MIDDLE) for each in (_SMALL, limit))
    decay = exp(-square, fma(-size, size, square))
    tail = (
        (polynomial(mapped, _nearly_zero, next(ends), next(ends), 2) + 1) / (2 * size + 1) * decay
    )
    near_zero = 1 - x * polynomial(square, _erf_over_x, 0, _SMALL**2, 1)
    return select(size < _SMALL, near_zero, select(x < 0, 2 - tail, tail))
