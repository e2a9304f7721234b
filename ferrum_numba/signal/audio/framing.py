"""librosa's way to cut a signal into frames."""

from __future__ import annotations

import functools
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.core.promotion import kind_of_dtype
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.problem import working_precision
from ferrum_numba.fft.roots import Array
from ferrum_numba.signal.spectral.analysis import Analysis, Bands, Summary
from ferrum_numba.signal.spectral.calls import Request, analysed, described
from ferrum_numba.signal.spectral.windows import Given, Window, hashable, values_of
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.padding import pad

_BOUNDARIES = {"constant": "zeros", "edge": "edge", "reflect": "even", "symmetric": "zeros"}


class Framing(NamedTuple):
    n_fft: int
    hop_length: int | None
    win_length: int | None
    window: Any
    center: bool
    pad_mode: Any


def _centred(window: Window, n: int) -> Array:
    before = (n - window.size) // 2
    return np.pad(values_of(window.table), (before, n - window.size - before))


def _window(window: Any, size: int, n: int) -> Window:
    if not 0 < size <= n:
        raise ValueError(f"win_length must be from 1 to n_fft; got {size} and {n}")
    is_array = isinstance(window, Design | Given)
    if is_array and (window.shape != (size,) or window.dtype.kind == "c"):
        raise ValueError(
            f"window must be {size} real numbers, got {window.dtype} of shape {window.shape}"
        )
    taper = Window.of(window) if is_array else Window.named(window, size)
    return taper if size == n else taper._replace(table=Table(_centred, (taper, n)), size=n)


@functools.lru_cache(maxsize=128)
def _request(
    length: int, dtype: DType, framing: Framing, power: float, bands: Bands | None, least: DType,
    summary: Summary | None,
) -> Request:  # fmt: skip
    n, hop, size, window, center, pad_mode = framing
    if kind_of_dtype(dtype) != "f":
        working_precision(dtype, "y")
        raise ValueError(f"Audio data must be floating-point; y has dtype {dtype}")
    size = n if size is None else size
    hop = size // 4 if hop is None else hop
    for name, number in (("n_fft", n), ("hop_length", hop)):
        if not isinstance(number, Integral) or number < 1:
            raise ValueError(f"{name}={number} must be a positive integer")
    if center and pad_mode not in _BOUNDARIES:
        raise ValueError(f"pad_mode must be one of {[*_BOUNDARIES]}, got {pad_mode!r}")
    n, margin = int(n), int(n) // 2 * center
    short = f"n_fft={n} is too large for input signal of length={length}"
    if length + 2 * margin < n or (not length and pad_mode != "constant"):
        raise ValueError(short)
    check_table("the window", n)
    analysis = Analysis(
        _window(window, int(size), n), n, int(hop), -margin,
        frames=(length + 2 * margin - n) // int(hop) + 1, onesided=True,
        boundary=_BOUNDARIES[pad_mode] if center else "zeros", power=power, bands=bands,
        summary=summary,
    )  # fmt: skip
    return Request(analysis, max(working_precision(dtype), least), (short,) * (n > length))


def powers_of(
    y: Any,
    framing: Framing,
    power: float = 1,
    bands: Bands | None = None,
    least: DType = np.dtype(np.float32),  # noqa: B008
    summary: Summary | None = None,
) -> Any:
    """`abs(stft(y))**power`, or its `bands` or `summary`, in at `least` this precision."""
    if y is None:
        raise ValueError("y or S must be given")
    y, array = described(y)
    if not array.ndim:
        raise ValueError("Audio data must be at least one-dimensional; y has shape ()")
    n, hop, size, window, center, pad_mode = framing
    if callable(window):
        window = window(n if size is None else size)
    key = window if isinstance(window, Real) else hashable(window, y)
    framing = Framing(n, hop, size, key, bool(center), pad_mode)
    request = _request(array.shape[-1], array.dtype, framing, float(power), bands, least, summary)
    if center and pad_mode == "symmetric":  # which no kernel does
        y = pad(y, {-1: -request.analysis.start}, pad_mode)
        request = request._replace(analysis=request.analysis._replace(start=0))
    return analysed(request, (y,), -1, None, window)


def given_spectrum(S: Any, n_fft: int | None) -> tuple[Any, Any, int]:
    """As `described`, and the length of the FFT that it came from."""
    S, array = described(S)
    working_precision(array.dtype, "S")
    if array.ndim < 2:
        raise ValueError(f"S must have frequencies and frames as its last axes, got {array.shape}")
    bins = array.shape[-2]
    return S, array, n_fft if n_fft is not None and n_fft // 2 + 1 == bins else 2 * (bins - 1)
