"""The distinct elements of an array, as the runs of its sorted copy."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.counting.histograms import count_each
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.indexing.functions import take_unchecked
from ferrum_numba.tensor.sorting.functions import argsort, sort
from ferrum_numba.tensor.sorting.lexical import order_of_rows
from ferrum_numba.tensor.sorting.membership import scattered
from ferrum_numba.tensor.sorting.problems import INDEX
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import moveaxis, narrow, reshape
from ferrum_numba.tensor.windows import native, strided

__all__ = ["unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]

_WORTH_COUNTING = 1 << 16
_MOST_BINS = {"cpu": 1 << 16, "cuda": 1 << 13}  # which stay in a cache, or in shared memory


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


@fuse
def _ends_a_number(before: Any, after: Any) -> Any:
    """Only NaNs follow a NaN, so they make one run."""
    return before != after and before == before


def _mark_edges(equal_nan: bool, items: Strided, is_edge: Strided) -> None:
    count = items.shape[0]
    assign(is_edge._view((2 if count else 1,), (count,)), True)
    inner = max(count - 1, 0)
    before, after = (narrow(items, 0, start, inner) for start in (0, 1))
    changes = narrow(is_edge, 0, 1, inner)
    if items.ndim == 1:
        (_ends_a_number if equal_nan else xp.not_equal)(before, after, out=changes)
    else:
        xp.any(xp.not_equal(before, after), axis=1, out=changes)


def _check_edges(items: Layout, equal_nan: bool) -> Composite:
    """Whether a run of the sorted items starts or ends before each, and after the last."""
    return Composite((items.shape[0] + 1,), np.dtype(bool), partial(_mark_edges, equal_nan))


_EDGES = Operation("composite", _check_edges)


class _Runs:
    """Of equal items along the first axis, once sorted. An item is an element or a row."""

    def __init__(self, items: Strided, needs_order: bool, equal_nan: bool = False) -> None:
        self.items, self.count = items, items.shape[0]
        is_sortable = items.ndim == 1 and not needs_order
        self.sorted = strided(sort(items) if is_sortable else take_unchecked(items, self.order, 0))
        self.is_edge = strided(call(_EDGES, (bool(equal_nan),), self.sorted))
        self.edges = strided(xp.flatnonzero(self.is_edge))
        self.starts = narrow(self.edges, 0, 0, self.edges.size - 1)

    @cached_property
    def order(self) -> Any:
        return argsort(self.items) if self.items.ndim == 1 else order_of_rows(self.items)

    def values(self) -> Any:
        return take_unchecked(self.sorted, self.starts, 0)

    def indices(self) -> Any:
        return take_unchecked(self.order, self.starts, 0)

    def inverse(self, shape: tuple[int, ...]) -> Any:
        changes = narrow(self.is_edge, 0, 1, max(self.count - 1, 0))
        numbers = strided(xp.cumulative_sum(changes, dtype=INDEX, include_initial=True))
        return native(reshape(scattered(narrow(numbers, 0, 0, self.count), self.order), shape))

    def counts(self) -> Any:
        return xp.subtract(narrow(self.edges, 0, 1, self.starts.size), self.starts)


class _Bins:
    """The same answers, other than positions, from a count of each integer from `least` on."""

    def __init__(self, least: int, counts: Any, dtype: DType) -> None:
        self._least, self._counts, self._dtype = least, counts, dtype
        self._present = xp.flatnonzero(counts)

    def values(self) -> Any:
        return xp.add(xp.astype(self._present, self._dtype), self._least)

    def counts(self) -> Any:
        return take_unchecked(self._counts, self._present, 0)


def _distinct(x: Strided, needs_order: bool = False, equal_nan: bool = False) -> Any:
    """Many integers of a narrow range are counted, which is quicker than sorting them."""
    if x.dtype.kind in "iu" and x.size >= _WORTH_COUNTING and not needs_order:
        counted = count_each(x, _MOST_BINS.get(x.device.type, 0))
        if counted is not None:
            return _Bins(*counted, x.dtype)
    return _Runs(reshape(x, -1), needs_order, equal_nan)


def unique_values(x: Any, /) -> Any:
    """The distinct elements in ascending order. Each NaN is distinct. Waits for the GPU."""
    return _distinct(strided(x)).values()


def unique_counts(x: Any, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs.

    >>> unique_counts([3, 1, 3])
    UniqueCounts(values=array([1, 3]), counts=array([1, 2]))
    """
    runs = _distinct(strided(x))
    return UniqueCounts(runs.values(), runs.counts())


def unique_inverse(x: Any, /) -> UniqueInverse:
    """`unique_values`, and in the shape of `x` each element's position among them."""
    array = strided(x)
    runs = _Runs(reshape(array, -1), needs_order=True)
    return UniqueInverse(runs.values(), runs.inverse(array.shape))


def unique_all(x: Any, /) -> UniqueAll:
    """`unique_inverse` and `unique_counts`, and where each value first is in the flattened `x`."""
    array = strided(x)
    runs = _Runs(reshape(array, -1), needs_order=True)
    return UniqueAll(runs.values(), runs.indices(), runs.inverse(array.shape), runs.counts())


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """NumPy's form of `unique_all`, in which NaNs count as one value unless `equal_nan` is false.

    With `axis`, it finds the distinct slices along that axis; slices that hold a NaN are all
    distinct. The result is always sorted.

    >>> unique([np.nan, 2.0, np.nan], return_counts=True)
    (array([ 2., nan]), array([1, 2]))
    """
    array = strided(x)
    axis = None if axis is None else normalize_axis_index(axis, array.ndim)
    needs_order = bool(return_index or return_inverse)
    if axis is None or array.ndim == 1:
        runs, shape = _distinct(array, needs_order, equal_nan), array.shape
        values = runs.values()
    else:
        slices = moveaxis(array, axis, 0)
        shape = slices.shape[:1]
        runs = _Runs(reshape(slices, (*shape, math.prod(slices.shape[1:]))), needs_order)
        values = take_unchecked(array, runs.indices(), axis)
    extras = [runs.indices()] if return_index else []
    extras += [runs.inverse(shape)] if return_inverse else []
    extras += [runs.counts()] if return_counts else []
    return (values, *extras) if extras else values
