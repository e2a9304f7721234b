"""QR of a tall panel. One reduction gives a column's norm and its products with all later ones.

The column is first scaled by a power of two, guessed from the column before it. If its norm then
turns out to be far from 1, so that a product may have overflowed or vanished, it is done again.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit.bundles import Carried, choose, pairwise, repeating
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import clamped, when, where
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, is_zero, like, real_part, squared_modulus
from ferrum_numba.linalg.onchip import Tile
from ferrum_numba.linalg.panels.kernel import Block
from ferrum_numba.linalg.panels.rows import Rows, Trade
from ferrum_numba.linalg.panels.shapes import PanelShape
from ferrum_numba.linalg.quotients import quotient, root_and_reciprocal, rough_reciprocal
from ferrum_numba.linalg.warps import get_run, new_shared, put_run
from ferrum_numba.tensor.reductions.exponents import bias_of, exponent_field, power_of_two

_NEAR = 10  # the exponent of a norm that needs no other scale


def _across_lanes(numbers: Sequence[Any], lane: Value) -> Any:
    """A warp's total of `numbers[lane % len(numbers)]`. Each shuffle halves those left to do."""
    count = len(numbers)
    while half := len(numbers) // 2:
        pairs = zip(numbers[:half], numbers[half:], strict=True)
        ordered = [choose(lane & half != 0, (y, x), (x, y)) for x, y in pairs]
        numbers = [kept + shuffle("bfly", given, half) for kept, given in ordered]
    total = numbers[0]
    while count < WARP:
        total, count = total + shuffle("bfly", total, count), 2 * count
    return total


def _own_sums(held: Sequence[Any], column: Sequence[Any], scale: Value) -> list[Any]:
    """The squares are zero only if the column is."""
    scaled = [x * scale for x in column]
    squares = pairwise(add, [squared_modulus(x) for x in scaled])
    least = float(np.finfo(scale.dtype).smallest_subnormal)
    squares = squares + where(reduce(or_, (~is_zero(x) for x in column)), like(scale, least), 0.0)
    sums = [y * conjugate(scaled[0]) for y in held[0][1:]]
    for x, row in zip(scaled[1:], held[1:], strict=True):
        sums = [
            multiply_add(conjugate(x), y, total) for y, total in zip(row[1:], sums, strict=True)
        ]
    return [like(column[0], squares), *sums]


def _totals(
    rows: Rows, trade: Trade, k: Value, top: tuple[Any, ...], sums: Sequence[Any]
) -> tuple[Any, Any]:
    """The lane's element of the panel's sums, and of row `k`. The first record has that row too."""
    size, own = rows.a.dtype.itemsize, trade.posted(rows.warp)
    nbytes, place = len(sums) * size, (rows.lane & len(sums) - 1) * size
    when((rows.warp == 0) & (rows.lane == k), lambda: put_run(own + nbytes, top))
    put_run(own + place, _across_lanes(sums, rows.lane), rows.lane < len(sums))

    def summary(offset: Value) -> Any:
        like, is_sum = top[: WIDEST_ACCESS // size], offset < nbytes
        parts = [get_run(trade.posted(0) + offset, like)]
        within = trade.posted(0) + (offset & nbytes - 1)
        parts += [get_run(within + i * trade.pitch, like) for i in range(1, rows.shape.warps)]
        return choose(is_sum, pairwise(add, parts), parts[0])

    records, count = trade.finish(2 * nbytes, summary)
    parts = [get_run(records + place + i * trade.pitch, top[0]) for i in range(count)]
    return pairwise(add, parts), get_run(records + place + nbytes, top[0])


def factor(shape: PanelShape, block: Block, a: Tile, out: Tile, taus: Tile) -> None:
    real, size, nothing = real_dtype(a.dtype), a.dtype.itemsize, zero(a.dtype)
    trade, rows = Trade(shape, block, 2 * shape.width * size), Rows(shape, block, a, out)
    rows.load()
    trade.open()
    spread = new_shared(shape.warps * shape.width * size) + rows.warp * (shape.width * size)
    guess, bias = Carried(constant(0, np.int32)), bias_of(real)
    own_tau = Carried(nothing)
    for k, held in rows.steps():
        column = [where(rows.numbers[0] > k, held[0][0], nothing), *(row[0] for row in held[1:])]
        tries = Carried(constant(0, np.int32))
        with repeating() as stop_if:
            exponent = guess.get()
            scale = power_of_two(exponent, real)
            product, top = _totals(rows, trade, k, held[0], _own_sums(held, column, scale))
            squares, first = shuffle("idx", (real_part(product), top), 0)
            alpha = first * scale
            total = squared_modulus(alpha) + squares
            is_done = (squares == 0) & (first.imag == 0 if isinstance(first, Complex) else True)
            excess = where(is_done, 0, exponent_field(total) - bias >> 1)
            guess.set(clamped(exponent - excess, 1 - bias, bias - 1))
            tries.set(tries.get() + 1)
            stop_if((absolute(excess) <= _NEAR) | (guess.get() == exponent) | (tries.get() > 5))
        beta, reciprocal = (-copysign(x, real_part(alpha)) for x in root_and_reciprocal(total))
        gap = alpha - like(alpha, beta)
        tau = where(is_done, nothing, quotient(-gap, beta, reciprocal))
        above, below = (
            (conjugate(gap), squared_modulus(gap)) if size > real.itemsize else (like(gap, 1), gap)
        )
        inverse = where(is_done, nothing, quotient(above, below, rough_reciprocal(below)))
        multiple = where(
            is_done, nothing, conjugate(tau) * multiply_add(conjugate(inverse), product, top)
        )
        put_run(spread + rows.lane * size, multiple, rows.lane < len(held[0]))
        ptx.warp_barrier()
        rows.advance(k, [x * scale * inverse for x in column], get_run(spread, held[0])[1:])
        diagonal = where(is_done, first, like(first, beta * power_of_two(-exponent, real)))
        rows.put_top_row(k, where(rows.lane == 0, diagonal, top - multiple))
        own_tau.set(where(rows.lane == k, tau, own_tau.get()))
    rows.store_for_each_column(taus, own_tau.get())
    rows.store_below_diagonal()
