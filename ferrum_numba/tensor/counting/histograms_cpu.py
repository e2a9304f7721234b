"""Histograms on the CPU: each thread tallies its part of the data, and the parts are then added."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Runner, Task
from ferrum_numba.jit import simd, spaced
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum
from ferrum_numba.jit.functions import convert
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.counting.bins import Binner, Binning, Tally

_BATCH = 256  # elements whose bins are found by vectors before they are counted one by one
_SPARE_BINS = 16  # the first takes what is out of range; the rest keep threads' cache lines apart
_SEARCHES = 4  # vectors at once, since each step of a search waits for the one before


class _TallyArguments(NamedTuple):
    source: Any
    source_step: Any
    weights: Any
    weights_step: Any
    length_left: Any
    span: Any
    table: Any
    bins: Any
    sums: Any


@dataclass(frozen=True)
class TallyPart(Kernel):
    binning: Binning
    dense: bool
    weights: DType | None
    Arguments = _TallyArguments

    def emit(self, given: _TallyArguments) -> None:
        dtype, length = self.binning.dtype, minimum(given.length_left, given.span)

        def lookup(position: Value, wanted: Condition) -> Value:
            address = given.table + position.astype(np.int64) * dtype.itemsize
            if position.lanes == 1:
                return load(address, dtype)
            return simd.gather(address, dtype, constant(True, bool, position.lanes) & wanted)

        binner, found = Binner(self.binning, given.bins, lookup), stack_memory(4 * _BATCH)
        for position in loop(0, given.bins + 1):
            store(given.sums + 8 * position, constant(0, np.int64))
        for start in loop(0, length, _BATCH):
            count = minimum(length - start, _BATCH)
            self._find_bins(given, binner, start, count, found)
            for i in loop(0, count):
                address = given.sums + 8 * load(found + 4 * i, np.uint32).astype(np.int64)
                amount = constant(1, np.int64)
                if self.weights is not None:
                    weight = given.weights + (start + i) * given.weights_step
                    amount = simd.load_elements(weight, self.weights).astype(np.float64)
                store(address, load(address, amount.dtype) + amount)

    def _find_bins(
        self, given: _TallyArguments, binner: Binner, start: Value, count: Value, found: Value
    ) -> None:
        lanes, step = vector_bytes() // self.binning.dtype.itemsize, given.source_step
        offsets = range(0, lanes * (_SEARCHES if self.binning.method == "search" else 1), lanes)
        for i in loop(0, count, offsets.stop):
            addresses = [given.source + (start + i + k) * step for k in offsets]
            items = [
                spaced.read(
                    at, None if self.dense else step, self.binning.source, lanes, count - i - k
                )
                for at, k in zip(addresses, offsets, strict=True)
            ]
            bins = binner.find(items, [True] * len(items))
            for k, (number, inside) in zip(offsets, bins, strict=True):
                store(found + 4 * (i + k), select(inside, number, binner.bins))


class _AddArguments(NamedTuple):
    sums: Any
    pitch: Any
    parts: Any
    bins: Any
    target: Any


@dataclass(frozen=True)
class AddParts(Kernel):
    weighted: bool
    dtype: DType
    Arguments = _AddArguments

    def emit(self, given: _AddArguments) -> None:
        kind = np.float64 if self.weighted else np.int64
        for position in loop(0, given.bins):
            total = Carried(constant(0, kind))
            for part in loop(0, given.parts):
                total.set(total.get() + load(given.sums + part * given.pitch + 8 * position, kind))
            result = convert(total.get(), np.dtype(np.int64 if self.dtype.kind in "iu" else kind))
            simd.store_elements(given.target + position * self.dtype.itemsize, self.dtype, result)


def plan(task: Task[Tally]) -> Plan:
    x, weights, bins = task.inputs[0], task.inputs[-1], task.result.size
    weighted, (binning, table) = len(task.inputs) > 1, Binning.of(x, task.problem.edges)
    parts = Counter(min(threads_for(4 * x.size), max(1, x.size // (4 * bins))))
    span, pitch = -(-x.size // parts.count), 8 * (bins + _SPARE_BINS)
    start, slots = (
        Linear.of(parts) * span,
        [Linear.of(Slot(i)) for i in range(len(task.inputs) + 2)],
    )
    dense = x.strides[0] == x.dtype.itemsize
    tally = TallyPart(binning, dense, weights.dtype if weighted else None)(
        source=slots[0] + start * x.strides[0],
        source_step=x.strides[0],
        weights=slots[-3] + start * weights.strides[0],
        weights_step=weights.strides[0],
        length_left=x.size - start,
        span=span,
        table=Linear.of(table) if table else 0,
        bins=bins,
        sums=slots[-1] + Linear.of(parts) * pitch,
    )
    add = AddParts(weighted, task.result.dtype)(slots[-1], pitch, parts.count, bins, slots[-2])
    stages = [Stage((parts,), (tally,), parts.count), Stage((Counter(1),), (add,))]
    return cpu_plan(f"{binning.method} bins", [stages], len(slots) - 1, parts.count * pitch)


def plan_constant(task: Task[Tally]) -> Plan:
    assert task.problem.edges is not None
    data = task.problem.edges.data

    def run(stream: int, source: int, target: int) -> None:
        ctypes.memmove(target, data, len(data))

    return Plan("copy", (run,), 0, lambda: Runner(run, len(data)))
