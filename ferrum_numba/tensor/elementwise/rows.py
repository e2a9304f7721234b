"""From a row of the table to a problem for the engine. The arithmetic is the tracer's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import (
    common_dtype,
    kind_of_dtype,
    promote_types,
    real_dtype,
    weak_kind,
)
from ferrum_numba.core.scalars import Scalar
from ferrum_numba.tensor.elementwise.formulas import (
    Replayed,
    check_fits,
    check_supported,
    integer_types,
    trace_own,
)
from ferrum_numba.tensor.elementwise.walk import Mapped, broadcast_shape, mapping

Meaning = Callable[..., Any]

_BOOL, _INT8, _FLOAT16, _FLOAT64 = map(np.dtype, ("bool", "int8", "float16", "float64"))
_KIND_NAMES = {"b": "boolean", "i": "integer", "f": "real floating", "c": "complex"}


def meaning_of(name: str) -> Meaning:
    """NumPy's function of this name, for traced numbers."""

    def apply(*arguments: Any, **keywords: Any) -> Any:
        from ferrum_numba.jit.tracing.operations import MEANINGS

        return MEANINGS[name](*arguments, **keywords)

    return apply


@dataclass(frozen=True, eq=False)
class Row:
    """An elementwise function.

    The operands promote to one dtype, whose kind must be among `kinds`. `lift` says what becomes of
    those it cannot compute in: "float" makes the least float that holds them, "double" makes
    float64, "int8" does so for bools alone, and with "bool" every operand is a truth value.

    `meaning` takes traced numbers and the call's options, and `special` may choose another for a
    dtype. The first `conditions` operands are truth values and take no part in promotion. A Python
    integer must fit the dtype, unless `beyond` has "-" or "+" for its position and its sign.
    """

    name: str
    meaning: Meaning
    inputs: tuple[str, ...]
    kinds: str = "bifc"
    lift: str = ""
    special: Callable[[DType], Meaning | None] = lambda dtype: None
    conditions: int = 0
    beyond: tuple[str, ...] = ("", "", "")

    @property
    def compares(self) -> bool:
        """Whether every operand may be any integer."""
        return all(self.beyond)

    def operation(self) -> Operation:
        return mapping(self.check, *self.inputs)

    def dtype_for(self, operands: Sequence[Layout]) -> DType:
        dtype = common_dtype(*operands)
        if kind_of_dtype(dtype) not in self.kinds:
            *some, last = (_KIND_NAMES[kind] for kind in self.kinds)
            wanted = f"{', '.join(some)} or {last}" if some else last
            given = " and ".join(str(operand.dtype) for operand in operands)
            raise TypeError(f"{self.name} takes {wanted} operands, got dtype {given}")
        if self.lift == "bool":
            return _BOOL
        if dtype.kind in "biu" and self.lift in ("float", "double"):
            strong = [operand.dtype for operand in operands if not weak_kind(operand)]
            narrow = self.lift == "float" and dtype == promote_types(*strong or [_FLOAT64])
            return promote_types(*strong, _FLOAT16) if narrow else _FLOAT64
        return _INT8 if dtype == _BOOL and self.lift == "int8" else dtype

    def check(self, *arguments: Any) -> Mapped:
        operands, options = arguments[: len(self.inputs)], arguments[len(self.inputs) :]
        check_supported(self.inputs, operands)
        shape = broadcast_shape(self.inputs, operands)
        bare = (x if isinstance(x, Scalar) else Layout((), (), x.dtype) for x in operands)
        formula, (first, *others) = _typed(self, tuple(bare), options)
        return Mapped(shape, first, formula, tuple(others))


def _check_integers(row: Row, operands: Sequence[Layout], dtype: DType) -> None:
    for name, operand, beyond in zip(row.inputs, operands, row.beyond, strict=False):
        if not isinstance(operand, Scalar) or "+-"[operand.negative] not in beyond:
            check_fits(name, operand, dtype)


@functools.lru_cache(maxsize=1024)
def _typed(
    row: Row, operands: tuple[Layout, ...], options: tuple[Any, ...]
) -> tuple[Replayed, list[DType]]:
    """The formula for these dtypes, and the dtypes of its results."""
    promoted = operands[row.conditions :]
    dtype = row.dtype_for(promoted)
    wanted = [*[_BOOL] * row.conditions, *[dtype] * len(promoted)]
    _check_integers(row, operands, dtype)
    types: dict[int, Any] = dict(enumerate(wanted))
    if row.compares and (dtype.kind in "iu" or all(x.dtype.kind in "iu" for x in operands)):
        # Integers are compared as they are, which is exact even where no dtype holds them both.
        wanted, types = [operand.dtype for operand in operands], integer_types(operands)
    real = real_dtype(dtype) if kind_of_dtype(dtype) in "fc" else _FLOAT64
    meaning = row.special(dtype) or row.meaning
    kinds = "".join(map(kind_of_dtype, wanted))
    graph = trace_own(lambda *x: meaning(*x, *options), kinds, real, types)
    casts = [None if to == x.dtype else to for x, to in zip(operands, wanted, strict=True)]
    by_kind = {"b": _BOOL, "i": dtype, "f": real_dtype(dtype), "c": dtype}
    return Replayed(graph, tuple(casts)), [by_kind[kind] for kind in graph.result_kinds]


class Unary(Protocol):
    def __call__(self, x: Any, /, out: Any = None) -> Any: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, /, out: Any = None) -> Any: ...


def published(function: Any, name: str, meaning: Meaning, doc: str | None = None) -> Any:
    """Name a function as the package's own, and give it its meaning in a traced function."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "ferrum_numba", doc or function.__doc__
    function.traced_as = meaning
    return function


def unary(name: str, doc: str, numpy_name: str = "", **traits: Any) -> Unary:
    row = Row(name, meaning_of(numpy_name or name), ("x",), **traits)
    operation = row.operation()

    def function(x: Any, /, out: Any = None) -> Any:
        return call(operation, (), x, out)

    return published(function, name, row.meaning, doc)


def binary(name: str, doc: str, numpy_name: str = "", **traits: Any) -> Binary:
    row = Row(name, meaning_of(numpy_name or name), ("x1", "x2"), **traits)
    operation = row.operation()

    def function(x1: Any, x2: Any, /, out: Any = None) -> Any:
        return call(operation, (), x1, out, x2)

    return published(function, name, row.meaning, doc)
