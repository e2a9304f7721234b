"""The two kernels that multiply a block, whose operands and sums have one dtype.

Strides are arguments, so each reads an operand where it lies or from packed panels alike. Past the
last row of a block, a tile repeats that row, and writes the same sums again. Complex numbers stay
interleaved: a sum is held in two vectors, of real products, which are combined at the end.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import Band, Place, at_least
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.jit import simd
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.native import Variable, prefetch
from ferrum_numba.jit.values import Value, constant, shuffle


class Progress(NamedTuple):
    """The sums are added to if `depth_done` is not zero. `columns_done` may be negative."""

    depth_done: Any
    columns_done: Any


class Ahead(NamedTuple):
    """How many bytes past what it reads of each operand a kernel that `prefetches` does so."""

    a: Any
    b: Any


class Pitches(NamedTuple):
    """The bytes from the operands of one tile to those of the next, down `a` and across `b`."""

    a: Any
    b: Any


def _clamped(first: Value, count: int, left: Value, step: Value) -> list[Value]:
    return [first + minimum(left - 1, i) * step for i in range(count)]


def _add(total: Variable, amount: Value) -> None:
    total.set(total.get() + amount)


def _swapped(pairs: Value) -> Value:
    return shuffle([i ^ 1 for i in range(pairs.lanes)], pairs)


def _signed(pairs: Value, even: int, odd: int) -> Value:
    return pairs * simd.constants([even, odd] * (pairs.lanes // 2), pairs.dtype)


@dataclass(frozen=True)
class _Multiplying(RecordKernel):
    """A vector has `lanes` elements. `signs` are -1 for an operand that is conjugated."""

    dtype: DType
    signs: tuple[int, ...]
    prefetches: bool
    lanes: int

    @property
    def real(self) -> DType:
        return real_dtype(self.dtype)

    @property
    def reals(self) -> int:
        return self.dtype.itemsize // self.real.itemsize

    def _zeros(self) -> list[Variable]:
        return [
            Variable(constant(0, self.real, self.lanes * self.reals)) for _ in range(self.reals)
        ]

    def _mask(self, count: Value) -> Value:
        index = f"i{self.real.itemsize}"
        numbers = simd.constants(range(self.lanes * self.reals), index)
        return numbers < (count * self.reals).astype(index)

    def _read(self, address: Value, mask: Value | None) -> Value:
        if mask is None:
            return load(address, self.real, self.lanes * self.reals)
        return simd.masked_load(address, self.real, mask)


@dataclass(frozen=True)
class Tiles(_Multiplying):
    """Each element of `a` times a row of `b`, into a tile of `rows` by `vectors`.

    `b` and the sums are dense across. With `masked`, a row may end within a tile's last vector.
    """

    rows: int
    vectors: int
    masked: bool

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Span, Place, Place, Place, Progress, Ahead, Pitches, Band

    def run(self, *records: Any) -> None:
        *spans, a, b, sums, progress, ahead, pitches, band = records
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
                    left = minimum(columns - column, self.width)
                    self._tile(rows_of_a, a.across, at_b, targets, depth, left, progress, ahead)

    def _tile(
        self, rows_of_a: list[Value], step: Value, b: Place, targets: list[Value],
        depth: Value, columns: Value, progress: Progress, ahead: Ahead,
    ) -> None:  # fmt: skip
        size, last = self.lanes * self.dtype.itemsize, self.vectors - 1
        masks = [*[None] * last, self._mask(columns - last * self.lanes) if self.masked else None]
        cells = list(product(range(self.rows), range(self.vectors)))
        sums = {cell: self._zeros() for cell in cells}
        if self.vectors > 1 and self.rows > 2:
            for i, j in cells:
                prefetch(targets[i] + j * size)
        for p in loop(0, depth):
            first = b.address + p * b.down
            if self.prefetches:
                for offset in range(0, self.vectors * size, CACHE_LINE):
                    prefetch(first + ahead.b + offset)
                if self.rows > 2:
                    prefetch(rows_of_a[0] + ahead.a + p * CACHE_LINE)
            row_of_b = [self._read(first + j * size, mask) for j, mask in enumerate(masks)]
            for (i, address), part in product(enumerate(rows_of_a), range(self.reals)):
                element = load(address + p * step + part * self.real.itemsize, self.real)
                for j, vector in enumerate(row_of_b):
                    _add(sums[i, j][part], element * vector)
        totals = {cell: Variable(self._combined(*sums[cell])) for cell in cells}

        def add_earlier_sums() -> None:
            for i, j in cells:
                _add(totals[i, j], self._read(targets[i] + j * size, masks[j]))

        when(progress.depth_done != 0, add_earlier_sums)
        for i, j in cells:
            if (mask := masks[j]) is None:
                store(targets[i] + j * size, totals[i, j].get())
            else:
                simd.masked_store(targets[i] + j * size, totals[i, j].get(), mask)

    def _combined(self, by_real: Variable, by_imaginary: Variable | None = None) -> Value:
        if by_imaginary is None:
            return by_real.get()
        a, b = self.signs
        return _signed(by_real.get(), 1, b) + _signed(_swapped(by_imaginary.get()), -a * b, a)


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
class Dots(_Multiplying):
    """`rows` of `a` times `columns` of `b`, which are both dense along the depth.

    Each sum is spread over the lanes of `chains` vectors.
    """

    rows: int
    columns: int
    chains: int

    @property
    def records(self) -> tuple[Any, ...]:
        return Span, Span, Span, Span, Place, Place, Place, Progress, Ahead

    def run(self, *records: Any) -> None:
        *spans, a, b, sums, progress, ahead = records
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
                    parts = range(0, self.dtype.itemsize, self.real.itemsize)
                    targets = [x + y + z for x, y, z in product(rows_of_sums, offsets, parts)]
                    totals = self._dots(rows_of_a, columns_of_b, depth, ahead)
                    self._write(targets, totals, progress)

    def _dots(
        self, rows: list[Value], columns: list[Value], depth: Value, ahead: Ahead
    ) -> list[Value]:
        lanes, cells = self.lanes, range(self.rows * self.columns)
        chains = [[x for _ in cells for x in self._zeros()] for _ in range(self.chains)]

        def add_products(sums: list[Variable], p: Value, mask: Value | None = None) -> None:
            left, right = (
                [self._read(address + p * self.dtype.itemsize, mask) for address in addresses]
                for addresses in (rows, columns)
            )
            if self.prefetches:
                for address in [x + ahead.a for x in rows] + [x + ahead.b for x in columns[:1]]:
                    prefetch(address + p * self.dtype.itemsize)
            if self.reals > 1:
                right = [each for y in right for each in (y, _swapped(y))]
            for total, (x, y) in zip(sums, product(left, right), strict=True):
                _add(total, x * y)

        whole = at_least(depth, 0) & -(lanes * self.chains)
        for p in loop(0, whole, lanes * self.chains):
            for chain, sums in enumerate(chains):
                add_products(sums, p + chain * lanes)
        for p in loop(whole, depth, lanes):
            add_products(chains[0], p, self._mask(depth - p))
        held = ([total.get() for total in each] for each in zip(*chains, strict=True))
        vectors = [sum(others, first) for first, *others in held]
        if self.reals > 1:
            a, b = self.signs
            vectors = [
                _signed(x, *((b, a) if i % 2 else (1, -a * b))) for i, x in enumerate(vectors)
            ]
        return _totals(vectors)

    def _write(self, targets: list[Value], totals: list[Value], progress: Progress) -> None:
        sums = list(map(Variable, totals))

        def add_earlier_sums() -> None:
            for total, address in zip(sums, targets, strict=True):
                _add(total, load(address, self.real))

        when(progress.depth_done != 0, add_earlier_sums)
        for total, address in zip(sums, targets, strict=True):
            store(address, total.get())
