"""`power_to_db`."""

from __future__ import annotations

import math
import warnings
from numbers import Number
from typing import Any

import numpy as np

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import with_weak
from ferrum_numba.core.scalars import Scalar
from ferrum_numba.fft.problem import working_precision
from ferrum_numba.signal.spectral.calls import described
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.composite import Composite, Placeholder, composite
from ferrum_numba.tensor.designs import resident
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce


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


def clip_below_peak(levels: Placeholder, depth: Any, out: Placeholder) -> Placeholder:
    """Raise what is more than `depth` below the largest of all."""
    top = reduce("max", levels, out=levels.temporary((), levels.dtype))
    return _within(levels, top, depth, out=out)


def _check(S: Layout, floor: Layout, reference: Layout, depth: Layout, clips: bool) -> Composite:
    def steps(S: Placeholder, floor: Any, ref: Any, depth: Any, out: Placeholder) -> None:
        (_above_level if isinstance(reference, Scalar) else _above_power)(S, floor, ref, out=out)
        if clips:
            clip_below_peak(out, depth, out)

    return Composite(S.shape, with_weak(S.dtype, "f"), steps)


_DECIBELS = composite(_check, ("S", "amin", "ref", "top_db"), in_place=False)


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
    if top_db is not None and not array.size:
        raise ValueError(f"S has shape {array.shape}, and so no largest value; pass top_db=None")
    reference = ref(S) if callable(ref) else abs(np.asarray(ref) if type(ref) is list else ref)
    is_number = isinstance(reference, Number)
    reference = _level(reference, amin) if is_number else resident(reference, S)
    numbers = float(amin), reference, float(top_db or 0)
    result = call(_DECIBELS, (top_db is not None,), S, None, *numbers)
    return result[()] if type(result) is np.ndarray and not result.ndim else result
