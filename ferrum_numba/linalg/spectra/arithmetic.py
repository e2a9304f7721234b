"""The staged arithmetic that small and large decompositions share.

Matrices are first scaled so that their largest element is near 1. Nothing can overflow after that,
and whatever underflows is far below the rounding error.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import copysign
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import larger, like, real_part, square_root, squared_modulus


def epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def vanishing(x: Value) -> float:
    """A smaller sum of squares may have lost digits to underflow."""
    return float(np.finfo(x.dtype).tiny) / epsilon(x)


def only_if(condition: Value, x: Any) -> Any:
    return each(lambda part: select(condition, part, 0.0), x)


def power_below(x: Value) -> Value:
    """The largest power of two that is at most `x`, or zero if that is subnormal."""
    limits = np.finfo(x.dtype)
    return (x.view(f"u{x.dtype.itemsize}") & (2**limits.nexp - 1) << limits.nmant).view(x.dtype)


def unit_of(largest: Value) -> Value:
    """What to divide a matrix by: a power of two with a normal reciprocal. NaN unless finite."""
    tiny, power = float(np.finfo(largest.dtype).tiny), power_below(largest)
    return select(power < np.inf, select(power < 1 / tiny, larger(power, tiny), 1 / tiny), np.nan)


class Reflector(NamedTuple):
    """`H = I - tau v v^H` has `H^H x = (beta, 0, ...)`, for `v = (1, scale * x[1:])`."""

    beta: Value
    tau: Any
    scale: Any

    @staticmethod
    def of(alpha: Any, tail: Value) -> Reflector:
        """From the first element of `x`, and the sum of the squares of the others."""
        real = real_part(alpha)
        rest = tail + alpha.imag * alpha.imag if isinstance(alpha, Complex) else tail
        needed = rest > vanishing(tail)
        beta = -copysign(square_root(real * real + rest), real)
        gap = alpha - like(alpha, beta)
        scale = (
            gap.conjugate() * (1 / squared_modulus(gap)) if isinstance(gap, Complex) else 1 / gap
        )
        tau = each(lambda part: -part / beta, gap)
        return Reflector(select(needed, beta, real), *only_if(needed, (tau, scale)))
