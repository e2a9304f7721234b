"""Powers and cube roots."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ferrum_numba.jit.series.exponentials import exp
from ferrum_numba.jit.series.logarithms import (
    any_octaves,
    as_float,
    is_normal,
    log1p_after_one_term,
    octaves,
    with_poles,
)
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
from ferrum_numba.jit.simd import has_mask_registers, looked_up
from ferrum_numba.jit.values import Value, select

_ARTANH_AFTER_TWO_TERMS = power_series(lambda k: Fraction(2, 2 * k + 5))
_LAST_ABOVE_ONE = 13  # of the 32nds of an octave; the rest are halved, to lie about one


def _exact_product(a: Value, b: Value | float) -> tuple[Value, Value]:
    product = fma(a, b, 0.0)  # which, unlike a * b, cannot be merged into a later sum
    return product, fma(a, b, -product)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _log_by_series(f: Value, power: Value) -> tuple[Value, Value]:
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


@functools.cache
def _log_table() -> list[tuple[float, ...]]:
    """For each 32nd of the octave about one: c, near its reciprocal, and -ln c in two parts.

    c is so short that m * c - 1 is exact for each m there, and the first part so short that adding
    k ln 2 to it is too.
    """
    rows = []
    for step in range(32):
        binade = 1 if step <= _LAST_ABOVE_ONE else 0.5
        centre, reach = binade * (1 + step / 32), binade / 64
        for bits in range(8, 0, -1):
            c = round(2**bits / centre) / 2**bits
            if abs(centre * c - 1) + reach * c <= binade * 2.0 ** (1 - bits):
                break
        high = round(-math.log(c) * 2**16) / 2**16
        rows.append((c, high, float(np.float32(-math.log(c) - high))))
    return list(zip(*rows, strict=True))


def _log_by_table(f: Value, power: Value) -> tuple[Value, Value]:
    """As `_log_by_series` for float32, in half of the instructions."""
    m = f + 1
    step = (bits_of(m) + (1 << 17)) >> 18
    c, high, low = (looked_up(column, step) for column in _log_table())
    r = fma(m, c, -1.0)
    whole, (ln_2, rest_of_ln_2) = as_float(power, f), split(LN_2, f, 2)
    first, error = _exact_sum(whole * ln_2 + high, r)
    tail = polynomial(r, log1p_after_one_term, -1 / 32, 1 / 32, 2)
    return _exact_sum(first, fma(tail, r * r, whole * rest_of_ln_2 + low + error))


def _long_log(x: Value, in_octaves: Callable[..., tuple[Value, Value]]) -> tuple[Value, Value]:
    if x.dtype.itemsize == 4 and has_mask_registers():
        return _log_by_table(*in_octaves(x, 0.5 + (_LAST_ABOVE_ONE + 0.5) / 64))
    return _log_by_series(*in_octaves(x))


def _from_log(y: Value, high: Value, low: Value) -> Value:
    product, error = _exact_product(y, high)
    return exp(product, y * low + error)


def power(x: Value, y: Value) -> Value:
    def general() -> Value:
        size = magnitude(x)
        high, low = _long_log(size, any_octaves)
        result = _from_log(y, with_poles(size, lambda: high), low)
        whole, even = instruction("rint", y) == y, instruction("rint", y * 0.5) * 2 == y
        result = select(size == 1, select(y == y, 1.0, y), result)
        result = select(whole & ~even, signed_as(result, x), result)
        result = select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
        return select((y == 0) | (x == 1), 1.0, result)

    ordinary = is_normal(x) & (magnitude(y) < math.inf)
    return mended(ordinary, _from_log(y, *_long_log(x, octaves)), general)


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
