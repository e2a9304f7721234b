"""Exact convolution of integers through float64 FFTs, by cutting them into limbs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.convolution.fourier import by_fft
from ferrum_numba.signal.convolution.problem import Convolution
from ferrum_numba.signal.steps import apply
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Placeholder

# An FFT's convolution is off by at most the product of the inputs' norms times some 4 eps for each
# bit of its length (Percival, 2003). This leaves less than a half for lengths to 2**32.
_EXACT_BITS = 44
_FLOAT64 = np.dtype(np.float64)


class Limb(NamedTuple):
    """`x >> shift & mask`. The highest has every bit in its mask, and so keeps the sign."""

    shift: np.int64
    mask: np.int64


def magnitude_bits(x: np.ndarray[Any, Any]) -> int:
    """Rounded up, so that similar data shares a plan."""
    bits = max(-int(xp.min(x)), int(xp.max(x)), 1).bit_length()
    return bits + bits % 2


def _limbs(bits: int, width: int) -> list[Limb]:
    shifts = range(0, bits, width)
    return [Limb(np.int64(s), np.int64(-1 if s == shifts[-1] else 2**width - 1)) for s in shifts]


def limb_pairs(problem: Convolution, size1: int, size2: int) -> list[tuple[Limb, Limb]]:
    """The fewest products that are each exact. Those beyond the result's width wrap to nothing."""
    room = max(2, _EXACT_BITS - math.ceil(math.log2(size1 * size2) / 2))
    choices = (
        [
            (first, second)
            for first in _limbs(problem.bits[0], width)
            for second in _limbs(problem.bits[1], room - width)
            if first.shift + second.shift < 8 * problem.dtype.itemsize
        ]
        for width in range(1, room)
    )
    return min(choices, key=len)


@dataclass(frozen=True)
class _Cut:
    cost = 4

    def __call__(self, x: Value, shift: Value, mask: Value) -> Sequence[Value]:
        return [(x.astype(np.int64) >> shift & mask).astype(np.float64)]


@dataclass(frozen=True)
class _Join:
    cost = 4

    def __call__(self, part: Value, shift: Value, *earlier: Value) -> Sequence[Value]:
        term = FUNCTIONS["rint"](part).astype(np.int64) << shift
        return [sum((x.astype(np.int64) for x in earlier), term)]


def by_exact_fft(problem: Convolution, a: Placeholder, b: Placeholder, out: Placeholder) -> None:
    pairs = limb_pairs(problem, a.size, b.size)
    limbs, part = (
        [out.temporary(x.shape, _FLOAT64) for x in (a, b)],
        out.temporary(out.shape, _FLOAT64),
    )
    for number, pair in enumerate(pairs):
        for x, limb, cut in zip((a, b), limbs, pair, strict=True):
            apply(_Cut(), limb, x, *cut)
        with out.scope():
            by_fft(limbs[0], limbs[1], part, problem.axes, problem.starts)
        apply(_Join(), out, part, pair[0].shift + pair[1].shift, *[out] * (number > 0))
