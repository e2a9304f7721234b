"""Normalization on the CPU, of rows that stay in a cache between their sweeps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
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
from ferrum_numba.dnn.normalization import cpu_channels, stepwise
from ferrum_numba.dnn.normalization.cpu_sizes import ELEMENTS_PER_THREAD, is_worth_streaming
from ferrum_numba.dnn.normalization.problem import PARAMETERS, Normalization, Sets
from ferrum_numba.dnn.normalization.rules import RULES, finished
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, Combine, choose, each, pairwise
from ferrum_numba.jit.control import both, loop, minimum, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import branch, fence, prefetch, stack_memory
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.elementwise.numbers import cast

_BATCHES_PER_CALL = 16  # of which the first and the last overlap with no other
_LONGEST_ROW = 1 << 18
_LONGEST_OVERLAPPED = 1 << 11  # two longer rows and their weights overfill the first level
_REGISTERS_A_TURN = 4
_CHAIN = 32  # turns whose sums are added one after another, before they join the row's
_BATCH_ELEMENTS = 1 << 11  # in the rows that go through each sweep together
_MOST_ROWS = 16
_POOREST_GUESS = 1 / 3  # the share of the squares about a centre that may be due to its error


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


Visitor = Callable[[Value, Value | None], Any]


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

    def visit(self, body: Visitor) -> None:
        length = self.given.length
        whole = length & -self.lanes
        for start in loop(0, whole, self.lanes):
            body(start, None)
        when(whole < length, lambda: body(whole, length - whole))

    def total(self, terms: Visitor, combine: Combine, identity: Any) -> Any:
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
        return simd.folded(total.get(), together)


@dataclass(frozen=True)
class Rows(Kernel):
    """Rows go through each sweep in batches, so that one's totals do not hold up the next, and
    their factors are found in the lanes of a vector.

    If it `overlaps`, the loop that sums a batch's terms also writes the results of the one before,
    so that reading memory, computing and writing go on together.
    """

    rule: str
    dtypes: tuple[tuple[str, DType], ...]
    streams: bool
    overlaps: bool
    Arguments = _Arguments

    def emit(self, given: _Arguments) -> None:
        rows = minimum(given.rows_left, given.tile)
        batch, row = _Batch(self, given), partial(_Row, self, given)
        for first in loop(0, rows + given.batch, given.batch, rolled=True):
            fresh = minimum(rows - first, given.batch)
            earlier = minimum(rows + given.batch - first, minimum(first, given.batch))
            for i in loop(0, fresh, rolled=True):
                batch.centre(row(first + i), i)
            for i in loop(0, minimum(rows, given.batch), rolled=True):
                new, old = row(first + i), row(first + i - given.batch)
                batch.sweep(new, i < fresh, old, i < earlier, i)
            if batch.guesses:
                for i in loop(0, where(batch.has_a_poor_guess(), fresh, 0), rolled=True):
                    batch.mend_a_poor_guess(row(first + i), i)
            batch.find_factors()
        if self.streams:
            fence()


class _Batch:
    """The sweeps, which leave each row's statistics on the stack.

    A mean takes no sweep of its own: that of the row's first vector is nearly always close enough.
    """

    def __init__(self, kernel: Rows, given: _Arguments) -> None:
        self.rule, self.given = RULES[kernel.rule](rough=False), given
        self.working = computed_as(dict(kernel.dtypes)["result"])
        self.streams, self.overlaps = kernel.streams, kernel.overlaps
        self.guesses = self.rule.centring is not None and self.rule.centring.averages
        names = (*self.rule.factors, "new centre", *range(self.rule.summaries))
        self.planes = {name: stack_memory(_MOST_ROWS * self.working.itemsize) for name in names}
        for plane in self.planes.values():
            store(plane, constant(1, self.working, _MOST_ROWS))
        self.share = 1 / given.length.astype(self.working)
        sampled = minimum(given.length, CACHE_LINE // self.working.itemsize)
        self.share_of_a_vector = 1 / sampled.astype(self.working)

    def _plane(self, name: str | int) -> Value:
        return load(self.planes[name], self.working, _MOST_ROWS)

    def _get(self, name: str | int, i: Value) -> Value:
        return load(self.planes[name] + i * self.working.itemsize, self.working)

    def _set(self, name: str | int, i: Value, x: Value) -> None:
        store(self.planes[name] + i * self.working.itemsize, x)

    def _kept(self, row: _Row, i: Value, start: Value) -> Value:
        pitch = self.given.length + row.lanes - 1 & -row.lanes
        return self.given.kept + (i * pitch + start) * self.working.itemsize

    def centre(self, row: _Row, i: Value) -> None:
        def add(start: Value, left: Value | None) -> None:
            x, residual = (row.read(name, start, left) for name in ("input", "residual"))
            row.write("sum", start, left, x + residual)

        if "sum" in row.dtypes:
            row.visit(add)
        if self.guesses:
            first = row.elements(constant(0, np.int64), self.given.length)
            self._set("new centre", i, simd.folded(first) * self.share_of_a_vector)
        elif self.rule.centring:
            self._set("new centre", i, row.total(row.elements, *self.rule.centring[:2]))

    def sweep(self, new: _Row, has_new: Value, old: _Row, has_old: Value, i: Value) -> None:
        """Sum the terms of one row and write the results of another, where they exist."""
        factors = {name: self._get(name, i) for name in self.rule.factors}
        write = partial(self._write, old, i, factors)
        is_aligned = old.address("result", constant(0, np.int64)) & CACHE_LINE - 1 == 0

        def finish() -> None:
            ways = (partial(old.visit, partial(write, streams)) for streams in (True, False))
            branch(self.streams and is_aligned, *ways)

        def apart() -> None:
            when(has_old, finish)
            when(has_new, partial(self._sum_terms, new, i))

        together = partial(self._sum_terms, new, i, partial(write, self.streams))
        has_both = self.overlaps and has_new & has_old
        branch(both(has_both, not self.streams or is_aligned), together, apart)

    def _sum_terms(self, row: _Row, i: Value, meanwhile: Visitor | None = None) -> None:
        rule, centre = self.rule, self._get("new centre", i)

        def terms(start: Value, left: Value | None) -> Any:
            x = row.elements(start, left)
            if self.overlaps:
                prefetch(row.address("input", start) + self.given.ahead)
            if not self.streams:
                prefetch(row.address("result", start))
            if meanwhile:  # first, as it reads what is kept there
                meanwhile(start, left)
            prepared = rule.prepared(x, centre)
            if rule.costly:
                store(self._kept(row, i, start), prepared)
            return rule.terms(prepared)

        for name, total in enumerate(row.total(terms, operator.add, (0.0,) * rule.summaries)):
            self._set(name, i, total)

    def _is_close(self, total: Value, squares: Value) -> Value:
        """A centre that is far from the mean would cost the variance its precision."""
        return (total * self.share * total <= squares * _POOREST_GUESS) & (squares < math.inf)

    def has_a_poor_guess(self) -> Value:
        return ~simd.all_lanes(self._is_close(self._plane(0), self._plane(1)))

    def mend_a_poor_guess(self, row: _Row, i: Value) -> None:
        def from_the_mean() -> None:
            self._set("new centre", i, row.total(row.elements, operator.add, 0.0) * self.share)
            self._sum_terms(row, i)

        when(~self._is_close(self._get(0, i), self._get(1, i)), from_the_mean)

    def find_factors(self) -> None:
        rule, eps = self.rule, self.given.eps.view(np.float64).astype(self.working)
        centre, *sums = map(self._plane, ("new centre", *range(rule.summaries)))
        factors = {"centre": centre, **rule.factors_from(rule.summary(sums, self.share), eps)}
        for name in rule.factors:
            store(self.planes[name], factors[name])

    def _write(
        self, row: _Row, i: Value, factors: dict[str, Value], streams: bool, start: Value,
        left: Value | None,
    ) -> None:  # fmt: skip
        if self.rule.costly:
            prepared = load(self._kept(row, i, start), self.working, row.lanes)
        else:
            prepared = self.rule.prepared(row.elements(start, left), factors.get("centre"))
        own = {name: row.read(name, start, left) for name in PARAMETERS if name in row.dtypes}
        result = finished(prepared, factors | own)
        if streams and left is None:
            simd.stream(row.address("result", start), result)
        else:
            row.write("result", start, left, result)


def plan(task: Task[Normalization]) -> Plan:
    problem, sets = task.problem, Sets.of(task)
    dtypes = tuple((name, layout.dtype) for name, layout in sets.operands.items())
    length, (rows, *outer) = sets.length, sets.between
    is_dense = [each.strides for each in sets.within] == [tuple(d.itemsize for _, d in dtypes)]
    if not is_dense or length > _LONGEST_ROW:
        images = cpu_channels.Images.of(task) if problem.groups else None
        return cpu_channels.plan(task, images) if images else stepwise.plan(task)
    threads = threads_for(sets.number * length, ELEMENTS_PER_THREAD)
    most = -(-sets.number // (2 * threads)) if threads > 1 else rows.size  # rows in a call
    batch = max(1, min(_BATCH_ELEMENTS // length, _MOST_ROWS))
    tile = batch * min(_BATCHES_PER_CALL, -(-most // batch))
    tiles = Counter(-(-rows.size // tile))
    counters = tiles, *(Counter(each.size) for each in outer)
    places: dict[str, Linear | int] = {}
    for slot, name in enumerate(sets.operands):
        steps = tile * rows.strides[slot], *(each.strides[slot] for each in outer)
        places[name] = Linear.of(Slot(slot)) + Linear(0, dict(zip(counters, steps, strict=True)))
        places[f"{name}_pitch"] = rows.strides[slot]
    kept = batch * (length * problem.working.itemsize + CACHE_LINE)
    overlaps = length <= _LONGEST_OVERLAPPED or "weight" not in sets.operands
    call = Rows(problem.rule, dtypes, is_worth_streaming(task, length), overlaps)(
        length=length,
        rows_left=rows.size - Linear.of(tiles) * tile,
        tile=tile,
        batch=batch,
        ahead=batch * rows.strides[0],
        eps=float_bits(problem.eps),
        kept=Buffer().holding(kept) if RULES[problem.rule].costly else 0,
        **places,
    )
    return cpu_plan("rows in cache", [[Stage(counters, (call,), threads)]], len(dtypes))
