"""The mel scale: `melspectrogram` and `mfcc`."""

from __future__ import annotations

import functools
import math
import warnings
from numbers import Real
from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Table
from ferrum_numba.core.promotion import promote_types, real_dtype
from ferrum_numba.core.room import check_table
from ferrum_numba.fft import dct
from ferrum_numba.fft.problem import check_transform
from ferrum_numba.fft.roots import Array
from ferrum_numba.signal.audio.decibels import clip_below_peak
from ferrum_numba.signal.audio.framing import Framing, given_spectrum, powers_of
from ferrum_numba.signal.spectral.analysis import Bands
from ferrum_numba.signal.spectral.stepwise import product, weigh_bands
from ferrum_numba.signal.spectral.windows import rounded, values_of
from ferrum_numba.signal.steps import converted
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.views import narrow

_LOGARITHMS = {None: 0.0, "log": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10)}
# Slaney's scale is linear up to the knee, and then rises by 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _NEPERS_PER_MEL = 1000.0, 15.0, math.log(6.4) / 27
_TOP_DB = 80.0


def _corners(count: int, fmin: float, fmax: float, htk: bool) -> Array:
    """Frequencies that are evenly spaced in mels."""
    if htk:
        return 700 * np.expm1(np.linspace(math.log1p(fmin / 700), math.log1p(fmax / 700), count))
    ends = [
        _KNEE_MELS + math.log(f / _KNEE_HERTZ) / _NEPERS_PER_MEL
        if f > _KNEE_HERTZ
        else f * _KNEE_MELS / _KNEE_HERTZ
        for f in (fmin, fmax)
    ]
    mels = np.linspace(ends[0], ends[1], count)
    above = np.exp((mels - _KNEE_MELS) * _NEPERS_PER_MEL)
    return _KNEE_HERTZ * np.where(mels > _KNEE_MELS, above, mels / _KNEE_MELS)


def _triangles(
    sr: float, n_fft: int, n_mels: int, fmin: float, fmax: float, htk: bool, norm: Any, dtype: DType
) -> Array:
    """Rounded to `dtype` before and after they are normalised, as librosa's are."""
    corners, hertz = _corners(n_mels + 2, fmin, fmax, htk)[:, None], np.fft.rfftfreq(n_fft, 1 / sr)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    slopes = (hertz - low) / (peak - low), (high - hertz) / (high - peak)
    weights = np.minimum(*slopes).clip(0).astype(dtype)
    if norm is None or norm == "slaney":
        return weights if norm is None else (weights * (2 / (high - low))).astype(dtype)
    sizes = np.linalg.norm(weights.astype(float), norm, axis=1, keepdims=True)
    return (weights / np.where(sizes < np.finfo(dtype).tiny, 1, sizes)).astype(dtype)


@functools.lru_cache(maxsize=64)
def _filters(
    sr: float, n_fft: int, n_mels: int, fmin: float, fmax: float | None, htk: bool, norm: Any,
    dtype: DType,
) -> tuple[Table, bool]:  # fmt: skip
    """And whether any is empty."""
    if not (norm in (None, "slaney", -math.inf) or (isinstance(norm, Real) and not norm < 0)):
        raise ValueError(f"Unsupported norm={norm!r}; use 'slaney', a positive number or None")
    if dtype.name not in ("float32", "float64"):
        raise TypeError(f"dtype must be float32 or float64, got {dtype}")
    if n_mels < 0 or not sr > 0 or n_fft is None or n_fft < 1:
        raise ValueError(f"sr, n_fft and n_mels must be positive; got {sr}, {n_fft} and {n_mels}")
    check_table("the mel filter bank", max(n_mels, 1) * (n_fft // 2 + 1))
    fmax = sr / 2 if fmax is None else fmax
    table = Table(_triangles, (sr, n_fft, n_mels, fmin, fmax, htk, norm, dtype))
    return table, not (values_of(table).max(axis=1) > 0)[int(fmin == 0) :].all()


def _check_bands(S: Layout, bands: Bands, dtype: DType) -> Composite:
    dtype = promote_types(S.dtype, dtype)
    if bands.log and dtype.kind == "c":
        raise TypeError(f"log needs a real S, got dtype {S.dtype}")

    def steps(powers: Placeholder, out: Placeholder) -> None:
        weigh_bands(converted(powers, dtype), bands, out)

    return Composite((*S.shape[:-2], bands.size, S.shape[-1]), dtype, steps)


_BANDS = composite(_check_bands, ("S",), in_place=False)


def melspectrogram(
    *, y: Any = None, sr: float = 22050, S: Any = None, n_fft: int = 2048,
    hop_length: int | None = 512, win_length: int | None = None, window: Any = "hann",
    center: bool = True, pad_mode: str = "constant", power: float = 2.0, n_mels: int = 128,
    fmin: float = 0.0, fmax: float | None = None, htk: bool = False, norm: Any = "slaney",
    dtype: DTypeLike = np.float32, log: str | None = None, amin: float = 1e-10,
) -> Any:  # fmt: skip
    """The power of the audio `y`, or of a spectrogram `S`, in mel bands: (..., n_mels, frames).

    With `log`, which is "log", "log10" or "db", the result is that logarithm of the powers, or of
    `amin` where they are less. From `y`, all of it is one kernel.

    >>> melspectrogram(y=np.zeros(1600), sr=16000, n_fft=400, n_mels=2, log="log10")
    array([[-10., -10., -10., -10.],
           [-10., -10., -10., -10.]])
    """
    if log not in _LOGARITHMS:
        raise ValueError(f"log must be one of {[*_LOGARITHMS]}, got {log!r}")
    if not amin > 0:
        raise ValueError(f"amin must be strictly positive, got {amin}")
    if S is not None:
        S, _, n_fft = given_spectrum(S, n_fft)
    precision, n_mels = as_dtype(dtype), int(n_mels)
    matrix, has_gaps = _filters(sr, n_fft, n_mels, fmin, fmax, bool(htk), norm, precision)
    if has_gaps:
        message = (
            "Empty filters detected in mel frequency basis; raise sr and fmax, or lower n_mels"
        )
        warnings.warn(message, stacklevel=2)
    bands = Bands(matrix, n_mels, _LOGARITHMS[log], float(amin))
    if S is not None:
        return call(_BANDS, (bands, precision), S)
    framing = Framing(n_fft, hop_length, win_length, window, center, pad_mode)
    return powers_of(y, framing, power, bands, precision)


def _lifts(count: int, lifter: float) -> Array:
    return 1 + lifter / 2 * np.sin(np.pi * np.arange(1, 1 + count) / lifter)


def _check_cepstra(
    S: Layout, clips: bool, n_mfcc: int, kind: int, norm: str | None, lifter: float
) -> Composite:
    dtype = check_transform(S, "dct", False, None, (-2,), norm, None, kind=kind).dtype
    if clips and not S.size:
        raise ValueError(f"y gives mel bands of shape {S.shape}, which have no peak to clip below")
    count, real = len(range(S.shape[-2])[:n_mfcc]), real_dtype(dtype)

    def steps(levels: Placeholder, out: Placeholder) -> None:
        every = out.temporary(S.shape, dtype)
        gains: Any = 1.0
        levels = clip_below_peak(levels, _TOP_DB, every) if clips else levels
        dct(levels, kind, axis=-2, norm=norm, out=every)
        if lifter:
            gains = out.constant(rounded(Table(_lifts, (count, lifter)), real), (count, 1), real)
        product(narrow(every, S.ndim - 2, 0, count), gains, out=out)

    return Composite((*S.shape[:-2], count, S.shape[-1]), dtype, steps)


_CEPSTRA = composite(_check_cepstra, ("S",), in_place=False)


def mfcc(
    *, y: Any = None, sr: float = 22050, S: Any = None, n_mfcc: int = 20, dct_type: int = 2,
    norm: str | None = "ortho", lifter: float = 0, mel_norm: Any = "slaney", **kwargs: Any,
) -> Any:  # fmt: skip
    """Mel-frequency cepstral coefficients: the first of a DCT of `S`, a mel spectrogram in dB.

    Without `S`, that is `power_to_db(melspectrogram(y=y, sr=sr, norm=mel_norm, **kwargs))`.

    >>> mfcc(S=np.ones((4, 1)), n_mfcc=2)
    array([[2.],
           [0.]])
    """
    if not lifter >= 0:
        raise ValueError(f"MFCC lifter={lifter} must be a non-negative number")
    options = S is None, index(n_mfcc), index(dct_type), norm, float(lifter)
    if S is None:
        S = melspectrogram(y=y, sr=sr, norm=mel_norm, log="db", **kwargs)
    return call(_CEPSTRA, options, given_spectrum(S, None)[0])
