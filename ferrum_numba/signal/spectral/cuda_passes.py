"""The two GPU kernels for a frame that is too long for a block; see `cuda_long`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.fft.cuda.memories import GlobalLine
from ferrum_numba.fft.cuda.slots import Held, Slot
from ferrum_numba.fft.cuda.twiddles import coarse_step, computed_root
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, either, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.indices import Index, Symbol
from ferrum_numba.jit.trace import remember
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.arithmetic import finished
from ferrum_numba.signal.spectral.cuda_frames import Framer
from ferrum_numba.signal.spectral.cuda_long import ColumnsKernel, RowsKernel, rows_kept
from ferrum_numba.signal.spectral.cuda_specs import Constants
from ferrum_numba.signal.spectral.cuda_team import Place, Seated, with_window


def _divided(place: Place, count: int, wide: bool) -> tuple[Value, Index]:
    """A line's frame, or run of frames, and which of its `count` lines it is."""
    number = place.number.astype(np.uint64 if wide else np.uint32)
    within = Symbol(lambda: number % count, count)
    return (number // count).astype(np.int64), Index.of(within)


def _down_columns(spec: ColumnsKernel, tile: Seated) -> None:
    given, height, precision = tile.given, spec.core.size, spec.precision
    slots, width = tile.core.input_slots(across=True), spec.n // height
    place = tile.place_of(slots[0].line)
    frame, column = _divided(place, width, spec.wide)
    samples = {slot: slot.at(slot.index * width + column) for slot in slots}
    signal = spec.sources[0], given.sources[0], place.sources[0]
    trend = []
    if spec.detrend:
        line = GlobalLine(
            spec.sources[1].access, precision, place.sources[1], given.sources[1].step, True
        )
        trend = [
            line.load(frame + i * given.frames, True) for i in range(1 + (spec.detrend == "linear"))
        ]
    held = Framer(spec, given, tile.space, [*samples.values()], *signal).windowed(
        frame, trend=trend
    )
    held = tile.core.transform({slot: held[each] for slot, each in samples.items()}, True, True)
    matrix = tile.row(place, frame)
    for slot, z in held.items():
        kept = slot.only_if_below(slot.index, rows_kept(height, spec.recipe))
        if not kept.is_void:
            matrix.store(slot.index * width + column, z, kept.valid)


class _AlongRows:
    def __init__(self, spec: RowsKernel, tile: Seated) -> None:
        self.spec, self.tile, self.height = spec, tile, spec.n // spec.core.size
        self.slots = tile.core.input_slots(across=False)
        self.place = tile.place_of(self.slots[0].line)
        self.number, self.row = self._divided(self.place)
        self.twiddles = [self._twiddle(slot.index) for slot in self.slots]

    def _divided(self, place: Place) -> tuple[Value, Index]:
        rows = rows_kept(self.height, self.spec.recipe)
        return remember(place, lambda: _divided(place, rows, self.spec.wide))

    def _twiddle(self, column: Index) -> Complex:
        """A few roots are computed, and the rest are products."""

        def root(index: Index) -> Complex:
            turn = self.tile.given.roots[0]
            return remember(("root", index), lambda: computed_root(turn, index * self.row.staged()))

        radix = self.spec.core.radices[0]
        period = self.spec.core.size // radix
        fine = column.offset // period % coarse_step(radix) * period
        return root(column - fine) * root(Index(offset=fine)) if fine else root(column)

    def spectrum(self, frame: Value) -> Held:
        """Zeros for a frame beyond the last, which only an average has."""
        spec, given = self.spec, self.tile.given
        step, exists = given.sources[0].step, not spec.averaged or frame < given.frames
        start = self.place.sources[0] + frame * given.hop * step
        matrix = GlobalLine(spec.sources[0].access, spec.precision, start, step, True)
        held = {
            slot: matrix.load(self.row * spec.core.size + slot.index, both(slot.valid, exists)) * w
            for slot, w in zip(self.slots, self.twiddles, strict=True)
        }
        return self.tile.core.transform(held, False, True)

    def write(self, slot: Slot, z: Complex) -> None:
        """The second half of a real frame's row has the conjugates of a row that is not kept."""
        spec, tile, n = self.spec, self.tile, self.spec.n
        place = tile.place_of(slot.line)
        number, row = self._divided(place)
        k: Any = slot.index * self.height + row
        valid: Condition = slot.valid
        if spec.recipe.hermitian:
            mirrored, is_real = 2 * k > n, either(k < 1, both(2 * k >= n, 2 * k <= n))
            is_own_mirror = (row.staged() == 0) | (2 * row.staged() == self.height)
            valid = both(valid, either(2 * k <= n, ~is_own_mirror))
            z = where(is_real, Complex(z.real), where(mirrored, z.conjugate(), z))
            k = where(mirrored, n - k, k)
        tile.row(place, number).store(k, tile.weighed(k, z, valid), valid)

    def run(self) -> None:
        spec, tile, given = self.spec, self.tile, self.tile.given
        if spec.averaged:
            first = self.number * given.turns
            bins = tile.summed(lambda turn: [self.spectrum(first + turn)], 1)
        else:
            spectrum = self.spectrum(self.number)
            bins = {slot: finished(z, spec.finish, given.power) for slot, z in spectrum.items()}
        for slot, z in bins.items():
            self.write(slot, z)


def build_columns(spec: ColumnsKernel) -> Any:
    @unrolled
    def run(pointers: tuple[Value, ...], constants: Constants, shared: Value) -> None:
        _down_columns(spec, Seated(spec, *with_window(spec, pointers, constants), shared, True))

    @cuda_jit
    def frame_columns(pointers: tuple[int, ...], constants: Constants) -> None:
        """Neighbouring threads take neighbouring samples, which are in different columns."""
        run(pointers, constants, cuda.shared.array(0, np.complex128))

    return frame_columns


def build_rows(spec: RowsKernel) -> Any:
    @unrolled
    def run(pointers: tuple[Value, ...], constants: Constants, shared: Value) -> None:
        _AlongRows(spec, Seated(spec, pointers, constants, shared, True)).run()

    @cuda_jit
    def frame_rows(pointers: tuple[int, ...], constants: Constants) -> None:
        """Neighbouring threads end with neighbouring bins, which are in different rows."""
        run(pointers, constants, cuda.shared.array(0, np.complex128))

    return frame_rows
