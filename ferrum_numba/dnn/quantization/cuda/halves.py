"""A word of codes as pairs of half-precision numbers, exactly, a whole pair in each instruction.

Pair i holds code i of the word's low half and code i of its high half.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.ptx_matrix import multiply_add_halves
from ferrum_numba.dnn.quantization.formats import E4M3, Integer, Minifloat
from ferrum_numba.jit.values import Value, constant

_BOTH = 0x10001
_SIGN = 0x8000


class Half(NamedTuple):
    """A `zero` that the compiler cannot see keeps a mask in a register, or each use loads it."""

    kind: str
    fraction: int
    bias: int
    zero: Value | int = 0

    def power_of_two(self, exponent: int) -> int:
        return self.bias + exponent << self.fraction

    def affine(self, pairs: Value, factor: Value | int, term: Value | int = _SIGN) -> Value:
        """A constant is the bits of one number. The default term is minus zero."""
        b, c = (constant(x * _BOTH, np.uint32) if isinstance(x, int) else x for x in (factor, term))
        return multiply_add_halves(self.kind, pairs, b, c)


FLOAT16, BFLOAT16 = Half("f16", 10, 15), Half("bf16", 7, 127)


def joined_halves(low: Value, high: Value, side: int) -> Value:
    """The low (0) or the high (1) halves of two words."""
    return ptx.permute_bytes(low, high, constant((0x5410, 0x7632)[side], np.int32)).view(np.uint32)


def _shifted(word: Value, left: int) -> Value:
    return word << left if left >= 0 else word >> -left


def _integers(element: Integer, half: Half, word: Value) -> Value:
    """A code goes into the fraction of the power of two whose last place is one."""
    base, sign, one = half.power_of_two(half.fraction), 1 << element.bits - 1, half.power_of_two(0)
    if element.bits <= half.fraction:
        offset = word & ((2 * sign - 1) * _BOTH + half.zero) ^ (base | sign) * _BOTH
        return half.affine(offset, one, _SIGN | base | sign)
    # The sign does not fit, and lands in the exponent of what is taken away, which it doubles.
    low = word & ((sign - 1) * _BOTH + half.zero) | base * _BOTH
    return half.affine(low, one, word & (sign * _BOTH + half.zero) | (_SIGN | base) * _BOTH)


def _floats(element: Minifloat, half: Half, word: Value, place: int) -> Value:
    """The code's fraction is lined up with the half's, and a product mends the exponent."""
    left = half.fraction - element.fraction
    if element.bias == half.bias:
        return _shifted(word, left - place) & 0xFF00 * _BOTH
    size = _shifted(word, left - place) & (element.sign - 1 << left) * _BOTH
    if element.special is not None and element != E4M3:
        carried = size + (element.sign - element.special << left) * _BOTH
        is_special = carried >> left + element.bits - 1 & _BOTH
        size |= is_special * half.power_of_two(half.bias + 1)
    signed = size | _shifted(word, 16 - element.bits - place) & _SIGN * _BOTH
    numbers = half.affine(signed, half.power_of_two(half.bias - element.bias))
    if element != E4M3:
        return numbers
    # Its NaN has become 480, which alone overflows by this factor, and infinity times 0 is NaN.
    factor = half.power_of_two(half.bias - 8) | 1 << half.fraction - 3
    return half.affine(half.affine(numbers, factor), 0, numbers)


def pair_at(element: Integer | Minifloat, half: Half, word: Value, place: int) -> Value:
    """Of the codes that start `place` bits into each half of a uint32."""
    if isinstance(element, Integer):
        return _integers(element, half, word >> place)
    return _floats(element, half, word, place)
