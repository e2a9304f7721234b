"""Tiles of a matrix, and their way between shared memory and any strides, in `@unrolled` code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.blas.cuda.operands import Access, Steps
from ferrum_numba.blas.cuda.writing import address_of
from ferrum_numba.blas.triangular.cuda import Squares
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import Condition, where
from ferrum_numba.jit.values import Value
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions.cuda import log2

Wanted = Callable[[Value, Value], Condition]


class Tile:
    """Its odd pitch spreads a column, as well as a row, over the banks."""

    def __init__(self, address: Value, shape: tuple[int, int], dtype: DType) -> None:
        self.address, self.shape, self.dtype = address, shape, dtype
        self.pitch = (shape[1] | 1) * dtype.itemsize
        self.nbytes = shape[0] * self.pitch

    def at(self, row: Any, column: Any) -> Tile:
        """With another origin, from which `get` and `put` count in constants."""
        moved = self.address + (row * self.pitch + column * self.dtype.itemsize)
        return Tile(moved, self.shape, self.dtype)

    def get(self, row: int = 0, column: int = 0) -> Any:
        size = self.dtype.itemsize
        offset = row * self.pitch + column * size
        return load_elements(self.address, offset, self.dtype, 1, size, load=ptx.load_shared)[0]

    def put(self, row: int, column: int, number: Any) -> None:
        size = self.dtype.itemsize
        offset = row * self.pitch + column * size
        store_elements(self.address, offset, self.dtype, [number], size, store=ptx.store_shared)


class Transfer:
    """The threads form a `patch` that steps over the tile.

    They lie along its rows, or along its columns if the matrix `runs_down`, so that one kernel
    reads either order in whole sectors.
    """

    def __init__(
        self,
        tile: Tile,
        access: Access,
        steps: Steps,
        thread: Value,
        patch: tuple[int, int],
        runs_down: Condition = False,
    ) -> None:
        (height, width), self._access, self._steps = patch, access, steps
        self._row = where(runs_down, thread & height - 1, thread >> log2(width))
        self._column = where(runs_down, thread >> log2(height), thread & width - 1)
        self._tile = tile.at(self._row, self._column)
        rows, columns = range(0, tile.shape[0], height), range(0, tile.shape[1], width)
        self._offsets = [(i, j) for i in rows for j in columns]
        self._height = height

    def _places(self, corner: Value, wanted: Wanted) -> Iterator[tuple[Value, Condition]]:
        start = address_of(corner, self._steps, (), self._row, self._column)
        for i, j in self._offsets:
            if i and not j:
                start += self._steps.down * self._height
            yield start + self._steps.across * np.int64(j), wanted(self._row + i, self._column + j)

    def fetch(self, corner: Value, wanted: Wanted) -> tuple[Any, ...]:
        """This thread's elements, or zeros, still to be `put`."""
        dtype, alignment = self._access.dtype, self._access.alignment
        places = self._places(corner, wanted)
        return tuple(load_elements(at, 0, dtype, 1, alignment, ok)[0] for at, ok in places)

    def put(self, numbers: Sequence[Any], change: Callable[[Any], Any] = lambda x: x) -> None:
        for offset, number in zip(self._offsets, numbers, strict=True):
            self._tile.put(*offset, change(cast(number, self._tile.dtype)))

    def drain(self, corner: Value, wanted: Wanted) -> None:
        numbers = [self._tile.get(*offset) for offset in self._offsets]
        for number, (at, ok) in zip(numbers, self._places(corner, wanted), strict=True):
            store_elements(at, 0, self._access.dtype, [number], self._access.alignment, ok)


def squarest(threads: int, shape: tuple[int, int]) -> tuple[int, int]:
    """The patch of so many threads within a tile."""
    height = min(shape[0], max(1 << log2(threads) // 2, threads // shape[1]))
    return height, threads // height


def square_of_block(given: Squares) -> tuple[Value, Value, Value, list[Value]]:
    """Its row and column among a lower triangle's squares, whether it has one, and its item.

    A row of squares and its opposite fill one row of the grid.
    """
    across, down, *item = coordinates_of(ptx.block_index().view(np.uint32), given.sizes)
    across, down = across.view(np.int32), down.view(np.int32)
    row = where(across <= down, down, given.tiles - 1 - down)
    column = where(across <= down, across, across - down - 1)
    return row, column, (across <= down) | (row != down), item
