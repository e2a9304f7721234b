"""Which tile of which product a block computes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.blas.product import Product
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.jit.bundles import choose
from ferrum_numba.jit.control import minimum

_BAND_ROWS = 2048  # so that the tiles in flight form a near square, whose operands stay in L2


class Grid(NamedTuple):
    """Kernel constants. Tiles go down a band, then across it, then by band, item and part of k.

    `sizes` are the tiles of an item, the batch's sizes and the parts. A part is `span` deep.
    """

    tiles: Any
    sizes: tuple[Divisor, ...]
    band: Divisor
    height: Divisor
    last_height: Divisor
    last_band: Any
    span: Any
    k: Any

    @staticmethod
    def of(product: Product, rows: int, columns: int, depth: int, parts: int) -> Grid:
        """For tiles of this size. None of the `parts` may be empty."""
        down, across = ceil_div(product.m, rows), ceil_div(product.n, columns)
        height = ceil_div(down, ceil_div(down, max(1, _BAND_ROWS // rows)))
        last_band, above = divmod(down - 1, height)
        return Grid(
            down * across * product.count * parts,
            tuple(map(Divisor.of, (down * across, *product.batch, parts))),
            Divisor.of(height * across),
            Divisor.of(height),
            Divisor.of(above + 1),
            np.uint32(last_band),
            round_up(ceil_div(product.k, parts), depth),
            product.k,
        )


class Place(NamedTuple):
    """A tile's row and column among the tiles, its item and part, and its range of k."""

    row: Any
    column: Any
    item: list[Any]
    start: Any
    depth: Any


def locate(grid: Grid, tile: Any) -> Place:
    """In `@unrolled` code. The last of the `item`'s coordinates is the part."""
    within, *item = coordinates_of(tile.view(np.uint32), grid.sizes)
    within, band = coordinates_of(within, [grid.band] * 2)
    height = choose(band == grid.last_band, grid.last_height, grid.height)
    row, column = coordinates_of(within, [height] * 2)
    row += band * grid.height.size.astype(np.uint32)
    start = item[-1].astype(np.int64) * grid.span
    return Place(row, column, item, start, minimum(grid.k - start, grid.span))
