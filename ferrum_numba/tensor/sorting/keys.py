"""Keys: unsigned words that compare as their elements sort. Both back ends use these.

A key lies at the top of its word. Both zeros have one key, and every NaN has the last, in either
direction. Kernels know only an element's size and whether it is a float; the rest is an `Order`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.values import Value, constant, select

Item = tuple[Value, ...]  # words that compare in order, as the letters of a name do

_INFINITIES = {
    "float16": 0x7C00 << 48,
    "bfloat16": 0x7F80 << 48,
    "float32": 0x7F80 << 48,
    "float64": 0x7FF0 << 48,
}


def unsigned(nbytes: int) -> DType:
    return np.dtype(f"u{nbytes}")


def has_keys(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.name in _INFINITIES


class Order(NamedTuple):
    """Run-time constants, at the top of an int64: the bits to invert, and those of infinity."""

    flip: Any
    infinity: Any

    @staticmethod
    def of(dtype: DType, descending: bool = False) -> Order:
        sign, every_bit = -1 << 63, -1 << 64 - 8 * dtype.itemsize
        if dtype.name in _INFINITIES:
            return Order(sign * descending, _INFINITIES[dtype.name])
        return Order(sign * (dtype.kind == "i") ^ every_bit * descending, 0)


@dataclass(frozen=True)
class Keys:
    """For elements of `size` bytes, in words of `word_bytes`."""

    size: int
    floating: bool
    word_bytes: int

    @staticmethod
    def of(dtype: DType, least_word_bytes: int = 4) -> Keys:
        size = dtype.itemsize
        return Keys(size, dtype.name in _INFINITIES, max(size, least_word_bytes))

    @property
    def stored(self) -> DType:
        return unsigned(self.size)

    @property
    def word(self) -> DType:
        return unsigned(self.word_bytes)

    @property
    def spare_bits(self) -> int:
        return 8 * (self.word_bytes - self.size)

    @property
    def zero(self) -> int:
        """The key of a floating zero, which is also the sign bit."""
        return 1 << 8 * self.word_bytes - 1

    @property
    def last(self) -> int:
        return 2 * self.zero - (1 << self.spare_bits)

    def _narrowed(self, setting: Value) -> Value:
        return (setting >> 64 - 8 * self.word_bytes).astype(self.word)

    def encode(self, stored: Value, order: Order) -> Value:
        bits = stored.astype(self.word) << self.spare_bits ^ self._narrowed(order.flip)
        if not self.floating:
            return bits
        key = select(bits.view(f"i{self.word_bytes}") < 0, -bits, bits ^ self.zero)
        return select(bits & self.zero - 1 > self._narrowed(order.infinity), self.last, key)

    def decode(self, key: Value, order: Order) -> Value:
        """An element that has this key: the only one, unless it is a zero or a NaN."""
        if self.floating:
            key = select(key < self.zero, -key, key ^ self.zero)
        return ((key ^ self._narrowed(order.flip)) >> self.spare_bits).astype(self.stored)

    def filler(self, order: Order) -> Value:
        """An element that nothing comes after."""
        return self.decode(constant(self.last, self.word), order)

    def is_ambiguous(self, key: Value) -> Value:
        return (key == self.zero) | (key == self.last)


@dataclass(frozen=True)
class Ranks:
    """Keys joined to their positions. No two are equal, so any sort of them is stable."""

    keys: Keys
    position_bytes: int

    @property
    def words(self) -> tuple[DType, ...]:
        together = self.keys.size + self.position_bytes
        if together <= 8:
            return (unsigned(4 if together <= 4 else 8),)
        return self.keys.word, unsigned(max(4, self.position_bytes))

    def join(self, key: Value, position: Value) -> Item:
        first, *second = self.words
        if second:
            return key, position.astype(*second)
        shift = 8 * (first.itemsize - self.keys.word_bytes)
        return (key.astype(first) << shift | position.astype(first),)

    def position(self, item: Item) -> Value:
        held = item[-1].astype(unsigned(self.position_bytes))
        return held.astype(unsigned(max(4, self.position_bytes)))


def padded(item: Item, present: Value) -> Item:
    """The item, or else one that nothing comes after."""
    return tuple(select(present, word, constant(-1, word.dtype)) for word in item)


def precedes(a: Item, b: Item) -> Value:
    if len(a) > 1 and a[0].dtype == a[1].dtype == np.uint32:  # one comparison with a carry
        a, b = ((x[0].astype(np.uint64) << 32 | x[1], *x[2:]) for x in (a, b))
    less = a[0] < b[0]
    return less | (a[0] == b[0]) & precedes(a[1:], b[1:]) if len(a) > 1 else less
