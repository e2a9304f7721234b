"""SciPy's older short-time functions: `stft`, `istft` and `spectrogram`."""

from __future__ import annotations

import cmath
import functools
import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.roots import Array
from ferrum_numba.signal.spectral import calls
from ferrum_numba.signal.spectral.analysis import Analysis
from ferrum_numba.signal.spectral.calls import Request, described, length_of
from ferrum_numba.signal.spectral.synthesis import (
    LEAST_NORM,
    SYNTHESIS,
    WINDOWED_SYNTHESIS,
    Synthesis,
)
from ferrum_numba.signal.spectral.ticks import Ticks, labels
from ferrum_numba.signal.spectral.windows import Window, hashable, sums_of, values_of
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.scan.functions import cumulative_sum
from ferrum_numba.tensor.views import moveaxis, narrow
from ferrum_numba.tensor.windows import strided

_BOUNDARIES = {"even": "even", "odd": "odd", "constant": "edge", "zeros": "zeros", None: "zeros"}
_POWERS = {"psd": 2, "complex": None, "magnitude": 1, "angle": None, "phase": None}
_DENSITIES = {"spectrum": "spectrum", "psd": "density"}


@fuse
def _angle(z: Any) -> Any:
    return cmath.phase(z)


@fuse
def _turns(before: Any, after: Any) -> Any:
    step = after - before
    return -1.0 if step > math.pi else 1.0 if step < -math.pi else step - step


@fuse
def _turned(angle: Any, turns: Any) -> Any:
    return angle + 2 * math.pi * turns


def _unwrapped(angles: Any, axis: int) -> Any:
    data = strided(angles)
    turns = _turns(*(narrow(data, axis, first, data.shape[axis] - 1) for first in (0, 1)))
    return _turned(angles, cumulative_sum(turns, axis=axis, include_initial=True))


def _real_window(window: Any, nperseg: Any, length: int) -> tuple[Window, tuple[str, ...]]:
    taper, messages = calls.window_for(window, nperseg, length)
    if taper.is_complex:
        raise NotImplementedError("window is complex; only ShortTimeFFT, welch and csd take that")
    return taper, messages


@functools.lru_cache(maxsize=128)
def _request(
    length: int, dtype: DType, fs: float, window: Any, nperseg: Any, noverlap: Any, nfft: Any,
    detrend: Any, onesided: bool, scaling: str, mode: str, boundary: Any, padded: bool,
) -> Request:  # fmt: skip
    precision = calls.precision_of(dtype)
    taper, messages = _real_window(window, nperseg, length)
    size, (total, energy) = taper.size, sums_of(taper)
    n, hop = calls.sizes_for(
        size, size // 8 if noverlap is None and mode != "stft" else noverlap, nfft
    )
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"Unknown scaling: {scaling!r}; use 'density' or 'spectrum'")
    if onesided and dtype.kind == "c":
        messages += ("Input data is complex, switching to return_onesided=False",)
        onesided = False
    margin = 0 if boundary is None else size // 2
    spare = length + 2 * margin - size
    frames = (spare + (-spare % hop % size if padded else 0)) // hop + 1
    analysis = Analysis(
        taper, n, hop, -margin, frames, onesided,
        gain=float(1 / np.sqrt(fs * energy) if scaling == "density" else 1 / abs(total)),
        boundary=_BOUNDARIES[boundary],
        margin=margin,
        detrend=calls.trend_named(detrend),
        power=_POWERS.get(mode),
        weights=calls.doubled(n) if onesided and mode == "psd" else None,
    )  # fmt: skip
    times = Ticks.times(frames, hop, size / 2, fs, 0 if boundary is None else size / 2)
    return Request(
        analysis, precision, messages, (Ticks.frequencies(n, fs, onesided), times), scaling
    )


def _short_time(
    x: Any, axis: int, fs: float, window: Any, sizes: tuple[Any, ...], detrend: Any, *options: Any
) -> tuple[Any, Any, Any]:
    (x, array), axis, custom = described(x), int(axis), callable(detrend)
    if not array.size:
        return calls.blanks(x, array.shape, 3)
    signal = length_of(array.shape, axis), array.dtype, float(fs)
    request = _request(*signal, hashable(window, x), *sizes, not custom and detrend, *options)

    def along_axis(frames: Any) -> Any:
        return moveaxis(detrend(moveaxis(frames, -1, axis)), axis, -1)

    result = calls.analysed(request, (x,), axis, along_axis if custom else None, window)
    frequencies, times = labels(request.ticks, x)
    return frequencies, times, result


def _density_named(scaling: str) -> str:
    if scaling not in _DENSITIES:
        raise ValueError(f"scaling must be 'spectrum' or 'psd', got {scaling!r}")
    return _DENSITIES[scaling]


def stft(
    x: Any, fs: float = 1.0, window: Any = "hann", nperseg: int | None = 256,
    noverlap: int | None = None, nfft: int | None = None, detrend: Any = False,
    return_onesided: bool = True, boundary: str | None = "zeros", padded: bool = True,
    axis: int = -1, scaling: str = "spectrum",
) -> tuple[Any, Any, Any]:  # fmt: skip
    """The frequencies, the times, and the spectrum of each frame.

    Frequency takes the place of `axis`, and time is a new last axis.

    >>> stft(np.ones(4), window="boxcar", nperseg=2, boundary=None)[2].real
    array([[1., 1., 1.],
           [0., 0., 0.]])
    """
    if boundary not in _BOUNDARIES:
        raise ValueError(f"Unknown boundary option {boundary!r}, must be one of: {[*_BOUNDARIES]}")
    options = bool(return_onesided), _density_named(scaling), "stft", boundary, bool(padded)
    return _short_time(x, axis, fs, window, (nperseg, noverlap, nfft), detrend, *options)


def spectrogram(
    x: Any, fs: float = 1.0, window: Any = ("tukey", 0.25), nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, detrend: Any = "constant",
    return_onesided: bool = True, scaling: str = "density", axis: int = -1, mode: str = "psd",
) -> tuple[Any, Any, Any]:  # fmt: skip
    """The frequencies, the times, and each frame's power or what else `mode` names.

    >>> spectrogram([1.0, 1, 1, -1], 1, "boxcar", 2, detrend=False, scaling="spectrum")[2]
    array([[1., 0.],
           [0., 1.]])
    """
    if mode not in _POWERS:
        raise ValueError(f"unknown value for mode {mode}, must be one of {[*_POWERS]}")
    options = bool(return_onesided), scaling, mode, None, False
    frequencies, times, result = _short_time(
        x, axis, fs, window, (nperseg, noverlap, nfft), detrend, *options
    )
    if mode in ("angle", "phase") and 0 not in result.shape:
        result = _angle(result)
        result = _unwrapped(result, axis % (result.ndim - 1)) if mode == "phase" else result
    return frequencies, times, result


def _norms(window: Window, hop: int, rows: int) -> Array:
    """The sum of the squares of so many windows, at each of their samples."""
    check_table("the sum of the windows", (rows - 1) * hop + window.size)
    squares = values_of(window.table) ** 2
    norms = np.zeros((rows - 1) * hop + window.size)
    for start in range(0, rows * hop, hop):
        norms[start : start + window.size] += squares
    return norms


def _normalised(window: Window, hop: int, rows: int) -> Array:
    norms = _norms(window, hop, rows)
    divisors = np.where(norms > LEAST_NORM, norms, 1.0)
    frames = np.lib.stride_tricks.sliding_window_view(divisors, window.size)[::hop]
    return values_of(window.table) / frames


@functools.lru_cache(maxsize=128)
def _synthesis(
    bins: int, frames: int, fs: float, window: Any, nperseg: Any, noverlap: Any, nfft: Any,
    onesided: bool, boundary: bool, scaling: str,
) -> tuple[Synthesis, bool]:  # fmt: skip
    """And whether the windows leave no sample out."""
    natural = 2 * (bins - 1) if onesided else bins
    size = natural if nperseg is None else int(nperseg)
    if nfft is None:
        nfft = size if onesided and size == natural + 1 else natural
    taper, _ = _real_window(window, size, max(size, *getattr(window, "shape", ()), 0))
    (n, hop), (total, energy) = calls.sizes_for(size, noverlap, nfft), sums_of(taper)
    gain = np.sqrt(fs * energy) if _density_named(scaling) == "density" else total
    rows = min(frames, 2 * -(-size // hop) + 1)  # those in the middle are all alike
    margin = size // 2 if boundary else 0
    length = max(0, size + (frames - 1) * hop - 2 * margin) if margin or not boundary else 0
    if not frames and length:
        raise ValueError("Zxx has no frames; with this overlap it needs at least one")
    if taper.is_given:
        factor = math.sqrt(fs) if scaling == "psd" else 1.0
        return Synthesis(taper, 1, factor, n, hop, margin, length, onesided), True
    check_table("the windows of the first and last frames", rows * size)
    norms = _norms(taper, hop, rows)
    windows = Window(Table(_normalised, (taper, hop, rows)), size)
    synthesis = Synthesis(windows, rows, float(gain), n, hop, margin, length, onesided)
    return synthesis, not length or bool((norms[margin : len(norms) - margin] > LEAST_NORM).all())


def istft(
    Zxx: Any, fs: float = 1.0, window: Any = "hann", nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, input_onesided: bool = True,
    boundary: bool = True, time_axis: int = -1, freq_axis: int = -2, scaling: str = "spectrum",
) -> tuple[Any, Any]:  # fmt: skip
    """The times, and the signal whose `stft` is nearest to `Zxx`, by weighted overlap-add.

    >>> istft(stft(np.arange(5.0), nperseg=4)[2])[1][:5].round(6)
    array([0., 1., 2., 3., 4.])
    """
    Zxx, array = described(Zxx)
    if array.ndim < 2:
        raise ValueError(f"Input stft must be at least 2d; Zxx has shape {array.shape}")
    axes = tuple(normalize_axis_index(int(axis), array.ndim) for axis in (freq_axis, time_axis))
    if axes[0] == axes[1]:
        raise ValueError(f"Must specify differing time and frequency axes; both are {axes[0]}")
    synthesis, covered = _synthesis(
        array.shape[axes[0]], array.shape[axes[1]], float(fs), hashable(window, Zxx), nperseg,
        noverlap, nfft, bool(input_onesided), bool(boundary), scaling,
    )  # fmt: skip
    if not covered:
        hint = "" if boundary else " Possibly due to missing boundary"
        warnings.warn(f"NOLA condition failed, STFT may not be invertible.{hint}", stacklevel=2)
    if synthesis.windows.is_given:
        x = call(WINDOWED_SYNTHESIS, (synthesis, *axes, _density_named(scaling)), Zxx, None, window)
    else:
        x = call(SYNTHESIS, (synthesis, *axes, None), Zxx)
    if (place := axes[1] - (axes[0] < axes[1])) != array.ndim - 2:
        x = moveaxis(x, -1, place)
    return labels((Ticks.times(int(x.shape[0]), 1, 0.0, float(fs)),), Zxx)[0], x
