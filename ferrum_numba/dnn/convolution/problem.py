"""Checking a convolution. The exceptions have PyTorch's types."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrum_numba.blas.finishing import Finish
from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.memory_format import axis_order_of
from ferrum_numba.dnn.operands import require_shape
from ferrum_numba.dnn.sizes import Sizes, check_planes, for_each_axis

if TYPE_CHECKING:
    from ferrum_numba.jit.tracing.traces import Traces

FLOATS = ("float16", "bfloat16", "float32", "float64")


class Settings(NamedTuple):
    """As the caller gave them. Only a transposed convolution has an `output_padding`."""

    rank: int
    stride: Sizes
    padding: Sizes | str
    dilation: Sizes
    groups: int
    output_padding: Sizes | None = None
    activation: Traces | None = None


@dataclass(frozen=True)
class Convolution:
    """`names` are the inputs'. `padding` is what comes before each axis of the image."""

    shape: tuple[int, ...]
    dtype: DType
    names: tuple[str, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    is_transposed: bool
    finish: Finish
    axis_order: tuple[int, ...] | None
    batch_axes: tuple[int, ...] = ()


def _for_each_axis(name: str, given: Sizes, rank: int, least: int) -> tuple[int, ...]:
    sizes = for_each_axis(name, given, rank)
    if min(sizes) < least:
        raise RuntimeError(f"{name} is {given}; it must be at least {least}")
    return sizes


def _total_padding(settings: Settings, stride: tuple[int, ...], spans: list[int]) -> list[int]:
    padding = settings.padding
    if not isinstance(padding, str):
        return [2 * each for each in _for_each_axis("padding", padding, settings.rank, 0)]
    if padding not in ("same", "valid"):
        raise RuntimeError(f"padding is {padding!r}; it must be 'same', 'valid' or integers")
    if padding == "same" and max(stride) > 1:
        raise RuntimeError(f"padding='same' needs a stride of 1, but stride is {settings.stride}")
    return [span - 1 if padding == "same" else 0 for span in spans]


def _out_channels(x: Layout, weight: Layout, settings: Settings) -> int:
    rank, groups = settings.rank, settings.groups
    check_planes(x, rank, least_channels=0)
    if weight.ndim != rank + 2 or not weight.size:
        raise RuntimeError(f"weight has shape {weight.shape}; it must have {rank + 2} axes, none 0")
    if groups < 1 or weight.shape[0] % groups:
        raise RuntimeError(
            f"groups is {groups}; it must be positive and divide weight's first axis, "
            f"{weight.shape[0]}"
        )
    channels = weight.shape[1] * groups, weight.shape[0]
    taken, made = channels if settings.output_padding is None else channels[::-1]
    if x.shape[-rank - 1] != taken:
        raise RuntimeError(
            f"input has shape {x.shape}; with a weight of shape {weight.shape} and "
            f"groups={groups} it must have {taken} channels"
        )
    return made


def check_float(name: str, x: Layout) -> None:
    if x.dtype.name not in FLOATS:
        raise TypeError(f"{name} has dtype {x.dtype}; it must be one of {', '.join(FLOATS)}")


def check_convolution(operands: dict[str, Layout], settings: Settings) -> Convolution:
    """`operands` may also have a "bias", a "residual", and a "scale" and a "shift" for channels."""
    x, weight, rank = operands["input"], operands["weight"], settings.rank
    check_float("input", x)
    for name in ("weight", "bias", "residual"):
        if (dtype := operands.get(name, x).dtype) != x.dtype:
            raise RuntimeError(f"{name} has dtype {dtype}; it must have the input's, {x.dtype}")
    channels = _out_channels(x, weight, settings)
    stride = _for_each_axis("stride", settings.stride, rank, 1)
    dilation = _for_each_axis("dilation", settings.dilation, rank, 1)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], dilation, strict=True)]
    padding = _total_padding(settings, stride, spans)
    axes = list(zip(x.shape[-rank:], spans, stride, padding, strict=True))
    if settings.output_padding is None:
        sizes = [(size + padded - span) // step + 1 for size, span, step, padded in axes]
    else:
        extra = _for_each_axis("output_padding", settings.output_padding, rank, 0)
        if any(more >= max(steps) for more, *steps in zip(extra, stride, dilation, strict=True)):
            raise RuntimeError(
                f"output_padding is {settings.output_padding}; it must be less than the stride "
                f"{stride} or the dilation {dilation}"
            )
        sizes = [
            (size - 1) * step + span - padded + more
            for (size, span, step, padded), more in zip(axes, extra, strict=True)
        ]
    if min(sizes) < 1:
        raise RuntimeError(
            f"input has shape {x.shape}, which is too small for a kernel that spans "
            f"{tuple(spans)} with padding {settings.padding!r}"
        )
    shape = (*x.shape[: -rank - 1], channels, *sizes)
    if "bias" in operands:
        require_shape("bias", operands["bias"], (channels,))
    if "residual" in operands and (other := operands["residual"].shape) != shape:
        raise RuntimeError(f"residual has shape {other}; it must have the result's, {shape}")
    working, traces = computed_as(x.dtype), settings.activation
    graph = None if traces is None else traces.graph("f", working)
    if graph and (len(graph.results) > 1 or graph.result_kind == "c"):
        raise TypeError("activation must return one real number")
    return Convolution(
        shape, x.dtype, tuple(operands), stride, tuple(each // 2 for each in padding), dilation,
        settings.groups, settings.output_padding is not None, Finish(working, graph),
        axis_order_of(x) if x.ndim == rank + 2 else None,
    )  # fmt: skip


@functools.cache
def operation_of(names: tuple[str, ...]) -> Operation:
    def check(*arguments: Any) -> Convolution:
        return check_convolution(dict(zip(names, arguments[:-1], strict=True)), arguments[-1])

    return Operation("convolution", check, names)


PLAIN = operation_of(("input", "weight"))
WITH_BIAS = operation_of(("input", "weight", "bias"))

registry.implement(
    PLAIN,
    cpu="ferrum_numba.dnn.convolution.cpu.planner:plan",
    cuda="ferrum_numba.dnn.convolution.cuda.planner:plan",
)
