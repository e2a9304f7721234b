"""The CPU's kernels after the FFT, which finish, sum and store a vector of frames' bins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.core.dtypes import DType
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.recipes import Recipe
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, branch
from ferrum_numba.signal.spectral.analysis import Feature, Finish
from ferrum_numba.signal.spectral.arithmetic import (
    TAPS,
    bins_of,
    finished,
    logarithm,
)
from ferrum_numba.signal.spectral.cpu_frames import lanes_of
from ferrum_numba.signal.spectral.summaries import Walked


class BinsArguments(NamedTuple):
    """`other` is the first signal's spectrum, and the first `lanes` lanes count in a sum."""

    source: Any
    target: Any
    n: Any
    roots: Any
    weights: Any = 0
    power: Any = 0
    other: Any = 0
    lanes: Any = 0


@dataclass(frozen=True)
class Bins(Kernel):
    """From the FFT's output to finished bins, which it stores or, if it `adds`, adds to."""

    vectors: Vectors
    recipe: Recipe
    finish: Finish
    weights: DType | None = None
    crossed: bool = False
    adds: bool = False

    Arguments = BinsArguments

    def emit(self, given: BinsArguments) -> None:
        vectors, recipe, size = self.vectors, self.recipe, self.recipe.size(given.n)

        def element(k: Any) -> Complex:
            return vectors.load(given.source + k * vectors.element_bytes)

        def root(k: Any) -> Complex:
            return vectors.load_scalar(given.roots + k * (2 * vectors.precision.itemsize))

        line = bins_of(given.n, lambda k, z, valid: when(valid, self._writer(given, k, z)), root)
        if not recipe.paired:
            for k in loop(0, recipe.output_length(given.n)):
                recipe.scatter(line, k, element(k))
            return
        recipe.scatter_pair(line, 0, element(0), element(0))
        for k in loop(1, size // 2 + 1):
            recipe.scatter_pair(line, k, element(k), element(size - k))

    def _writer(self, given: BinsArguments, k: Any, spectrum: Complex) -> Callable[[], None]:
        vectors, precision = self.vectors, self.vectors.precision

        def write() -> None:
            z = finished(spectrum, self.finish, vectors.filled(vectors.number(given.power)))
            if self.crossed:
                z *= vectors.load(given.other + k * vectors.element_bytes).conjugate()
            if self.weights is not None:
                at = given.weights + k * self.weights.itemsize
                z *= vectors.load_scalar(at) if self.weights.kind == "c" else load(at, precision)
            parts = (z.real, z.imag)[: 2 if self.finish == "complex" else 1]
            for i, part in enumerate(map(vectors.filled, parts)):
                at = given.target + (k * len(parts) + i) * vectors.part_bytes
                if self.adds:
                    live = vectors.first_lanes(given.lanes)
                    part = load(at, precision, vectors.width) + where(live, part, 0.0)
                store(at, part)

        return write


class BandArguments(NamedTuple):
    source: Any
    target: Any
    bins: Any
    bands: Any
    spans: Any
    weights: Any
    log: Any
    floor: Any


@dataclass(frozen=True)
class SumBands(Kernel):
    vectors: Vectors
    logarithmic: bool

    Arguments = BandArguments

    def emit(self, given: BandArguments) -> None:
        vectors, size = self.vectors, self.vectors.part_bytes
        precision, width = vectors
        for i in range(TAPS - 1):
            store(given.source + (given.bins + i) * size, vectors.filled(0.0))
        for band in loop(0, given.bands):
            span = (load(given.spans + 16 * band + 4 * i, np.int32) for i in range(3))
            first_bin, start, end = (each.astype(np.int64) for each in span)
            total, origin = Variable(vectors.filled(0.0)), given.source + (first_bin - start) * size
            for tap in loop(start, end, TAPS, rolled=True):
                terms = [
                    load(origin + (tap + i) * size, precision, width)
                    * load(given.weights + (tap + i) * precision.itemsize, precision)
                    for i in range(TAPS)
                ]
                total.set(total.get() + (terms[0] + terms[1] + terms[2] + terms[3]))
            store(given.target + band * size, total.get())
        for band in loop(0, given.bands) if self.logarithmic else ():
            at, numbers = given.target + band * size, map(vectors.number, (given.log, given.floor))
            store(at, logarithm(load(at, precision, width), *numbers))


class SummaryArguments(NamedTuple):
    source: Any
    target: Any
    bins: Any
    number: Any


@dataclass(frozen=True)
class Summarise(Kernel):
    vectors: Vectors
    feature: Feature
    Arguments = SummaryArguments

    def emit(self, given: SummaryArguments) -> None:
        vectors = self.vectors

        def read(k: Any) -> Any:
            return load(given.source + k * vectors.part_bytes, *vectors)

        number = vectors.filled(vectors.number(given.number))
        store(
            given.target,
            Walked(read, given.bins, vectors.filled(0.0)).summary(self.feature, number),
        )


class WriteArguments(NamedTuple):
    first: Any
    lines: Any
    frames: Any
    source: Any
    size: Any
    target: Any
    signal_stride: Any
    row_stride: Any
    stride: Any


@dataclass(frozen=True)
class Write(Kernel):
    """Stores each lane's `size` numbers of `parts` reals at any strides."""

    vectors: Vectors
    parts: int

    Arguments = WriteArguments

    def emit(self, given: WriteArguments) -> None:
        vectors, parts = self.vectors, self.parts
        precision, width = vectors
        word, signal = precision.itemsize, given.first // given.frames
        frame = given.first - signal * given.frames

        def side_by_side() -> None:
            target = given.target + signal * given.signal_stride + frame * given.row_stride
            for k in loop(0, given.size):
                at = given.source + k * (parts * vectors.part_bytes)
                z = vectors.load(at) if parts == 2 else Complex(load(at, precision, width))
                value = simd.interleave(z.real, z.imag) if parts == 2 else z.real
                store(target + k * given.stride, value)

        def lane_by_lane() -> None:
            for lane, signal, frame in lanes_of(given, width):
                target = given.target + signal * given.signal_stride + frame * given.row_stride
                for k in loop(0, where(given.first + lane < given.lines, given.size, 0), 1, True):
                    for i in range(parts):
                        at = given.source + (k * parts + i) * vectors.part_bytes + lane * word
                        store(target + k * given.stride + i * word, load(at, precision))

        adjacent = (given.row_stride == parts * word) & (frame + width <= given.frames)
        branch(adjacent, side_by_side, lane_by_lane)


class SumArguments(NamedTuple):
    sums: Any
    size: Any
    target: Any = 0
    stride: Any = 0


@dataclass(frozen=True)
class Clear(Kernel):
    vectors: Vectors

    Arguments = SumArguments

    def emit(self, given: SumArguments) -> None:
        for k in loop(0, given.size):
            store(given.sums + k * self.vectors.part_bytes, self.vectors.filled(0.0))


@dataclass(frozen=True)
class AddLanes(Kernel):
    """Stores the sum over the lanes of each of `size` numbers of `parts` reals."""

    vectors: Vectors
    parts: int

    Arguments = SumArguments

    def emit(self, given: SumArguments) -> None:
        precision, width = self.vectors
        for k in loop(0, given.size):
            for i in range(self.parts):
                at = given.sums + (k * self.parts + i) * self.vectors.part_bytes
                total = simd.folded(load(at, precision, width))
                store(given.target + k * given.stride + i * precision.itemsize, total)
