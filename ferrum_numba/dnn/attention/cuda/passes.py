"""The short kernels on either side of the main ones."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import warp_reduce
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.dnn.attention.cuda.operands import LOG2_E, Line, Operands
from ferrum_numba.dnn.attention.cuda.specs import (
    MOST_PARTS,
    PLAIN_WARPS,
    SUMMARY_LANES,
    Constants,
    JoiningKernel,
    SummaryKernel,
)
from ferrum_numba.jit.bundles import Carried, pairwise
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value

_PARTS_AT_ONCE = 8


def build_summary(spec: SummaryKernel) -> Any:
    @unrolled
    def summarise(buffers: tuple[Value, ...], given: Constants) -> None:
        arrays, thread = Operands(spec.setting, buffers, given), ptx.thread_index()
        number = ptx.block_index() * (PLAIN_WARPS * WARP // SUMMARY_LANES) + thread // SUMMARY_LANES
        (position, *item), views, lane = arrays.locate(number), arrays.views, thread % SUMMARY_LANES
        query = Line(item, position, (number < given.total) & (position < given.queries))
        follow_earlier_launches(spec.resources.follows)
        run = min(views[name].form.run for name in ("out", "grad_out"))
        products: list[Value] = []
        for column in range(0, spec.setting.width("out"), SUMMARY_LANES * run):
            a, b = (views[x].read(query, lane * run, column, run) for x in ("out", "grad_out"))
            products += map(operator.mul, a, b)
        delta = warp_reduce(pairwise(operator.add, products), operator.add, SUMMARY_LANES)
        lse = views["lse"].read(query)[0].astype(arrays.real)
        reference = lse * LOG2_E if spec.setting.folds else lse
        line = Line(item, position, (number < given.total) & (lane == 0))
        views["reference"].write(
            line, [where((lse != -math.inf) & query.valid, reference, math.inf)]
        )
        views["delta"].write(line, [delta])

    @cuda_jit
    def attention_summaries(buffers: tuple[int, ...], constants: Constants) -> None:
        """For each query, the level at which a score has weight 1, and `out . grad_out`.

        A query that sees nothing, or that pads the last tile, gives every score no weight.
        """
        summarise(buffers, constants)

    return attention_summaries


def _join(arrays: Operands, query: Line) -> None:
    views, parts, lane = arrays.views, arrays.given.keys, arrays.lane

    def part(number: Value) -> Line:
        return Line((*query.item, number), query.position, number < parts)

    lines = [part(lane + first) for first in range(0, MOST_PARTS, WARP)]
    peaks = (where(x.valid, views["peaks"].read(x)[0], -math.inf) for x in lines)
    peak, total = reduce(ptx.larger_number, peaks), Variable(arrays.number(0))
    top, reference, _ = arrays.raised(peak, warp_reduce(peak, ptx.larger_number))
    columns = range(0, arrays.setting.width("out"), WARP)
    sums = Carried(tuple(arrays.number(0) for _ in columns))
    for first in loop(0, parts, _PARTS_AT_ONCE, rolled=True):
        lines = [part(first + i) for i in range(_PARTS_AT_ONCE)]
        rows = [[views["value"].read(x, lane, at)[0] for at in columns] for x in lines]
        kept = [views["peaks"].read(line, count=2) for line in lines]
        for line, row, (level, mass) in zip(lines, rows, kept, strict=True):
            weight = where(line.valid, arrays.factor(level - reference) * mass, 0.0)
            total.set(total.get() + weight)
            sums.set(tuple(s + weight * x for s, x in zip(sums.get(), row, strict=True)))
    factor = arrays.finish(query._replace(valid=lane == 0), top, total.get(), False)
    for column, each in zip(columns, sums.get(), strict=True):
        views["out"].write(query, [each * factor], lane, column)


def build_joining(spec: JoiningKernel) -> Any:
    @unrolled
    def join_own_row(buffers: tuple[Value, ...], given: Constants) -> None:
        arrays = Operands(spec.setting, buffers, given)
        number = ptx.block_index() * PLAIN_WARPS + (ptx.thread_index() >> 5)
        position, *item = arrays.locate(number)
        follow_earlier_launches(spec.resources.follows)
        when(number < given.total, partial(_join, arrays, Line(item, position, True)))

    @cuda_jit
    def join_attention(buffers: tuple[int, ...], constants: Constants) -> None:
        """A warp attends to the results of the parts, in their order, as to keys and values."""
        join_own_row(buffers, constants)

    return join_attention
