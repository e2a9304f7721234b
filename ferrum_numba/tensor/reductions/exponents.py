"""Numbers whose exponent is kept apart, so that a partial product neither overflows nor vanishes.

Otherwise the product of 0, 1, ..., 300, taken as a tree, would be zero times infinity.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.bundles import each, leaves
from ferrum_numba.jit.control import clamped
from ferrum_numba.jit.values import Value, select

_FARTHEST = 1 << 29  # the sum of two exponents fits an int32


class Scaled(NamedTuple):
    """`fraction * 2**exponent`."""

    fraction: Any
    exponent: Any


def exponent_field(x: Value) -> Value:
    """As an int32: zero for subnormals, and all ones for infinities and NaN."""
    limits = np.finfo(x.dtype)
    return (x.view(f"u{x.dtype.itemsize}") >> limits.nmant).astype(np.int32) & 2**limits.nexp - 1


def bias_of(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def power_of_two(exponent: Value, dtype: DType) -> Value:
    field = (exponent + bias_of(dtype)).astype(f"u{dtype.itemsize}")
    return (field << np.finfo(dtype).nmant).view(dtype)


def ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, in two factors, which span every exponent that an `x` near 1 can reach."""
    limit = 2 * bias_of(x.dtype) - 2
    exponent = clamped(exponent, -limit, limit)
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def split(number: Any) -> Scaled:
    """A Value or a Complex, whose larger part is brought near 1."""
    parts = leaves(number)
    field, dtype = exponent_field(parts[0]), parts[0].dtype
    for other in map(exponent_field, parts[1:]):
        field = select(other > field, other, field)
    exponent = select(field < 2 * bias_of(dtype), field - bias_of(dtype), bias_of(dtype) - 1)
    return Scaled(number * power_of_two(-exponent, dtype), exponent)


def multiply(a: Scaled, b: Scaled) -> Scaled:
    fraction, exponent = split(a.fraction * b.fraction)
    return Scaled(fraction, clamped(a.exponent + b.exponent + exponent, -_FARTHEST, _FARTHEST))


def joined(number: Scaled) -> Any:
    return each(lambda part: ldexp(part, number.exponent), number.fraction)
