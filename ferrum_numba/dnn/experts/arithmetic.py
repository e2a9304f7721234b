"""Choosing a token's experts and mixing their results, over staged scalars or vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.bundles import Carried, Combine, choose, pairwise
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value, constant, select


class Choice(NamedTuple):
    logit: Value
    expert: Value

    def beats(self, other: Choice) -> Value:
        ties = (self.logit == other.logit) & (self.expert < other.expert)
        return (self.logit > other.logit) | ties


class Logits(NamedTuple):
    """`each()` loops over a token's logits, giving a Choice and whether it exists.

    Lanes or threads share them out, and `across(bundle, combine)` gives each their total.
    """

    each: Callable[[], Iterable[tuple[Choice, Any]]]
    across: Callable[[Any, Combine], Any]
    dtype: DType
    lanes: int = 1


def _better(a: Choice, b: Choice) -> Choice:
    return choose(a.beats(b), a, b)


def _best(logits: Logits, after: Choice | None) -> Choice:
    """NaN counts as infinity, which makes the weights NaN."""
    worst = constant(-math.inf, logits.dtype, logits.lanes)
    best = Carried(Choice(worst, constant(2**31 - 1, np.int32, logits.lanes)))
    for (logit, expert), exists in logits.each():
        choice = Choice(select(logit == logit, logit, math.inf), expert)
        wins = choice.beats(best.get()) & exists
        best.set(choose(wins if after is None else wins & after.beats(choice), choice, best.get()))
    return logits.across(best.get(), _better)


def best_experts(logits: Logits, count: int, renormalize: bool) -> list[tuple[Value, Value]]:
    """The weight and the number of each, best first."""
    exp, chosen = FUNCTIONS["exp"], [_best(logits, None)]
    for _ in range(count - 1):
        chosen.append(_best(logits, chosen[-1]))
    top = chosen[0].logit
    powers = [exp(choice.logit - top) for choice in chosen]
    total = pairwise(operator.add, powers)
    if not renormalize:
        partial = Carried(constant(0, logits.dtype, logits.lanes))
        for choice, exists in logits.each():
            partial.set(partial.get() + select(exists, exp(choice.logit - top), 0.0))
        total = logits.across(partial.get(), operator.add)
    return [(p / total, c.expert.astype(np.int64)) for p, c in zip(powers, chosen, strict=True)]


def row_of(position: Value) -> Value:
    return select(position < 0, ~position, position)


def mixed(
    slots: Sequence[tuple[Value, Value]], rows: Value, read: Callable[[Value, Value], list[Value]]
) -> list[Value]:
    """From each slot's position and weight, in turn. A position outside the rows gives NaN.

    `read(position, exists)` gives some columns of that row.
    """
    terms = []
    for position, weight in slots:
        exists = (position >= 0) & (position < rows)
        values = read(position.astype(np.int64), exists)
        factor = select(exists, weight.astype(values[0].dtype), math.nan)
        terms.append([x * factor for x in values])
    return [sum(column[1:], column[0]) for column in zip(*terms, strict=True)]
