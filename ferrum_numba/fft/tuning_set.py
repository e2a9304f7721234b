"""The transforms that `ferrum-numba tune` measures unless it is given others."""

from __future__ import annotations

from typing import Any

from ferrum_numba import fft
from ferrum_numba.core.tuning import ProblemSet

_ELEMENTS = 2**24  # more than any L2 cache holds


def _there_and_back(x: Any) -> Any:
    return fft.ifft(fft.fft(x)) if x.dtype.kind == "c" else fft.irfft(fft.rfft(x), x.shape[-1])


STANDARD = ProblemSet(
    _there_and_back,
    "BATCHxN",
    lambda batch, n: [(batch, n)],
    [(_ELEMENTS // n, n) for n in (64, 128, 256, 512, 1000, 1024, 2048, 4096, 8192)],
    ["complex64", "float32"],
)
