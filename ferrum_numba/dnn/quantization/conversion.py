"""`quantize` and `dequantize`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype, dtype_named
from ferrum_numba.core.layout import Layout
from ferrum_numba.dnn.operands import require_floating
from ferrum_numba.dnn.quantization import steps
from ferrum_numba.dnn.quantization.formats import Format, format_named
from ferrum_numba.dnn.quantization.stored import Quantized, Shape, block_of, check_parts, parts_of
from ferrum_numba.tensor.composite import Composite, Placeholder, composite


def _counts(shape: Shape, format: Format, axis: int | None, group: int | None) -> Shape:
    """Of blocks, along each axis."""
    if format.group and (axis is not None or group not in (None, format.group)):
        raise ValueError(f"this format has groups of {format.group}; leave out axis and group_size")
    group = format.group or group
    if group is None:
        kept = None if axis is None else normalize_axis_index(axis, len(shape))
        return tuple(size if at == kept else min(size, 1) for at, size in enumerate(shape))
    if axis is not None:
        raise ValueError(
            "pass axis for a scale per channel or group_size for one per group, not both"
        )
    if group < 1 or shape[-1] % group:
        raise ValueError(
            f"group_size is {group}; it must divide the last axis of input, {shape[-1]}"
        )
    return (*shape[:-1], shape[-1] // group)


def _problem(x: Layout, format: Format, counts: Shape, work: Any) -> Composite:
    block_of(x.shape, counts, format)
    scales = [Layout.contiguous(counts, dtype_named(format.scale))]
    scales += [Layout.contiguous((), np.dtype(np.float32))] * format.has_tensor_scale
    shape = *x.shape[:-1], x.shape[-1] // format.per_byte
    return Composite(shape, dtype_named(format.data), work, (), tuple(scales))


def _check_input(x: Layout) -> None:
    require_floating("input", x.dtype)
    if not x.ndim:
        raise ValueError("input has no axes; it needs at least one")


def _check_finding(x: Layout, name: str, axis: int | None, group: int | None) -> Composite:
    format = format_named(name)
    _check_input(x)

    def work(x: Placeholder, data: Placeholder, *scales: Placeholder) -> None:
        if not x.size:  # so the only result with an element is a tensor scale
            return steps.set_scale(0.0, scales[-1])
        steps.find_scales(format, x, *scales)
        steps.encode(format, x, data, *scales)

    return _problem(x, format, _counts(x.shape, format, axis, group), work)


def _check_given(x: Layout, given: Layout, name: str) -> Composite:
    format = format_named(name)
    _check_input(x)
    if format.group:
        raise ValueError(f"{name} finds its own scales; leave out scale")
    if given.dtype.kind not in "iu":
        require_floating("scale", given.dtype)

    def work(x: Placeholder, source: Placeholder, data: Placeholder, scale: Placeholder) -> None:
        steps.set_scale(source, scale)
        if x.size:
            steps.encode(format, x, data, scale)

    return _problem(x, format, given.shape, work)


def _check_dequantize(*arguments: Any) -> Composite:
    data, scale, *tensor_scale, name, dtype = arguments
    shape = check_parts(name, data, scale, next(iter(tensor_scale), None))
    require_floating("the result", dtype)

    def work(*arrays: Placeholder) -> None:
        steps.decode(format_named(name), arrays[-1], *arrays[:-1])

    return Composite(shape, dtype, work)


_FINDING = composite(_check_finding, ("input",), in_place=False)
_GIVEN = composite(_check_given, ("input", "scale"), in_place=False)
_DEQUANTIZE = {n: composite(_check_dequantize, Quantized._fields[1 : n + 1], False) for n in (2, 3)}


def quantize(
    input: Any,
    format: str,
    *,
    axis: int | None = None,
    group_size: int | None = None,
    scale: Any = None,
) -> Quantized:
    """`input / scale` in float32, rounded to nearest even and saturated, with its scales.

    `format` is "int8", "int4", "float8_e4m3fn", "float8_e5m2", "mxfp4" or "nvfp4". A scale maps the
    largest magnitude that it serves to the format's. There is one for the whole array, for each
    place along `axis`, or for each `group_size` elements of the last axis; the FP4 formats fix
    their groups. Or pass `scale`: a number, or an array as `Quantized` has it.

    >>> quantize(np.array([0.5, 1.25, -300.0]), "int8", scale=0.5).data
    array([   1,    2, -128], dtype=int8)
    """
    if scale is None:
        along, group = (None if x is None else operator.index(x) for x in (axis, group_size))
        return Quantized(format, *call(_FINDING, (format, along, group), input))
    if axis is not None or group_size is not None:
        raise ValueError("the shape of scale decides the blocks; leave out axis and group_size")
    return Quantized(format, *call(_GIVEN, (format,), input, None, scale))


def dequantize(input: Quantized, dtype: DTypeLike = "float32") -> Any:
    """The array that `input` stands for, computed in float32.

    >>> dequantize(quantize(np.array([3.5, -1.1, 0.2, 2.0]), "int4"))
    array([ 3.5, -1. ,  0. ,  2. ], dtype=float32)
    """
    data, *scales = parts_of("input", input)
    wanted: DType = as_dtype(dtype)
    return call(_DEQUANTIZE[1 + len(scales)], (input.format, wanted), data, None, *scales)
