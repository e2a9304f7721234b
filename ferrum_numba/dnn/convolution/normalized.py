"""A convolution and batch normalization, which becomes a scale and a shift of each channel."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.dnn.convolution import problem
from ferrum_numba.dnn.operands import require_shape
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.elementwise.formulas import Replayed, trace_own
from ferrum_numba.tensor.elementwise.walk import Mapped, mapping

STATISTICS = ("running_mean", "running_var", "bn_weight", "bn_bias")
_FOLDED = (*STATISTICS, "bias", "eps")
_ABSENT = {"bn_weight": 1.0, "bn_bias": 0.0, "bias": 0.0}


def _scale_and_shift(mean: Any, variance: Any, gain: Any, offset: Any, bias: Any, eps: Any) -> Any:
    scale = gain / np.sqrt(variance + eps)
    return scale, (bias - mean) * scale + offset


def _check_fold(*arguments: Any) -> Mapped:
    dtype: DType = arguments[-1]
    graph = trace_own(_scale_and_shift, "f" * len(_FOLDED), dtype, {})
    return Mapped(arguments[0].shape, dtype, Replayed(graph, (dtype,) * len(_FOLDED)), (dtype,))


_FOLD = mapping(_check_fold, *_FOLDED)


def _check(operands: dict[str, Layout], settings: problem.Settings, eps: float) -> Composite:
    convolved = {name: x for name, x in operands.items() if name not in STATISTICS}
    checked = problem.check_convolution(convolved, settings)
    channels, working = checked.shape[-settings.rank - 1], checked.finish.dtype
    for name in STATISTICS:
        if name in operands:
            problem.check_float(name, operands[name])
            require_shape(name, operands[name], (channels,))

    def steps(*arrays: Placeholder) -> None:
        given, out = dict(zip(operands, arrays, strict=False)), arrays[-1]
        scale, shift = (out.temporary((channels,), working) for _ in range(2))
        mean, *others = ({**_ABSENT, **given, "eps": eps}[name] for name in _FOLDED)
        call(_FOLD, (working,), mean, (scale, shift), *others)
        terms = {"weight": given["weight"], "scale": scale, "shift": shift}
        terms |= {"residual": given["residual"]} if "residual" in given else {}
        operation = problem.operation_of(("input", *terms))
        call(operation, (settings,), given["input"], out, *terms.values())

    return Composite(checked.shape, checked.dtype, steps, axis_order=checked.axis_order)


@functools.cache
def operation_of(names: tuple[str, ...]) -> Operation:
    def check(*arguments: Any) -> Composite:
        return _check(dict(zip(names, arguments[:-2], strict=True)), *arguments[-2:])

    return composite(check, names, in_place=False)
