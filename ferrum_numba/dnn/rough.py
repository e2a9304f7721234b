"""A GPU's quick float32 functions, good to about 1e-5, for results in half precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.series.gaussian import without_its_decay
from ferrum_numba.jit.series.pieces import polynomial
from ferrum_numba.jit.values import Value, select


def _exp(x: Value) -> Value:
    return ptx.power_of_two(x * math.log2(math.e))


def _erfc_over_its_bound(t: Decimal) -> Decimal:
    return without_its_decay(2 * (1 / t - 1)) / t


def _erfc(x: Value) -> Value:
    t = ptx.reciprocal(absolute(x) * 0.5 + 1)
    tail = polynomial(t, _erfc_over_its_bound, 0.15, 1, 0.005) * t * _exp(-(x * x))
    return select(x < 0, 2 - tail, tail)


ROUGH_FUNCTIONS: dict[str, Callable[..., Value]] = FUNCTIONS | {
    "exp": _exp,
    "erfc": _erfc,
    "divide": lambda a, b: a * ptx.reciprocal(b),
}
