"""Checking a distribution's parameters, its size and its `out`.

A parameter comes back as a Python number, or as a Tensor on the generator's device. Checking one
that is on a GPU waits for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.explain import is_explaining
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.creation import asarray, from_python, view_as_tensor
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import writable

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_LARGEST_MEAN = 2.0**63 - 10 * 2.0**31.5  # ten deviations below the largest int64


def _where_it_lies(name: str, parameter: Any, device: Device) -> Tensor:
    array = view_as_tensor(parameter) if hasattr(parameter, "shape") else from_python(parameter)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, got {array.dtype}")
    if array.device.type != "cpu" and array.device is not device:
        raise ValueError(f"{name} is on {array.device} but the generator is on {device}")
    return array


def _holds(condition: Any) -> bool:
    if not isinstance(condition, Tensor):
        return bool(condition)
    return is_explaining() or bool(xp.all(condition))


def real(name: str, parameter: Any, device: Device) -> Any:
    if isinstance(parameter, _NUMBERS):
        return float(parameter) + 0.0  # never -0, which a cache would take for 0
    return _where_it_lies(name, parameter, device)


def check_spread(name: str, spread: Any) -> None:
    """NaN passes, as in NumPy."""
    if spread < 0 if type(spread) is float else not _holds((spread < 0) ^ True):
        raise ValueError(f"{name} must not be negative")


def check_mean_count(lam: Any) -> None:
    largest = _LARGEST_MEAN if type(lam) is float else np.float64(_LARGEST_MEAN)
    if not _holds((lam >= 0) & (lam <= largest)):
        raise ValueError(f"lam must be from 0 to {largest:.4g}, and not NaN")


def check_range(low: Any, high: Any, dtype: DType) -> None:
    largest = float(np.finfo(dtype).max)
    low, high = (x.astype(np.float64) if isinstance(x, Tensor) else x for x in (low, high))
    width = high - low
    if _holds((width >= 0) & (width <= largest) & (low >= -largest) & (high <= largest)):
        return
    if _holds((width >= 0) | (width != width) | (width == -math.inf)):
        raise OverflowError(f"low, high and their difference must be finite in {dtype}")
    raise ValueError("high must not be below low")


def whole(name: str, bound: Any, device: Device) -> Any:
    """Fractions are dropped, as in NumPy."""
    if isinstance(bound, _NUMBERS):
        return int(bound)
    array = _where_it_lies(name, bound, device)
    return array if array.dtype.kind in "iu" else array.astype(np.int64)


def check_bounds(low: Any, last: Any, dtype: DType, endpoint: bool) -> None:
    """`last` is the upper bound, which only `endpoint` includes."""
    digits = 1 if dtype.kind == "b" else 8 * dtype.itemsize - (dtype.kind == "i")
    least, most = -(dtype.kind == "i") << digits, (1 << digits) - 1
    if not _holds(low >= least):
        raise ValueError(f"low is out of bounds for {dtype}")
    if not _holds(last <= most + (not endpoint)):
        raise ValueError(f"high is out of bounds for {dtype}")
    if not _holds(low <= last if endpoint else low < last):
        raise ValueError("there is no integer from low to high")


def moved(device: Device, *given: Any) -> list[Any]:
    return [asarray(each, device=device) if isinstance(each, Tensor) else each for each in given]


def shape_for(size: Any, given: Sequence[Any]) -> Shape:
    shapes = [each.shape for each in given if isinstance(each, Tensor)]
    if size is None:
        return np.broadcast_shapes(*shapes)
    shape = as_shape(size, "size")
    if shapes and np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"the parameters have shapes {shapes}, which do not broadcast to {shape}")
    return shape


def checked_out(out: Any, size: Any, dtype: DType, device: Device) -> Strided:
    target = writable(out, "out")
    if target.dtype != dtype:
        raise TypeError(f"out has dtype {target.dtype}; the result has dtype {dtype}")
    if target.device is not device:
        raise ValueError(f"out is on {target.device} but the generator is on {device}")
    if size is not None and as_shape(size, "size") != target.shape:
        raise ValueError(f"out has shape {target.shape}, but size is {size}")
    return target
