"""Versions for traced numbers of the functions that insist on real ones: `math`, `cmath`, casts."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.jit.tracing.numbers import Traced, kind_of, pair, to_integer, to_kind
from ferrum_numba.jit.tracing.operations import MEANINGS, where

Function = Callable[..., Any]

_NUMPY_NAMES = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh", "pow": "power", "lgamma": "gammaln", "phase": "angle",
}  # fmt: skip
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def _in_kind(kind: str, function: Function) -> Function:
    return lambda *arguments: function(*(to_kind(argument, kind) for argument in arguments))


def _module(module: Any, kind: str) -> dict[Any, Function]:
    """Those of a module's functions that NumPy has too."""
    names = {name: _NUMPY_NAMES.get(name, name) for name in dir(module)}
    return {
        getattr(module, name): _in_kind(kind, MEANINGS[numpy_name])
        for name, numpy_name in names.items()
        if numpy_name in MEANINGS
    }


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _ieee_remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, 2 * b)
    return rest - np.rint(rest / b) * b


def _to_integer(rounding: Function) -> Function:
    return lambda x: to_kind(rounding(x), "i")


def _extreme(beats: Function) -> Function:
    """`min` or `max`, without a branch to explore."""

    def choose(*candidates: Any, key: Function = lambda x: x) -> Any:
        best, *others = candidates if len(candidates) > 1 else candidates[0]
        for other in others:
            best = where(beats(key(other), key(best)), other, best)
        return best

    return choose


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    if "c" in (kind_of(real), kind_of(imag)):
        return real + 1j * imag
    return pair(real, imag)


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Traced):
        return issubclass(_PYTHON_TYPES[value.kind], classes)
    return isinstance(value, classes)


_CASTS = {
    "b": (bool, np.bool_),
    "f": (float, np.float32, np.float64),
    "c": (np.complex64, np.complex128),
}

REPLACEMENTS: dict[Any, Function] = {
    **_module(math, "f"),
    **_module(cmath, "c"),
    **{
        cast: functools.partial(to_kind, kind=kind)
        for kind, casts in _CASTS.items()
        for cast in casts
    },
    **{
        cast: functools.partial(to_integer, dtype=cast)
        for cast in (int, *(np.dtype(code).type for code in np.typecodes["AllInteger"]))
    },
    math.floor: _to_integer(np.floor),
    math.ceil: _to_integer(np.ceil),
    math.trunc: _to_integer(np.trunc),
    math.log: _in_kind("f", _log),
    math.hypot: _in_kind("f", lambda first, *rest: functools.reduce(np.hypot, rest, abs(first))),
    math.remainder: _in_kind("f", _ieee_remainder),
    cmath.log: _in_kind("c", _log),
    cmath.polar: lambda z: (abs(z), np.angle(z)),
    cmath.rect: _in_kind("f", lambda r, phi: pair(r * np.cos(phi), r * np.sin(phi))),
    complex: _complex,
    min: _extreme(operator.lt),
    max: _extreme(operator.gt),
    isinstance: _isinstance,
    type: lambda value: _PYTHON_TYPES[value.kind] if isinstance(value, Traced) else type(value),
}
