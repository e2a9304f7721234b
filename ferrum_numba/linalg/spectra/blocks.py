"""The blocks of divide and conquer (Gu and Eisenstat, 1995).

A block of a tridiagonal matrix is its two halves plus a matrix of rank one. A block of a bidiagonal
matrix has one more column than rows, and is its halves plus the row between them. Its last value is
always the zero of that extra column, whose left vector stands for the next row.

A block's values are in no order. Beside its vectors it keeps their `first` and `last` elements,
which are all that the next merge reads, so that values alone cost only n**2 operations.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.jit.functions import absolute
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.spectra.arithmetic import only_if
from ferrum_numba.linalg.spectra.secular import Equation
from ferrum_numba.linalg.spectra.waves.staged import Wave, clamped


class Numbers(NamedTuple):
    """A number for each value. A block's own, such as its `unit`, is at its start."""

    values: Any
    first: Any
    last: Any
    # In ascending order:
    keys: Any
    couplings: Any
    heads: Any
    tails: Any
    cosines: Any
    sines: Any
    # After deflation:
    settled: Any
    poles: Any
    weights: Any
    anchors: Any
    offsets: Any
    exact_weights: Any
    unit: Any
    reach: Any
    null_cosine: Any
    null_sine: Any


class Indices(NamedTuple):
    sources: Any
    slots: Any
    kept: Any


def rank_among(wave: Wave, key: Any, index: Value, count: Value) -> Value:
    """Where the lanes' keys come in ascending order. Equal ones keep their order."""
    own = key(clamped(index, 0, count - 1))

    def is_before(j: Value) -> Value:
        other = key(j.astype(np.int32))
        return ((other < own) | ((other == own) & (j.astype(np.int32) < index))).astype(np.int32)

    return wave.sum(count, is_before, wave.spread(constant(0, np.int32)))


class Block:
    """One part's view of a block. Its arrays start at its first row, and `left` counts a half."""

    def __init__(self, singular: bool, wave: Wave, given: Any, *place: Value) -> None:
        self.singular, self.wave, self.given = singular, wave, given
        self.item, self.number, self.part = item, block, _ = place
        start, middle, end = (given.bounds[(2 * block + i) * given.leaves] for i in range(3))
        self.start, self.left, self.count = start, middle - start, end - start
        self.joins = middle < end
        numbers, indices = (x[item] for x in (given.numbers, given.indices))
        self.numbers = Numbers(*(numbers[i].after(start) for i in range(len(Numbers._fields))))
        self.indices = Indices(*(indices[i].after(start) for i in range(len(Indices._fields))))
        self.diagonal, self.beside = (x[item].after(start) for x in (given.diagonal, given.beside))
        self.zero = constant(0, given.numbers.dtype)

    def chunks(self, stop: Value) -> Iterator[tuple[Value, Value]]:
        for at in self.wave.chunks(0, stop, self.part, self.given.parts):
            yield at, at + self.wave.lane

    def links(self) -> tuple[Value, Value]:
        """The elements that multiply the left half's last row and the right half's first."""
        beside = only_if(self.joins, self.beside[self.left])
        if self.singular:
            return only_if(self.joins, self.diagonal[self.left - 1]), beside
        return absolute(beside), beside

    def equation(self) -> Equation:
        numbers = self.numbers
        return Equation(
            self.wave, self.singular, numbers.poles, numbers.weights, self.indices.kept[0]
        )
