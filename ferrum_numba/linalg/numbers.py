"""Staged numbers that may be real or complex."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrum_numba.blas.sums import conjugate as conjugate
from ferrum_numba.blas.triangular.arithmetic import Reciprocal
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.values import Value, constant, select

square_root = FUNCTIONS["sqrt"]


def real_part(x: Any) -> Value:
    return x.real if isinstance(x, Complex) else x


def like(example: Any, real: Value | float) -> Any:
    """A real number, with the dtype and the lanes of `example`."""
    part = real_part(example)
    staged = real if isinstance(real, Value) else constant(real, part.dtype, part.lanes)
    return Complex(staged, like(part, 0)) if isinstance(example, Complex) else staged


def is_zero(x: Any) -> Value:
    return (x.real == 0) & (x.imag == 0) if isinstance(x, Complex) else x == 0


def size_bits(x: Any) -> Value:
    """|real| + |imag| as an integer of the same order, in which a NaN is the largest."""
    size = absolute(x.real) + absolute(x.imag) if isinstance(x, Complex) else x
    return size.view(f"i{size.dtype.itemsize}") & (1 << 8 * size.dtype.itemsize - 1) - 1


def larger(a: Value, b: Value | float) -> Value:
    return select(a > b, a, b)


def squared_modulus(x: Any) -> Value:
    return x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x


def positive_root(x: Value) -> Value:
    """Zero for a negative number, and NaN for NaN."""
    return square_root(select(x <= 0, 0.0, x))


def dividing_by(divisor: Any) -> Callable[[Any], Any]:
    """Reals are truly divided, so that equal rows cancel exactly."""
    if isinstance(divisor, Complex):
        return Reciprocal.of(divisor).times
    return lambda x: (
        Complex(x.real / divisor, x.imag / divisor) if isinstance(x, Complex) else x / divisor
    )
