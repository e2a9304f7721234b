"""A launch's arguments, checked against a kernel's parameters and packed for the driver."""

from __future__ import annotations

import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.forge.outputs import Parameter
from ferrum_numba.tensor.strided import Strided

_ADDRESS_BYTES = 8


def _check_array(x: Strided, parameter: Parameter) -> None:
    if parameter.kind not in ("array", "pointer") and parameter[:2] != ("word", "uint64"):
        raise TypeError("is an array, where the kernel takes a number")
    if parameter.kind != "word" and x.dtype.name != parameter.dtype:
        raise TypeError(f"has dtype {x.dtype}; the kernel takes {parameter.dtype}")
    if parameter.kind == "array" and x.ndim != parameter.count:
        raise TypeError(f"has {x.ndim} axes; the kernel takes {parameter.count}")
    if parameter.kind == "array" and parameter.written and not x._writable:
        raise ValueError("is read-only, and the kernel's signature lets it write there")
    layout = x._layout
    in_order = layout.ordered(range(x.ndim)[:: -1 if parameter.order == "F" else 1])
    steps = zip(x.shape, x.strides, in_order.strides, strict=True)
    if parameter.order != "A" and x.size and any(n > 1 and a != b for n, a, b in steps):
        raise ValueError(
            f"has strides {x.strides}; the kernel takes a contiguous array, so copy it"
        )
    if any(number % x.dtype.alignment for number in (x._pointer, *x.strides)):
        raise ValueError(f"is not aligned for {x.dtype}; copy it")


def _of_array(x: Strided, parameter: Parameter) -> bytes:
    _check_array(x, parameter)
    if parameter.kind != "array":
        return struct.pack("Q", x._pointer)
    fields = 0, 0, x.size, x.itemsize, x._pointer, *x.shape, *x.strides  # as Numba lays one out
    return struct.pack(f"{len(fields)}q", *fields)


def _of_number(number: Any, parameter: Parameter) -> tuple[bytes, int]:
    if parameter.kind in ("array", "pointer"):
        raise TypeError(f"is a {type(number).__name__}, where the kernel takes an array")
    if parameter.kind == "bytes":
        size = np.dtype(parameter.dtype).itemsize
        if not isinstance(number, np.generic) or number.nbytes != size:
            raise TypeError(f"must be a NumPy scalar or record of {size} bytes, got {number!r}")
        return number.tobytes(), parameter.count
    dtype = as_dtype(parameter.dtype)
    if dtype.kind in "biu":
        whole = int(number) if isinstance(number, np.bool_) else operator.index(number)
        signed = whole < 0 if parameter.kind == "word" else dtype.kind == "i"
        return whole.to_bytes(dtype.itemsize, "little", signed=signed), dtype.itemsize
    return dtype.type(number).tobytes(), dtype.alignment


def pack(name: str, arguments: Sequence[Any], parameters: Sequence[Parameter]) -> bytes:
    """Arrays are `Strided`."""
    if len(arguments) != len(parameters):
        raise TypeError(f"{name} takes {len(parameters)} arguments, got {len(arguments)}")
    packed = b""
    for position, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        try:
            if isinstance(argument, Strided):
                piece, alignment = _of_array(argument, parameter), _ADDRESS_BYTES
            else:
                piece, alignment = _of_number(argument, parameter)
        except (OverflowError, TypeError, ValueError) as error:
            raise type(error)(f"argument {position} of {name}: {error}") from None
        packed += bytes(-len(packed) % alignment) + piece
    return packed
