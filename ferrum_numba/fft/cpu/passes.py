"""The kernels of the complex FFT. Each lane of a vector is a transform of its own.

A Stockham pass of radix r takes `span` interleaved transforms of length r * `groups` and leaves
r * `span` of length `groups`. Between passes, elements are `SPLIT`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.cpu.interleaved import Interleaved, evenly, streaming_if_aligned
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value


def _twiddled(vectors: Vectors, outputs: Sequence[Complex], twiddles: Value) -> Iterator[Complex]:
    size = 2 * vectors.precision.itemsize
    for k, z in enumerate(outputs):
        yield z * vectors.load_scalar(twiddles + k * size) if k else z


class FirstArguments(NamedTuple):
    """The first `lanes` lanes are in use, and the source's elements are `pitch` bytes apart."""

    source: Any
    target: Any
    lanes: Any
    twiddles: Any
    groups: Any
    pitch: Any
    swap: Any
    ahead: Any
    ahead_step: Any


@dataclass(frozen=True)
class FirstPass(Kernel):
    """Reads interleaved complex numbers."""

    vectors: Vectors
    radix: int

    Arguments = FirstArguments

    def emit(self, given: FirstArguments) -> None:
        vectors, radix, size = self.vectors, self.radix, self.vectors.element_bytes
        source, apart = Interleaved(vectors, given), given.groups * given.pitch
        for p in loop(0, given.groups):
            inputs = source.load(given.source + p * given.pitch, apart, radix, given.lanes)
            twiddles = given.twiddles + p * (radix * 2 * vectors.precision.itemsize)
            for k, z in enumerate(_twiddled(vectors, dft(inputs), twiddles)):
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
    """The pass that ends a transform has one group, whose twiddles are all 1."""

    vectors: Vectors
    radix: int
    twiddled: bool

    Arguments = MiddleArguments

    def emit(self, given: MiddleArguments) -> None:
        vectors, radix = self.vectors, self.radix
        row = given.span * vectors.element_bytes
        for source, target, twiddles in _butterflies(vectors, given):
            outputs = dft(list(map(vectors.load, evenly(source, given.groups * row, radix))))
            places = evenly(target, row, radix)
            results = _twiddled(vectors, outputs, twiddles) if self.twiddled else outputs
            for at, z in zip(places, results, strict=True):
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
    ahead_step: Any


@dataclass(frozen=True)
class LastPass(Kernel):
    """Needs no twiddles; scales, and writes interleaved complex numbers."""

    vectors: Vectors
    radix: int
    streams: bool

    Arguments = LastArguments

    def emit(self, given: LastArguments) -> None:
        vectors, radix, size = self.vectors, self.radix, self.vectors.element_bytes
        target, scale = Interleaved(vectors, given), vectors.number(given.scale)

        def run(streams: bool) -> None:
            for q in loop(0, given.span):
                places = evenly(given.source + q * size, given.span * size, radix)
                outputs = [z * scale for z in dft(list(map(vectors.load, places)))]
                first = given.target + q * given.pitch
                target.store(first, given.span * given.pitch, outputs, given.lanes, streams)

        whole = (given.lanes >= vectors.width) & (size >= CACHE_LINE)
        streaming_if_aligned(self.streams, whole, given.target | given.pitch, run)
