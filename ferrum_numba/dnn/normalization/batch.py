"""Batch normalization, with running statistics or those of the batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.dnn.memory_format import axis_order_of
from ferrum_numba.dnn.normalization import stepwise
from ferrum_numba.dnn.normalization.functions import normalize, require_channels
from ferrum_numba.dnn.normalization.problem import Normalization, normalization
from ferrum_numba.dnn.normalization.statistics import shape_of_statistics, statistics
from ferrum_numba.dnn.operands import require_parameters
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.windows import finish_writing, new_like, strided, writable

__all__ = ["batch_norm"]


def _check(inputs: Mapping[str, Any], training: bool, eps: float) -> Normalization:
    x = inputs["input"]
    require_channels(x)
    if eps < 0 or (training and eps == 0):
        raise ValueError(
            f"eps is {eps}; it must {'be positive' if training else 'not be negative'}"
        )
    if training and 0 < x.size == x.shape[1]:
        raise ValueError(f"input has shape {x.shape}; training needs more than one value a channel")
    require_parameters(inputs, x.shape[1:2])
    axes, order = (0, *range(2, x.ndim)), axis_order_of(x)
    return Normalization(x.shape, x.dtype, "standardize", (*inputs,), axes, order, 1, eps=eps)


def _steps(problem: Normalization, *operands: Any) -> None:
    arrays = stepwise.in_space(problem, operands)
    found = arrays["running_mean"], arrays.get("offset", 0.0), arrays["running_var"]
    stepwise.rescale(problem, arrays, found)


@functools.cache
def _with_statistics(*names: str) -> Operation:
    return replace(normalization(_check, "input", *names), name="rescale")


_plan = functools.partial(stepwise.plan, steps=_steps)


def _plan_on_cpu(task: Task[Normalization]) -> Plan:
    from ferrum_numba.dnn.normalization import cpu_channels

    images = cpu_channels.Images.of(task)
    return cpu_channels.plan(task, images) if images else _plan(task)


registry.implement(_with_statistics(), cpu=_plan_on_cpu, cuda=_plan)


def _rescale(x: Any, eps: float, **operands: Any) -> Any:
    given = {name: operand for name, operand in operands.items() if operand is not None}
    return call(_with_statistics(*given), (False, eps), x, None, *given.values())


@dataclass(frozen=True)
class _Update(Formula):
    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        held = {name: x.astype(terms["mean"].dtype) for name, x in terms.items()}
        fresh = {"running_mean": held["mean"], "running_var": held["variance"] * held["unbias"]}
        momentum = held["momentum"]
        return [momentum * x + (1 - momentum) * held[name] for name, x in fresh.items()]


def _train(
    x: Any, running: dict[str, Any], parameters: dict[str, Any], momentum: float, eps: float
) -> Any:
    source, running = strided(x), {name: writable(each, name) for name, each in running.items()}
    others = {name: strided(each) for name, each in parameters.items() if each is not None}
    problem = _check({"input": source, **running, **others}, True, eps)
    rule, axes, channels = problem.rule, problem.axes, source.shape[1]
    held = new_like(source, shape_of_statistics(source.shape, rule, axes), problem.working)
    found = statistics(source, rule, axes, source.dtype, held)
    mean, offset, variance = (each._view((channels,), each.strides[1:2]) for each in found)
    result = _rescale(x, eps, running_mean=mean, offset=offset, running_var=variance, **parameters)
    if source.size:
        terms = {"mean": mean, "variance": variance, "momentum": momentum}
        unbias = source.size / (source.size - channels)
        apply(_Update(), {**terms, **running, "unbias": unbias}, *running.values())
        for each in running.values():
            finish_writing(each)
    return result


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, for each channel along axis 1.

    In `training` the statistics are the batch's, and any running ones move towards them in place,
    by `momentum`. The running variance takes the unbiased estimate.

    >>> mean, variance = np.zeros(1), np.ones(1)
    >>> batch_norm(np.array([[1.0], [5.0]]), mean, variance, training=True).round(3)
    array([[-1.],
           [ 1.]])
    >>> mean, variance
    (array([0.3]), array([1.7]))
    """
    running = {"running_mean": running_mean, "running_var": running_var}
    if running_mean is None or running_var is None:
        if not training:
            raise RuntimeError("running_mean and running_var are needed unless training is True")
        if running_mean is not running_var:
            raise ValueError("running_mean and running_var must both be arrays, or both be None")
        return normalize(_check, (True, float(eps)), input, weight, bias)
    parameters = {"weight": weight, "bias": bias}
    if training:
        return _train(input, running, parameters, float(momentum), float(eps))
    return _rescale(input, float(eps), **running, **parameters)
