"""What a trace leaves behind, and its replay over staged values."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.complex import Complex


@dataclass(frozen=True)
class Snapshot:
    """The content of a captured array at the time of the trace."""

    digest: str
    dtype: str
    data: bytes = field(repr=False, compare=False)

    @staticmethod
    def of(array: np.ndarray[Any, Any]) -> Snapshot:
        data = array.tobytes()
        return Snapshot(hashlib.sha256(data).hexdigest(), array.dtype.name, data)

    @property
    def array(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.data, self.dtype)


class Node(NamedTuple):
    """One real value, of kind "b", "i" or "f", made from the nodes at `operands`.

    `operation` is a name in `jit.functions.FUNCTIONS`, "convert", or one that has a `detail`:
    "argument" (its position and part), "constant" (its repr, which tells -0.0 from 0.0 and makes
    NaN equal to itself) or "lookup" (a Snapshot).
    """

    operation: str
    kind: str
    operands: tuple[int, ...] = ()
    detail: Any = None

    @property
    def number(self) -> int | float:
        return float(self.detail) if self.kind == "f" else int(self.detail)


def dtype_of(kind: str, precision: DType | str) -> DType:
    return np.dtype({"b": np.bool_, "i": np.int64}.get(kind, precision))


@dataclass(frozen=True)
class Graph:
    """A traced function. Its repr names all that it depends on, so it can key a compile cache.

    Every float has dtype `precision` and every integer is an int64. `results` holds one node, or
    two for a complex result.
    """

    precision: str
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    @staticmethod
    def pruned(precision: DType, nodes: Sequence[Node], results: Sequence[int]) -> Graph:
        """The graph of only those nodes that the results need."""
        needed = set(results)
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(nodes[position].operands)
        renumber = {old: new for new, old in enumerate(sorted(needed))}.__getitem__
        kept = [nodes[position] for position in sorted(needed)]
        return Graph(
            precision.name,
            tuple(node._replace(operands=tuple(map(renumber, node.operands))) for node in kept),
            tuple(map(renumber, results)),
        )

    @property
    def result_kind(self) -> str:
        return "c" if len(self.results) == 2 else self.nodes[self.results[0]].kind

    def replay(self, *arguments: Any) -> Any:
        """Emit the function, inside `@unrolled` code, and return a Value or a Complex.

        An argument is a Python number, an Index, a scalar or vector Value, or a Complex of these.
        """
        from ferrum_numba.jit.tracing.replay import replay

        results = replay(self, [z if isinstance(z, Complex) else Complex(z) for z in arguments])
        return Complex(*results) if len(results) == 2 else results[0]
