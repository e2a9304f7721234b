"""Dividing by a size that is known at launch, with a multiplication and a shift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.jit.values import Value


class Divisor(NamedTuple):
    """Kernel constants: n // size == n * magic >> (31 + shift) for every n below 2**31."""

    size: Any
    magic: Any
    shift: Any

    @staticmethod
    def of(size: int) -> Divisor:
        shift = (size - 1).bit_length()
        return Divisor(size, np.uint32(-(-(1 << (31 + shift)) // size)), np.uint32(shift))


def quotient(dividend: Value, divisor: Divisor) -> Value:
    """`dividend` is a uint32 below 2**31, or a uint64, which takes a real division."""
    if dividend.dtype.itemsize == 8:
        return dividend // divisor.size.astype(np.uint64)
    product = (dividend << 1).astype(np.uint64) * divisor.magic.astype(np.uint64)
    return (product >> 32).astype(np.uint32) >> divisor.shift


def divided(number: Value, size: Divisor | int) -> tuple[Value, Value]:
    """The quotient and the remainder of an int32 that is not negative."""
    if isinstance(size, int):
        whole = (number.view(np.uint32) // size).view(np.int32)
        return whole, number - whole * size
    whole = quotient(number.view(np.uint32), size).view(np.int32)
    return whole, number - whole * size.size.astype(np.int32)


def coordinates_of(position: Value, sizes: Sequence[Divisor]) -> list[Value]:
    """The digits of `position`, innermost first. The last is not reduced."""
    coordinates = []
    for divisor in sizes[:-1]:
        outer = quotient(position, divisor)
        coordinates.append(position - outer * divisor.size.astype(position.dtype))
        position = outer
    return [*coordinates, position]
