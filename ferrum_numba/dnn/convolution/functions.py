"""The public convolutions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.blas.finishing import ACTIVATIONS
from ferrum_numba.blas.general import settings_of
from ferrum_numba.core.dispatch import call
from ferrum_numba.dnn.convolution import normalized, problem
from ferrum_numba.dnn.convolution.problem import Settings
from ferrum_numba.dnn.sizes import Sizes, integer, whole


def _settings(
    rank: int, stride: Any, padding: Any, dilation: Any, groups: Any, output_padding: Any = None
) -> Settings:
    if output_padding is not None or type(padding) is not str:
        padding = whole("padding", padding)
    return Settings(
        rank, whole("stride", stride), padding, whole("dilation", dilation),
        integer("groups", groups), output_padding,
    )  # fmt: skip


def _convolve(x: Any, weight: Any, bias: Any, settings: Settings) -> Any:
    if bias is None:
        return call(problem.PLAIN, (settings,), x, None, weight)
    return call(problem.WITH_BIAS, (settings,), x, None, weight, bias)


def conv1d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Any:  # fmt: skip
    """`conv2d` for an input of shape (N, C, L) or (C, L).

    >>> conv1d(np.array([[1.0, 2.0, 4.0, 8.0]]), np.array([[[-1.0, 1.0]]]))
    array([[1., 2., 4.]])
    """
    return _convolve(input, weight, bias, _settings(1, stride, padding, dilation, groups))


def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Any:  # fmt: skip
    """Correlate images of shape (N, C, H, W) or (C, H, W) with filters, after padding with zeros.

    `weight` has shape (out channels, C / groups, height, width). `padding` may be "same" or
    "valid". Half precision is summed in float32, and float32 keeps its full precision on every
    device. A channels-last input gives a channels-last result.

    >>> conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3)), padding="same")
    array([[[[4., 6., 4.],
             [4., 6., 4.]]]])
    """
    return _convolve(input, weight, bias, _settings(2, stride, padding, dilation, groups))


def conv3d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Any:  # fmt: skip
    """`conv2d` for an input of shape (N, C, D, H, W) or (C, D, H, W)."""
    return _convolve(input, weight, bias, _settings(3, stride, padding, dilation, groups))


def conv_transpose1d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Any:  # fmt: skip
    """`conv_transpose2d` for an input of shape (N, C, L) or (C, L).

    >>> conv_transpose1d(np.array([[1.0, 10.0]]), np.array([[[1.0, 2.0, 3.0]]]), stride=2)
    array([[ 1.,  2., 13., 20., 30.]])
    """
    extra = whole("output_padding", output_padding)
    return _convolve(input, weight, bias, _settings(1, stride, padding, dilation, groups, extra))


def conv_transpose2d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Any:  # fmt: skip
    """The adjoint of `conv2d`: each pixel adds its multiple of the filters to the result.

    `weight` has shape (C, out channels / groups, height, width). `padding` is cut from both ends
    of each axis of the result, and `output_padding` is added to the far end.
    """
    extra = whole("output_padding", output_padding)
    return _convolve(input, weight, bias, _settings(2, stride, padding, dilation, groups, extra))


def conv_transpose3d(
    input: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Any:  # fmt: skip
    """`conv_transpose2d` for an input of shape (N, C, D, H, W) or (C, D, H, W)."""
    extra = whole("output_padding", output_padding)
    return _convolve(input, weight, bias, _settings(3, stride, padding, dilation, groups, extra))


def conv_bn_act(
    input: Any, weight: Any, running_mean: Any = None, running_var: Any = None,
    bn_weight: Any = None, bn_bias: Any = None, *, bias: Any = None, stride: Sizes = 1,
    padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1, eps: float = 1e-5,
    residual: Any = None, activation: str | Callable[[Any], Any] | None = None,
) -> Any:  # fmt: skip
    """`activation(batch_norm(conv(input, weight, bias)) + residual)`, written once.

    The weight's axes say whether the convolution has 1, 2 or 3 dimensions. Without running
    statistics nothing is normalized. `activation` is "relu", "gelu", "silu" or a function of one
    number. Half precision is rounded only at the end.

    >>> x, mean, var = np.array([[[1.0, 4.0]]]), np.array([4.0]), np.array([4.0])
    >>> conv_bn_act(x, np.full((1, 1, 1), 2.0), mean, var, eps=0, residual=x, activation="relu")
    array([[[0., 6.]]])
    """
    shape = weight.shape if hasattr(weight, "shape") else np.shape(weight)
    if not 3 <= len(shape) <= 5:
        raise RuntimeError(f"weight has shape {tuple(shape)}; it must have 3, 4 or 5 axes")
    settings = _settings(len(shape) - 2, stride, padding, dilation, groups)
    if activation is not None:
        if not (activation in ACTIVATIONS if isinstance(activation, str) else callable(activation)):
            raise ValueError(
                f"activation must be one of {list(ACTIVATIONS)} or a function, got {activation!r}"
            )
        settings = settings._replace(activation=settings_of(activation, "full", None).epilogue)
    given = {
        "weight": weight, "bias": bias, "residual": residual, "running_mean": running_mean,
        "running_var": running_var, "bn_weight": bn_weight, "bn_bias": bn_bias,
    }  # fmt: skip
    arrays = {name: array for name, array in given.items() if array is not None}
    names = ("input", *arrays)
    if running_mean is not None and running_var is not None:
        options = settings, float(eps)
        return call(normalized.operation_of(names), options, input, None, *arrays.values())
    if stray := [name for name in normalized.STATISTICS if name in arrays]:
        raise ValueError(f"{stray[0]} is given, which needs both running_mean and running_var")
    return call(problem.operation_of(names), (settings,), input, None, *arrays.values())
