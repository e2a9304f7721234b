"""Making one call here and in PyTorch, on the same values."""

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import on_host


def placed(device, x):
    """With its order of axes."""
    if not isinstance(x, np.ndarray) or device.type == "cpu":
        return x
    order = np.argsort([-stride for stride in x.strides], kind="stable")
    return fn.permute_dims(fn.asarray(x.transpose(order), device=device), (*np.argsort(order),))


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def in_torch(x):
    """Floats in double precision."""
    if not isinstance(x, np.ndarray):
        return x
    torch = pytest.importorskip("torch")
    return torch.from_numpy(x.astype(np.int64 if x.dtype.kind in "iu" else np.float64))


def pytorchs(name, *arguments, **options):
    function = getattr(pytest.importorskip("torch.nn.functional"), name)
    options = {key: in_torch(value) for key, value in options.items()}
    return function(*map(in_torch, arguments), **options).numpy()


def ours(device, name, *arguments, **options):
    options = {key: placed(device, value) for key, value in options.items()}
    return getattr(fn.dnn, name)(*[placed(device, x) for x in arguments], **options)


def assert_each_close(result, exact, floor=1.0):
    """Each element to a few roundings, of itself or of `floor`. NaN and infinity must agree."""
    result = on_host(result)
    info = ml_dtypes.finfo(result.dtype)
    eps = float(info.eps) * (1 if result.itemsize == 2 else 12)
    assert result.shape == exact.shape
    least = eps * floor + float(info.smallest_normal if floor else info.smallest_subnormal)
    np.testing.assert_allclose(result.astype(np.float64), exact, rtol=eps, atol=least)


def check(device, name, *arguments, **options):
    result = ours(device, name, *arguments, **options)
    exact = pytorchs(name, *arguments, **options)
    assert_each_close(result, exact, floor=name != "softmax")
    return result
