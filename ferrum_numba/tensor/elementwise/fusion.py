"""`fuse`: a user's function of numbers as one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import (
    common_dtype,
    computed_as,
    kind_of_dtype,
    real_dtype,
    with_weak,
)
from ferrum_numba.tensor.elementwise.formulas import Replayed, check_supported, integer_types
from ferrum_numba.tensor.elementwise.walk import Mapped, broadcast_shape, mapping

__all__ = ["fuse"]

_MOST_OPERANDS = 64  # a CPU kernel's arguments, and a GPU kernel's parameters, have room for these


def check_fused(names: Sequence[str], *arguments: Any) -> Mapped:
    from ferrum_numba.jit.tracing.integers import with_integers

    *operands, traces = arguments
    check_supported(names, operands)
    shape = broadcast_shape(names, operands)
    inexact = [x for x in operands if kind_of_dtype(x.dtype) in "fc"]
    real = real_dtype(common_dtype(*inexact, Layout((), (), np.dtype(bool))))
    real = real if kind_of_dtype(real) == "f" else np.dtype(np.float64)
    kinds = "".join(kind_of_dtype(operand.dtype) for operand in operands)
    graph = with_integers(traces.graph(kinds, computed_as(real)), integer_types(operands))
    if len(operands) + len(graph.results) > _MOST_OPERANDS:
        raise ValueError(f"a fused function has at most {_MOST_OPERANDS} arguments and results")
    by_kind = {"b": np.dtype(bool), "f": real, "c": with_weak(real, "c")}
    first, *others = (
        np.dtype(graph.integers[nodes[0]]) if kind == "i" else by_kind[kind]
        for kind, nodes in zip(graph.result_kinds, graph.results, strict=True)
    )
    return Mapped(shape, first, Replayed(graph, (None,) * len(operands)), tuple(others))


@functools.cache
def _operation(count: int) -> Operation:
    names = [f"argument {position + 1}" for position in range(count)]
    return mapping(functools.partial(check_fused, names), *names)


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a plain Python function of numbers into a function of arrays that is one kernel.

    The arguments broadcast together, and may be arrays of any kind or numbers. A function that
    returns a tuple gives a tuple of arrays, and `out=` takes the same. It may use `if`, `math`,
    NumPy's ufuncs, this library's elementwise functions and its own helpers.

    >>> @fuse
    ... def leaky(x, slope):
    ...     return x if x > 0 else slope * x
    >>> leaky(np.array([-2.0, 3.0]), 0.5)
    array([-1.,  3.])
    """
    from ferrum_numba.jit.tracing.traces import Traces

    if not callable(function):
        raise TypeError(f"fuse takes a function, got {function!r}")
    traces = Traces(function)

    @functools.wraps(function, updated=())
    def fused(*arguments: Any, out: Any = None, **keywords: Any) -> Any:
        nonlocal traces
        if keywords:
            arguments = _positional(function, arguments, keywords)
        if not arguments:
            raise TypeError("a fused function needs at least one argument")
        if not traces.are_current():
            traces = Traces(function)
        return call(_operation(len(arguments)), (traces,), arguments[0], out, *arguments[1:])

    fused.py_func = function  # type: ignore[attr-defined]
    return fused


def _positional(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    bound = inspect.signature(function).bind(*arguments, **keywords)
    if by_name_only := [name for name in keywords if _is_keyword_only(bound.signature, name)]:
        raise TypeError(
            f"{by_name_only[0]} is keyword-only, and a fused function's arguments must be able to "
            "go by position; bind it with functools.partial before fusing"
        )
    bound.apply_defaults()
    return bound.args


def _is_keyword_only(signature: inspect.Signature, name: str) -> bool:
    parameter = signature.parameters.get(name)
    return parameter is None or parameter.kind is not parameter.POSITIONAL_OR_KEYWORD
