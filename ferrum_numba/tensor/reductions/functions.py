"""The public reductions, with the array API standard's keywords and NumPy's positions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import as_dtype
from ferrum_numba.tensor.reductions.problem import REDUCE
from ferrum_numba.tensor.shapes import integers

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min",
    "nanmax", "nanmean", "nanmin", "nansum", "prod", "std", "sum", "var",
]  # fmt: skip

Axes = int | tuple[int, ...] | None


def reduce(
    name: str,
    x: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    correction: float = 0,
) -> Any:
    axes = None if axis is None else (axis,) if type(axis) is int else integers(axis, "axis")
    options = name, axes, None if dtype is None else as_dtype(dtype), bool(keepdims), correction
    result = dispatch.call(REDUCE, options, x, out)
    return result[()] if type(result) is np.ndarray and not result.ndim and out is None else result


def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """The sum over `axis`, or over every axis, taken as a tree in a fixed order.

    Booleans and integers are summed in 64 bits unless `dtype` says otherwise. Half precision is
    accumulated in float32.

    >>> sum(np.ones((2, 3), np.float32), axis=1)
    array([3., 3.], dtype=float32)
    """
    return reduce("sum", x, axis, dtype, out, keepdims)


def nansum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """As `sum`, with NaN taken as zero."""
    return reduce("nansum", x, axis, dtype, out, keepdims)


def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """The product, in the dtypes of `sum`. Only the result can overflow, never a part of it."""
    return reduce("prod", x, axis, dtype, out, keepdims)


def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """The sum divided by the count: float64 for booleans and integers, NaN for no elements."""
    return reduce("mean", x, axis, dtype, out, keepdims)


def nanmean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Any:
    """As `mean`, of the elements that are not NaN."""
    return reduce("nanmean", x, axis, dtype, out, keepdims)


def _correction(ddof: float, correction: float | None) -> float:
    if ddof and correction is not None:
        raise ValueError(f"ddof is {ddof} and correction is {correction}; pass only one of them")
    return float(ddof if correction is None else correction)


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """`sum(abs(x - mean)**2) / (count - correction)`, in one pass and without cancellation.

    `ddof` is NumPy's name for `correction`.
    """
    return reduce("var", x, axis, dtype, out, keepdims, _correction(ddof, correction))


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """The square root of `var`."""
    return reduce("std", x, axis, dtype, out, keepdims, _correction(ddof, correction))


def min(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The least element, or NaN if there is one. Complex numbers compare by real part first."""
    return reduce("min", x, axis, None, out, keepdims)


def max(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The greatest element, or NaN if there is one. Complex numbers compare by real part first."""
    return reduce("max", x, axis, None, out, keepdims)


def nanmin(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The least element that is not NaN, or NaN if there is none."""
    return reduce("nanmin", x, axis, None, out, keepdims)


def nanmax(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The greatest element that is not NaN, or NaN if there is none."""
    return reduce("nanmax", x, axis, None, out, keepdims)


def any(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether any element is nonzero. NaN is."""
    return reduce("any", x, axis, None, out, keepdims)


def all(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether every element is nonzero."""
    return reduce("all", x, axis, None, out, keepdims)


def one_axis(axis: int | None) -> int | None:
    try:
        return None if axis is None else operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer or None, got {axis!r}") from None


def argmin(x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first least element or NaN; without `axis`, in the flattened array."""
    return reduce("argmin", x, one_axis(axis), None, out, keepdims)


def argmax(x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first greatest element or NaN; without `axis`, in the flattened array."""
    return reduce("argmax", x, one_axis(axis), None, out, keepdims)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """How many elements are nonzero, as int64."""
    return reduce("count_nonzero", x, axis, None, out, keepdims)


amin, amax = min, max
