"""Recognising evenly spaced indices in a vector, so that a gather can become a plain load.

Index arithmetic is written for one element. When it is given a vector of consecutive numbers, the
instructions that it emitted say how the lanes of the result are spaced.
"""

from __future__ import annotations

import operator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ferrum_numba.jit.control import Condition, both, either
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


def _is_broadcast(made: Any) -> bool:
    return isinstance(made, ir.ShuffleVector) and not any(
        pick.constant for pick in made.operands[2].constant
    )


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
    if _is_broadcast(made):
        return [Ramp(index.lane(0), 0)]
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


class Verdict(NamedTuple):
    """Scalar conditions under which a mask is surely true, or surely false, in every lane."""

    everywhere: Condition
    nowhere: Condition


_ORDERINGS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}


def _ordering_verdict(made: Any, lanes: int) -> Verdict:
    """Two ramps cross at most once, so their ends decide."""
    dtype = np.dtype(f"int{made.operands[0].type.element.width}")
    sides = [ramps(Value(operand, dtype)) for operand in made.operands]
    everywhere: Condition = False
    nowhere: Condition = False
    for a, b in product(*sides):
        first, last = (
            _ORDERINGS[made.op](a.first + lane * a.step, b.first + lane * b.step)
            for lane in (0, lanes - 1)
        )
        applies = verdict(both(a.holds, b.holds)).everywhere
        everywhere = either(everywhere, both(applies, both(first, last)))
        nowhere = either(nowhere, both(applies, either(first, last) ^ True))
    return Verdict(everywhere, nowhere)


def verdict(mask: Condition) -> Verdict:
    """Judge a mask by scalar arithmetic, so that most turns of a loop need not compute it."""
    if not isinstance(mask, Value) or mask.lanes == 1:
        return Verdict(mask, mask ^ True)
    made = mask.ir
    if isinstance(made, ir.Constant):
        values = [bool(item.constant) for item in made.constant]
        return Verdict(all(values), not any(values))
    if _is_broadcast(made):
        return verdict(mask.lane(0))
    if isinstance(made, ir.ICMPInstr) and made.op in _ORDERINGS:
        return _ordering_verdict(made, mask.lanes)
    if getattr(made, "opname", None) not in ("and", "xor"):
        return Verdict(False, False)
    a, b = (verdict(Value(operand, BOOL)) for operand in made.operands)
    if made.opname == "and":
        return Verdict(both(a.everywhere, b.everywhere), either(a.nowhere, b.nowhere))
    return Verdict(a.nowhere, a.everywhere) if b.everywhere is True else Verdict(False, False)
