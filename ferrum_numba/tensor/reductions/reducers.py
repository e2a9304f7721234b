"""The table of reducers by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ferrum_numba.core.dtypes import DType
from ferrum_numba.tensor.reductions.extremes import Extent, Extreme, PlaceOfExtreme, Truth
from ferrum_numba.tensor.reductions.reducer import Reducer
from ferrum_numba.tensor.reductions.sums import Count, Mean, MeanOfNumbers, Sum, Variance, product

REDUCERS: dict[str, Callable[[DType, DType], Reducer]] = {
    "sum": Sum,
    "nansum": partial(Sum, skip_nan=True),
    "prod": product,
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
