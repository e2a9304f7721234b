"""A normalization of sets that do not stay on chip: a reduction, and then an elementwise pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization
from ferrum_numba.dnn.normalization.rules import RULES, finished
from ferrum_numba.dnn.normalization.statistics import temporary_statistics
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor import composite
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.shapes import replaced

_WORTH_FOLDING = 8  # elements for each scale that has its weight in it
_WORTH_A_LAUNCH = 1 << 21  # elements, up to which a GPU finds the factors again for each


@dataclass(frozen=True)
class _Factors(Formula):
    """The factors of a set, with any weight and bias folded into them."""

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
        return [(terms | factors)[name] for name in rule.factors]


@dataclass(frozen=True)
class _Result(Formula):
    rule: str
    dtype: DType
    rounds: bool  # whether the input has another dtype
    factoring: _Factors | None = None  # if each element finds its own

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        if self.factoring:
            factors = zip(RULES[self.rule].factors, self.factoring.of(terms), strict=True)
            terms = dict(factors, input=terms["input"])
        x = cast(terms["input"], self.dtype) if self.rounds else terms["input"]
        centre = terms.get("centre", constant(0, x.dtype)).astype(x.dtype)
        return [finished(RULES[self.rule](is_half(self.dtype)).prepared(x, centre), terms)]


def rescale(problem: Normalization, arrays: Mapping[str, Any], found: Sequence[Any]) -> None:
    """The steps that follow the statistics. `arrays` are placeholders in the space."""
    x, rule, working = arrays["input"], RULES[problem.rule], computed_as(problem.dtype)
    parameters = {name: arrays[name] for name in PARAMETERS if name in arrays}
    names = ["centre"] * bool(rule.centring) + [f"summary {i}" for i in range(rule.summaries)]
    known = dict(zip(names, found, strict=True)) | {"eps": working.type(problem.eps)}
    factoring = _Factors(problem.rule, working)
    result = _Result(problem.rule, problem.dtype, x.dtype != problem.dtype)
    if x.device.type == "cuda" and x.size <= _WORTH_A_LAUNCH:
        terms = {"input": x, **known, **parameters}
        return apply(replace(result, factoring=factoring), terms, arrays["result"])
    shapes = [each.shape for each in (found[0], *parameters.values())]
    if problem.groups:  # factors for each channel let the channels be walked as one axis
        shapes.append((*x.shape[:3], *[1] * (x.ndim - 3)))
    shape = np.broadcast_shapes(*shapes)
    folds = math.prod(shape) * _WORTH_FOLDING <= x.size
    factors = {name: x.temporary(shape if folds else shapes[0], working) for name in rule.factors}
    apply(factoring, known | (parameters if folds else {}), *factors.values())
    apply(result, {"input": x, **factors, **({} if folds else parameters)}, arrays["result"])


def in_space(problem: Normalization, operands: Sequence[Any]) -> dict[str, Any]:
    pairs = zip(problem.operands, operands, strict=True)
    return {name: x._view(*problem.in_space(x)) for name, x in pairs}


def _of_groups(mean: Any, offset: Any, variance: Any) -> list[Any]:
    """The moments of groups, about their first channel's mean, from those of their channels."""
    shape = replaced(mean.shape, 2, 1)
    first, gaps = mean._view(shape, mean.strides), mean.temporary(mean.shape, mean.dtype)
    xp.add(xp.subtract(mean, first, out=gaps), offset, out=gaps)
    offset, between, within = (
        reduce(each, axis=2, keepdims=True, out=mean.temporary(shape, mean.dtype))
        for reduce, each in ((xp.mean, gaps), (xp.var, gaps), (xp.mean, variance))
    )
    return [first, offset, xp.add(between, within, out=within)]


def _steps(problem: Normalization, *operands: Any) -> None:
    arrays = in_space(problem, operands)
    if "residual" in arrays:
        arrays["input"] = xp.add(arrays["input"], arrays["residual"], out=arrays["sum"])
    x, axes = arrays["input"], problem.axes
    is_mingled = problem.groups and x.size > x.shape[0] * problem.shape[1] and problem.axis_order
    if is_mingled and x.device.type == "cpu":  # whose vectors would each hold part of a group
        found = _of_groups(*temporary_statistics(x, problem.rule, axes[1:], problem.dtype))
    else:
        found = temporary_statistics(x, problem.rule, axes, problem.dtype)
    rescale(problem, arrays, found)


def plan(task: Task[Normalization], steps: Callable[..., None] = _steps) -> Plan:
    return composite.plan_steps(task, partial(steps, task.problem))
