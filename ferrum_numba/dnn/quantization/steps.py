"""Quantizing and dequantizing as steps of the elementwise and reduction engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.blas.measures import Measure
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout, alignment_of
from ferrum_numba.core.plans import Operation
from ferrum_numba.dnn.quantization.formats import E4M3, Format, as_read
from ferrum_numba.dnn.quantization.stored import Shape
from ferrum_numba.dnn.steps import Formula, apply
from ferrum_numba.jit import memory
from ferrum_numba.jit.values import Value, select
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.reductions.problem import REDUCE, Reduction

_FLOAT32 = np.dtype(np.float32)
_SIDES = "even", "odd"

Terms = Mapping[str, Value]


def _ratio(x: Value, scale: Value) -> Value:
    return select(scale == 0, 0.0, x / scale)


def _whole_scale(format: Format, terms: Terms) -> Value:
    scale = format.decode_scale(terms["scale"])
    return scale * terms["tensor_scale"] if format.has_tensor_scale else scale


@dataclass(frozen=True)
class _Divide(Formula):
    divisor: float

    def of(self, terms: Terms) -> Sequence[Value]:
        return [terms["x"].astype(_FLOAT32) / self.divisor]


@dataclass(frozen=True)
class _Scale(Formula):
    format: Format

    def of(self, terms: Terms) -> Sequence[Value]:
        wanted = terms["largest"] / self.format.element.largest
        if self.format.has_tensor_scale:
            wanted = _ratio(wanted, terms["tensor_scale"])
        return [self.format.encode_scale(wanted, terms["largest"])]


@dataclass(frozen=True)
class _Encode(Formula):
    """`pair` holds two elements of `dtype` side by side."""

    format: Format
    dtype: DType
    cost = 40

    def of(self, terms: Terms) -> Sequence[Value]:
        numbers = [terms[side] for side in _SIDES if side in terms]
        if "pair" in terms:
            size = self.dtype.itemsize
            halves = [(terms["pair"] >> shift).astype(f"u{size}") for shift in (0, 8 * size)]
            stored = memory.stored_as(self.dtype)
            numbers = [memory.decode(half.view(stored), self.dtype) for half in halves]
        scale, element = _whole_scale(self.format, terms), self.format.element
        low, *high = (element.encode(_ratio(x.astype(_FLOAT32), scale)) for x in numbers)
        return [low | high[0] << 4 if high else low]


@dataclass(frozen=True)
class _Decode(Formula):
    format: Format
    pair_of: DType | None
    cost = 20

    def of(self, terms: Terms) -> Sequence[Value]:
        byte, scale = terms["data"].astype(np.int32), _whole_scale(self.format, terms)
        element = self.format.element
        numbers = [element.decode(byte >> shift) * scale for shift in range(0, 8, element.bits)]
        if self.pair_of is None:
            return numbers
        size = self.pair_of.itemsize
        halves = (memory.encode(x, self.pair_of).view(f"u{size}") for x in numbers)
        low, high = (half.astype(f"u{2 * size}") for half in halves)
        return [low | high << 8 * size]


def _check_largest(x: Layout, axes: tuple[int, ...]) -> Reduction:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    recipe = Measure("amax", x.dtype, _FLOAT32, _FLOAT32)
    return Reduction(shape, _FLOAT32, recipe, axes, True, 1, ())


_LARGEST = Operation(REDUCE.name, _check_largest)


def _in_blocks(x: Placeholder, counts: Shape) -> Placeholder:
    """Each axis becomes two: the blocks, and the places within one. Bytes become uint8."""
    if not x.ndim:
        return x
    shape, strides = [], []
    for size, stride, count in zip(x.shape, x.strides, counts or [1] * x.ndim, strict=True):
        shape += [count, size // count]
        strides += [stride * (size // count), stride]
    return x._view(tuple(shape), tuple(strides), 0, as_read(x.dtype))


def _by_byte(x: Placeholder, format: Format) -> dict[str, Placeholder]:
    """The elements that go with each stored byte. A pair that can be is moved as one number."""
    if format.per_byte == 1:
        return {"even": x}
    *outer, step = x.strides
    shape, strides = (*x.shape[:-1], x.shape[-1] // 2), (*outer, 2 * step)
    if step == x.itemsize <= 4 and alignment_of(x._layout.alignment, *strides) >= 2 * step:
        return {"pair": x._view(shape, strides, 0, np.dtype(f"u{2 * step}"))}
    return {side: x._view(shape, strides, i * step) for i, side in enumerate(_SIDES)}


def _scales(scale: Placeholder, tensor_scale: Sequence[Placeholder]) -> dict[str, Any]:
    return dict(
        zip(
            ("scale", "tensor_scale"), (_in_blocks(scale, scale.shape), *tensor_scale), strict=False
        )
    )


def find_scales(
    format: Format, x: Placeholder, scale: Placeholder, *tensor_scale: Placeholder
) -> None:
    scales = _scales(scale, tensor_scale)
    target = scales.pop("scale")
    largest, axes = x.temporary(target.shape, _FLOAT32), range(2 * x.ndim)
    call(_LARGEST, (tuple(axes[1::2]),), _in_blocks(x, scale.shape), largest)
    for whole in tensor_scale:
        call(_LARGEST, (tuple(axes),), largest, whole._view((1,) * len(axes), (0,) * len(axes)))
        apply(_Divide(E4M3.largest * format.element.largest), {"x": whole}, whole)
    apply(_Scale(format), {"largest": largest, **scales}, target)


def set_scale(source: Any, scale: Placeholder) -> None:
    apply(_Divide(1), {"x": source}, scale)


def encode(
    format: Format,
    x: Placeholder,
    data: Placeholder,
    scale: Placeholder,
    *tensor_scale: Placeholder,
) -> None:
    terms = _by_byte(_in_blocks(x, scale.shape), format) | _scales(scale, tensor_scale)
    apply(_Encode(format, x.dtype), terms, _in_blocks(data, scale.shape))


def decode(
    format: Format,
    out: Placeholder,
    data: Placeholder,
    scale: Placeholder,
    *tensor_scale: Placeholder,
) -> None:
    targets = _by_byte(_in_blocks(out, scale.shape), format)
    terms = {"data": _in_blocks(data, scale.shape)} | _scales(scale, tensor_scale)
    apply(_Decode(format, out.dtype if "pair" in targets else None), terms, *targets.values())
