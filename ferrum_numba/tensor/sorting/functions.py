"""`sort`, `argsort` and `top_k`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.indexing.functions import take_along_unchecked
from ferrum_numba.tensor.sorting.problems import ARGSORT, SORT, TOP_K
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import reshape
from ferrum_numba.tensor.windows import strided

__all__ = ["argsort", "sort", "top_k"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


class TopK(NamedTuple):
    values: Any
    indices: Any


def _along(x: Any, axis: int | None, kind: str | None = None) -> tuple[Strided, int]:
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, got {kind!r}")
    array = strided(x)
    if axis is None:
        return reshape(array, -1), 0
    return array, normalize_axis_index(axis, array.ndim)


def order_by(keys: Sequence[tuple[Any, bool]], axis: int) -> Any:
    """The stable order by the first of several (array, descending), then by the second..."""
    order = None
    for key, descending in reversed(keys):
        arranged = key if order is None else take_along_unchecked(key, order, axis)
        step = argsort(arranged, axis, descending=descending)
        order = step if order is None else take_along_unchecked(order, step, axis)
    return order


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Any:
    """A copy sorted along an axis, or flattened if `axis` is None.

    It is always stable, whatever `kind` and `stable` say, and every element keeps its bits. The two
    zeros are equal, and NaNs come last in either direction. Complex numbers sort by their real and
    then their imaginary parts.

    >>> sort([2.0, np.nan, -1.0, 3.0], descending=True)
    array([ 3.,  2., -1., nan])
    """
    array, axis = _along(x, axis, kind)
    if array.dtype.kind == "c":
        return take_along_unchecked(array, argsort(array, axis, descending=descending), axis)
    return call(SORT, (axis, bool(descending)), array)


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Any:
    """The int64 indices that `sort` takes the elements from. Equal ones stay in their order.

    >>> argsort([3, 1, 3, 2], descending=True)
    array([0, 2, 3, 1])
    """
    array, axis = _along(x, axis, kind)
    if array.dtype.kind == "c":
        parts = [(array._complex_part(part), descending) for part in (0, 1)]
        return order_by([(xp.isnan(array), False), *parts], axis)
    return call(ARGSORT, (axis, bool(descending)), array)


def top_k(x: Any, /, k: int, axis: int | None = -1, *, largest: bool = True) -> TopK:
    """The `k` largest or smallest elements along an axis, best first, and their int64 indices.

    These are the first `k` of `sort` and `argsort`: ties go to the lower index, and NaNs are chosen
    only when the numbers run out. For small `k`, `x` is read about once.

    >>> top_k([1.0, 7.0, 4.0, 7.0], 3)
    TopK(values=array([7., 7., 4.]), indices=array([1, 3, 2]))
    """
    array, axis = _along(x, axis)
    try:
        count = operator.index(k)
    except TypeError:
        raise TypeError(f"k must be an integer, got {k!r}") from None
    return TopK(*call(TOP_K, (count, axis, bool(largest)), array))
