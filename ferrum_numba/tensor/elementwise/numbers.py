"""Staged numbers of any dtype: a Value, or a Complex of two. Half precision is held in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrum_numba.backends.cuda.elements import load_elements
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import is_half, real_dtype
from ferrum_numba.jit import memory, simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.functions import convert
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant


def cast(number: Any, dtype: DType) -> Any:
    """As NumPy's `astype`."""
    if dtype.kind == "c":
        part = real_dtype(dtype)
        if isinstance(number, Complex):
            return Complex(number.real.astype(part), number.imag.astype(part))
        return Complex(number.astype(part), constant(0, part, number.lanes))
    if isinstance(number, Complex):
        number = (number.real != 0) | (number.imag != 0) if dtype.kind == "b" else number.real
    if is_half(dtype):
        return memory.decode(memory.encode(number, dtype), dtype)
    return convert(number, dtype)


def to_store(numbers: Sequence[Any], computed: Sequence[DType], stored: Sequence[DType]) -> Any:
    """A formula's results, ready for `encode_element`, which itself rounds to half precision."""
    ready = []
    for number, first, last in zip(numbers, computed, stored, strict=True):
        number = number if first == last else cast(number, first)
        ready.append(number if is_half(last) and isinstance(number, Value) else cast(number, last))
    return ready


def fetch(address: Value, dtype: DType, alignment: int, where: Value) -> Any:
    """The element at an int64 address, or zero without an access unless `where` holds."""
    if on_gpu():
        return load_elements(address, 0, dtype, 1, alignment, where)[0]
    part = memory.stored_as(dtype)
    offsets = range(0, dtype.itemsize, part.itemsize)
    return memory.decode_element([simd.gather(address + at, part, where) for at in offsets], dtype)
