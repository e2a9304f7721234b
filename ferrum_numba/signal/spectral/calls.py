"""What the public functions share: reading their arguments, and making the call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Table
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.signal.spectral.analysis import Analysis, spectra
from ferrum_numba.signal.spectral.given_windows import WINDOW_TABLE
from ferrum_numba.signal.spectral.stepwise import frames_of
from ferrum_numba.signal.spectral.ticks import Ticks
from ferrum_numba.signal.spectral.windows import Given, Window, bin_weights
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.designs import Design
from ferrum_numba.tensor.views import moveaxis, narrow, reshape, squeeze
from ferrum_numba.tensor.windows import native, new_like, strided

_TRENDS = {"linear": "linear", "l": "linear", "constant": "constant", "c": "constant"}

Detrender = Callable[[Any], Any]

_FARTHEST = 2**56  # of a frame's samples, so that their offsets in bytes fit an int64


class Request(NamedTuple):
    """What a call's arguments come to. Its `warnings` are given on every call."""

    analysis: Analysis
    precision: DType
    warnings: tuple[str, ...] = ()
    ticks: tuple[Ticks, ...] = ()
    scaling: str | None = None  # that the analysis's gain was found for


def described(x: Any) -> tuple[Any, Any]:
    """The array, and something that has its shape and its NumPy dtype."""
    if type(x) is np.ndarray:
        return x, x
    if isinstance(x, np.ndarray | np.generic | list | tuple | int | float | complex):
        return (np.asarray(x),) * 2
    return x, strided(x)


def length_of(shape: tuple[int, ...], axis: int) -> int:
    return shape[normalize_axis_index(axis, len(shape))]


def precision_of(*dtypes: DType) -> DType:
    """That of `numpy.result_type(*dtypes, complex64)`."""
    return max(
        np.dtype(np.float32)
        if dtype.kind in "biu" and dtype.itemsize < 4
        else working_precision(dtype, name)
        for dtype, name in zip(dtypes, "xy", strict=False)
    )


def blanks(x: Any, shape: tuple[int, ...], count: int) -> tuple[Any, ...]:
    """What SciPy gives for an array with no elements."""
    return tuple(native(new_like(strided(x), shape, np.dtype(float))) for _ in range(count))


def trend_named(detrend: Any) -> str | None:
    """None also for a function, which no kernel applies."""
    if not detrend or callable(detrend):
        return None
    if detrend not in _TRENDS:
        raise ValueError(f"Trend type must be 'linear' or 'constant'; got detrend={detrend!r}")
    return _TRENDS[detrend]


def window_for(window: Any, nperseg: Any, length: int) -> tuple[Window, tuple[str, ...]]:
    """SciPy's rules for a `hashable` window. One that is named shrinks to fit the signal."""
    if not isinstance(window, Design | Given):
        size = 256 if nperseg is None else int(nperseg)
        if size < 1:
            raise ValueError(f"nperseg must be a positive integer, got {nperseg}")
        message = (
            f"nperseg = {size} is greater than input length = {length}, using nperseg = {length}"
        )
        return Window.named(window, min(size, length)), (message,) * (size > length)
    if len(window.shape) != 1 or not window.shape[0]:
        raise ValueError(f"window must be 1-D and not empty, got shape {window.shape}")
    (size,) = window.shape
    if size > length:
        raise ValueError(f"window is longer than input signal: {size} and {length} samples")
    if nperseg is not None and nperseg != size:
        raise ValueError(f"nperseg is {nperseg}, which is different from length of window, {size}")
    return Window.of(window), ()


def sizes_for(size: int, noverlap: Any, nfft: Any) -> tuple[int, int]:
    """The FFT's length and the hop, for a window of this size."""
    n, overlap = (
        size if nfft is None else int(nfft),
        size // 2 if noverlap is None else int(noverlap),
    )
    if n < size:
        raise ValueError(f"nfft must be greater than or equal to nperseg; got {n} and {size}")
    check_table("the spectrum of a frame", n)
    if overlap >= size:
        raise ValueError(f"noverlap must be less than nperseg; got {overlap} and {size}")
    return n, size - overlap


def doubled(n: int) -> Table:
    """The weights of a one-sided power spectrum."""
    return Table(bin_weights, (n, n // 2 + 1, 2.0))


def frame_by_frame(detrend: Detrender) -> Detrender:
    """From a function of one frame of every signal, a function of all the frames."""

    def apply(frames: Any) -> Any:
        given = strided(frames)
        axis, results = given.ndim - 2, None
        for number in range(given.shape[axis]):
            result = strided(detrend(native(squeeze(narrow(given, axis, number, 1), axis))))
            results = new_like(given, given.shape, result.dtype) if results is None else results
            assign(squeeze(narrow(results, axis, number, 1), axis), result)
        return results

    return apply


def _detrended(x: Any, request: Request, axis: int, detrend: Detrender) -> Any:
    """The frames, after a user's function has seen them, end to end."""
    data, precision = moveaxis(strided(x), axis, -1), request.precision
    dtype, new = (
        complex_dtype(precision) if data.dtype.kind == "c" else precision,
        partial(new_like, data),
    )
    view = frames_of(data, request.analysis, dtype, new)
    assign(frames := new(view.shape, dtype), view)
    result = strided(detrend(native(frames)))
    if result.shape != frames.shape or (result.dtype.kind == "c" and request.analysis.onesided):
        raise ValueError(
            f"detrend made {result.dtype} frames of shape {result.shape} from {dtype} frames of "
            f"shape {frames.shape}; it must keep their shape, and leave real frames real"
        )
    joined = (*frames.shape[:-2], frames.shape[-2] * frames.shape[-1])
    return moveaxis(reshape(result, joined), -1, axis)


def analysed(
    request: Request,
    signals: Sequence[Any],
    axis: int,
    detrend: Detrender | None = None,
    window: Any = None,
) -> Any:
    """The result for one signal or two. `detrend` takes the frames along the last two axes.

    `window` is the call's argument, which is read only if it is on the GPU.
    """
    for message in request.warnings:
        warnings.warn(message, stacklevel=3)
    analysis = request.analysis
    if abs(analysis.start) + analysis.frames * analysis.hop > _FARTHEST:
        raise ValueError(
            f"frames that start at sample {analysis.start}, {analysis.hop} apart, lie beyond 2**56"
        )
    if detrend is not None:
        signals = [_detrended(x, request, axis, detrend) for x in signals]
        analysis = analysis._replace(start=0, hop=analysis.window.size)
    table = None
    if analysis.window.is_given:
        options = analysis.window.size, request.precision, request.scaling
        table = call(WINDOW_TABLE, options, window)
    return spectra(signals, table, analysis, axis, request.precision)
