"""Recursive (IIR) filters."""

from ferrum_numba.signal.recursive.decimation import decimate
from ferrum_numba.signal.recursive.filters import filtfilt, lfilter, sosfilt, sosfiltfilt
from ferrum_numba.signal.recursive.trends import detrend

__all__ = ["decimate", "detrend", "filtfilt", "lfilter", "sosfilt", "sosfiltfilt"]
