"""Fourier, cosine and sine transforms, following `scipy.fft`."""

from ferrum_numba.fft import planning
from ferrum_numba.fft.complex_transforms import fft, fft2, fftn, ifft, ifft2, ifftn
from ferrum_numba.fft.filtering import spectral_filter
from ferrum_numba.fft.real_transforms import (
    hfft,
    hfft2,
    hfftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from ferrum_numba.fft.trigonometric import dct, dctn, dst, dstn, idct, idctn, idst, idstn

__all__ = [
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftn",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
    "spectral_filter",
]

planning.register()
