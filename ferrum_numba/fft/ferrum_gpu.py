"""The two calls of the ferrum-gpu package, so that its users change only the import."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.fft.complex_transforms import fftn, ifftn
from ferrum_numba.tensor.offload import offload

Array = np.ndarray[Any, Any]

_MAX_LOG_N = 62


def _checked(arr: Any, log_n: int) -> tuple[Array, int]:
    """`arr` as complex64, if that loses nothing, and the length of a transform."""
    if not 0 <= index(log_n) <= _MAX_LOG_N:
        raise ValueError(f"log_n must be from 0 to {_MAX_LOG_N}, got {log_n}")
    if not isinstance(arr, np.ndarray | list | tuple):
        raise TypeError(f"arr must be a NumPy array, got {type(arr).__name__}; use fn.fft.fft")
    if isinstance(arr, np.ndarray) and not np.can_cast(arr.dtype, np.complex64):
        raise TypeError(f"arr has dtype {arr.dtype}; pass arr.astype(np.complex64)")
    return np.asarray(arr, np.complex64), 1 << index(log_n)


def _transform(
    x: Array, axes: tuple[int, ...], direction: str, normalize: bool, device: Device | str | None
) -> Array:
    if direction not in ("forward", "inverse"):
        raise ValueError(f'direction must be "forward" or "inverse", got {direction!r}')
    with offload(device):
        if direction == "forward":
            return fftn(x, axes=axes)
        return ifftn(x, axes=axes, norm="backward" if normalize else "forward")


def fft_1d_c2c_pow2(
    arr: Array, log_n: int, direction: str = "forward", normalize: bool = False,
    device: Device | str | None = None,
) -> Array:  # fmt: skip
    """Transform each run of N = 2**log_n elements of a flat complex64 NumPy array.

    `direction` is "forward" or "inverse"; `normalize` scales the inverse by 1 / N. It runs on
    `device`, else on the default device, and returns a new NumPy array.

    >>> fft_1d_c2c_pow2(np.array([1, 2, 3, 4], np.complex64), log_n=2)
    array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j], dtype=complex64)
    """
    x, n = _checked(arr, log_n)
    if x.ndim != 1 or x.size % n:
        raise ValueError(
            f"arr has shape {x.shape}; it must be flat, with a multiple of 2**log_n = {n} elements"
        )
    return _transform(x.reshape(-1, n), (1,), direction, normalize, device).reshape(-1)


def fft_2d_c2c_pow2(
    arr: Array, log_n: int, direction: str = "forward", normalize: bool = False,
    device: Device | str | None = None,
) -> Array:  # fmt: skip
    """As `fft_1d_c2c_pow2`, over both axes of an (N, N) array; `normalize` scales by 1 / N**2."""
    x, n = _checked(arr, log_n)
    if x.shape != (n, n):
        raise ValueError(f"arr has shape {x.shape}; log_n={log_n} needs shape {(n, n)}")
    return _transform(x, (0, 1), direction, normalize, device)
