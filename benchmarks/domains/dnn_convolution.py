"""Convolutions against PyTorch, which calls cuDNN (without TF32) or oneDNN."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ferrum_numba as fn
from benchmarks.rows import ArrayKind, Call, Form, Group, Input, Row

TARGETS = Group("gpu/dnn-convolution", "Convolutions on the GPU")
RESNET = Group(
    "gpu/dnn-convolution-resnet50", "ResNet-50's layers in float16, channels-last", mean_must=0.85
)
NEIGHBOURS = Group("gpu/dnn-convolution-neighbours", "Other convolutions, with no target")
ON_CPU = Group("cpu/dnn-convolution", "Convolutions on the CPU", mean_must=0.7)


class Layer(NamedTuple):
    """Square, and padded to keep its size at a stride of 1."""

    channels: int
    side: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1
    function: str = "conv2d"

    @property
    def name(self) -> str:
        notes = f"-stride-{self.stride}" * (self.stride > 1)
        notes += f"-groups-{self.groups}" * (self.groups > 1)
        kind = "transposed-" * (self.function != "conv2d")
        return f"{kind}{self.channels}x{self.side}-to-{self.filters}-{self.taps}x{self.taps}{notes}"

    @property
    def weight_shape(self) -> tuple[int, ...]:
        first, second = (self.filters, self.channels)[:: 1 if self.function == "conv2d" else -1]
        return first, second // self.groups, self.taps, self.taps

    def __call__(self, namespace: Any, x: Any, weight: Any) -> Any:
        options = {"stride": self.stride, "padding": (self.taps - 1) // 2, "groups": self.groups}
        return getattr(namespace, self.function)(x, weight, **options)


_USUAL, _STEM = Layer(128, 56, 128, 3), Layer(3, 224, 64, 7, 2)
_DEPTHWISE = Layer(128, 56, 128, 7, groups=128)


def _resnet50() -> Iterator[Layer]:
    """Each distinct layer once."""
    yield from (_STEM, Layer(64, 56, 64, 1))
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        yield from (Layer(width, side, width, 3), Layer(width, side, 4 * width, 1))
        yield Layer(4 * width, side, width, 1)
        if width > 64:
            yield from (Layer(2 * width, 2 * side, width, 1), Layer(width, 2 * side, width, 3, 2))
            yield Layer(2 * width, 2 * side, 4 * width, 1, 2)


def _theirs(layer: Layer, x: Any, weight: Any) -> Any:
    torch = importlib.import_module("torch")
    result = layer(torch.nn.functional, torch.as_tensor(x), torch.as_tensor(weight))
    return result if isinstance(x, torch.Tensor) else result.numpy()


def _row(group: Group, layer: Layer, dtype: str, channels_last: bool, batch: int = 64) -> Row:
    on_cpu = group is ON_CPU
    arrays: ArrayKind = "numpy" if on_cpu else "torch"
    shapes = [(batch, layer.channels, layer.side, layer.side), layer.weight_shape]
    if channels_last:
        shapes = [(n, height, width, c) for n, c, height, width in shapes]

    def as_nchw(*inputs: Any) -> list[Any]:
        return [x.swapaxes(1, 3).swapaxes(2, 3) if channels_last else x for x in inputs]

    def theirs(*inputs: Any) -> Call:
        torch = importlib.import_module("torch")
        torch.backends.cudnn.allow_tf32 = False
        return partial(_theirs, layer, *as_nchw(*inputs))

    return Row(
        group, f"{batch}x{layer.name}-{dtype}-{'nhwc' if channels_last else 'nchw'}",
        "cpu" if on_cpu else "cuda", tuple(Input(shape, dtype) for shape in shapes),
        Form(arrays, lambda *inputs: partial(layer, fn.dnn, *as_nchw(*inputs))),
        lambda *inputs: _theirs(layer, *as_nchw(*inputs)), {"torch": Form(arrays, theirs)},
        clock="wall" if on_cpu else "events", streams_memory=False, checked_on_host=on_cpu,
    )  # fmt: skip


def rows() -> Iterator[Row]:
    for layer, dtype, channels_last, must in (
        (_USUAL, "float32", False, 1.6), (_USUAL, "float32", True, 1.6),
        (_USUAL, "float16", True, 0.85), (_DEPTHWISE, "float16", True, 1.3),
    ):  # fmt: skip
        yield replace(_row(TARGETS, layer, dtype, channels_last), must=must)
    yield from (replace(_row(RESNET, x, "float16", True), clock="graph") for x in _resnet50())
    small, grouped = _DEPTHWISE._replace(taps=3), _USUAL._replace(groups=32)
    doubling = Layer(128, 28, 64, 4, 2, function="conv_transpose2d")
    for layer in (_STEM, Layer(512, 7, 512, 3), small, grouped, doubling):
        yield _row(NEIGHBOURS, layer, "float32", False)
    for layer in (small, grouped, doubling, Layer(96, 55, 160, 3)):
        yield _row(NEIGHBOURS, layer, "float16", True)
    yield from (_row(NEIGHBOURS, layer, "float16", False) for layer in (_USUAL, _DEPTHWISE))
    deep = Layer(256, 14, 256, 3), Layer(512, 7, 512, 3), Layer(256, 56, 64, 1)
    for layer in (_USUAL, _STEM, *deep, small, _DEPTHWISE, grouped, doubling):
        yield from (_row(ON_CPU, layer, "float32", last, batch=4) for last in (False, True))
