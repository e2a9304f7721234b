"""What the series are made of: fitted polynomials, exact constants, and the bits of floats."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Any

import numpy as np

from ferrum_numba.jit.native import branch, call_intrinsic
from ferrum_numba.jit.simd import all_lanes
from ferrum_numba.jit.values import Value, constant, select, unify

Exact = Callable[[Decimal], Decimal]

_DIGITS = Context(prec=90)
ONE = Fraction(1)
HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
LN_2, LN_10 = (Fraction(_DIGITS.ln(n)) for n in (2, 10))


def power_series(coefficient: Callable[[int], Fraction]) -> Exact:
    """The sum of coefficient(k) * x**k, for terms that fall at least as fast as 2**-k."""

    def total(x: Decimal) -> Decimal:
        return functools.reduce(lambda rest, term: rest * x + term, terms())

    @functools.cache
    def terms() -> list[Decimal]:
        fractions = map(coefficient, reversed(range(80)))
        return [Decimal(each.numerator) / each.denominator for each in fractions]

    return total


def _interpolant(function: Exact, nodes: list[Decimal]) -> list[Decimal]:
    """The coefficients, highest first, from Newton's divided differences."""
    differences = [function(node) for node in nodes]
    for level in range(1, len(nodes)):
        for i in reversed(range(level, len(nodes))):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - level])
    terms: list[Decimal] = []
    for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
        terms = [
            a - node * b for a, b in zip([*terms, difference], [Decimal(), *terms], strict=True)
        ]
    return terms


@functools.cache
def fitted(function: Exact, low: float, high: float, tolerance: float) -> list[float]:
    """The shortest interpolant at Chebyshev's nodes. Its error is largest at the ends."""
    with localcontext(_DIGITS):
        ends = Decimal(low or 1e-20), Decimal(high)
        for count in itertools.count(2):
            cosines = (math.cos(math.pi * (i + 0.5) / count) for i in range(count))
            nodes = [Decimal((high + low + (high - low) * c) / 2 or 1e-20) for c in cosines]
            terms = _interpolant(function, nodes)
            values = (sum(t * x**k for k, t in enumerate(reversed(terms))) for x in ends)
            if all(abs(v - function(x)) < tolerance for v, x in zip(values, ends, strict=True)):
                break
    return [float(term) for term in terms]


def polynomial(x: Value, function: Exact, low: float, high: float, weight: float) -> Value:
    """`function` on an interval, where an error counts `weight` times towards a relative one."""
    terms: list[Any] = fitted(function, low, high, float(np.finfo(x.dtype).eps) / (3 * weight))
    return functools.reduce(lambda total, term: total * x + term, terms)


def split(number: Fraction, like: Value, count: int) -> list[float]:
    """Floats that add up to `number`. All but the last have half of the mantissa clear, so that
    their products with a small whole number are exact."""
    parts = []
    for _ in range(count - 1):
        scale = Fraction(2) ** (np.finfo(like.dtype).nmant // 2 - math.frexp(number)[1])
        parts.append(float(round(number * scale) / scale))
        number -= Fraction(parts[-1])
    return [*parts, float(number)]


def rounding_error(number: Fraction, like: Value) -> float:
    return float(number - Fraction(float(like.dtype.type(float(number)))))


def bits_of(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def constant_bits(number: float, like: Value) -> int:
    return np.array(number, like.dtype).view(f"i{like.dtype.itemsize}").item()


def nearest(x: Value) -> tuple[Value, Value]:
    """The nearest whole number to a small `x`, as a float and as an integer."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it rounds the fraction away
    shifted = x + magic
    return shifted - magic, bits_of(shifted) - constant_bits(magic, x)


def two_to(power: Value, like: Value) -> Value:
    info = np.finfo(like.dtype)
    return ((power + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def instruction(name: str, *operands: Value) -> Value:
    """One of LLVM's functions of floats that CPUs have a vector instruction for."""
    x = operands[0]
    symbol = f"llvm.{name}.{f'v{x.lanes}' if x.lanes > 1 else ''}f{8 * x.dtype.itemsize}"
    return Value(call_intrinsic(symbol, x.ir.type, *(each.ir for each in operands)), x.dtype)


def magnitude(x: Value) -> Value:
    return instruction("fabs", x)


def signed_as(x: Value, sign: Value) -> Value:
    return instruction("copysign", x, sign)


def fma(a: Value, b: Any, c: Any) -> Value:
    """a * b + c, certain to be rounded once."""
    return instruction("fma", a, unify(a, b)[1], unify(a, c)[1])


def at_most(x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    return select(x < limit, limit, x)


def mended(ordinary: Value, result: Value, general: Callable[[], Value]) -> Value:
    """`result` in the `ordinary` lanes. `general` is computed only if there are others."""
    return branch(all_lanes(ordinary), lambda: result, lambda: select(ordinary, result, general()))


def filled(number: float, like: Value) -> Value:
    return constant(number, like.dtype, like.lanes)
