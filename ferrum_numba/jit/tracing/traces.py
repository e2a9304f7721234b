"""Keeping a function's graphs for as long as they are true of it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.tracing.captures import Captures
from ferrum_numba.jit.tracing.graph import Graph
from ferrum_numba.jit.tracing.looks import Looks
from ferrum_numba.jit.tracing.paths import trace


class Traces:
    """The graphs of a function while what it captured stays the same. Plans are keyed on this."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traced: dict[tuple[str, DType], tuple[Graph, Looks]] = {}
        self._lock = threading.RLock()

    def _trace(self, kinds: str, precision: DType) -> tuple[Graph, Looks]:
        captures = Captures()
        graph = trace(self._function, kinds, precision, several=True, captures=captures)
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


@functools.lru_cache(maxsize=64)
def _latest(function: Callable[..., Any]) -> list[Traces]:
    return [Traces(function)]


def traces_of(function: Callable[..., Any]) -> Traces:
    """For a function that is passed to each call."""
    latest = _latest(function)
    if not latest[0].are_current():
        latest[0] = Traces(function)
    return latest[0]
