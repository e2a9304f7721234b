"""Normalization on the CPU, of rows that stay in a cache between their sweeps."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cpu.program import (
    Buffer,
    Counter,
    Kernel,
    Linear,
    Slot,
    Stage,
    float_bits,
)
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.normalization import stepwise
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization, Sets
from ferrum_numba.dnn.normalization.rules import RULES, finished
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, Combine, choose, each, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch, fence, prefetch, stack_memory
from ferrum_numba.jit.values import Value, constant, shuffle
from ferrum_numba.tensor.elementwise.numbers import cast

_ELEMENTS_PER_THREAD = 1 << 16  # this many outlast waking a thread
_ELEMENTS_PER_CALL = 1 << 14
_LONGEST_ROW = 1 << 18
_LONGEST_PREFETCHED = 1 << 15  # the next row would push a longer one out of the second level
_WORTH_STREAMING = 8 << 20  # bytes of a result, which would not stay in a cache anyway
_REGISTERS_A_TURN = 4
_CHAIN = 32  # turns whose sums are added one after another, before they join the row's
_BATCH_ELEMENTS = 1 << 11  # in the rows that go through each sweep together
_MOST_ROWS = 16


class _Arguments(NamedTuple):
    """Each operand has an address, and a pitch from one row to the next."""

    length: Any
    rows_left: Any
    tile: Any
    batch: Any
    ahead: Any
    eps: Any
    kept: Any
    input: Any
    input_pitch: Any
    result: Any
    result_pitch: Any
    residual: Any = 0
    residual_pitch: Any = 0
    sum: Any = 0
    sum_pitch: Any = 0
    weight: Any = 0
    weight_pitch: Any = 0
    bias: Any = 0
    bias_pitch: Any = 0


def _of_all_lanes(vector: Value, combine: Combine) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(range(half), vector), shuffle(range(half, 2 * half), vector))
    return vector


class _Row:
    """`left` is None for a whole vector, and else the number of elements from `start` on."""

    def __init__(self, kernel: Rows, given: _Arguments, row: Value) -> None:
        self.dtypes, self.given, self.row = dict(kernel.dtypes), given, row
        self.dtype = self.dtypes["result"]
        self.working = computed_as(self.dtype)
        self.lanes = CACHE_LINE // self.working.itemsize

    def address(self, name: str, start: Value) -> Value:
        first = getattr(self.given, name) + self.row * getattr(self.given, f"{name}_pitch")
        return first + start * self.dtypes[name].itemsize

    def read(self, name: str, start: Value, left: Value | None) -> Value:
        place = self.address(name, start), self.dtypes[name], self.lanes
        return simd.load_elements(*place) if left is None else simd.load_run(*place, left)

    def write(self, name: str, start: Value, left: Value | None, x: Value) -> None:
        place = self.address(name, start), self.dtypes[name], x
        simd.store_elements(*place) if left is None else simd.store_run(*place, left)

    def elements(self, start: Value, left: Value | None) -> Value:
        x = self.read("sum" if "sum" in self.dtypes else "input", start, left)
        return x if self.dtypes["input"] == self.dtype else cast(x, self.dtype)

    def visit(self, body: Callable[[Value, Value | None], None]) -> None:
        length = self.given.length
        whole = length & -self.lanes
        for start in loop(0, whole, self.lanes):
            body(start, None)
        when(whole < length, lambda: body(whole, length - whole))

    def total(
        self, terms: Callable[[Value, Value | None], Any], combine: Combine, identity: Any
    ) -> Any:
        """Lane by lane. `identity` is a tuple of numbers, one for each term."""
        lanes, length, together = self.lanes, self.given.length, partial(each, combine)
        nothing, turn = (
            each(lambda x: constant(x, self.working, lanes), identity),
            _REGISTERS_A_TURN * vector_bytes() // self.working.itemsize,
        )
        total, in_turns, whole = Carried(nothing), length & -turn, length & -lanes
        for first in loop(0, in_turns, _CHAIN * turn):
            chain = Carried(nothing)
            for start in loop(first, minimum(first + _CHAIN * turn, in_turns), turn, rolled=True):
                found = [terms(start + i, None) for i in range(0, turn, lanes)]
                chain.set(together(chain.get(), pairwise(together, found)))
            total.set(together(total.get(), chain.get()))
        for start in loop(in_turns, whole, lanes, rolled=True):
            total.set(together(total.get(), terms(start, None)))

        def add_rest() -> None:
            rest = choose(
                simd.first_lanes(length - whole, lanes), terms(whole, length - whole), nothing
            )
            total.set(together(total.get(), rest))

        when(whole < length, add_rest)
        return each(partial(_of_all_lanes, combine=combine), total.get())


@dataclass(frozen=True)
class Rows(Kernel):
    """Short rows go through each sweep in batches, so that one's totals do not hold up the next,
    and their factors are found in the lanes of a vector."""

    rule: str
    dtypes: tuple[tuple[str, DType], ...]
    streams: bool
    Arguments = _Arguments

    def emit(self, given: _Arguments) -> None:
        rows = minimum(given.rows_left, given.tile)
        batch = _Batch(self, given)
        for first in loop(0, rows, given.batch):
            count = minimum(rows - first, given.batch)
            for sweep in (batch.centre, batch.sum_terms):
                for i in loop(0, count):
                    sweep(_Row(self, given, first + i), i)
            batch.find_factors()
            for i in loop(0, count):
                batch.finish(_Row(self, given, first + i), i)
        if self.streams:
            fence()


class _Batch:
    """The sweeps, which leave each row's statistics on the stack."""

    def __init__(self, kernel: Rows, given: _Arguments) -> None:
        self.rule, self.given = RULES[kernel.rule](rough=False), given
        self.working = computed_as(dict(kernel.dtypes)["result"])
        self.streams = kernel.streams
        names = (*self.rule.factors, *range(self.rule.summaries))
        self.planes = {name: stack_memory(_MOST_ROWS * self.working.itemsize) for name in names}
        for plane in self.planes.values():
            store(plane, constant(1, self.working, _MOST_ROWS))
        self.share = 1 / given.length.astype(self.working)

    def _place(self, name: str | int, i: Value) -> Value:
        return self.planes[name] + i * self.working.itemsize

    def _factors(self, i: Value) -> dict[str, Value]:
        return {name: load(self._place(name, i), self.working) for name in self.rule.factors}

    def _kept(self, row: _Row, i: Value, start: Value) -> Value:
        pitch = self.given.length + row.lanes - 1 & -row.lanes
        return self.given.kept + (i * pitch + start) * self.working.itemsize

    def centre(self, row: _Row, i: Value) -> None:
        def add(start: Value, left: Value | None) -> None:
            x, residual = (row.read(name, start, left) for name in ("input", "residual"))
            row.write("sum", start, left, x + residual)

        if "sum" in row.dtypes:
            row.visit(add)
        if self.rule.centring:
            combine, identity, averages = self.rule.centring
            total = row.total(row.elements, combine, identity)
            store(self._place("centre", i), total * self.share if averages else total)

    def sum_terms(self, row: _Row, i: Value) -> None:
        rule, centre = self.rule, self._factors(i).get("centre")

        def terms(start: Value, left: Value | None) -> Any:
            prefetch(row.address("input", start) + self.given.ahead)
            if not self.streams:
                prefetch(row.address("result", start))
            prepared = rule.prepared(row.elements(start, left), centre)
            if rule.costly:
                store(self._kept(row, i, start), prepared)
            return rule.terms(prepared)

        for name, total in enumerate(row.total(terms, operator.add, (0.0,) * rule.summaries)):
            store(self._place(name, i), total)

    def find_factors(self) -> None:
        rule, eps = self.rule, self.given.eps.view(np.float64).astype(self.working)
        sums = [load(self.planes[i], self.working, _MOST_ROWS) for i in range(rule.summaries)]
        for name, factor in rule.factors_from(rule.summary(sums, self.share), eps).items():
            store(self.planes[name], factor)

    def finish(self, row: _Row, i: Value) -> None:
        rule, factors = self.rule, self._factors(i)

        def write(streams: bool, start: Value, left: Value | None) -> None:
            if rule.costly:
                prepared = load(self._kept(row, i, start), self.working, row.lanes)
            else:
                prepared = rule.prepared(row.elements(start, left), factors.get("centre"))
            own = {name: row.read(name, start, left) for name in PARAMETERS if name in row.dtypes}
            result = finished(prepared, factors | own)
            if streams and left is None:
                simd.stream(row.address("result", start), result)
            else:
                row.write("result", start, left, result)

        is_aligned = row.address("result", constant(0, np.int64)) & CACHE_LINE - 1 == 0
        ways = (partial(row.visit, partial(write, streams)) for streams in (True, False))
        branch(self.streams and is_aligned, *ways)


def plan(task: Task[Normalization]) -> Plan:
    problem, sets = task.problem, Sets.of(task)
    dtypes = tuple((name, layout.dtype) for name, layout in sets.operands.items())
    length, (rows, *outer) = sets.length, sets.between
    is_dense = [each.strides for each in sets.within] == [tuple(d.itemsize for _, d in dtypes)]
    if not is_dense or length > _LONGEST_ROW:
        return stepwise.plan(task)
    batch = max(1, min(_BATCH_ELEMENTS // length, _MOST_ROWS))
    tile = batch * max(1, _ELEMENTS_PER_CALL // (batch * length))
    tiles = Counter(-(-rows.size // tile))
    counters = tiles, *(Counter(each.size) for each in outer)
    places: dict[str, Linear | int] = {}
    for slot, name in enumerate(sets.operands):
        steps = tile * rows.strides[slot], *(each.strides[slot] for each in outer)
        places[name] = Linear.of(Slot(slot)) + Linear(0, dict(zip(counters, steps, strict=True)))
        places[f"{name}_pitch"] = rows.strides[slot]
    kept = batch * (length * problem.working.itemsize + CACHE_LINE)
    is_large = task.result.nbytes >= _WORTH_STREAMING and not problem.rough
    streams = is_large and length * problem.dtype.itemsize % CACHE_LINE == 0
    call = Rows(problem.rule, dtypes, streams)(
        length=length,
        rows_left=rows.size - Linear.of(tiles) * tile,
        tile=tile,
        batch=batch,
        ahead=batch * rows.strides[0] if length <= _LONGEST_PREFETCHED else 0,
        eps=float_bits(problem.eps),
        kept=Buffer().holding(kept) if RULES[problem.rule].costly else 0,
        **places,
    )
    threads = max(1, min(thread_count(), sets.number * length // _ELEMENTS_PER_THREAD))
    return cpu_plan("rows in cache", [[Stage(counters, (call,), threads)]], len(dtypes))
