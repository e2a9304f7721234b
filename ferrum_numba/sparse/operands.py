"""The dense arrays that meet a sparse one: their dtype, their device and their kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.layout import numpy_view
from ferrum_numba.core.promotion import promote_types
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor import staging
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import as_tensor, native, new_like

REAL = np.dtype(np.float32), np.dtype(np.float64)


def mismatch(left: tuple[int, ...], right: tuple[int, ...]) -> ValueError:
    return ValueError(f"dimension mismatch: a matrix of shape {left} cannot multiply shape {right}")


def result_dtype(own: DType, name: str, other: DType) -> DType:
    dtype = own if own == other else promote_types(own, other)
    if dtype not in REAL:
        raise Unsupported(f"{name} has dtype {other}; sparse arrays work in float32 and float64")
    return dtype


def running_on(device: Device, name: str, x: Strided) -> Device:
    """Where a sparse array on `device` meets `x`: their device, or the one that is offloaded to."""
    offloaded_to = getattr(dispatch.planning.get(), "device", None)
    if offloaded_to and x.device.type == "cpu" and device in (x.device, offloaded_to):
        return offloaded_to
    if x.device is not device:
        raise ValueError(
            f"{name} is on {x.device} but the sparse array is on {device}; "
            "move one with fn.asarray(array, device=...) or its to_device method"
        )
    return device


def is_plain(x: Strided, dtype: DType) -> bool:
    dense = x.strides == (dtype.itemsize,) or x._layout.is_contiguous
    return dense and x.dtype == dtype and not x._pointer % dtype.itemsize


def plain(x: Strided, dtype: DType, device: Device) -> Strided:
    """Contiguous and aligned, as the kernels want it. It is copied only if it must be."""
    if x.device is not device:
        return xp.asarray(as_tensor(x), dtype, device=device)
    if is_plain(x, dtype):
        return x
    copy = new_like(x, x.shape, dtype)
    assign(copy, x)
    return copy


def of_kind(like: Strided, result: Tensor) -> Any:
    """A copy of a contiguous result, of the kind of `like` and on its device."""
    copy = new_like(like, result.shape, result.dtype)
    if copy.device is result.device:
        dispatch.call(dispatch.COPY, (), result, copy)
    else:
        staging.download(result._pointer, numpy_view(copy._pointer, copy._layout), result.device)
    return native(copy)


def through(compute: Callable[[Any], Any], x: Strided, dtype: DType, device: Device) -> Any:
    """`compute` of `x` made plain on `device`, as an array of the kind of `x`."""
    result = compute(plain(x, dtype, device))
    return result if x.device is device else of_kind(x, result)
