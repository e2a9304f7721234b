"""Discrete wavelet transforms, on the polyphase engine."""

from ferrum_numba.signal.wavelets.functions import (
    dwt,
    dwt2,
    dwt_max_level,
    idwt,
    idwt2,
    wavedec,
    wavedec2,
    waverec,
    waverec2,
)

__all__ = [
    "dwt",
    "dwt2",
    "dwt_max_level",
    "idwt",
    "idwt2",
    "wavedec",
    "wavedec2",
    "waverec",
    "waverec2",
]
