"""Reading and writing global memory of any dtype at any alignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import Condition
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
    address: Value, offset: int, parts: Sequence[Value], alignment: int, where: Condition
) -> None:
    size = parts[0].dtype.itemsize
    if alignment < size:
        words = [part.view(_unsigned(size)) for part in parts]
        shifts = range(0, 8 * size, 8 * alignment)
        parts = [(word >> shift).astype(_unsigned(alignment)) for word in words for shift in shifts]
        size = alignment
    together = min(len(parts), alignment // size)
    for first in range(0, len(parts), together):
        ptx.store_global(address, offset + first * size, parts[first : first + together], where)
