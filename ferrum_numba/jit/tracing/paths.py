"""Running a function once for each way through its branches, and merging what it returns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.tracing.captures import Captures, original
from ferrum_numba.jit.tracing.graph import Graph, Node
from ferrum_numba.jit.tracing.numbers import Pair, Real, Traced, as_real, kind_of, number
from ferrum_numba.jit.tracing.operations import where
from ferrum_numba.jit.tracing.recorder import Recorder

MAX_PATHS = 256


def _argument(recorder: Recorder, position: int, kind: str) -> Traced:
    if kind == "c":
        return Pair(*(Real(recorder, Node("argument", "f", (), (position, p))) for p in (0, 1)))
    return Real(recorder, Node("argument", kind, (), (position, 0)))


def _merged(run: Callable[[], Any], recorder: Recorder, given: dict[int, bool]) -> Any:
    """The function's results wherever the `given` decisions hold."""
    recorder.decisions = dict(given)
    result = run()
    decisions = recorder.decisions
    while len(decisions) > len(given):
        condition, _ = decisions.popitem()
        otherwise = _merged(run, recorder, decisions | {condition: False})
        if len(result) != len(otherwise):
            raise TypeError("the function must return as many numbers on every path")
        taken = Real(recorder, recorder.nodes[condition])
        result = [where(taken, a, b) for a, b in zip(result, otherwise, strict=True)]
    return result


def trace(
    function: Callable[..., Any],
    kinds: str,
    precision: DType,
    counts: Mapping[int, int] | None = None,
    several: bool = False,
    captures: Captures | None = None,
) -> Graph:
    """The graph of a function of numbers, one for each letter of `kinds`: "b", "i", "f" or "c".

    Floats are computed in `precision`. `counts` maps the position of an integer argument to how
    many values it takes from zero, so that an array that it would overrun raises IndexError here.
    With `several`, it may return a tuple. `captures` is left with what the function looked at.

    >>> trace(lambda x: x if x > 0 else 0, "f", np.dtype(np.float32)).result_kind
    'f'
    """
    recorder, seen, runs = Recorder(precision), captures or Captures(), itertools.count(1)
    arguments = [_argument(recorder, position, kind) for position, kind in enumerate(kinds)]

    def run() -> Any:
        if next(runs) > MAX_PATHS:
            raise TypeError(
                f"there are more than {MAX_PATHS} ways through the function's branches, as in a "
                "data-dependent loop, which cannot be traced; choose with np.where, min or max"
            )
        result = original(seen.call(function, *arguments))
        if several and isinstance(result, tuple | list) and result:
            return [number(item) for item in result]
        if result is None or isinstance(result, tuple | list):
            raise TypeError(f"the function must return one number on every path, got {result!r}")
        return [number(result)]

    try:
        with np.errstate(all="ignore"):
            results = []
            for result in _merged(run, recorder, {}):
                parts = (result.real, result.imag) if kind_of(result) == "c" else (result,)
                results.append([as_real(recorder, part).position for part in parts])
            for position, count in (counts or {}).items():
                recorder.check_subscripts(position, count)
    except Exception as error:
        name = getattr(function, "__qualname__", None) or repr(function)
        error.add_note(f"Raised while tracing {name}, which takes both sides of every branch.")
        raise
    return Graph.pruned(precision, recorder.nodes, results)
