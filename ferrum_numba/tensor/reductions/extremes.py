"""Reducers that choose among their items, and so never round."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.jit.bundles import choose, leaves, pairwise
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import BOOL, Value, constant
from ferrum_numba.tensor.reductions.reducer import (
    BYTE,
    INT32,
    INT64,
    Chunk,
    Reducer,
    is_nan,
    is_nonzero,
    number_in,
)


class Extreme(Reducer):
    """NaN wins, unless it is skipped. Complex numbers are ordered by real part first."""

    rounds = False

    def __init__(self, source: DType, dtype: DType, largest: bool, skip_nan: bool = False) -> None:
        super().__init__(source, BYTE if source == BOOL else source)
        self.largest, self.floating = largest, self.working.kind in "fc"
        self.nan_loses = skip_nan and self.floating
        if self.floating:
            worst: Any = np.nan if skip_nan else -np.inf if largest else np.inf
        else:
            worst = np.iinfo(self.working).min if largest else np.iinfo(self.working).max
        self.identity = self.worst = number_in(worst, self.working, worst)

    def beats(self, b: Any, a: Any) -> Value:
        """Whether `b` is strictly better."""
        low, high = (a, b) if self.largest else (b, a)
        if isinstance(a, Complex):
            wins = (low.real < high.real) | (low.real == high.real) & (low.imag < high.imag)
            if self.nan_loses:
                return (wins | is_nan(a)) & ~is_nan(b)
            return (wins | is_nan(b)) & ~is_nan(a)
        if not self.floating:
            return low < high
        return ~(high <= low) & ~is_nan(b if self.nan_loses else a)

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
        self.identity = self.worst, constant(np.iinfo(INT64).max, INT64)

    def gather(self, chunk: Chunk) -> Any:
        pairs = zip(chunk.valid, chunk.items, strict=True)
        values = [choose(valid, self.converted(item), self.worst) for valid, item in pairs]
        numbered = [(value, constant(i, INT32)) for i, value in enumerate(values)]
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
        self.every, self.identity = every, constant(every, BYTE)

    def lift(self, item: Any) -> Any:
        return is_nonzero(item).astype(BYTE)

    def combine(self, a: Any, b: Any) -> Any:
        return a & b if self.every else a | b

    def settled(self, state: Any) -> Condition:
        return state != int(self.every)
