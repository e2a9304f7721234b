"""LU of a tall panel. Rows never move: each knows the position that the exchanges would give it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import when, where
from ferrum_numba.jit.values import Value
from ferrum_numba.linalg.numbers import size_bits
from ferrum_numba.linalg.onchip import Tile
from ferrum_numba.linalg.panels.kernel import Block
from ferrum_numba.linalg.panels.rows import Rows, Trade
from ferrum_numba.linalg.panels.shapes import PanelShape
from ferrum_numba.linalg.quotients import over_pivot
from ferrum_numba.linalg.warps import WORDS, first_largest, get_run, put_run

_BITS = 4  # a tag has a row's position, and then so many for its block and for its warp


def _pivot_row(
    rows: Rows,
    trade: Trade,
    block: Block,
    held: Sequence[Any],
    sizes: Sequence[Value],
    positions: Sequence[Value],
) -> tuple[Value, Value]:
    """Its position, and the address of a copy. A record has a size and a tag, and then a row."""
    size, position = first_largest(sizes, positions)
    tag = (position << _BITS | block.number) << _BITS | rows.warp
    heading, own = (size, *[tag] * (WORDS - size.dtype.itemsize // 4)), trade.posted(rows.warp)
    for row, each in zip(held, positions, strict=True):
        when(each == position, partial(put_run, own, (heading, row)))

    def best(records: Value, count: int) -> Value:
        size, tag, *_ = get_run(records + (rows.lane & count - 1) * trade.pitch, heading)
        return first_largest([size], [tag])[1]

    def summary(offset: Value) -> Any:
        warp = best(trade.posted(0), rows.shape.warps) & 2**_BITS - 1
        return get_run(trade.posted(warp) + offset, heading)

    records, count = trade.finish(WIDEST_ACCESS + len(held[0]) * rows.a.dtype.itemsize, summary)
    tag = best(records, count)
    record = tag >> _BITS * (rows.shape.blocks > 1) & 2**_BITS - 1
    return tag >> 2 * _BITS, records + record * trade.pitch + WIDEST_ACCESS


def factor(
    shape: PanelShape, block: Block, a: Tile, out: Tile, pivots: Tile, offset: Value
) -> None:
    trade, rows = (
        Trade(shape, block, WIDEST_ACCESS + shape.width * a.dtype.itemsize),
        Rows(shape, block, a, out),
    )
    rows.load()
    trade.open()
    positions, exchanged = Carried(rows.numbers), Carried(rows.lane)
    for k, held in rows.steps():
        now = positions.get()
        sizes = [
            where((i >= k) & (i < a.rows), size_bits(row[0]), -1)
            for i, row in zip(now, held, strict=True)
        ]
        p, address = _pivot_row(rows, trade, block, held, sizes, now)
        pivot, *others = get_run(address, held[0])
        element = get_run(address + (rows.lane & len(others)) * a.dtype.itemsize, pivot)
        positions.set(tuple(where(i == p, k, where(i == k, p, i)) for i in now))
        rows.advance(k, over_pivot(tuple(row[0] for row in held), pivot), others)
        rows.put_top_row(k, element)
        exchanged.set(where(rows.lane == k, p, exchanged.get()))
    rows.store_for_each_column(pivots, exchanged.get() + offset)
    rows.store_below_diagonal(positions.get())
