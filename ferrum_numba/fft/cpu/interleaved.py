"""How the passes read and write complex numbers as NumPy stores them, which is rarely in cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.fft.cpu.access import Vectors
from ferrum_numba.fft.recipes import swapped
from ferrum_numba.jit import simd
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import where
from ferrum_numba.jit.native import Variable, branch, prefetch
from ferrum_numba.jit.values import Value


def evenly(first: Value, step: Any, count: int) -> Iterator[Value]:
    for _ in range(count):
        yield first
        first = first + step


class Interleaved:
    """`given` has `swap`, and `ahead` and `ahead_step`: each access prefetches one more vector."""

    def __init__(self, vectors: Vectors, given: Any) -> None:
        self._vectors, self._step = vectors, given.ahead_step
        self._swap = vectors.first_lanes(given.swap * vectors.width)  # a scalar would branch
        # A vector that straddles cache lines shares its first with the vector before it.
        self._ahead = Variable(given.ahead + (min(vectors.element_bytes, CACHE_LINE) - 1))

    def _look_ahead(self) -> None:
        for offset in range(0, self._vectors.element_bytes, CACHE_LINE):
            prefetch(self._ahead.get() + offset)
        self._ahead.set(self._ahead.get() + self._step)

    def load(self, first: Value, step: Value, count: int, lanes: Value) -> list[Complex]:
        mask, elements = self._vectors.first_lanes(lanes, per_lane=2), []
        for at in evenly(first, step, count):
            self._look_ahead()
            z = Complex(*simd.deinterleave(simd.load_lanes(at, self._vectors.precision, mask)))
            elements.append(where(self._swap, swapped(z), z))
        return elements

    def store(
        self, first: Value, step: Value, elements: Sequence[Complex], lanes: Value, streams: bool
    ) -> None:
        mask = self._vectors.first_lanes(lanes, per_lane=2)
        for at, z in zip(evenly(first, step, len(elements)), elements, strict=True):
            z = where(self._swap, swapped(z), z)
            if streams:
                simd.stream(at, simd.interleave(z.real, z.imag))
            else:
                self._look_ahead()
                simd.store_lanes(at, simd.interleave(z.real, z.imag), mask)


def streaming_if_aligned(
    wanted: bool, whole: Value, addresses: Value, emit: Callable[[bool], None]
) -> None:
    """Call `emit(streams)`. Only whole cache lines can bypass the cache.

    `addresses` is the bitwise or of the first address and the strides.
    """
    possible = wanted and whole & (addresses % CACHE_LINE == 0)
    branch(possible, lambda: emit(True), lambda: emit(False))
