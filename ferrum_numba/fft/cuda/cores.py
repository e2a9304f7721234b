"""The on-chip FFT: Stockham stages in registers, and the two convolutions built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.fft import convolutions
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.cuda.memories import address_of, look_up
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.specs import Core
from ferrum_numba.fft.cuda.twiddles import all_powers, fetched_powers, stage_table
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.recipes import swapped
from ferrum_numba.fft.roots import Array
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import where
from ferrum_numba.jit.indices import Index
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value


def _rounded(dtype: DType, table: Table) -> Array:
    return table.compute(*table.arguments).astype(dtype)


def rounded(precision: DType, table: Table) -> Table:
    """A table that is computed in double precision and rounded once."""
    return Table(_rounded, (complex_dtype(precision), table))


def core_tables(core: Core, precision: DType, filtering: bool) -> tuple[Table, ...]:
    """Twiddles for the radices in order and reversed, then the convolution's two tables."""
    tables = [Table(stage_table, (core.radices,))]
    if filtering or core.method != "stockham":
        tables.append(Table(stage_table, (core.radices[::-1],)))
    if core.method == "bluestein":
        tables.append(Table(convolutions.chirp_response, (core.size, math.prod(core.radices))))
        tables.append(Table(convolutions.chirp, (core.size,)))
    if core.method == "rader":
        tables.append(Table(convolutions.rader_response, (core.size,)))
    result = [rounded(precision, table) for table in tables]
    if core.method == "rader":
        order = Table(convolutions.rader_order, (core.size,))
        result.append(Table(_rounded, (np.dtype(np.uint16), order)))
    return tuple(result)


@dataclass
class Stockham:
    """A forward FFT of each line. Every stage but the last ends in a trade through shared memory.

    A stage of radix r reads elements b + j * n / r, so a transform with the radices `backwards`
    starts in the very registers where the other ends.
    """

    core: Core
    space: Workspace
    tables: Sequence[Value]

    @property
    def length(self) -> int:
        return math.prod(self.core.radices)

    def _first_slots(self, radix: int, across: bool) -> list[Slot]:
        rounds = self.space.team.butterflies(self.length, radix, across)
        return [slot for butterfly in rounds for slot in butterfly]

    def input_slots(self, across: bool, backwards: bool = False) -> list[Slot]:
        return self._first_slots(self.core.radices[-1 if backwards else 0], across)

    def transform(
        self, held: Held, across: bool, across_after: bool, backwards: bool = False
    ) -> Held:
        """`held` has the `input_slots`. Only the last stage is dealt by `across_after`."""
        radices = self.core.radices[:: -1 if backwards else 1]
        table, start, span = self.tables[backwards], 0, 1
        for stage, radix in enumerate(radices):
            dealt_across = across_after if 0 < stage == len(radices) - 1 else across
            rounds = self.space.team.butterflies(self.length, radix, dealt_across)
            twiddles = partial(self._twiddles, table, start, span, radix)
            if stage:
                wanted = [slot for butterfly in rounds for slot in butterfly]
                held = self.space.regroup(
                    held, wanted, self.length, span, partial(twiddles, rounds[0])
                )
                start += span * len(fetched_powers(radix))
            results: Held = {}
            for butterfly in rounds:
                values = [held[slot] for slot in butterfly]
                values = self._butterfly(values, twiddles(butterfly) if stage else None)
                first = butterfly[0].index
                if span * radix < self.length:
                    group, position = divmod(first, span)
                    first = group * (span * radix) + position
                results |= {butterfly[0].at(first + j * span): z for j, z in enumerate(values)}
            held, span = results, span * radix
        return held

    def _butterfly(self, values: list[Complex], twiddles: list[Complex] | None) -> list[Complex]:
        return dft([z * w for z, w in zip(values, twiddles, strict=True)] if twiddles else values)

    def _twiddles(
        self, table: Value, start: int, span: int, radix: int, butterfly: list[Slot]
    ) -> list[Complex]:
        position, rows = butterfly[0].index % span, fetched_powers(radix)

        def fetch(power: int) -> Complex:
            return look_up(
                table, position + (start + rows.index(power) * span), self.space.precision
            )

        return remember((table, start, position), lambda: all_powers(radix, fetch))

    def _spectrum(self, held: Held, across: bool) -> Held:
        return Stockham.transform(self, held, across, across)

    def _times_response(self, slot: Slot, z: Complex) -> Complex:
        return z * look_up(self.tables[2], slot.index, self.space.precision, slot.valid)


class Bluestein(Stockham):
    """Any length, as a convolution with a chirp. Slots that hold only padding are never loaded."""

    def _within(self, slot: Slot) -> Slot:
        return slot.only_if_below(slot.index, self.core.size)

    def _chirp(self, slot: Slot) -> Complex:
        return look_up(self.tables[3], slot.index, self.space.precision, slot.valid)

    def input_slots(self, across: bool, backwards: bool = False) -> list[Slot]:
        return [slot for slot in map(self._within, super().input_slots(across)) if not slot.is_void]

    def transform(
        self, held: Held, across: bool, across_after: bool, backwards: bool = False
    ) -> Held:
        padded: Held = {}
        for slot in super().input_slots(across):
            inside, padded[slot] = self._within(slot), Complex(0.0)
            if not inside.is_void:
                padded[slot] = where(inside.valid, held[inside] * self._chirp(inside), Complex(0.0))
        spectrum = self._spectrum(padded, across)
        product = {slot: swapped(self._times_response(slot, z)) for slot, z in spectrum.items()}
        result = super().transform(product, across, across_after, backwards=True)
        kept = {self._within(slot): z for slot, z in result.items()}
        return {
            slot: swapped(z) * self._chirp(slot) for slot, z in kept.items() if not slot.is_void
        }


class Rader(Stockham):
    """A prime length, as a convolution of all but element 0 in the order of a primitive root."""

    _sources: dict[Slot, Slot]

    def _permuted(self, slot: Slot) -> Slot:
        address = address_of(self.tables[3], slot.index, 2)
        # Not load_table, which would let ptxas keep the input's order in registers for the output.
        return slot.at(ptx.load_global(*address, np.uint16, 1, slot.valid)[0].astype(np.int32))

    def _zeroth(self, across: bool) -> Slot:
        """Element 0, in the thread that also holds element 0 of the convolution's spectrum."""
        seat = self.space.team.deal(self.space.team.width, across)[0]
        return seat.at(Index()).only_if_below(seat.index, 1)

    def input_slots(self, across: bool, backwards: bool = False) -> list[Slot]:
        self._sources = {slot: self._permuted(slot) for slot in super().input_slots(across)}
        return [*self._sources.values(), self._zeroth(across)]

    def transform(
        self, held: Held, across: bool, across_after: bool, backwards: bool = False
    ) -> Held:
        zeroth = self._zeroth(across)
        first = where(zeroth.valid, held[zeroth], Complex(0.0))
        inputs = {slot: held[source] for slot, source in self._sources.items()}
        spectrum = self._spectrum(inputs, across)
        product = {slot: self._times_response(slot, z) for slot, z in spectrum.items()}
        leading = next(iter(spectrum))
        product[leading] += first
        result = super().transform(product, across, across_after, backwards=True)
        return {self._permuted(slot): z for slot, z in result.items()} | {
            zeroth: first + spectrum[leading]
        }


CORES = {"stockham": Stockham, "bluestein": Bluestein, "rader": Rader}
