"""Arguments that count something, once or for each axis of an image."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ferrum_numba.core.layout import Layout

Sizes = int | Sequence[int]


def integer(name: str, number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {number!r}") from None


def whole(name: str, sizes: Any, blanks: bool = False) -> Any:
    """An integer or a tuple of them, and of None if there may be `blanks`."""
    if type(sizes) is int:
        return sizes
    try:
        if not isinstance(sizes, tuple | list):
            return operator.index(sizes)
        return tuple(None if blanks and size is None else operator.index(size) for size in sizes)
    except TypeError:
        raise TypeError(f"{name} must be an integer or a tuple of them, got {sizes!r}") from None


def for_each_axis(name: str, sizes: Any, rank: int) -> tuple[Any, ...]:
    given = sizes if isinstance(sizes, tuple) else (sizes,)
    if len(given) not in (1, rank):
        raise RuntimeError(f"{name} is {sizes}; it must be one number, or {rank} for {rank} axes")
    return given * (rank // len(given))


def check_planes(x: Layout, rank: int, least_channels: int = 1) -> tuple[int, ...]:
    """The sizes of the last `rank` axes."""
    if x.ndim - rank not in (1, 2):
        raise RuntimeError(
            f"input has shape {x.shape}; it must have {rank + 2} axes, or {rank + 1} with no batch"
        )
    if 0 in x.shape[-rank:] or x.shape[-rank - 1] < least_channels:
        raise RuntimeError(f"input has shape {x.shape}; only its batch may be empty")
    return x.shape[-rank:]
