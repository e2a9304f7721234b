"""Reducers that add or multiply: sums, counts, means, products and variances."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.jit.bundles import Carried, choose, each, leaves, pairwise
from ferrum_numba.jit.control import Condition, when
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.reductions import exponents
from ferrum_numba.tensor.reductions.reducer import (
    INT32,
    INT64,
    Chunk,
    Reducer,
    is_nonzero,
    number_in,
)


class Sum(Reducer):
    def __init__(self, source: DType, dtype: DType, skip_nan: bool = False) -> None:
        super().__init__(source, dtype, skip_nan)
        self.identity = number_in(0, self.working)
        if source.kind in "biu" and source.itemsize <= 2 < dtype.itemsize:
            self.working = INT32 if dtype.kind in "iu" else self.working

    def combine(self, a: Any, b: Any) -> Any:
        return a + b

    def gather(self, chunk: Chunk) -> Any:
        if self.working == computed_as(self.dtype):
            return super().gather(chunk)
        return _narrow_sum(chunk.items, chunk.valid, self.working).astype(self.dtype)


def _narrow_sum(items: Sequence[Value], valid: Sequence[Condition], dtype: DType) -> Value:
    """A chunk's sum, in a dtype too narrow for longer ones."""
    pairs = zip(valid, items, strict=True)
    return pairwise(operator.add, [choose(v, x.astype(dtype), 0) for v, x in pairs])


class Mean(Sum):
    def finish(self, state: Any, divisor: Any) -> Any:
        return each(lambda part: part / divisor, state)


class MeanOfNumbers(Reducer):
    """The state is a sum and a count."""

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype, skip_nan=True)
        self.identity = number_in(0, self.working), constant(0, self.divisor_dtype)

    def lift(self, item: Any) -> Any:
        return self.converted(item), constant(1, self.divisor_dtype)

    def combine(self, a: Any, b: Any) -> Any:
        return each(operator.add, a, b)

    def finish(self, state: Any, divisor: Any) -> Any:
        return each(lambda part: part / state[1], state[0])


class Count(Reducer):
    rounds = False

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, source)
        self.identity = constant(0, INT64)

    def gather(self, chunk: Chunk) -> Any:
        counter = np.dtype(f"u{min(self.working.itemsize, 4)}")
        return _narrow_sum([*map(is_nonzero, chunk.items)], chunk.valid, counter).astype(INT64)

    def combine(self, a: Any, b: Any) -> Any:
        return a + b


class PlainProduct(Reducer):
    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        self.identity = number_in(1, self.working)

    def combine(self, a: Any, b: Any) -> Any:
        return a * b


class ScaledProduct(Reducer):
    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        self.identity = exponents.Scaled(number_in(1, self.working), constant(0, INT32))

    def lift(self, item: Any) -> Any:
        return exponents.split(self.converted(item))

    def combine(self, a: Any, b: Any) -> Any:
        return exponents.multiply(a, b)

    def gather(self, chunk: Chunk) -> Any:
        """Real numbers of ordinary size are multiplied as they are, eight at a time."""
        if self.working.kind == "c" or len(chunk.items) < 4:
            return super().gather(chunk)
        items = [choose(v, self.converted(x), 1) for x, v in zip(*chunk[:2], strict=True)]
        pairs = [a * b for a, b in zip(items[::2], items[1::2], strict=True)]
        fours = [pairwise(operator.mul, pairs[i : i + 4]) for i in range(0, len(pairs), 4)]
        state = Carried(pairwise(self.combine, [*map(exponents.split, fours)]))
        limit = 2.0 ** (exponents.bias_of(self.working) // 4)
        safe = reduce(operator.and_, [(x < limit) & (x > 1 / limit) for x in map(absolute, pairs)])
        when(
            any_lane(~safe),
            lambda: state.set(choose(safe, state.get(), Reducer.gather(self, chunk))),
        )
        return state.get()

    def finish(self, state: Any, divisor: Any) -> Any:
        return exponents.joined(state)


def product(source: DType, dtype: DType) -> Reducer:
    return (PlainProduct if dtype.kind in "iu" else ScaledProduct)(source, dtype)


class Moments(NamedTuple):
    """The mean is `pivot + offset`. The pivot is one of the items, so nothing large is rounded."""

    items: Any
    pivot: Any
    offset: Any
    squares: Any


def _square(x: Any) -> Value:
    return reduce(operator.add, [part * part for part in leaves(x)])


class Variance(Reducer):
    """Two passes over each chunk, in registers, and the update of Chan, Golub and LeVeque."""

    def __init__(self, source: DType, dtype: DType, root: bool = False) -> None:
        super().__init__(source, dtype)
        self.root, self._zero = root, number_in(0, self.working)
        nothing = constant(0, self.divisor_dtype)
        self.identity = Moments(nothing, self._zero, self._zero, nothing)

    def gather(self, chunk: Chunk) -> Any:
        items, valid = [self.converted(item) for item in chunk.items], chunk.valid
        one = constant(1, self.divisor_dtype, leaves(items[0])[0].lanes)
        count = pairwise(operator.add, [choose(v, one, 0) for v in valid])
        shifted = [choose(v, x - items[0], self._zero) for x, v in zip(items, valid, strict=True)]
        offset = pairwise(operator.add, shifted) * (1 / select(count > 0, count, 1))
        deviations = [
            choose(v, x - offset, self._zero) for x, v in zip(shifted, valid, strict=True)
        ]
        return Moments(count, items[0], offset, pairwise(operator.add, [*map(_square, deviations)]))

    def combine(self, a: Any, b: Any) -> Any:
        count, two = a.items + b.items, (a.items > 0) & (b.items > 0)
        share = b.items / select(two, count, 1)
        gap = choose(two, (b.pivot - a.pivot) + (b.offset - a.offset), self._zero)
        pivot, offset = choose(a.items > 0, (a.pivot, a.offset), (b.pivot, b.offset))
        squares = a.squares + b.squares + _square(gap) * (a.items * share)
        return Moments(count, pivot, offset + gap * share, squares)

    def finish(self, state: Any, divisor: Any) -> Any:
        variance = state.squares / divisor
        return FUNCTIONS["sqrt"](variance) if self.root else variance
