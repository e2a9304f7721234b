"""exp and the hyperbolic functions."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from ferrum_numba.jit.series.pieces import (
    LN_2,
    at_least,
    at_most,
    bits_of,
    magnitude,
    mended,
    nearest,
    polynomial,
    signed_as,
    split,
    two_to,
)
from ferrum_numba.jit.simd import has_mask_registers, times_two_to
from ferrum_numba.jit.values import Value, select

_REACH = 0.3466  # ln(2) / 2


def _after_two_terms(x: Decimal) -> Decimal:
    return (x.exp() - 1 - x) / (x * x)


def _of_two_after_one_term(x: Decimal) -> Decimal:
    return (2**x - 1) / x


def _remainder(x: Value, correction: Value | None) -> tuple[Value, Value, Value]:
    """What is left after k times ln(2), and k as a float and as an integer."""
    whole, power = nearest(x * float(1 / LN_2))
    high, low = split(LN_2, x, 2)
    rest = x - whole * high - whole * low
    return rest if correction is None else rest + correction, whole, power


def _reduced(x: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """p and an integer k, such that exp(x + correction) = (1 + p) * 2**k."""
    rest, _, power = _remainder(x, correction)
    return polynomial(rest, _after_two_terms, -_REACH, _REACH, 0.4) * (rest * rest) + rest, power


def _scaled(x: Value, per_octave: float, fraction: Value, power: Value) -> Value:
    """fraction * 2**power, which are right for an `x` that is not far out of range."""
    info = np.finfo(x.dtype)
    limit = 1.5 * info.maxexp * per_octave

    def near_the_ends() -> Value:  # where 2**power alone may be out of range
        result = fraction * two_to(power >> 1, x) * two_to(power - (power >> 1), x)
        return select(x > limit, math.inf, select(x < -limit, 0.0, result))

    normal = (bits_of(fraction) + (power << info.nmant)).view(x.dtype)
    return mended(magnitude(x) < (info.maxexp - 4) * per_octave, normal, near_the_ends)


def exp(x: Value, correction: Value | None = None) -> Value:
    excess, power = _reduced(x, correction)
    return _scaled(x, math.log(2), excess + 1, power)


def exp_of_negative(x: Value, correction: Value | None = None) -> Value:
    """For `x` that is not positive. AVX-512 scales by any power of two, so there is no branch."""
    if not has_mask_registers():
        return exp(x, correction)
    rest, whole, _ = _remainder(x, correction)
    fraction = (polynomial(rest, _after_two_terms, -_REACH, _REACH, 0.4) * rest + 1) * rest + 1
    vanishes = math.log(np.finfo(x.dtype).smallest_subnormal) - math.log(2)
    return select(x < vanishes, 0.0, times_two_to(fraction, whole))


def exp2(x: Value) -> Value:
    whole, power = nearest(x)
    rest = x - whole
    return _scaled(x, 1, polynomial(rest, _of_two_after_one_term, -0.5, 0.5, 0.7) * rest + 1, power)


def exp2_or_zero(x: Value) -> Value:
    """With no branch, for weights: it is zero from half the least normal number down."""
    info = np.finfo(x.dtype)
    bounded = at_most(at_least(x, info.minexp - 1.0), float(info.maxexp))
    whole, power = nearest(bounded)
    rest = bounded - whole
    return (polynomial(rest, _of_two_after_one_term, -0.5, 0.5, 0.7) * rest + 1) * two_to(power, x)


def _quarter_expm1(x: Value) -> Value:
    """For x above -40. A quarter stays finite for as long as sinh does."""
    excess, power = _reduced(at_most(x, (np.finfo(x.dtype).maxexp + 1.3) * math.log(2)))
    scale = two_to(power - 2, x)
    return scale * excess + (scale - 0.25)


def _or_x_if_tiny(x: Value, result: Value) -> Value:
    return select(magnitude(x) < float(np.finfo(x.dtype).eps) / 4, x, result)


def expm1(x: Value) -> Value:
    return _or_x_if_tiny(x, 4 * _quarter_expm1(at_least(x, -40.0)))


def sinh(x: Value) -> Value:
    quarter = _quarter_expm1(magnitude(x))
    return _or_x_if_tiny(x, signed_as(2 * quarter + 0.5 * (quarter / (quarter + 0.25)), x))


def cosh(x: Value) -> Value:
    quarter = _quarter_expm1(magnitude(x)) + 0.25
    return 2 * quarter + 0.125 / quarter


def tanh(x: Value) -> Value:
    quarter = _quarter_expm1(2 * at_most(magnitude(x), 20.0))
    return _or_x_if_tiny(x, signed_as(quarter / (quarter + 0.5), x))
