"""`decimate`, with the arguments of `scipy.signal`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import COPY, call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.room import check_table
from ferrum_numba.signal import polyphase
from ferrum_numba.signal.recursive.checks import checked_axis, filtered_as
from ferrum_numba.signal.recursive.filters import filtfilt, lfilter, sosfilt, sosfiltfilt
from ferrum_numba.tensor.designs import Array
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.views import narrow
from ferrum_numba.tensor.windows import native, strided


@functools.lru_cache(maxsize=64)
def _low_pass(ftype: str, q: int, order: int | None, dtype: DType) -> Array:
    from scipy import signal

    check_table("the filter", order or (0 if ftype == "iir" else 20 * q))
    if ftype == "iir":
        return signal.cheby1(8 if order is None else order, 0.05, 0.8 / q, output="sos").astype(
            dtype
        )
    taps = 1 + (20 * q if order is None else order)
    return signal.firwin(taps, 1 / q, window="hamming").astype(dtype)


def _design(ftype: Any, q: int, order: int | None, dtype: DType) -> tuple[Array, ...]:
    """Taps, sections, or a numerator and a denominator."""
    if isinstance(ftype, str) and ftype in ("iir", "fir"):
        return (_low_pass(ftype, q, order, dtype),)
    from scipy import signal

    if not isinstance(ftype, signal.dlti):
        raise ValueError(f"invalid ftype {ftype!r}; use 'iir', 'fir' or a scipy.signal.dlti")
    roots = ftype.to_zpk()
    if len(roots.poles) and not (np.iscomplex(roots.poles).any() or np.iscomplex(roots.gain)):
        return (signal.zpk2sos(roots.zeros, roots.poles, roots.gain).astype(dtype),)
    ratio = ftype.to_tf()
    return (ratio.num, ratio.den) if len(roots.poles) else (ratio.num / ratio.den,)


def decimate(
    x: Any,
    q: int,
    n: int | None = None,
    ftype: Any = "iir",
    axis: int = -1,
    zero_phase: bool = True,
) -> Any:
    """Keep every `q`-th sample after an anti-aliasing filter, as `scipy.signal.decimate`.

    `ftype` is "iir", a Chebyshev filter of order `n` or 8; "fir", a Hamming window's of order `n`
    or `20 * q`; or a `scipy.signal.dlti`. Integers and half precision give float64.
    """
    x, q, order = strided(x), operator.index(q), None if n is None else operator.index(n)
    axis = checked_axis(x, operator.index(axis))
    design = _design(ftype, q, order, filtered_as(x.dtype))
    if q < 1:
        raise ValueError(f"q must be at least 1, got {q}")
    kept = -(-x.shape[axis] // q)
    if len(design) > 1:
        y = (filtfilt if zero_phase else lfilter)(design[0], design[1], x, axis)
    elif design[0].ndim > 1:
        y = (sosfiltfilt if zero_phase else sosfilt)(design[0], x, axis)
    elif zero_phase:
        return polyphase.resample_poly(x, 1, q, axis=axis, window=design[0])
    else:
        return native(narrow(strided(polyphase.upfirdn(design[0], x, 1, q, axis)), axis, 0, kept))
    y = strided(y)
    strides = replaced(y.strides, axis, y.strides[axis] * min(q, y.shape[axis]))
    return call(COPY, (), y._view(replaced(y.shape, axis, kept), strides))
