"""The linear layer on a quantized weight."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.blas.general import gemm
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of, merge_dimensions
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.dnn.operands import require_floating, require_shape
from ferrum_numba.dnn.quantization import steps
from ferrum_numba.dnn.quantization.formats import Format, format_named
from ferrum_numba.dnn.quantization.stored import Quantized, block_of, check_parts, parts_of
from ferrum_numba.tensor import composite


@dataclass(frozen=True)
class Layer:
    """The inputs are the rows, the weight's parts, and then any bias."""

    shape: tuple[int, ...]
    dtype: DType
    format: Format
    has_bias: bool
    batch_axes: tuple[int, ...]


class Sizes(NamedTuple):
    """(m, k) by (n, k). The pitches are in bytes, and a scale serves `height` x `group` weights."""

    m: Any
    n: Any
    k: Any
    x_pitch: Any
    data_pitch: Any
    scale_pitch: Any
    bias_step: Any
    height: Any
    group: Any


def sizes_of(task: Task[Layer]) -> Sizes | None:
    """If the rows of every operand are dense and evenly spaced, as the direct kernels need."""
    (x, data, scale, *_), layer = task.inputs, task.problem
    n, k = data.shape[0], x.shape[-1]
    rows = merge_dimensions(map(Dimension, x.shape[-2::-1], zip(x.strides[-2::-1])))
    is_dense = [
        a.shape[-1:] in ((), (1,)) or a.strides[-1] == a.dtype.itemsize for a in (x, data, scale)
    ]
    is_aligned = [alignment_of(a.alignment, *a.strides) >= a.dtype.itemsize for a in task.inputs]
    if len(rows) > 1 or not k or x.dtype.itemsize > 4 or not all(is_dense + is_aligned):
        return None
    return Sizes(
        math.prod(x.shape[:-1]), n, k, rows[0].strides[0] if rows else 0, data.strides[0],
        scale.strides[0] if scale.ndim else 0, task.inputs[-1].strides[0] if layer.has_bias else 0,
        *block_of((n, k), scale.shape, layer.format),
    )  # fmt: skip


def through_gemm(task: Task[Layer]) -> Plan:
    """The weight is dequantized into scratch, in the input's dtype."""
    layer = task.problem

    def work(x: composite.Placeholder, *arrays: composite.Placeholder) -> None:
        *parts, out = arrays
        bias = parts.pop() if layer.has_bias else None
        weight = x.temporary((out.shape[-1], x.shape[-1]), x.dtype)
        if weight.size:
            steps.decode(layer.format, weight, *parts)
        gemm(x, weight._view(weight.shape[::-1], weight.strides[::-1]), bias=bias, out=out)

    return composite.plan_steps(task, work)


@functools.cache
def _operation(parts: int, has_bias: bool) -> Operation:
    def check(x: Layout, data: Layout, scale: Layout, *rest: Any) -> Layer:
        require_floating("input", x.dtype)
        name = rest[-1]
        shape = check_parts(name, data, scale, rest[0] if parts > 2 else None)
        if not x.ndim or len(shape) != 2 or x.shape[-1] != shape[1]:
            raise RuntimeError(
                f"input has shape {x.shape} and weight has shape {shape}; "
                "they must be (..., in_features) and (out_features, in_features)"
            )
        if has_bias:
            require_shape("bias", bias := rest[-2], shape[:1])
            if bias.dtype != x.dtype:
                raise RuntimeError(f"bias has dtype {bias.dtype}; it must be input's, {x.dtype}")
        batch = tuple(range(x.ndim - 1))
        return Layer((*x.shape[:-1], shape[0]), x.dtype, format_named(name), has_bias, batch)

    names = "input", *(f"weight.{part}" for part in Quantized._fields[1 : parts + 1])
    return Operation("quantized_linear", check, (*names, *["bias"] * has_bias))


registry.implement(
    _operation(2, False), cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda.planner:plan"
)


def quantized_linear(input: Any, weight: Quantized, bias: Any = None) -> Any:
    """`linear(input, dequantize(weight), bias)` in the dtype of `input`, summed in float32.

    For a few rows the weight is read once as it is stored, and never written out.

    >>> weight = fn.dnn.quantize(np.array([[7.0, 1.0], [0.0, -14.0]]), "int4", axis=0)
    >>> quantized_linear(np.array([1.0, 2.0]), weight)
    array([  9., -28.])
    """
    parts = parts_of("weight", weight)
    operands = parts if bias is None else (*parts, bias)
    return call(_operation(len(parts), bias is not None), (weight.format,), input, None, *operands)
