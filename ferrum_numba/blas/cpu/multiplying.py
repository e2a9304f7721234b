"""The two kernels that multiply a block, both on real numbers of one dtype.

Strides are arguments, so each reads an operand where it lies or from packed panels alike. Past the
last row of a block, a tile repeats that row, and writes the same sums again.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from ferrum_numba.blas.cpu.blocks import Band, BlockKernel, Place, Span, at_least
from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, prefetch
from ferrum_numba.jit.values import Value, constant, shuffle


class Progress(NamedTuple):
    """The sums are added to if `depth_done` is not zero. `columns_done` may be negative."""

    depth_done: Any
    columns_done: Any


class Pitches(NamedTuple):
    """The bytes from the operands of one tile to those of the next, down `a` and across `b`."""

    a: Any
    b: Any


def _clamped(first: Value, count: int, left: Value, step: Value) -> list[Value]:
    return [first + minimum(left - 1, i) * step for i in range(count)]


def _add(total: Variable, amount: Value) -> None:
    total.set(total.get() + amount)


@dataclass(frozen=True)
class Tiles(BlockKernel):
    """Each element of `a` times a row of `b`, into a tile of `rows` by `vectors` registers.

    `b` and the sums are dense across. With `masked`, a row may end within a tile's last vector.
    """

    dtype: DType
    lanes: int
    rows: int
    vectors: int
    masked: bool

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Span, Place, Place, Place, Progress, Pitches, Band

    def run(self, *records: Any) -> None:
        *spans, a, b, sums, progress, pitches, band = records
        items, rows, columns, depth = (span.size for span in spans)
        skipped = at_least(progress.columns_done, 0)
        for item in loop(0, items):
            for panel in loop(0, (rows + self.rows - 1) // self.rows):
                row = panel * self.rows
                first = a.address + item * a.item + panel * pitches.a
                rows_of_a = _clamped(first, self.rows, rows - row, a.down)
                first = sums.address + item * sums.item + row * sums.down
                rows_of_sums = _clamped(first, self.rows, rows - row, sums.down)
                start, stop = band.columns(row, row + self.rows - 1, columns)
                unwanted = at_least(start - skipped, 0) // self.width * self.width
                for column in loop(skipped + unwanted, stop, self.width):
                    at_b = b._replace(address=b.address + item * b.item + column * pitches.b)
                    targets = [x + column * self.dtype.itemsize for x in rows_of_sums]
                    left = columns - column
                    self._tile(rows_of_a, a.across, at_b, targets, depth, left, progress)

    def _tile(
        self, rows_of_a: list[Value], step: Value, b: Place, targets: list[Value],
        depth: Value, columns: Value, progress: Progress,
    ) -> None:  # fmt: skip
        dtype, lanes, last = self.dtype, self.lanes, self.vectors - 1
        size = lanes * dtype.itemsize
        mask = simd.lane_numbers(lanes).astype(f"i{dtype.itemsize}") < (
            minimum(columns, self.width) - last * lanes
        ).astype(f"i{dtype.itemsize}")

        def read(address: Value, j: int) -> Value:
            if self.masked and j == last:
                return simd.masked_load(address + j * size, dtype, mask)
            return load(address + j * size, dtype, lanes)

        cells = list(product(range(self.rows), range(self.vectors)))
        sums = {cell: Variable(constant(0, dtype, lanes)) for cell in cells}
        if self.vectors > 1:
            for i, j in cells:
                prefetch(targets[i] + j * size)
        for p in loop(0, depth):
            row_of_b = [read(b.address + p * b.down, j) for j in range(self.vectors)]
            for i, address in enumerate(rows_of_a):
                element = load(address + p * step, dtype).broadcast(lanes)
                for j, vector in enumerate(row_of_b):
                    _add(sums[i, j], element * vector)

        def add_earlier_sums() -> None:
            for i, j in cells:
                _add(sums[i, j], read(targets[i], j))

        when(progress.depth_done != 0, add_earlier_sums)
        for i, j in cells:
            if self.masked and j == last:
                simd.masked_store(targets[i] + j * size, sums[i, j].get(), mask)
            else:
                store(targets[i] + j * size, sums[i, j].get())


def _totals(vectors: list[Value]) -> list[Value]:
    """The sum of each one's lanes, by the same tree for all, for a power of two of vectors."""
    count, lanes = len(vectors), vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        if len(vectors) == 1:
            even, odd = simd.deinterleave(vectors[0])
            vectors = [even + odd]
        else:
            evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [shuffle(evens, x, y) + shuffle(odds, x, y) for x, y in pairs]
    return [vectors[i // lanes].lane(i % lanes) for i in range(count)]


@dataclass(frozen=True)
class Dots(BlockKernel):
    """`rows` of `a` times `columns` of `b`, which are both dense along the depth.

    Each sum is spread over the lanes of `chains` registers.
    """

    dtype: DType
    lanes: int
    rows: int
    columns: int
    chains: int

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Span, Place, Place, Place, Progress

    def run(self, *records: Any) -> None:
        *spans, a, b, sums, progress = records
        items, rows, columns, depth = (span.size for span in spans)
        for item in loop(0, items):
            for row in loop(0, rows, self.rows):
                rows_of_a, rows_of_sums = (
                    _clamped(
                        x.address + item * x.item + row * x.down, self.rows, rows - row, x.down
                    )
                    for x in (a, sums)
                )
                for column in loop(0, columns, self.columns):
                    columns_of_b, offsets = (
                        _clamped(first + column * step, self.columns, columns - column, step)
                        for first, step in ((b.address + item * b.item, b.across), (0, sums.across))
                    )
                    targets = [x + offset for x in rows_of_sums for offset in offsets]
                    self._write(targets, self._dots(rows_of_a, columns_of_b, depth), progress)

    def _dots(self, rows: list[Value], columns: list[Value], depth: Value) -> list[Value]:
        dtype, lanes = self.dtype, self.lanes
        zero = constant(0, dtype, lanes)
        chains = [[Variable(zero) for _ in product(rows, columns)] for _ in range(self.chains)]

        def add_products(sums: list[Variable], p: Value, mask: Value | None = None) -> None:
            def read(address: Value) -> Value:
                at = address + p * dtype.itemsize
                return load(at, dtype, lanes) if mask is None else simd.masked_load(at, dtype, mask)

            factors = product(map(read, rows), map(read, columns))
            for total, (x, y) in zip(sums, factors, strict=True):
                _add(total, x * y)

        whole = at_least(depth, 0) & -(lanes * self.chains)
        for p in loop(0, whole, lanes * self.chains):
            for chain, sums in enumerate(chains):
                add_products(sums, p + chain * lanes)
        for p in loop(whole, depth, lanes):
            add_products(chains[0], p, simd.first_lanes(depth - p, lanes))
        joined = [[total.get() for total in each] for each in zip(*chains, strict=True)]
        return _totals([sum(others, first) for first, *others in joined])

    def _write(self, targets: list[Value], totals: list[Value], progress: Progress) -> None:
        sums = list(map(Variable, totals))

        def add_earlier_sums() -> None:
            for total, address in zip(sums, targets, strict=True):
                _add(total, load(address, self.dtype))

        when(progress.depth_done != 0, add_earlier_sums)
        for total, address in zip(sums, targets, strict=True):
            store(address, total.get())
