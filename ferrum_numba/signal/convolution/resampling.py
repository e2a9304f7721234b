"""Resampling a periodic signal by cropping or padding its spectrum, following `scipy.signal`."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba import fft
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.signal.steps import aligned_rows
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.designs import resident
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.views import narrow
from ferrum_numba.tensor.windows import strided


class _NoSamples(ValueError, ZeroDivisionError):
    """A bad value for which SciPy raises ZeroDivisionError."""


@dataclass(frozen=True)
class _Resampling:
    shape: Shape
    dtype: DType
    batch_axes: tuple[int, ...]
    axis: int
    domain: str


def _check(x: Layout, window: Layout | None, num: int, axis: int, domain: str) -> _Resampling:
    if domain not in ("time", "freq"):
        raise ValueError(f"Parameter {domain=} not in ('time', 'freq')")
    axis = _axis(x.ndim, axis)
    if min(num, x.shape[axis]) < 1:
        raise (ValueError if num else _NoSamples)(
            f"invalid number of data points: num is {num} and x has {x.shape[axis]}; "
            "both must be at least 1"
        )
    dtype = working_precision(x.dtype)
    if domain == "freq" or x.dtype.kind == "c":
        dtype = complex_dtype(dtype)
    if window is not None:
        if window.shape != (x.shape[axis],):
            raise ValueError(
                f"window.shape={window.shape} != ({x.shape[axis]},), i.e., window length is not "
                "equal to number of frequency bins"
            )
        working_precision(window.dtype, "window")
        dtype = promote_types(dtype, window.dtype) if dtype.kind == "c" else dtype
    others = tuple(a for a in range(x.ndim) if a != axis)
    return _Resampling(replaced(x.shape, axis, num), dtype, others, axis, domain)


def _axis(ndim: int, axis: int) -> int:
    """SciPy ignores the axis of a vector."""
    return 0 if ndim == 1 else normalize_axis_index(axis, ndim)


def _along(vector: Placeholder, axis: int, ndim: int) -> Placeholder:
    return vector._view(replaced((1,) * ndim, axis, vector.size), vector.strides * ndim)


def _real(x: Placeholder, window: Placeholder | None, out: Placeholder, axis: int) -> None:
    n, num = x.shape[axis], out.shape[axis]
    kept = min(n, num) // 2 + 1
    spectrum = aligned_rows(x, replaced(x.shape, axis, n // 2 + 1), complex_dtype(out.dtype))
    spectrum = narrow(fft.rfft(x, axis=axis, norm="forward", out=spectrum), axis, 0, kept)
    if window is not None:  # a real result has the mean of the gains at f and -f
        gains = x.temporary((kept,), spectrum.dtype if window.dtype.kind == "c" else out.dtype)
        assign(gains, narrow(window, 0, 0, kept))
        paired = narrow(gains, 0, 1, kept - 1)
        xp.add(paired, narrow(xp.flip(window), 0, 0, kept - 1), out=paired)
        xp.multiply(paired, 0.5, out=paired)
        xp.multiply(spectrum, _along(gains, axis, x.ndim), out=spectrum)
    if min(n, num) % 2 == 0 and n != num:  # the last bin is one of a pair on one side only
        last = narrow(spectrum, axis, kept - 1, 1)
        xp.multiply(last, 2.0 if num < n else 0.5, out=last)
    fft.irfft(spectrum, num, axis, norm="forward", out=out)


def _complex(
    x: Placeholder, window: Placeholder | None, out: Placeholder, axis: int, domain: str
) -> None:
    n, num = x.shape[axis], out.shape[axis]
    least = min(n, num)
    rising, falling = least // 2 + 1, (least - 1) // 2

    def bins(y: Placeholder, first: int, count: int = 1) -> Placeholder:
        return narrow(y, axis, first, count)

    spectrum = x.temporary(
        x.shape, out.dtype if domain == "freq" else complex_dtype(working_precision(x.dtype))
    )
    if domain == "time":
        fft.fft(x, axis=axis, norm="forward", out=spectrum)
    else:
        xp.multiply(x, np.finfo(out.dtype).dtype.type(1 / n), out=spectrum)
    if window is not None:
        weighted = spectrum if spectrum.dtype == out.dtype else x.temporary(x.shape, out.dtype)
        spectrum = xp.multiply(spectrum, _along(window, axis, x.ndim), out=weighted)
    assign(bins(out, 0, rising), bins(spectrum, 0, rising))
    assign(bins(out, rising, num - least), 0)
    assign(bins(out, num - falling, falling), bins(spectrum, n - falling, falling))
    if least % 2 == 0 and num < n:  # two bins become the one that has no pair
        xp.add(bins(spectrum, num // 2), bins(spectrum, n - num // 2), out=bins(out, num // 2))
    elif least % 2 == 0 and n < num:
        for place in n // 2, num - n // 2:
            xp.multiply(bins(spectrum, n // 2), 0.5, out=bins(out, place))
    fft.ifft(out, axis=axis, norm="forward", out=out)


def _plan(task: Task[_Resampling]) -> Plan:
    problem = task.problem

    def steps(x: Placeholder, *others: Placeholder) -> None:
        window, out = others[0] if others[1:] else None, others[-1]
        if out.dtype.kind == "c":
            _complex(x, window, out, problem.axis, problem.domain)
        else:
            _real(x, window, out, problem.axis)

    return plan_steps(task, steps)


_PLAIN = Operation("resample", lambda x, *options: _check(x, None, *options))
_WINDOWED = Operation("resample", _check, ("x", "window"), design_inputs=("window",))
registry.implement(_PLAIN, cpu=_plan, cuda=_plan)


@functools.lru_cache(maxsize=8)
def _named_window(window: Any, n: int) -> np.ndarray[Any, Any]:
    from scipy.signal import get_window

    check_table("the window", n)
    return np.fft.fftshift(get_window(window, n))


def _gains(window: Any, x: Any, axis: int) -> Any:
    if hasattr(window, "shape") and window.shape != ():
        return window
    shape = strided(x).shape
    n = shape[_axis(len(shape), axis)]
    if callable(window):
        return window(fft.fftfreq(n))
    is_hashable = all(np.isscalar(part) for part in (window if type(window) is tuple else [window]))
    return (_named_window if is_hashable else _named_window.__wrapped__)(window, n)


def _times(t: Any, spacing: float, num: int) -> Any:
    times = strided(t)
    if times.ndim == 0 or times.shape[0] < 2:
        raise IndexError(f"t has shape {times.shape}; it needs at least the first two times")
    first, second = (narrow(times, 0, i, 1) for i in range(2))
    step = xp.multiply(xp.subtract(second, first), spacing)
    return xp.add(first, xp.multiply(step, resident(np.arange(num), step)))


def resample(
    x: Any, num: int, t: Any = None, axis: int = 0, window: Any = None, domain: str = "time",
    *, out: Any = None,
) -> Any:  # fmt: skip
    """`num` samples of the band-limited periodic signal of which `x` has one period along `axis`.

    `window` weights the spectrum: an array of gains in `fftfreq`'s order, a function of those
    frequencies, or what SciPy's `get_window` takes. With `domain="freq"`, `x` is a spectrum.
    Given the times `t` of the samples, the result is a pair with the new times.

    >>> resample(np.array([1.0, -1.0]), 4).round(6) + 0
    array([ 1.,  0., -1.,  0.])
    """
    options = index(num), index(axis), domain
    if window is None:
        y = call(_PLAIN, options, x, out)
    else:
        y = call(_WINDOWED, options, x, out, _gains(window, x, axis))
    if t is None:
        return y
    shape = strided(x).shape
    return y, _times(t, shape[_axis(len(shape), axis)] / num, num)
