"""Fourier, cosine and sine transforms, following `scipy.fft`."""

from ferrum_numba.fft import planning, scipy_backend
from ferrum_numba.fft.block import block_fft
from ferrum_numba.fft.complex_transforms import fft, fft2, fftn, ifft, ifft2, ifftn
from ferrum_numba.fft.ferrum_gpu import fft_1d_c2c_pow2, fft_2d_c2c_pow2
from ferrum_numba.fft.filtering import spectral_filter
from ferrum_numba.fft.helpers import (
    fftfreq,
    fftshift,
    ifftshift,
    next_fast_len,
    prev_fast_len,
    rfftfreq,
)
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
from ferrum_numba.fft.reuse import plan
from ferrum_numba.fft.trigonometric import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from ferrum_numba.fft.workers import get_workers, set_workers

__all__ = [
    "block_fft",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fft_1d_c2c_pow2",
    "fft_2d_c2c_pow2",
    "fftfreq",
    "fftn",
    "fftshift",
    "get_workers",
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
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "plan",
    "prev_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "set_workers",
    "spectral_filter",
]

__ua_domain__ = scipy_backend.DOMAIN
__ua_function__ = scipy_backend.serve

planning.register()
