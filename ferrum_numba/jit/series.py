"""exp, log, sin and cos of whole CPU vectors, for which the C library takes a call a lane.

Each reduces its argument to a short interval and sums a Taylor series there, to within a few ulp.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from typing import Any

import numpy as np

from ferrum_numba.jit.values import Value, select

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LN_2, _LN_10 = (Fraction(Context(prec=50).ln(n)) for n in (2, 10))


def _bits(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def _series(x: Value, reach: float, coefficient: Callable[[int], float]) -> Value:
    """The sum of coefficient(k) * x**k, to as many terms as matter while abs(x) <= reach."""
    negligible = float(np.finfo(x.dtype).eps) / 8
    count = next(k for k in itertools.count() if abs(coefficient(k)) * reach**k < negligible)
    terms: list[Any] = [coefficient(k) for k in reversed(range(count))]
    return functools.reduce(lambda total, term: total * x + term, terms)


def _split(number: Fraction, like: Value, count: int) -> list[float]:
    """Floats that add up to `number`. All but the last have half of the mantissa clear, so that
    their products with a small whole number are exact."""
    parts = []
    for _ in range(count - 1):
        scale = Fraction(2) ** (np.finfo(like.dtype).nmant // 2 - math.frexp(number)[1])
        parts.append(float(round(number * scale) / scale))
        number -= Fraction(parts[-1])
    return [*parts, float(number)]


def _nearest(x: Value) -> tuple[Value, Value]:
    """The nearest whole number to a small `x`, as a float and as an integer."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it rounds the fraction away
    shifted = x + magic
    return shifted - magic, _bits(shifted) - np.array(magic, x.dtype).view(_bits(x).dtype).item()


def _exponential(x: Value, of_two: bool) -> Value:
    info = np.finfo(x.dtype)
    limit = 1.5 * info.maxexp * (1.0 if of_two else math.log(2))  # past overflow and underflow
    x = select(x > limit, limit, select(x < -limit, -limit, x))
    whole, power = _nearest(x if of_two else x * float(1 / _LN_2))
    high, low = _split(_LN_2, x, 2)
    rest = (x - whole) * float(_LN_2) if of_two else x - whole * high - whole * low
    result = _series(rest, 0.35, lambda k: 1 / math.factorial(k))
    for half in (power >> 1, power - (power >> 1)):  # 2**power alone may be out of range
        result *= ((half + (info.maxexp - 1)) << info.nmant).view(x.dtype)
    return select(x != x, x, result)


def _logarithm(x: Value, ln_base: Fraction) -> Value:
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    bits = _bits(select(subnormal, x * 2.0**info.nmant, x))
    power = (bits - np.array(math.sqrt(0.5), x.dtype).view(bits.dtype).item()) >> info.nmant
    f = (bits - (power << info.nmant)).view(x.dtype) - 1  # x = (1 + f) * 2**power
    s = f / (f + 2)
    tail = _series(s * s, 0.03, lambda k: 2 / (2 * k + 3)) * (s * s)
    fraction = (f - s * (f - tail)) * float(1 / ln_base)  # 2 artanh(s), with f = 2 s + s f exact
    whole = select(subnormal, power - info.nmant, power).astype(np.int32).astype(x.dtype)
    high, low = _split(_LN_2 / ln_base, x, 2)
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), whole * high + (fraction + whole * low), special)


def largest_angle(x: Value) -> float:
    """Beyond this, `sin` and `cos` here lose accuracy."""
    return 2.0 ** (np.finfo(x.dtype).nmant // 2 + 2)


def _sine(x: Value, quarter_turns: int) -> Value:
    whole, turns = _nearest(x * float(1 / _HALF_PI))
    rest = functools.reduce(lambda left, part: left - whole * part, _split(_HALF_PI, x, 4), x)
    square, turns = rest * rest, turns + quarter_turns
    odd = _series(square, 0.62, lambda k: (-1) ** k / math.factorial(2 * k + 1)) * rest
    even = _series(square, 0.62, lambda k: (-1) ** k / math.factorial(2 * k))
    result = select(turns & 1 == 0, select(x == 0, x, odd), even)
    return select(turns & 2 == 0, result, -result)


SERIES: dict[str, Callable[[Value], Value]] = {
    "exp": lambda x: _exponential(x, of_two=False),
    "exp2": lambda x: _exponential(x, of_two=True),
    "log": lambda x: _logarithm(x, Fraction(1)),
    "log2": lambda x: _logarithm(x, _LN_2),
    "log10": lambda x: _logarithm(x, _LN_10),
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
}
