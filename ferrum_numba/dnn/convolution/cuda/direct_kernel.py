"""The kernel that `direct` describes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.division import coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.cuda.factors import as_factors, load_factors, load_words
from ferrum_numba.blas.cuda.writing import Writer
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.cuda.direct import Constants, DirectKernel, row_words
from ferrum_numba.dnn.convolution.cuda.gathering import is_inside, read_entry, window_at
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import both, loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant

_LOADS = 8  # of weights or terms, in flight for each thread


class _Thread:
    def __init__(
        self, spec: DirectKernel, shared: Value, buffers: Sequence[Value], given: Constants
    ) -> None:
        self.spec, self.shared, self.buffers, self.given = spec, shared, buffers, given
        patch, thread, self.dtype = spec.patch, ptx.thread_index(), spec.ending.accumulator
        blocks = coordinates_of(ptx.block_index().view(np.uint32), [given.filter_blocks] * 2)
        across, down = (each.view(np.int32) for each in blocks)
        self.first_filter = across * (patch.lanes * patch.filters)
        self.own_filter = (thread & patch.lanes - 1) * patch.filters
        self.filter = self.first_filter + self.own_filter
        self.line = down * (patch.threads // patch.lanes) + (thread >> patch.lanes.bit_length() - 1)
        self.exists = (self.line < given.windows.lines) & (self.filter < given.filters)
        group = quotient(self.filter.view(np.uint32), given.group_filters)
        self.window = window_at(given.windows, buffers[0], group, self.line)

    def share_weights(self) -> None:
        """A warp reads along a filter."""
        spec, given, thread = self.spec, self.given, ptx.thread_index()
        filters, warps = spec.patch.lanes * spec.patch.filters, spec.patch.threads // WARP
        together = range(0, min(filters, warps * _LOADS), warps)
        for k in loop(thread & WARP - 1, given.products, WARP, rolled=True):
            (offset,) = strided_offsets(k.view(np.uint32), given.depth, given.taps)
            source = self.buffers[1] + offset
            for first in loop(thread >> 5, filters, warps * _LOADS, rolled=True):
                held = []
                for own in (self.first_filter + first + i for i in together):
                    sizes = [given.group_filters] * 2
                    at = source + strided_offsets(own.view(np.uint32), sizes, given.filter_steps)[0]
                    held.append(load_factors(spec.weight, self.dtype, at, own < given.filters))
                target = self.shared + k * spec.pitch + first * self.dtype.itemsize
                for i, weight in zip(together, held, strict=True):
                    ptx.store_shared(target, i * self.dtype.itemsize, weight)

    def start_row(self, number: Value) -> Any:
        """The words of a row of the image, its first tap's place, and each patch row's weights."""
        row, windows, height = self.spec.row, self.given.windows, self.spec.patch.height
        entry = read_entry(windows.table + number * (4 * row_words(height)), 0, row_words(height))
        is_present = is_inside(windows.sizes[1:], self.window.places[1:], entry.places[1:])
        width = where(self.exists & is_present, windows.sizes[0], 0).view(np.uint32)
        left, first = self.window.places[0] + entry.places[0], self.window.address + entry.address
        step = row.access.dtype.itemsize if row.is_pixels else windows.steps[0]
        words = tuple(
            tuple(load_words(row.access, first + step * j, (left + j).view(np.uint32) < width))
            for j in row.loads
        )
        return words, entry.places[0], entry.places[3 : 3 + height]

    def by_column(self, words: Any) -> dict[int, list[Value]]:
        """The channels at each place in a row."""
        row = self.spec.row
        factors = (as_factors(row.access, self.dtype, each) for each in words)
        runs = dict(zip(row.loads, factors, strict=True))
        if not row.is_pixels:
            return runs
        return {j + i: [pixel] for j, run in runs.items() for i, pixel in enumerate(run)}

    def add_taps(
        self, sums: Carried, columns: dict[int, list[Value]], first: Value, taps: range
    ) -> None:
        spec, count, size = self.spec, self.spec.patch.filters, self.dtype.itemsize
        own = self.shared + first * spec.pitch + self.own_filter * size
        totals, alignment = list(map(list, sums.get())), min(WIDEST_ACCESS, count * size)
        for channel, tap in itertools.product(range(spec.row.channels), taps):
            at = own + channel * self.given.channel_bytes, tap * spec.pitch
            weights = load_elements(*at, self.dtype, count, alignment, load=ptx.load_shared)
            for j, i in itertools.product(range(spec.patch.width), range(count)):
                run = columns[j * spec.row.stride + tap * spec.row.dilation]
                totals[j][i] += run[channel if spec.row.channels > 1 else i % len(run)] * weights[i]
        sums.set(tuple(map(tuple, totals)))

    def write(self, sums: Sequence[Carried]) -> None:
        spec, given, run = self.spec, self.given, self.spec.ending.out.run
        x, y, *others = coordinates_of(self.line.view(np.uint32), given.windows.counts)
        for i, row in enumerate(sums):
            top = y.view(np.int32) * spec.patch.height + i
            corner, lines = (x * spec.patch.width, self.filter), row.get()
            if spec.writes_pixels:
                corner, lines = corner[::-1], zip(*lines, strict=True)
            runs = [
                (j, at, line[at : at + run])
                for j, line in enumerate(lines)
                for at in range(0, len(line), run)
            ]
            writer = Writer(spec.ending, self.buffers[2:], given.targets, [top, *others], *corner)
            for first in range(0, len(runs), _LOADS):
                writer.write(runs[first : first + _LOADS], self.exists & (top < given.height))

    def run(self) -> None:
        """A row is on its way while the one before it is multiplied."""
        patch, row = self.spec.patch, self.spec.row
        zeros = ((zero(self.dtype),) * patch.filters,) * patch.width
        sums = [Carried(zeros) for _ in range(patch.height)]
        ahead = Carried(self.start_row(constant(0, np.int32)))
        self.share_weights()
        ptx.barrier()
        last_piece = (self.given.depth[0].size.astype(np.int32) - row.last_taps) * row.dilation
        for number in loop(1, self.given.rows + 1, rolled=True):
            words, piece, firsts = ahead.get()
            columns = self.by_column(words)
            ahead.set(self.start_row(number))
            for total, first in zip(sums, firsts, strict=True):
                add, meets = (
                    partial(self.add_taps, total, columns, first),
                    patch.height == 1 or first >= 0,
                )
                when(meets, partial(add, range(row.last_taps)))
                if rest := range(row.last_taps, row.taps):
                    when(both(meets, piece < last_piece), partial(add, rest))
        self.write(sums)


def build(spec: DirectKernel) -> Any:
    @unrolled
    def sum_patch(shared: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        _Thread(spec, ptx.shared_address(shared), buffers, given).run()

    @cuda_jit
    def direct_convolution(buffers: tuple[int, ...], constants: Constants) -> None:
        """Neighbouring threads have neighbouring filters, or else neighbouring patches."""
        sum_patch(cuda.shared.array(0, np.uint8), buffers, constants)

    return direct_convolution
