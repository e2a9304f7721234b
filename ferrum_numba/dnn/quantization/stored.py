"""A quantized array, and checking that its parts fit together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrum_numba.core.layout import Layout
from ferrum_numba.dnn.operands import require_floating
from ferrum_numba.dnn.quantization.formats import Format, format_named

Shape = tuple[int, ...]


class Quantized(NamedTuple):
    """Each element stands for its code's value, times its block's `scale` and any `tensor_scale`.

    `scale` has an axis for each of the array's, whose size is the number of blocks along it, or no
    axes at all. The 4-bit formats hold elements 2i and 2i + 1 of a row in the low and the high half
    of byte i of `data`. Only "nvfp4" has a `tensor_scale`.
    """

    format: str
    data: Any
    scale: Any
    tensor_scale: Any = None

    @property
    def shape(self) -> Shape:
        """Of the array that it stands for."""
        return unpacked(tuple(self.data.shape), format_named(self.format))


def unpacked(shape: Shape, format: Format) -> Shape:
    return (*shape[:-1], shape[-1] * format.per_byte)


def block_of(shape: Shape, counts: Sequence[int], format: Format) -> Shape:
    """The shape of the blocks that a scale of shape `counts` cuts an array into."""
    counts = tuple(counts) or (1,) * len(shape)
    pairs = list(zip(shape, counts, strict=False))
    block = tuple(size // count if count else format.per_byte for size, count in pairs)
    if len(counts) != len(shape) or any(n != c * b for (n, c), b in zip(pairs, block, strict=True)):
        raise ValueError(
            f"scale has shape {counts}; each of its sizes must divide the array's, {shape}"
        )
    if block[-1] % format.per_byte:
        raise ValueError(
            f"the last axis has blocks of {block[-1]}; a 4-bit format needs an even number"
        )
    wanted = (*(1,) * (len(shape) - 1), format.group)
    if format.group and 0 not in shape and block != wanted:
        raise ValueError(f"scale has blocks of shape {block}; this format's are {wanted}")
    return block


def check_parts(name: str, data: Layout, scale: Layout, tensor_scale: Layout | None) -> Shape:
    """The shape of the array that they stand for."""
    format = format_named(name)
    if data.dtype.name != format.data:
        raise TypeError(f"data has dtype {data.dtype}; {name} is stored as {format.data}")
    if format.scale == "float32":
        require_floating("scale", scale.dtype)
    elif scale.dtype.name != format.scale:
        raise TypeError(f"scale has dtype {scale.dtype}; {name} has scales of {format.scale}")
    if not data.ndim:
        raise ValueError("data has no axes; it needs at least one")
    if format.has_tensor_scale != (tensor_scale is not None):
        raise ValueError(f"format is {name!r}; a tensor_scale goes with 'nvfp4' and no other")
    if tensor_scale is not None and (tensor_scale.ndim or tensor_scale.dtype.name != "float32"):
        raise TypeError(
            f"tensor_scale is {tensor_scale.dtype} of shape {tensor_scale.shape}; "
            "it must be float32 with no axes"
        )
    shape = unpacked(data.shape, format)
    block_of(shape, scale.shape, format)
    return shape


def parts_of(name: str, array: Quantized) -> tuple[Any, ...]:
    if not isinstance(array, Quantized):
        raise TypeError(f"{name} must be a Quantized, got {type(array).__name__}")
    return array[1:3] if array.tensor_scale is None else array[1:]
