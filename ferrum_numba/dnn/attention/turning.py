"""The arithmetic of a rotary embedding, for both back ends."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.values import Value, select


def _taylor(square: Value, first: int) -> Any:
    """cos x if `first` is 0, and sin x / x if it is 1, within an eighth of a turn."""
    count = 5 if square.dtype == np.float32 else 9
    terms = [(-1) ** k / math.factorial(2 * k + first) for k in reversed(range(count))]
    return reduce(lambda total, term: total * square + term, terms)


def turn(position: Value, frequency: Value, real: DType) -> Complex:
    """The unit complex number at that angle. `frequency` is in 2**-64ths of a turn."""
    phase, bits = position.astype(np.int64).view(np.uint64) * frequency, 8 * real.itemsize
    phase = (phase >> 64 - bits).astype(f"u{real.itemsize}")
    quarter = phase + (1 << bits - 3) >> bits - 2
    angle = (phase << 2).view(f"i{real.itemsize}").astype(real) * (math.pi / 2 ** (bits + 1))
    cos, sin = _taylor(angle * angle, 0), angle * _taylor(angle * angle, 1)
    odd, flipped = quarter & 1 != 0, quarter & 2 != 0
    cos, sin = select(odd, -sin, cos), select(odd, cos, sin)
    return Complex(select(flipped, -cos, cos), select(flipped, -sin, sin))
