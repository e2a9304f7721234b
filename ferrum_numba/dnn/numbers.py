"""A GPU's loads and stores for arithmetic, which unlike a copy need not keep the sign of a NaN.

Half precision then takes one instruction to convert, where `elements` takes three.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import (
    load_elements,
    load_parts,
    store_elements,
    store_parts,
)
from ferrum_numba.backends.cuda.ptx_matrix import pack_halves, unpack_halves, widen_half
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value

HALF_KINDS = {"float16": "f16", "bfloat16": "bf16"}


def load_numbers(
    address: Value,
    offset: int,
    dtype: DType,
    count: int,
    alignment: int,
    where: Condition = True,
    load: Callable[..., list[Value]] = ptx.load_global,
) -> list[Value]:
    """As `load_elements`."""
    kind, each = HALF_KINDS.get(dtype.name), 2 if math.gcd(2 * count, alignment) >= 4 else 1
    if kind is None:
        return load_elements(address, offset, dtype, count, alignment, where, load)
    word = np.dtype(f"u{2 * each}")
    words = load_parts(address, offset, word, count // each, alignment, where, load)
    if each == 1:
        return [widen_half(kind, half) for half in words]
    return [x for word in words for x in unpack_halves(kind, word)]


def store_numbers(
    address: Value,
    offset: int,
    dtype: DType,
    numbers: Sequence[Value],
    alignment: int,
    has_ampere: bool,
    where: Condition = True,
) -> None:
    """As `store_elements`."""
    kind = HALF_KINDS.get(dtype.name)
    if kind is None or not has_ampere:
        return store_elements(address, offset, dtype, numbers, alignment, where)
    pack = partial(pack_halves, kind)
    if len(numbers) == 1:
        parts = [pack(numbers[0], numbers[0]).astype(np.uint16)]
    else:
        parts = list(map(pack, numbers[::2], numbers[1::2]))
    store_parts(address, offset, parts, alignment, where)
