"""What a GPU's threads tell each other while they keep a matrix in their registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import from_words, to_words
from ferrum_numba.jit.control import Condition, minimum, where
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.numbers import larger

WORDS = WIDEST_ACCESS // 4
_LAST = 2**31 - 1


def new_shared(nbytes: int) -> Value:
    return ptx.shared_address(static_shared(nbytes))


def odd_pitch(nbytes: int) -> int:
    """For records whose widest accesses meet no bank twice."""
    return (-(-nbytes // WIDEST_ACCESS) | 1) * WIDEST_ACCESS


def _pieces(words: int) -> list[tuple[int, int]]:
    whole = words - words % WORDS
    rest = [(whole, 2)] * (words % WORDS > 1) + [(words - 1, 1)] * (words % 2)
    return [*((first, WORDS) for first in range(0, whole, WORDS)), *rest]


def put_run(address: Value, bundle: Any, where: Condition = True) -> None:
    """In shared memory, in the widest accesses. The address must suit the first of them."""
    words = to_words(bundle)
    for first, count in _pieces(len(words)):
        ptx.store_shared(address, 4 * first, words[first : first + count], where)


def get_run(address: Value, like: Any, where: Condition = True) -> Any:
    pieces = _pieces(len(to_words(like)))
    runs = [ptx.load_shared(address, 4 * first, np.uint32, count, where) for first, count in pieces]
    return from_words(like, (word for run in runs for word in run))


def first_largest(
    sizes: Sequence[Value], tags: Sequence[Value], extreme: Callable[..., Value] = ptx_sync.extreme
) -> tuple[Value, Value]:
    """The largest of a warp's or a team's integers, and the least tag that goes with it."""
    own = reduce(larger, sizes)
    if own.dtype.itemsize == 4:
        size = extreme("max", own)
    else:
        high, low = (own >> 32).astype(np.int32), own.astype(np.uint32)
        top = extreme("max", high)
        size = top.astype(np.int64) << 32 | extreme("max", where(high == top, low, 0))
    tied = (where(each == size, tag, _LAST) for each, tag in zip(sizes, tags, strict=True))
    return size, extreme("min", reduce(minimum, tied))
