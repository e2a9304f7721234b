"""The kernels on either side of the complex FFT: a recipe's gather and its scatter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.program import Kernel
from ferrum_numba.fft.cpu.access import Access, Form, Lanes, Vectors
from ferrum_numba.fft.line import Extras, Line
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.recipes import Recipe, swapped
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, loop, minimum, where
from ferrum_numba.jit.native import prefetch
from ferrum_numba.jit.simd import lane_numbers


class EdgeArguments(NamedTuple):
    """A call covers `chunk` of the `count` turns, from `start` on, for `lines` lines.

    Along a line, each vector prefetches the next `ahead_step` bytes from `ahead` on.
    """

    source: Any
    source_stride: Any
    source_lane_stride: Any
    target: Any
    target_stride: Any
    target_lane_stride: Any
    weights: Any
    weights_stride: Any
    weights_lane_stride: Any
    start: Any
    chunk: Any
    count: Any
    lines: Any
    n: Any = 0
    available: Any = 0
    scale: Any = 0
    first_table: Any = 0
    second_table: Any = 0
    swap: Any = 0
    ahead: Any = 0
    ahead_step: Any = 0


@dataclass(frozen=True)
class _Port:
    source: Access
    target: Access
    weights: Access
    tables: tuple[Access, Access]

    def load(self, index: Any, valid: Condition) -> Complex:
        return self.source.load(index, valid)

    def store(self, index: Any, value: Complex, valid: Condition) -> None:
        self.target.store(index, value, valid)

    def load_pair(self, pair: Any) -> Complex:
        return self.source.load_pair(pair)

    def store_pair(self, pair: Any, value: Complex) -> None:
        self.target.store_pair(pair, value)

    def weight(self, index: Any, valid: Condition) -> Complex:
        return self.weights.load(index, valid)

    def root(self, which: int, k: Any) -> Complex:
        return self.tables[which].load(k)


class Forms(NamedTuple):
    """How an edge meets memory. With `along`, lanes run along one line, else across several."""

    vectors: Vectors
    along: bool
    source: Form
    target: Form
    weights: Form

    def turns(self, given: EdgeArguments) -> Iterator[tuple[Any, _Port]]:
        """The run-time loop: an index, and a port whose lanes past the end are switched off."""
        vectors = self.vectors
        prefetches = 2 * vectors.element_bytes // CACHE_LINE  # a turn may take a pair of elements
        stop = minimum(given.count, given.start + given.chunk)
        for k in loop(given.start, stop, vectors.width if self.along else 1):
            live = vectors.first_lanes(stop - k if self.along else given.lines)
            source, target, weights = (
                Access(vectors, form, *given[3 * i : 3 * i + 3], live)  # type: ignore[call-arg]
                for i, form in enumerate((self.source, self.target, self.weights))
            )
            roots = Form(complex_dtype(vectors.precision), self.table_lanes)
            first, second = (
                Access(vectors, roots, table, roots.dtype.itemsize, 0, live)
                for table in (given.first_table, given.second_table)
            )
            if self.along:
                ahead = given.ahead + (k >> vectors.width.bit_length() - 1) * given.ahead_step
                for part in range(prefetches):
                    prefetch(ahead + part * (given.ahead_step // prefetches))
            index = k + lane_numbers(vectors.width) if self.along else k
            yield index, _Port(source, target, weights, (first, second))

    @property
    def table_lanes(self) -> Lanes:
        return Lanes.ALONG if self.along else Lanes.SHARED


class Edge(Kernel):
    Arguments = EdgeArguments


@dataclass(frozen=True)
class _RecipeEdge(Edge):
    forms: Forms
    recipe: Recipe
    extras: Extras

    def _line(self, port: _Port, given: EdgeArguments) -> Line:
        scale = self.forms.vectors.number(given.scale)
        return Line(port, self.extras, given.n, given.available, scale)


@dataclass(frozen=True)
class Gather(_RecipeEdge):
    def emit(self, given: EdgeArguments) -> None:
        size = self.recipe.size(given.n)
        for k, port in self.forms.turns(given):
            line = self._line(port, given)
            if self.recipe.paired_input:
                z, mirror = self.recipe.gather_pair(line, k)
                port.store(size - k, mirror, k > 0)
            else:
                z = self.recipe.gather(line, k)
            port.store(k, z, True)


@dataclass(frozen=True)
class Scatter(_RecipeEdge):
    def emit(self, given: EdgeArguments) -> None:
        size = self.recipe.size(given.n)
        for k, port in self.forms.turns(given):
            line, z = self._line(port, given), port.load(k, True)
            if not (self.recipe.paired or self.recipe.hermitian):
                self.recipe.scatter(line, k, z)
                continue
            mirror = port.load(where(k < 1, 0, size - k), True)
            if self.recipe.paired:
                self.recipe.scatter_pair(line, k, z, mirror)
            else:  # the two are equal but for rounding, and their mean is the more accurate
                self.recipe.scatter(line, k, z * 0.5 + mirror.conjugate() * 0.5)


@dataclass(frozen=True)
class Twiddle(Edge):
    """Multiplies by `weights` and by `first_table`: one table of the products would be large."""

    forms: Forms

    def emit(self, given: EdgeArguments) -> None:
        for k, port in self.forms.turns(given):
            port.store(k, port.load(k, True) * (port.weight(k, True) * port.root(0, k)), True)


@dataclass(frozen=True)
class Permute(Edge):
    """Rader's reordering: `first_table` holds the int64 places to read from, or to write to."""

    forms: Forms
    reads_in_order: bool

    def emit(self, given: EdgeArguments) -> None:
        vectors = self.forms.vectors
        indices = Form(np.dtype(np.int64), self.forms.table_lanes)
        whole_numbers = vectors._replace(precision=indices.dtype)
        for k, port in self.forms.turns(given):
            order = Access(whole_numbers, indices, given.first_table, 8, 0, port.source.live)
            place = order.load(k).real
            z = port.load(k if self.reads_in_order else place, True) * vectors.number(given.scale)
            port.store(
                place if self.reads_in_order else k, where(given.swap != 0, swapped(z), z), True
            )


@dataclass(frozen=True)
class RaderProduct(Edge):
    """Weighs a spectrum by `first_table` and trades with the line's first element in `weights`."""

    forms: Forms

    def emit(self, given: EdgeArguments) -> None:
        for k, port in self.forms.turns(given):
            z, first = port.load(k, True), port.weight(k, k < 1)
            port.store(k, z * port.root(0, k) + first, True)
            port.weights.store(k, z + first, k < 1)
