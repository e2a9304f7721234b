"""Convolution and correlation, the analytic signal, and resampling by FFT."""

from ferrum_numba.signal.convolution.analytic import hilbert
from ferrum_numba.signal.convolution.functions import (
    choose_conv_method,
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    correlation_lags,
    fftconvolve,
    oaconvolve,
)
from ferrum_numba.signal.convolution.resampling import resample

__all__ = [
    "choose_conv_method",
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "correlation_lags",
    "fftconvolve",
    "hilbert",
    "oaconvolve",
    "resample",
]
