"""Reading and writing contiguous, aligned arrays, in code that serves both back ends."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import warp_reduce
from ferrum_numba.backends.cuda.elements import load_parts, store_parts
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.control import Condition, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.trace import on_gpu
from ferrum_numba.jit.values import Value, constant, select

_CPU_STRIP_BYTES = 128


def read(array: Value, position: Any, dtype: DType, wanted: Condition = True) -> Value:
    """An element, or zero if it is not `wanted`; the CPU then reads the array's first."""
    if on_gpu():
        return ptx.load_global(array + position * dtype.itemsize, 0, dtype, 1, wanted)[0]
    address = array + where(wanted, position, 0) * dtype.itemsize
    return where(wanted, load(address, dtype), 0)


def read_index(array: Value, position: Any, dtype: DType, wanted: Condition = True) -> Value:
    return read(array, position, dtype, wanted).astype(np.int64)


def read_line(
    indptr: Value, row: Value, dtype: DType, wanted: Condition = True
) -> tuple[Value, Value]:
    """The place of a row's first entry, and that after its last."""
    return read_index(indptr, row, dtype, wanted), read_index(indptr, row + 1, dtype, wanted)


def write(array: Value, position: Any, value: Value, wanted: Condition = True) -> None:
    address = array + position * value.dtype.itemsize
    if on_gpu():
        return ptx.store_global(address, 0, [value], wanted)
    when(wanted, lambda: store(address, value))


def read_once(array: Value, position: Any, dtype: DType, count: int, wanted: Any = True) -> Any:
    """On the GPU: a run of a matrix's entries, which should not push its vectors out of cache."""
    address = array + position * dtype.itemsize
    return load_parts(address, 0, dtype, count, WIDEST_ACCESS, wanted, ptx.load_once)


def present_product(entry: Value, x: Value) -> Value:
    """Where a layout has no entry it holds +0, and then even a NaN in `x` counts for nothing."""
    return entry * select(entry.view(f"u{entry.dtype.itemsize}") != 0, x, 0)


def member_of(team: int) -> Any:
    return (ptx.thread_index() & team - 1).astype(np.int64) if team > 1 else 0


def total_of(value: Value, team: int = 1) -> Value:
    """The sum of a CPU vector's lanes, or over a team of GPU threads."""
    value = simd.folded(value)
    return warp_reduce(value, operator.add, team) if team > 1 else value


@dataclass(frozen=True)
class Strip:
    """Consecutive elements of a dense row: one GPU thread's registers, or one CPU vector.

    Only on the CPU may it be `ragged`, when fewer than `width` may be left.
    """

    dtype: DType
    width: int
    ragged: bool = False

    @staticmethod
    def along(length: int, device: Device, *arrays: Layout) -> Strip:
        """For rows of `length` in these arrays."""
        dtype = arrays[0].dtype
        if device.type == "cuda":
            alignment = math.gcd(length * dtype.itemsize, *(each.alignment for each in arrays))
            return Strip(dtype, alignment // dtype.itemsize)
        width = min(_CPU_STRIP_BYTES // dtype.itemsize, 1 << max(length - 1, 0).bit_length())
        return Strip(dtype, width, length % width > 0)

    def zeros(self) -> tuple[Value, ...]:
        if on_gpu():
            return (constant(0, self.dtype),) * self.width
        return (constant(0, self.dtype, self.width),)

    def read(self, array: Value, position: Any, left: Any = None, wanted: Any = True) -> Any:
        address, nbytes = array + position * self.dtype.itemsize, self.width * self.dtype.itemsize
        if on_gpu():
            return tuple(load_parts(address, 0, self.dtype, self.width, nbytes, wanted))
        if self.ragged:
            return (simd.load_run(address, self.dtype, self.width, left),)
        return (load(address, self.dtype, self.width),)

    def write(self, array: Value, position: Any, parts: Any, left: Any = None) -> None:
        address = array + position * self.dtype.itemsize
        if on_gpu():
            store_parts(address, 0, parts, self.width * self.dtype.itemsize, True)
        elif self.ragged:
            simd.store_run(address, self.dtype, parts[0], left)
        else:
            store(address, parts[0])

    @staticmethod
    def total(parts: Any, team: int = 1) -> Value:
        return total_of(pairwise(operator.add, parts), team)
