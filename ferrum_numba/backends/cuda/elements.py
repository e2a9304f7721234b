"""Reading and writing global memory of any dtype at any alignment."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.memory import decode_element, encode_element, stored_as
from ferrum_numba.jit.values import Value


def _unsigned(nbytes: int) -> DType:
    return np.dtype(f"u{nbytes}")


def load_parts(
    address: Value,
    offset: int,
    dtype: DType,
    count: int,
    alignment: int,
    where: Condition,
    load: Callable[..., list[Value]] = ptx.load_global,
) -> list[Value]:
    """`count` consecutive scalars, in the widest accesses that `alignment` allows."""
    size = dtype.itemsize
    if alignment >= size:
        together = min(count, alignment // size)
        starts = range(offset, offset + count * size, together * size)
        return [x for at in starts for x in load(address, at, dtype, together, where)]
    each = size // alignment
    pieces = load_parts(address, offset, _unsigned(alignment), count * each, alignment, where, load)
    shifted = [
        p.astype(_unsigned(size)) << 8 * alignment * (i % each) for i, p in enumerate(pieces)
    ]
    groups = [shifted[first : first + each] for first in range(0, len(shifted), each)]
    return [sum(group[1:], group[0]).view(dtype) for group in groups]


def store_parts(
    address: Value,
    offset: int,
    parts: Sequence[Value],
    alignment: int,
    where: Condition,
    store: Callable[..., None] = ptx.store_global,
) -> None:
    size = parts[0].dtype.itemsize
    if alignment < size:
        words = [part.view(_unsigned(size)) for part in parts]
        shifts = range(0, 8 * size, 8 * alignment)
        parts = [(word >> shift).astype(_unsigned(alignment)) for word in words for shift in shifts]
        size = alignment
    together = min(len(parts), alignment // size)
    for first in range(0, len(parts), together):
        store(address, offset + first * size, parts[first : first + together], where)


def _word_for(part: DType, nbytes: int, alignment: int) -> DType:
    """An access has at most four registers, so narrow parts travel packed in words."""
    return _unsigned(4) if part.itemsize < 4 <= math.gcd(nbytes, alignment) else part


def load_elements(
    address: Value,
    offset: int,
    dtype: DType,
    count: int,
    alignment: int,
    where: Condition = True,
    load: Callable[..., list[Value]] = ptx.load_global,
) -> list[Any]:
    """A power of two of consecutive elements, as Values or Complex; half precision as float32."""
    part, nbytes = stored_as(dtype), count * dtype.itemsize
    word = _word_for(part, nbytes, alignment)
    parts = load_parts(address, offset, word, nbytes // word.itemsize, alignment, where, load)
    if word != part:
        shifts = range(0, 32, 8 * part.itemsize)
        parts = [(packed >> shift).astype(part) for packed in parts for shift in shifts]
    each = dtype.itemsize // part.itemsize
    return [decode_element(parts[i : i + each], dtype) for i in range(0, len(parts), each)]


def store_elements(
    address: Value,
    offset: int,
    dtype: DType,
    numbers: Sequence[Any],
    alignment: int,
    where: Condition = True,
    store: Callable[..., None] = ptx.store_global,
) -> None:
    """The inverse of `load_elements`."""
    parts = [part for number in numbers for part in encode_element(number, dtype)]
    size = parts[0].dtype.itemsize
    if _word_for(parts[0].dtype, len(parts) * size, alignment) != parts[0].dtype:
        each = 4 // size
        wide = [part.view(_unsigned(size)).astype(np.uint32) for part in parts]
        shifted = [part << 8 * size * (i % each) for i, part in enumerate(wide)]
        parts = [reduce(or_, shifted[i : i + each]) for i in range(0, len(parts), each)]
    store_parts(address, offset, parts, alignment, where, store)
