"""What a trace leaves behind, and its replay over staged values."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType

MIXED_SIGNS = "mixed"  # stands for the dtype in which a uint64 and a signed integer are compared
_FREE = ("argument", "constant")
_SINGLE_INSTRUCTIONS = (
    "add", "subtract", "multiply", "negative", "absolute", "where", "convert", "invert", "signbit",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "copysign",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
    "floor", "ceil", "trunc", "rint",
)  # fmt: skip
_FUNCTION_COST = 20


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
    NaN equal to itself) or "lookup" (a Snapshot). A "convert" to an integer may name a dtype there.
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

    Every float has dtype `precision`. Integers are int64, unless `integers` names for each node
    the dtype that it takes them in. Each of `results` holds one node, or two if it is complex.
    """

    precision: str
    nodes: tuple[Node, ...]
    results: tuple[tuple[int, ...], ...]
    integers: tuple[str, ...] = ()

    @staticmethod
    def pruned(precision: DType, nodes: Sequence[Node], results: Sequence[Sequence[int]]) -> Graph:
        """The graph of only those nodes that the results need."""
        needed = {position for result in results for position in result}
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(nodes[position].operands)
        renumber = {old: new for new, old in enumerate(sorted(needed))}.__getitem__
        kept = [nodes[position] for position in sorted(needed)]
        return Graph(
            precision.name,
            tuple(node._replace(operands=tuple(map(renumber, node.operands))) for node in kept),
            tuple(tuple(map(renumber, result)) for result in results),
        )

    @property
    def result_kinds(self) -> str:
        return "".join("c" if rest else self.nodes[first].kind for first, *rest in self.results)

    @property
    def result_kind(self) -> str:
        return self.result_kinds[0]

    @property
    def cost(self) -> int:
        """About how many instructions it takes."""
        operations = [node.operation for node in self.nodes if node.operation not in _FREE]
        return sum(1 if name in _SINGLE_INSTRUCTIONS else _FUNCTION_COST for name in operations)

    def replay(self, *arguments: Any) -> Any:
        """Emit the function, inside `@unrolled` code, and return a Value or a Complex.

        An argument is a Python number, an Index, a scalar or vector Value, or a Complex of these.
        """
        from ferrum_numba.jit.tracing.replay import replay

        return replay(self, arguments, contract=True)[0]

    def replay_all(self, *arguments: Any) -> list[Any]:
        """As `replay`, for every result, and with each product rounded as NumPy rounds it."""
        from ferrum_numba.jit.tracing.replay import replay

        return replay(self, arguments, contract=False)
