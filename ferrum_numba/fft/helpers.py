"""Shifts, frequencies and fast lengths, following `scipy.fft`."""

from __future__ import annotations

import functools
from numbers import Integral, Real
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ferrum_numba.core.adapters import NUMPY
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import as_dtype, is_numeric
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import kind_of_dtype
from ferrum_numba.core.room import check_countable, check_table
from ferrum_numba.fft.arguments import Integers
from ferrum_numba.fft.factors import smooth_lengths
from ferrum_numba.tensor.copy import Roll
from ferrum_numba.tensor.creation import asarray
from ferrum_numba.tensor.elementwise.fills import creator_by_index
from ferrum_numba.tensor.filled import nothing_on

_FAST_PRIMES = (2, 3, 5, 7)
_LONGEST = 2**62


def _check_shift(x: Layout, axes: tuple[int, ...] | None, inverse: bool) -> Roll:
    shifts = [0] * x.ndim
    every = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, "axes", True)
    for axis in every:
        shifts[axis] += -(x.shape[axis] // 2) if inverse else x.shape[axis] // 2
    return Roll(x.shape, x.dtype, tuple(shifts))


SHIFT = Operation("fftshift", _check_shift)


def _shift(x: Any, axes: Any, inverse: bool, out: Any) -> Any:
    if axes is not None:
        axes = tuple(map(index, axes)) if np.iterable(axes) else (index(axes),)
    if kind_of(x) is not NUMPY or is_numeric((x := np.asarray(x)).dtype):
        return call(SHIFT, (axes, inverse), x, out)
    # Objects, strings, dates and records exist only in NumPy, which knows how to copy them.
    roll = _check_shift(Layout.contiguous(x.shape, x.dtype), axes, inverse)
    shifted = np.roll(x, roll.shifts, range(x.ndim)) if x.ndim else x.copy()
    if out is None:
        return shifted
    if np.shape(out) != x.shape:
        raise ValueError(f"out has shape {np.shape(out)}; the result has shape {x.shape}")
    np.copyto(out, shifted, casting="equiv")
    return out


def fftshift(x: Any, axes: Integers = None, *, out: Any = None) -> Any:
    """Move the zero frequency to the middle of `axes`, by default of all of them.

    Any dtype is taken. Next to a complex transform, `centered=True` does this at no cost.

    >>> fftshift(np.array([0, 1, 2, -2, -1]))
    array([-2, -1,  0,  1,  2])
    """
    return _shift(x, axes, False, out)


def ifftshift(x: Any, axes: Integers = None, *, out: Any = None) -> Any:
    """The inverse of `fftshift`, from which it differs along an axis of odd length."""
    return _shift(x, axes, True, out)


def _frequency(positive: Any, n: Any, step: Any, i: Any) -> Any:
    return (i if i < positive else i - n) * step


_wrapped_ramp = creator_by_index(_frequency, "positive", "n", "step", weights=(1,))


def _frequencies(name: str, n: int, d: float, xp: Any, dtype: Any, device: Any) -> Any:
    if not isinstance(n, Integral):
        raise ValueError(f"n should be an integer, got {n!r}")
    if kind_of_dtype(wanted := as_dtype(np.float64 if dtype is None else dtype)) != "f":
        raise ValueError(f"dtype must be a real floating dtype, got {wanted}")
    is_tensor = device is not None if xp is None else xp.__name__ == "ferrum_numba"
    if is_tensor and n > 0 and isinstance(d, Real):
        n = int(n)
        count, positive = (n // 2 + 1,) * 2 if name == "rfftfreq" else (n, (n + 1) // 2)
        check_countable((n,), 1)
        steps = np.int64(positive), np.int64(n), float(1.0 / (n * d))
        return _wrapped_ramp(nothing_on(device), (count,), wanted, *steps)
    check_table(name, n)
    frequencies = getattr(np.fft, name)(n, d)  # index arithmetic only
    frequencies = frequencies if dtype is None else frequencies.astype(wanted)
    if is_tensor:
        return asarray(frequencies, device=device)
    if xp is None:
        return frequencies
    if isinstance(device, Device):
        device = str(device)
    return xp.asarray(frequencies, **({} if device is None else {"device": device}))


def fftfreq(
    n: int, d: float = 1.0, *, xp: Any = None, device: Any = None, dtype: Any = None
) -> Any:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart; float64 by default.

    A NumPy array by default, an array of the namespace `xp` if given, else a Tensor on `device`.

    >>> fftfreq(4, 0.5)
    array([ 0. ,  0.5, -1. , -0.5])
    """
    return _frequencies("fftfreq", n, d, xp, dtype, device)


def rfftfreq(
    n: int, d: float = 1.0, *, xp: Any = None, device: Any = None, dtype: Any = None
) -> Any:
    """The frequency of each bin of `rfft`, with the arguments of `fftfreq`."""
    return _frequencies("rfftfreq", n, d, xp, dtype, device)


@functools.lru_cache(maxsize=1024)
def _fast_neighbours(target: int, real: bool) -> tuple[int, int]:
    if not 0 <= target <= _LONGEST:
        raise ValueError(f"target length must be positive and at most 2**62, got {target}")
    if target <= 1:
        return target, target
    step = 2 if real else 1
    near = [
        step * n for n in smooth_lengths(target // (2 * step), 2 * target // step, _FAST_PRIMES)
    ]
    return max(n for n in near if n <= target), min(n for n in near if n >= target)


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` on with no prime factor above 7; with `real`, an even one.

    >>> next_fast_len(1009), next_fast_len(43), next_fast_len(43, real=True)
    (1024, 45, 48)
    """
    return _fast_neighbours(index(target), bool(real))[1]


def prev_fast_len(target: int, real: bool = False) -> int:
    """The greatest length up to `target` that `next_fast_len` would keep."""
    return _fast_neighbours(index(target), bool(real))[0]
