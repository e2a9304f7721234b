"""Spectral densities: `periodogram`, `welch`, `csd` and `coherence`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.signal.spectral import calls
from ferrum_numba.signal.spectral.analysis import Analysis
from ferrum_numba.signal.spectral.calls import Request, described, length_of
from ferrum_numba.signal.spectral.ticks import Ticks, labels
from ferrum_numba.signal.spectral.windows import hashable, sums_of
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.sorting.quantiles import median
from ferrum_numba.tensor.views import narrow
from ferrum_numba.tensor.windows import strided


@fuse
def _joined(real: Any, imag: Any) -> Any:
    return complex(real, imag)


@fuse
def _coherent_share(cross: Any, x: Any, y: Any) -> Any:
    return abs(cross) / x * (abs(cross) / y)


def _median_bias(frames: int) -> float:
    """The median of so many exponentially distributed powers, in units of their mean."""
    from scipy.special import digamma

    half = (frames + 1) // 2  # the sum is 1 - 1 / 2 + ... + 1 / (2 * half - 1)
    return float(digamma(2.0 * half) - digamma(float(half)))


@functools.lru_cache(maxsize=128)
def _request(
    length: int, dtypes: tuple[DType, ...], fs: float, window: Any, nperseg: Any, noverlap: Any,
    nfft: Any, detrend: Any, onesided: bool, scaling: str, average: str,
) -> Request:  # fmt: skip
    precision = calls.precision_of(*dtypes)
    taper, warnings = calls.window_for(window, nperseg, length)
    n, hop = calls.sizes_for(taper.size, noverlap, nfft)
    frames, onesided = (length - taper.size) // hop + 1, onesided and dtypes[0].kind != "c"
    total, energy = sums_of(taper)
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"scaling must be 'density' or 'spectrum', got {scaling!r}")
    if average not in ("mean", "median") and frames > 1:
        raise ValueError(f"average must be 'median' or 'mean', got {average!r}")
    if not fs > 0:
        raise ValueError(f"fs must be positive, got {fs}")
    if not np.isfinite(energy):
        raise ValueError("window must have finite entries")
    if onesided and (taper.is_complex or dtypes[-1].kind == "c"):
        name = "window" if taper.is_complex else "y"
        raise ValueError(f"{name} is complex, so its spectrum needs return_onesided=False")
    by_median = average == "median" and frames > 1
    gain = 1 / np.sqrt(fs * energy) if scaling == "density" else 1 / abs(total)
    analysis = Analysis(
        taper.turned(0, n, conjugate=True), n, hop, 0, frames, onesided,
        gain=float(gain) / math.sqrt(_median_bias(frames) if by_median else 1),
        detrend=calls.trend_named(detrend),
        power=2,
        weights=calls.doubled(n) if onesided else None,
        averaged=not by_median,
    )  # fmt: skip
    return Request(analysis, precision, warnings, (Ticks.frequencies(n, fs, onesided),), scaling)


def _median_over_frames(powers: Any) -> Any:
    data = strided(powers)
    if data.dtype.kind != "c":
        return median(powers, -1)
    return _joined(*(median(data._complex_part(part), -1) for part in (0, 1)))


def _empty_shape(x: tuple[int, ...], y: tuple[int, ...], axis: int) -> tuple[int, ...]:
    shortest = min(length_of(x, axis), length_of(y, axis))
    try:
        shape = list(np.broadcast_shapes(*(tuple(np.delete(each, axis)) for each in (x, y))))
    except ValueError:
        raise ValueError(f"x and y cannot be broadcast together: got shapes {x} and {y}") from None
    shape.insert(axis % (len(shape) + 1), shortest)
    return tuple(shape)


def csd(
    x: Any, y: Any, fs: float = 1.0, window: Any = "hann", nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, detrend: Any = "constant",
    return_onesided: bool = True, scaling: str = "density", axis: int = -1, average: str = "mean",
) -> tuple[Any, Any]:  # fmt: skip
    """The frequencies, and the average over frames of `conj(X) * Y`, by Welch's method.

    The shorter signal is padded with zeros. If `y` is `x`, the result is real.

    >>> csd(np.array([1.0, -1.0, 1.0, -1.0]), np.array([2.0, -2.0, 2.0, -2.0]), nperseg=2)[1]
    array([2.+0.j, 2.+0.j])
    """
    signals, arrays = zip(*map(described, (x,) if y is x else (x, y)), strict=True)
    first, last, axis = arrays[0], arrays[-1], int(axis)
    if not (first.size and last.size):
        shape = first.shape if y is x else _empty_shape(first.shape, last.shape, axis)
        return calls.blanks(signals[0], shape, 2)
    length, custom = (
        max(length_of(first.shape, axis), length_of(last.shape, axis)),
        callable(detrend),
    )
    request = _request(
        length, (first.dtype, last.dtype), float(fs), hashable(window, x), nperseg, noverlap, nfft,
        not custom and detrend, bool(return_onesided), scaling, average,
    )  # fmt: skip
    result = calls.analysed(
        request, signals, axis, calls.frame_by_frame(detrend) if custom else None, window
    )
    if not request.analysis.averaged:
        result = _median_over_frames(result)
    return labels(request.ticks, signals[0])[0], result


def welch(
    x: Any, fs: float = 1.0, window: Any = "hann", nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, detrend: Any = "constant",
    return_onesided: bool = True, scaling: str = "density", axis: int = -1, average: str = "mean",
) -> tuple[Any, Any]:  # fmt: skip
    """The frequencies, and the power spectral density averaged over overlapping frames.

    For the mean, neither the frames nor their spectra reach memory.

    >>> welch(np.tile([1.0, -1.0], 50), window="boxcar", nperseg=4, scaling="spectrum")
    (array([0.  , 0.25, 0.5 ]), array([0., 0., 1.]))
    """
    options = nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    return csd(x, x, fs, window, *options)


def periodogram(
    x: Any, fs: float = 1.0, window: Any = "boxcar", nfft: int | None = None,
    detrend: Any = "constant", return_onesided: bool = True, scaling: str = "density",
    axis: int = -1,
) -> tuple[Any, Any]:  # fmt: skip
    """The frequencies, and the power spectral density of the whole signal as one frame.

    >>> periodogram([1.0, -1.0, 1.0, -1.0], scaling="spectrum")[1]
    array([0., 0., 1.])
    """
    x, array = described(x)
    if not array.size:
        return calls.blanks(x, array.shape, 2)
    size = length_of(array.shape, axis)
    if nfft is not None and nfft < size:
        if nfft < 0:
            raise ValueError(f"nfft must not be negative, got {nfft}")
        x, size = narrow(strided(x), axis % array.ndim, 0, int(nfft)), int(nfft)
    window = "boxcar" if window is None else window
    return welch(x, fs, window, size, 0, nfft, detrend, return_onesided, scaling, axis)


def coherence(
    x: Any, y: Any, fs: float = 1.0, window: Any = "hann", nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, detrend: Any = "constant",
    axis: int = -1,
) -> tuple[Any, Any]:  # fmt: skip
    """The frequencies, and `abs(Pxy)**2 / (Pxx * Pyy)` from `csd` and `welch`.

    >>> x = np.sin(np.arange(40.0) ** 2)
    >>> coherence(x, 3 * x, nperseg=4)[1].round(6)
    array([1., 1., 1.])
    """
    options = fs, window, nperseg, noverlap, nfft, detrend, True, "density", axis
    (frequencies, of_x), (_, of_y) = welch(x, *options), welch(y, *options)
    return frequencies, _coherent_share(csd(x, y, *options)[1], of_x, of_y)
