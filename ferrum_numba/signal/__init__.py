"""The functions of `scipy.signal`, librosa's features and PyWavelets' transforms."""

from ferrum_numba.signal import audio, convolution, polyphase, recursive, spectral, wavelets
from ferrum_numba.signal.audio import *
from ferrum_numba.signal.convolution import *
from ferrum_numba.signal.polyphase import *
from ferrum_numba.signal.recursive import *
from ferrum_numba.signal.spectral import *
from ferrum_numba.signal.wavelets import *

__all__: list[str] = []
__all__ += audio.__all__
__all__ += convolution.__all__
__all__ += polyphase.__all__
__all__ += recursive.__all__
__all__ += spectral.__all__
__all__ += wavelets.__all__
