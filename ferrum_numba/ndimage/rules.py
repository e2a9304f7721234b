"""The arithmetic in which a window gives SciPy's results.

SciPy computes in float64 and truncates to an integer result, so that a flat region of 255 may
become 254, depending on the order of the sum. Such results are computed in the same order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as, real_dtype
from ferrum_numba.ndimage.stencils.problem import NEGLIGIBLE, Order, Pass, Rule, Window
from ferrum_numba.tensor.designs import Design

_BYTE, _FLOAT32, _FLOAT64 = map(np.dtype, (np.uint8, np.float32, np.float64))


def is_whole(dtype: DType) -> bool:
    return dtype.kind in "biu"


def as_number(dtype: DType) -> DType:
    """The real dtype that holds an element's parts. SciPy's bool is a byte."""
    return _BYTE if dtype.kind == "b" else real_dtype(computed_as(dtype))


def _uses_fill(window: Window) -> bool:
    return "constant" in window.modes


def _fill(window: Window) -> float:
    return window.fill.real if _uses_fill(window) else 0


def _is_exact_in_float32(window: Window, source: DType) -> bool:
    """Small integers, with weights that have few bits."""
    if not (is_whole(source) and source.itemsize <= 2 and isinstance(window.weights, Design)):
        return False
    weights, fill = np.abs(window.weights.values.astype(np.float64)), float(_fill(window))
    largest = max(256.0**source.itemsize, abs(fill))
    if window.method == "sum":
        largest *= weights.sum() * math.prod(window.shape) / weights.size
    else:
        largest += weights.max()
    if not (0 < largest < 2**23 and fill.is_integer()):
        return False
    return not np.any(np.ldexp(weights, min(64, int(23 - math.log2(largest)))) % 1)


def _symmetry(window: Window) -> Order:
    """Of a line of weights, within SciPy's tolerance."""
    if not isinstance(window.weights, Design) or window.weights.dtype.kind == "c":
        return "plain"
    weights = window.weights.values.ravel()
    if window.footprint is not None or weights.size == 1 or len(window.axes) > 1:
        return "plain"
    half = weights.size // 2
    with np.errstate(invalid="ignore"):
        gaps = {"even": weights[:half] - weights[: -half - 1 : -1]}
        gaps["odd"] = weights[:half] + weights[: -half - 1 : -1]
    for order in ("even", "odd") if weights.size % 2 else ():
        if not np.any(np.abs(gaps[order]) > NEGLIGIBLE):
            return order
    return "last first"


def _sum(window: Window, source: DType, result: DType, at_least: DType) -> Rule:
    if is_whole(result):
        if at_least == _FLOAT32 and _is_exact_in_float32(window, source):
            return Rule.of(window, _FLOAT32)
        return Rule.of(window, _FLOAT64, _symmetry(window), exact=True)
    dtype = np.result_type(at_least, as_number(source), as_number(result))
    if isinstance(window.weights, Design) and _symmetry(window) == "odd":
        weights = window.weights.values.ravel()
        if np.array_equal(weights, -weights[::-1]):  # so a derivative is 0 on a flat region
            return Rule.of(window, dtype, "odd")
    return Rule.of(window, dtype)


def holds(dtype: DType, number: float) -> bool:
    if dtype.kind == "f":
        return True
    limits = np.iinfo(dtype)
    return limits.min <= number <= limits.max and number == int(number)


def _extreme(window: Window, source: DType, result: DType) -> Rule:
    dtype = as_number(source)
    if isinstance(window.weights, Design) and is_whole(source):
        wide = _FLOAT32 if _is_exact_in_float32(window, source) else _FLOAT64
        return Rule.of(window, wide, "first apart", exact=True)._replace(wraps=dtype)
    loses_fill = dtype == _FLOAT32 and as_number(result) == _FLOAT64 and _fill(window)
    return Rule.of(window, _FLOAT64 if loses_fill or not holds(dtype, _fill(window)) else dtype)


def passes_of(windows: Sequence[Window], source: DType, result: DType) -> tuple[Pass, ...]:
    """The first window reads `source` and any other `result`. Sums share their precision."""
    if not any(map(_uses_fill, windows)):  # which then need not fit the arithmetic's dtype
        windows = [window._replace(fill=0) for window in windows]
    reads = list(zip(windows, (source, result), strict=False))
    if windows[0].method != "sum":
        return tuple(Pass(window, _extreme(window, read, result)) for window, read in reads)
    widest = np.result_type(*(_sum(*each, result, _FLOAT32).dtype for each in reads))
    return tuple(Pass(window, _sum(window, read, result, widest)) for window, read in reads)


def may_reorder(windows: Sequence[Window], source: DType, result: DType) -> bool:
    """Whether the order of the passes of a separable filter changes nothing but rounding."""
    if windows[0].method != "sum":
        return source == result and all(holds(as_number(source), _fill(w)) for w in windows)
    if any(window.fill for window in windows if _uses_fill(window)):
        return False
    if not is_whole(result):
        return True
    # Whole numbers wrap alike in any order, unless they are too large for a cast.
    return is_whole(source) and source.itemsize <= 2 and all(map(_is_small_and_whole, windows))


def _is_small_and_whole(window: Window) -> bool:
    if not isinstance(window.weights, Design) or window.divisor != 1:
        return False
    weights = window.weights.values
    return bool(np.abs(weights).sum() <= 4 and not np.any(weights % 1))
