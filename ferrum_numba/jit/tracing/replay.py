"""Emitting a graph's instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrum_numba.jit import memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import FUNCTIONS, convert
from ferrum_numba.jit.indices import staged
from ferrum_numba.jit.tracing.graph import Graph, Snapshot, dtype_of
from ferrum_numba.jit.values import Value, constant, select


def _lookup(snapshot: Snapshot, subscript: Value) -> Value:
    """Negative subscripts count from the end. One that is out of range gives NaN, or 0."""
    table = snapshot.array
    position = select(subscript < 0, subscript + len(table), subscript)
    inside = (position >= 0) & (position < len(table))
    element = memory.gather(table, snapshot.digest, select(inside, position, 0))
    return select(inside, element, math.nan if table.dtype.kind == "f" else 0)


def replay(graph: Graph, arguments: Sequence[Complex]) -> list[Value]:
    parts: list[tuple[Any, Any]] = [(staged(z.real), z.imag) for z in arguments]
    values: list[Value] = []
    for node in graph.nodes:
        dtype = dtype_of(node.kind, graph.precision)
        operands = [values[position] for position in node.operands]
        if node.operation == "argument":
            position, part = node.detail
            given = parts[position][part]
            value = given.astype(dtype) if isinstance(given, Value) else constant(given, dtype)
        elif node.operation == "constant":
            value = constant(node.number, dtype)
        elif node.operation == "lookup":
            value = _lookup(node.detail, *operands)
        elif node.operation == "convert":
            value = convert(operands[0], dtype)
        else:
            value = FUNCTIONS[node.operation](*operands)
        values.append(value)
    lanes = max((part.lanes for z in parts for part in z if isinstance(part, Value)), default=1)
    return [values[position].broadcast(lanes) for position in graph.results]
