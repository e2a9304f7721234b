"""log and the inverse hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

import numpy as np

from ferrum_numba.jit.series.pieces import (
    LN_2,
    ONE,
    bits_of,
    constant_bits,
    instruction,
    magnitude,
    mended,
    polynomial,
    power_series,
    signed_as,
    split,
    two_to,
)
from ferrum_numba.jit.values import Value, select

_ROOT_HALF = math.sqrt(0.5)
_ARTANH_AFTER_ONE_TERM = power_series(lambda k: Fraction(2, 2 * k + 3))


def log1p_after_one_term(f: Decimal) -> Decimal:
    return ((1 + f).ln() - f) / (f * f)


def octaves(x: Value, least: float = _ROOT_HALF) -> tuple[Value, Value]:
    """f and an integer k, such that a normal x = (1 + f) * 2**k, with 1 + f from `least` up."""
    bits, shift = bits_of(x), np.finfo(x.dtype).nmant
    power = (bits - constant_bits(least, x)) >> shift
    return (bits - (power << shift)).view(x.dtype) - 1, power


def any_octaves(x: Value, least: float = _ROOT_HALF) -> tuple[Value, Value]:
    """As `octaves`, for subnormals too."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    f, power = octaves(select(subnormal, x * 2.0**info.nmant, x), least)
    return f, select(subnormal, power - info.nmant, power)


def is_normal(x: Value) -> Value:
    """Whether it is positive, finite and not subnormal, in one comparison."""
    least = constant_bits(float(np.finfo(x.dtype).tiny), x)
    return x.view(f"u{x.dtype.itemsize}") - least < constant_bits(math.inf, x) - least


def as_float(power: Value, like: Value) -> Value:
    """A small integer, by way of its bits: only AVX-512 converts an int64 in one instruction."""
    if like.dtype.itemsize == 4:
        return power.astype(like.dtype)
    return (power + constant_bits(1.5 * 2.0**52, like)).view(like.dtype) - 1.5 * 2.0**52


def _from_octaves(f: Value, power: Value, ln_base: Fraction) -> Value:
    if f.dtype.itemsize == 4:
        fraction = polynomial(f, log1p_after_one_term, -0.2929, 0.4143, 0.25) * (f * f) + f
    else:  # 2 artanh(s), with f = 2 s + s f exact, saves more terms than the division costs
        s = f / (f + 2)
        tail = polynomial(s * s, _ARTANH_AFTER_ONE_TERM, 0, 0.0295, 0.015) * (s * s)
        fraction = f - s * (f - tail)
    whole, (high, low) = as_float(power, f), split(LN_2 / ln_base, f, 2)
    if ln_base == LN_2:
        return fraction * float(1 / LN_2) + whole
    return whole * high + (whole * low + fraction * float(1 / ln_base))


def with_poles(x: Value, finite: Callable[[], Value]) -> Value:
    """The logarithm of any `x`, from that of a positive and finite one."""
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), finite(), special)


def log(x: Value, ln_base: Fraction) -> Value:
    def general() -> Value:
        return with_poles(x, lambda: _from_octaves(*any_octaves(x), ln_base))

    return mended(is_normal(x), _from_octaves(*octaves(x), ln_base), general)


def _log1p(x: Value) -> Value:
    """Right but for the sign of a zero."""
    total = x + 1
    f, power = octaves(total)
    lost = (x - (total - 1)) * two_to(-select(power > 100, 100, power), x)
    result = _from_octaves(f + lost, power, ONE)
    return mended(is_normal(total), result, lambda: with_poles(total, lambda: result))


def log1p(x: Value) -> Value:
    return select(x == 0, x, _log1p(x))


def _or_log_of_twice(x: Value, excess: Value) -> Value:
    """log1p(excess), unless `x` is so large that the square behind `excess` might overflow."""
    large = x > 2.0 ** (np.finfo(x.dtype).nmant + 7)
    result = _log1p(select(large, x, excess))
    return select(large, result + math.log(2), result)


def arcsinh(x: Value) -> Value:
    size, square = magnitude(x), x * x
    excess = size + square / (1 + instruction("sqrt", 1 + square))
    return signed_as(_or_log_of_twice(size, excess), x)


def arccosh(x: Value) -> Value:
    above = x - 1
    excess = above + instruction("sqrt", above * above + 2 * above)
    return select(x < 1, math.nan, _or_log_of_twice(x, excess))


def arctanh(x: Value) -> Value:
    size = magnitude(x)
    return signed_as(0.5 * _log1p(2 * size / (1 - size)), x)
