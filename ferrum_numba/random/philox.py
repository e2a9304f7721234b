"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on Python's integers or staged uint64s."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.jit.values import Value
from ferrum_numba.random.words import LOW_HALF, product

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


def plus(low: Value, high: Value, blocks: Value) -> tuple[Value, Value]:
    """The halves of a counter, so many blocks later."""
    total = low + blocks.view(np.uint64)
    return total, high + (total < low).astype(np.uint64)


def philox(key: Any, low: Any, high: Any) -> list[Any]:
    """The four 32-bit words of a 64-bit key and the two halves of a 128-bit counter.

    Upper halves are cleared only where they matter, so a round is two multiplications, two shifts
    and two three-way xors on a CPU's 64-bit lanes.
    """
    a, b, c, d = low, low >> 32, high, high >> 32
    keys = key, key >> 32
    for _ in range(_ROUNDS):
        first, second = product(a, _MULTIPLIERS[0]), product(c, _MULTIPLIERS[1])
        a, b, c, d = second >> 32 ^ b ^ keys[0], second, first >> 32 ^ d ^ keys[1], first
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    return [word & LOW_HALF for word in (a, b, c, d)]
