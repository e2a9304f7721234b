"""Powers and cube roots."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from ferrum_numba.jit.series.exponentials import exp
from ferrum_numba.jit.series.logarithms import any_octaves, as_float, is_normal, octaves, with_poles
from ferrum_numba.jit.series.pieces import (
    LN_2,
    bits_of,
    constant_bits,
    filled,
    fma,
    instruction,
    magnitude,
    mended,
    polynomial,
    power_series,
    rounding_error,
    signed_as,
    split,
)
from ferrum_numba.jit.values import Value, select

_ARTANH_AFTER_TWO_TERMS = power_series(lambda k: Fraction(2, 2 * k + 5))


def _exact_product(a: Value, b: Value | float) -> tuple[Value, Value]:
    product = fma(a, b, 0.0)  # which, unlike a * b, cannot be merged into a later sum
    return product, fma(a, b, -product)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _long_log(f: Value, power: Value) -> tuple[Value, Value]:
    """k ln 2 + 2 artanh(f / (2 + f)) as a sum of two floats, with about 12 more bits than one."""
    divisor, divisor_error = _exact_sum(filled(2, f), f)
    inverse = 1 / divisor
    s = fma(f, inverse, 0.0)
    s_error = (fma(-s, divisor, f) - s * divisor_error) * inverse
    square, square_error = _exact_product(s, s)
    cube, cube_error = _exact_product(square, s)
    third, low = _exact_product(cube, 2 / 3)
    low += (cube_error + square_error * s) * (2 / 3) + cube * rounding_error(Fraction(2, 3), f)
    low += 2 * (s_error * square + s_error)
    low += polynomial(square, _ARTANH_AFTER_TWO_TERMS, 0, 0.0295, 0.3) * (cube * square)
    whole, (ln_2, rest_of_ln_2) = as_float(power, f), split(LN_2, f, 2)
    first, first_error = _exact_sum(whole * ln_2, 2 * s)
    second, second_error = _exact_sum(first, third)
    return _exact_sum(second, low + whole * rest_of_ln_2 + (first_error + second_error))


def _from_log(y: Value, high: Value, low: Value) -> Value:
    product, error = _exact_product(y, high)
    return exp(product, y * low + error)


def power(x: Value, y: Value) -> Value:
    def general() -> Value:
        size = magnitude(x)
        high, low = _long_log(*any_octaves(size))
        result = _from_log(y, with_poles(size, lambda: high), low)
        whole, even = instruction("rint", y) == y, instruction("rint", y * 0.5) * 2 == y
        result = select(size == 1, select(y == y, 1.0, y), result)
        result = select(whole & ~even, signed_as(result, x), result)
        result = select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
        return select((y == 0) | (x == 1), 1.0, result)

    ordinary = is_normal(x) & (magnitude(y) < math.inf)
    return mended(ordinary, _from_log(y, *_long_log(*octaves(x))), general)


def _cube_root(x: Value) -> Value:
    """Of a normal `x`, by refining a guess at x**(-1/3) that a third of its bits gives to 4%."""
    shift = 8 * x.dtype.itemsize - 32
    third = ((bits_of(x) >> shift).astype(np.int32).astype(np.float32) * (1 / 3)).astype(np.int32)
    start = (4 * constant_bits(0.9752, x) // 3) >> shift
    y = ((start - third).astype(bits_of(x).dtype) << shift).view(x.dtype)
    for _ in range(x.dtype.itemsize // 4):
        error = 1 - x * y * (y * y)
        y += y * error * (1 / 3 + error * (2 / 9 + error * (14 / 81)))
    root = x * y * y
    return root + root * (2 / 3) * (1 - root * y)


def cbrt(x: Value) -> Value:
    size = magnitude(x)

    def general() -> Value:
        return select((size > 0) & (size < math.inf), _cube_root(size * 2.0**54) * 2.0**-18, size)

    return signed_as(mended(is_normal(size), _cube_root(size), general), x)
