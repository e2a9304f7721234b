"""One number for the shape of each frame's spectrum."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.signal.audio.framing import Framing, given_spectrum, powers_of
from ferrum_numba.signal.spectral.analysis import Summary
from ferrum_numba.signal.spectral.calls import described
from ferrum_numba.signal.spectral.stepwise import product
from ferrum_numba.tensor.designs import resident
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.scan.functions import cumulative_sum
from ferrum_numba.tensor.views import expand_dims, narrow
from ferrum_numba.tensor.windows import strided


@fuse
def _per_unit(moment: Any, total: Any, tiny: Any) -> Any:
    return moment / (1.0 if total < tiny else total)


@functools.lru_cache(maxsize=16)
def _spreading(p: float) -> Callable[..., Any]:
    """The exponent is compiled in, since a square costs a fraction of a general power."""
    return fuse(lambda magnitude, hertz, centre: magnitude * abs(hertz - centre) ** p)


@fuse
def _root(x: Any, p: Any) -> Any:
    return x ** (1 / p)


@fuse
def _unless_short(running: Any, total: Any, share: Any) -> Any:
    return running < share * total


@fuse
def _beyond(is_short: Any, hertz: Any) -> Any:
    return math.inf if is_short else hertz


@functools.lru_cache(maxsize=16)
def _flooring(power: float) -> Callable[..., Any]:
    def raised_and_logarithm(magnitude: Any, floor: Any) -> Any:
        raised = np.maximum(magnitude**power, floor)
        return raised, math.log(raised)

    return fuse(raised_and_logarithm)


@fuse
def _ratio_of_means(logarithm: Any, arithmetic: Any) -> Any:
    return math.exp(logarithm) / arithmetic


def _magnitudes(y: Any, S: Any, framing: Framing) -> tuple[Any, int]:
    if S is None:
        return powers_of(y, framing), framing.n_fft
    S, array, n_fft = given_spectrum(S, framing.n_fft)
    if array.dtype.kind == "c":
        raise ValueError(f"S must be real-valued magnitudes, got dtype {array.dtype}")
    return S, n_fft


def _in_hertz(y: Any, sr: float, framing: Framing, summary: Summary) -> Any:
    """A kernel counts bins, and they are as far apart as those of `rfftfreq`."""
    return product(powers_of(y, framing, summary=summary), 1 / (framing.n_fft * (1 / float(sr))))


def _frequencies(freq: Any, sr: float, n_fft: int, S: Any) -> Any:
    """As an operand that broadcasts against `S`."""
    if freq is None:
        is_single = described(S)[1].dtype == np.float32
        freq = np.fft.rfftfreq(n_fft, 1 / sr).astype(np.float32 if is_single else np.float64)
    hertz = strided(resident(freq, S))
    return expand_dims(hertz, -1) if hertz.ndim == 1 else hertz


def _over_bins(name: str, x: Any) -> Any:
    return reduce(name, x, -2, keepdims=True)


def _normalised(moment: Any, S: Any) -> Any:
    tiny = np.finfo(np.float64 if described(S)[1].dtype == np.float64 else np.float32).tiny
    return _per_unit(moment, _over_bins("sum", S), float(tiny))


def _centroid(S: Any, hertz: Any) -> Any:
    return _normalised(_over_bins("sum", product(S, hertz)), S)


def spectral_centroid(
    *, y: Any = None, sr: float = 22050, S: Any = None, n_fft: int = 2048,
    hop_length: int | None = 512, freq: Any = None, win_length: int | None = None,
    window: Any = "hann", center: bool = True, pad_mode: str = "constant",
) -> Any:  # fmt: skip
    """Each frame's mean frequency, weighted by magnitude: (..., 1, frames).

    >>> spectral_centroid(S=np.array([[0.0], [1.0], [1.0]]), sr=8)
    array([[3.]])
    """
    framing = Framing(n_fft, hop_length, win_length, window, center, pad_mode)
    if S is None and freq is None:
        return _in_hertz(y, sr, framing, Summary("centroid"))
    S, n_fft = _magnitudes(y, S, framing)
    return _centroid(S, _frequencies(freq, sr, n_fft, S))


def spectral_bandwidth(
    *, y: Any = None, sr: float = 22050, S: Any = None, n_fft: int = 2048,
    hop_length: int | None = 512, win_length: int | None = None, window: Any = "hann",
    center: bool = True, pad_mode: str = "constant", freq: Any = None, centroid: Any = None,
    norm: bool = True, p: float = 2,
) -> Any:  # fmt: skip
    """`sum(S * abs(freq - centroid)**p)**(1 / p)`; with `norm`, each frame of `S` sums to 1.

    >>> spectral_bandwidth(S=np.array([[0.0], [1.0], [1.0]]), sr=8)
    array([[1.]])
    """
    framing = Framing(n_fft, hop_length, win_length, window, center, pad_mode)
    if S is None and freq is None and centroid is None and norm and p == 2:
        return _in_hertz(y, sr, framing, Summary("bandwidth"))
    S, n_fft = _magnitudes(y, S, framing)
    hertz = _frequencies(freq, sr, n_fft, S)
    centroid = _centroid(S, hertz) if centroid is None else resident(centroid, S)
    moment = _over_bins("sum", _spreading(float(p))(S, hertz, centroid))
    return _root(_normalised(moment, S) if norm else moment, float(p))


def spectral_rolloff(
    *, y: Any = None, sr: float = 22050, S: Any = None, n_fft: int = 2048,
    hop_length: int | None = 512, win_length: int | None = None, window: Any = "hann",
    center: bool = True, pad_mode: str = "constant", freq: Any = None, roll_percent: float = 0.85,
) -> Any:  # fmt: skip
    """The lowest frequency up to which a frame has `roll_percent` of its magnitudes' sum.

    >>> spectral_rolloff(S=np.array([[1.0], [8.0], [1.0]]), sr=8)
    array([[2.]])
    """
    if not 0 < roll_percent < 1:
        raise ValueError(f"roll_percent must lie in the range (0, 1), got {roll_percent}")
    framing = Framing(n_fft, hop_length, win_length, window, center, pad_mode)
    if S is None and freq is None:
        return _in_hertz(y, sr, framing, Summary("rolloff", float(roll_percent)))
    S, n_fft = _magnitudes(y, S, framing)
    running = strided(cumulative_sum(S, axis=-2))
    total = narrow(running, running.ndim - 2, running.shape[-2] - 1, 1)
    is_short = _unless_short(running, total, float(roll_percent))
    return _over_bins("min", _beyond(is_short, _frequencies(freq, sr, n_fft, S)))


def spectral_flatness(
    *, y: Any = None, S: Any = None, n_fft: int = 2048, hop_length: int | None = 512,
    win_length: int | None = None, window: Any = "hann", center: bool = True,
    pad_mode: str = "constant", amin: float = 1e-10, power: float = 2.0,
) -> Any:  # fmt: skip
    """The geometric over the arithmetic mean of `max(S**power, amin)`: 1 for a flat spectrum.

    >>> spectral_flatness(S=np.array([[1.0], [2.0]]))
    array([[0.8]])
    """
    if amin <= 0:
        raise ValueError(f"amin must be strictly positive, got {amin}")
    framing = Framing(n_fft, hop_length, win_length, window, center, pad_mode)
    if S is None:
        return powers_of(y, framing, power, summary=Summary("flatness", float(amin)))
    S, _ = _magnitudes(y, S, framing)
    raised, logarithms = _flooring(float(power))(S, float(amin))
    return _ratio_of_means(_over_bins("mean", logarithms), _over_bins("mean", raised))
