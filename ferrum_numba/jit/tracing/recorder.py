"""The nodes of a trace in progress, and the way it is taking through the function's branches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.tracing.graph import Node, dtype_of

MAX_DECISIONS = 48  # on one way through the function


class _Subscript(NamedTuple):
    node: int
    size: int
    decisions: tuple[tuple[int, bool], ...]


class Recorder:
    """Equal nodes are made once, so what two ways through a function have in common is shared."""

    def __init__(self, precision: DType) -> None:
        self.precision = precision
        self.nodes: list[Node] = []
        self.decisions: dict[int, bool] = {}
        self._positions: dict[Node, int] = {}
        self._subscripts: dict[_Subscript, None] = {}

    def add(self, node: Node) -> int:
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def decide(self, condition: int) -> bool:
        """The outcome that this run was told to take, or True at a branch not met before."""
        if condition not in self.decisions and len(self.decisions) >= MAX_DECISIONS:
            raise TypeError(
                f"more than {MAX_DECISIONS} decisions in a row depend on the arguments, as in a "
                "data-dependent loop, which cannot be traced; loop a fixed number of times, and "
                "choose with np.where"
            )
        return self.decisions.setdefault(condition, True)

    def note_subscript(self, node: int, size: int) -> None:
        self._subscripts[_Subscript(node, size, tuple(self.decisions.items()))] = None

    def check_subscripts(self, position: int, count: int) -> None:
        """Raise as Python would if the argument at `position`, in range(count), overruns an array.

        A subscript that depends on the other arguments cannot be checked before the kernel runs.
        """
        sources: list[set[int]] = []
        for node in self.nodes:
            own = {node.detail[0]} if node.operation == "argument" else set()
            sources.append(own.union(*(sources[operand] for operand in node.operands)))
        distinct = dict.fromkeys(
            (subscript, size, tuple(pair for pair in decisions if position in sources[pair[0]]))
            for subscript, size, decisions in self._subscripts
        )
        for subscript, size, relevant in distinct:
            if any(sources[node] - {position} for node in (subscript, *dict(relevant))):
                continue
            for start in range(0, count, 1 << 16):
                indices = np.arange(start, min(count, start + (1 << 16)))
                self._check_subscript(subscript, size, dict(relevant), indices)

    def _check_subscript(
        self, node: int, size: int, decisions: Mapping[int, bool], indices: np.ndarray[Any, Any]
    ) -> None:
        known: dict[int, Any] = {}
        subscripts = np.broadcast_to(self._evaluate(node, indices, known), indices.shape)
        outside = (subscripts < -size) | (subscripts >= size)
        for condition, outcome in decisions.items():
            outside &= self._evaluate(condition, indices, known) == outcome
        if outside.any():
            first = outside.argmax()
            raise IndexError(
                f"at index {indices[first]}, element {subscripts[first]} is read from an array "
                f"of size {size}; lengthen the array, or guard the read with `if`"
            )

    def _evaluate(self, position: int, argument: Any, known: dict[int, Any]) -> Any:
        if position not in known:
            node = self.nodes[position]
            operands = [self._evaluate(operand, argument, known) for operand in node.operands]
            value = _on_arrays(node, operands, argument)
            known[position] = np.asarray(value).astype(dtype_of(node.kind, self.precision))
        return known[position]


def _on_arrays(node: Node, operands: list[Any], argument: Any) -> Any:
    if node.operation == "argument":
        return argument
    if node.operation == "constant":
        return node.number
    if node.operation == "convert":
        return np.asarray(operands[0]).astype(node.detail) if node.detail else operands[0]
    if node.operation == "lookup":
        return node.detail.array.take(operands[0] % len(node.detail.array))
    if hasattr(np, node.operation):
        return getattr(np, node.operation)(*operands)
    import scipy.special

    return getattr(scipy.special, node.operation)(*operands)
