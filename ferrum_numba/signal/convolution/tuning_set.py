"""The convolutions that `ferrum-numba tune` measures unless it is given others."""

from __future__ import annotations

from functools import partial

from ferrum_numba.core.tuning import ProblemSet
from ferrum_numba.signal.convolution.functions import fftconvolve

STANDARD = ProblemSet(
    partial(fftconvolve, axes=-1),
    "BATCHxNxTAPS",
    lambda batch, n, taps: [(batch, n), (1, taps)],
    [*((1, 2**25, taps) for taps in (127, 255, 1023)), *((2**24 // n, n, n) for n in (512, 2048))],
    ["float32"],
)
