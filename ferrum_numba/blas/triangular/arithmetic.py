"""What a diagonal element does, over staged scalars and vectors, for both back ends."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, where
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions import exponents


class Reciprocal(NamedTuple):
    """In two factors, since that of a subnormal number overflows. `scale` is a power of two."""

    fraction: Any
    scale: Value

    @staticmethod
    def of(number: Any) -> Reciprocal:
        x, exponent = exponents.split(number)
        if isinstance(x, Complex):
            fraction = x.conjugate() * (1 / (x.real * x.real + x.imag * x.imag))
            return Reciprocal(fraction, exponents.ldexp(constant(1, x.real.dtype), -exponent))
        return Reciprocal(1 / x, exponents.ldexp(constant(1, x.dtype), -exponent))

    def times(self, x: Any) -> Any:
        return x * self.fraction * self.scale


def one(dtype: DType) -> Any:
    return cast(constant(1, np.int32), dtype)


def with_sign(x: Any, sign: Any) -> Any:
    """`x`, or its conjugate where `sign` is negative."""
    return where(sign < 0, x.conjugate(), x) if isinstance(x, Complex) else x


def diagonal_term(element: Any, x: Any, is_unit: Condition, is_real: Condition = False) -> Any:
    product = x * element
    if isinstance(element, Complex):
        product = where(is_real, x * element.real, product)
    return where(is_unit, x, product)
