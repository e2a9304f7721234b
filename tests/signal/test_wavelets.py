"""Wavelet transforms against PyWavelets."""

import pywt

from ferrum_numba import signal


def test_max_level():
    for size in range(70):
        for wavelet in (2, 5, 8.0, "db3", pywt.Wavelet("bior2.2")):
            assert signal.dwt_max_level(size, wavelet) == pywt.dwt_max_level(size, wavelet)
