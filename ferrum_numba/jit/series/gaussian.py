"""The complementary error function."""

from __future__ import annotations

import functools
import itertools
from decimal import Decimal, localcontext

from ferrum_numba.jit.series.exponentials import exp_of_negative
from ferrum_numba.jit.series.pieces import (
    HALF_PI,
    at_most,
    bits_of,
    fitted,
    fma,
    magnitude,
    polynomial,
)
from ferrum_numba.jit.simd import has_mask_registers, looked_up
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


def _piece(start: float, width: float) -> list[float]:
    """A polynomial in the distance from `start`, lowest term first, which is exact there."""
    with localcontext() as context:
        context.prec = 90
        first = without_its_decay(Decimal(start))

    def slope(distance: Decimal) -> Decimal:
        return (without_its_decay(Decimal(start) + distance) - first) / distance

    return [float(first), *reversed(fitted(slope, 0, width, float(first) * 2.0**-25 / width))]


@functools.cache
def _pieces() -> list[tuple[float, ...]]:
    """Each term of a polynomial for each eighth of an octave of x + 1, as its bits number them."""
    octaves = 2, 4, 8, 1
    pieces = (_piece(low * (1 + i / 8) - 1, low / 8) for low in octaves for i in range(8))
    return [*itertools.zip_longest(*pieces, fillvalue=0.0)]


def _from_pieces(size: Value) -> Value:
    """`without_its_decay` of a float32 below 15, with no division."""
    piece = bits_of(size + 1) >> 20
    distance = size - ((piece << 20).view(size.dtype) - 1)
    terms = (looked_up(column, piece) for column in reversed(_pieces()))
    return functools.reduce(lambda total, term: total * distance + term, terms)


def erfc(x: Value) -> Value:
    """With the change of variable of Shepherd and Laframboise, one polynomial serves the tails."""
    limit = _VANISHES[x.dtype.itemsize]
    size = at_most(magnitude(x), limit)
    square = fma(size, size, 0.0)
    decay = exp_of_negative(-square, fma(-size, size, square))
    if x.dtype.itemsize == 4 and has_mask_registers():
        tail = _from_pieces(size) * decay
        return select(x < 0, 2 - tail, tail)
    mapped = (size - _MIDDLE) / (size + _MIDDLE)
    ends = ((each - _MIDDLE) / (each + _MIDDLE) for each in (_SMALL, limit))
    tail = (
        (polynomial(mapped, _nearly_zero, next(ends), next(ends), 2) + 1) / (2 * size + 1) * decay
    )
    near_zero = 1 - x * polynomial(square, _erf_over_x, 0, _SMALL**2, 1)
    return select(size < _SMALL, near_zero, select(x < 0, 2 - tail, tail))
