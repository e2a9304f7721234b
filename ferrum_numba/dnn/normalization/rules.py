"""The arithmetic of each normalization, over staged scalars and vectors.

A set of elements is swept three times: for its centre, for the sums of some terms of each prepared
element, and for the results, which are `prepared * scale + shift`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.dnn.rough import ROUGH_FUNCTIONS
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.series.exponentials import exp_of_negative
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, select


def larger(a: Value, b: Value) -> Value:
    """It may drop a NaN, which the sum of exponentials then meets."""
    return ptx.larger_number(a, b) if on_gpu() else select(a > b, a, b)


def exponential(x: Value, rough: bool) -> Value:
    """Of an `x` that is not positive. A `rough` one is for a result in half precision."""
    if not on_gpu() and x.lanes > 1:
        return exp_of_negative(x)
    return (ROUGH_FUNCTIONS if rough and on_gpu() else FUNCTIONS)["exp"](x)


def inverse_deviation(variance: Value, eps: Value) -> Value:
    return 1 / FUNCTIONS["sqrt"](variance + eps)


class Centring(NamedTuple):
    combine: Callable[[Value, Value], Value]
    identity: float
    averages: bool


class Rule:
    """`factors` names those of "centre", "scale" and "shift" that it has."""

    centring: Centring | None = None
    factors: tuple[str, ...]
    summaries = 1
    costly = False  # whether a prepared element is worth keeping

    def __init__(self, rough: bool) -> None:
        self.rough = rough

    def prepared(self, x: Value, centre: Any) -> Value:
        return x if self.centring is None else x - centre

    def terms(self, prepared: Value) -> tuple[Value, ...]:
        raise NotImplementedError

    def summary(self, sums: Sequence[Value], share: Value) -> Sequence[Value]:
        """`share` is one over the number of elements."""
        return sums

    def factors_from(self, summary: Sequence[Value], eps: Value) -> dict[str, Value]:
        """The scale and the shift."""
        raise NotImplementedError


_LARGEST = Centring(larger, -math.inf, averages=False)


class Softmax(Rule):
    centring, factors, costly = _LARGEST, ("centre", "scale"), True

    def prepared(self, x: Value, centre: Any) -> Value:
        return exponential(x - centre, self.rough)

    def terms(self, prepared: Value) -> tuple[Value, ...]:
        return (prepared,)

    def factors_from(self, summary: Sequence[Value], eps: Value) -> dict[str, Value]:
        return {"scale": 1 / summary[0]}


class LogSoftmax(Rule):
    centring, factors = _LARGEST, ("centre", "shift")

    def terms(self, prepared: Value) -> tuple[Value, ...]:
        return (exponential(prepared, self.rough),)

    def factors_from(self, summary: Sequence[Value], eps: Value) -> dict[str, Value]:
        return {"shift": 0 - FUNCTIONS["log"](summary[0])}


class Standardize(Rule):
    """The centre is a rounded mean. The summary is what that is off by, and the variance."""

    centring = Centring(operator.add, 0.0, averages=True)
    factors, summaries = ("centre", "scale", "shift"), 2

    def terms(self, prepared: Value) -> tuple[Value, ...]:
        return prepared, prepared * prepared

    def summary(self, sums: Sequence[Value], share: Value) -> Sequence[Value]:
        offset = sums[0] * share
        variance = sums[1] * share - offset * offset
        return offset, select(variance < 0, 0, variance)

    def factors_from(self, summary: Sequence[Value], eps: Value) -> dict[str, Value]:
        scale = inverse_deviation(summary[1], eps)
        return {"scale": scale, "shift": -(summary[0] * scale)}


class RootMeanSquare(Rule):
    factors = ("scale",)

    def terms(self, prepared: Value) -> tuple[Value, ...]:
        return (prepared * prepared,)

    def summary(self, sums: Sequence[Value], share: Value) -> Sequence[Value]:
        return (sums[0] * share,)

    def factors_from(self, summary: Sequence[Value], eps: Value) -> dict[str, Value]:
        return {"scale": inverse_deviation(summary[0], eps)}


RULES: dict[str, type[Rule]] = {
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
    "standardize": Standardize,
    "root mean square": RootMeanSquare,
}


def moved_towards(terms: Mapping[str, Value]) -> list[Value]:
    """The running mean and variance after a batch, of which an element is such a `share`."""
    held = {name: x.astype(terms["mean"].dtype) for name, x in terms.items()}
    fresh = {"running_mean": held["mean"], "running_var": held["variance"] / (1 - held["share"])}
    momentum = held["momentum"]
    return [momentum * x + (1 - momentum) * held[name] for name, x in fresh.items()]


def finished(prepared: Value, terms: Mapping[str, Value]) -> Value:
    """A result, from those of the factors, the weight and the bias that there are."""
    for multiplier, addend in (("scale", "shift"), ("weight", "bias")):
        if multiplier in terms:
            prepared = prepared * terms[multiplier].astype(prepared.dtype)
        if addend in terms:
            prepared = prepared + terms[addend].astype(prepared.dtype)
    return prepared
