"""The GPU kernel: the FFT's on-chip core between a frame's loads and its finished bins."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.fft.cuda.memories import look_up, registers
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.jit.bundles import Carried, each, leaves
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.analysis import Feature
from ferrum_numba.signal.spectral.arithmetic import bins_of, finished
from ferrum_numba.signal.spectral.cuda_bins import mirrors_of, store_in_runs
from ferrum_numba.signal.spectral.cuda_core import fetch_twiddles
from ferrum_numba.signal.spectral.cuda_features import HeldSpectrum, keep_power, sum_bands
from ferrum_numba.signal.spectral.cuda_frames import Framer, Samples
from ferrum_numba.signal.spectral.cuda_specs import (
    Constants,
    FramesKernel,
)
from ferrum_numba.signal.spectral.cuda_team import Seated, with_window
from ferrum_numba.signal.spectral.summaries import summarised

Store = Callable[[Any, Complex, Condition], None]


def _distinct(samples: Samples) -> tuple[Value, ...]:
    """Twins that overlap have some registers in common."""
    return tuple(dict.fromkeys(x for x in leaves((*samples.values(),)) if isinstance(x, Value)))


class _Tile(Seated):
    def __init__(
        self, spec: FramesKernel, pointers: tuple[Value, ...], given: Constants, shared: Value
    ) -> None:
        super().__init__(spec, pointers, given, shared, spec.banded)
        self.place = self.place_of(self.team.thread // spec.tile.width)
        self.framers = [
            Framer(spec, given, self.space, self.core.input_slots(across=False), *each)
            for each in zip(spec.sources, given.sources, self.place.sources, strict=True)
        ]

    def root(self, slot: Slot) -> Complex:
        """For the bin of a real spectrum."""
        if slot.index * 4 == Index(offset=self.spec.n):
            return Complex(0.0, -1.0)
        return look_up(self.given.roots[0], slot.index, self.spec.precision, slot.valid)

    def transform(self, held: Held) -> Held:
        return self.core.transform(held, False, False)

    def scatter(self, held: Held, store: Store, ready: Callable[[], None] = lambda: None) -> None:
        """Finish each bin. `ready` comes between the last read of shared memory and `store`."""
        spec, recipe, size = self.spec, self.spec.recipe, self.spec.core.size

        def bins(slot: Slot) -> Any:
            def finish(k: Any, z: Complex, valid: Condition) -> None:
                valid = both(valid, slot.valid)
                store(k, self.weighed(k, finished(z, spec.finish, self.given.power), valid), valid)

            return bins_of(spec.n, finish, lambda _: self.root(slot))

        if not recipe.paired:
            ready()
            for slot, z in held.items():
                recipe.scatter(bins(slot), slot.index, z)
            return
        pairs = mirrors_of(held, self.space, size)
        ready()
        for slot, (z, mirror) in pairs.items():
            recipe.scatter_pair(bins(slot), slot.index, z, mirror)

    def one_frame(self) -> None:
        held = self.transform(self.framers[0].windowed(self.place.number))
        if self.spec.banded:
            self.scatter(held, partial(keep_power, self), self.space.begin_writing)
            sum_bands(self)
        elif self.spec.feature:
            self.summarise(held, self.spec.feature)
        else:
            bins: list[tuple[Index, Complex, Condition]] = []
            self.scatter(held, lambda *each: bins.append(each))
            store_in_runs(self.row(self.place, self.place.number), bins, self.team)

    def summarise(self, held: Held, feature: Feature) -> None:
        spec, spectrum = self.spec, HeldSpectrum(self.framers[0], [])

        def keep(k: Any, z: Complex, valid: Condition) -> None:
            if valid is not False:
                spectrum.bins.append((k, registers(z, spec.precision, 1)[0], valid))

        self.scatter(held, keep)
        bins = constant(spec.recipe.output_length(spec.n), spec.precision)
        value = summarised(feature, spectrum, bins, self.given.number)
        leads = self.team.thread % spec.tile.width < 1
        self.row(self.place, self.place.number).store(0, Complex(value), leads)

    def loading_ahead(self, first: Value) -> Callable[[Value], list[Held]]:
        """Gives each turn's spectrum, with the tables and the next turn's samples in registers."""
        (framer,) = self.framers
        fetch_twiddles(self.core)
        for slot in framer.slots:
            framer.window(slot)
        loaded = framer.samples(first)
        ahead = Carried(_distinct(loaded))

        def spectra(number: Value) -> list[Held]:
            now = dict(zip(_distinct(loaded), ahead.get(), strict=True))
            samples = {slot: each(lambda x: now.get(x, x), z) for slot, z in loaded.items()}
            spectrum = self.transform(framer.windowed(number, samples))
            ahead.set(_distinct(framer.samples(number + 1 + self.spec.twins)))
            return [spectrum]

        return spectra

    def spectra(self, number: Value) -> list[Held]:
        return [self.transform(framer.windowed(number)) for framer in self.framers]

    def average(self) -> None:
        """Powers are summed in registers, and are never brought into the order of the bins."""
        together = 1 + self.spec.twins
        first = self.place.number * self.given.turns * together
        spectra = self.loading_ahead(first) if self.spec.loads_ahead else self.spectra
        sums = self.summed(lambda turn: spectra(first + turn * together), len(self.framers))
        for slot, total in sums.items():
            self.write_sum(slot, total)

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
        tile = _Tile(spec, *with_window(spec, pointers, constants), shared)
        tile.average() if spec.averaged else tile.one_frame()

    @cuda_jit
    def frame_spectra(pointers: tuple[int, ...], constants: Constants) -> None:
        """`tile.width` threads hold a frame in their registers from its loads to its stores."""
        run(pointers, constants, cuda.shared.array(0, np.complex128))

    return frame_spectra
