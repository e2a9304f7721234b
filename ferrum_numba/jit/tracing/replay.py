"""Emitting a graph's instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from ferrum_numba.jit import memory
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import FUNCTIONS, convert, rounded_product
from ferrum_numba.jit.indices import staged
from ferrum_numba.jit.tracing.graph import MIXED_SIGNS, Graph, Node, Snapshot, dtype_of
from ferrum_numba.jit.values import Value, constant, select

Functions = Mapping[str, Callable[..., Value]]


def _lookup(snapshot: Snapshot, subscript: Value) -> Value:
    """Negative subscripts count from the end. One that is out of range gives NaN, or 0."""
    table = snapshot.array
    position = select(subscript < 0, subscript + len(table), subscript)
    inside = (position >= 0) & (position < len(table))
    element = memory.gather(table, snapshot.digest, select(inside, position, 0))
    return select(inside, element, math.nan if table.dtype.kind == "f" else 0)


def _compare_mixed_signs(name: str, a: Value, b: Value) -> Value:
    compare = FUNCTIONS[name]
    by_sign = compare((b < 0).astype(np.int32), (a < 0).astype(np.int32))
    return select((a < 0) | (b < 0), by_sign, compare(a.astype(np.uint64), b.astype(np.uint64)))


def _apply(
    node: Node, operands: list[Value], integer: str, contract: bool, functions: Functions
) -> Value:
    if integer == MIXED_SIGNS:
        return _compare_mixed_signs(node.operation, *operands)
    if node.operation == "multiply" and node.kind == "f" and not contract:
        return rounded_product(*operands)
    operands = [x.astype(integer) if x.dtype.kind in "iu" else x for x in operands]
    return functions[node.operation](*operands)


def replay(
    graph: Graph, arguments: Sequence[Any], contract: bool, functions: Functions = FUNCTIONS
) -> list[Any]:
    """With `contract`, a product and a sum may become one instruction, which rounds once."""
    numbers = [z if isinstance(z, Complex) else Complex(z) for z in arguments]
    parts: list[tuple[Any, Any]] = [(staged(z.real), z.imag) for z in numbers]
    values: list[Value] = []
    for node, integer in zip(graph.nodes, graph.integers or repeat("int64"), strict=False):
        dtype = np.dtype(integer) if node.kind == "i" else dtype_of(node.kind, graph.precision)
        operands = [values[position] for position in node.operands]
        if node.operation == "argument":
            position, part = node.detail
            given = parts[position][part]
            value = given.astype(dtype) if isinstance(given, Value) else constant(given, dtype)
        elif node.operation == "constant":
            value = constant(node.number, dtype)
        elif node.operation == "lookup":
            value = _lookup(node.detail, operands[0].astype(np.int64))
        elif node.operation == "convert":
            value = convert(operands[0], np.dtype(node.detail or dtype)).astype(dtype)
        else:
            value = _apply(node, operands, integer, contract, functions)
        values.append(value)
    lanes = max((part.lanes for z in parts for part in z if isinstance(part, Value)), default=1)
    results = [[values[position].broadcast(lanes) for position in z] for z in graph.results]
    return [Complex(*result) if len(result) == 2 else result[0] for result in results]
