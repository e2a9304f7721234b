"""Twiddle factors: tables for the stages on chip, and computed ones between long passes.

Only about 2 sqrt(radix) powers are fetched for a butterfly; the rest are one product away.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cuda.specs import Turn
from ferrum_numba.fft.roots import Array, Roots, unit_roots
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.values import Value, select

# Taylor terms that reach rounding level within an eighth of a turn, by the size of the float.
_TERMS = {4: 5, 8: 9}


def coarse_step(radix: int) -> int:
    return math.isqrt(radix - 1) + 1


def fetched_powers(radix: int) -> list[int]:
    step = coarse_step(radix)
    return [j for j in range(1, radix) if j < step or j % step == 0]


def all_powers(radix: int, fetch: Callable[[int], Complex]) -> list[Complex]:
    """w**0 to w**(radix - 1), given a way to fetch those in `fetched_powers`."""
    step = coarse_step(radix)
    known = {0: Complex(1.0)} | {j: fetch(j) for j in fetched_powers(radix)}
    return [known[j - j % step] * known[j % step] for j in range(radix)]


def stage_table(radices: Sequence[int], quarters: int = 0) -> Array:
    """For each stage after the first, each fetched power for each position within the span.

    `quarters` moves every frequency by so many quarters of a bin.
    """
    parts, span = [np.zeros(0, complex)], radices[0]
    for radix in radices[1:]:
        powers = np.outer(fetched_powers(radix), 4 * np.arange(span) + quarters)
        parts.append(unit_roots(powers.ravel(), 4 * span * radix))
        span *= radix
    return np.concatenate(parts)


def turn_of(roots: Roots, precision: DType) -> Turn:
    real, order = precision.type, roots.order
    return Turn(order, roots.start, roots.step, real(4 / order), real(-math.pi / 2 / order))


def _series(square: Value, first_factorial: int) -> Value:
    """1 / k! - square / (k + 2)! + ..., where k is `first_factorial`."""
    total: Any = 0.0
    for term in reversed(range(_TERMS[square.dtype.itemsize])):
        coefficient = (-1) ** term / math.factorial(first_factorial + 2 * term)
        total = (
            coefficient if isinstance(total, float) and not total else total * square + coefficient
        )
    return total


def computed_root(turn: Turn, power: Value) -> Complex:
    """exp(-2 pi i power / order), for |power| up to the order. The reduction is exact."""
    real = turn.radians_per_fourth.dtype
    shift = (
        1.5 * 2.0 ** np.finfo(real).nmant
    )  # adding this leaves the nearest integer in the low bits
    bits = (power.astype(real) * turn.quarters_per_unit + shift).view(f"i{real.itemsize}")
    quarters = (bits - int(np.array(shift, real).view(bits.dtype))).astype(power.dtype)
    fourths = 4 * power - quarters * turn.order.astype(power.dtype)
    angle = fourths.astype(real) * turn.radians_per_fourth
    square = angle * angle
    cosine, sine = 1.0 - square * _series(square, 2), angle - angle * square * _series(square, 3)
    odd, opposite = (quarters & 1) != 0, (quarters & 2) != 0
    parts = select(odd, sine, cosine), select(odd, -cosine, sine)
    return Complex(*(select(opposite, -part, part) for part in parts))
