"""Elementwise steps whose operands go by name, since many of them are optional."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.plans import Operation
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping


class Formula:
    """A frozen record whose repr names everything that it depends on."""

    cost = 8

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        """A staged value for each result."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Named:
    formula: Formula
    names: tuple[str, ...]

    @property
    def cost(self) -> int:
        return self.formula.cost

    def __call__(self, *numbers: Any) -> Sequence[Any]:
        return self.formula.of(dict(zip((*self.names, "offset"), numbers, strict=False)))


@functools.cache
def _operation(names: tuple[str, ...], pointwise: bool) -> Operation:
    return mapping(lambda *arguments: arguments[-1], *names, pointwise=pointwise)


def apply(
    formula: Formula,
    operands: Mapping[str, Any],
    *outs: Any,
    addressed: int = 0,
    rows: Sequence[int] = (),
) -> None:
    """The operands, which the caller has checked, broadcast to the outs' shape.

    The first `addressed` are not read: the formula gets their addresses, and as "offset" the
    distance that the strides in `rows` give.
    """
    names, (first, *others) = tuple(operands), operands.values()
    dtype, *dtypes = (out.dtype for out in outs)
    named, indices = _Named(formula, names), (tuple(rows),) if addressed else ()
    step = Mapped(outs[0].shape, dtype, named, tuple(dtypes), indices, tuple(range(addressed)))
    call(_operation(names, not addressed), (step,), first, outs, *others)
