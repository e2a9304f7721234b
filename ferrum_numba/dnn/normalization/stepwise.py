"""A normalization of sets that do not stay on chip: a reduction, and then an elementwise pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.blas import composite
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization
from ferrum_numba.dnn.normalization.rules import RULES, finished
from ferrum_numba.dnn.normalization.statistics import shape_of_statistics, statistics
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.numbers import cast

_WORTH_FOLDING = 8  # elements for each scale that has its weight in it


@dataclass(frozen=True)
class _Factors(Formula):
    """The scale and the shift of a set, with any weight and bias folded into them."""

    rule: str
    dtype: DType

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        terms = {name: x.astype(self.dtype) for name, x in terms.items()}
        rule = RULES[self.rule](rough=False)
        summary = [terms[f"summary {i}"] for i in range(rule.summaries)]
        factors = rule.factors_from(summary, terms["eps"])
        if "weight" in terms:
            factors = {name: x * terms["weight"] for name, x in factors.items()}
        if "bias" in terms:
            factors["shift"] += terms["bias"]
        return [*factors.values()]


@dataclass(frozen=True)
class _Result(Formula):
    rule: str
    dtype: DType
    rounds: bool  # whether the input has another dtype

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        x = cast(terms["input"], self.dtype) if self.rounds else terms["input"]
        centre = terms.get("centre", constant(0, x.dtype)).astype(x.dtype)
        return [finished(RULES[self.rule](is_half(self.dtype)).prepared(x, centre), terms)]


def rescale(problem: Normalization, arrays: Mapping[str, Any], found: Sequence[Any]) -> None:
    """The steps that follow the statistics. `arrays` are placeholders in the space."""
    x, rule, working = arrays["input"], RULES[problem.rule], computed_as(problem.dtype)
    parameters = {name: arrays[name] for name in PARAMETERS if name in arrays}
    summary = {f"summary {i}": each for i, each in enumerate(found[-rule.summaries :])}
    shape = np.broadcast_shapes(found[0].shape, *(each.shape for each in parameters.values()))
    folded = parameters if math.prod(shape) * _WORTH_FOLDING <= x.size else {}
    shape = shape if folded else found[0].shape
    factors = {name: x.temporary(shape, working) for name in rule.factors if name != "centre"}
    apply(
        _Factors(problem.rule, working),
        {**summary, **folded, "eps": problem.eps},
        *factors.values(),
    )
    centre = {"centre": found[0]} if rule.centring else {}
    terms = {"input": x, **centre, **factors, **({} if folded else parameters)}
    apply(_Result(problem.rule, problem.dtype, x.dtype != problem.dtype), terms, arrays["result"])


def in_space(problem: Normalization, operands: Sequence[Any]) -> dict[str, Any]:
    pairs = zip(problem.operands, operands, strict=True)
    return {name: x._view(*problem.in_space(x)) for name, x in pairs}


def _steps(problem: Normalization, *operands: Any) -> None:
    arrays = in_space(problem, operands)
    if "residual" in arrays:
        arrays["input"] = xp.add(arrays["input"], arrays["residual"], out=arrays["sum"])
    x, rule, axes = arrays["input"], problem.rule, problem.axes
    held = x.temporary(shape_of_statistics(x.shape, rule, axes), problem.working)
    rescale(problem, arrays, statistics(x, rule, axes, problem.dtype, held))


def plan(task: Task[Normalization], steps: Callable[..., None] = _steps) -> Plan:
    problem = task.problem
    whole: Any = composite.Composite(problem.shape, problem.dtype, partial(steps, problem))
    restated: Any = replace(task, problem=whole)
    return composite.plan(restated)
