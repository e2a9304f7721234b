"""float32 as a sum of 16-bit planes, whose products tensor cores compute exactly.

Three bfloat16 planes hold every bit of `x * LIFT`, subnormals included. Whatever this cannot carry
(an infinity, a NaN, a sum beyond 2**96) leaves a sum that is not finite, which is computed again.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.ptx_matrix import pack_halves, unpack_halves
from ferrum_numba.blas.cuda.grid import Place
from ferrum_numba.blas.cuda.operands import Rescue
from ferrum_numba.blas.cuda.writing import (
    Mend,
    Sums,
    Writer,
    address_of,
    load_run,
    multiply_add,
    zero,
)
from ferrum_numba.blas.finishing import converted
from ferrum_numba.jit.bundles import Carried, each, leaves
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value

LIFT = 2.0**16  # from the least float32 to the least bfloat16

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


def rescuer(
    spec: Rescue | None,
    buffers: Sequence[Value],
    given: Sequence[Any],
    writer: Writer,
    place: Place,
) -> Mend | None:
    """Takes `LIFT` out of the sums, and replaces a patch that has overflowed by plain float32."""
    if spec is None:
        return None
    (a_steps, b_steps, k), dtype = given, writer.ending.accumulator
    paired = int(dtype.kind == "c")

    def recompute(rows: Sequence[Value], column: Value, sums: Carried, width: int) -> None:
        start = place.start >> paired
        a = address_of(buffers[0], a_steps, place.item, writer.top, start)
        b = address_of(buffers[1], b_steps, place.item, start, writer.left + column)
        sums.set(each(lambda _: zero(np.dtype(np.float32)), sums.get()))
        for i in loop(0, minimum(place.depth >> paired, k - start)):
            at, inside = b + b_steps.down * i, column < writer.columns
            lower = [
                converted(y, dtype) for y in load_run(spec.b, at, b_steps.across, width, inside)
            ]
            updated = []
            for row, run in zip(rows, sums.get(), strict=True):
                at = address_of(a, a_steps, (), row, i)
                x = converted(load_run(spec.a, at, a_steps.across, 1, row < writer.rows)[0], dtype)
                updated.append(tuple(map(multiply_add, [x] * width, lower, run)))
            sums.set(tuple(updated))

    def mend(rows: Sequence[Value], column: Value, lifted: Sums) -> Sums:
        patch = tuple(map(tuple, lifted))
        sums = Carried(each(lambda x: x * LIFT**-2, patch))
        probe = reduce(lambda total, x: total + x * 0.0, leaves(patch), 0.0)
        when(probe != 0, lambda: recompute(rows, column, sums, len(patch[0])))
        return list(map(list, sums.get()))

    return mend
