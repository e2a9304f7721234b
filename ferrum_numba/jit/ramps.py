"""Recognising evenly spaced indices in a vector, so that a gather can become a plain load.

Index arithmetic is written for one element. When it is given a vector of consecutive numbers, the
instructions that it emitted say how the lanes of the result are spaced.
"""

from __future__ import annotations

from itertools import pairwise, product
from typing import Any, NamedTuple

from llvmlite import ir

from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.values import BOOL, Value


class Ramp(NamedTuple):
    """In the lanes where `holds`, lane i is `first + i * step`."""

    first: Any
    step: int
    holds: Condition = True


def _constant_ramps(vector: Any) -> list[Ramp]:
    numbers = [item.constant for item in vector.constant]
    steps = {b - a for a, b in pairwise(numbers)}
    return [Ramp(numbers[0], steps.pop())] if len(steps) == 1 else []


def _combined(operation: str, a: Ramp, b: Ramp) -> Ramp | None:
    holds = both(a.holds, b.holds)
    if operation == "add":
        return Ramp(a.first + b.first, a.step + b.step, holds)
    if operation == "sub":
        return Ramp(a.first - b.first, a.step - b.step, holds)
    if operation == "mul" and b.step == 0 and isinstance(b.first, int):
        return Ramp(a.first * b.first, a.step * b.first, holds)
    return None


def ramps(index: Value) -> list[Ramp]:
    """Ramps that between them cover every lane once, or none if the spacing is irregular."""
    made = index.ir
    if isinstance(made, ir.Constant):
        return _constant_ramps(made)
    if isinstance(made, ir.ShuffleVector):
        broadcast = not any(pick.constant for pick in made.operands[2].constant)
        return [Ramp(index.lane(0), 0)] if broadcast else []
    if isinstance(made, ir.SelectInstr):
        condition = Value(made.cond, BOOL).broadcast(index.lanes)
        arms = [ramps(Value(arm, index.dtype)) for arm in (made.lhs, made.rhs)]
        chosen = zip(arms, (condition, ~condition), strict=True) if all(arms) else ()
        return [ramp._replace(holds=both(ramp.holds, on)) for arm, on in chosen for ramp in arm]
    if getattr(made, "opname", None) not in ("add", "sub", "mul"):
        return []
    operands = [ramps(Value(operand, index.dtype)) for operand in made.operands]
    combined = [_combined(made.opname, a, b) for a, b in product(*operands)]
    return [ramp for ramp in combined if ramp] if all(combined) else []
