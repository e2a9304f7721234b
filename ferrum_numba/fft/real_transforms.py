"""Transforms with a real sequence on one side and half a spectrum on the other."""

from __future__ import annotations

from typing import Any

from ferrum_numba.fft.arguments import Integers, along_axis, over_axes


def rfft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The first n // 2 + 1 elements of `fft` of real input, at half the cost.

    >>> rfft(np.array([1.0, 2.0, 3.0, 4.0]))
    array([10.+0.j, -2.+2.j, -2.+0.j])
    """
    return along_axis("r2c", False, x, n, axis, norm, workers, plan, out)


def irfft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `rfft`. `n` is the result's length, by default 2 * (len - 1).

    The imaginary parts of the first bin and, for even `n`, of the last are ignored.
    """
    return along_axis("c2r", True, x, n, axis, norm, workers, plan, out)


def rfft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`rfftn` over the last two axes by default."""
    return over_axes("r2c", False, x, s, axes, norm, workers, plan, out)


def irfft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `rfft2`."""
    return over_axes("c2r", True, x, s, axes, norm, workers, plan, out)


def rfftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`rfft` along the last of `axes`, then `fft` along the others."""
    return over_axes("r2c", False, x, s, axes, norm, workers, plan, out)


def irfftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `rfftn`; `s` is the result's shape along `axes`."""
    return over_axes("c2r", True, x, s, axes, norm, workers, plan, out)


def hfft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The real spectrum of a Hermitian signal, given its first half; `n` is as in `irfft`."""
    return along_axis("c2r", False, x, n, axis, norm, workers, plan, out)


def ihfft(
    x: Any, n: int | None = None, axis: int = -1, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `hfft`."""
    return along_axis("r2c", True, x, n, axis, norm, workers, plan, out)


def hfft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`hfftn` over the last two axes by default."""
    return over_axes("c2r", False, x, s, axes, norm, workers, plan, out)


def ihfft2(
    x: Any, s: Integers = None, axes: Integers = (-2, -1), norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `hfft2`."""
    return over_axes("r2c", True, x, s, axes, norm, workers, plan, out)


def hfftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`fft` along all but the last of `axes`, then `hfft` along that one."""
    return over_axes("c2r", False, x, s, axes, norm, workers, plan, out)


def ihfftn(
    x: Any, s: Integers = None, axes: Integers = None, norm: str | None = None,
    overwrite_x: bool = False, workers: int | None = None,
    *, plan: None = None, out: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `hfftn`."""
    return over_axes("r2c", True, x, s, axes, norm, workers, plan, out)
