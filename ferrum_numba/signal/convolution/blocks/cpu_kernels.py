"""The CPU's kernels, which work in place on a block of `SPLIT` vectors and never reorder it.

A pass splits each polynomial modulo y**(radix * span) - c into its remainders modulo the `radix`
factors, so its twiddles are the same for a whole polynomial. Along a line, a vector's lanes are
consecutive samples, which stay apart until the last split. Across lines, each lane is a line.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.fft.butterflies import dft
from ferrum_numba.fft.cpu.access import Access, Form, Vectors
from ferrum_numba.fft.recipes import swapped
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.values import BOOL, Value
from ferrum_numba.signal.convolution.blocks.mending import direct_sum, is_spoiled

_ROWS_AHEAD = 16  # columns are too far apart for the processor to foresee


class MoveArguments(NamedTuple):
    """Element p of the block is element `origin + p` of the line, if that is in [low, high)."""

    block: Any
    size: Any
    line: Any
    stride: Any
    lane_stride: Any
    lanes: Any
    origin: Any
    low: Any
    high: Any
    length: Any


@dataclass(frozen=True)
class Move(Kernel):
    """Fills a block from a line, or with `back`, writes a block's results."""

    vectors: Vectors
    along: bool
    form: Form
    halves: int
    back: bool

    Arguments = MoveArguments

    def _turns(self, given: MoveArguments) -> Iterator[tuple[Value, list[tuple[Value, Value]]]]:
        """A vector of the block, and for each half its index in the line and where that counts."""
        vectors, each = self.vectors, self.vectors.width if self.along else 1
        high = minimum(given.high, given.length)
        for j in loop(0, given.size, each):
            firsts = [given.origin + j + half * given.size for half in range(self.halves)]
            for first in () if self.along else firsts:
                prefetch(given.line + (first + _ROWS_AHEAD) * given.stride)
            indices = [i + simd.lane_numbers(each) if self.along else i for i in firsts]
            address = given.block + j * (vectors.element_bytes // each)
            yield address, [(i, (i >= given.low) & (i < high)) for i in indices]

    def emit(self, given: MoveArguments) -> None:
        vectors = self.vectors
        live = (
            _every_lane(vectors) if self.along else simd.lane_numbers(vectors.width) < given.lanes
        )
        line = Access(vectors, self.form, given.line, given.stride, given.lane_stride, live)
        for address, places in self._turns(given):
            if self.back:
                z = vectors.load(address)
                parts = [z] if self.halves == 1 else [Complex(z.real), Complex(z.imag)]
                for (index, valid), part in zip(places, parts, strict=True):
                    line.store(index, part, valid)
            else:
                first, *second = (line.load(index, valid) for index, valid in places)
                vectors.store(address, Complex(first.real, second[0].real) if second else first)


def _every_lane(vectors: Vectors) -> Value:
    return simd.constants([True] * vectors.width, BOOL)


def _split(values: Sequence[Complex], twiddles: Iterator[Complex]) -> list[Complex]:
    first, *others = values
    return dft([first, *(z * w for z, w in zip(others, twiddles, strict=True))])


def _join(remainders: Sequence[Complex], twiddles: Iterator[Complex]) -> Iterator[Complex]:
    """The inverse of `_split`, times the radix."""
    first, *others = dft([swapped(z) for z in remainders])
    yield swapped(first)
    yield from (swapped(z * w) for z, w in zip(others, twiddles, strict=True))


class PassArguments(NamedTuple):
    """`span` is in bytes. `twiddles` has radix - 1 for each polynomial."""

    block: Any
    polynomials: Any
    span: Any
    twiddles: Any


@dataclass(frozen=True)
class Pass(Kernel):
    vectors: Vectors
    radix: int
    back: bool

    Arguments = PassArguments

    def emit(self, given: PassArguments) -> None:
        vectors, radix, number = self.vectors, self.radix, 2 * self.vectors.precision.itemsize
        for polynomial in loop(0, given.polynomials):
            start = given.block + polynomial * radix * given.span
            row = given.twiddles + polynomial * ((radix - 1) * number)
            for first in loop(start, start + given.span, vectors.element_bytes, rolled=True):
                places = [first + t * given.span for t in range(radix)]
                twiddles = (vectors.load_scalar(row + t * number) for t in range(radix - 1))
                values = (_join if self.back else _split)(list(map(vectors.load, places)), twiddles)
                for at, z in zip(places, values, strict=True):
                    vectors.store(at, z)


class LeavesArguments(NamedTuple):
    """As many bytes as the leaves have are prefetched from `next_source` and from `target`."""

    block: Any
    nbytes: Any
    spectrum: Any
    twiddles: Any
    scale: Any
    next_source: Any
    target: Any


def _transposed(rows: Sequence[Complex]) -> list[Complex]:
    parts = simd.transposed([z.real for z in rows]), simd.transposed([z.imag for z in rows])
    return list(map(Complex, *parts))


@dataclass(frozen=True)
class Leaves(Kernel):
    """Ends the transform, multiplies by the spectrum and starts back; or `keeps` the spectrum."""

    vectors: Vectors
    along: bool
    keeps: bool

    Arguments = LeavesArguments

    def emit(self, given: LeavesArguments) -> None:
        vectors, size = self.vectors, self.vectors.element_bytes
        together = vectors.width * size if self.along else size
        for first in loop(0, given.nbytes, together, rolled=True):
            offsets = [first + at for at in range(0, together, size)]

            def twiddles(offsets: list[Value] = offsets) -> Iterator[Complex]:
                return (vectors.load(given.twiddles + at) for at in offsets[1:])

            values = [vectors.load(given.block + at) for at in offsets]
            if self.along:
                values = _split(_transposed(values), twiddles())
            if self.keeps:
                for at, z in zip(offsets, values, strict=True):
                    vectors.store(given.spectrum + at, z * vectors.number(given.scale))
                continue
            weights = (vectors.load(given.spectrum + at) for at in offsets)
            values = [z * weight for z, weight in zip(values, weights, strict=True)]
            if self.along:
                for line in range(0, together, CACHE_LINE):
                    prefetch(given.next_source + first + line)
                    prefetch(given.target + first + line)
                values = _transposed(list(_join(values, twiddles())))
            for at, z in zip(offsets, values, strict=True):
                vectors.store(given.block + at, z)


class MendArguments(NamedTuple):
    """The block's results are the `step` from `first` on, of `results` in all."""

    block: Any
    signal: Any
    signal_stride: Any
    taps: Any
    taps_stride: Any
    result: Any
    result_stride: Any
    length: Any
    tap_count: Any
    start: Any
    first: Any
    step: Any
    results: Any


@dataclass(frozen=True)
class Mend(Kernel):
    """Along a line. `forms` are those of the signal, the taps and the result."""

    vectors: Vectors
    forms: tuple[Form, ...]

    Arguments = MendArguments

    def emit(self, given: MendArguments) -> None:
        vectors, lanes = self.vectors, simd.lane_numbers(self.vectors.width)
        signal, taps, result = (
            Access(vectors, form, given[1 + 2 * i], given[2 + 2 * i], 0, _every_lane(vectors))
            for i, form in enumerate(self.forms)
        )

        def mend() -> None:
            stop = minimum(given.first + given.step, given.results)
            for first in loop(given.first, stop, vectors.width):
                position, zero = given.start + first + lanes, vectors.filled(0.0)
                total = direct_sum(
                    signal.load, taps.load, position, given.length, given.tap_count, zero
                )
                result.store(first + lanes, total, first + lanes < stop)

        when(simd.any_lane(is_spoiled(vectors.load(given.block))), mend)
