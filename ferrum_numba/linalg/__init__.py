"""The functions of `numpy.linalg`, and some of `scipy.linalg`, on batches of matrices."""

from ferrum_numba.linalg import factors, spectra
from ferrum_numba.linalg.factors import *
from ferrum_numba.linalg.spectra import *

__all__: list[str] = []
__all__ += factors.__all__
__all__ += spectra.__all__
