"""Arrays of one value, and arrays shaped like another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Composite
from ferrum_numba.tensor.creation import empty
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import native, new_like, strided

__all__ = ["empty_like", "full_like", "identity", "ones", "ones_like", "zeros", "zeros_like"]

Place = Device | str | None
Sizes = int | Sequence[int]


def _filled(result: Strided, value: Any) -> Any:
    assign(result, value)
    return native(result)


def zeros(shape: Sizes, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A Tensor of zeros, float64 by default, on `device` or else the default device."""
    return _filled(empty(shape, dtype, device=device), 0)


def ones(shape: Sizes, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A Tensor of ones."""
    return _filled(empty(shape, dtype, device=device), 1)


def identity(n: int, dtype: DTypeLike | None = np.float64, *, device: Place = None) -> Tensor:
    """The identity matrix."""
    return xp.eye(n, dtype=dtype, device=device)


def _like(x: Any, dtype: DTypeLike | None, shape: Sizes | None, device: Place) -> Strided:
    model = strided(x)
    sizes = model.shape if shape is None else as_shape(shape)
    wanted = model.dtype if dtype is None else as_dtype(dtype)
    if device is None or as_device(device) is model.device:
        return new_like(model, sizes, wanted)
    return empty(sizes, wanted, device=device)


def _check_alike(x: Layout, value: int, dtype: DType | None) -> Composite:
    dtype = x.dtype if dtype is None else dtype
    return Composite(x.shape, dtype, lambda _, out: assign(out, value))


_ALIKE = Operation("composite", _check_alike)


def _alike(x: Any, value: int, dtype: DTypeLike | None, shape: Sizes | None, device: Place) -> Any:
    if shape is None and device is None and dispatch.interceptor.get() is None:
        return dispatch.call(_ALIKE, (value, None if dtype is None else as_dtype(dtype)), x)
    return _filled(_like(x, dtype, shape, device), value)


def empty_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """An uninitialised array of the kind, shape and dtype of `x`; a Tensor if on another device."""
    return native(_like(x, dtype, shape, device))


def zeros_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """`empty_like`, filled with zeros."""
    return _alike(x, 0, dtype, shape, device)


def ones_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """`empty_like`, filled with ones."""
    return _alike(x, 1, dtype, shape, device)


def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    device: Place = None,
) -> Any:
    """`empty_like`, filled with a number or an array that broadcasts."""
    return _filled(_like(x, dtype, shape, device), fill_value)
