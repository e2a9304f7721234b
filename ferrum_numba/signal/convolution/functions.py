"""Convolution and correlation, following `scipy.signal`."""

from __future__ import annotations

import functools
import time
from collections.abc import Hashable
from operator import index
from typing import Any

import numpy as np

from ferrum_numba.core import dispatch, registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.kinds import Kind, kind_of
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.room import check_table
from ferrum_numba.fft.arguments import Integers, integers
from ferrum_numba.signal.convolution import methods
from ferrum_numba.signal.convolution.integers import magnitude_bits
from ferrum_numba.signal.convolution.problem import (
    INPUTS,
    check_by_fft,
    check_by_method,
    check_planes,
)
from ferrum_numba.tensor.windows import strided

_BY_FFT, _BY_METHOD, _PLANES = (
    Operation("convolve", check, INPUTS, design_inputs=("in2",))
    for check in (check_by_fft, check_by_method, check_planes)
)
registry.implement(_BY_FFT, cpu=methods.plan, cuda=methods.plan)

_LEAST_TAPS, _LEAST_PRODUCTS = 32, 1 << 18  # below these, measuring integers cannot pay
_TIMED_CALLS = 3


def _bits(in1: Any, in2: Any, method: str) -> tuple[int, ...]:
    """Integers that can be looked at without waiting for a GPU may need fewer limbs."""
    for x in in1, in2:
        if type(x) is not np.ndarray or x.dtype.kind not in "iu" or x.size < _LEAST_TAPS:
            return ()
    if method == "direct" or in1.size * in2.size < _LEAST_PRODUCTS or dispatch.interceptor.get():
        return ()
    return magnitude_bits(in1), magnitude_bits(in2)


def convolve(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, out: Any = None
) -> Any:
    """The convolution of two arrays over all their axes, in their common dtype.

    `mode` keeps the "full" result, its middle with the "same" shape as `in1`, or the "valid" part
    that needs no padding. `method` is "direct", "fft" or "auto". Integers are exact by any of
    them, and wrap around. `in2` may be a host array when `in1` is on a GPU.

    >>> convolve(np.array([1, 2, 3]), np.array([1, -1]))
    array([ 1,  1,  1, -3])
    """
    return call(_BY_METHOD, (mode, method, False, _bits(in1, in2, method)), in1, out, in2)


def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, out: Any = None
) -> Any:
    """`convolve` with `in2` reversed and conjugated. `correlation_lags` gives each result's lag.

    >>> correlate(np.array([1, 2, 3]), np.array([1, -1]), "valid")
    array([-1, -1])
    """
    return call(_BY_METHOD, (mode, method, True, _bits(in1, in2, method)), in1, out, in2)


def fftconvolve(
    in1: Any, in2: Any, mode: str = "full", axes: Integers = None, *, out: Any = None
) -> Any:
    """The convolution over `axes`, by FFTs. The other axes broadcast, and integers give float64.

    Long lines are cut into overlapping blocks wherever that is quicker.

    >>> fftconvolve(np.ones((2, 3)), np.ones((1, 2)), axes=1).round(6)
    array([[1., 2., 2., 1.],
           [1., 2., 2., 1.]])
    """
    return call(_BY_FFT, (mode, integers(axes, "axes")), in1, out, in2)


def oaconvolve(
    in1: Any, in2: Any, mode: str = "full", axes: Integers = None, *, out: Any = None
) -> Any:
    """The same as `fftconvolve`, which already works in blocks when one input is much longer."""
    return fftconvolve(in1, in2, mode, axes, out=out)


def _fill(fillvalue: Any) -> complex:
    if type(fillvalue) in (int, float, complex):
        return fillvalue
    values = np.asarray(fillvalue)
    if values.size != 1 or values.dtype.kind not in "biufc":
        raise ValueError(
            f"`fillvalue` must be scalar or an array with one element, got {fillvalue!r}"
        )
    return values.item()


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0,
    *, out: Any = None,
) -> Any:  # fmt: skip
    """The direct convolution of two matrices.

    Beyond its edges, `in1` is `fillvalue` ("fill"), repeats ("wrap") or is mirrored ("symm").

    >>> convolve2d(np.array([[1, 2, 3]]), np.array([[1, 1]]), boundary="wrap")
    array([[4, 3, 5, 4]])
    """
    return call(_PLANES, (mode, boundary, _fill(fillvalue), False), in1, out, in2)


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0,
    *, out: Any = None,
) -> Any:  # fmt: skip
    """The direct cross-correlation of two matrices, with the arguments of `convolve2d`."""
    return call(_PLANES, (mode, boundary, _fill(fillvalue), True), in1, out, in2)


def _seconds(in1: Any, in2: Any, mode: str, method: str) -> float:
    """The least of a few calls, so that compiling does not count."""
    times = []
    for _ in range(_TIMED_CALLS):
        began = time.perf_counter()
        strided(convolve(in1, in2, mode, method)).device.sync()
        times.append(time.perf_counter() - began)
    return min(times)


@functools.lru_cache(maxsize=64)
def _method_for(
    kind1: Kind, kind2: Kind, key1: Hashable, key2: Hashable, mode: str, bits: tuple[int, ...]
) -> str:
    (in1, device), (in2, _) = kind1.interpret(key1), kind2.interpret(key2)
    if not (in1.size and in2.size):
        return "direct"
    problem = check_by_method(in1, in2, mode, "auto", False, bits)
    return methods.quicker_method(problem, in1, in2, device)


def choose_conv_method(in1: Any, in2: Any, mode: str = "full", measure: bool = False) -> Any:
    """The method, "direct" or "fft", that `convolve` would take for these arrays on their device.

    With `measure`, both are timed, and the result is the quicker one and a dict of their seconds.

    >>> choose_conv_method(np.ones(10_000), np.ones(3)), choose_conv_method(*np.ones((2, 10_000)))
    ('direct', 'fft')
    """
    if measure:
        times = {method: _seconds(in1, in2, mode, method) for method in ("fft", "direct")}
        return min(times, key=times.__getitem__), times
    first, second = kind_of(in1), kind_of(in2)
    keys = first.describe(in1)[2], second.describe(in2)[2]
    return _method_for(first, second, *keys, mode, _bits(in1, in2, "auto"))


def correlation_lags(in1_len: int, in2_len: int, mode: str = "full") -> np.ndarray[Any, Any]:
    """The lag of each element of `correlate`'s result for vectors of these lengths, in NumPy.

    >>> correlation_lags(3, 2)
    array([-1,  0,  1,  2])
    """
    n, k = index(in1_len), index(in2_len)
    check_table("the list of lags", {"full": n + k - 1, "same": n}.get(mode, abs(n - k) + 1))
    if mode == "full":
        return np.arange(1 - k, n)
    if mode == "same":
        return np.arange(n) + ((n + k - 1) // 2 - n // 2 + 1 - k)
    if mode == "valid":
        return np.arange(min(0, n - k), max(0, n - k) + 1)
    raise ValueError(f"Mode {mode} is invalid; use 'full', 'same' or 'valid'")
