"""What NumPy's functions, and so Python's operators, mean for traced numbers.

Kinds promote as Python's do: bool, int, float, complex. Invalid operations give NumPy's NaN or
infinity instead of Python's exceptions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.tracing.complex_functions import COMPLEX_FUNCTIONS, rescaled
from ferrum_numba.jit.tracing.numbers import (
    Real,
    Traced,
    common_kind,
    kind_of,
    number,
    pair,
    record,
    to_kind,
)

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_SHIFTS = ("left_shift", "right_shift")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "absolute", "floor_divide", "remainder")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
# The narrowest kind that a function computes in, where that is not float.
_NARROWEST = dict.fromkeys(_BITWISE, "b") | dict.fromkeys(
    ("integer_power", *_COMPARISONS, *_SHIFTS, *_ARITHMETIC, *_ROUNDINGS), "i"
)
_LARGEST_UNROLLED_POWER = 64


def _primitive(name: str, *arguments: Any) -> Any:
    kind = common_kind(*arguments, at_least=_NARROWEST.get(name, "f"))
    operands = [to_kind(argument, kind) for argument in arguments]
    if kind in "fc" and name in (*_BITWISE, *_SHIFTS):
        raise TypeError(f"{name} needs integers or bools; convert with int()")
    if kind == "c":
        if name not in COMPLEX_FUNCTIONS:
            raise TypeError(f"{name} is not defined for complex numbers; take .real or abs()")
        return COMPLEX_FUNCTIONS[name](*operands)
    if kind == "i" and name in _ROUNDINGS:
        return operands[0]
    if name == "multiply" and _same(*operands) and operands[0].node.operation == "hypot":
        x, y = operands[0].operand(0), operands[0].operand(1)
        return x * x + y * y  # abs(z) ** 2 needs no square root
    return record(name, "b" if name in (*_COMPARISONS, "signbit") else kind, *operands)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Real) and isinstance(b, Real):
        return a.position == b.position
    return repr(a) == repr(b)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    condition, kind = to_kind(condition, "b"), common_kind(if_true, if_false)
    a, b = to_kind(if_true, kind), to_kind(if_false, kind)
    if not isinstance(condition, Traced):
        return a if condition else b
    if kind == "c":
        return pair(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    return a if _same(a, b) else record("where", kind, condition, a, b)


def _whole_power(base: Any, exponent: int) -> Any:
    if exponent < 0:
        return 1 / _whole_power(to_kind(base, common_kind(base, at_least="f")), -exponent)
    if exponent < 2:
        return base if exponent else to_kind(1, kind_of(base))
    root = _whole_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _power(base: Any, exponent: Any) -> Any:
    """An integer to the power of a traced integer is a float, as the exponent may be negative."""
    base, exponent = number(base), number(exponent)
    if isinstance(exponent, int | float):
        if exponent == 0.5:
            return np.sqrt(base)
        if exponent % 1 == 0 and abs(exponent) <= _LARGEST_UNROLLED_POWER:
            kind = common_kind(base, exponent, at_least="i")
            return _whole_power(to_kind(base, kind), int(exponent))
    elif isinstance(base, int | float) and base == -1 and kind_of(exponent) == "i":
        return where(exponent & 1, base, -base)
    return _primitive("power", base, exponent)


def _fmod(a: Any, b: Any) -> Any:
    if common_kind(a, b) in "fc":
        return _primitive("fmod", a, b)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _sign(x: Any) -> Any:
    if kind_of(x) == "c":
        x, _ = rescaled(x)
        far = [np.isinf(part) for part in (x.real, x.imag)]
        axis = pair(where(far[0], np.sign(x.real), 0), where(far[1], np.sign(x.imag), 0))
        return where(x == 0, 0, where((far[0] ^ far[1]) & ~np.isnan(x), axis, x / abs(x)))
    if kind_of(x) == "f":
        return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))
    return x * 0 + (x > 0) - (x < 0)  # in the dtype of x, which may be unsigned


def _logaddexp(a: Any, b: Any) -> Any:
    return where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def _logaddexp2(a: Any, b: Any) -> Any:
    return where(a == b, a + 1, np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) / math.log(2))


def _modf(x: Any) -> tuple[Any, Any]:
    x = to_kind(x, "f")
    return np.copysign(where(np.isinf(x), 0.0, x - np.trunc(x)), x), np.trunc(x)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        a = a if bound is None else limit(a, bound)
    return a


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    if kind_of(a) in "fc":
        return rounded
    return a if decimals >= 0 else to_kind(rounded, "i")


def _angle(z: Any, deg: bool = False) -> Any:
    if kind_of(z) == "f":
        radians = where(z != z, z, where(np.signbit(z), math.pi, 0.0))
    else:
        radians = np.arctan2(z.imag, z.real)
    return np.rad2deg(radians) if deg else radians


def _nan_to_num(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    if kind_of(x) == "c":
        return pair(*(_nan_to_num(p, nan.real, posinf.real, neginf.real) for p in (x.real, x.imag)))
    return where(x != x, nan, where(x == math.inf, posinf, where(x == -math.inf, neginf, x)))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = (to_kind(x, common_kind(a, b, at_least="f")) for x in (a, b))
    close = (abs(a - b) <= atol.real + rtol.real * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b) & to_kind(equal_nan, "b"))


def _nan_to_largest(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if kind_of(x) in "bi":
        return x
    part = x.real if isinstance(x.real, Real) else x.imag
    largest = float(np.finfo(part.recorder.precision).max)
    posinf, neginf = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _nan_to_num(x, nan, posinf, neginf)


def _logical(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operation(*(to_kind(operand, "b") for operand in operands))


def _either_part(test: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: test(z.real) | test(z.imag) if kind_of(z) == "c" else test(to_kind(z, "f"))


_DERIVED: dict[str, Callable[..., Any]] = {
    "where": where,
    "power": _power,
    "float_power": lambda x, y: _power(to_kind(x, common_kind(x, at_least="f")), y),
    "fmod": _fmod,
    "divmod": lambda a, b: (a // b, a % b),
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": lambda x: abs(to_kind(x, "f")),
    "sign": _sign,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, where(x != x, x, 1.0 * (x > 0))),
    "maximum": lambda a, b: where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: where((a < b) | (a != a), a, b),
    "fmax": lambda a, b: where((a > b) | (b != b), a, b),
    "fmin": lambda a, b: where((a < b) | (b != b), a, b),
    "clip": _clip,
    "nan_to_num": _nan_to_largest,
    "isclose": _isclose,
    "round": _round,
    "around": _round,
    "logical_and": _logical(np.bitwise_and),
    "logical_or": _logical(np.bitwise_or),
    "logical_xor": _logical(np.bitwise_xor),
    "logical_not": _logical(np.invert),
    "isnan": _either_part(lambda x: x != x),
    "isinf": _either_part(lambda x: abs(x) == math.inf),
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "isfinite": lambda x: ~(np.isnan(x) | np.isinf(x)),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "angle": _angle,
    "conjugate": lambda z: pair(z.real, -z.imag) if kind_of(z) == "c" else z,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": np.deg2rad,
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": np.rad2deg,
    "ldexp": lambda x, n: x * np.exp2(n // 2) * np.exp2(n - n // 2),
    "logaddexp": _logaddexp,
    "logaddexp2": _logaddexp2,
    "modf": _modf,
    "sinc": lambda x: where(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "polyval": lambda p, x: functools.reduce(lambda total, term: total * x + term, p),
}

MEANINGS = Traced.meanings
MEANINGS.update({name: functools.partial(_primitive, name) for name in FUNCTIONS} | _DERIVED)
