"""Reading the elements of `a` and `b` as numbers to multiply, in `@unrolled` code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_matrix
from ferrum_numba.backends.cuda.elements import load_elements, load_parts
from ferrum_numba.blas.cuda.operands import Access
from ferrum_numba.blas.finishing import converted
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value

_HALVES = {"float16": "f16", "bfloat16": "bf16"}
_WORD, _HALF_WORD = np.dtype(np.uint32), np.dtype(np.uint16)


def load_words(
    access: Access,
    address: Value,
    valid: Condition = True,
    load: Callable[..., list[Value]] = ptx.load_global,
) -> list[Any]:
    """One run, or zeros, for `as_factors`. Nothing here waits for half precision to arrive."""
    dtype, run, alignment = access.dtype, access.run, access.alignment
    if dtype.name not in _HALVES:
        return load_elements(address, 0, dtype, run, alignment, valid, load)
    part = _WORD if run > 1 else _HALF_WORD
    return load_parts(address, 0, part, max(1, run // 2), alignment, valid, load)


def as_factors(access: Access, accumulator: DType, words: Sequence[Any]) -> list[Any]:
    """Half precision takes one instruction an element."""
    numbers = words
    if kind := _HALVES.get(access.dtype.name):
        numbers = [x for word in words for x in ptx_matrix.unpack_halves(kind, word.astype(_WORD))]
    factors = [converted(x, accumulator) for x in numbers[: access.run]]
    return [x.conjugate() for x in factors] if access.conjugate else factors


def load_factors(
    access: Access,
    accumulator: DType,
    address: Value,
    valid: Condition = True,
    load: Callable[..., list[Value]] = ptx.load_global,
) -> list[Any]:
    return as_factors(access, accumulator, load_words(access, address, valid, load))
