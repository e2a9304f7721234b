"""`searchsorted` on both back ends: a bisection for each value, several at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.values import Value, vector
from ferrum_numba.tensor.sorting.keys import Keys, Order
from ferrum_numba.tensor.sorting.networks import bisect
from ferrum_numba.tensor.sorting.problems import Search

_THREADS, _PER_THREAD = 256, 4
_LANES = 8  # of the CPU's vectors of keys
_TOGETHER_ON_CPU = 32  # searches, so that a step of one need not wait for its last
_PART_ON_CPU = 4096  # searches that outlast waking a thread


class SearchConstants(NamedTuple):
    """Strides are in bytes."""

    length: Any
    stride: Any
    count: Any
    value_stride: Any
    right: Any
    flip: Any
    infinity: Any


def _constants(task: Task[Search]) -> SearchConstants:
    x1, x2 = task.inputs
    sizes = x1.size, x1.strides[0], x2.size, x2.strides[0]
    return SearchConstants(*sizes, int(task.problem.right), *Order.of(x1.dtype))


def _search(
    keys: Keys,
    counter: DTypeLike,
    addresses: Sequence[Value],
    constants: SearchConstants,
    positions: Sequence[Value],
    read: Callable[[Value], Value],
    write: Callable[[Value, Value, Value], None],
) -> None:
    """Find the places of the values at `positions`, of which some may be past the end."""
    x1, x2, result = addresses
    order, right = Order(constants.flip, constants.infinity), constants.right != 0

    def is_before(wanted: Value, position: Value) -> Value:
        key = keys.encode(read(x1 + position * constants.stride.astype(position.dtype)), order)
        return (key < wanted) | right & (key == wanted)

    clamped = [minimum(position, constants.count - 1) for position in positions]
    wanted = [keys.encode(read(x2 + at * constants.value_stride), order) for at in clamped]
    tests = [partial(is_before, key) for key in wanted]
    places = bisect(constants.length.astype(counter), tests, positions[0].lanes)
    for position, at, place in zip(positions, clamped, places, strict=True):
        write(result + 8 * at, place.astype(np.int64), position == at)


@dataclass(frozen=True)
class GpuSearch:
    keys: Keys
    alignment: int
    wide: bool  # whether offsets into the sorted array take 64 bits
    resources = Resources(_THREADS, follows=True)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        def read(address: Value) -> Value:
            return load_parts(address, 0, self.keys.stored, 1, self.alignment, True)[0]

        def write(address: Value, place: Value, inside: Value) -> None:
            ptx.store_global(address, 0, [place], inside)

        @unrolled
        def find_places(x1: Value, x2: Value, result: Value, constants: Any) -> None:
            ptx_async.follow_earlier_launches()
            first = ptx.block_index().astype(np.int64) * _THREADS * _PER_THREAD + ptx.thread_index()
            positions = [first + step * _THREADS for step in range(_PER_THREAD)]
            counter = np.int64 if self.wide else np.int32
            _search(self.keys, counter, (x1, x2, result), constants, positions, read, write)

        @cuda_jit
        def search_sorted(x1: int, x2: int, result: int, constants: SearchConstants) -> None:
            find_places(x1, x2, result, constants)

        return search_sorted


@dataclass(frozen=True)
class CpuSearch(Kernel):
    keys: Keys

    class Arguments(NamedTuple):
        x1: Any
        x2: Any
        result: Any
        start: Any
        length: Any
        stride: Any
        count: Any
        value_stride: Any
        right: Any
        flip: Any
        infinity: Any

    def emit(self, given: Any) -> None:
        def read(addresses: Value) -> Value:
            return vector(load(addresses.lane(i), self.keys.stored) for i in range(_LANES))

        def write(addresses: Value, places: Value, inside: Value) -> None:
            simd.store_lanes(addresses.lane(0), places, inside)

        stop = minimum(given.start + _PART_ON_CPU, given.count)
        for first in loop(given.start, stop, _TOGETHER_ON_CPU):
            steps = range(0, _TOGETHER_ON_CPU, _LANES)
            positions = [first + step + simd.lane_numbers(_LANES) for step in steps]
            _search(self.keys, np.int64, given[:3], given, positions, read, write)


def plan_on_gpu(task: Task[Search]) -> Plan:
    x1, x2 = task.inputs
    alignment = alignment_of(
        x1.dtype.itemsize, x1.alignment, x2.alignment, *x1.strides, *x2.strides
    )
    wide = x1.size * max(abs(x1.strides[0]), 1) >= 2**31
    kernel = GpuSearch(Keys.of(x1.dtype), alignment, wide)
    blocks = -(-x2.size // (_THREADS * _PER_THREAD))
    launch = Launch(kernel, blocks, tuple(map(Buffer, range(3))), _constants(task))
    return gpu_plan(task.device, "bisection", [launch])


def plan_on_cpu(task: Task[Search]) -> Plan:
    parts = Counter(-(-task.result.size // _PART_ON_CPU))
    addresses = [Linear.of(Slot(position)) for position in range(3)]
    kernel = CpuSearch(Keys.of(task.inputs[0].dtype))
    call = kernel(*addresses, Linear.of(parts) * _PART_ON_CPU, *_constants(task))
    return cpu_plan("bisection", [[Stage((parts,), (call,), min(thread_count(), parts.count))]], 3)
