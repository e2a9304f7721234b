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
    norm, imag = major + minor * ratio, second - first * ratio
    return pair((first + second * ratio) / norm, np.where(flat, imag, -imag) / norm)


def _times_i(z: Any) -> Any:
    return pair(-z.imag, z.real)


def _turned(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """-i f(iz), which makes a circular function of a hyperbolic one."""
    return lambda z: -_times_i(function(_times_i(z)))


def _exp(z: Any) -> Any:
    return pair(np.cos(z.imag), np.sin(z.imag)) * np.exp(z.real)


def _expm1(z: Any) -> Any:
    real = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return pair(real, np.exp(z.real) * np.sin(z.imag))


def _log(z: Any) -> Any:
    return pair(np.log(abs(z)), np.arctan2(z.imag, z.real))


def _log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    real = np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, np.log(np.hypot(1 + x, y)))
    return pair(real, np.arctan2(y, 1 + x))


def _sqrt(z: Any) -> Any:
    larger = np.sqrt(abs(z.real) / 2 + abs(z) / 2)
    smaller = np.where(larger == 0, 0.0, abs(z.imag) / (2 * larger))
    left = z.real < 0
    imag = np.copysign(np.where(left, larger, smaller), z.imag)
    return pair(np.where(left, smaller, larger), imag)


def _power(base: Any, exponent: Any) -> Any:
    return np.where(base == 0, exponent == 0, np.exp(exponent * np.log(base)))


def _sinh(z: Any) -> Any:
    return pair(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def _cosh(z: Any) -> Any:
    return pair(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def _tanh(z: Any) -> Any:
    t, u, sech = np.tanh(z.real), np.tan(z.imag), 1 / np.cosh(z.real)
    norm = 1 + (t * u) ** 2
    return pair(t * (1 + u * u) / norm, u * sech * sech / norm)


# The inverse functions are Kahan's, from "Branch cuts for complex elementary functions".
def _roots_of_gaps(z: Any) -> tuple[Any, Any]:
    return np.sqrt(pair(1 - z.real, -z.imag)), np.sqrt(pair(1 + z.real, z.imag))


def _arcsin(z: Any) -> Any:
    a, b = _roots_of_gaps(z)
    real = np.arctan2(z.real, a.real * b.real - a.imag * b.imag)
    return pair(real, np.arcsinh(a.real * b.imag - a.imag * b.real))


def _arccos(z: Any) -> Any:
    a, b = _roots_of_gaps(z)
    return pair(2 * np.arctan2(a.real, b.real), np.arcsinh(b.real * a.imag - b.imag * a.real))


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
    "exp2": lambda z: _exp(z * math.log(2)),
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
    "arctanh": lambda z: (_log1p(z) - _log1p(-z)) / 2,
}
