"""A frame's way from global memory into the registers of the FFT's first butterflies."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx
from ferrum_numba.fft.cuda.memories import GlobalLine, address_of, look_up, registers
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, clamped, where
from ferrum_numba.jit.indices import Index, staged
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.arithmetic import Extent, extended, slope_factor
from ferrum_numba.signal.spectral.cuda import (
    Constants,
    FramesKernel,
    SignalWalk,
    Source,
    shuffled_lanes,
)

_FAR = 1 << 29  # beyond any frame's samples and their images
_CACHE_LINE = 128

Samples = dict[Slot, Complex]  # a slot's index is that of a sample in the frame


@dataclass
class Framer:
    """`slots` are the FFT's inputs, and `signal` is the address of sample 0."""

    spec: FramesKernel
    given: Constants
    space: Workspace
    slots: list[Slot]
    source: Source
    walk: SignalWalk
    signal: Value

    @property
    def _parts(self) -> int:
        return 2 if self.source.access.dtype.kind == "c" else 1

    def _samples_of(self, slot: Slot) -> list[Slot]:
        each, size = 1 + self.spec.recipe.paired, self.spec.window_size
        places = (slot.at(each * slot.index + i) for i in range(each))
        return [place.only_if_below(place.index, size) for place in places]

    def _is_pair(self, samples: list[Slot]) -> bool:
        """Whether one access serves both."""
        return len(samples) == 2 and (self.spec.window_size % 2 == 0 or not samples[1].guards)

    def _inside(self, line: GlobalLine) -> Samples:
        found: Samples = {}
        for slot in self.slots:
            samples = [each for each in self._samples_of(slot) if not each.is_void]
            if self._is_pair(samples):
                pair = line.load(slot.index, samples[0].valid, pair=True)
                found |= {samples[0]: Complex(pair.real), samples[1]: Complex(pair.imag)}
            else:
                found |= {each: line.load(each.index, each.valid) for each in samples}
        return found

    def _at_an_end(self, line: GlobalLine, position: Value, wanted: list[Slot]) -> Samples:
        def relative(index: Value) -> Value:
            return clamped(index - position, -_FAR, _FAR).astype(np.int32)

        length, boundary = self.walk.length, self.source.boundary
        if boundary is None:
            return dict.fromkeys(wanted, Complex(0.0))
        extent = Extent(*map(relative, (0 * length, length - 1, length + self.given.margin)))

        def sample(slot: Slot) -> Complex:
            def read(index: Any, valid: Condition) -> Complex:
                return line.load(index, both(valid, slot.valid))

            return extended(read, staged(slot.index), extent, boundary)

        return {slot: sample(slot) for slot in wanted}

    def _load(self, number: Value) -> Samples:
        """A frame beyond the last, which only an average has, is zeros."""
        spec, given, walk = self.spec, self.given, self.walk
        position = given.start + number * given.hop
        start = self.signal + position * walk.step
        line = GlobalLine(self.source.access, spec.precision, start, walk.step, True)
        if self.source.boundary is None and not spec.averaged:
            return self._inside(line)
        inside = (position >= 0) & (position + spec.window_size <= walk.length)
        if spec.averaged:
            inside &= number < given.frames
            position = where(number < given.frames, position, walk.length + given.margin)
        wanted = [s for slot in self.slots for s in self._samples_of(slot) if not s.is_void]
        zero = constant(0, spec.precision)
        kept = {slot: [Variable(zero) for _ in range(self._parts)] for slot in wanted}

        def keep(samples: Samples) -> None:
            for slot, z in samples.items():
                for part, value in zip(kept[slot], registers(z, spec.precision), strict=False):
                    part.set(value)

        branch(
            inside,
            lambda: keep(self._inside(line)),
            lambda: keep(self._at_an_end(line, position, wanted)),
        )
        return {slot: Complex(*(part.get() for part in parts)) for slot, parts in kept.items()}

    def _prefetch(self, number: Value) -> None:
        """Send for what the next turn of an average adds to these frames."""
        given, step = self.given, self.source.access.dtype.itemsize
        place = (self.space.team.thread % self.spec.tile.width).staged().astype(np.int64)
        ahead = place * (_CACHE_LINE // step)
        position = given.start + number * given.hop + self.spec.window_size + ahead
        wanted = (ahead < (1 + self.spec.twins) * given.hop) & (position < self.walk.length)
        ptx.prefetch(self.signal + position * step, wanted & (position >= 0))

    def totals(self, own: list[Complex]) -> list[Complex]:
        """The sums over a frame's threads, with the same bits in all of them."""
        space, tile, precision = self.space, self.spec.tile, self.spec.precision
        parts = [
            [x for x in (z.real, z.imag) if isinstance(x, Value)] or registers(z, precision, 1)
            for z in own
        ]
        lanes = shuffled_lanes(tile)
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            parts = [[x + collectives.shuffle("bfly", x, distance) for x in z] for z in parts]
        totals, groups = [Complex(*z) for z in parts], tile.width // lanes
        if groups == 1:
            return totals
        (seat,) = space.team.deal(tile.width, across=False)
        line, (group, lane) = space.line(seat, tile.capacity), divmod(seat.index, lanes)
        space.begin_writing()
        for i, total in enumerate(totals):
            line.store(group + i * groups, total, lane < 1)
        space.barrier()  # every group has left its sums
        sums = [[line.load(g + i * groups, True) for g in range(groups)] for i in range(len(own))]
        added = [pairwise(operator.add, terms) for terms in sums]
        return [z if len(p) == 2 else Complex(z.real) for z, p in zip(added, parts, strict=True)]

    def as_real(self, index: Index, origin: float = 0.0) -> Any:
        """`index - origin`, with one conversion for all of a thread's."""
        if not index.terms:
            return index.offset - origin
        varying, precision = index.varying, self.spec.precision
        real = remember(("real", varying), lambda: varying.staged().astype(precision))
        return real + (index.offset - origin)

    def _distance(self, index: Index) -> Any:
        return self.as_real(index, (self.spec.window_size - 1) / 2)

    def _detrended(self, samples: Samples) -> Samples:
        size, linear = self.spec.window_size, self.spec.detrend == "linear"
        terms = [list(samples.values())]
        if linear:
            terms.append([z * self._distance(slot.index) for slot, z in samples.items()])
        total, *moment = self.totals([pairwise(operator.add, each) for each in terms])
        mean = Complex(*(x / size for x in (total.real, total.imag)))
        samples = {slot: z - mean for slot, z in samples.items()}
        if not linear:
            return samples
        slope = moment[0] * slope_factor(size)
        return {slot: z - slope * self._distance(slot.index) for slot, z in samples.items()}

    def _window(self, slot: Slot) -> list[Complex]:
        """Zero where a thread has no sample."""
        spec, table = self.spec, self.given.window
        valid = self._samples_of(slot)[0].valid
        if spec.recipe.paired or spec.complex_window:
            z = look_up(table, slot.index, spec.precision, valid)
            return [z] if spec.complex_window else [Complex(z.real), Complex(z.imag)]
        address = address_of(table, slot.index, spec.precision.itemsize)
        return [Complex(*ptx.load_table(*address, spec.precision, 1, valid))]

    def windowed(self, number: Value) -> Held:
        """The FFT's input from frame `number` and, for twins, the next."""
        spec, samples = self.spec, self._load(number)
        if spec.twins:
            second = self._load(number + 1)
            samples = {slot: Complex(z.real, second[slot].real) for slot, z in samples.items()}
        if spec.averaged and self.source.access.contiguous:
            self._prefetch(number + spec.twins)
        if spec.detrend:
            samples = self._detrended(samples)
        held: Held = {}
        for slot in self.slots:
            own = [samples[each] for each in self._samples_of(slot) if not each.is_void]
            window = self._window(slot) if own else []
            window = [w * self.given.gain for w in window] if spec.given_window else window
            products = list(map(operator.mul, own, window))
            if spec.recipe.paired:
                products = [Complex(*(z.real for z in products))] if products else []
            held[slot] = products[0] if products else Complex(0.0)
        return held
