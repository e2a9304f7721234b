"""Test data, and comparing results with references."""

import math

import ml_dtypes
import numpy as np

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named


def noise(shape, dtype, seed=0):
    """Normal values; for integers, most of a byte's range."""
    dtype, random = (
        dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype),
        np.random.default_rng(seed),
    )
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-100, 100), "u": (0, 250)}[dtype.kind]
        return np.asarray(random.integers(low, high, shape)).astype(dtype)
    values = random.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * random.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def in_double(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def on(device, array):
    """A host array as users have it on a device."""
    return array if device.type == "cpu" else fn.asarray(array, device=device)


def on_host(array):
    return array.numpy() if isinstance(array, fn.Tensor) else array


def relative_error(result, exact):
    return float(np.linalg.norm((result - exact).ravel()) / np.linalg.norm(exact.ravel()))


def assert_close(result, exact, scale=0.0, terms=0):
    """Within rounding of the result's dtype, for a sum taken as a tree over the whole array.

    The bound holds for the L2 norm and, loosened for the tail of the errors, for each element, so
    that one wrong element cannot hide among many. `scale` is the least magnitude it is relative
    to, for results that cancel. A sum of so many `terms`, added one after another in at least
    single precision, strays as a random walk does. NaN never passes.
    """
    result = on_host(result)
    assert result.shape == exact.shape
    if exact.size:
        errors, magnitudes = np.abs(in_double(result) - exact), np.abs(exact)
        eps = float(ml_dtypes.finfo(result.dtype).eps)
        rounding = eps * (4 + math.log2(exact.size) / 2)
        rounding += min(eps, float(np.finfo(np.float32).eps)) * math.sqrt(terms) / 2
        typical = max(scale, np.sqrt(np.mean(magnitudes**2)))
        assert np.sqrt(np.mean(errors**2)) <= rounding * typical
        assert errors.max() <= 4 * rounding * max(scale, magnitudes.max())
