"""Batch normalization, with running statistics or those of the batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.dnn.memory_format import axis_order_of, new_in_format_of
from ferrum_numba.dnn.normalization import stepwise
from ferrum_numba.dnn.normalization.functions import normalize, require_channels, those_given
from ferrum_numba.dnn.normalization.problem import RUNNING, Normalization, normalization
from ferrum_numba.dnn.normalization.rules import moved_towards
from ferrum_numba.dnn.normalization.statistics import temporary_statistics
from ferrum_numba.dnn.operands import require_parameters
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.windows import finish_writing, native, strided, writable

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


@dataclass(frozen=True)
class _Update(Formula):
    def of(self, terms: Mapping[str, Value]) -> Sequence[Value]:
        return moved_towards(terms)


def _training_steps(problem: Normalization, x: Any, *others: Any) -> None:
    *parameters, momentum, result, running_mean, running_var = others
    found = temporary_statistics(x, problem.rule, problem.axes, x.dtype)
    mean, offset, variance = (each._view(x.shape[1:2], each.strides[1:2]) for each in found)
    operation = _with_statistics(*RUNNING, "offset", *problem.names[1:-1])
    call(operation, (False, problem.eps), x, result, mean, variance, offset, *parameters)
    if x.size:
        terms = {"mean": mean, "variance": variance, "share": x.shape[1] / x.size}
        terms |= {"momentum": momentum, "running_mean": running_mean, "running_var": running_var}
        apply(_Update(), terms, running_mean, running_var)


@functools.cache
def _training(*names: str) -> Operation:
    """Its outs are the result and the running statistics, whose shapes and dtypes are an option."""

    def check(*arguments: Any) -> Normalization:
        *inputs, _, described, eps = arguments
        problem = _check(dict(zip(("input", *names), inputs, strict=True)), True, eps)
        running = tuple(Layout.contiguous(*each) for each in described)
        require_parameters(dict(zip(RUNNING, running, strict=True)), problem.shape[1:2])
        return replace(problem, names=(*problem.names, "momentum"), running=running)

    inputs = "input", *names, "momentum"
    return Operation("train_batch_norm", check, inputs, scalars=True, updates=True)


_plan_training = functools.partial(stepwise.plan, steps=_training_steps)


def _plan_training_on_gpu(task: Task[Normalization]) -> Plan:
    from ferrum_numba.dnn.normalization import cuda

    return (cuda.plan_in_registers(task) if task.result.size else None) or _plan_training(task)


registry.implement(_training(), cpu=_plan_training, cuda=_plan_training_on_gpu)


def _train(operation: Operation, x: Any, running: Sequence[Any], eps: float, *others: Any) -> Any:
    mean, variance = map(writable, running, RUNNING)
    described = (mean.shape, mean.dtype), (variance.shape, variance.dtype)
    result = new_in_format_of(source := strided(x))
    call(operation, (described, eps), source, (result, mean, variance), *others)
    finish_writing(mean)
    finish_writing(variance)
    return native(result)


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
    if running_mean is None or running_var is None:
        if not training:
            raise RuntimeError("running_mean and running_var are needed unless training is True")
        if running_mean is not running_var:
            raise ValueError("running_mean and running_var must both be arrays, or both be None")
        return normalize(_check, (True, float(eps)), input, weight, bias)
    names, parameters = those_given(None, weight, bias)
    running = running_mean, running_var
    if training:
        return _train(_training(*names), input, running, float(eps), *parameters, float(momentum))
    operation = _with_statistics(*RUNNING, *names)
    return call(operation, (False, float(eps)), input, None, *running, *parameters)
