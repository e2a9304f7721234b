"""`isin` on the CPU, through a hash table with linear probing.

Empty slots hold the first entry. So no number is set aside to mean "empty", and a search for that
entry finds it wherever it stops.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Counter, Linear, Slot, Stage
from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.control import loop, minimum, while_loop
from ferrum_numba.jit.memory import decode, load, store, stored_as
from ferrum_numba.jit.native import Variable, prefetch, stack_memory
from ferrum_numba.jit.values import Value, select
from ferrum_numba.tensor.sorting.keys import unsigned
from ferrum_numba.tensor.sorting.problems import Membership

_PART = 1 << 14  # searches that outlast waking a thread
_BATCH = 64  # numbers whose slots are fetched together
_MIXERS = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93  # one alone would crowd some even spacings


class _Numbers(NamedTuple):
    address: Any
    stride: Any


class _Table(NamedTuple):
    address: Any
    bits: Any
    first_entry: Any  # its address


class _Answers(NamedTuple):
    address: Any


@dataclass(frozen=True)
class _Hashing(RecordKernel):
    dtype: DType

    def _read(self, address: Value) -> Value:
        """A number's bits, which are the same for both zeros."""
        bits = load(address, unsigned(self.dtype.itemsize))
        return bits if self.dtype.kind in "iu" else select(bits << 1 == 0, 0, bits)

    def _searches(
        self, span: Span, numbers: _Numbers, table: _Table
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Loops over each number's position, its bits, and the address where it is or belongs."""
        size, empty = self.dtype.itemsize, self._read(table.first_entry)
        starts, last = stack_memory(8 * _BATCH), (size << table.bits) - size
        for first in loop(0, span.size, _BATCH):
            count, source = minimum(span.size - first, _BATCH), numbers.address
            for i in loop(0, count, rolled=True):
                mixed = self._read(source + (first + i) * numbers.stride).astype(np.uint64)
                mixed *= _MIXERS[0]
                mixed = (mixed ^ mixed >> 32) * _MIXERS[1]
                start = (mixed >> (64 - table.bits).view(np.uint64)).view(np.int64) * size
                store(starts + 8 * i, start)
                prefetch(table.address + start)
            for i in loop(0, count):
                key = self._read(source + (first + i) * numbers.stride)
                offset = Variable(load(starts + 8 * i, np.int64))

                def holds_another(key: Value = key, offset: Variable = offset) -> Value:
                    held = load(table.address + offset.get(), key.dtype)
                    return minimum(held ^ key, held ^ empty) != 0  # one branch, seldom taken

                for _ in while_loop(holds_another):
                    offset.set(offset.get() + size & last)
                yield first + i, key, table.address + offset.get()


@dataclass(frozen=True)
class Insert(_Hashing):
    records = Span, _Numbers, _Table

    def run(self, *records: Any) -> None:
        table = records[-1]
        empty = self._read(table.first_entry)
        for slot in loop(0, 1 << table.bits):
            store(table.address + slot * self.dtype.itemsize, empty)
        for _, key, address in self._searches(*records):
            store(address, key)


@dataclass(frozen=True)
class Find(_Hashing):
    records = Span, _Numbers, _Table, _Answers

    def run(self, *records: Any) -> None:
        answers = records[-1]
        for position, key, address in self._searches(*records[:-1]):
            number = decode(key.view(stored_as(self.dtype)), self.dtype)
            found = (load(address, key.dtype) == key) & (number == number)  # no NaN is a member
            store(answers.address + position, found.astype(np.uint8))


def plan(task: Task[Membership]) -> Plan:
    (values, entries), bits = task.inputs, task.problem.table_bits
    dtype, parts = values.dtype, Counter(-(-values.size // _PART))
    first_value, first_entry, result = (Linear.of(Slot(position)) for position in range(3))
    table = _Table(Buffer(shared=True).holding(dtype.itemsize << bits), bits, first_entry)
    insert = Insert(dtype).on(
        Span(entries.size, entries.size), _Numbers(first_entry, *entries.strides), table
    )
    start, (stride,) = Linear.of(parts) * _PART, values.strides
    find = Find(dtype).on(
        Span(values.size - start, _PART),
        _Numbers(first_value + start * stride, stride),
        table,
        _Answers(result + start),
    )
    stages = [Stage((), (insert,)), Stage((parts,), (find,), threads_for(values.size, _PART))]
    return cpu_plan("hash table", [stages], 3)
