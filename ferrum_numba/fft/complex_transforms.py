"""The complex transforms, with the arguments of `scipy.fft`."""

from __future__ import annotations

from typing import Any

from ferrum_numba.fft.arguments import Integers, along_axis, over_axes


def fft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """The discrete Fourier transform along an axis: y[k] = sum(x[j] * exp(-2j * pi * j * k / n)).

    `n` crops or zero-pads the input. `norm` is "backward" (the default), "ortho" or "forward".
    Half and single precision are computed in float32 and give complex64; everything else gives
    complex128. `x` is never written, `workers` caps the CPU's threads, and `centered` gives
    `fftshift(fft(ifftshift(x)))` at no extra cost. `out` may be strided and may overlap `x`.

    >>> fft(np.array([1, 2, 3, 4], np.complex64))
    array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j], dtype=complex64)
    """
    return along_axis("c2c", False, x, n, axis, norm, workers, plan, out, centered)


def ifft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `fft`, with the same arguments."""
    return along_axis("c2c", True, x, n, axis, norm, workers, plan, out, centered)


def fft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """`fftn` over the last two axes by default."""
    return over_axes("c2c", False, x, s, axes, norm, workers, plan, out, centered)


def ifft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `fft2`."""
    return over_axes("c2c", True, x, s, axes, norm, workers, plan, out, centered)


def fftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """`fft` along each of `axes`: by default all, or the last `len(s)`. `s[i]` sizes `axes[i]`."""
    return over_axes("c2c", False, x, s, axes, norm, workers, plan, out, centered)


def ifftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, centered: bool = False, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `fftn`."""
    return over_axes("c2c", True, x, s, axes, norm, workers, plan, out, centered)
