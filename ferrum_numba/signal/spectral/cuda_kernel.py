"""The GPU kernel: the FFT's on-chip core between a frame's loads and its finished bins."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.fft.cuda.cores import CORES
from ferrum_numba.fft.cuda.kernels import seated
from ferrum_numba.fft.cuda.memories import GlobalLine, address_of, look_up, registers
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.jit.bundles import pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.analysis import Feature
from ferrum_numba.signal.spectral.arithmetic import TAPS, bins_of, finished, logarithm
from ferrum_numba.signal.spectral.cuda import Constants, FramesKernel, band_pitch
from ferrum_numba.signal.spectral.cuda_frames import Framer
from ferrum_numba.signal.spectral.summaries import Term, summarised

Store = Callable[[Any, Complex, Condition], None]


class _Place:
    """Where a line lies: its `number` among its signal's lines, and that signal's addresses."""

    def __init__(self, line: Value, pointers: tuple[Value, ...], given: Constants) -> None:
        last = (given.lines - 1).astype(line.dtype)
        number, *batch = (
            x.astype(np.int64) for x in coordinates_of(minimum(line, last), given.sizes)
        )
        strides = *(source.batch for source in given.sources), given.target
        self.exists, self.number = line <= last, number
        *self.sources, self.target = (
            sum(map(operator.mul, batch, steps), pointer)
            for pointer, steps in zip(pointers, strides, strict=True)
        )


@dataclass(frozen=True)
class _HeldSpectrum:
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


class _Tile:
    """A team of threads with its lines: a warp that waits for no other, or else the block."""

    def __init__(
        self, spec: FramesKernel, pointers: tuple[Value, ...], given: Constants, shared: Value
    ) -> None:
        self.spec, self.pointers, self.given, tile = spec, pointers, given, spec.tile
        counter = np.uint64 if spec.wide else np.uint32
        self.space, self.first_line = seated(tile, spec.precision, spec.banded, counter, shared)
        self.team = self.space.team
        self.core = CORES[spec.core.method](spec.core, self.space, given.core_tables)
        self.line = self.team.thread // tile.width
        self.place = self.place_of(self.line)
        self.framers = [
            Framer(spec, given, self.space, self.core.input_slots(across=False), *each)
            for each in zip(spec.sources, given.sources, self.place.sources, strict=True)
        ]

    def place_of(self, line: Index) -> _Place:
        first = self.first_line
        return _Place(first + line.staged().astype(first.dtype), self.pointers, self.given)

    def row(self, place: _Place, number: Value) -> GlobalLine:
        spec, given = self.spec, self.given
        start = place.target + number * given.row_stride
        return GlobalLine(spec.target, spec.precision, start, given.bin_stride, place.exists)

    def weighed(self, k: Any, z: Complex, valid: Condition) -> Complex:
        dtype, precision = self.spec.weights, self.spec.precision
        if dtype is None:
            return z
        address = address_of(self.given.weights, k, dtype.itemsize)
        return z * Complex(*ptx.load_table(*address, precision, 1 + (dtype.kind == "c"), valid))

    def transform(self, held: Held) -> Held:
        return self.core.transform(held, False, False)

    def scatter(self, held: Held, store: Store, ready: Callable[[], None] = lambda: None) -> None:
        """Finish each bin. `ready` comes between the last read of shared memory and `store`."""
        spec, recipe, size = self.spec, self.spec.recipe, self.spec.core.size

        def bins(slot: Slot) -> Any:
            def finish(k: Any, z: Complex, valid: Condition) -> None:
                valid = both(valid, slot.valid)
                store(k, self.weighed(k, finished(z, spec.finish, self.given.power), valid), valid)

            roots = self.given.roots
            return bins_of(
                spec.n, finish, lambda k: look_up(roots[0], k, spec.precision, slot.valid)
            )

        if not recipe.paired:
            ready()
            for slot, z in held.items():
                recipe.scatter(bins(slot), slot.index, z)
            return
        slots = self.team.deal(size // 2 + 1, across=False)
        mirrors = [slot.at((size - slot.index) % size) for slot in slots]
        held = self.space.regroup(held, slots + mirrors, size)
        ready()
        for slot, mirror in zip(slots, mirrors, strict=True):
            recipe.scatter_pair(bins(slot), slot.index, held[slot], held[mirror])

    def one_frame(self) -> None:
        held = self.transform(self.framers[0].windowed(self.place.number))
        if self.spec.banded:
            self.sum_bands(held)
        elif self.spec.feature:
            self.summarise(held, self.spec.feature)
        else:
            self.scatter(held, self.row(self.place, self.place.number).store)

    def summarise(self, held: Held, feature: Feature) -> None:
        spec, spectrum = self.spec, _HeldSpectrum(self.framers[0], [])

        def keep(k: Any, z: Complex, valid: Condition) -> None:
            if valid is not False:
                spectrum.bins.append((k, registers(z, spec.precision, 1)[0], valid))

        self.scatter(held, keep)
        bins = constant(spec.recipe.output_length(spec.n), spec.precision)
        value = summarised(feature, spectrum, bins, self.given.number)
        leads = self.team.thread % spec.tile.width < 1
        self.row(self.place, self.place.number).store(0, Complex(value), leads)

    def sum_bands(self, held: Held) -> None:
        """The powers go to shared memory, and neighbouring threads take one band of each frame."""
        spec, given, space, precision = self.spec, self.given, self.space, self.spec.precision
        bins, word = spec.recipe.output_length(spec.n), precision.itemsize
        pitch, zero = band_pitch(bins, spec.tile), constant(0, precision)

        def keep(k: Any, power: Complex, valid: Condition) -> None:
            address = address_of(space.base, self.line * pitch + k, word)
            ptx.store_shared(*address, [power.real], valid)

        self.scatter(held, keep, space.begin_writing)
        for slot in self.team.deal(TAPS - 1, across=False):
            keep(slot.index + bins, Complex(zero), slot.valid)
        space.barrier()  # every power has been written
        first_band, line = divmod(self.team.thread, self.team.lines)
        place, powers = self.place_of(line), space.base + (line * (pitch * word)).staged()
        row = self.row(place, place.number)
        for band in loop(first_band.staged(), given.bands.astype(np.int32), spec.tile.width, True):
            span = given.band_spans + 16 * band.astype(np.int64)
            first_bin, start, end, _ = ptx.load_table(span, 0, np.int32, 4)
            total, origin = Variable(zero), powers + (first_bin - start) * word
            for tap in loop(start, end, TAPS, rolled=True):
                at = given.band_weights + tap.view(np.uint32).astype(np.int64) * word
                weights = load_parts(at, 0, precision, TAPS, 16, True, ptx.load_table)
                for i, weight in enumerate(weights):
                    (power,) = ptx.load_shared(origin + tap * word, i * word, precision)
                    total.set(total.get() + weight * power)
            value = total.get()
            value = logarithm(value, given.log, given.floor) if spec.logarithmic else value
            row.store(band, Complex(value), True)

    def average(self) -> None:
        """Powers are summed in registers, and are never brought into the order of the bins."""
        spec, given, place = self.spec, self.given, self.place
        zero, crossed = constant(0, spec.precision), len(self.framers) > 1
        most = self.core.length // spec.tile.width + max(spec.core.radices)
        sums = [[Variable(zero) for _ in range(1 + crossed)] for _ in range(most)]
        self.space.in_use = True
        for turn in loop(0, given.turns, rolled=True):
            number = (place.number * given.turns + turn) * (1 + spec.twins)
            spectra = [self.transform(framer.windowed(number)) for framer in self.framers]
            slots = list(spectra[0])
            for slot, parts in zip(slots, sums[: len(slots)], strict=True):
                term = spectra[0][slot].conjugate() * spectra[-1][slot]
                for part, value in zip(parts, (term.real, term.imag), strict=False):
                    part.set(part.get() + value)
        for slot, parts in zip(slots, sums, strict=False):
            self.write_sum(slot, Complex(*(part.get() for part in parts)))

    def write_sum(self, slot: Slot, total: Complex) -> None:
        """Twins share out a bin's power between elements k and -k, which go to two rows."""
        k, n, place = slot.index, self.spec.n, self.place

        def write(row: Value, k: Any, value: Complex, valid: Condition) -> None:
            if (valid := both(valid, slot.valid)) is not False:
                self.row(place, row).store(k, self.weighed(k, value, valid), valid)

        if not self.spec.twins:
            return write(place.number, k, total, True)
        write(2 * place.number, k, total, 2 * k <= n)
        write(2 * place.number + 1, n - k, total.conjugate(), 2 * k >= n)
        write(2 * place.number + 1, k, total.conjugate(), k < 1)


def build(spec: FramesKernel) -> Any:
    @unrolled
    def run(pointers: tuple[Value, ...], constants: Constants, shared: Value) -> None:
        if spec.given_window:
            constants = constants._replace(window=pointers[-2])
            pointers = *pointers[:-2], pointers[-1]
        tile = _Tile(spec, pointers, constants, shared)
        tile.average() if spec.averaged else tile.one_frame()

    @cuda_jit
    def frame_spectra(pointers: tuple[int, ...], constants: Constants) -> None:
        """`tile.width` threads hold a frame in their registers from its loads to its stores."""
        run(pointers, constants, cuda.shared.array(0, np.complex128))

    return frame_spectra
