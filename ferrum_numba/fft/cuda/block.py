"""The device function behind `block_fft`: the library's own core, between a user's arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cuda import cost
from ferrum_numba.fft.cuda.cores import CORES, core_tables
from ferrum_numba.fft.cuda.memories import registers
from ferrum_numba.fft.cuda.options import Demand, Edge, Option
from ferrum_numba.fft.cuda.slots import Slot, Team
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.fft.problem import Step
from ferrum_numba.fft.recipes import ComplexTransform, swapped
from ferrum_numba.jit import memory
from ferrum_numba.jit.assembly import fail_on_device
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import when, where
from ferrum_numba.jit.gpu import unrolled
from ferrum_numba.jit.indices import Symbol, staged
from ferrum_numba.jit.unrolling import ArrayAddress
from ferrum_numba.jit.values import Value

# A kernel that Numba launches gets 48 KiB of shared memory at the most.
_PORTABLE = Limits("any card", 75, 75, 1, 48 << 10, 64 << 10, 1024, 0, 0)


def _choose(n: int, dtype: DType) -> Option:
    edge = Edge(False, dtype.itemsize, dtype.itemsize)
    demand = Demand(n, dtype.itemsize // 2, edge, edge, lines=1)
    choice = cost.choose(demand, _PORTABLE)
    if choice is None:
        raise ValueError(
            f"n is {n}, and that {dtype} transform does not fit in a block's 48 KiB of shared "
            "memory; use a shorter length, one with smaller prime factors, or fn.fft.fft"
        )
    return choice.parts[0]


def _check(name: str, array: Any, dtypes: tuple[DType, ...], length: int) -> None:
    if not isinstance(array, ArrayAddress) or len(array.shape) != 1 or array.element not in dtypes:
        allowed = " or ".join(map(str, dtypes))
        raise TypeError(f"block_fft: {name} must be a 1-D array of {allowed}")
    _require(array.shape[0] >= length, f"{name} must have at least {length} elements")


def _require(condition: Value, message: str) -> None:
    when(~condition, lambda: fail_on_device(f"block_fft: {message}"))


def _address(array: ArrayAddress, index: Any) -> Value:
    return array + array.strides[0] * staged(index)


def _load(array: ArrayAddress, slot: Slot, precision: DType) -> Complex:
    address, count = (
        _address(array, where(slot.valid, slot.index, 0)),
        array.element.itemsize // precision.itemsize,
    )
    return Complex(
        *(
            memory.load(address + i * precision.itemsize, precision, 1, precision.itemsize)
            for i in range(count)
        )
    )


def _store(array: ArrayAddress, slot: Slot, value: Complex, precision: DType) -> None:
    def write() -> None:
        for i, part in enumerate(registers(value, precision)):
            memory.store(
                _address(array, slot.index) + i * precision.itemsize, part, precision.itemsize
            )

    when(slot.valid, write)


@functools.lru_cache(maxsize=256)
def device_function(step: Step, dtype: DType) -> Any:
    option, precision = _choose(step.n, dtype), np.dtype(f"f{dtype.itemsize // 2}")
    threads, capacity = option.tile.width, max(option.tile.capacity, step.n)
    turn = swapped if step.recipe == ComplexTransform(inverse=True) else lambda z: z

    @unrolled
    def block_fft(source: ArrayAddress, target: ArrayAddress, scratch: ArrayAddress) -> None:
        _check("source", source, (dtype, precision), step.n)
        _check("target", target, (dtype,), step.n)
        _check("scratch", scratch, (dtype,), capacity)
        dense = scratch.strides[0] == dtype.itemsize
        _require(
            ptx.is_shared(scratch) & dense & (scratch % dtype.itemsize == 0),
            "scratch must be a contiguous shared array",
        )
        launched = (ptx.block_width() == threads) & (ptx.block_threads() == threads)
        _require(launched, f"the block must have {threads} threads along x, and no others")

        team = Team(Symbol(ptx.thread_index, threads), 1, threads)
        space = Workspace(
            team, ptx.shared_address(scratch), capacity, precision, ptx.barrier, in_use=True
        )
        tables = [
            memory.embed(table.compute(*table.arguments))
            for table in core_tables(option.core, precision, False)
        ]
        core = CORES[option.core.method](option.core, space, tables)
        ptx.barrier()  # the caller's threads have finished writing the source
        held = {
            slot: turn(_load(source, slot, precision)) for slot in core.input_slots(across=False)
        }
        held = core.transform(held, across=False, across_after=False)
        ptx.barrier()  # the target may be the source or the scratch, which others were reading
        for slot, value in held.items():
            _store(target, slot, turn(value) * step.scale, precision)
        ptx.barrier()  # any thread may now read any of the target

    needs = {
        "threads": threads,
        "shared_elements": capacity,
        "shared_bytes": capacity * dtype.itemsize,
    }
    vars(block_fft).update(needs, n=step.n, dtype=dtype)
    return block_fft
