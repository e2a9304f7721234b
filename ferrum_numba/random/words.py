"""Arithmetic on 32-bit words: Python's integers, a GPU's registers, or a CPU's 64-bit lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, unify

LOW_HALF = (1 << 32) - 1
WORDS_PER_BLOCK = 4


def _is_register(number: Any) -> bool:
    return isinstance(number, Value) and on_gpu()


def low_word(number: Any) -> Any:
    return number.astype(np.uint32) if _is_register(number) else number & LOW_HALF


def product(number: Any, factor: Any) -> Any:
    """All 64 bits of the low word of `number` times the word `factor`."""
    word = low_word(number)
    return ptx.wide_product(*unify(word, factor)) if _is_register(word) else word * factor
