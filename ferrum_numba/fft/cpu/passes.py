"""The kernels of the complex FFT. Each lane of a vector is a transform of its own.

A Stockham pass of radix r takes `span` interleaved transforms of length r * `groups` and leaves
r * `span` of length `groups`. Between passes, elements are `SPLIT`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.recipes import swapped
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, prefetch
from ferrum_numba.jit.values import Value

_CACHE_LINE = 64


class _Interleaved:
    """Access to the first `lanes` of a vector of complex numbers as NumPy stores them."""

    def __init__(self, vectors: Vectors, lanes: Value, swap: Value, ahead: Value) -> None:
        self._vectors, self._swap, self._ahead = vectors, swap != 0, ahead
        self._mask = vectors.first_lanes(lanes, per_lane=2)

    def _look_ahead(self, address: Value) -> None:
        for offset in range(0, self._vectors.element_bytes, _CACHE_LINE):
            prefetch(address + self._ahead + offset)

    def load(self, address: Value) -> Complex:
        self._look_ahead(address)
        z = Complex(
            *simd.deinterleave(simd.load_lanes(address, self._vectors.precision, self._mask))
        )
        return where(self._swap, swapped(z), z)

    def store(self, address: Value, z: Complex) -> None:
        self._look_ahead(address)
        z = where(self._swap, swapped(z), z)
        simd.store_lanes(address, simd.interleave(z.real, z.imag), self._mask)


def _evenly(first: Value, step: Any, count: int) -> Iterator[Value]:
    for _ in range(count):
        yield first
        first = first + step


def _twiddled(vectors: Vectors, outputs: Sequence[Complex], twiddles: Value) -> Iterator[Complex]:
    size = 2 * vectors.precision.itemsize
    for k, z in enumerate(outputs):
        yield z * vectors.load_scalar(twiddles + k * size) if k else z


class FirstArguments(NamedTuple):
    """Elements are `pitch` bytes apart; the next call will read `ahead` bytes further on."""

    source: Any
    target: Any
    lanes: Any
    twiddles: Any
    groups: Any
    pitch: Any
    swap: Any
    ahead: Any


@dataclass(frozen=True)
class FirstPass(Kernel):
    """Reads interleaved complex numbers."""

    vectors: Vectors
    radix: int

    Arguments = FirstArguments

    def emit(self, given: FirstArguments) -> None:
        vectors, radix, size = self.vectors, self.radix, self.vectors.element_bytes
        source = _Interleaved(vectors, given.lanes, given.swap, given.ahead)
        for p in loop(0, given.groups):
            places = _evenly(given.source + p * given.pitch, given.groups * given.pitch, radix)
            twiddles = given.twiddles + p * (radix * 2 * vectors.precision.itemsize)
            for k, z in enumerate(
                _twiddled(vectors, dft(list(map(source.load, places))), twiddles)
            ):
                vectors.store(given.target + p * (radix * size) + k * size, z)


class MiddleArguments(NamedTuple):
    source: Any
    target: Any
    twiddles: Any
    groups: Any
    span: Any
    radix: Any
    matrix: Any = 0


def _butterflies(vectors: Vectors, given: MiddleArguments) -> Iterator[tuple[Value, Value, Value]]:
    """The run-time loops of a pass: each butterfly's first input, first output and twiddles."""
    row = given.span * vectors.element_bytes
    for p in loop(0, given.groups):
        twiddles = given.twiddles + p * given.radix * (2 * vectors.precision.itemsize)
        for q in loop(0, row, vectors.element_bytes):
            yield given.source + p * row + q, given.target + p * given.radix * row + q, twiddles


@dataclass(frozen=True)
class MiddlePass(Kernel):
    vectors: Vectors
    radix: int

    Arguments = MiddleArguments

    def emit(self, given: MiddleArguments) -> None:
        vectors, radix = self.vectors, self.radix
        row = given.span * vectors.element_bytes
        for source, target, twiddles in _butterflies(vectors, given):
            outputs = dft(list(map(vectors.load, _evenly(source, given.groups * row, radix))))
            places = _evenly(target, row, radix)
            for at, z in zip(places, _twiddled(vectors, outputs, twiddles), strict=True):
                vectors.store(at, z)


@dataclass(frozen=True)
class PrimePass(Kernel):
    """A middle pass of any odd radix, as a real matrix product. It overwrites its source.

    Inputs j and -j are replaced by their sum and difference; outputs k and -k then share one row
    of `matrix`, and `block` such rows are accumulated at a time.
    """

    vectors: Vectors
    block: int

    Arguments = MiddleArguments

    def emit(self, given: MiddleArguments) -> None:
        vectors, radix = self.vectors, given.radix
        half, number = radix >> 1, 2 * vectors.precision.itemsize
        row = given.span * vectors.element_bytes
        apart = given.groups * row
        for source, target, twiddles in _butterflies(vectors, given):
            for j in loop(1, half + 1):
                low, high = source + j * apart, source + (radix - j) * apart
                a, b = vectors.load(low), vectors.load(high)
                vectors.store(low, a + b)
                vectors.store(high, a - b)
            for first in loop(0, half + 1, self.block):
                matrix = given.matrix + first * half * number
                for i, (even, odd) in enumerate(self._products(source, apart, radix, matrix)):
                    k = minimum(first + i, half)
                    mirror = where(k > 0, radix - k, 0)
                    for place, z in ((k, even + odd.times_i()), (mirror, even - odd.times_i())):
                        twiddle = vectors.load_scalar(twiddles + place * number)
                        vectors.store(target + place * row, z * twiddle)

    def _products(
        self, source: Value, apart: Value, radix: Value, matrix: Value
    ) -> list[tuple[Complex, Complex]]:
        vectors, number = self.vectors, 2 * self.vectors.precision.itemsize
        sums = [[Variable(vectors.filled(0.0)) for _ in range(4)] for _ in range(self.block)]
        for j in loop(0, radix >> 1):
            total = vectors.load(source + (j + 1) * apart)
            difference = vectors.load(source + (radix - 1 - j) * apart)
            for i, parts in enumerate(sums):
                w = vectors.load_scalar(matrix + (j * self.block + i) * number)
                even, odd = total * w.real, difference * w.imag
                for part, term in zip(
                    parts, (even.real, even.imag, odd.real, odd.imag), strict=True
                ):
                    part.set(part.get() + term)
        first = vectors.load(source)
        return [
            (Complex(a.get(), b.get()) + first, Complex(c.get(), d.get())) for a, b, c, d in sums
        ]


class LastArguments(NamedTuple):
    source: Any
    target: Any
    lanes: Any
    span: Any
    pitch: Any
    swap: Any
    scale: Any
    ahead: Any


@dataclass(frozen=True)
class LastPass(Kernel):
    """Needs no twiddles; scales, and writes interleaved complex numbers."""

    vectors: Vectors
    radix: int

    Arguments = LastArguments

    def emit(self, given: LastArguments) -> None:
        vectors, radix, size = self.vectors, self.radix, self.vectors.element_bytes
        target = _Interleaved(vectors, given.lanes, given.swap, given.ahead)
        scale = vectors.number(given.scale)
        for q in loop(0, given.span):
            inputs = map(vectors.load, _evenly(given.source + q * size, given.span * size, radix))
            places = _evenly(given.target + q * given.pitch, given.span * given.pitch, radix)
            for at, z in zip(places, dft(list(inputs)), strict=True):
                target.store(at, z * scale)


def _store_turned(vectors: Vectors, address: Value, rows: Sequence[Complex]) -> None:
    """Store a square of elements transposed; missing rows are zeros."""
    padding = [0.0] * (vectors.width - len(rows))
    for offset, parts in (
        (0, [z.real for z in rows]),
        (vectors.part_bytes, [z.imag for z in rows]),
    ):
        columns = simd.transposed([vectors.filled(part) for part in (*parts, *padding)])
        for lane, column in enumerate(columns):
            store(address + (lane * vectors.element_bytes + offset), column)


class HeadArguments(NamedTuple):
    """The line is a matrix of `columns` columns. Each `width` of its rows go `pitch` bytes on."""

    source: Any
    target: Any
    twiddles: Any
    columns: Any
    pitch: Any
    swap: Any
    ahead: Any


@dataclass(frozen=True)
class Head(Kernel):
    """The first half of a four-step transform whose columns are a single butterfly."""

    vectors: Vectors
    radix: int

    Arguments = HeadArguments

    def emit(self, given: HeadArguments) -> None:
        vectors, radix, width = self.vectors, self.radix, self.vectors.width
        number, size = 2 * vectors.precision.itemsize, vectors.element_bytes
        for column in loop(0, given.columns, width):
            source = _Interleaved(vectors, given.columns - column, given.swap, given.ahead)
            places = _evenly(given.source + column * number, given.columns * number, radix)
            twiddles = given.twiddles + column * (radix * number)
            rows = [
                z * vectors.load(twiddles + k * size) if k else z
                for k, z in enumerate(dft(list(map(source.load, places))))
            ]
            for group, first in enumerate(range(0, radix, width)):
                target = given.target + group * given.pitch + column * size
                _store_turned(vectors, target, rows[first : first + width])


class TurnArguments(NamedTuple):
    source: Any
    target: Any
    twiddles: Any
    rows: Any
    pitch: Any


@dataclass(frozen=True)
class Turn(Kernel):
    """Between the halves of a four-step transform: twiddles a vector of columns and transposes it.

    A twiddle is a fine factor times a coarse one, which keeps the table small.
    """

    vectors: Vectors

    Arguments = TurnArguments

    def emit(self, given: TurnArguments) -> None:
        vectors, width, size = self.vectors, self.vectors.width, self.vectors.element_bytes
        for group in loop(0, (given.rows + width - 1) // width):
            coarse = vectors.load(given.twiddles + (width + group) * size)
            rows = []
            for k in range(width):
                twiddle = coarse * vectors.load(given.twiddles + k * size) if k else coarse
                row = minimum(group * width + k, given.rows - 1)
                rows.append(vectors.load(given.source + row * size) * twiddle)
            _store_turned(vectors, given.target + group * given.pitch, rows)


class TransposeArguments(NamedTuple):
    """`lines` rows of `count` real numbers. `swap` exchanges each even number with the next."""

    rows: Any
    buffer: Any
    lines: Any
    count: Any
    pitch: Any
    swap: Any
    scale: Any
    ahead: Any


@dataclass(frozen=True)
class Transpose(Kernel):
    """Turns rows into lanes or, with `back`, scaled lanes into rows."""

    vectors: Vectors
    back: bool

    Arguments = TransposeArguments

    def emit(self, given: TransposeArguments) -> None:
        vectors, width, precision = self.vectors, self.vectors.width, self.vectors.precision
        # Lanes past the last line stand for it again, so that no access needs a branch.
        rows = [given.rows + minimum(given.lines - 1, i) * given.pitch for i in range(width)]
        shift, scale = given.swap * vectors.part_bytes, vectors.number(given.scale)
        for start in loop(0, given.count, width):
            mask = vectors.first_lanes(given.count - start)
            square = given.buffer + start * vectors.part_bytes
            sides = square + shift, square - shift
            lanes = [sides[i % 2] + i * vectors.part_bytes for i in range(width)]
            places = [row + start * precision.itemsize for row in rows]
            for at in places:
                prefetch(at + given.ahead)
            if self.back:
                turned = simd.transposed([load(at, precision, width) for at in lanes])
                for at, row in reversed(
                    list(zip(places, turned, strict=True))
                ):  # the real one last
                    simd.store_lanes(at, row * scale, mask)
            else:
                turned = simd.transposed([simd.load_lanes(at, precision, mask) for at in places])
                for at, column in zip(lanes, turned, strict=True):
                    store(at, column)
