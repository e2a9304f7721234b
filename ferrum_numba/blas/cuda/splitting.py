"""float32 as a sum of 16-bit planes, whose products tensor cores compute exactly.

Three bfloat16 planes hold every bit of `x * LIFT`, subnormals included. Whatever this cannot carry
(an infinity, a NaN, a sum beyond 2**96) leaves a sum that is not finite, which is computed again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.ptx_matrix import pack_halves, unpack_halves
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.operands import Rescue
from ferrum_numba.blas.cuda.writing import Mend, Places, Sums, Writer, address_of, load_run
from ferrum_numba.blas.finishing import converted
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.jit.bundles import Carried, each, leaves, repeating
from ferrum_numba.jit.control import minimum, when, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

LIFT = 2.0**16  # from the least float32 to the least bfloat16
_TOGETHER = 8  # steps of k whose loads are in flight while a sum is computed again

# For each number of planes, the pairs whose products matter, smallest first.
PRODUCTS = {
    1: ((0, 0),),
    2: ((1, 0), (0, 1), (0, 0)),
    3: ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)),
}


def split_pair(kind: str, planes: int, low: Value, high: Value) -> list[Value]:
    """A word of each plane, largest first."""
    words = [pack_halves(kind, low, high)]
    while len(words) < planes:
        low, high = map(operator.sub, (low, high), unpack_halves(kind, words[-1]))
        words.append(pack_halves(kind, low, high))
    return words


def _is_finite(x: Value) -> Value:
    return x * 0.0 == 0


def mending(add_products: Callable[[Places, Value, Any], Any], depth: Value, step: int) -> Mend:
    """Takes `LIFT` out of the sums, and replaces those that are not finite by plain float32.

    `add_products(places, first, sums)` adds `step` of the products, from the `first`.
    """

    def recomputed(places: Places, patch: Any) -> Any:
        """Nothing changes a NaN, so sums that are not wanted start as one, to stop early."""
        sums = Carried(each(lambda x: where(_is_finite(x), math.nan, zero(x.dtype)), patch))
        done = Variable(constant(0, np.int64))
        with repeating() as stop_if:
            settled = reduce(operator.and_, (x != x for x in leaves(sums.get())))
            stop_if(settled | (done.get() >= depth))
            sums.set(add_products(places, done.get(), sums.get()))
            done.set(done.get() + step)
        return each(lambda x, again: where(_is_finite(x), x, again), patch, sums.get())

    def mend(places: Places, lifted: Sums) -> Sums:
        sums = Carried(patch := each(lambda x: x * LIFT**-2, tuple(map(tuple, lifted))))
        probe = reduce(lambda total, x: total + x * 0.0, leaves(patch), 0.0)
        when(probe != 0, lambda: sums.set(recomputed(places, patch)))
        return list(map(list, sums.get()))

    return mend


def rescuer(
    spec: Rescue | None,
    buffers: Sequence[Value],
    given: Sequence[Any],
    writer: Writer,
    place: Place,
) -> Mend | None:
    """The `mending` of a product of matrices."""
    if spec is None:
        return None
    (a_steps, b_steps, k), dtype = given, writer.ending.accumulator
    paired = int(dtype.kind == "c")
    start = place.start >> paired
    depth = minimum(place.depth >> paired, k - start)

    def run_of_b(i: Value, column: Value, count: int) -> list[Any]:
        at = address_of(buffers[1], b_steps, place.item, start + i, writer.left + column)
        inside = (column < writer.columns) & (i < depth)
        return [converted(y, dtype) for y in load_run(spec.b, at, b_steps.across, count, inside)]

    def add_products(places: Places, first: Value, sums: Any) -> Any:
        for i in (first + step for step in range(_TOGETHER)):
            updated: list[Any] = []
            for (row, column), run in zip(places, sums, strict=True):
                if not updated or writer.ending.by_columns:  # otherwise the runs share a column
                    ys = run_of_b(i, column, len(run))
                at = address_of(buffers[0], a_steps, place.item, writer.top + row, start + i)
                (x,) = load_run(spec.a, at, a_steps.across, 1, (row < writer.rows) & (i < depth))
                updated.append(tuple(map(partial(multiply_add, converted(x, dtype)), ys, run)))
            sums = tuple(updated)
        return sums

    return mending(add_products, depth, _TOGETHER)
