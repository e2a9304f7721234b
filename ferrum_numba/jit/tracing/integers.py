"""Giving a graph's integers the dtypes that NumPy would, from those of its arguments.

A Python integer takes the dtype of the array beside it. Where it does not fit, NumPy raises and
the operation here is done in 64 bits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.tracing.graph import MIXED_SIGNS, Graph, Node

_INT64 = np.dtype(np.int64)


class Weak(NamedTuple):
    """A Python integer that is known to lie between two bounds, both included."""

    low: int
    high: int

    @property
    def dtype(self) -> DType:
        return np.dtype(np.uint64) if self.high >= 2**63 else _INT64

    def fits(self, dtype: DType) -> bool:
        limits = np.iinfo(dtype.name)
        return limits.min <= self.low and self.high <= limits.max


def _common(operands: Sequence[DType | Weak]) -> DType:
    strong = [operand for operand in operands if not isinstance(operand, Weak)]
    dtype = np.result_type(*strong or [_INT64])
    for operand in operands:
        if isinstance(operand, Weak) and dtype.kind != "f" and not operand.fits(dtype):
            dtype = np.promote_types(dtype, operand.dtype) if strong else operand.dtype
    return dtype


def _type_of(
    node: Node, operands: Sequence[DType | Weak], arguments: Mapping[int, DType | Weak]
) -> DType | Weak:
    if node.operation == "argument":
        return arguments.get(node.detail[0], _INT64)
    if node.operation == "constant" and node.kind == "i":
        return Weak(int(node.number), int(node.number))
    if node.operation in ("convert", "lookup"):
        return np.dtype(node.detail) if isinstance(node.detail, str) else _INT64
    weak = [operand for operand in operands if isinstance(operand, Weak)]
    if node.operation == "where" and len(weak) == 2:
        return Weak(min(each.low for each in weak), max(each.high for each in weak))
    return _common(operands)


def with_integers(graph: Graph, arguments: Mapping[int, DType | Weak]) -> Graph:
    """`arguments` has the type of each integer argument, by position."""
    types: list[DType | Weak] = []
    for node in graph.nodes:
        kinds = [graph.nodes[position].kind for position in node.operands]
        operands = [types[p] for p, kind in zip(node.operands, kinds, strict=True) if kind == "i"]
        from_bool = node.operation == "convert" and kinds == ["b"] and node.detail is None
        types.append(Weak(0, 1) if from_bool else _type_of(node, operands, arguments))
    dtypes = [each.dtype if isinstance(each, Weak) else each for each in types]
    for node, dtype in zip(graph.nodes, dtypes, strict=True):
        if dtype.kind == "f" and node.kind == "i":
            raise TypeError(
                f"{node.operation} of a uint64 and a signed integer fits no integer dtype; "
                "convert one, as in np.int64(x)"
            )
    return replace(graph, integers=tuple(MIXED_SIGNS if d.kind == "f" else d.name for d in dtypes))
