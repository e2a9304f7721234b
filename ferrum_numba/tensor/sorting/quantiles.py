"""`median`, `quantile` and `percentile`, read from a sorted copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import (
    can_store,
    computed_as,
    kind_of_dtype,
    promote_types,
    with_weak,
)
from ferrum_numba.core.room import check_table
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.indexing.functions import take_unchecked
from ferrum_numba.tensor.sorting.functions import sort
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.views import moveaxis, narrow, reshape
from ferrum_numba.tensor.windows import in_numpy, native, new_like, strided

__all__ = ["median", "percentile", "quantile"]

Axes = int | Sequence[int] | None
Position = Callable[[int, Any], Any]


def _plotting(alpha: float) -> Position:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - alpha)) - 1


def _between(position: Any) -> Any:
    return (np.floor(position) + np.ceil(position)) / 2


# Where quantile q lies among n sorted elements (Hyndman and Fan, 1996, and NumPy's older methods).
_PICKING: dict[str, Position] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_INTERPOLATING: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _between((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: np.floor(n * q) - 0.5 * (n * q % 1 == 0),
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": _plotting(0.5),
    "weibull": _plotting(0),
    "median_unbiased": _plotting(1 / 3),
    "normal_unbiased": _plotting(3 / 8),
}


# In these three, `last` is a row's last element, which is NaN if any is.
@fuse
def _middle(low: Any, high: Any, last: Any) -> Any:
    total = low + high
    mean = total * 0.5 if abs(total) < math.inf else low * 0.5 + high * 0.5
    return mean if last == last else last


@fuse
def _picked(element: Any, last: Any) -> Any:
    return element if last == last else last


@fuse
def _interpolated(low: Any, high: Any, weight: Any, last: Any) -> Any:
    """From the nearer end, so that the result never passes either."""
    value = low + (high - low) * weight if weight < 0.5 else high - (high - low) * (1 - weight)
    return value if last == last else last


class _Sorted:
    """The reduced axes as one, sorted, and moved first."""

    def __init__(self, x: Strided, axis: Axes, keepdims: bool) -> None:
        axes = range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim))
        kept = tuple(size for a, size in enumerate(x.shape) if a not in axes)
        with_ones = tuple(1 if a in axes else size for a, size in enumerate(x.shape))
        self.shape: Shape = with_ones if keepdims else kept
        self.count = math.prod(x.shape[a] for a in axes)
        rows = reshape(moveaxis(x, axes, range(len(kept), x.ndim)), (*kept, self.count))
        self.elements = moveaxis(strided(sort(rows)), -1, 0)

    def at(self, positions: Any, dtype: DType) -> Strided:
        """The first axis has an entry for each position."""
        positions = np.asarray(positions, np.int64).reshape(-1)
        if positions.size == 1:
            found = narrow(self.elements, 0, int(positions[0]), 1)
        else:
            found = take_unchecked(self.elements, positions, 0)
        return strided(xp.astype(found, dtype, copy=False))

    def last(self, dtype: DType) -> Strided:
        return self.at(self.count - 1, dtype)


def _delivered(result: Any, shape: Shape, dtype: DType, out: Any) -> Any:
    shaped = reshape(strided(xp.astype(result, dtype, copy=False)), shape)
    if out is None:
        return native(shaped)
    target = strided(out)
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}; the result has shape {shape}")
    if not can_store(dtype, target.dtype):
        raise TypeError(f"out has dtype {target.dtype}; the result has dtype {dtype}")
    xp.copyto(out, shaped)
    return out


def median(
    x: Any,
    /,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """The middle element over the axes, or the mean of the middle two. NaN if there is a NaN.

    >>> median([[1, 9, 2, 4], [5, 5, 0, 7]], axis=1)
    array([3., 5.])
    """
    array = strided(x)
    rows, dtype = _Sorted(array, axis, keepdims), with_weak(array.dtype, "f")
    if rows.count:
        low, high = (rows.at(position // 2, dtype) for position in (rows.count - 1, rows.count))
        result = _middle(low, high, rows.last(dtype))
    else:
        result = new_like(array, rows.shape, dtype)
        assign(result, math.nan)
    return _delivered(result, rows.shape, dtype, out)


def _on_host(q: Any) -> Any:
    given = strided(q)
    if kind_of_dtype(given.dtype) == "c":
        raise TypeError(f"q must be real, got {given.dtype}")
    return in_numpy(given)


def _quantiles(
    x: Any, q: Any, whole: int, axis: Axes, out: Any, method: str, keepdims: bool
) -> Any:
    array, given = strided(x), _on_host(q)
    position = _PICKING.get(method) or _INTERPOLATING.get(method)
    if position is None:
        raise ValueError(f"method must be one of {[*_INTERPOLATING, *_PICKING]}, got {method!r}")
    if array.dtype.kind == "c":
        raise TypeError(f"x must be real, got {array.dtype}")
    check_table("q", given.size)
    fractions = given.astype(np.float64).reshape(-1) / whole
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"q must be from 0 to {whole}, got {given}")
    rows = _Sorted(array, axis, keepdims)
    if not rows.count:
        raise IndexError(f"x has shape {array.shape}, so axis {axis} has no element to choose")
    places, shape = np.clip(position(rows.count, fractions), 0, rows.count - 1), given.shape
    at_the_ends = method == "linear" and whole == 1 and given.dtype.kind in "biu"
    if method in _PICKING or at_the_ends:
        dtype = array.dtype
        result = _picked(rows.at(places, dtype), rows.last(dtype))
    else:
        is_weak = type(q) in (int, float)
        precision = with_weak(given.dtype, "f")
        dtype = with_weak(array.dtype, "f") if is_weak else promote_types(array.dtype, precision)
        result = _interpolate(rows, places, dtype)
    return _delivered(result, (*shape, *rows.shape), dtype, out)


def _interpolate(rows: _Sorted, places: Any, dtype: DType) -> Any:
    below = np.floor(places)
    low, high = (rows.at(np.minimum(at, rows.count - 1), dtype) for at in (below, below + 1))
    weights = (places - below).astype(computed_as(dtype)).reshape(-1, *[1] * (low.ndim - 1))
    weight = weights.item() if weights.size == 1 else beside(low, weights)
    return _interpolated(low, high, weight, rows.last(dtype))


def quantile(
    x: Any,
    /,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """The value below which a fraction `q` of the elements lie, by any of NumPy's methods.

    The axes of `q` come first in the result. A NaN among the elements gives NaN. If `q` is on a
    GPU, reading it waits.

    >>> quantile([1, 2, 3, 4], [0.25, 1.0])
    array([1.75, 4.  ])
    """
    return _quantiles(x, q, 1, axis, out, method, keepdims)


def percentile(
    x: Any,
    /,
    q: Any,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """`quantile`, with `q` from 0 to 100."""
    return _quantiles(x, q, 100, axis, out, method, keepdims)
