"""Quick functions, with which an activation takes a GPU no longer than moving its numbers.

The rough ones are for GPUs alone: float32's, good to about 1e-5, for results in half precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.series.gaussian import without_its_decay
from ferrum_numba.jit.series.pieces import polynomial
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select

_REACH, _MIDDLE = 2, 0.5  # erfc's polynomial is in 1 / (1 + x / _REACH) - _MIDDLE


def _exp(x: Value) -> Value:
    return ptx.power_of_two(x * math.log2(math.e))


def _erfc_over_its_bound(u: Decimal) -> Decimal:
    t = u + Decimal(_MIDDLE)
    return without_its_decay(_REACH * (1 / t - 1)) / t


def _erfc(x: Value, weight: float) -> Value:
    """Its error grows with x * x, as does that which rounding x has already caused."""
    is_single, size = x.dtype.itemsize == 4, absolute(x) * (1 / _REACH) + 1
    has_instructions = is_single and on_gpu()
    t = ptx.reciprocal(size) if has_instructions else 1 / size
    least = 1 / (1 + (10.5 if is_single else 27.5) / _REACH)  # beyond which it underflows
    bound = t * (_exp if has_instructions else FUNCTIONS["exp"])(-(x * x))
    ends = least - _MIDDLE, 1 - _MIDDLE
    tail = polynomial(t - _MIDDLE, _erfc_over_its_bound, *ends, weight) * bound
    return select(x < 0, 2 - tail, tail)


QUICK_FUNCTIONS: dict[str, Callable[..., Value]] = FUNCTIONS | {"erfc": partial(_erfc, weight=1)}
ROUGH_FUNCTIONS: dict[str, Callable[..., Value]] = FUNCTIONS | {
    "exp": _exp,
    "erfc": partial(_erfc, weight=0.005),
    "divide": lambda a, b: a * ptx.reciprocal(b),
}
