"""The GPU's kernel: loads and stores around the FFT's Stockham stages."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.limits import CACHE_LINE
from ferrum_numba.fft.butterflies import rotate
from ferrum_numba.fft.cuda.cores import Stockham
from ferrum_numba.fft.cuda.kernels import seated
from ferrum_numba.fft.cuda.memories import GlobalLine, look_up
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.specs import Access
from ferrum_numba.fft.cuda.twiddles import coarse_step
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.recipes import swapped
from ferrum_numba.jit.boundaries import is_inside
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, clamped, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, step, unrolled
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.convolution.blocks.cuda import BlockKernel, Constants
from ferrum_numba.signal.convolution.blocks.mending import direct_sum, is_spoiled
from ferrum_numba.signal.convolution.blocks.problem import RESULT, SIGNAL, TAPS


class Shifted(Stockham):
    """The transform whose element j is first weighted by i ** (j / size), and its inverse.

    Of each weight, the part that is the same in every thread is a constant. The rest is in the
    twiddles: on the way out in those of the tables, and on the way back in the last stage's.
    """

    def _weighted(self, held: Held) -> Held:
        radix = self.core.radices[0]
        return {
            slot: rotate(z, -(t % radix), 4 * radix) for t, (slot, z) in enumerate(held.items())
        }

    def forward(self, held: Held, across: bool) -> Held:
        return self.transform(self._weighted(held), across, across)

    def inverse(self, held: Held, across: bool) -> Held:
        turned = {slot: swapped(z) for slot, z in held.items()}
        results = self._weighted(self.transform(turned, across, across, backwards=True))
        return {slot: swapped(z) for slot, z in results.items()}

    def _twiddles(
        self, table: Value, start: int, span: int, radix: int, butterfly: list[Slot]
    ) -> list[Complex]:
        plain = super()._twiddles(table, start, span, radix, butterfly)
        if table is self.tables[0] or span * radix < self.length:
            return plain
        position, coarse = butterfly[0].index % span, coarse_step(radix)
        fetch = partial(look_up, self.tables[2], position, self.space.precision)
        weight = remember((self.tables[2], position), fetch)
        return [plain[j - j % coarse] * weight * plain[j % coarse] for j in range(radix)]


def within(position: Value, period: int) -> Value:
    return clamped(position, 0, period).astype(np.int32)


@dataclass(frozen=True)
class Part:
    """A line as a block sees it. Only its `count` elements from `low` on, if given, exist."""

    line: GlobalLine
    low: Value | None
    count: Value

    def _has(self, slot: Slot, index: Index) -> Condition:
        if self.low is None:
            return both(slot.valid, index < self.count)
        beyond = index.varying.staged() - self.low + index.offset
        return both(slot.valid, beyond.view(np.uint32) < self.count.view(np.uint32))

    def load(self, slot: Slot, shift: int = 0) -> Complex:
        return self.line.load(slot.index + shift, self._has(slot, slot.index + shift))

    def store(self, slot: Slot, z: Complex, shift: int = 0) -> None:
        self.line.store(slot.index + shift, z, self._has(slot, slot.index + shift))

    def load_block(self, slots: list[Slot], halves: int, size: int) -> Held:
        if halves == 1:
            return {slot: self.load(slot) for slot in slots}
        return {s: Complex(self.load(s).real, self.load(s, size).real) for s in slots}

    def store_block(self, held: Held, halves: int, size: int) -> None:
        for slot, z in held.items():
            self.store(slot, z)
            if halves == 2:
                self.store(slot, Complex(z.imag), size)


class _Block:
    """One thread's share of the block of samples that its line of the tile takes."""

    def __init__(
        self, spec: BlockKernel, pointers: tuple[Value, ...], given: Constants, shared: Value
    ) -> None:
        self.spec, self.given, self.size = spec, given, spec.core.size
        counter = np.uint64 if spec.wide else np.uint32
        space, first = seated(spec.tile, spec.precision, spec.across, counter, shared)
        self.core = Shifted(spec.core, space, given.tables)
        self.slots = self.core.input_slots(spec.across)
        number = first + self.slots[0].line.staged().astype(counter)
        total = given.blocks.astype(counter)
        self.exists = number < total
        *offsets, self.first = strided_offsets(
            minimum(number, total - 1), given.sizes, *given.strides
        )
        self.starts = [pointer + at for pointer, at in zip(pointers, offsets, strict=True)]
        self.held: Held = {}
        if spec.role != "keeps" and spec.arrays[SIGNAL].contiguous and not spec.across:
            self._prefetch()
        ptx_async.follow_earlier_launches(spec.follows)

    def _prefetch(self) -> None:
        """Its samples start for the cache at once, even while the kernel before it still runs."""
        spec, given, itemsize = self.spec, self.given, self.spec.arrays[SIGNAL].dtype.itemsize
        samples, each = self.size * (1 if spec.halved else spec.halves), CACHE_LINE // itemsize
        for start in range(0, samples, spec.tile.width * each):
            own = self.slots[0].index.staged() * each + start
            index, line = self.first + given.origin + own, self.starts[SIGNAL]
            ptx.prefetch(line + index * itemsize, (own < samples) & is_inside(index, given.length))

    def _line(self, which: int, origin: Any = 0) -> GlobalLine:
        spec, stride = self.spec, self.given.along[which]
        start = self.starts[which] + origin * stride
        return GlobalLine(spec.arrays[which], spec.precision, start, stride, True)

    @property
    def _spectrum(self) -> GlobalLine:
        spec, dtype = self.spec, complex_dtype(self.spec.precision)
        access = Access(dtype, not spec.across, dtype.itemsize)
        return GlobalLine(
            access, spec.precision, self.starts[-1], self.given.along[-1], self.exists
        )

    def _taps(self) -> Held:
        count = within(self.given.taps, self.size * self.spec.halves)
        return Part(self._line(TAPS), None, count).load_block(
            self.slots, self.spec.halves, self.size
        )

    def _scaled_spectrum(self, taps: Held) -> Held:
        spectrum = self.core.forward(taps, self.spec.across)
        return {slot: z * (1 / self.size) for slot, z in spectrum.items()}

    def keep_spectrum(self) -> None:
        line = self._spectrum
        for slot, z in self._scaled_spectrum(self._taps()).items():
            line.store(slot.index, z, slot.valid)

    def load(self) -> None:
        spec, given, period = self.spec, self.given, self.size * self.spec.halves
        origin = self.first + given.origin
        low, high = within(-origin, period), within(given.length - origin, period)
        part = Part(self._line(SIGNAL, origin), None if spec.halved else low, high - low)
        self.held = part.load_block(self.slots, 1 if spec.halved else spec.halves, self.size)

    def filter(self) -> None:
        across = self.spec.across
        if self.spec.role == "makes":
            weights = self._scaled_spectrum(self._taps())
            spectrum = self.core.forward(self.held, across)
        else:
            spectrum, line = self.core.forward(self.held, across), self._spectrum
            weights = {slot: line.load(slot.index, slot.valid) for slot in spectrum}
        self.held = self.core.inverse({s: z * weights[s] for s, z in spectrum.items()}, across)

    def store(self) -> None:
        given = self.given
        count = where(self.exists, minimum(given.step, given.results - self.first), 0)
        skip, count = given.skip.astype(np.int32), count.astype(np.int32)
        part = Part(self._line(RESULT, self.first - given.skip), skip, count)
        part.store_block(self.held, self.spec.halves, self.size)
        if self.spec.mends:
            when(is_spoiled(next(iter(self.held.values()))), partial(self._mend, part))

    def _mend(self, part: Part) -> None:
        """Each thread sums again the results that it has just written."""
        spec, given, span = self.spec, self.given, self.size // self.spec.core.radices[0]
        signal, tap = self._line(SIGNAL), partial(self._line(TAPS).load, valid=True)
        for butterfly in loop(self.slots[0].index.staged(), span, spec.tile.width, rolled=True):
            for index in loop(butterfly, self.size * spec.halves, span, rolled=True):

                def mend(index: Value = index) -> None:
                    position, zero = self.first + given.origin + index, constant(0, spec.precision)
                    total = direct_sum(signal.load, tap, position, given.length, given.taps, zero)
                    part.line.store(index, total, True)

                when((index >= part.low) & (index < part.low + part.count), mend)


def build(spec: BlockKernel) -> Any:
    @unrolled
    def keep(pointers: tuple[Value, ...], given: Constants, shared: Value) -> None:
        _Block(spec, pointers, given, shared).keep_spectrum()

    @step
    def load(pointers: tuple[Value, ...], given: Constants, shared: Value) -> _Block:
        block = _Block(spec, pointers, given, shared)
        block.load()
        return block

    @step
    def convolve(block: _Block) -> _Block:
        block.filter()
        return block

    @unrolled
    def store(block: _Block) -> None:
        block.store()

    @cuda_jit
    def taps_spectra(pointers: tuple[int, ...], given: Constants) -> None:
        """Each line of a tile transforms one filter's taps into scratch."""
        keep(pointers, given, cuda.shared.array(0, np.complex128))

    @cuda_jit
    def convolve_blocks(pointers: tuple[int, ...], given: Constants) -> None:
        """Each line of a tile takes one block of samples through both transforms in registers."""
        store(convolve(load(pointers, given, cuda.shared.array(0, np.complex128))))

    return taps_spectra if spec.role == "keeps" else convolve_blocks
