"""The trigonometric functions and their inverses."""

from __future__ import annotations

import functools
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np

from ferrum_numba.jit.series.pieces import (
    HALF_PI,
    bits_of,
    filled,
    instruction,
    magnitude,
    nearest,
    polynomial,
    power_series,
    rounding_error,
    signed_as,
    split,
)
from ferrum_numba.jit.values import Value, select

# All are functions of the square, and lack their first term.
_SINE = power_series(lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 3)))
_COSINE = power_series(lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 2)))
_ARCSINE = power_series(lambda k: Fraction(math.comb(2 * k + 2, k + 1), 4 ** (k + 1) * (2 * k + 3)))
_EULER = power_series(lambda k: Fraction(4 ** (k + 1), math.comb(2 * k + 2, k + 1) * (2 * k + 3)))


def _arctangent(square: Decimal) -> Decimal:
    """From Euler's series, which converges quickly at 1 where Taylor's does not."""
    return (_EULER(square / (1 + square)) / (1 + square) - 1) / (1 + square)


def largest_angle(x: Value) -> float:
    """Beyond this, `sine` and `tan` lose accuracy."""
    return 2.0 ** (np.finfo(x.dtype).nmant // 2 + 2)


def sine_and_cosine(angle: Value) -> tuple[Value, Value]:
    """Of at most an eighth of a turn."""
    square = angle * angle
    odd = polynomial(square, _SINE, 0, 0.62, 0.7) * (square * angle) + angle
    return odd, polynomial(square, _COSINE, 0, 0.62, 0.9) * square + 1


def _quadrant(x: Value) -> tuple[Value, Value, Value]:
    """The nearest number of quarter turns, and the sine and cosine of what is left."""
    whole, turns = nearest(x * float(1 / HALF_PI))
    rest = functools.reduce(lambda left, part: left - whole * part, split(HALF_PI, x, 4), x)
    odd, even = sine_and_cosine(rest)
    return turns, select(x == 0, x, odd), even


def sine(x: Value, quarter_turns: int) -> Value:
    turns, odd, even = _quadrant(x)
    turns += quarter_turns
    result = select(turns & 1 == 0, odd, even)
    return select(turns & 2 == 0, result, -result)


def tan(x: Value) -> Value:
    turns, odd, even = _quadrant(x)
    flat = turns & 1 == 0
    return select(flat, odd, -even) / select(flat, even, odd)


def _from(quarter_turns: int, angle: Value) -> Value:
    whole = HALF_PI * quarter_turns
    return float(whole) - (angle - rounding_error(whole, angle))


def _folded_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether abs(x) is above a half, and then arccos(abs(x)) / 2, or else arcsin(abs(x))."""
    size = magnitude(x)
    steep = size > 0.5
    square = select(steep, 0.5 - 0.5 * size, size * size)
    root = select(steep, instruction("sqrt", square), size)
    return steep, polynomial(square, _ARCSINE, 0, 0.25, 0.4) * (square * root) + root


def arcsin(x: Value) -> Value:
    steep, angle = _folded_arcsine(x)
    return signed_as(select(steep, _from(1, 2 * angle), angle), x)


def arccos(x: Value) -> Value:
    steep, angle = _folded_arcsine(x)
    return select(
        steep, select(x > 0, 2 * angle, _from(2, 2 * angle)), _from(1, signed_as(angle, x))
    )


def _of_ratio(up: Value, across: Value) -> Value:
    """The angle of a point in the first quadrant that is neither zero nor infinite in both."""
    steep = up > across
    ratio = select(steep, across, up) / select(steep, up, across)
    square = ratio * ratio
    angle = polynomial(square, _arctangent, 0, 1, 0.7) * (square * ratio) + ratio
    return select(steep, _from(1, angle), angle)


def arctan(x: Value) -> Value:
    return signed_as(_of_ratio(magnitude(x), filled(1, x)), x)


def arctan2(y: Value, x: Value) -> Value:
    up, across = magnitude(y), magnitude(x)
    diagonal = select(up == 0, 0.0, filled(math.pi / 4, x))
    angle = select(up == across, diagonal, _of_ratio(up, across))
    return signed_as(select(bits_of(x) < 0, _from(2, angle), angle), y)
