"""Attention in plain arithmetic, a warp for a row, which never touches a hidden key.

It serves what tensor cores cannot take, and computes again the rows that they spoil: there a
hidden key's zero weight meets its NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import warp_reduce
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.dnn.attention.cuda.operands import Operands
from ferrum_numba.dnn.attention.cuda.specs import PLAIN_WARPS, SUMMARIES, Constants, RowsKernel
from ferrum_numba.dnn.attention.cuda.views import Line
from ferrum_numba.jit.bundles import Carried, from_words, pairwise, to_words
from ferrum_numba.jit.control import Condition, both, loop, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant


class RowSums:
    """A weighted sum of rows of one array, whose columns the lanes take in turn.

    One that `mends` replaces only the elements of its target that are not finite.
    """

    def __init__(self, arrays: Operands, source: str, mends: bool) -> None:
        self.arrays, self.source, self.mends = arrays, arrays.views[source], mends
        self.columns = range(0, arrays.setting.width(source), WARP)
        self.sums = Carried(tuple(arrays.number(0) for _ in self.columns))

    def add_lanes(self, lines: Line, weights: Value, seen: Condition, factor: Any = 1.0) -> None:
        """Each lane names a row and its weight. The earlier sums are multiplied by `factor`."""
        view, lane = self.source, self.arrays.lane
        own = view.address(lines)[0], weights, both(seen, lines.valid)
        fresh = Carried(tuple(self.arrays.number(0) for _ in self.columns))
        for other in loop(constant(0, np.int32), WARP):
            words = [ptx_sync.shuffle("idx", word, other) for word in to_words(own)]
            first, weight, valid = from_words(own, words)
            row, line = view._replace(first=first), Line((), constant(0, np.int32), valid)
            terms = (row.read(line, lane, column)[0] for column in self.columns)
            weight = where(valid, weight, 0.0)
            fresh.set(tuple(s + weight * x for s, x in zip(fresh.get(), terms, strict=True)))
        pairs = zip(self.sums.get(), fresh.get(), strict=True)
        self.sums.set(tuple(old * factor + new for old, new in pairs))

    def write(self, target: str, line: Line, factor: Any) -> None:
        view, lane = self.arrays.views[target], self.arrays.lane
        for column, total in zip(self.columns, self.sums.get(), strict=True):
            wanted = view.read(line, lane, column)[0] * 0.0 != 0 if self.mends else True
            view.write(line._replace(valid=wanted), [total * factor], lane, column)


def _dot(arrays: Operands, names: tuple[str, str], lines: Sequence[Line]) -> Value:
    views = [arrays.views[name] for name in names]
    run, total = min(view.form.run for view in views), Variable(arrays.number(0))
    for column in loop(0, views[0].columns, run, rolled=True):
        a, b = (view.read(line, column, 0, run) for view, line in zip(views, lines, strict=True))
        total.set(total.get() + pairwise(operator.add, [*map(operator.mul, a, b)]))
    return total.get()


def _score(arrays: Operands, query: Line, key: Line, stored: Line) -> tuple[Value, Condition]:
    seen, mask = both(query.valid, key.valid), arrays.views.get("mask")
    term = mask.read(query._replace(valid=seen), key.position)[0] if mask else None
    return arrays.score(_dot(arrays, ("query", "key"), (query, stored)), term, seen)


def attend_row(arrays: Operands, query: Line, step: int, mends: bool) -> None:
    keys, sums = arrays.keys_of(query.item, step), RowSums(arrays, "value", mends)
    stop, state = arrays.stop_for(keys, query.position), (-math.inf, 0)
    peak, total = (Variable(arrays.number(x)) for x in state)
    for first in loop(keys.start, stop, WARP, rolled=True):
        key = Line(arrays.key_item(query.item), first + arrays.lane, first + arrays.lane < stop)
        stored = arrays.stored(key)
        score, seen = _score(arrays, query, key, stored)
        level = where(seen, arrays.level(score), -math.inf)  # rounded, as the peak is
        higher, reference, factor = arrays.raised(peak.get(), warp_reduce(level, ptx.larger_number))
        weight = arrays.factor(level - reference)
        peak.set(higher)
        total.set(total.get() * factor + warp_reduce(weight, operator.add))
        sums.add_lanes(stored, weight, seen, factor)
    leader = query._replace(valid=arrays.lane == 0)
    sums.write("out", query, arrays.finish(leader, peak.get(), total.get(), keys.spoiled))


def _slopes(arrays: Operands, query: Line, key: Line) -> tuple[Value, Value, Condition]:
    """A pair's weight, the gradient of its score, and whether the query sees the key."""
    score, seen = _score(arrays, query, key, key)
    reference, delta = (arrays.views[name].read(query)[0] for name in SUMMARIES)
    weight = arrays.weight(score, reference)
    return weight, weight * (_dot(arrays, ("grad_out", "value"), (query, key)) - delta), seen


def query_gradient(arrays: Operands, query: Line, mends: bool) -> None:
    sums = RowSums(arrays, "key", mends)
    stop = arrays.stop_for(arrays.keys_of(query.item, 1), query.position)
    for first in loop(0, stop, WARP, rolled=True):
        key = Line(arrays.key_item(query.item), first + arrays.lane, first + arrays.lane < stop)
        sums.add_lanes(key, *_slopes(arrays, query, key)[1:])
    sums.write("grad_query", query, arrays.given.scale)


def key_gradients(arrays: Operands, key: Line, mends: bool) -> None:
    of_key, of_value = RowSums(arrays, "query", mends), RowSums(arrays, "grad_out", mends)
    start, stop = key.position if arrays.setting.causal else 0, arrays.given.queries
    for member in loop(0, arrays.group, rolled=True):
        item = key.item[0] * arrays.group + member, *key.item[1:]
        for first in loop(start, stop, WARP, rolled=True):
            query = Line(item, first + arrays.lane, first + arrays.lane < stop)
            weight, slope, seen = _slopes(arrays, query, key)
            of_key.add_lanes(query, slope, seen)
            of_value.add_lanes(query, weight, seen)
    for name, sums, factor in ("grad_key", of_key, arrays.given.scale), ("grad_value", of_value, 1):
        if name in arrays.setting.wants:
            sums.write(name, key, factor)


def compute_row(arrays: Operands, line: Line, step: int = WARP, mends: bool = False) -> None:
    """Whatever the setting wants. Parts of the keys start at multiples of `step`."""
    if not arrays.setting.wants:
        return attend_row(arrays, line, step, mends)
    return (key_gradients if arrays.setting.by_key else query_gradient)(arrays, line, mends)


def build(spec: RowsKernel) -> Any:
    @unrolled
    def own_row(buffers: tuple[Value, ...], given: Constants) -> None:
        arrays = Operands(spec.setting, buffers, given)
        number = ptx.block_index() * PLAIN_WARPS + (ptx.thread_index() >> 5)
        position, *item = arrays.locate(number)
        follow_earlier_launches(spec.resources.follows)
        when(number < given.total, partial(compute_row, arrays, Line(item, position, True)))

    @cuda_jit
    def attention_by_rows(buffers: tuple[int, ...], constants: Constants) -> None:
        own_row(buffers, constants)

    return attention_by_rows
