"""From a block of four staged words to the numbers of a distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.memory import from_bits
from ferrum_numba.jit.series.circular import sine_and_cosine
from ferrum_numba.jit.series.logarithms import log_of_normal
from ferrum_numba.jit.values import Value, select
from ferrum_numba.random.philox import LOW_HALF, WORDS_PER_BLOCK

Numbers = Sequence[Value]


@dataclass(frozen=True)
class Distribution:
    """`cost` is about how many instructions a number takes."""

    dtype: DType
    cost: ClassVar[int] = 16

    @property
    def per_block(self) -> int:
        return WORDS_PER_BLOCK * 4 // self.dtype.itemsize

    def blocks_for(self, size: int) -> int:
        return -(-size // self.per_block)

    def numbers(self, words: Numbers, first: Value, second: Value) -> Numbers:
        """The words are uint64s below 2**32, and the two parameters are 64 bits each."""
        raise NotImplementedError


@dataclass(frozen=True)
class Raw(Distribution):
    def numbers(self, words: Numbers, first: Value, second: Value) -> Numbers:
        return [word.astype(np.uint32) for word in words]


def scaled_down(words: Numbers, largest: Value) -> Value:
    """The words as a fraction, the last one foremost, times `largest + 1`, rounded down."""
    low, high = largest & LOW_HALF, largest >> 32
    carry = words[0] & 0
    for word in words:
        carry = (word * low + word + (carry & LOW_HALF) >> 32) + word * high + (carry >> 32)
    return carry


@dataclass(frozen=True)
class Integers(Distribution):
    """From `first` to `first + second`. A number takes 64 bits, or 128 if `second` is `wide`."""

    wide: bool = False
    cost = 30

    @property
    def per_block(self) -> int:
        return 1 if self.wide else 2

    def numbers(self, words: Numbers, first: Value, second: Value) -> Numbers:
        groups, largest = ([words], second) if self.wide else (_pairs(words), second & LOW_HALF)
        return [(scaled_down(group, largest) + first).astype(self.dtype) for group in groups]


def _pairs(items: Numbers) -> list[Numbers]:
    return [items[i : i + 2] for i in range(0, len(items), 2)]


def bits_for(words: Numbers, dtype: DType) -> Numbers:
    """Unsigned integers as wide as `dtype`."""
    if dtype.itemsize == 4:
        return [word.astype(np.uint32) for word in words]
    return [low | high << 32 for low, high in _pairs(words)]


def fraction(bits: Value, dtype: DType) -> Value:
    """The leading bits, as many as `dtype` holds, as a number in [0, 1)."""
    digits = np.finfo(dtype).nmant + 1
    leading = (bits >> 8 * dtype.itemsize - digits).view(f"i{dtype.itemsize}")
    return leading.astype(dtype) * 2.0**-digits


def _exponential(bits: Value, dtype: DType) -> Value:
    """Every bit counts towards the tail, which reaches 22.9 in float32 and 45 in float64."""
    unit = 2.0 ** (-8 * dtype.itemsize)
    return 0 - log_of_normal(bits.astype(dtype) * unit + unit / 2)


@dataclass(frozen=True)
class Continuous(Distribution):
    """A standard variate, shaped by two float parameters."""

    def standard(self, bits: Numbers) -> Numbers:
        raise NotImplementedError

    def shaped(self, x: Value, first: Value, second: Value) -> Value:
        return first + second * x

    def numbers(self, words: Numbers, first: Value, second: Value) -> Numbers:
        a, b = (from_bits([bits], self.dtype) for bits in (first, second))
        return [self.shaped(x, a, b) for x in self.standard(bits_for(words, self.dtype))]


@dataclass(frozen=True)
class Uniform(Continuous):
    def standard(self, bits: Numbers) -> Numbers:
        return [fraction(each, self.dtype) for each in bits]

    def shaped(self, x: Value, first: Value, second: Value) -> Value:
        """What rounds up to the upper bound wraps around to the lower."""
        number = first + (second - first) * x
        return select(number < second, number, first)


@dataclass(frozen=True)
class Exponential(Continuous):
    cost = 40

    def standard(self, bits: Numbers) -> Numbers:
        return [_exponential(each, self.dtype) for each in bits]


@dataclass(frozen=True)
class Normal(Continuous):
    """By Box and Muller's method, which takes the same words for every number."""

    cost = 50

    def standard(self, bits: Numbers) -> Numbers:
        numbers = []
        for length, turn in _pairs(bits):
            radius = FUNCTIONS["sqrt"](2 * _exponential(length, self.dtype))
            # The two leading bits choose a quarter of the circle, and the rest an angle in it.
            signed = turn.view(f"i{self.dtype.itemsize}")
            unit = math.pi * 2.0 ** (-8 * self.dtype.itemsize - 1)
            sine, cosine = sine_and_cosine((signed << 2).astype(self.dtype) * unit + unit * 2)
            radius, swap = select(signed < 0, -radius, radius), signed << 1 < 0
            numbers += [radius * select(swap, sine, cosine), radius * select(swap, cosine, sine)]
        return numbers


@dataclass(frozen=True)
class LogNormal(Normal):
    cost = 70

    def shaped(self, x: Value, first: Value, second: Value) -> Value:
        return FUNCTIONS["exp"](first + second * x)
