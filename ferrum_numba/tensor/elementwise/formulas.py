"""The formulas that the engine runs, and checks on their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as, weak_kind
from ferrum_numba.core.scalars import Scalar

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing import Graph

_SUPPORTED = {*(np.dtype(code).name for code in "?bBhHiIqQefdFD"), "bfloat16"}


def check_dtype(name: str, dtype: DType) -> None:
    if dtype.name not in _SUPPORTED:
        raise TypeError(
            f"{name} has dtype {dtype}; arithmetic takes bool, integers, float16, "
            "bfloat16, float32, float64, complex64 and complex128"
        )


def check_supported(names: Sequence[str], operands: Sequence[Layout]) -> None:
    for name, operand in zip(names, operands, strict=True):
        check_dtype(name, operand.dtype)


def check_fits(name: str, operand: Layout, dtype: DType) -> None:
    """Raise as NumPy does if a Python integer is out of range for an integer dtype."""
    if not isinstance(operand, Scalar) or operand.weak != "i" or dtype.kind not in "iu":
        return
    if not operand.fits(dtype):
        limits = np.iinfo(dtype.name)
        raise OverflowError(
            f"{name} is a Python integer outside the range of {dtype}, {limits.min} to "
            f"{limits.max}; use a wider dtype"
        )


def integer_types(operands: Sequence[Layout]) -> dict[int, Any]:
    """For `with_integers`: each integer operand's dtype, or its bounds if it is Python's."""
    from ferrum_numba.jit.tracing.integers import Weak

    return {
        position: Weak(*x.bounds) if isinstance(x, Scalar) and weak_kind(x) else x.dtype
        for position, x in enumerate(operands)
        if x.dtype.kind in "iu"
    }


def trace_own(
    function: Callable[..., Any], kinds: str, precision: DType, integers: dict[int, Any]
) -> Graph:
    """The graph of one of the library's functions, which captures nothing that can change."""
    from ferrum_numba.jit.tracing import trace
    from ferrum_numba.jit.tracing.integers import with_integers

    own: Any = SimpleNamespace(traced_as=function)
    graph = trace(own, kinds, computed_as(precision), several=True)
    return with_integers(graph, {p: each for p, each in integers.items() if kinds[p] == "i"})


@dataclass(frozen=True)
class Identity:
    """The engine's conversion to the result's dtype is all that happens."""

    cost = 0

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        return numbers


@dataclass(frozen=True)
class Replayed:
    """A traced function, whose arguments are first cast to those of `casts` that are not None."""

    graph: Graph
    casts: tuple[DType | None, ...]

    @property
    def cost(self) -> int:
        return self.graph.cost

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        from ferrum_numba.tensor.elementwise.numbers import cast

        pairs = zip(numbers, self.casts, strict=True)
        return self.graph.replay_all(*(x if to is None else cast(x, to) for x, to in pairs))
