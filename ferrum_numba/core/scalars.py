"""Python and NumPy scalars as operands: the "pointer" is the value's bits, so no plan holds it.

A Python number is weak: it arrives as a bool, an int64, a float64 or a complex128, and takes the
precision of the arrays beside it. An integer too large for an int64 arrives as a uint64 or a
float64. Only a complex128 has more than 64 bits, with its real part in the low half.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.adapters import NumpyKind
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.kinds import Kind
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import find_device

WORD_MASK = (1 << 64) - 1
_pack_float, _unpack_word = struct.Struct("d").pack, struct.Struct("Q").unpack
# The bit lengths at which one of the integer dtypes ends.
_WIDTHS = [next(w for w in (7, 8, 15, 16, 31, 32, 63, 64) if n <= w) for n in range(65)]


@dataclass(frozen=True)
class Scalar(Layout):
    """The layout of an operand passed by value. `weak` is a Python number's kind, else empty.

    A Python integer is known to lie in range(2**width), or in range(-2**width, 0) if `negative`.
    """

    weak: str = ""
    width: int = 0
    negative: bool = False

    @property
    def extent(self) -> tuple[int, int]:
        return 0, 0

    @property
    def bounds(self) -> tuple[int, int]:
        return (-(2**self.width), -1) if self.negative else (0, 2**self.width - 1)

    def fits(self, dtype: DType) -> bool:
        """Whether an integer dtype holds this Python integer."""
        signed = dtype.kind == "i"
        return self.width <= 8 * dtype.itemsize - signed and (signed or not self.negative)


class ScalarKind(NumpyKind):
    """NumPy's scalars. A call on nothing but scalars runs on the CPU and returns a NumPy array."""

    has_stream = False

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        return array, int.from_bytes(array.tobytes(), "little"), (self, array.dtype)

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        _, dtype, *details = key
        return Scalar((), (), np.dtype(dtype), 16, *details), find_device("cpu")


class _Bool(ScalarKind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        return array, int(array), (self, "?", "b")


class _Float(ScalarKind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        return array, _unpack_word(_pack_float(array))[0], (self, "f8", "f")


class _Complex(ScalarKind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        bits = int.from_bytes(struct.pack("<dd", array.real, array.imag), "little")
        return array, bits, (self, "c16", "c")


class _Integer(ScalarKind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        negative = array < 0
        length = (~array if negative else array).bit_length()
        if length + negative > 64:
            return (
                array,
                _unpack_word(_pack_float(float(array)))[0],
                (self, "f8", "i", 65, negative),
            )
        dtype = "u8" if length == 64 else "i8"
        return array, array & WORD_MASK, (self, dtype, "i", _WIDTHS[length], negative)


SCALAR_KINDS: dict[type, Kind] = {
    **dict.fromkeys((np.dtype(code).type for code in "?bBhHiIlLqQefdFD"), ScalarKind()),
    bool: _Bool(),
    int: _Integer(),
    float: _Float(),
    complex: _Complex(),
}


def scalar_kind(cls: type) -> Kind | None:
    if cls.__name__ == "bfloat16" and issubclass(cls, np.generic):  # ml_dtypes is imported late
        SCALAR_KINDS.setdefault(cls, SCALAR_KINDS[np.float16])
    return SCALAR_KINDS.get(cls)
