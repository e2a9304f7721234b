"""From a block of four staged words to the numbers of a distribution."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.functions import FUNCTIONS, absolute, rounded_product
from ferrum_numba.jit.memory import from_bits
from ferrum_numba.jit.series.circular import sine_and_cosine
from ferrum_numba.jit.series.logarithms import as_float, log1p_after_one_term, octaves
from ferrum_numba.jit.series.pieces import filled, fitted
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select
from ferrum_numba.random.words import LOW_HALF, WORDS_PER_BLOCK

Numbers = Sequence[Value]


@dataclass(frozen=True)
class Distribution:
    """`cost` is about how many instructions a number takes."""

    dtype: DType
    cost: ClassVar[int] = 16

    @functools.cached_property
    def per_block(self) -> int:
        return WORDS_PER_BLOCK * 4 // self.dtype.itemsize

    @property
    def block_bytes(self) -> int:
        """Of the numbers that a block makes."""
        return self.per_block * self.dtype.itemsize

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

    @functools.cached_property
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


def _exponential(bits: Value, dtype: DType, mean: int = 1) -> Value:
    """Every bit counts towards the tail, which reaches 22.9 in float32 and 45 in float64.

    The logarithm has no division and no special case, and the mean is part of its coefficients.
    """
    unit = 2.0 ** (-8 * dtype.itemsize)
    f, power = octaves(bits.astype(dtype) * unit + unit / 2)
    series = fitted(log1p_after_one_term, -0.2929, 0.4143, float(np.finfo(dtype).eps) / 0.75)
    terms: list[Any] = [-mean * term for term in (*series, 1)]
    ratio = functools.reduce(lambda total, term: total * f + term, terms)
    octave = filled(-mean * math.log(2), f)
    return ratio * f + rounded_product(as_float(power, f), octave)


def _root(x: Value) -> Value:
    """Of zero or an ordinary number, which spares a GPU its library's branches."""
    if not on_gpu():
        return FUNCTIONS["sqrt"](x)
    if x.dtype.itemsize == 4:
        return ptx.square_root(x)
    inverse = ptx.reciprocal_root(x.astype(np.float32) + 2.0**-100).astype(x.dtype)
    root = x * inverse
    for _ in range(2):  # Newton's steps
        root += (x - root * root) * (inverse * 0.5)
    return root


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
        numbers, width = [], 8 * self.dtype.itemsize
        for length, turn in _pairs(bits):
            radius = _root(_exponential(length, self.dtype, 2))
            # The two leading bits choose a quarter of the circle, and the rest an angle in it.
            unit, rest = math.pi * 2.0 ** (-width - 1), (turn << 2).view(f"i{width // 8}")
            sine, cosine = sine_and_cosine(rest.astype(self.dtype) * unit + unit * 2)
            radius = (radius.view(turn.dtype) ^ turn & 1 << width - 1).view(self.dtype)
            keep = absolute(turn.view(self.dtype)) < 2  # tests the second bit in one instruction
            numbers += [radius * select(keep, cosine, sine), radius * select(keep, sine, cosine)]
        return numbers


@dataclass(frozen=True)
class LogNormal(Normal):
    cost = 70

    def shaped(self, x: Value, first: Value, second: Value) -> Value:
        return FUNCTIONS["exp"](first + second * x)
