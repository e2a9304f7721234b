"""What convolutions need beyond the kernels of a matrix product."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import Place
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.control import loop, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, stack_memory
from ferrum_numba.jit.values import constant


class _Bytes(NamedTuple):
    address: Any
    nbytes: Any


@dataclass(frozen=True)
class Clear(Kernel):
    """Whole cache lines."""

    Arguments = _Bytes

    def emit(self, given: _Bytes) -> None:
        for offset in loop(0, given.nbytes, CACHE_LINE):
            store(given.address + offset, constant(0, np.int64, CACHE_LINE // 8))


class Taps(NamedTuple):
    """So many int64 `offsets` into the image, and a row of `weights` for each."""

    taps: Any
    offsets: Any
    weights: Any


@dataclass(frozen=True)
class TableTiles(RecordKernel):
    """Sums for `lanes * vectors` filters and a few `pixels` at a time, over a table of taps.

    Each filter has its own channel of the image, unless one element `is_shared` by all. A row is
    rounded up to a multiple of `pixels`, so the image and the sums need room for that.
    """

    dtype: DType
    lanes: int
    vectors: int
    pixels: int
    is_shared: bool

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Place, Taps, Place

    def run(self, *records: Any) -> None:
        rows, columns, image, taps, sums = records
        size = self.lanes * self.dtype.itemsize
        vectors = range(0, self.vectors * size, size)
        cells = list(itertools.product(range(self.pixels), vectors))
        for row in loop(0, rows.size):
            for column in loop(0, columns.size, self.pixels):
                first = image.address + row * image.item + column * image.down
                totals = {cell: Variable(constant(0, self.dtype, self.lanes)) for cell in cells}
                for tap in loop(0, taps.taps):
                    at = first + load(taps.offsets + 8 * tap, np.int64)
                    own = taps.weights + tap * vectors.stop
                    weights = {j: load(own + j, self.dtype, self.lanes) for j in vectors}
                    for (i, j), total in totals.items():
                        along, lanes = (0, 1) if self.is_shared else (j, self.lanes)
                        x = load(at + i * image.down + along, self.dtype, lanes)
                        total.set(total.get() + x * weights[j])
                target = sums.address + row * sums.item + column * sums.down
                for (i, j), total in totals.items():
                    store(target + (i * vectors.stop + j), total.get())


class Slide(NamedTuple):
    """Tap t of result i is at `first + i * stride + t * dilation`, and zero outside `size`."""

    first: Any
    stride: Any
    dilation: Any
    size: Any

    def places(self, result: Any, taps: int) -> list[tuple[Any, Any]]:
        """Where each tap is, and whether that is inside."""
        places = (self.first + result * self.stride + tap * self.dilation for tap in range(taps))
        return [(at, at.view(np.uint64) < self.size.view(np.uint64)) for at in places]


@dataclass(frozen=True)
class PixelSums(RecordKernel):
    """Sums for `lanes * vectors` channels of one pixel at a time, each with a filter of its own.

    The image is read where it lies, and `taps` are those of a row and of a column.
    """

    dtype: DType
    lanes: int
    vectors: int
    taps: tuple[int, ...]

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Slide, Slide, Place, Place, Place

    def run(self, *records: Any) -> None:
        rows, columns, down, across, image, weights, sums = records
        size = self.lanes * self.dtype.itemsize
        vectors, zero = range(0, self.vectors * size, size), constant(0, self.dtype, self.lanes)
        padding = stack_memory(vectors.stop)
        for j in vectors:
            store(padding + j, zero)
        for row in loop(0, rows.size):
            for column in loop(0, columns.size):
                taps = down.places(row, self.taps[1]), across.places(column, self.taps[0])
                totals = dict.fromkeys(vectors, zero)
                for tap, ((y, has_row), (x, has_column)) in enumerate(itertools.product(*taps)):
                    at = image.address + y * image.item + x * image.down
                    at, own = where(has_row & has_column, at, padding), tap * vectors.stop
                    for j in vectors:
                        weight = load(weights.address + (own + j), self.dtype, self.lanes)
                        totals[j] += load(at + j, self.dtype, self.lanes) * weight
                for j, total in totals.items():
                    store(sums.address + row * sums.item + column * sums.down + j, total)
