"""A frame's way from global memory into the registers of the FFT's first butterflies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx
from ferrum_numba.backends.cuda.limits import CACHE_LINE
from ferrum_numba.fft.cuda.memories import GlobalLine, address_of, look_up, registers
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, clamped, minimum, where
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.arithmetic import Extent, extended, slope_factor
from ferrum_numba.signal.spectral.cuda_specs import (
    Constants,
    FramesKernel,
    SignalWalk,
    Source,
    shuffled_lanes,
)

_FAR = 1 << 29  # beyond any frame's samples and their images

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

    @property
    def _wanted(self) -> list[Slot]:
        return [s for slot in self.slots for s in self._samples_of(slot) if not s.is_void]

    def _frame(self, number: Value) -> GlobalLine:
        given, access = self.given, self.source.access
        step = access.dtype.itemsize if access.contiguous else self.walk.step
        start = self.signal + given.start * step + number * (given.hop * step)
        return GlobalLine(access, self.spec.precision, start, self.walk.step, True)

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
        length, boundary = self.walk.length, self.source.boundary
        assert boundary is not None

        @functools.cache
        def seen_from(origin: Index) -> tuple[GlobalLine, Extent]:
            """A thread's samples then have constant indices, which take no registers."""
            own = origin.staged().astype(np.int64)
            ends = 0 * length, length - 1, length + self.given.margin
            extent = (clamped(end - position - own, -_FAR, _FAR).astype(np.int32) for end in ends)
            return replace(line, start=line.start + own * line.step), Extent(*extent)

        def sample(slot: Slot) -> Complex:
            own, extent = seen_from(slot.index.varying)

            def read(index: Any, valid: Condition) -> Complex:
                return own.load(index, both(valid, slot.valid))

            return extended(read, slot.index.offset, extent, boundary)

        return {slot: sample(slot) for slot in wanted}

    def _load(self, number: Value) -> Samples:
        """A frame beyond the last, which only an average has, is zeros."""
        spec, given, walk = self.spec, self.given, self.walk
        position = given.start + number * given.hop
        line = self._frame(number)
        if self.source.boundary is None:
            return self._inside(line)
        inside = (position >= 0) & (position + spec.window_size <= walk.length)
        if spec.averaged:
            inside &= number < given.frames
            position = where(number < given.frames, position, walk.length + given.margin)
        wanted, zero = self._wanted, constant(0, spec.precision)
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
        ahead = place * (CACHE_LINE // step)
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

    def _trend(self, samples: Samples) -> list[Complex]:
        """The mean and, if the trend is linear, the slope."""
        size, terms = self.spec.window_size, [list(samples.values())]
        if self.spec.detrend == "linear":
            terms.append([z * self._distance(slot.index) for slot, z in samples.items()])
        total, *moment = self.totals([pairwise(operator.add, each) for each in terms])
        exact = size.bit_count() == 1  # as a reciprocal
        mean = Complex(*(x * (1 / size) if exact else x / size for x in (total.real, total.imag)))
        return [mean, *(z * slope_factor(size) for z in moment)]

    def _detrended(self, samples: Samples, trend: list[Complex]) -> Samples:
        samples = {slot: z - trend[0] for slot, z in samples.items()}
        for slope in trend[1:]:
            samples = {slot: z - slope * self._distance(slot.index) for slot, z in samples.items()}
        return samples

    def _window(self, slot: Slot) -> list[Complex]:
        """Zero where a thread has no sample."""
        spec, table = self.spec, self.given.window
        valid = self._samples_of(slot)[0].valid
        if spec.recipe.paired or spec.complex_window:
            z = look_up(table, slot.index, spec.precision, valid)
            return [z] if spec.complex_window else [Complex(z.real), Complex(z.imag)]
        address = address_of(table, slot.index, spec.precision.itemsize)
        return [Complex(*ptx.load_table(*address, spec.precision, 1, valid))]

    def _first_of(self, number: Value) -> Value:
        """Where no frame leaves the signal, the last ones stand in for those beyond them."""
        if self.source.boundary is not None or not self.spec.averaged:
            return number
        return minimum(number, self.given.frames - (1 + self.spec.twins))

    def samples(self, number: Value) -> Samples:
        """Those of frame `number` and, for twins, of the next as their imaginary parts."""
        spec, first = self.spec, self._first_of(number)
        samples = self._load(first)
        if spec.shared_hop and self.source.boundary is None:
            line = self._frame(first)
            for slot, z in list(samples.items()):
                later = slot.at(slot.index + spec.shared_hop)
                second = samples[later] if later in samples else line.load(later.index, slot.valid)
                samples[slot] = Complex(z.real, second.real)
        elif spec.twins:
            seconds = self._load(first + 1)
            samples = {slot: Complex(z.real, seconds[slot].real) for slot, z in samples.items()}
        if spec.averaged and self.source.access.contiguous and not spec.loads_ahead:
            self._prefetch(first + spec.twins)
        return samples

    def _without_stand_ins(self, number: Value) -> Callable[[Complex], Complex]:
        """Multiplies by 0 or 1, which costs nothing when it is fused with removing the mean."""
        first = self._first_of(number)
        if first is number:
            return lambda z: z
        counts = first >= number, first + self.spec.twins >= number
        real, imag = (each.astype(self.spec.precision) for each in counts)
        return lambda z: Complex(z.real * real, (z * imag).imag)

    def window(self, slot: Slot) -> list[Complex]:
        def scaled() -> list[Complex]:
            window = self._window(slot)
            return [w * self.given.gain for w in window] if self.spec.given_window else window

        return remember(("window", slot), scaled)

    def windowed(
        self, number: Value, samples: Samples | None = None, trend: Sequence[Complex] = ()
    ) -> Held:
        """The FFT's input from frame `number`. Its `trend` is found unless that is given."""
        spec, samples = self.spec, samples or self.samples(number)
        counted = self._without_stand_ins(number)
        trend = [*map(counted, trend or self._trend(samples))] if spec.detrend else []
        samples = {slot: counted(z) for slot, z in samples.items()}
        samples = self._detrended(samples, trend) if trend else samples
        held: Held = {}
        for slot in self.slots:
            own = [samples[each] for each in self._samples_of(slot) if not each.is_void]
            products = list(map(operator.mul, own, self.window(slot) if own else []))
            if spec.recipe.paired:
                products = [Complex(*(z.real for z in products))] if products else []
            held[slot] = products[0] if products else Complex(0.0)
        return held
