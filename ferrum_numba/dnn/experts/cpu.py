"""The steps on the CPU, where the counts are at hand and each expert is an ordinary product."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.blas.general import gemm
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout, alignment_of, numpy_view
from ferrum_numba.core.plans import Plan, Runner, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.experts.arithmetic import Choice, Logits, best_experts, mixed, row_of
from ferrum_numba.dnn.experts.layer import Layer, plan_layer
from ferrum_numba.dnn.experts.parts import Part
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor import composite

_ELEMENTS_PER_CALL, _ELEMENTS_PER_THREAD = 1 << 14, 1 << 18
_COUNT_BITS = 4  # that an expert's rows are rounded up to, so that few products are planned


class Tokens(NamedTuple):
    """A call takes tokens `first` to `stop`, or to the last. Its first input has `rows`."""

    a: Any
    b: Any
    c: Any
    d: Any
    first: Any
    stop: Any
    tokens: Any
    rows: Any
    columns: Any


@dataclass(frozen=True)
class _ByToken(Kernel):
    dtypes: tuple[DType, ...]
    choices: int
    setting: Any
    Arguments = Tokens

    @property
    def lanes(self) -> int:
        return vector_bytes() // computed_as(self.dtypes[0]).itemsize

    def token(self, given: Tokens, token: Value) -> None:
        raise NotImplementedError

    def of_slots(self, given: Tokens, which: int, token: Value) -> list[Value]:
        dtype, slots = self.dtypes[which], (token * self.choices + j for j in range(self.choices))
        return [simd.load_elements(given[which] + slot * dtype.itemsize, dtype) for slot in slots]

    def address(self, given: Tokens, first: Value, row: Value, column: Value) -> Value:
        return first + (row * given.columns + column) * self.dtypes[0].itemsize

    def read(self, given: Tokens, column: Value, row: Value, exists: Any = True) -> list[Value]:
        address, left = self.address(given, given.a, row, column), given.columns - column
        return [simd.load_run(address, self.dtypes[0], self.lanes, where(exists, left, 0))]

    def emit(self, given: Tokens) -> None:
        for token in loop(given.first, minimum(given.stop, given.tokens)):
            self.token(given, token)


class ChooseKernel(_ByToken):
    def token(self, given: Tokens, token: Value) -> None:
        def logits() -> Iterator[tuple[Choice, Value]]:
            for column in loop(0, given.columns, self.lanes):
                experts = column.astype(np.int32) + simd.constants(range(self.lanes), np.int32)
                exist = experts < given.columns.astype(np.int32)
                yield Choice(self.read(given, column, token)[0], experts), exist

        source = Logits(logits, simd.folded, computed_as(self.dtypes[0]), self.lanes)
        for j, results in enumerate(best_experts(source, self.choices, self.setting)):
            for target, value in zip((given.b, given.c), results, strict=True):
                store(target + (token * self.choices + j) * value.dtype.itemsize, value)


class SpreadKernel(_ByToken):
    def token(self, given: Tokens, token: Value) -> None:
        size = self.dtypes[0].itemsize
        bits, rows = np.dtype(f"u{size}"), [*map(row_of, self.of_slots(given, 1, token))]
        for column in loop(0, given.columns, vector_bytes() // size):
            source, left = self.address(given, given.a, token, column), given.columns - column
            run = simd.load_run(source, bits, vector_bytes() // size, left)
            for row in rows:
                simd.store_run(self.address(given, given.c, row, column), bits, run, left)


class MixKernel(_ByToken):
    def token(self, given: Tokens, token: Value) -> None:
        slots = [*zip(*(self.of_slots(given, which, token) for which in (1, 2)), strict=True)]
        for column in loop(0, given.columns, self.lanes):
            (total,) = mixed(slots, given.rows, functools.partial(self.read, given, column))
            target = self.address(given, given.d, token, column)
            simd.store_run(target, self.dtypes[0], total, given.columns - column)


class Slots(NamedTuple):
    experts: Any
    positions: Any
    offsets: Any
    slots: Any
    count: Any


@dataclass(frozen=True)
class SortKernel(Kernel):
    """Each offset moves back from its expert's end to its start, as slots are placed last first."""

    dtype: DType
    Arguments = Slots

    def emit(self, given: Slots) -> None:
        def counter(slot: Value) -> tuple[Value, Value]:
            expert = load(given.experts + slot * self.dtype.itemsize, self.dtype).astype(np.int64)
            exists = (expert >= 0) & (expert < given.count)
            return given.offsets + 8 * where(exists, expert, given.count), exists

        total = Carried(constant(0, np.int64))
        for at in loop(given.offsets, given.offsets + 8 * given.count + 8, 8):
            store(at, total.get())
        for slot in loop(0, given.slots):
            at, _ = counter(slot)
            store(at, load(at, np.int64) + 1)
        for at in loop(given.offsets, given.offsets + 8 * given.count + 8, 8):
            total.set(total.get() + load(at, np.int64))
            store(at, total.get())
        for back in loop(0, given.slots):
            at, exists = counter(slot := given.slots - 1 - back)
            store(at, row := load(at, np.int64) - 1)
            store(given.positions + 8 * slot, where(exists, row, ~row))


def _by_token(task: Task[Part], name: str, kind: type[_ByToken], slots: Layout) -> Plan:
    (tokens, choices), (rows, columns) = slots.shape, task.inputs[0].shape
    kernel = kind(tuple(x.dtype for x in task.inputs), choices, task.problem.setting)
    share, arrays = -(-_ELEMENTS_PER_CALL // (choices * columns)), len(task.inputs + task.results)
    part = Counter(-(-tokens // share))
    first, addresses = Linear.of(part) * share, (Linear.of(Slot(i % arrays)) for i in range(4))
    call = kernel(*addresses, first, first + share, tokens, rows, columns)
    threads = threads_for(slots.size * columns, _ELEMENTS_PER_THREAD)
    return cpu_plan(name, [[Stage((part,), (call,), threads)]], arrays)


def plan_choosing(task: Task[Part]) -> Plan:
    return _by_token(task, "top-k", ChooseKernel, task.result)


def plan_spreading(task: Task[Part]) -> Plan:
    return _by_token(task, "spread", SpreadKernel, task.inputs[1])


def plan_mixing(task: Task[Part]) -> Plan:
    return _by_token(task, "mix", MixKernel, task.inputs[1])


def plan_sorting(task: Task[Part]) -> Plan:
    addresses, count = (Linear.of(Slot(slot)) for slot in range(3)), task.results[1].size - 1
    call = SortKernel(task.inputs[0].dtype)(*addresses, task.result.size, count)
    return cpu_plan("counting sort", [[Stage((), (call,))]], 3)


def _rounded_up(rows: int) -> int:
    return rows + -rows % (1 << max(0, rows.bit_length() - _COUNT_BITS))


def _expert(x: composite.Placeholder, *arrays: composite.Placeholder) -> None:
    gate, up, down, out = arrays
    between = x.temporary((x.shape[0], gate.shape[1]), x.dtype)
    gemm(x, gate, epilogue="silu", out=between)
    gemm(gemm(x, up, scale_a=between, out=x.temporary(between.shape, x.dtype)), down, out=out)


def plan_transforming(task: Task[Part]) -> Plan:
    """An expert's product runs on into the next one's rows, which are then written again."""
    rows, offsets, *stacks = task.inputs
    pitch, hidden = rows.strides[0], rows.shape[1]
    matrices = [
        Layout(x.shape[:0:-1], x.strides[:0:-1], x.dtype, alignment_of(x.alignment, x.strides[0]))
        for x in stacks
    ]

    @functools.cache
    def loaded(count: int) -> tuple[Runner, int]:
        x = replace(Layout.contiguous((count, hidden), rows.dtype), alignment=alignment_of(pitch))
        whole = composite.Composite(x.shape, x.dtype, _expert)
        plan = composite.plan(Task(whole, (x, *matrices), x, task.device))
        return plan.load(), plan.scratch_bytes

    def run(stream: int, source: int, places: int, *pointers: int) -> None:
        starts = numpy_view(places, offsets).tolist()
        for expert, (start, stop) in enumerate(itertools.pairwise(starts)):
            if stop > start:
                runner, nbytes = loaded(_rounded_up(stop - start))
                scratch = np.empty(nbytes + CACHE_LINE, np.uint8)
                own = (at + expert * x.strides[0] for at, x in zip(pointers, stacks, strict=False))
                aligned, skipped = scratch.ctypes.data + CACHE_LINE - 1 & -CACHE_LINE, start * pitch
                runner.run(stream, source + skipped, *own, pointers[-1] + skipped, aligned)

    return Plan("a product for each expert", (), 0, lambda: Runner(run))


def plan(task: Task[Layer]) -> Plan:
    return plan_layer(task, 1, spare_rows=task.inputs[2].size >> _COUNT_BITS - 1)
