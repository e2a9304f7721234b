"""The calls that `ferrum-numba tune` measures unless it is given others."""

from __future__ import annotations

from functools import partial
from typing import Any

from ferrum_numba import signal
from ferrum_numba.core.tuning import ProblemSet


def _lines(batch: int, n: int, *options: int) -> list[tuple[int, int]]:
    return [(batch, n)]


def _analysed(x: Any, size: int, hop: int) -> None:
    signal.stft(x, nperseg=size, noverlap=size - hop)
    signal.welch(x, nperseg=size, noverlap=size - hop)
    signal.melspectrogram(y=x, sr=16000, n_fft=size, hop_length=hop, n_mels=size // 5, log="log10")


def _filtered(x: Any, sections: int) -> None:
    from scipy.signal import butter

    signal.sosfilt(butter(2 * sections, 0.2, output="sos").astype(x.dtype), x)


CONVOLUTION = ProblemSet(
    partial(signal.fftconvolve, axes=-1),
    "BATCHxNxTAPS",
    lambda batch, n, taps: [(batch, n), (1, taps)],
    [*((1, 2**25, taps) for taps in (127, 255, 1023)), *((2**24 // n, n, n) for n in (512, 2048))],
    ["float32"],
)
SPECTRA = ProblemSet(
    _analysed,
    "BATCHxNxFRAMExHOP",
    _lines,
    [(64, 2**19, *frame) for frame in ((256, 128), (400, 160), (1024, 256), (2048, 512))],
    ["float32"],
    options=2,
)
POLYPHASE = ProblemSet(
    partial(signal.resample_poly, axis=-1),
    "BATCHxNxUPxDOWN",
    _lines,
    [(64, 2**18, *ratio) for ratio in ((1, 2), (2, 1), (1, 3), (160, 147), (160, 441))],
    ["float32"],
    options=2,
)
RECURSIVE = ProblemSet(
    _filtered,
    "BATCHxNxSECTIONS",
    _lines,
    [(batch, 2**24 // batch, sections) for batch in (1, 64) for sections in (1, 2, 4)],
    ["float32", "float64"],
    options=1,
)
