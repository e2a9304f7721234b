"""Serving NumPy's own functions when they are given a Tensor.

A call that we have no function for runs in NumPy if its Tensors are on the CPU, and raises if not.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.operators import operand
from ferrum_numba.tensor.tensor import Tensor

_FOLDS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
_OTHER_METHODS = {("add", "at"): "scatter_add"}
_SUBMODULES = {"numpy.fft": "fft", "numpy.linalg": "linalg"}


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, item) for item in value)
    if type(value) is dict:
        return {name: _mapped(function, item) for name, item in value.items()}
    return function(value)


def _in_numpy(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    def on_host(value: Any) -> Any:
        if isinstance(value, Tensor) and value.device.type != "cpu":
            given = f" with {', '.join(kwargs)}" if kwargs else ""
            raise TypeError(
                f"ferrum_numba has no {name}{given} for a Tensor on {value.device}; "
                "copy it to the host with .numpy()"
            )
        return value.numpy() if isinstance(value, Tensor) else value

    result = function(*_mapped(on_host, args), **_mapped(on_host, kwargs))
    out = kwargs.get("out")
    return result if out is None else out[0] if isinstance(out, tuple) and len(out) == 1 else out


@functools.lru_cache(maxsize=1024)
def _accepts(function: Any, count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def call_ufunc(x: Tensor, ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    name, options = ufunc.__name__, dict(kwargs)
    ours = None
    if getattr(np, name, None) is ufunc:  # SciPy's ufuncs come here too
        found = _FOLDS.get((name, method)) or _OTHER_METHODS.get((name, method))
        ours = getattr(xp, name if method in ("__call__", "outer") else found or "_", None)
    if (name, method) in _FOLDS:
        options = {"axis": 0} | {k: v for k, v in options.items() if k == "axis" or v is not None}
    if len(options.get("out", ())) == 1:
        (options["out"],) = options["out"]
    if ours is None or (options and not _accepts(ours, len(inputs), tuple(options))):
        called = f"{name}.{method}".removesuffix(".__call__")
        return _in_numpy(getattr(ufunc, method), called, inputs, kwargs)
    operands = list(inputs) if method == "at" else [operand(x, each) for each in inputs]
    if any(each is NotImplemented for each in operands):
        return NotImplemented
    if method == "outer" and isinstance(first := operands[0], Tensor):
        operands[0] = xp.reshape(first, first.shape + (1,) * xp.ndim(operands[1]))
    return ours(*operands, **options)


def _counterpart(function: Any) -> Any:
    place: Any = sys.modules["ferrum_numba"]
    if function.__module__ in _SUBMODULES:
        place = getattr(place, _SUBMODULES[function.__module__], None)
    elif function.__module__ not in ("numpy", "numpy.lib.stride_tricks"):
        return None
    return getattr(place, function.__name__, None)


class _Route(NamedTuple):
    """Where a call's values go, by their numbers. Those that we lack must have these defaults."""

    ours: Any
    positional: list[int]
    named: dict[str, int]
    defaults: dict[int, Any]


def _renamed(function: Any, ours: Any, args: list[int], kwargs: dict[str, int]) -> _Route:
    """The arrays by position, and the rest by NumPy's names, since orders differ."""
    parameters = inspect.signature(ours).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return _Route(ours, args, kwargs, {})
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except ValueError:  # before NumPy 2.4, functions written in C have no signature
        return _Route(ours, args, kwargs, {})
    theirs, named = bound.signature.parameters, dict(bound.arguments)
    named |= named.pop("kwargs", {})
    leading = [*theirs][: max(1, kinds.count(inspect.Parameter.POSITIONAL_ONLY))]
    positional = [named.pop(name) for name in leading if name in named]
    lacking = [name for name in named if name in theirs and name not in parameters]
    return _Route(ours, positional, named, {named.pop(n): theirs[n].default for n in lacking})


@functools.lru_cache(maxsize=1024)
def _route(function: Any, count: int, names: tuple[str, ...]) -> _Route | None:
    if (ours := _counterpart(function)) is None:
        return None
    numbers = {name: number for number, name in enumerate(names, count)}
    route = _renamed(function, ours, list(range(count)), numbers)
    return route if _accepts(ours, len(route.positional), tuple(route.named)) else None


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _as_tensor(value: Any) -> Any:
    is_array = type(value) is np.ndarray and value.ndim and value.dtype.kind in "biufc"
    return xp.asarray(value, device="cpu") if is_array else value


def call_function(x: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(each, Tensor | np.ndarray) for each in types):
        return NotImplemented
    route, values = _route(function, len(args), tuple(kwargs)), [*args, *kwargs.values()]
    if route and all(_is_default(values[n], default) for n, default in route.defaults.items()):
        data, *others = (values[number] for number in route.positional)
        named = {name: values[number] for name, number in route.named.items()}
        if _accepts(route.ours, len(route.positional), (*named, "device")):  # as for `like=x`
            named["device"] = named.get("device") or x.device
        return route.ours(_mapped(_as_tensor, data), *others, **named)  # for a Tensor as the result
    return _in_numpy(function, f"{function.__module__}.{function.__name__}", args, kwargs)
