"""`histogram` and `bincount`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import refuse_while_explaining
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.counting.bins import HostArray, Tally
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.views import reshape
from ferrum_numba.tensor.windows import in_numpy, strided

__all__ = ["bincount", "histogram"]

_MOST_BINS = 2**31 - 8  # a bin's number is an int32
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


def _check_bins(bins: int) -> None:
    if bins > _MOST_BINS:
        raise MemoryError(f"the result would have {bins:,} bins; the most is {_MOST_BINS:,}")


def _check_tally(x: Layout, *weights_and_options: Any) -> Tally:
    *_, bins, edges, dtype = weights_and_options
    _check_bins(bins)
    return Tally((bins,), dtype, edges)


TALLY = Operation("tally", _check_tally)
WEIGHTED_TALLY = Operation("weighted_tally", _check_tally, ("x", "weights"))
# Gives host data the kind and device of `x`. It travels with the plan, so no call waits for it.
CONSTANT = Operation("constant", lambda x, data: Tally(data.array().shape, data.dtype, data))
for _operation, _planner in (
    (TALLY, "plan"),
    (WEIGHTED_TALLY, "plan"),
    (CONSTANT, "plan_constant"),
):
    registry.implement(
        _operation,
        cpu=f"{__package__}.histograms_cpu:{_planner}",
        cuda=f"{__package__}.histograms_cuda:{_planner}",
    )


def _real(name: str, array: Any) -> Strided:
    array = strided(array)
    check_dtype(name, array.dtype)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {array.dtype}; pass its real or imaginary part")
    return array


def _weights_for(x: Strided, weights: Any) -> Strided | None:
    if weights is None:
        return None
    weights = _real("weights", weights)
    if weights.shape != x.shape:
        raise ValueError(f"weights has shape {weights.shape}; it needs the data's, {x.shape}")
    return weights


def _tally(x: Strided, weights: Strided | None, bins: int, edges: Any, dtype: DType) -> Any:
    arrays = [array for array in (x, weights) if array is not None]
    if all(array._layout.is_contiguous or array.ndim == 1 for array in arrays):
        flat = [reshape(array, -1) for array in arrays]
    else:  # any order will do, so a transposed array needs no copy
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        flat = [reshape(xp.permute_dims(array, order), -1) for array in arrays]
    if weights is None:
        return dispatch.call(TALLY, (bins, edges, _INT64), flat[0])
    return dispatch.call(WEIGHTED_TALLY, (bins, edges, dtype), flat[0], None, flat[1])


def _beside(x: Strided, data: HostArray) -> Any:
    return dispatch.call(CONSTANT, (data,), x._view((0,), (x.itemsize,)))


def _on_host(array: Any) -> np.ndarray[Any, Any]:
    host = in_numpy(array)
    return host.astype({"bool": np.uint8, "bfloat16": np.float32}.get(host.dtype.name, host.dtype))


def _extent(x: Strided) -> np.ndarray[Any, Any]:
    refuse_while_explaining("the range of the bins")
    return _on_host(reduce("extent", x))


@functools.lru_cache(maxsize=32, typed=True)
def _even_edges(dtype: DType, bins: int, first: Any, last: Any) -> HostArray:
    like = _on_host(np.empty(0, dtype))
    return HostArray.of(np.histogram_bin_edges(like, bins, (first, last)))


def _edges(x: Strided, bins: Any, limits: Any) -> HostArray:
    if isinstance(bins, str):
        raise TypeError(f"bins is {bins!r}; estimators are not supported, so pass a count or edges")
    if isinstance(bins, list | tuple | range) or getattr(bins, "ndim", 0) > 0:
        _check_bins((given := _real("bins", bins)).size - 1)
        edges = np.histogram_bin_edges(np.empty(0), _on_host(given))
        if not edges.size or np.isnan(edges).any():
            raise ValueError(f"bins is {edges}; pass at least one edge, and no NaN")
        return HostArray.of(edges)
    try:
        count = operator.index(bins)
    except TypeError:
        raise TypeError(f"bins must be an integer or a 1-D array of edges, got {bins!r}") from None
    _check_bins(count)
    if limits is None:
        limits = _extent(x) if x.size else (0, 1)
    ends: list[Any] = [end if np.isscalar(end) else _on_host(end)[()] for end in limits]
    if len(ends) != 2:
        raise ValueError(f"range must be a pair (lower, upper), got {limits!r}")
    return _even_edges(x.dtype, count, *ends)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Any, Any]:
    """The counts in each bin, or the sums of `weights`, and the edges, exactly as NumPy bins them.

    `bins` is a count of equal bins over `range`, or rising edges. Weighted sums have the same bits
    on every call. A count without a `range`, or edges that lie on the GPU, wait for it.

    >>> histogram([0.0, 0.5, 1.0], bins=2)
    (array([1, 2]), array([0. , 0.5, 1. ]))
    """
    x = _real("a", a)
    weights = _weights_for(x, weights)
    edges = _edges(x, bins, range)
    count = len(edges.data) // edges.dtype.itemsize - 1
    sums = _tally(x, weights, count, edges, _INT64 if weights is None else weights.dtype)
    if density:
        widths = _beside(x, HostArray.of(np.diff(edges.array()).astype(_FLOAT64)))
        sums = xp.divide(xp.divide(sums, widths), reduce("sum", sums, keepdims=True))
    return sums, _beside(x, edges)


def count_each(x: Strided, most_bins: int) -> tuple[int, Any] | None:
    """The least of some integers and the counts from it on, if they lie within so many values."""
    least, greatest = _extent(x).tolist()
    if greatest - least >= most_bins:
        return None
    above = strided(xp.subtract(x, least)) if least else x  # which may wrap, and is then unsigned
    unsigned = above._view(above.shape, above.strides, 0, np.dtype(f"u{x.itemsize}"))
    return least, _tally(unsigned, None, greatest - least + 1, None, _FLOAT64)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """How often each of 0, 1, ... `max(x)` occurs, or the float64 sums of their `weights`.

    The sums have the same bits on every call. Waits for the GPU, to learn the result's length.

    >>> bincount([1, 1, 3])
    array([0, 2, 0, 1])
    """
    x, length = _real("x", x), operator.index(minlength)
    if x.ndim != 1:
        raise ValueError(f"x has shape {x.shape}; bincount needs one axis, so use reshape(x, -1)")
    if x.dtype.kind not in "biu" and x.size:
        raise TypeError(f"x has dtype {x.dtype}; bincount needs integers")
    if length < 0:
        raise ValueError(f"minlength must not be negative, got {length}")
    weights = _weights_for(x, weights)
    least, greatest = _extent(x).tolist() if x.size else (0, -1)
    if least < 0:
        raise ValueError(f"x holds {least}; bincount needs values that are not negative")
    return _tally(x, weights, max(greatest + 1, length), None, _FLOAT64)
