"""What a GPU kernel can make of a frame's powers: sums over bands, or one number."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.fft.cuda.memories import address_of, registers
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, where
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.arithmetic import TAPS, logarithm
from ferrum_numba.signal.spectral.cuda_frames import Framer
from ferrum_numba.signal.spectral.cuda_specs import (
    band_pitch,
    band_threads,
)
from ferrum_numba.signal.spectral.cuda_team import Seated
from ferrum_numba.signal.spectral.summaries import Term


@dataclass(frozen=True)
class HeldSpectrum:
    """Each of a frame's threads has some `bins`: their numbers and values, and if they exist."""

    framer: Framer
    bins: list[tuple[Index, Value, Condition]]

    def total(self, term: Term) -> Value:
        terms = [where(valid, term(self.framer.as_real(k), x), 0.0) for k, x, valid in self.bins]
        return self.framer.totals([Complex(pairwise(operator.add, terms))])[0].real

    def bins_short_of(self, threshold: Value) -> Value:
        """By bisection, since neighbouring bins are in different threads."""
        spec = self.framer.spec
        count, bits = Variable(constant(0, spec.precision)), (spec.n // 2).bit_length()
        for turn in loop(constant(0, np.int32), bits, rolled=True):
            more = count.get() + ((1 << bits - 1) >> turn).astype(spec.precision)
            running = self.total(lambda k, x, more=more: where(more > k, x, 0.0))  # type: ignore[misc]
            count.set(where(running < threshold, more, count.get()))
        return count.get()


def keep_power(tile: Seated, k: Any, power: Complex, valid: Condition) -> None:
    """In shared memory, for `sum_bands`."""
    spec = tile.spec
    line, pitch = tile.team.thread // spec.tile.width, band_pitch(spec.n // 2 + 1, spec.tile)
    address = address_of(tile.space.base, line * pitch + k, spec.precision.itemsize)
    ptx.store_shared(*address, registers(power, spec.precision, 1), valid)


def sum_bands(tile: Seated) -> None:
    """Neighbouring threads take the same band of neighbouring frames."""
    spec, given, space, precision = tile.spec, tile.given, tile.space, tile.spec.precision
    bins, word = spec.n // 2 + 1, precision.itemsize
    pitch, zero = band_pitch(bins, spec.tile), constant(0, precision)
    for slot in tile.team.deal(TAPS - 1, across=False):
        keep_power(tile, slot.index + bins, Complex(zero), slot.valid)
    space.barrier()  # every power has been written
    across = band_threads(spec.tile)
    first_band, line = divmod(tile.team.thread, across)
    lines = [line + first for first in range(0, spec.tile.lines, across)]
    rows = [tile.row(place, place.number) for place in map(tile.place_of, lines)]
    powers = space.base + (line * (pitch * word)).staged()
    count, step = given.bands.astype(np.int32), spec.tile.threads // across
    for band in loop(first_band.staged(), count, step, rolled=True):
        span = given.band_spans + 16 * band.astype(np.int64)
        first_bin, start, end, _ = ptx.load_table(span, 0, np.int32, 4)
        totals, origin = [Variable(zero) for _ in rows], powers + (first_bin - start) * word
        for tap in loop(start, end, TAPS, rolled=True):
            at = given.band_weights + tap.view(np.uint32).astype(np.int64) * word
            weights = load_parts(at, 0, precision, TAPS, 16, True, ptx.load_table)
            for (i, weight), (j, total) in product(enumerate(weights), enumerate(totals)):
                offset = (j * across * pitch + i) * word
                (power,) = ptx.load_shared(origin + tap * word, offset, precision)
                total.set(total.get() + weight * power)
        for row, total in zip(rows, totals, strict=True):
            value = total.get()
            value = logarithm(value, given.log, given.floor) if spec.logarithmic else value
            row.store(band, Complex(value), True)
