"""Functions of a traced complex number, in terms of real ones, under NumPy's names.

A part may be a Python float, so they are written with NumPy's functions, which take both.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.tracing.numbers import pair

_STEEP = 64.0  # beyond this exp(x) may overflow although exp(x) * cos(y) does not
_FAR = 1e17  # beyond this 1 / z is lost beside 1, and z * z has not yet overflowed


def _is_zero(part: Any) -> bool:
    return isinstance(part, float) and part == 0


def _through(operation: Callable[[Complex, Complex], Complex]) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        result = operation(Complex(a.real, a.imag), Complex(b.real, b.imag))
        return pair(result.real, result.imag)

    return apply


def _multiply(a: Complex, b: Complex) -> Complex:
    for z, factor in ((a, b), (b, a)):
        if _is_zero(factor.real) and _is_zero(factor.imag):  # NaN times zero is still NaN
            return Complex(z.real * 0.0, z.imag * 0.0)
    return a * b


def _divide(a: Any, b: Any) -> Any:
    """Smith's method, which squares nothing and so overflows only if the result does."""
    if _is_zero(b.imag):
        return pair(*(p if _is_zero(p) else np.divide(p, b.real) for p in (a.real, a.imag)))
    flat = abs(b.real) >= abs(b.imag)
    major, minor = np.where(flat, b.real, b.imag), np.where(flat, b.imag, b.real)
    first, second = np.where(flat, a.real, a.imag), np.where(flat, a.imag, a.real)
    ratio = np.where(major == 0, 0.0, minor / major)
    norm, imag = (
        major + minor * ratio,
        np.where(flat, second - first * ratio, first * ratio - second),
    )
    return pair((first + second * ratio) / norm, imag / norm)


def _times_i(z: Any) -> Any:
    return pair(-z.imag, z.real)


def _turned(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """-i f(iz), which makes a circular function of a hyperbolic one."""
    return lambda z: -_times_i(function(_times_i(z)))


def _not_finite(part: Any) -> Any:
    return np.logical_not(np.isfinite(part))


def _beyond(z: Any, limit: float) -> Any:
    return np.logical_or(abs(z.real) > limit, abs(z.imag) > limit)


def rescaled(z: Any) -> tuple[Any, Any]:
    """z * 4**k, whose magnitude neither overflows nor is subnormal, and 2**-k."""
    huge, ordinary = _beyond(z, 1e30), _beyond(z, 1e-30)
    factor = np.where(huge, 0.25, np.where(ordinary, 1.0, 4.0**30))
    root = np.where(huge, 2.0, np.where(ordinary, 1.0, 2.0**-30))
    return pair(z.real * factor, z.imag * factor), root


def _exp(z: Any, of_real: Callable[[Any], Any] = np.exp) -> Any:
    x, y = z.real, z.imag
    if _is_zero(x):
        return pair(np.cos(y), np.sin(y))
    first = of_real(np.where(x > _STEEP, x / 2, x))
    second = np.where(x > _STEEP, first, 1.0)
    real, imag = first * np.cos(y) * second, first * np.sin(y) * second
    lost = np.isinf(x) & _not_finite(y)
    imag = np.where(lost & (x < 0), np.copysign(0.0, y), imag)
    return pair(np.where(lost, first, real), np.where(y == 0, y, imag))


def _expm1(z: Any) -> Any:
    whole = _exp(z)
    small = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2 + 0.0
    return pair(np.where(abs(z.real) < 1, small, whole.real - 1), whole.imag)


def _log_of_magnitude(z: Any) -> Any:
    scaled, root = rescaled(z)
    shift = np.where(root > 1, math.log(4), np.where(root < 1, -30 * math.log(4), 0.0))
    return np.log(abs(scaled)) + shift


def _log(z: Any) -> Any:
    larger, smaller = np.maximum(abs(z.real), abs(z.imag)), np.minimum(abs(z.real), abs(z.imag))
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    real = np.where(abs(excess) < 0.5, np.log1p(excess) / 2, _log_of_magnitude(z))
    return pair(real, np.arctan2(z.imag, z.real))


def _log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    excess = x * (2 + x) + y * y
    real = np.where(abs(excess) < 0.5, np.log1p(excess) / 2, _log_of_magnitude(pair(1 + x, y)))
    return pair(real, np.arctan2(y, 1 + x))


def _sqrt(z: Any) -> Any:
    scaled, root = rescaled(z)
    larger = np.sqrt(abs(scaled.real) / 2 + abs(scaled) / 2) * root
    smaller = np.where(larger == 0, 0.0, abs(z.imag) / (2 * larger))
    larger, smaller = (np.where(np.isinf(z.imag), math.inf, part) for part in (larger, smaller))
    left = z.real < 0
    imag = np.copysign(np.where(left, larger, smaller), z.imag)
    return pair(np.where(left, smaller, larger), imag)


def _power(base: Any, exponent: Any) -> Any:
    of_zero = np.where(exponent.real > 0, 0j, complex(math.nan, math.nan))
    return np.where(exponent == 0, 1, np.where(base == 0, of_zero, np.exp(exponent * np.log(base))))


def _hyperbolic(x: Any) -> tuple[Any, Any, Any]:
    """sinh(x) / f, cosh(x) / f, and f, which delays an overflow until the last product."""
    steep, half = abs(x) > _STEEP, np.exp(abs(x) / 2)
    sinh = np.where(steep, np.copysign(half / 2, x), np.sinh(x))
    return sinh, np.where(steep, half / 2, np.cosh(x)), np.where(steep, half, 1.0)


def _sinh(z: Any) -> Any:
    (x, y), (sinh, cosh, factor) = (z.real, z.imag), _hyperbolic(z.real)
    real = np.where(np.isinf(x) & _not_finite(y), math.inf, sinh * np.cos(y) * factor)
    real = np.where((x == 0) & _not_finite(y), x, real)
    return pair(real, np.where(y == 0, y, cosh * np.sin(y) * factor))


def _cosh(z: Any) -> Any:
    (x, y), (sinh, cosh, factor) = (z.real, z.imag), _hyperbolic(z.real)
    real = np.where(np.isinf(x) & _not_finite(y), math.inf, cosh * np.cos(y) * factor)
    imag = np.where((x == 0) & _not_finite(y), 0.0, sinh * np.sin(y) * factor)
    return pair(real, np.where(y == 0, y * np.copysign(1.0, x), imag))


def _tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    t, u, sech = np.tanh(x), np.tan(y), 1 / np.cosh(x)
    norm = 1 + (t * u) ** 2
    real = np.where((x == 0) | np.isinf(x), t, t * (1 + u * u) / norm)
    flat = (y == 0) | (np.isinf(x) & _not_finite(y))
    return pair(real, np.where(flat, np.copysign(0.0, y), u * sech * sech / norm))


# The inverse functions are Kahan's, from "Branch cuts for complex elementary functions".
def _roots_of_gaps(z: Any) -> tuple[Any, Any]:
    return np.sqrt(pair(1 - z.real, -z.imag)), np.sqrt(pair(1 + z.real, z.imag))


def _imaginary_arcsin(z: Any) -> Any:
    a, b = _roots_of_gaps(z)
    near = np.arcsinh(a.real * b.imag - a.imag * b.real)
    return np.copysign(np.where(_beyond(z, _FAR), _log_of_magnitude(z) + math.log(2), near), z.imag)


def _arcsin(z: Any) -> Any:
    a, b = _roots_of_gaps(z)
    cosine = np.where(_beyond(z, _FAR), abs(z.imag), a.real * b.real - a.imag * b.imag)
    return pair(np.where(z.real == 0, z.real, np.arctan2(z.real, cosine)), _imaginary_arcsin(z))


def _arccos(z: Any) -> Any:
    (a, b), far = _roots_of_gaps(z), _beyond(z, _FAR)
    angle = np.arctan2(np.where(far, abs(z.imag), a.real), np.where(far, z.real, b.real))
    real = np.where(z.real == 0, math.pi / 2, np.where(far, angle, 2 * angle))
    return pair(real, -_imaginary_arcsin(z))


def _arctanh(z: Any) -> Any:
    x, y, far, length = abs(z.real), z.imag, _beyond(z, _FAR), abs(z)
    near = np.log1p(4 * x / ((1 - x) ** 2 + y * y)) / 4
    near = np.where((x == 1) & (abs(y) < 1 / _FAR), (math.log(2) - np.log(abs(y))) / 2, near)
    real = np.where((x == 0) | np.isinf(length), 0.0, np.where(far, x / length / length, near))
    imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    at_infinity = np.isinf(y) | (far & (x == x) & (y == y))
    return pair(np.copysign(real, z.real), np.where(at_infinity, np.copysign(math.pi / 2, y), imag))


def _arccosh(z: Any) -> Any:
    w = _arccos(z)
    return pair(abs(w.imag), np.copysign(w.real, z.imag))


def _parts(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: pair(function(z.real), function(z.imag))


COMPLEX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _through(Complex.__add__),
    "subtract": _through(Complex.__sub__),
    "multiply": _through(_multiply),
    "divide": _divide,
    "power": _power,
    "negative": _parts(np.negative),
    "rint": _parts(np.rint),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "absolute": lambda z: np.hypot(z.real, z.imag),
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(pair(z.real, z.imag * math.log(2)), np.exp2),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z) / math.log(2),
    "log10": lambda z: _log(z) / math.log(10),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(np.arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}
