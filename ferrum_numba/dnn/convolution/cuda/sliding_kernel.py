"""The kernel that `sliding` describes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.cuda.writing import address_of, load_run
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.dnn.convolution.cuda.sliding import (
    COPY_BYTES,
    STAGES,
    WARPS,
    Constants,
    SlidingKernel,
)
from ferrum_numba.dnn.numbers import load_numbers, store_numbers
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

Row = list[list[Value]]  # the lane's channels at each column


def _is_below(place: Value, size: Value) -> Value:
    return place.view(np.uint32) < size.view(np.uint32)


class _Warp:
    def __init__(
        self, spec: SlidingKernel, memory: Value, buffers: Sequence[Value], given: Constants,
        number: Value,
    ) -> None:  # fmt: skip
        self.spec, self.memory, self.buffers, self.given = spec, memory, buffers, given
        digits = coordinates_of(number.view(np.uint32), given.counts)
        first, x, y, *self.item = (digit.view(np.int32) for digit in digits)
        self.first, self.lane = first * (WARP * spec.band.channels), ptx.thread_index() & WARP - 1
        self.left, self.top = x * spec.band.width, y * given.height
        self.height = minimum(given.results - self.top, given.height)
        self.channels_left = given.targets.n.astype(np.int32) - self.first
        self.dtype = spec.ending.out.dtype
        self.own_copy = memory + self.lane * WIDEST_ACCESS

    def start_weights(self) -> None:
        spec, filter_bytes = self.spec, math.prod(self.spec.taps) * self.dtype.itemsize
        nbytes = minimum(self.channels_left, WARP * spec.band.channels) * filter_bytes
        own = self.lane * WIDEST_ACCESS
        source = self.buffers[1] + self.first.astype(np.int64) * filter_bytes + own.astype(np.int64)
        for at in range(0, spec.warp_bytes - spec.ring_bytes, COPY_BYTES):
            target = self.own_copy, spec.ring_bytes + at
            ptx_async.copy_async(*target, source + at, WIDEST_ACCESS, own + at < nbytes)

    def own_weights(self) -> Row:
        spec, size, count = self.spec, self.dtype.itemsize, math.prod(self.spec.taps)
        own = self.memory + self.lane * (spec.band.channels * count * size)
        load = partial(load_numbers, own, dtype=self.dtype, count=1, alignment=size)
        return [
            [
                load(spec.ring_bytes + (i * count + tap) * size, load=ptx.load_shared)[0]
                for i in range(spec.band.channels)
            ]
            for tap in range(count)
        ]

    def find_sources(self) -> None:
        """Of each 16 bytes that the lane copies from a row, and whether they are in the image."""
        spec, given, size = self.spec, self.given, self.dtype.itemsize
        left, top = (
            place * stride + start
            for place, stride, start in zip(
                (self.left, self.top), spec.strides, given.starts, strict=True
            )
        )
        places = zip((top, *self.item), given.steps[1:], strict=True)
        first = sum((at.astype(np.int64) * step for at, step in places), self.buffers[0])
        self.row, self.sources = Variable(top), []
        for at in range(0, spec.row_bytes, COPY_BYTES):
            own = (self.lane * WIDEST_ACCESS + at).view(np.uint32)
            column, channel = (
                x.view(np.int32) for x in (own // spec.pixel_bytes, own % spec.pixel_bytes // size)
            )
            inside = _is_below(left + column, given.sizes[0]) & (column < spec.columns)
            address = first + (left + column).astype(np.int64) * given.steps[0]
            address += (self.first + channel).astype(np.int64) * size
            self.sources.append((Variable(address), inside & (channel < self.channels_left)))
        end = top + (self.height - 1) * spec.strides[1] + spec.taps[1]
        self.end = where(end > 0, minimum(end, given.sizes[1].view(np.int32)), 0)

    def stage(self, step: Value) -> Value:
        return (step & STAGES - 1) * (self.spec.ring_bytes // STAGES)

    def start_rows(self, step: Value) -> None:
        spec, target = self.spec, self.own_copy + self.stage(step)
        for down in range(spec.strides[1]):
            wanted = _is_below(self.row.get(), self.end)
            self.row.set(self.row.get() + 1)
            for i, (source, inside) in enumerate(self.sources):
                at = down * spec.row_bytes + i * COPY_BYTES
                ptx_async.copy_async(target, at, source.get(), WIDEST_ACCESS, wanted & inside)
                source.set(source.get() + self.given.steps[1])
        ptx_async.commit_copies()

    def read_rows(self, step: Value) -> list[Row]:
        spec, nbytes = self.spec, self.spec.pixel_bytes // WARP
        own = self.memory + self.lane * nbytes + self.stage(step)
        load = partial(load_numbers, own, load=ptx.load_shared)
        return [
            [
                load(at + j * spec.pixel_bytes, self.dtype, spec.band.channels, nbytes)
                for j in range(spec.columns)
            ]
            for at in range(0, spec.strides[1] * spec.row_bytes, spec.row_bytes)
        ]

    def advance(self, rows: Sequence[Row], age: int) -> None:
        """Sums move to the next age's registers as the first product is added, at no cost."""
        spec, (across, down) = self.spec, self.spec.taps
        totals = list(map(list, self.sums[age - 1].get() if age else self.zeros))
        places = range(across), range(spec.band.channels), range(spec.band.width)
        for y, row in zip(range(age * spec.strides[1], down), rows, strict=False):
            for x, i, j in itertools.product(*places):
                totals[j][i] += row[j * spec.strides[0] + x][i] * self.weights[y * across + x][i]
        self.sums[age].set(tuple(map(tuple, totals)))

    def find_targets(self) -> None:
        """The result and any residual are walked, and the other terms are read once."""
        spec, targets, count = self.spec, self.given.targets, self.spec.band.channels
        exists = self.lane * count < self.channels_left
        self.width = where(exists, targets.m.astype(np.int32) - self.left, 0)
        corner = [self.top - (spec.ages - 1), *self.item], self.left, self.first + self.lane * count
        self.walked, self.terms = {}, {}
        accesses = ("out", spec.ending.out), *spec.ending.terms
        for (name, access), first, steps in zip(
            accesses, self.buffers[2:], targets.steps, strict=True
        ):
            address = address_of(first, steps, *corner)
            if name in ("out", "c"):
                self.walked[name] = access, Variable(address), steps
            else:
                self.terms[name] = load_run(access, address, steps.across, count, exists)

    def next_row_of(self, name: str, width: Value) -> list[tuple[Value, Value]]:
        """The address of each pixel, and whether it exists."""
        _, first, steps = self.walked[name]
        row = [(first.get() + steps.down * j, width > j) for j in range(self.spec.band.width)]
        first.set(first.get() + steps.batch[0])
        return row

    def finish_row(self, rows: Sequence[Row], width: Value, is_due: Value) -> None:
        spec, out, terms = self.spec, self.spec.ending.out, [self.terms] * self.spec.band.width
        if "c" in self.walked:
            access, _, steps = self.walked["c"]
            terms = [
                self.terms | {"c": load_run(access, address, steps.across, out.run, exists)}
                for address, exists in self.next_row_of("c", width)
            ]
        when(is_due, partial(self.advance, rows, spec.ages - 1))
        pixels = zip(self.sums[-1].get(), terms, self.next_row_of("out", width), strict=True)
        for totals, own, (address, exists) in pixels:
            results = [
                spec.ending.finish(total, {name: x[i] for name, x in own.items()})
                for i, total in enumerate(totals)
            ]
            store_numbers(address, 0, out.dtype, results, out.alignment, True, exists)

    def run(self) -> None:
        band, ages, ahead = self.spec.band, self.spec.ages, STAGES - 1
        self.find_sources()
        ptx_async.follow_earlier_launches(self.spec.follows)
        self.start_weights()
        for step in range(ahead):
            self.start_rows(constant(step, np.int32))
        self.find_targets()
        ptx_async.wait_for_copies(ahead - 1)
        ptx.warp_barrier()
        self.weights = self.own_weights()
        self.zeros = ((zero(self.spec.ending.accumulator),) * band.channels,) * band.width
        self.sums = [Carried(self.zeros) for _ in range(ages)]
        for number in loop(0, self.height + (ages - 1), rolled=True):
            ptx_async.wait_for_copies(ahead - 1)
            ptx.warp_barrier()  # these rows have landed, and those before them have been read
            rows, is_due = self.read_rows(number), number >= ages - 1
            self.start_rows(number + ahead)
            self.finish_row(rows, where(is_due, self.width, 0), is_due)
            for age in reversed(range(ages - 1)):
                when(_is_below(number - age, self.height), partial(self.advance, rows, age))
        ptx_async.wait_for_copies(0)


def build(spec: SlidingKernel) -> Any:
    @unrolled
    def slide(shared: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        warp = ptx_sync.shuffle("idx", ptx.thread_index() >> 5, 0)  # so it is known to be uniform
        memory = ptx.shared_address(shared) + warp * spec.warp_bytes
        number = ptx.block_index() * WARPS + warp
        when(number < given.bands, lambda: _Warp(spec, memory, buffers, given, number).run())

    @cuda_jit
    def sliding_convolution(buffers: tuple[int, ...], constants: Constants) -> None:
        """Each step adds the next rows of the image to every row of results that is under way."""
        slide(cuda.shared.array(0, np.uint8), buffers, constants)

    return sliding_convolution
