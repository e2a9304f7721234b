"""Resampling by FIR filters, and the polyphase engine that the wavelets share."""

from ferrum_numba.signal.polyphase.functions import resample_poly, upfirdn

__all__ = ["resample_poly", "upfirdn"]
