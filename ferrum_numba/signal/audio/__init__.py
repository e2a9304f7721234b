"""Audio features, following librosa."""

from ferrum_numba.signal.audio.decibels import power_to_db
from ferrum_numba.signal.audio.mel import melspectrogram, mfcc
from ferrum_numba.signal.audio.shapes import (
    spectral_bandwidth,
    spectral_centroid,
    spectral_flatness,
    spectral_rolloff,
)

__all__ = [
    "melspectrogram", "mfcc", "power_to_db", "spectral_bandwidth", "spectral_centroid",
    "spectral_flatness", "spectral_rolloff",
]  # fmt: skip
