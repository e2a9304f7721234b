"""Choosing how to compute a complex FFT of a given length, by estimated processor cycles.

The figures were fitted on a Zen 4. A pass costs about the same per vector at any width.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ferrum_numba.fft.cpu.access import Form, Lanes, Vectors
from ferrum_numba.fft.factors import divisors, largest_prime_factor, prime_factors, smooth_lengths

LARGEST_UNROLLED = 16
CALL = 40.0
SMALL_BUFFER_BYTES = 1 << 20  # a thread may have this much, however small the operands
# Below this, summing a prime factor directly is more accurate than a convolution.
_LEAST_CONVOLVED_PRIME = 110
_LARGEST_DIRECT_PRIME = 300  # its matrix outgrows the cache, and its sums lose accuracy
_LARGEST_HEAD_BYTES = 1 << 17  # the head's twiddles are as large as the line
_CACHE_LEVELS = ((32 << 10, 0.0), (768 << 10, 2.0), (16 << 20, 5.0), (math.inf, 14.0))
_TRANSPOSE = 9.0
_PRODUCT = 7.0
_PERMUTED_ELEMENT = 4.0


def traffic(working_bytes: int) -> float:
    """What reading and writing a vector costs beyond the first-level cache."""
    return next(cycles for size, cycles in _CACHE_LEVELS if working_bytes <= size)


def _pass(radix: int) -> float:
    if radix > LARGEST_UNROLLED:
        return 9 + radix * 1.05
    arithmetic = sum(0.55 * p + 0.1 if p > 2 else 0.85 for p in prime_factors(radix))
    return 3.5 + arithmetic + (0.8 if radix > 12 else 0)


@functools.lru_cache(maxsize=4096)
def _passes(n: int, overhead: float) -> tuple[float, tuple[int, ...]]:
    if n == 1:
        return 0.0, ()
    largest = largest_prime_factor(n)
    radices = [r for r in divisors(n) if r <= LARGEST_UNROLLED and r % largest == 0] or [largest]
    rests = {radix: _passes(n // radix, overhead) for radix in radices}
    return min((cost + _pass(r) + overhead, (r, *rest)) for r, (cost, rest) in rests.items())


class Chain(NamedTuple):
    """A vector of transforms side by side. The radices are in descending order."""

    cost: float
    radices: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def chain(n: int, vectors: Vectors, interleaved_ends: int = 0) -> Chain:
    """An end that is interleaved needs an unrolled pass, which may have to be a mere copy."""
    overhead = traffic(2 * n * vectors.element_bytes)
    cost, radices = _passes(n, overhead)
    copies = max(0, interleaved_ends - sum(radix <= LARGEST_UNROLLED for radix in radices))
    radices = (*sorted(radices, reverse=True), *[1] * copies)
    cost += copies * (_pass(1) + overhead) + 1.5 * interleaved_ends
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
            first = rows * _pass(rows) + turning
        else:
            first = chain(rows, vectors, 1).cost + turning + 3 * rows + CALL
        cost = column_groups * first + row_groups * chain(columns, vectors, 1).cost
        return Split(cost + CALL + n / width * traffic(3 * nbytes), rows, head)

    return min(map(with_rows, divisors(n)))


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

    largest = largest_prime_factor(n)
    choices = [Method(stockham(n), "stockham", n)] if largest <= _LARGEST_DIRECT_PRIME else []
    if largest >= _LEAST_CONVOLVED_PRIME:
        for m in smooth_lengths(2 * n - 2, 5 * n // 2, (2, 3, 5)):
            choices.append(Method(2 * stockham(m) + 2 * product(m) + product(n), "bluestein", m))
        if largest == n and largest_prime_factor(n - 1) <= LARGEST_UNROLLED:
            permuting = n * (_PERMUTED_ELEMENT + traffic(n * vectors.element_bytes // per_vector))
            cost = 2 * (stockham(n - 1) + permuting) + product(n) + 8 * CALL
            choices.append(Method(cost, "rader", n - 1))
    return min(choices)


def recipe_edges(size: int, vectors: Vectors, along: bool) -> float:
    """A gather or scatter that does more than copy. Along a line, its two ends need masks."""
    return size / vectors.width * 12 + 4 * CALL if along else size * 7 + CALL


def moving(count: int, form: Form, lane_distance: int, vectors: Vectors) -> float:
    """Reading or writing `count` vectors of a user's array, beyond the cost of contiguous ones."""
    parts = 2 if form.dtype.kind == "c" else 1
    if form.lanes is Lanes.ROWS:
        squares = -(-count * parts // vectors.width)
        return (
            squares * vectors.width * (_TRANSPOSE + traffic(2 * count * vectors.element_bytes)) / 2
            + CALL
        )
    if form.lanes is Lanes.STRIDED:
        return count * vectors.width * (2.5 if lane_distance < 64 else 5) + 2 * CALL
    return 0.0
