"""Choosing how to compute a complex FFT of a given length, by estimated processor cycles.

The figures were fitted on a Zen 4. They count a pass over one full-width vector.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.factors import divisors, largest_prime_factor, smooth_lengths

LARGEST_UNROLLED = 16
CALL = 40.0
FIRST_LEVEL_BYTES = 32 << 10
NARROW_SPEED = 1.4  # of a pass on vectors narrower than the registers
SMALL_BUFFER_BYTES = 1 << 20  # a thread may have this much, however small the operands
# Below this, summing a prime factor directly is more accurate than a convolution.
_LEAST_CONVOLVED_PRIME = 79
_LARGEST_DIRECT_PRIME = 300  # its matrix outgrows the cache, and its sums lose accuracy
_LARGEST_HEAD_BYTES = 1 << 18  # the head's twiddles are as large as the line
_CACHE_LEVELS = ((FIRST_LEVEL_BYTES, 0.0), (640 << 10, 0.7), (16 << 20, 4.0), (math.inf, 16.0))
_CACHE_LINE, _WAY_BYTES, _WAYS = 64, 4096, 8  # of the first level
_CYCLES_BY_RADIX = {
    1: 5.0, 2: 6.0, 3: 7.0, 4: 6.8, 5: 8.6, 6: 8.7, 7: 9.8, 8: 9.3, 9: 10.3, 10: 10.2, 11: 16.0,
    12: 11.0, 13: 19.5, 14: 13.5, 15: 13.6, 16: 14.0,
}  # fmt: skip
_RADICES = (*range(2, 14), 16)  # 14 and 15 would gain too little to be worth compiling
_TRANSPOSE = 10.0
_PRODUCT = 7.0
_PERMUTED_ELEMENT = 4.0


def traffic(working_bytes: int) -> float:
    """What reading and writing a vector costs beyond the first-level cache."""
    return next(cycles for size, cycles in _CACHE_LEVELS if working_bytes <= size)


def _crowding(streams: int, stride: int) -> float:
    """The cost of accesses that fall into the same set of the cache."""
    per_set = streams * math.gcd(stride, _WAY_BYTES) // _WAY_BYTES
    return 0.0 if streams <= _WAYS or per_set < _WAYS else streams / (6 if per_set == _WAYS else 2)


def _pass(radix: int, stride: int = _CACHE_LINE) -> float:
    """`stride` is the distance between the inputs of a butterfly."""
    if radix > LARGEST_UNROLLED:
        return 22 + 0.85 * radix
    return _CYCLES_BY_RADIX[radix] + _crowding(radix, stride)


@functools.lru_cache(maxsize=1 << 14)
def _passes(n: int, alignment: int, overhead: float) -> tuple[float, tuple[int, ...]]:
    """`alignment` is the power of two in the size of the whole buffer."""
    if n == 1:
        return 0.0, ()
    largest = largest_prime_factor(n)
    choices = []
    for radix in [r for r in _RADICES if n % r == 0 == r % largest] or [largest]:
        cost, rest = _passes(n // radix, alignment, overhead)
        stride = alignment // math.gcd(alignment, radix)
        choices.append((cost + _pass(radix, stride) + overhead, (radix, *rest)))
    return min(choices)


class Chain(NamedTuple):
    """A vector of transforms side by side. The radices are in descending order."""

    cost: float
    radices: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def chain(n: int, vectors: Vectors, interleaved_ends: int = 0) -> Chain:
    """An end that is interleaved needs an unrolled pass, which may have to be a mere copy."""
    overhead = traffic(2 * n * vectors.element_bytes)
    alignment = math.gcd(n * vectors.element_bytes, _WAY_BYTES * LARGEST_UNROLLED)
    cost, radices = _passes(n, alignment, overhead)
    copies = max(0, interleaved_ends - sum(radix <= LARGEST_UNROLLED for radix in radices))
    radices = (*sorted(radices, reverse=True), *[1] * copies)
    cost += copies * (_pass(1) + overhead) + 3 * interleaved_ends
    return Chain(n * cost + CALL * len(radices), radices)


class Split(NamedTuple):
    """One line as a matrix of `rows` rows. With `head`, a column is a single butterfly."""

    cost: float
    rows: int
    head: bool


@functools.lru_cache(maxsize=4096)
def split(n: int, vectors: Vectors) -> Split:
    width, nbytes = vectors.width, 2 * n * vectors.precision.itemsize

    def with_rows(rows: int) -> Split:
        columns = n // rows
        row_groups, column_groups = -(-rows // width), -(-columns // width)
        head = rows <= LARGEST_UNROLLED and nbytes <= _LARGEST_HEAD_BYTES
        turning = row_groups * width * (_TRANSPOSE + traffic(3 * nbytes))
        if head:
            first = rows * (_pass(rows, nbytes // rows) + 1) + turning
        else:
            first = chain(rows, vectors, 1).cost + turning + 2 * rows + CALL
        cost = column_groups * first + row_groups * chain(columns, vectors, 1).cost
        return Split(cost + CALL + n / width * traffic(3 * nbytes), rows, head)

    return min(map(with_rows, divisors(n)))


def convolves_in_place(m: int, vectors: Vectors) -> bool:
    return 4 * m * vectors.precision.itemsize > SMALL_BUFFER_BYTES


@functools.lru_cache(maxsize=4096)
def split_in_place(m: int, vectors: Vectors) -> Split:
    """For a whole convolution: down the columns, twice along the rows, down the columns."""
    width, crossing = vectors.width, traffic(2 * m * vectors.precision.itemsize)

    def with_rows(rows: int) -> Split:
        columns = m // rows
        along_rows = 2 * chain(columns, vectors).cost + columns * (2 * _TRANSPOSE + 3 * _PRODUCT)
        down_columns = 2 * chain(rows, vectors, 2).cost
        cost = -(-rows // width) * along_rows + -(-columns // width) * down_columns
        return Split(cost + 3 * m / width * crossing, rows, False)

    return min(map(with_rows, divisors(m)))


class Method(NamedTuple):
    """`length` is that of the Stockham transforms which do the work."""

    cost: float
    name: str
    length: int


@functools.lru_cache(maxsize=4096)
def method(n: int, vectors: Vectors, along: bool) -> Method:
    """The cost is for one line if lanes run `along` it, and otherwise for a vector of lines."""
    per_vector = vectors.width if along else 1

    def stockham(length: int) -> float:
        return split(length, vectors).cost if along else chain(length, vectors).cost

    def product(length: int) -> float:
        count = length / per_vector
        return count * (_PRODUCT + traffic(int(3 * count * vectors.element_bytes))) + 2 * CALL

    def convolution(length: int) -> float:
        if along and convolves_in_place(length, vectors):
            return split_in_place(length, vectors).cost
        return 2 * stockham(length) + product(length)

    largest = largest_prime_factor(n)
    choices = [Method(stockham(n), "stockham", n)] if largest <= _LARGEST_DIRECT_PRIME else []
    if largest >= _LEAST_CONVOLVED_PRIME:
        for m in smooth_lengths(2 * n - 2, 5 * n // 2, (2, 3, 5)):
            choices.append(Method(convolution(m) + product(m) + product(n), "bluestein", m))
        if largest == n and largest_prime_factor(n - 1) <= LARGEST_UNROLLED:
            permuting = n * (_PERMUTED_ELEMENT + traffic(n * vectors.element_bytes // per_vector))
            cost = 2 * (stockham(n - 1) + permuting) + product(n) + 8 * CALL
            choices.append(Method(cost, "rader", n - 1))
    return min(choices)


def recipe_edges(size: int, vectors: Vectors, along: bool, trigonometric: bool) -> float:
    """Gathering and scattering reals. Along a line, each vector's indices have to be judged."""
    if along:
        return size / vectors.width * (45 if trigonometric else 15) + 4 * CALL
    return size * (12 if trigonometric else 7) + CALL


def moving(count: int, form: Form, lane_distance: int, array_bytes: int, vectors: Vectors) -> float:
    """Reading or writing `count` vectors of a user's array, beyond the cost of contiguous ones."""
    parts = 2 if form.dtype.kind == "c" else 1
    if form.lanes is Lanes.ROWS:
        halves = -(-count * parts // vectors.width) * vectors.width
        waiting = _crowding(vectors.width, lane_distance) + traffic(
            2 * count * vectors.element_bytes
        )
        return halves / 2 * (_TRANSPOSE + waiting) + CALL
    if form.lanes is Lanes.STRIDED:
        wasted = min(lane_distance, _CACHE_LINE) / _CACHE_LINE * traffic(array_bytes)
        return count * vectors.width * (2.5 + wasted) + 2 * CALL
    return 0.0
