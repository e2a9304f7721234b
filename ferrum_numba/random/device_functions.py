"""Philox as device functions, for users' own `@cuda.jit` kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.jit.gpu import unrolled
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.random import philox as rounds
from ferrum_numba.random.distributions import Normal, Numbers, Uniform, bits_for

_SINGLE = np.dtype(np.float32)


def _words(key: Value, counter: Any) -> Numbers:
    parts = key, *(counter if isinstance(counter, tuple) else (counter, constant(0, np.uint64)))
    if len(parts) != 3 or any(part.dtype.kind not in "iu" for part in parts):
        raise TypeError("key must be an integer, and counter an integer or a pair of them")
    return rounds.philox(*(part.astype(np.uint64) for part in parts))


@unrolled
def philox(key: Value, counter: Any) -> Any:
    """Four uint32s, from a 64-bit key and a counter: 64 bits, or a pair (low, high) of 64 each."""
    return tuple(bits_for(_words(key, counter), _SINGLE))


@unrolled
def philox_uniform(key: Value, counter: Any) -> Any:
    """The same words as four float32s in [0, 1)."""
    return tuple(Uniform(_SINGLE).standard(bits_for(_words(key, counter), _SINGLE)))


@unrolled
def philox_normal(key: Value, counter: Any) -> Any:
    """The same words as four standard normal float32s."""
    return tuple(Normal(_SINGLE).standard(bits_for(_words(key, counter), _SINGLE)))
