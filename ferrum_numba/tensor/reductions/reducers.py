"""The table of reducers, written over staged scalars and vectors for both back ends.

A reducer turns items into a state, a bundle that stands for any number of them. States combine in
any order, so that threads and lanes can interleave, and each back end keeps to one fixed order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as, real_dtype
from ferrum_numba.jit.bundles import Carried, choose, each, leaves, pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, both, when
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.simd import any_lane
from ferrum_numba.jit.values import BOOL, Value, constant, select
from ferrum_numba.tensor.elementwise.numbers import cast
from ferrum_numba.tensor.reductions import exponents

_BYTE, _INT32, _INT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)


class Chunk(NamedTuple):
    """At most 64 items, in the order of their positions. The valid ones come first.

    `position` gives an item's flat position in the array from its int32 number in the chunk.
    """

    items: Sequence[Any]
    valid: Sequence[Condition]
    position: Callable[[Value], Value]


def _number(real: Any, dtype: DType, imag: Any = 0) -> Any:
    part = real_dtype(dtype)
    if dtype.kind == "c":
        return Complex(constant(real, part), constant(imag, part))
    return constant(real, dtype)


def _is_nan(x: Any) -> Value:
    return reduce(operator.or_, [part != part for part in leaves(x)])


def is_nonzero(x: Any) -> Value:
    return reduce(operator.or_, [part.astype(BOOL) for part in leaves(x)])


class Reducer:
    """For items of dtype `source`, which are first converted to `dtype`.

    `working` is the dtype of most of its arithmetic, and `identity` the state of no items.
    """

    positional = False  # whether it needs to know where items are
    rounds = True  # whether, on floats, its error grows with the length of a chain of `combine`
    identity: Any

    def __init__(self, source: DType, dtype: DType, skip_nan: bool = False) -> None:
        self.source, self.dtype, self.skip_nan = source, dtype, skip_nan
        self.working = computed_as(dtype)

    def converted(self, item: Any) -> Any:
        return item if self.source == self.dtype else cast(item, self.dtype)

    def lift(self, item: Any) -> Any:
        """The state of one item."""
        return self.converted(item)

    def combine(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def counted(self, chunk: Chunk) -> list[Condition]:
        if not self.skip_nan:
            return list(chunk.valid)
        return [both(v, ~_is_nan(x)) for x, v in zip(chunk.items, chunk.valid, strict=True)]

    def gather(self, chunk: Chunk) -> Any:
        """The state of a chunk."""
        return self.merge([self.lift(item) for item in chunk.items], self.counted(chunk))

    def merge(self, states: Sequence[Any], valid: Sequence[Condition]) -> Any:
        pairs = zip(valid, states, strict=True)
        return pairwise(self.combine, [choose(*pair, self.identity) for pair in pairs])

    def settled(self, state: Any) -> Condition:
        """Whether no later item can change the result."""
        return False

    def finish(self, state: Any, divisor: Any) -> Any:
        """The result. `divisor` is the number of items, less any degrees of freedom."""
        return state

    @property
    def fields(self) -> list[DType]:
        return [value.dtype for value in leaves(self.identity)]

    @property
    def words(self) -> int:
        """The 32-bit registers that a state takes."""
        return sum(-(-field.itemsize // 4) for field in self.fields)

    @property
    def divisor_dtype(self) -> DType:
        return real_dtype(self.working) if self.working.kind in "fc" else np.dtype(np.float32)


class Sum(Reducer):
    def __init__(self, source: DType, dtype: DType, skip_nan: bool = False) -> None:
        super().__init__(source, dtype, skip_nan)
        self.identity = _number(0, self.working)
        if source.kind in "biu" and source.itemsize <= 2 < dtype.itemsize:
            self.working = _INT32 if dtype.kind in "iu" else self.working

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
        self.identity = _number(0, self.working), constant(0, self.divisor_dtype)

    def lift(self, item: Any) -> Any:
        return self.converted(item), constant(1, self.divisor_dtype)

    def combine(self, a: Any, b: Any) -> Any:
        return each(operator.add, a, b)

    def finish(self, state: Any, divisor: Any) -> Any:
        return each(lambda part: part / state[1], state[0])


class PlainProduct(Reducer):
    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        self.identity = _number(1, self.working)

    def combine(self, a: Any, b: Any) -> Any:
        return a * b


class ScaledProduct(Reducer):
    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        self.identity = exponents.Scaled(_number(1, self.working), constant(0, _INT32))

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


def _product(source: DType, dtype: DType) -> Reducer:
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
        self.root, self._zero = root, _number(0, self.working)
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


class Extreme(Reducer):
    """NaN wins, unless it is skipped. Complex numbers are ordered by real part first."""

    rounds = False

    def __init__(self, source: DType, dtype: DType, largest: bool, skip_nan: bool = False) -> None:
        super().__init__(source, _BYTE if source == BOOL else source)
        self.largest, self.floating = largest, self.working.kind in "fc"
        self.nan_loses = skip_nan and self.floating
        if self.floating:
            worst: Any = np.nan if skip_nan else -np.inf if largest else np.inf
        else:
            worst = np.iinfo(self.working).min if largest else np.iinfo(self.working).max
        self.identity = self.worst = _number(worst, self.working, worst)

    def beats(self, b: Any, a: Any) -> Value:
        """Whether `b` is strictly better."""
        low, high = (a, b) if self.largest else (b, a)
        if isinstance(a, Complex):
            wins = (low.real < high.real) | (low.real == high.real) & (low.imag < high.imag)
            if self.nan_loses:
                return (wins | _is_nan(a)) & ~_is_nan(b)
            return (wins | _is_nan(b)) & ~_is_nan(a)
        if not self.floating:
            return low < high
        return ~(high <= low) & ~_is_nan(b if self.nan_loses else a)

    def combine(self, a: Any, b: Any) -> Any:
        return choose(self.beats(b, a), b, a)

    def settled(self, state: Any) -> Condition:
        return self.source == BOOL and leaves(state)[0] == int(self.largest)


class PlaceOfExtreme(Extreme):
    """The state is a value and its position. Of equals, the first wins."""

    positional = True

    def __init__(self, source: DType, dtype: DType, largest: bool, skip_nan: bool = False) -> None:
        super().__init__(source, dtype, largest, skip_nan)
        self.unplaced = Extreme(source, dtype, largest, skip_nan)
        self.identity = self.worst, constant(np.iinfo(_INT64).max, _INT64)

    def gather(self, chunk: Chunk) -> Any:
        pairs = zip(chunk.valid, chunk.items, strict=True)
        values = [choose(valid, self.converted(item), self.worst) for valid, item in pairs]
        numbered = [(value, constant(i, _INT32)) for i, value in enumerate(values)]
        best, number = pairwise(lambda a, b: choose(self.beats(b[0], a[0]), b, a), numbered)
        return best, choose(chunk.valid[0], chunk.position(number), self.identity[1])

    def combine(self, a: Any, b: Any) -> Any:
        return choose(self.beats(b[0], a[0]) | ~self.beats(a[0], b[0]) & (b[1] < a[1]), b, a)

    def finish(self, state: Any, divisor: Any) -> Any:
        return state[1]


class Extent(Reducer):
    """The least and the greatest, as two consecutive results."""

    rounds = False

    def __init__(self, source: DType, dtype: DType) -> None:
        self._ends = Extreme(source, dtype, largest=False), Extreme(source, dtype, largest=True)
        super().__init__(source, self._ends[0].dtype)
        self.identity = tuple(end.identity for end in self._ends)

    def lift(self, item: Any) -> Any:
        return (self.converted(item),) * 2

    def combine(self, a: Any, b: Any) -> Any:
        return tuple(end.combine(*pair) for end, *pair in zip(self._ends, a, b, strict=True))


class Truth(Reducer):
    """Whether any item is nonzero, or `every` one."""

    rounds = False

    def __init__(self, source: DType, dtype: DType, every: bool) -> None:
        super().__init__(source, source)
        self.every, self.identity = every, constant(every, _BYTE)

    def lift(self, item: Any) -> Any:
        return is_nonzero(item).astype(_BYTE)

    def combine(self, a: Any, b: Any) -> Any:
        return a & b if self.every else a | b

    def settled(self, state: Any) -> Condition:
        return state != int(self.every)


class Count(Reducer):
    rounds = False

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, source)
        self.identity = constant(0, _INT64)

    def gather(self, chunk: Chunk) -> Any:
        counter = np.dtype(f"u{min(self.working.itemsize, 4)}")
        return _narrow_sum([*map(is_nonzero, chunk.items)], chunk.valid, counter).astype(_INT64)

    def combine(self, a: Any, b: Any) -> Any:
        return a + b


REDUCERS: dict[str, Callable[[DType, DType], Reducer]] = {
    "sum": Sum,
    "nansum": partial(Sum, skip_nan=True),
    "prod": _product,
    "mean": Mean,
    "nanmean": MeanOfNumbers,
    "var": Variance,
    "std": partial(Variance, root=True),
    "min": partial(Extreme, largest=False),
    "max": partial(Extreme, largest=True),
    "nanmin": partial(Extreme, largest=False, skip_nan=True),
    "nanmax": partial(Extreme, largest=True, skip_nan=True),
    "argmin": partial(PlaceOfExtreme, largest=False),
    "argmax": partial(PlaceOfExtreme, largest=True),
    "nanargmin": partial(PlaceOfExtreme, largest=False, skip_nan=True),
    "nanargmax": partial(PlaceOfExtreme, largest=True, skip_nan=True),
    "extent": Extent,
    "any": partial(Truth, every=False),
    "all": partial(Truth, every=True),
    "count_nonzero": Count,
}


class Recipe(NamedTuple):
    """Names a reducer and the dtype of its result, for a kernel's record."""

    name: str
    source: DType
    dtype: DType
    result: DType

    def reducer(self) -> Reducer:
        return REDUCERS[self.name](self.source, self.dtype)
