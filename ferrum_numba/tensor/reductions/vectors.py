"""CPU vectors of elements that are evenly spaced in memory, of which only the first may exist."""

from __future__ import annotations

from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import each, leaves, shaped_like
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import decode_element, encode_element, load, store, stored_as
from ferrum_numba.jit.native import branch, stack_memory
from ferrum_numba.jit.values import Value, vector
from ferrum_numba.tensor.elementwise.numbers import fetch
from ferrum_numba.tensor.reductions.passes import planes
from ferrum_numba.tensor.reductions.reducer import Reducer


def spread(bundle: Any, lanes: int) -> Any:
    return each(lambda value: value.broadcast(lanes), bundle)


def read(address: Value, stride: Value | None, dtype: DType, lanes: int, count: Any = None) -> Any:
    """`stride` is None for consecutive elements, and `count` is None if all the lanes exist."""
    part = stored_as(dtype)
    parts = dtype.itemsize // part.itemsize
    if stride is not None and count is None:  # faster than a gather on many CPUs
        addresses = [address + lane * stride for lane in range(lanes)]
        offsets = range(0, dtype.itemsize, part.itemsize)
        return decode_element(
            [vector(load(a + i, part) for a in addresses) for i in offsets], dtype
        )
    if stride is not None:
        return fetch(
            address + simd.lane_numbers(lanes) * stride, dtype, 1, simd.first_lanes(count, lanes)
        )
    if count is None:
        return simd.load_elements(address, dtype, lanes)
    stored = simd.load_lanes(address, part, simd.first_lanes(count * parts, lanes * parts))
    return decode_element(simd.deinterleave(stored) if parts > 1 else [stored], dtype)


def write(address: Value, stride: Value | int, dtype: DType, number: Any, count: Value) -> None:
    parts = encode_element(number, dtype)
    stored, lanes = simd.interleave(*parts) if len(parts) > 1 else parts[0], parts[0].lanes

    def one_by_one() -> None:
        spilled = stack_memory(lanes * dtype.itemsize)
        store(spilled, stored)
        for lane in loop(0, minimum(count, lanes)):
            element = load(spilled + lane * dtype.itemsize, stored.dtype, len(parts))
            store(address + lane * stride, element)

    def together() -> None:
        simd.store_lanes(address, stored, simd.first_lanes(count * len(parts), stored.lanes))

    branch(stride == dtype.itemsize, together, one_by_one)


class Running:
    """The states of a tile of columns, on the stack and in the first cache."""

    BYTES = 32 << 10

    def __init__(self, reducer: Reducer, lanes: int) -> None:
        self._reducer, self._lanes = reducer, lanes
        starts = planes(stack_memory(self.BYTES), self.capacity(reducer), reducer.fields)
        self._planes = list(zip(starts, reducer.fields, strict=False))

    @classmethod
    def capacity(cls, reducer: Reducer) -> int:
        return cls.BYTES // sum(field.itemsize for field in reducer.fields) & -64

    def get(self, column: Value) -> Any:
        values = (load(at + column * f.itemsize, f, self._lanes) for at, f in self._planes)
        return shaped_like(self._reducer.identity, values)

    def put(self, column: Value, state: Any) -> None:
        for (start, field), value in zip(self._planes, leaves(state), strict=True):
            store(start + column * field.itemsize, value)
