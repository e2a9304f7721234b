"""The CPU's kernels before the FFT. Each lane of a vector belongs to another frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, minimum, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch, prefetch, stack_memory
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.signal.spectral.arithmetic import (
    Extent,
    extended,
)

_CHAINS = 4  # sums that run side by side, for speed and for accuracy


def lanes_of(given: Any, width: int) -> Iterator[tuple[Value, Value, Value]]:
    """Each lane with its signal and its frame. Lanes past the last line stand for it again."""
    first = minimum(given.first, given.lines - 1)
    signal = first // given.frames
    place = Variable(signal), Variable(first - signal * given.frames)
    for lane in loop(0, width, rolled=True):
        signal, frame = (each.get() for each in place)
        yield lane, signal, frame
        following = frame + (first + lane + 1 < given.lines).astype(np.int64)
        place[0].set(where(following < given.frames, signal, signal + 1))
        place[1].set(where(following < given.frames, following, 0))


class LocateArguments(NamedTuple):
    """Lines `first` on, of `lines` in all, with so many `frames` to a signal of `length`."""

    first: Any
    lines: Any
    frames: Any
    source: Any
    signal_stride: Any
    stride: Any
    length: Any
    start: Any
    hop: Any
    size: Any
    margin: Any
    addresses: Any
    copies: Any
    pitch: Any


@dataclass(frozen=True)
class Locate(Kernel):
    """Finds each lane's frame, and copies one that cannot be read as it lies."""

    vectors: Vectors
    dtype: DType
    contiguous: bool
    boundary: str | None

    Arguments = LocateArguments

    def emit(self, given: LocateArguments) -> None:
        precision, width = self.vectors
        parts = 2 if self.dtype.kind == "c" else 1
        usable = self.contiguous and self.dtype.itemsize == parts * precision.itemsize
        usable = usable and self.dtype.kind in "fc"
        for lane, signal, frame in lanes_of(given, width):
            position = given.start + frame * given.hop
            source = given.source + signal * given.signal_stride + position * given.stride
            inside = (position >= 0) & (position + given.size <= given.length)
            target = given.copies + lane * given.pitch
            found = branch(
                usable and (self.boundary is None or inside),
                lambda source=source: source,  # type: ignore[misc]
                lambda at=(source, target, position): self._copy(given, *at),  # type: ignore[misc]
            )
            store(given.addresses + 8 * lane, found)

    def _copy(self, given: LocateArguments, source: Value, target: Value, position: Value) -> Value:
        precision, width = self.vectors
        is_complex = self.dtype.kind == "c"
        kept = np.result_type(precision, np.complex64) if is_complex else precision
        stride = self.dtype.itemsize if self.contiguous else given.stride

        def fetch(index: Value, lanes: int = 1) -> Complex:
            z = simd.load_elements(source + index * stride, self.dtype, lanes)
            return Complex(
                *(x.astype(precision) for x in ((z.real, z.imag) if is_complex else (z,)))
            )

        def put(index: Value, z: Complex) -> None:
            simd.store_elements(target + index * kept.itemsize, kept, z if is_complex else z.real)

        def within(index: Value) -> Value:
            return minimum(where(index < 0, 0, index), given.size)

        low, high = within(-position), within(given.length - position)
        whole = high - ((high - low) & width - 1) if self.contiguous else low
        for index in loop(low, whole, width) if self.contiguous else ():
            put(index, fetch(index, width))
        for index in loop(whole, high, rolled=True):
            put(index, fetch(index))
        last = given.length - 1 - position
        extent = Extent(-position, last, last + 1 + given.margin)

        def read(index: Value, valid: Condition) -> Complex:
            return where(valid, fetch(where(valid, index, last)), Complex(0.0))

        for count in loop(0, given.size - (high - low), rolled=True) if self.boundary else ():
            index = where(count < low, count, count + (high - low))
            put(index, extended(read, index, extent, self.boundary or ""))
        return target


class CutArguments(NamedTuple):
    """The FFT's input has `room` vectors. `ahead` is the distance to what is needed next."""

    addresses: Any
    size: Any
    window: Any
    slope_factor: Any
    target: Any
    room: Any
    ahead: Any


@dataclass(frozen=True)
class Cut(Kernel):
    """Turns frames into lanes, detrended and windowed. A frame is at least a vector long.

    A sample has `parts` reals, and takes one vector of the result if it is `packed`, else two.
    """

    vectors: Vectors
    parts: int
    packed: bool
    complex_window: bool
    detrend: str | None

    Arguments = CutArguments

    def emit(self, given: CutArguments) -> None:
        vectors, parts = self.vectors, self.parts
        precision, width = vectors
        word, reals, each = precision.itemsize, given.size * parts, 1 if self.packed else 2
        mean, slope = self._trend(given) if self.detrend else (Complex(0.0), Complex(0.0))
        middle = (given.size - 1).astype(precision) * 0.5
        rows = [load(given.addresses + 8 * lane, np.int64) for lane in range(width)]
        for turn in loop(0, reals, width):
            start = minimum(turn, reals - width)  # the last square overlaps the one before it
            prefetch(rows[-1] + given.ahead + turn * (word * 2))
            columns = simd.transposed([load(row + start * word, precision, width) for row in rows])
            first = start >> parts - 1
            window = given.window + first * (word << self.complex_window)
            target, distance = (
                given.target + first * (each * vectors.part_bytes),
                first.astype(precision) - middle,
            )
            for i in range(width // parts):
                z = Complex(*columns[i * parts : (i + 1) * parts]) - mean
                z -= slope * (distance + i) if self.detrend == "linear" else Complex(0.0)
                if self.complex_window:
                    z *= vectors.load_scalar(window + 2 * i * word)
                else:
                    z *= load(window + i * word, precision)
                for j, part in enumerate((z.real, z.imag)[:each]):
                    store(target + (i * each + j) * vectors.part_bytes, vectors.filled(part))
        for index in loop(given.size * each, given.room):
            store(given.target + index * vectors.part_bytes, vectors.filled(0.0))

    def _trend(self, given: CutArguments) -> tuple[Complex, Complex]:
        """Each frame's mean and slope, from sums along it."""
        vectors, parts, linear = self.vectors, self.parts, self.detrend == "linear"
        precision, width = vectors
        word, lanes, reals = precision.itemsize, _CHAINS * width, given.size * parts
        found = stack_memory(4 * vectors.part_bytes)
        ramp = simd.constants([i // parts for i in range(lanes)], np.int32).astype(precision)
        ramp -= (given.size - 1).astype(precision) * 0.5
        for lane in loop(0, width, rolled=True):
            row = load(given.addresses + 8 * lane, np.int64)
            sums = [Variable(constant(0, precision, lanes)) for _ in range(1 + linear)]
            for start in loop(0, reals, lanes):
                x = simd.load_run(row + start * word, precision, lanes, reals - start)
                sums[0].set(sums[0].get() + x)
                if linear:
                    sums[1].set(sums[1].get() + x * (ramp + (start >> parts - 1).astype(precision)))
            for i, total in enumerate(simd.folded(each.get(), lanes=parts) for each in sums):
                for j in range(parts):
                    store(found + (2 * i + j) * vectors.part_bytes + lane * word, total.lane(j))

        def totals(i: int) -> list[Value]:
            starts = ((2 * i + j) * vectors.part_bytes for j in range(parts))
            return [load(found + start, precision, width) for start in starts]

        mean = Complex(*(total / given.size.astype(precision) for total in totals(0)))
        factor = vectors.number(given.slope_factor)
        return mean, Complex(*totals(1)) * factor if linear else Complex(0.0)
