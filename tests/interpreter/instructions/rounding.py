"""Exact sums and products as (nearest float64, what that lost), and rounding them once."""

import numpy as np

from tests.interpreter.operands import F32, F64, S64

_HALF_OF_FLOAT32_ULP = 1 << 28  # in the bits of a float64
_SMALLEST_NORMAL_FLOAT32 = 2.0**-126


def exact_sum(a, b):
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a):
    high = ((a.view(S64) + (1 << 26)) & -(1 << 27)).view(F64)
    return high, a - high


def exact_product(a, b):
    product, (a1, a0), (b1, b0) = a * b, _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b0 + a0 * b1) + a0 * b0


def exact_fma(a, b, c):
    """Exact to about 2**-53 of the result's last place, barring underflow of the product."""
    product, product_error = exact_product(a, b)
    total, sum_error = exact_sum(product, c)
    error = product_error + sum_error
    return exact_sum(total, np.where(np.isfinite(error) & (error != 0), error, -0.0))


def round_to(dtype, value, error=0.0, mode="rn"):
    """`value + error` as a `dtype`, to nearest (rn), zero (rz), below (rm) or above (rp)."""
    error = np.where(np.isfinite(error), error, 0.0)
    if dtype != F64:  # an odd last bit stands for the error, so that a false tie is not one
        inexact = (error != 0) & (value.view(S64) & 1 == 0)
        value = np.where(inexact, np.nextafter(value, np.copysign(np.inf, error)), value)
    nearest = value.astype(dtype)
    if mode == "rn":
        return nearest
    lost = (value - nearest.astype(F64)) + error
    goal = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[mode]
    overshot = lost * np.sign(goal - value) > 0
    return np.where(overshot, np.nextafter(nearest, np.array(goal, dtype)), nearest)


def fma32(a, b, c):
    """The common case, kept quick: rounding twice matters only at ties and among subnormals."""
    product = np.multiply(a, b, dtype=F64)
    total = product + c
    result = total.astype(F32)
    tie = total.view(S64) & (2 * _HALF_OF_FLOAT32_ULP - 1) == _HALF_OF_FLOAT32_ULP
    if tie.any() or ((np.abs(result) <= _SMALLEST_NORMAL_FLOAT32) & (result != total)).any():
        return round_to(F32, *exact_sum(product, c.astype(F64)))
    return result
