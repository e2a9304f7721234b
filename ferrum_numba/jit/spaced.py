"""CPU vectors of elements that are evenly spaced in memory, of which only the first may exist."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import decode_element, encode_element, load, store, stored_as
from ferrum_numba.jit.native import branch, stack_memory
from ferrum_numba.jit.runs import Strided
from ferrum_numba.jit.values import BOOL, Value, constant


def read(
    address: Value, stride: Value | None, dtype: np.dtype[Any], lanes: int, count: Any = None
) -> Any:
    """`stride` is None for consecutive elements, and `count` is None if all the lanes exist."""
    if stride is None:
        place = address, dtype, lanes
        return simd.load_elements(*place) if count is None else simd.load_run(*place, count)
    mask = constant(True, BOOL, lanes) if count is None else simd.first_lanes(count, lanes)
    elements = Strided(address, stride, 1 + (dtype.kind == "c"), stored_as(dtype), mask)
    return decode_element(elements.load(), dtype)


def write(
    address: Value, stride: Value | None, dtype: np.dtype[Any], number: Any, count: Value
) -> None:
    """At most the first `count`. A `stride` may turn out to be that of consecutive elements."""

    def one_by_one() -> None:
        parts = encode_element(number, dtype)
        spilled = stack_memory(parts[0].lanes * dtype.itemsize)
        store(spilled, simd.interleave(*parts) if len(parts) > 1 else parts[0])
        for lane in loop(0, minimum(count, parts[0].lanes)):
            element = load(spilled + lane * dtype.itemsize, stored_as(dtype), len(parts))
            store(address + lane * stride, element)

    is_dense = stride is None or stride == dtype.itemsize
    branch(is_dense, lambda: simd.store_run(address, dtype, number, count), one_by_one)
