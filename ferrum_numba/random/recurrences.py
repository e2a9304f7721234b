"""Generators whose state follows from the one before, and how they jump ahead.

Both are linear, so n steps are the polynomial x**n modulo the characteristic one, evaluated at one
step. A state, and a jump, is six 32-bit words: Python's integers or staged uint64s.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat
from typing import Any, ClassVar

import numpy as np

from ferrum_numba.jit.control import where
from ferrum_numba.random.philox import LOW_HALF, WORDS_PER_BLOCK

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


def jump_table(recurrence: Recurrence, steps: int, count: int) -> np.ndarray[Any, Any]:
    """Row i is the jump of `i * steps`."""
    jumps = repeat(jump_of(recurrence, steps), count - 1)
    return np.array([*accumulate(jumps, recurrence.joined, initial=recurrence.NO_STEP)], np.uint32)


_MODULI = 2**32 - 209, 2**32 - 22853
_FACTORS = (-810728, 1403580, 0), (-1370589, 0, 527612)  # of the oldest element first


def _modulo(number: Any, modulus: int) -> Any:
    """Of up to 64 bits, without dividing: 2**32 is a small number modulo either modulus."""
    for _ in range(2):
        number = (number >> 32) * (2**32 - modulus) + (number & LOW_HALF)
    return where(number >= modulus, number - modulus, number)


def _next_element(history: Words, factors: Sequence[int], modulus: int) -> Any:
    terms = [
        ((x if factor > 0 else modulus - x) & LOW_HALF) * abs(factor)
        for x, factor in zip(history, factors, strict=True)
        if factor
    ]
    return _modulo(terms[0] + terms[1], modulus)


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
            for first in range(3):
                pairs = zip(weights, elements[first:], strict=False)
                result.append(_modulo(sum(_modulo(w * x, modulus) for w, x in pairs), modulus))
        return result

    def joined(self, first: Words, second: Words) -> Words:
        result = []
        for (a, factors, modulus), (b, *_) in zip(_halves(first), _halves(second), strict=True):
            product = [0, 0, 0]
            for weight in reversed(b):
                terms = zip((0, *product), factors, a, strict=False)
                product = [(low + product[2] * f + weight * x) % modulus for low, f, x in terms]
            result += product
        return result


_DEGREE = 160
_CHARACTERISTIC = 0x1_00000F0E_0F3C0035_00062121_08610030_00060001
_WEYL_STEP = 362437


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
        total: Words = [0] * 5
        words = state[:5]
        for power in range(_DEGREE):
            mask = -(jump[power // 32] >> power % 32 & 1)
            total = [each ^ word & mask for each, word in zip(total, words, strict=True)]
            words = _shifted(words)
        return (*total, state[5] + jump[5] & LOW_HALF)

    def joined(self, first: Words, second: Words) -> Words:
        a, b = (sum(jump[i] << 32 * i for i in range(5)) for jump in (first, second))
        product = 0
        for digit in f"{b:b}":
            product = product << 1 ^ _CHARACTERISTIC * (product >> _DEGREE - 1) ^ a * (digit == "1")
        return (*(product >> 32 * i & LOW_HALF for i in range(5)), first[5] + second[5] & LOW_HALF)
