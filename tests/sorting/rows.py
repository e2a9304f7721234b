"""Awkward rows, and their right order."""

import numpy as np

import ferrum_numba as fn
from ferrum_numba.core.dtypes import dtype_named
from tests.comparing import on_host

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
REALS = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]


def awkward(shape, name, seed=0):
    """Any bits at all, NaNs' payloads and subnormals among them, and many ties at the extremes."""
    random, dtype = np.random.default_rng(seed), dtype_named(name)
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(bool)
    if dtype.kind == "c":
        parts = random.choice([-np.inf, -1, -0.0, 0, 1, 2, np.nan], (*shape, 2))
        return parts.astype(f"f{dtype.itemsize // 2}").view(dtype)[..., 0]
    bits = random.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    if dtype.kind in "iu":
        common = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    else:
        common = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1]).astype(dtype)
    return np.where(random.random(shape) < 0.2, random.choice(common, shape), bits)


def comparable(x):
    """NumPy does not sort bfloat16's NaNs."""
    with np.errstate(invalid="ignore"):
        return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def right_order(x, axis=-1, descending=False):
    keys = comparable(x)
    if descending:
        keys = ~keys if x.dtype.kind in "biu" else -keys
    return np.argsort(keys, axis, kind="stable")


def assert_same_bits(result, expected):
    result = on_host(result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


def check_sort(x, device, axis=-1, descending=False):
    expected = np.take_along_axis(x, right_order(x, axis, descending), axis)
    assert_same_bits(fn.sort(fn.asarray(x, device=device), axis, descending=descending), expected)


def check_argsort(x, device, axis=-1, descending=False):
    result = fn.argsort(fn.asarray(x, device=device), axis, descending=descending)
    assert_same_bits(result, right_order(x, axis, descending))


def check_top_k(x, device, k, axis=-1, largest=True):
    values, indices = fn.top_k(fn.asarray(x, device=device), k, axis, largest=largest)
    order = right_order(x, axis, largest).take(range(k), axis)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))
