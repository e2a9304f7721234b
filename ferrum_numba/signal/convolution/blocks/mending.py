"""Direct sums for the blocks that a transform has filled with NaN, on either back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value


def is_spoiled(z: Complex) -> Value:
    """Every element of a block depends on all of its samples, so any one of them can be asked."""
    difference = (z.real - z.real) + (z.imag - z.imag)
    return difference != difference


def direct_sum(
    sample: Callable[[Value, Value], Complex],
    tap: Callable[[Value], Complex],
    position: Value,
    length: Value,
    taps: Value,
    zero: Value,
) -> Complex:
    """Element `position` of the full convolution. Taps beyond the signal's ends take no part."""
    totals = Variable(zero), Variable(zero)
    for m in loop(0, taps, rolled=True):
        index = position - m
        inside = (index >= 0) & (index < length)
        term: Any = where(inside, sample(index, inside) * tap(m), Complex(0.0))
        for total, part in zip(totals, (term.real, term.imag), strict=True):
            total.set(total.get() + part)
    return Complex(*(total.get() for total in totals))
