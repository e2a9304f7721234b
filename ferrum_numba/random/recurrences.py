"""Generators whose state follows from the one before, and how they jump ahead.

Both are linear, so n steps are the polynomial x**n modulo the characteristic one, evaluated at one
step. A state, and a jump, is six 32-bit words: Python's integers or staged ones.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, repeat
from typing import Any, ClassVar

import numpy as np

from ferrum_numba.jit.control import where
from ferrum_numba.random.words import LOW_HALF, WORDS_PER_BLOCK, low_word, product

STATE_WORDS = 6
Words = Sequence[Any]


@dataclass(frozen=True)
class Recurrence:
    NO_STEP: ClassVar[Words]
    ONE_STEP: ClassVar[Words]

    def step(self, state: Words) -> tuple[Words, Any]:
        """The next state, and its word."""
        raise NotImplementedError

    def jumped(self, state: Words, jump: Words) -> Words:
        raise NotImplementedError

    def joined(self, first: Words, second: Words) -> Words:
        """One jump that goes as far as these two."""
        raise NotImplementedError

    def as_matrix(self, jump: Words) -> Callable[[Words], Words]:
        """`jumped` for Python's integers: slow to make, and many times quicker to repeat."""
        raise NotImplementedError

    def block(self, state: Words) -> tuple[Words, list[Any]]:
        words = []
        for _ in range(WORDS_PER_BLOCK):
            state, word = self.step(state)
            words.append(word)
        return state, words


@functools.lru_cache(maxsize=256)
def jump_of(recurrence: Recurrence, steps: int) -> Words:
    jump = recurrence.NO_STEP
    for digit in f"{steps:b}":
        jump = recurrence.joined(jump, jump)
        jump = recurrence.joined(jump, recurrence.ONE_STEP) if digit == "1" else jump
    return jump


@functools.lru_cache(maxsize=256)
def skipping(recurrence: Recurrence, steps: int) -> Callable[[Words], Words]:
    return recurrence.as_matrix(jump_of(recurrence, steps))


def jump_table(recurrence: Recurrence, steps: int, count: int) -> np.ndarray[Any, Any]:
    """Row i is the jump of `i * steps`."""
    jumps = repeat(jump_of(recurrence, steps), count - 1)
    return np.array([*accumulate(jumps, recurrence.joined, initial=recurrence.NO_STEP)], np.uint32)


_MODULI = 2**32 - 209, 2**32 - 22853
_FACTORS = (-810728, 1403580, 0), (-1370589, 0, 527612)  # of the oldest element first


def _modulo(number: Any, modulus: int, bits: int) -> Any:
    """Of up to so many `bits`, without dividing: 2**32 is a small number modulo either modulus."""
    excess = 2**32 - modulus
    while (bits := bits - 32 + excess.bit_length()) > 31:
        number, bits = product(number >> 32, excess) + low_word(number), max(bits, 32) + 1
    low = low_word(number)
    beyond = low_word(low + (low_word(number >> 32) + 1) * excess)  # wraps if the modulus fits
    return where(beyond < low, beyond, beyond - excess)


def _next_element(history: Words, factors: Sequence[int], modulus: int) -> Any:
    terms = [
        product(x if factor > 0 else modulus - x, abs(factor))
        for x, factor in zip(history, factors, strict=True)
        if factor
    ]
    return _modulo(terms[0] + terms[1], modulus, 32 + sum(map(abs, factors)).bit_length())


def _dot(weights: Words, elements: Words, modulus: int) -> Any:
    products = [product(w, x) for w, x in zip(weights, elements, strict=False)]
    folded = sum(product(p >> 32, 2**32 - modulus) + low_word(p) for p in products)
    return _modulo(folded, modulus, 50)


def _halves(words: Words) -> Any:
    return zip((words[:3], words[3:]), _FACTORS, _MODULI, strict=True)


@dataclass(frozen=True)
class Mrg(Recurrence):
    """L'Ecuyer's MRG32k3a (1999): the last three elements of each of two sequences."""

    NO_STEP, ONE_STEP = (1, 0, 0) * 2, (0, 1, 0) * 2
    MODULI = _MODULI

    def step(self, state: Words) -> tuple[Words, Any]:
        a, b = (_next_element(*half) for half in _halves(state))
        return (*state[1:3], a, *state[4:], b), where(a > b, a - b, a + _MODULI[0] - b)

    def jumped(self, state: Words, jump: Words) -> Words:
        result = []
        for (history, factors, modulus), (weights, *_) in zip(
            _halves(state), _halves(jump), strict=True
        ):
            elements = list(history)
            for _ in range(2):
                elements.append(_next_element(elements[-3:], factors, modulus))
            result += [_dot(weights, elements[first:], modulus) for first in range(3)]
        return result

    def joined(self, first: Words, second: Words) -> Words:
        result = []
        for (a, factors, modulus), (b, *_) in zip(_halves(first), _halves(second), strict=True):
            total = [0, 0, 0]
            for weight in reversed(b):
                terms = zip((0, *total), factors, a, strict=False)
                total = [(low + total[2] * f + weight * x) % modulus for low, f, x in terms]
            result += total
        return result

    def as_matrix(self, jump: Words) -> Callable[[Words], Words]:
        columns = [self.jumped(unit * 2, jump) for unit in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
        rows = [(*row, _MODULI[i // 3]) for i, row in enumerate(zip(*columns, strict=True))]

        def apply(state: Words) -> Words:
            halves = (rows[:3], state[:3]), (rows[3:], state[3:])
            return [(a * x + b * y + c * z) % m for own, (x, y, z) in halves for a, b, c, m in own]

        return apply


_DEGREE = 160
_CHARACTERISTIC = 0x1_00000F0E_0F3C0035_00062121_08610030_00060001
_WEYL_STEP = 362437
_REGISTER = struct.Struct("<5I")


def _as_number(words: Words) -> int:
    return int.from_bytes(_REGISTER.pack(*words[:5]), "little")


def _split(number: int) -> Words:
    return _REGISTER.unpack(number.to_bytes(_REGISTER.size, "little"))


def _shifted(words: Words) -> Words:
    oldest, newest = words[0] ^ words[0] >> 2, words[4]
    return (*words[1:5], (newest ^ newest << 4 ^ oldest ^ oldest << 1) & LOW_HALF)


@dataclass(frozen=True)
class Xorwow(Recurrence):
    """Marsaglia's xorwow (2003): five words of a shift register, and a Weyl counter."""

    NO_STEP, ONE_STEP = (1, 0, 0, 0, 0, 0), (2, 0, 0, 0, 0, _WEYL_STEP)

    def step(self, state: Words) -> tuple[Words, Any]:
        words, counter = _shifted(state), state[5] + _WEYL_STEP & LOW_HALF
        return (*words, counter), words[4] + counter & LOW_HALF

    def jumped(self, state: Words, jump: Words) -> Words:
        total: Words = [state[0] & 0] * 5
        for power in reversed(range(_DEGREE)):  # by Horner's rule
            mask = -(jump[power // 32] >> power % 32 & 1)
            total = [each ^ word & mask for each, word in zip(_shifted(total), state, strict=False)]
        return (*total, state[5] + jump[5] & LOW_HALF)

    def joined(self, first: Words, second: Words) -> Words:
        a, b = _as_number(first), _as_number(second)
        total = 0
        for digit in f"{b:b}":
            total = total << 1 ^ _CHARACTERISTIC * (total >> _DEGREE - 1) ^ a * (digit == "1")
        return (*_split(total), first[5] + second[5] & LOW_HALF)

    def as_matrix(self, jump: Words) -> Callable[[Words], Words]:
        units = np.array([_split(1 << power) for power in reversed(range(_DEGREE))]).T
        images = np.array(self.jumped([*units, 0], jump)[:5]).T.tolist()
        columns = [_as_number(image) for image in images]

        def apply(state: Words) -> Words:
            digits = f"{_as_number(state):0{_DEGREE}b}".encode().replace(b"0", b"\0")
            total = functools.reduce(operator.xor, compress(columns, digits), 0)
            return (*_split(total), state[5] + jump[5] & LOW_HALF)

        return apply
