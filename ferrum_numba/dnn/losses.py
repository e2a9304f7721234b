"""Cross entropy, as one reduction over the classes and a few small steps."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.core.promotion import computed_as, promote_types
from ferrum_numba.dnn.normalization.statistics import temporary_statistics
from ferrum_numba.dnn.operands import require_floating, require_shape
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit.functions import FUNCTIONS
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import plan_steps
from ferrum_numba.tensor.elementwise.numbers import fetch
from ferrum_numba.tensor.indexing.arrays import outside
from ferrum_numba.tensor.indexing.checks import BadIndexError, checked
from ferrum_numba.tensor.reductions.passes import element_alignment
from ferrum_numba.tensor.windows import strided

__all__ = ["cross_entropy"]

_REDUCTIONS = ("none", "mean", "sum")


class _Settings(NamedTuple):
    ignore_index: int
    reduction: str
    smoothing: float


@dataclass(frozen=True)
class _Loss:
    shape: tuple[int, ...]
    dtype: DType
    settings: _Settings
    batch_axes: tuple[int, ...] = ()


def _surprise(x: Value, terms: Mapping[str, Value]) -> Value:
    """Minus the logarithm of a class's probability."""
    return terms["log total"] - (x.astype(terms["top"].dtype) - terms["top"])


@dataclass(frozen=True)
class _OfEveryClass(Formula):
    """A class's part of the loss, for the probability `target * sharp + even`."""

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        held = {name: x.astype(terms["top"].dtype) for name, x in terms.items()}
        share = held["target"] * held["sharp"] + held["even"] if "target" in held else held["even"]
        return [_surprise(held["input"], held) * share * held.get("weight", 1)]


@dataclass(frozen=True)
class _OfTarget(Formula):
    """The loss and its weight, which are zero if the target is ignored and NaN if it is no class.

    `sources` are the dtype and the alignment of the input, and then of any weight.
    """

    sources: tuple[tuple[DType, int], ...]

    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        real, target = terms["top"].dtype, terms["target"].astype(np.int64)
        counts = target != terms["ignored"]
        # Beyond the end of the arrays, where the offset leads nowhere, the total is zero.
        exists = counts & (target >= 0) & (target < terms["classes"]) & (terms["total"] != 0)
        x = fetch(
            terms["input"] + terms["offset"] + target * terms["step"], *self.sources[0], exists
        )
        weight = constant(1, real, x.lanes)
        if "weight" in terms:
            address = terms["weight"] + target * terms["weight step"]
            weight = fetch(address, *self.sources[1], exists).astype(real)
        loss = _surprise(x, {**terms, "log total": FUNCTIONS["log"](terms["total"])}) * weight
        if "spread" in terms:
            loss = loss * terms["sharp"].astype(real) + terms["spread"]
        return [select(counts, select(exists, each, math.nan), 0) for each in (loss, weight)]


@dataclass(frozen=True)
class _Quotient(Formula):
    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        return [terms["loss"] / terms["divisor"].astype(terms["loss"].dtype)]


def _class_axis(x: Any) -> int:
    return min(1, x.ndim - 1)


def _without(axis: int, x: Any) -> Any:
    return x._view(*((*each[:axis], *each[axis + 1 :]) for each in (x.shape, x.strides)))


def _over_classes(x: Any, terms: dict[str, Any], weight: Any, out: Any) -> Any:
    axis, parts = _class_axis(x), x.temporary(x.shape, out.dtype)
    terms = dict(terms)
    total = terms.pop("total")
    terms["log total"] = xp.log(total, out=x.temporary(total.shape, total.dtype))
    if weight is not None:
        shape, strides = [1] * x.ndim, [0] * x.ndim
        shape[axis], strides[axis] = weight.shape[0], weight.strides[0]
        terms["weight"] = weight._view(tuple(shape), tuple(strides))
    apply(_OfEveryClass(), {"input": x, **terms}, parts)
    return xp.sum(parts, axis=axis, out=out)


def _at_targets(x: Any, terms: dict[str, Any], weight: Any, outs: Sequence[Any]) -> None:
    axis, arrays = _class_axis(x), {"input": x} | ({} if weight is None else {"weight": weight})
    terms = {**arrays, **terms, "classes": x.shape[axis], "step": x.strides[axis]}
    if weight is not None:
        terms["weight step"] = weight.strides[0]
    sources = tuple((each.dtype, element_alignment(each._layout)) for each in arrays.values())
    rows = _without(axis, x).strides
    apply(_OfTarget(sources), terms, *outs, addressed=len(arrays), rows=rows)


def _steps(settings: _Settings, x: Any, target: Any, *others: Any) -> None:
    weight, out = others[0] if len(others) > 1 else None, others[-1]
    axis, working = _class_axis(x), computed_as(out.dtype)
    shape, smoothing = _without(axis, x).shape, settings.smoothing
    dtype = promote_types(x.dtype, out.dtype)
    top, total = temporary_statistics(x, "softmax", (axis,), dtype)
    found = {"top": top, "total": total, "even": smoothing / max(x.shape[axis], 1)}
    both = x.temporary((2, *shape), working)
    loss, weights = (both._view(shape, both.strides[1:], at) for at in (0, both.strides[0]))
    by_index = target.dtype.kind in "iu"
    if by_index:
        terms = {"top": _without(axis, top), "total": _without(axis, total)}
        terms["target"] = target._view(shape, target.strides[: len(shape)])
        terms["ignored"] = settings.ignore_index
        if smoothing:
            terms["spread"] = _over_classes(x, found, weight, x.temporary(shape, working))
            terms["sharp"] = 1 - smoothing
        _at_targets(x, terms, weight, (loss, weights))
    else:
        _over_classes(x, {**found, "target": target, "sharp": 1 - smoothing}, weight, loss)
    divisor: Any = 1.0
    if settings.reduction == "mean" and by_index:
        sums = xp.sum(both, axis=tuple(range(1, both.ndim)), out=x.temporary((2,), working))
        loss, divisor = (sums._view((), (), at) for at in (0, working.itemsize))
    elif settings.reduction != "none":
        loss = xp.sum(loss, out=x.temporary((), working))
        divisor = float(math.prod(shape)) if settings.reduction == "mean" else 1.0
    apply(_Quotient(), {"loss": loss, "divisor": divisor}, out)


def _check(x: Layout, target: Layout, *others: Any) -> _Loss:
    *weights, settings = others
    require_floating("input", x.dtype)
    if settings.reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {_REDUCTIONS}, got {settings.reduction!r}")
    if not 0 <= settings.smoothing <= 1:
        raise RuntimeError(f"label_smoothing is {settings.smoothing}; it must be from 0 to 1")
    if not x.ndim:
        raise IndexError("input has shape (); it must have an axis of classes")
    axis, dtype = _class_axis(x), x.dtype
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    if target.dtype.kind not in "iu":
        require_floating("target", target.dtype)
        require_shape(f"target, of dtype {target.dtype},", target, x.shape)
        if settings.ignore_index >= 0:
            raise RuntimeError("ignore_index is for class indices, and target has probabilities")
        dtype = promote_types(dtype, target.dtype)
    elif shape and target.shape[:1] != shape[:1]:
        raise ValueError(f"target has shape {target.shape}; input has a batch of {shape[0]}")
    elif shape or target.shape != (1,):
        require_shape("target", target, shape)
    for weight in weights:
        require_floating("weight", weight.dtype)
        require_shape("weight", weight, x.shape[axis : axis + 1])
    return _Loss(shape if settings.reduction == "none" else (), dtype, settings)


def _plan(task: Task[_Loss]) -> Plan:
    (x, target, *_), settings = task.inputs, task.problem.settings
    plan = plan_steps(task, functools.partial(_steps, settings))
    if target.dtype.kind not in "iu":
        return plan
    return checked(task, plan, 1, x.shape[_class_axis(x)], settings.ignore_index)


_PLAIN = Operation("cross_entropy", _check, ("input", "target"))
_WEIGHTED = Operation("cross_entropy", _check, ("input", "target", "weight"))
registry.implement(_PLAIN, cpu=_plan, cuda=_plan)


def _bad_class(x: Any, target: Any, ignored: int) -> IndexError:
    classes, wide = x.shape[_class_axis(x)], xp.astype(target, np.int64)
    bad = outside(strided(xp.where(xp.equal(wide, ignored), 0, wide)), 0, classes)
    return IndexError(f"target holds {bad}; the classes are 0 to {classes - 1}")


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """`-log_softmax(input)` along the class axis, at `target`: classes, or their probabilities.

    A class that is out of range raises IndexError, and finding that out waits for the GPU. In a
    captured graph nothing waits, and its loss is NaN.

    >>> cross_entropy(np.log([[0.5, 0.5], [0.75, 0.25]]), np.array([0, 1]), reduction="none")
    array([0.69314718, 1.38629436])
    """
    if size_average is not None or reduce is not None:
        averaged = "mean" if size_average or size_average is None else "sum"
        reduction = averaged if reduce or reduce is None else "none"
    settings = _Settings(operator.index(ignore_index), reduction, float(label_smoothing))
    try:
        if weight is None:
            return call(_PLAIN, (settings,), input, None, target)
        return call(_WEIGHTED, (settings,), input, None, target, weight)
    except BadIndexError:
        raise _bad_class(strided(input), strided(target), settings.ignore_index) from None
