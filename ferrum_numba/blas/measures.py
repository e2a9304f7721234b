"""`nrm2`, `asum`, `iamax` and their kin, as reducers for the reduction engine."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ferrum_numba.blas.signatures import result_shape
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import computed_as, real_dtype, with_weak
from ferrum_numba.jit.bundles import choose, each, leaves, pairwise
from ferrum_numba.jit.functions import FUNCTIONS, absolute
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.reductions.extremes import Extreme, PlaceOfExtreme, Truth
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


class _AnyNotFinite(Truth):
    def lift(self, item: Any) -> Any:
        return super().lift(each(lambda part: part.astype(computed_as(part.dtype)) * 0, item))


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
    "not finite": lambda source, dtype: _AnyNotFinite(source, dtype, every=False),
}


_RESULTS: dict[str, DType] = {"iamax": np.dtype(np.int64), "not finite": np.dtype(np.int8)}


class Measure(Recipe):
    def reducer(self) -> Reducer:
        return _REDUCERS[self.name](self.source, self.dtype)


def _check_axes(x: Layout, name: str, axis: tuple[int, ...] | None, keepdims: bool) -> Reduction:
    check_dtype("x", x.dtype)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    real, kept = real_dtype(with_weak(x.dtype, "f")), [i for i in range(x.ndim) if i not in axes]
    shape = tuple(n if i in kept else 1 for i, n in enumerate(x.shape) if keepdims or i in kept)
    recipe = Measure(name, x.dtype, computed_as(real), result := _RESULTS.get(name, real))
    return Reduction(shape, result, recipe, tuple(sorted(axes)), keepdims, 1, ())


def _check_vectors(x: Layout, name: str) -> Reduction:
    batch = result_shape({"x": x}, {}, {"x": "n", "out": ""})
    if name == "iamax" and not x.shape[-1]:
        raise ValueError(f"x has shape {x.shape}, and iamax needs elements along the last axis")
    return replace(_check_axes(x, name, (-1,), False), batch_axes=tuple(range(len(batch))))


MEASURE = Operation(REDUCE.name, _check_vectors)
MEASURE_AXES = Operation(REDUCE.name, _check_axes)
