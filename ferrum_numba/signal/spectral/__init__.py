"""Short-time transforms and spectral densities."""

from ferrum_numba.signal.spectral.densities import coherence, csd, periodogram, welch
from ferrum_numba.signal.spectral.short_time import ShortTimeFFT
from ferrum_numba.signal.spectral.transforms import istft, spectrogram, stft

__all__ = [
    "ShortTimeFFT", "coherence", "csd", "istft", "periodogram", "spectrogram", "stft", "welch",
]  # fmt: skip
