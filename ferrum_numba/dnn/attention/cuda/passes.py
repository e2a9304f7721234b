"""The short kernels on either side of the main ones."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import shuffle, warp_reduce
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.dnn.attention.cuda.operands import LOG2_E, Operands
from ferrum_numba.dnn.attention.cuda.specs import (
    PLAIN_WARPS,
    SUMMARY_LANES,
    Constants,
    JoiningKernel,
    SummaryKernel,
)
from ferrum_numba.dnn.attention.cuda.views import Line
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.control import when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant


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


def _join(arrays: Operands, query: Line, column: Value, most: int) -> None:
    """Each lane weighs some parts and sums one column. All the loads are in flight together."""
    views, lane = arrays.views, arrays.lane

    def part(number: Value) -> Line:
        return Line((*query.item, number), query.position, number < arrays.given.keys)

    lines = [part(lane + first) for first in range(0, most, WARP)]
    kept = [views["peaks"].read(line, count=2) for line in lines]
    terms = [views["value"].read(part(constant(i, "i4")), column)[0] for i in range(most)]
    levels = [where(x.valid, level, -math.inf) for x, (level, _) in zip(lines, kept, strict=True)]
    peak = reduce(ptx.larger_number, levels)
    top, reference, _ = arrays.raised(peak, warp_reduce(peak, ptx.larger_number))
    weights = [
        arrays.factor(x - reference) * mass for x, (_, mass) in zip(levels, kept, strict=True)
    ]
    total = warp_reduce(reduce(operator.add, weights), operator.add)
    products = [shuffle("idx", weights[i // WARP], i % WARP) * x for i, x in enumerate(terms)]
    factor = arrays.finish(query._replace(valid=column == 0), top, total, False)
    views["out"].write(query, [pairwise(operator.add, products) * factor], column)


def build_joining(spec: JoiningKernel) -> Any:
    @unrolled
    def join_own_columns(buffers: tuple[Value, ...], given: Constants) -> None:
        arrays = Operands(spec.setting, buffers, given)
        number = ptx.block_index() * PLAIN_WARPS + (ptx.thread_index() >> 5)
        (tile, *item), across = arrays.locate(number), -(-spec.setting.width("out") // WARP)
        query, column = Line(item, tile // across, True), tile % across * WARP + arrays.lane
        follow_earlier_launches(spec.resources.follows)
        when(number < given.total, partial(_join, arrays, query, column, spec.parts))

    @cuda_jit
    def join_attention(buffers: tuple[int, ...], constants: Constants) -> None:
        """A warp attends to the results of the parts, in their order, as to keys and values."""
        join_own_columns(buffers, constants)

    return join_attention
