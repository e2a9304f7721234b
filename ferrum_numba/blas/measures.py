"""`nrm2`, `asum` and `iamax` as reducers for the reduction engine."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ferrum_numba.blas.signatures import result_dtype, result_shape
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as, real_dtype, with_weak
from ferrum_numba.jit.bundles import choose, each, leaves, pairwise
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.reductions.extremes import Extreme, PlaceOfExtreme
from ferrum_numba.tensor.reductions.problem import REDUCE, Reduction
from ferrum_numba.tensor.reductions.reducer import Chunk, Reducer
from ferrum_numba.tensor.reductions.reducers import Recipe
from ferrum_numba.tensor.reductions.sums import Sum


class _OfMagnitudes(Reducer):
    """An item counts as |re| + |im|."""

    def converted(self, item: Any) -> Any:
        return reduce(operator.add, [absolute(x.astype(self.working)) for x in leaves(item)])


class _SumOfMagnitudes(_OfMagnitudes, Sum):
    pass


class _LargestMagnitude(_OfMagnitudes, Extreme):
    pass


class _PlaceOfLargest(_OfMagnitudes, PlaceOfExtreme):
    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(dtype, dtype, True)
        self.unplaced = _LargestMagnitude(dtype, dtype, True)


class _Norm(Reducer):
    """Blue's method: sums of the squares of small, ordinary and large numbers, each to its scale.

    A whole chunk goes by its largest item, beside which the squares that vanish do not count.
    """

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        exponents = np.finfo(self.working).maxexp
        self.limit, self.factor = 2.0 ** (5 * exponents // 16), 2.0 ** (43 * exponents // 64)
        self.identity = (constant(0, self.working),) * 3

    def gather(self, chunk: Chunk) -> Any:
        parts = [
            choose(valid, part.astype(self.working), 0.0)
            for item, valid in zip(chunk.items, chunk.valid, strict=True)
            for part in leaves(item)
        ]
        largest = pairwise(lambda a, b: select(a > b, a, b), [*map(absolute, parts)])
        small, large = largest < 1 / self.limit, largest > self.limit
        factor = constant(self.factor, self.working)
        scale = select(large, 1 / self.factor, select(small, factor, 1.0))
        total = pairwise(operator.add, [x * x for x in [part * scale for part in parts]])
        return tuple(select(kind, total, 0.0) for kind in (small, ~(small | large), large))

    def combine(self, a: Any, b: Any) -> Any:
        return each(operator.add, a, b)

    def finish(self, state: Any, divisor: Any) -> Value:
        (small, ordinary, large), shrink = state, 1 / self.factor
        to_ordinary = ordinary + small * shrink * shrink
        to_large = large + to_ordinary * shrink * shrink
        one = constant(1, self.working)
        lesser = choose(ordinary != 0, (to_ordinary, one), (small, one * shrink))
        total, scale = choose(large != 0, (to_large, one * self.factor), lesser)
        return FUNCTIONS["sqrt"](total) * scale


_REDUCERS: dict[str, Callable[[DType, DType], Reducer]] = {
    "nrm2": _Norm,
    "asum": _SumOfMagnitudes,
    "iamax": _PlaceOfLargest,
    "amax": lambda source, dtype: _LargestMagnitude(dtype, dtype, True),
}


class Measure(Recipe):
    def reducer(self) -> Reducer:
        return _REDUCERS[self.name](self.source, self.dtype)


def _check(x: Layout, name: str) -> Reduction:
    real = real_dtype(with_weak(result_dtype({"x": x}, {}), "f"))
    shape = result_shape({"x": x}, {}, {"x": "n", "out": ""})
    if name == "iamax" and not x.shape[-1]:
        raise ValueError(f"x has shape {x.shape}, and iamax needs elements along the last axis")
    result = np.dtype(np.int64) if name == "iamax" else real
    recipe = Measure(name, x.dtype, computed_as(real), result)
    return Reduction(shape, result, recipe, (len(shape),), False, 1, tuple(range(len(shape))))


MEASURE = Operation(REDUCE.name, _check)
