"""The narrow formats, and staged float32s to and from their codes, which are int32s."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import minimum
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.values import Value, select

_FRACTION_BITS, _BIAS = 23, 127  # of a float32


@dataclass(frozen=True)
class Integer:
    """In two's complement."""

    bits: int

    @property
    def largest(self) -> float:
        return 2.0 ** (self.bits - 1) - 1

    def encode(self, x: Value) -> Value:
        """NaN becomes zero."""
        low, high = -self.largest - 1, self.largest
        clamped = select(x == x, select(x > high, high, select(x > low, x, low)), 0.0)
        return FUNCTIONS["rint"](clamped).astype(np.int32) & 2**self.bits - 1

    def decode(self, code: Value) -> Value:
        """Bits above the code's are ignored."""
        return (code << 32 - self.bits >> 32 - self.bits).astype(np.float32)


@dataclass(frozen=True)
class Minifloat:
    """A sign, an exponent and a fraction. Magnitudes from the code `special` up are not finite."""

    bits: int
    fraction: int
    largest: float
    special: int | None = None

    @property
    def bias(self) -> int:
        return 2 ** (self.bits - self.fraction - 2) - 1

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    def encode(self, x: Value) -> Value:
        """Adding a large power of two leaves the rounded fraction in the low bits of the sum."""
        size, least = minimum(absolute(x), self.largest), _BIAS + 1 - self.bias
        exponent = size.view(np.int32) >> _FRACTION_BITS
        exponent = select(exponent > least, exponent, least)
        power = exponent + (_FRACTION_BITS - self.fraction) << _FRACTION_BITS
        steps = (size + power.view(np.float32)).view(np.int32) - power
        code = steps + (exponent - least << self.fraction)
        code |= x.view(np.int32) >> 32 - self.bits & self.sign
        return select(x == x, code, 0 if self.special is None else self.sign - 1)

    def decode(self, code: Value) -> Value:
        """Bits above the code's are ignored."""
        size, shift = code & self.sign - 1, _FRACTION_BITS - self.fraction
        normal = (size << shift) + (_BIAS - self.bias << _FRACTION_BITS)
        if self.special is not None:
            normal = select(size < self.special, normal, normal | 0xFF << _FRACTION_BITS)
        subnormal = size.astype(np.float32) * 2.0 ** (1 - self.bias - self.fraction)
        bits = select(size < 1 << self.fraction, subnormal.view(np.int32), normal)
        return (bits | (code & self.sign) << 32 - self.bits).view(np.float32)


E2M1 = Minifloat(4, 1, 6.0)
E4M3 = Minifloat(8, 3, 448.0, special=0x7F)
E5M2 = Minifloat(8, 2, 57344.0, special=0x7C)


class Format(NamedTuple):
    """`data` and `scale` name the stored dtypes. Some formats fix the size of a `group`."""

    element: Integer | Minifloat
    data: str
    scale: str = "float32"
    group: int | None = None

    @property
    def per_byte(self) -> int:
        return 8 // self.element.bits

    @property
    def has_tensor_scale(self) -> bool:
        return self.scale == "float8_e4m3fn"

    def encode_scale(self, wanted: Value, largest: Value) -> Value:
        """`wanted` maps the `largest` magnitude of a block to the largest element."""
        if self.scale == "uint8":
            exponent = largest.view(np.int32) >> _FRACTION_BITS
            power = exponent - int(math.log2(self.element.largest))
            return select(exponent == 0xFF, 0xFF, select(power > 0, power, 0))
        return E4M3.encode(wanted) if self.has_tensor_scale else wanted

    def decode_scale(self, stored: Value) -> Value:
        """From a float, or from a scale of one byte as a uint8."""
        if self.scale == "float32":
            return stored.astype(np.float32)
        code = stored.astype(np.int32)
        if self.has_tensor_scale:
            return E4M3.decode(code)
        # The first code is 2**-127 and the last is NaN, both by the top bit of the fraction.
        is_extreme = code + 1 & 0xFE == 0
        return (code << _FRACTION_BITS | is_extreme.astype(np.int32) << 22).view(np.float32)


FORMATS = {
    "int8": Format(Integer(8), "int8"),
    "int4": Format(Integer(4), "uint8"),
    "float8_e4m3fn": Format(E4M3, "float8_e4m3fn"),
    "float8_e5m2": Format(E5M2, "float8_e5m2"),
    "mxfp4": Format(E2M1, "uint8", "uint8", 32),
    "nvfp4": Format(E2M1, "uint8", "float8_e4m3fn", 16),
}


def as_read(dtype: DType) -> DType:
    """Codes of one byte are moved as their bits."""
    return np.dtype(np.uint8) if dtype.itemsize == 1 else dtype


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise ValueError(f"format is {name!r}; use one of {list(FORMATS)}")
    return FORMATS[name]
