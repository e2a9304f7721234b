"""Keeping a function's graphs for as long as they are true of it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from types import CellType, FunctionType, MethodType
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.tracing.captures import Captures
from ferrum_numba.jit.tracing.graph import Graph
from ferrum_numba.jit.tracing.looks import VALUES, Looks
from ferrum_numba.jit.tracing.paths import trace


class Traces:
    """The graphs of a function while what it captured stays the same. Plans are keyed on this."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._traced: dict[tuple[str, DType], tuple[Graph, Looks]] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as a Dask worker's, traces the function for itself."""
        return Traces, (self.function,)

    def _trace(self, kinds: str, precision: DType) -> tuple[Graph, Looks]:
        captures = Captures()
        graph = trace(self.function, kinds, precision, several=True, captures=captures)
        return graph, captures.looks

    def graph(self, kinds: str, precision: DType) -> Graph:
        with self._lock:  # the dictionary is replaced, as other threads may be reading it
            if (kinds, precision) not in self._traced:
                self._traced = self._traced | {(kinds, precision): self._trace(kinds, precision)}
            return self._traced[kinds, precision][0]

    def are_current(self) -> bool:
        for signature, (graph, looks) in self._traced.items():
            if not looks.still_hold() and not self._renewed(signature, graph):
                return False
        return True

    def _renewed(self, signature: tuple[str, DType], graph: Graph) -> bool:
        with contextlib.suppress(Exception):  # the call traces again, and raises it if it matters
            fresh = self._trace(*signature)
            if fresh[0] == graph:
                self._traced[signature] = fresh
                return True
        return False


def _likeness(value: Any, depth: int = 4) -> Any:
    """Equal for two live objects that behave alike, such as two evaluations of one `lambda`."""
    kind = type(value)
    if isinstance(value, VALUES):
        return kind, value, repr(value)  # 0.0 is not -0.0
    if kind is MethodType:
        return kind, id(value.__func__), id(value.__self__)
    if not depth:
        return id(value)
    if kind is FunctionType and not value.__dict__:
        named = value.__kwdefaults__ or {}
        same: Any = id(value.__code__), id(value.__globals__), *named
        parts = *(value.__defaults__ or ()), *named.values(), *(value.__closure__ or ())
    elif kind is functools.partial:
        same, parts = (*value.keywords,), (value.func, *value.args, *value.keywords.values())
    elif kind is tuple:
        same, parts = None, value
    elif kind is CellType:
        with contextlib.suppress(ValueError):  # the variable has no value yet
            return _likeness(value.cell_contents, depth)
        return id(value)
    else:
        return id(value)
    return kind, same, *[_likeness(part, depth - 1) for part in parts]


@functools.lru_cache(maxsize=256)
def _latest(likeness: Hashable) -> list[Traces]:
    return []


def traces_of(function: Callable[..., Any]) -> Traces:
    """For a function that is passed to each call, and may be made anew for each."""
    likeness = _likeness(function)
    latest = _latest(likeness)
    for traces in latest:
        earlier = traces.function  # its variables may have been given other values since
        if (earlier is function or _likeness(earlier) == likeness) and traces.are_current():
            return traces
    traces = Traces(function)
    latest[:] = [traces]
    return traces
