"""The kernel that `cuda` describes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.boundaries import folded
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.polyphase import problem as engine
from ferrum_numba.signal.wavelets.cuda import SHARED_ROWS, THREADS, Constants, PlaneKernel, Side

_ROWS_AT_ONCE = 4


def _dot(pairs: Iterable[tuple[Value, Value]]) -> Value:
    return reduce(operator.add, (weight * x for weight, x in pairs))


def _picked(choices: Sequence[Value], which: Any) -> Value:
    """Of one or two."""
    return choices[0] if len(choices) == 1 else where(which == 0, *choices)


class _Tile:
    def __init__(self, spec: PlaneKernel, buffers: Sequence[Value], given: Constants) -> None:
        self.spec, self.given, self.form, self.size = (
            spec,
            given,
            spec.access.form,
            spec.dtype.itemsize,
        )
        number = ptx.block_index().view(np.uint32)
        *offsets, row, column = strided_offsets(number, given.grid.sizes, *given.grid.strides)
        self.starts = list(map(operator.add, buffers, offsets))
        self.row, self.column = row.astype(np.int32), column.astype(np.int32)
        self.shared = ptx.shared_address(static_shared(SHARED_ROWS * THREADS * self.size))

    def _place(self, side: Side, first_output: Value, element: Value) -> Value:
        """In a source, of the tile's element; or -1 for a zero."""
        size, folded_size, fold, rule, _ = (x.astype(np.int32) for x in side.line)
        index = (
            first_output * self.spec.rate.down // self.spec.rate.up + self.given.origin + element
        )
        is_zero = (rule == engine.CONSTANT) & ((index < 0) | (index >= size))
        return where(is_zero, -1, minimum(folded(index, folded_size, fold), size - 1))

    def _weights(self, source: int, result: int, phase: int) -> list[Value]:
        """For the elements of an output's window, in their order."""
        up, _, _, length = self.spec.rate
        start = (source * self.form.results + result) * length
        return list(self.given.bank[start + phase : start + length : up][::-1])

    def _array(self, first: int, count: int, which: Any, column: Value) -> tuple[Value, Value]:
        """Of one of `count` neighbouring arrays: a column's address, and the rows' stride."""
        each = self.starts, self.given.columns.steps, self.given.rows.steps
        start, step, pitch = (_picked(xs[first : first + count], which) for xs in each)
        return start + column.astype(np.int64) * step, pitch

    def along_columns(self) -> None:
        """Each thread reads a column of the sources, and leaves its sums in shared memory."""
        spec, given, form, thread = self.spec, self.given, self.form, ptx.thread_index()
        (up, down, phase, _), height = spec.rate, spec.tile[0]
        band, element = thread // (THREADS // form.sources), thread & THREADS // form.sources - 1
        column, lane = self._place(given.columns, self.column, element), ptx_sync.lane_index()
        count = spec.reach(height)
        places = [self._place(given.rows, self.row, lane + i) for i in range(0, count, WARP)]
        rows = [shuffle("idx", places[i // WARP], i % WARP) for i in range(count)]

        def read(source: int) -> list[Value]:
            start, pitch = self._array(source * form.sources, form.sources, band, column)
            wanted = ((start + row.astype(np.int64) * pitch, row | column >= 0) for row in rows)
            held = (
                load_elements(at, 0, form.stored, 1, spec.access.reads, ok) for at, ok in wanted
            )
            return [x.astype(spec.dtype) for (x,) in held]

        columns = [read(source) for source in range(form.sources)]
        for output, result in product(range(height), range(form.results)):
            first, turn = divmod(output * down + phase, up)
            total = _dot(
                pair
                for source, xs in enumerate(columns)
                for pair in zip(self._weights(source, result, turn), xs[first:], strict=False)
            )
            offset = (result * height + output) * THREADS * self.size
            ptx.store_shared(self.shared + thread * self.size, offset, [total])

    def _window(self, address: Value) -> list[Value]:
        """Of each source in turn. Going down by two, pairs keep neighbours out of one bank."""
        rate, dtype, apart = self.spec.rate, self.spec.dtype, THREADS // self.form.sources
        starts = product(range(self.form.sources), range(0, rate.taps, rate.down))
        offsets = ((source * apart + i) * self.size for source, i in starts)
        return [x for at in offsets for x in ptx.load_shared(address, at, dtype, rate.down)]

    def along_rows(self) -> None:
        """Each thread writes a column of the results."""
        spec, given, form, thread = self.spec, self.given, self.form, ptx.thread_index()
        (up, down, phase, _), (height, width) = spec.rate, spec.tile
        band, output = thread // (THREADS // form.results), thread & THREADS // form.results - 1
        time, column = output * down + phase, self.column + output
        which = band if form.results > 1 else time & up - 1
        choices = [
            [w for source in range(form.sources) for w in self._weights(source, result, turn)]
            for result, turn in product(range(form.results), range(up))
        ]
        weights = [_picked(each, which) for each in zip(*choices, strict=True)]
        rows = minimum(given.rows.outputs - self.row, height).astype(np.int32)

        def write(result: int) -> None:
            first = form.sources**2 + result * form.results
            start, pitch = self._array(first, form.results, band, column)
            windows = self.shared + (time // up + result * height * THREADS) * self.size
            for top in loop(constant(0, np.int32), rows, _ROWS_AT_ONCE, rolled=True):
                for row in (top + i for i in range(_ROWS_AT_ONCE)):
                    xs = self._window(windows + row * (THREADS * self.size))
                    total = _dot(zip(weights, xs, strict=True))
                    at = start + (self.row + row).astype(np.int64) * pitch
                    store_elements(at, 0, spec.dtype, [total], spec.access.writes, row < rows)

        for result in range(form.results):
            when((output < width) & (column < given.columns.outputs), partial(write, result))


def build(spec: PlaneKernel) -> Any:
    @unrolled
    def filter_tile(buffers: tuple[Value, ...], given: Constants) -> None:
        tile = _Tile(spec, buffers, given)
        tile.along_columns()
        ptx.barrier()  # a thread's window has sums that others made
        tile.along_rows()

    @cuda_jit
    def wavelet_plane(buffers: tuple[int, ...], constants: Constants) -> None:
        """A block keeps 32 rows of 128 sums in shared memory, between the two axes."""
        filter_tile(buffers, constants)

    return wavelet_plane
