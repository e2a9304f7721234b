"""Softmax, and the norms whose statistics come from the input alone."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.dispatch import Options, call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.memory_format import axis_order_of
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization, normalization
from ferrum_numba.dnn.operands import require_floating, require_parameters, require_shape
from ferrum_numba.dnn.sizes import integer

__all__ = ["group_norm", "layer_norm", "log_softmax", "rms_norm", "softmax"]

Inputs = Mapping[str, Layout]


def _check_softmax(
    inputs: Inputs, rule: str, dim: int | None, dtype: DType | None
) -> Normalization:
    x = inputs["input"]
    if dtype is None or x.dtype.kind not in "biu":
        require_floating("input", x.dtype)
    dtype = x.dtype if dtype is None else dtype
    require_floating("the result", dtype)
    count = max(x.ndim, 1)
    dim = int(x.ndim not in (0, 1, 3)) if dim is None else dim
    if not -count <= dim < count:
        raise IndexError(f"dim is {dim}; for shape {x.shape} it must be {-count} to {count - 1}")
    axes = (dim % count,) if x.ndim else ()
    return Normalization(x.shape, dtype, rule, ("input",), axes, axis_order_of(x))


_SOFTMAX = normalization(_check_softmax, "input")


def _softmax(rule: str, x: Any, dim: int | None, dtype: DTypeLike | None) -> Any:
    if type(dim) is not int and dim is not None:
        dim = integer("dim", dim)
    return call(_SOFTMAX, (rule, dim, None if dtype is None else as_dtype(dtype)), x)


def softmax(
    input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None
) -> Any:
    """`exp(x) / sum(exp(x))` along `dim`, after converting the input to any `dtype`.

    >>> softmax(np.array([0.0, np.log(3), -np.inf]), dim=-1)
    array([0.25, 0.75, 0.  ])
    """
    return _softmax("softmax", input, dim, dtype)


def log_softmax(
    input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None
) -> Any:
    """The logarithm of `softmax`, which stays finite where that would round to zero."""
    return _softmax("log_softmax", input, dim, dtype)


def _check_trailing(
    inputs: Inputs, rule: str, shape: tuple[int, ...], eps: float | None
) -> Normalization:
    x, residual = inputs["input"], inputs.get("residual")
    first = x.ndim - len(shape)
    if not shape or first < 0 or x.shape[first:] != shape:
        raise RuntimeError(
            f"normalized_shape is {shape}; it must be the last sizes of input's shape, {x.shape}"
        )
    require_parameters(inputs, shape)
    if residual is not None:
        require_shape("residual", residual, x.shape)
        if residual.dtype != x.dtype:
            raise RuntimeError(f"residual has dtype {residual.dtype}; it must be {x.dtype}")
    eps = float(np.finfo(computed_as(x.dtype)).eps) if eps is None else eps
    axes = tuple(range(first, x.ndim))
    return Normalization(x.shape, x.dtype, rule, (*inputs,), axes, axis_order_of(x), first, eps=eps)


def _sizes(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"normalized_shape must be a tuple of integers, got {shape!r}") from None


def those_given(residual: Any, weight: Any, bias: Any) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Their names, and the arrays."""
    names: tuple[str, ...]
    arrays: tuple[Any, ...]
    if weight is None:
        names, arrays = ((), ()) if bias is None else (("bias",), (bias,))
    else:
        names, arrays = (("weight",), (weight,)) if bias is None else (PARAMETERS, (weight, bias))
    return (names, arrays) if residual is None else (("residual", *names), (residual, *arrays))


def normalize(
    check: Any, options: Options, x: Any, weight: Any, bias: Any, residual: Any = None
) -> Any:
    names, others = those_given(residual, weight, bias)
    return call(normalization(check, "input", *names), options, x, None, *others)


def layer_norm(
    input: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    residual: Any = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes.

    With a `residual`, x is `input + residual`, and the result is the pair of its norm and itself.

    >>> layer_norm(np.array([[1.0, 3.0], [5.0, 1.0]]), (2,), eps=0.0)
    array([[-1.,  1.],
           [ 1., -1.]])
    """
    options = "standardize", _sizes(normalized_shape), float(eps)
    return normalize(_check_trailing, options, input, weight, bias, residual)


def rms_norm(
    input: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    eps: float | None = None,
    *,
    residual: Any = None,
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axes.

    `eps` defaults to the epsilon of float32, or of float64. With a `residual`, x is
    `input + residual`, and the result is the pair of its norm and itself.

    >>> rms_norm(np.array([1.0, -3.0]), (2,), eps=0.0, residual=np.ones(2))
    (array([ 1., -1.]), array([ 2., -2.]))
    """
    options = "root mean square", _sizes(normalized_shape), None if eps is None else float(eps)
    return normalize(_check_trailing, options, input, weight, None, residual)


def require_channels(x: Any) -> None:
    if x.ndim < 2:
        raise RuntimeError(f"input has shape {x.shape}; it must have a batch and a channel axis")


def _check_groups(inputs: Inputs, groups: int, eps: float) -> Normalization:
    x = inputs["input"]
    require_channels(x)
    if groups < 1 or x.shape[1] % groups:
        raise RuntimeError(f"num_groups is {groups}; it must divide the {x.shape[1]} channels")
    if math.prod(x.shape) == groups and x.shape[0] == 1:
        raise ValueError(f"input has shape {x.shape}; a group needs more than one value")
    require_parameters(inputs, x.shape[1:2])
    axes, order = tuple(range(2, x.ndim + 1)), axis_order_of(x)
    return Normalization(x.shape, x.dtype, "standardize", (*inputs,), axes, order, 1, groups, eps)


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """`layer_norm` of each group of channels in each sample, with a weight and bias a channel."""
    options = integer("num_groups", num_groups), float(eps)
    return normalize(_check_groups, options, input, weight, bias)
