"""`power_to_db`."""

from __future__ import annotations

import math
import warnings
from numbers import Number
from typing import Any

import numpy as np

from ferrum_numba.core.promotion import with_weak
from ferrum_numba.fft.problem import working_precision
from ferrum_numba.signal.spectral.calls import described
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.designs import resident
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import native, new_like, strided


def _level(power: Any, floor: Any) -> Any:
    return 10 * math.log10(floor if power < floor else power)


@fuse
def _above_level(power: Any, floor: Any, level: Any) -> Any:
    return _level(power, floor) - level


@fuse
def _above_power(power: Any, floor: Any, reference: Any) -> Any:
    return _level(power, floor) - _level(reference, floor)


@fuse
def _within(level: Any, top: Any, depth: Any) -> Any:
    return np.maximum(level, top - depth)


def clip_below_peak(levels: Strided, top_db: float) -> None:
    """Raise, in place, what is more than `top_db` below the largest of all."""
    top = new_like(levels, (), levels.dtype)
    _within(levels, reduce("max", levels, out=top), float(top_db), out=levels)


def power_to_db(S: Any, *, ref: Any = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Any:
    """`10 * log10(max(S, amin) / max(ref, amin))`, at most `top_db` below the largest result.

    `ref` is a number, an array, or a function of `S` such as `fn.max`.

    >>> power_to_db(np.array([100.0, 1.0, 0.0]))
    array([ 20.,   0., -60.])
    """
    S, array = described(S)
    working_precision(array.dtype, "S")
    if amin <= 0:
        raise ValueError(f"amin must be strictly positive, got {amin}")
    if top_db is not None and top_db < 0:
        raise ValueError(f"top_db must be non-negative, got {top_db}")
    if array.dtype.kind == "c":
        message = "power_to_db was called on complex input so phase information will be discarded"
        warnings.warn(message, stacklevel=2)
        S = xp.abs(S)
    data = strided(S)
    reference = ref(S) if callable(ref) else abs(np.asarray(ref) if type(ref) is list else ref)
    levels = new_like(data, data.shape, with_weak(data.dtype, "f"))
    if isinstance(reference, Number):
        _above_level(data, float(amin), _level(reference, amin), out=levels)
    else:
        _above_power(data, float(amin), resident(reference, S), out=levels)
    if top_db is not None:
        clip_below_peak(levels, top_db)
    result = native(levels)
    return result[()] if type(result) is np.ndarray and not result.ndim else result
