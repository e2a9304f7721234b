"""The functions of one or two operands, as rows. See `Row` for what a row can say."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import is_half
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.rows import Meaning, binary, unary


def _next_half(dtype: DType) -> Meaning | None:
    """A step of just over half a unit, which the rounding to half precision completes."""
    if not is_half(dtype):
        return None
    import ml_dtypes

    info = ml_dtypes.finfo(dtype)
    eps, least, largest = float(info.eps), float(info.smallest_subnormal), float(info.max)

    def nextafter(x: Any, goal: Any) -> Any:
        step = np.maximum(np.abs(x) * (eps / 2 * (1 + eps)), least)
        moved = np.where(x == 0, np.copysign(least, goal), np.where(goal > x, x + step, x - step))
        moved = np.where(x == 0, moved, np.copysign(np.where(np.isinf(x), largest, moved), x))
        return np.where(x == goal, goal, np.where(np.isnan(x) | np.isnan(goal), math.nan, moved))

    return nextafter


_NUMBERS: dict[str, Any] = {"kinds": "ifc"}
_REAL: dict[str, Any] = {"kinds": "bif"}
_BITS: dict[str, Any] = {"kinds": "bi"}
_FLOATING: dict[str, Any] = {"lift": "float"}
_LOGICAL: dict[str, Any] = {"lift": "bool"}
_NOT_ON_BOOLS: dict[str, Any] = {"lift": "int8"}
_COMPARING: dict[str, Any] = {"beyond": ("-+", "-+")}

add = binary("add", "x1 + x2. `add.at` is `scatter_add`.")
add.at = lambda x, key, values: xp.scatter_add(x, key, values)  # type: ignore[attr-defined]
subtract = binary("subtract", "x1 - x2.", **_NUMBERS)
multiply = binary("multiply", "x1 * x2.")
divide = true_divide = binary("divide", "x1 / x2; integers give float64.", lift="double")
floor_divide = binary("floor_divide", "x1 // x2; an integer over 0 is 0.", **_REAL, **_NOT_ON_BOOLS)
remainder = mod = binary("remainder", "x1 % x2, with the sign of x2.", **_REAL, **_NOT_ON_BOOLS)
fmod = binary("fmod", "The remainder with the sign of x1.", **_REAL, **_NOT_ON_BOOLS)
divmod = binary("divmod", "The pair x1 // x2, x1 % x2.", **_REAL, **_NOT_ON_BOOLS)
negative = unary("negative", "-x.", **_NUMBERS)
positive = unary("positive", "A copy of x.", **_NUMBERS)
abs = absolute = unary("abs", "The magnitude; real for complex x.", "absolute")
fabs = unary("fabs", "The magnitude, as a float.", **_REAL, **_FLOATING)
sign = unary("sign", "-1, 0, 1 or NaN; x / abs(x) for complex x.", **_NUMBERS)
square = unary("square", "x * x.", **_NOT_ON_BOOLS)
reciprocal = unary("reciprocal", "1 / x, in the dtype of x.", **_NOT_ON_BOOLS)
conj = conjugate = unary("conj", "The complex conjugate.", "conjugate", **_NOT_ON_BOOLS)
maximum = binary("maximum", "The larger; NaN if either is NaN.", **_REAL)
minimum = binary("minimum", "The smaller; NaN if either is NaN.", **_REAL)
fmax = binary("fmax", "The larger, ignoring a NaN.", **_REAL)
fmin = binary("fmin", "The smaller, ignoring a NaN.", **_REAL)

floor = unary("floor", "Round down.", **_REAL)
ceil = unary("ceil", "Round up.", **_REAL)
trunc = fix = unary("trunc", "Round towards zero.", **_REAL)
modf = unary("modf", "The pair of fraction and whole part.", **_REAL, **_FLOATING)
rint = unary("rint", "Round to the nearest whole number, ties to even.", **_FLOATING)

sqrt = unary("sqrt", "The principal square root.", **_FLOATING)
cbrt = unary("cbrt", "The real cube root.", **_REAL, **_FLOATING)
exp = unary("exp", "e ** x.", **_FLOATING)
exp2 = unary("exp2", "2 ** x.", **_FLOATING)
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.", **_FLOATING)
log = unary("log", "The natural logarithm.", **_FLOATING)
log2 = unary("log2", "The logarithm to base 2.", **_FLOATING)
log10 = unary("log10", "The logarithm to base 10.", **_FLOATING)
log1p = unary("log1p", "log(1 + x), accurate near 0.", **_FLOATING)
logaddexp = binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow.", **_REAL, **_FLOATING)
logaddexp2 = binary("logaddexp2", "log2(2**x1 + 2**x2), without overflow.", **_REAL, **_FLOATING)
hypot = binary("hypot", "sqrt(x1**2 + x2**2), without overflow.", **_REAL, **_FLOATING)
heaviside = binary("heaviside", "0 below zero, x2 at zero, 1 above.", **_REAL, **_FLOATING)

sin = unary("sin", "The sine of radians.", **_FLOATING)
cos = unary("cos", "The cosine of radians.", **_FLOATING)
tan = unary("tan", "The tangent of radians.", **_FLOATING)
sinh = unary("sinh", "The hyperbolic sine.", **_FLOATING)
cosh = unary("cosh", "The hyperbolic cosine.", **_FLOATING)
tanh = unary("tanh", "The hyperbolic tangent.", **_FLOATING)
asin = arcsin = unary("asin", "The inverse sine.", "arcsin", **_FLOATING)
acos = arccos = unary("acos", "The inverse cosine.", "arccos", **_FLOATING)
atan = arctan = unary("atan", "The inverse tangent.", "arctan", **_FLOATING)
asinh = arcsinh = unary("asinh", "The inverse hyperbolic sine.", "arcsinh", **_FLOATING)
acosh = arccosh = unary("acosh", "The inverse hyperbolic cosine.", "arccosh", **_FLOATING)
atanh = arctanh = unary("atanh", "The inverse hyperbolic tangent.", "arctanh", **_FLOATING)
atan2 = arctan2 = binary("atan2", "The angle of (x2, x1).", "arctan2", **_REAL, **_FLOATING)
deg2rad = radians = unary("deg2rad", "Degrees as radians.", **_REAL, **_FLOATING)
rad2deg = degrees = unary("rad2deg", "Radians as degrees.", **_REAL, **_FLOATING)
sinc = unary("sinc", "sin(pi x) / (pi x), and 1 at 0.", lift="double")

signbit = unary("signbit", "Whether the sign bit is set.", **_REAL, **_FLOATING)
copysign = binary("copysign", "abs(x1) with the sign of x2.", **_REAL, **_FLOATING)
nextafter = binary(
    "nextafter", "The next float from x1 towards x2.", special=_next_half, **_REAL, **_FLOATING
)
isnan = unary("isnan", "Whether any part is NaN.")
isinf = unary("isinf", "Whether any part is infinite.")
isposinf = unary("isposinf", "Whether x is +inf.", **_REAL)
isneginf = unary("isneginf", "Whether x is -inf.", **_REAL)
isfinite = unary("isfinite", "Whether no part is NaN or infinite.")

equal = binary("equal", "x1 == x2.", **_COMPARING)
not_equal = binary("not_equal", "x1 != x2.", **_COMPARING)
less = binary("less", "x1 < x2.", **_REAL, **_COMPARING)
less_equal = binary("less_equal", "x1 <= x2.", **_REAL, **_COMPARING)
greater = binary("greater", "x1 > x2.", **_REAL, **_COMPARING)
greater_equal = binary("greater_equal", "x1 >= x2.", **_REAL, **_COMPARING)
logical_and = binary("logical_and", "Whether both are nonzero.", **_LOGICAL)
logical_or = binary("logical_or", "Whether either is nonzero.", **_LOGICAL)
logical_xor = binary("logical_xor", "Whether exactly one is nonzero.", **_LOGICAL)
logical_not = unary("logical_not", "Whether x is zero.", **_LOGICAL)

bitwise_and = binary("bitwise_and", "x1 & x2.", **_BITS)
bitwise_or = binary("bitwise_or", "x1 | x2.", **_BITS)
bitwise_xor = binary("bitwise_xor", "x1 ^ x2.", **_BITS)
bitwise_invert = bitwise_not = invert = unary("bitwise_invert", "~x.", "invert", **_BITS)
bitwise_left_shift = left_shift = binary(
    "bitwise_left_shift", "x1 << x2; 0 past the width.", "left_shift", **_BITS, **_NOT_ON_BOOLS
)
bitwise_right_shift = right_shift = binary(
    "bitwise_right_shift", "x1 >> x2, keeping the sign.", "right_shift", **_BITS, **_NOT_ON_BOOLS
)

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "fix",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "modf",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
]  # fmt: skip
