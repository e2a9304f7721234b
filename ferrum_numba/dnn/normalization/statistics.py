"""The statistics of sets of any size and layout, from the reduction engine."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as, is_half
from ferrum_numba.dnn.normalization.rules import RULES, exponential, larger
from ferrum_numba.jit.bundles import choose, pairwise
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.tensor.reductions.problem import Reduction
from ferrum_numba.tensor.reductions.reducer import Chunk, Reducer
from ferrum_numba.tensor.reductions.sums import Mean, Variance


class _Exponentials(Reducer):
    """The largest item, and the sum of exp(item - largest). The largest is never minus infinity,
    so that a chunk that a mask hides adds zero and not NaN."""

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        lowest = float(np.finfo(self.working).min)
        self.identity = constant(lowest, self.working), constant(0, self.working)

    def _exp(self, x: Value) -> Value:
        return exponential(x, is_half(self.dtype))

    def gather(self, chunk: Chunk) -> Any:
        items = [self.converted(x) for x in chunk.items]
        items = [choose(valid, x, -np.inf) for x, valid in zip(items, chunk.valid, strict=True)]
        top = larger(pairwise(larger, items), self.identity[0])
        return top, pairwise(Value.__add__, [self._exp(x - top) for x in items])

    def combine(self, a: Any, b: Any) -> Any:
        high, low = choose(a[0] > b[0], (a, b), (b, a))
        return high[0], high[1] + low[1] * self._exp(low[0] - high[0])


class _Moments(Variance):
    """A rounded mean, what it is off by, and the variance.

    The pivot moves to the mean, which would otherwise be rounded as coarsely as an outlier.
    """

    def combine(self, a: Any, b: Any) -> Any:
        state = super().combine(a, b)
        mean = state.pivot + state.offset
        return state._replace(pivot=mean, offset=state.offset - (mean - state.pivot))

    def finish(self, state: Any, divisor: Any) -> Any:
        state = self.combine(state, self.identity)
        return state.pivot, state.offset, state.squares / divisor


class _MeanSquare(Mean):
    def lift(self, item: Any) -> Any:
        return item * item


_REDUCERS: dict[str, type[Reducer]] = {
    "softmax": _Exponentials,
    "log_softmax": _Exponentials,
    "standardize": _Moments,
    "root mean square": _MeanSquare,
}


class _Recipe(NamedTuple):
    """As the engine's own `Recipe`."""

    kind: type[Reducer]
    source: DType
    dtype: DType
    result: DType

    def reducer(self) -> Reducer:
        return self.kind(self.source, self.dtype)


def _check(x: Layout, rule: str, axes: tuple[int, ...], dtype: DType) -> Reduction:
    """Along the result's last axis are the rule's centre, if it has one, and then its summary."""
    recipe: Any = _Recipe(_REDUCERS[rule], x.dtype, dtype, computed_as(dtype))
    length = int(np.prod([x.shape[axis] for axis in axes]))
    count = RULES[rule].summaries + (RULES[rule].centring is not None)
    shape = *(1 if axis in axes else n for axis, n in enumerate(x.shape)), count
    return Reduction(shape, recipe.result, recipe, axes, True, length, ())


_STATISTICS = Operation("reduce", _check)


def temporary_statistics(x: Any, rule: str, axes: tuple[int, ...], dtype: DType) -> list[Any]:
    """Each statistic of `x` rounded to `dtype`, as a step of a composite, in its scratch."""
    out = call(_STATISTICS, (rule, axes, dtype), x)
    offsets = range(0, out.shape[-1] * out.itemsize, out.itemsize)
    return [out._view(out.shape[:-1], out.strides[:-1], offset) for offset in offsets]
