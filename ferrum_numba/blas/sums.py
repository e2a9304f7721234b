"""Sums of products over staged real or complex values, on either back end."""

from __future__ import annotations

import operator
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.values import constant


def zero(dtype: DType) -> Any:
    part = constant(0, real_dtype(dtype))
    return Complex(part, part) if dtype.kind == "c" else part


def conjugate(x: Any) -> Any:
    return x.conjugate() if isinstance(x, Complex) else x


def add(a: Any, b: Any) -> Any:
    """Of bundles."""
    return each(operator.add, a, b)


def multiply_add(x: Any, y: Any, total: Any) -> Any:
    """In an order that takes four fused instructions for complex numbers."""
    if not isinstance(total, Complex):
        return total + x * y
    return total + y * x.real + y.times_i() * x.imag
