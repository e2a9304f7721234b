"""Roots and quotients that are quicker than the exact ones, since every later step awaits them.

A corrected approximation is exact wherever the true result can be held, so equal rows cancel.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.bundles import each
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import where
from ferrum_numba.jit.functions import absolute
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.numbers import dividing_by, is_zero, like


def _far(x: Value) -> float:
    return float(2.0 ** (3 * np.finfo(x.dtype).maxexp // 4))


def quotient(x: Any, divisor: Value, reciprocal: Value) -> Any:
    """For a divisor that is neither huge nor tiny."""

    def corrected(part: Value) -> Value:
        first = part * reciprocal
        return first + (part - first * divisor) * reciprocal

    return each(corrected, x)


def rough_reciprocal(x: Value) -> Value:
    return ptx.reciprocal(x) if x.dtype.itemsize == 4 else 1 / x


def over_pivot(numbers: tuple[Any, ...], pivot: Any) -> tuple[Any, ...]:
    """They are no larger than it. If it is zero, so are the results."""
    if isinstance(pivot, Complex):
        return tuple(map(dividing_by(where(is_zero(pivot), like(pivot, 1), pivot)), numbers))
    size, far = absolute(pivot), _far(pivot)
    is_extreme = (size == 0) | (size == math.inf)
    scale = where(size > far, 1 / far, where(size < 1 / far, like(size, far), 1.0))
    divisor, scale = where(is_extreme, 1.0, pivot * scale), where(is_extreme, 0.0, scale)
    return quotient(tuple(x * scale for x in numbers), divisor, rough_reciprocal(divisor))


def over_usual_pivot(number: Any, pivot: Any) -> Any:
    """`over_pivot` for one number, with a branch around the rare case in place of its scaling."""
    if isinstance(pivot, Complex):
        return over_pivot((number,), pivot)[0]
    size, far = absolute(pivot), _far(pivot)
    return branch(
        (size < far) & (size > 1 / far),
        lambda: quotient(number, pivot, rough_reciprocal(pivot)),
        lambda: number / where(pivot == 0, 1.0, pivot),
    )


def root_and_reciprocal(x: Value) -> tuple[Value, Value]:
    """The latter is not corrected. If `x` is not positive they are zero, and infinite or NaN."""
    scale, scaled = like(x, 1), x
    if x.dtype.itemsize == 4:  # whose instruction takes a subnormal number for zero
        scale = where(x < 1 / _far(x), like(x, math.sqrt(_far(x))), 1.0)
        scaled = where(x < 1 / _far(x), x * _far(x), x)
    reciprocal = ptx.reciprocal_root(scaled) * scale
    first = x * reciprocal
    root = first + (x - first * first) * (0.5 * reciprocal)
    return where(x <= 0, 0.0, where(x < math.inf, root, x)), reciprocal
