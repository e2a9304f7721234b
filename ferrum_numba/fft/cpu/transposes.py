"""The kernels that exchange a vector's lanes with positions in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.cpu.interleaved import Interleaved, streaming_if_aligned
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, minimum
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.values import Value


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
    ahead_step: Any


@dataclass(frozen=True)
class Head(Kernel):
    """The first half of a four-step transform whose columns are a single butterfly."""

    vectors: Vectors
    radix: int

    Arguments = HeadArguments

    def emit(self, given: HeadArguments) -> None:
        vectors, radix, width = self.vectors, self.radix, self.vectors.width
        number, size = 2 * vectors.precision.itemsize, vectors.element_bytes
        source, apart = Interleaved(vectors, given), given.columns * number
        for column in loop(0, given.columns, width):
            inputs = source.load(
                given.source + column * number, apart, radix, given.columns - column
            )
            twiddles = given.twiddles + column * (radix * number)
            rows = [
                z * vectors.load(twiddles + k * size) if k else z for k, z in enumerate(dft(inputs))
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
    streams: bool = False

    Arguments = TransposeArguments

    def emit(self, given: TransposeArguments) -> None:
        whole = (given.count % self.vectors.width == 0) & (given.lines >= self.vectors.width)
        wanted = self.streams and self.vectors.part_bytes >= CACHE_LINE
        streaming_if_aligned(wanted, whole, given.rows | given.pitch, partial(self._run, given))

    def _run(self, given: TransposeArguments, streams: bool) -> None:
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
            for at in () if streams else places:
                prefetch(at + given.ahead)
            if not self.back:
                turned = simd.transposed([simd.load_lanes(at, precision, mask) for at in places])
                for at, column in zip(lanes, turned, strict=True):
                    store(at, column)
                continue
            turned = simd.transposed([load(at, precision, width) for at in lanes])
            for at, row in zip(places[::-1], turned[::-1], strict=True):  # the real line goes last
                if streams:
                    simd.stream(at, row * scale)
                else:
                    simd.store_lanes(at, row * scale, mask)
