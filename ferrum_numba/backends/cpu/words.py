"""Raw int64 memory for Numba code. Importing this imports Numba."""

from __future__ import annotations

import numpy as np

from ferrum_numba.jit import native
from ferrum_numba.jit.host import unrolled
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value

fetch_add, fence = unrolled(native.fetch_add), unrolled(native.fence)


@unrolled
def word(address: Value, position: Value) -> Value:
    return load(address + 8 * position, np.int64)


@unrolled
def set_word(address: Value, position: Value, value: Value) -> None:
    store(address + 8 * position, value)
