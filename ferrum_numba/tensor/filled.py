"""Arrays of one value, and arrays shaped like another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.device import Device, Storage
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, is_number, number_in
from ferrum_numba.tensor.composite import Composite, composite
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import native, new_like, strided

__all__ = ["empty_like", "full_like", "identity", "ones", "ones_like", "zeros", "zeros_like"]

Place = Device | str | None
Sizes = int | Sequence[int]


def creator(fill: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """`create(like, shape, dtype, *numbers)`: a new array that `fill(out, *numbers)` has written.

    One call takes half the time of allocating and then filling.
    """

    def check(*arguments: Any) -> Composite:
        shape, dtype = arguments[-2:]
        return Composite(shape, dtype, lambda _, *operands: fill(operands[-1], *operands[:-1]))

    operation = composite(check, ("like", *names), in_place=False)

    def create(like: Strided, shape: Shape, dtype: DType, *numbers: Any) -> Any:
        if dispatch.interceptor.get() is None:  # `offload` would upload `like`
            return dispatch.call(operation, (shape, dtype), like, None, *numbers)
        result = new_like(like, shape, dtype)
        fill(result, *numbers)
        return native(result)

    return create


filled_like = creator(lambda out, number: xp.copyto(out, number, "unsafe"), "fill_value")


@functools.cache
def _nothing_on(device: Device) -> Tensor:
    return Tensor(Storage(0), Layout.contiguous((0,), np.dtype(bool)), device)


def nothing_on(device: Place) -> Tensor:
    """An empty Tensor, for new ones to be `like`."""
    return _nothing_on(as_device(device))


@functools.cache
def _zero_and_one(dtype: DType) -> tuple[Any, Any]:
    return number_in(dtype, 0), number_in(dtype, 1)


def zeros(shape: Sizes, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A Tensor of zeros, float64 by default, on `device` or else the default device."""
    wanted = as_dtype(float if dtype is None else dtype)
    return filled_like(nothing_on(device), as_shape(shape), wanted, _zero_and_one(wanted)[0])


def ones(shape: Sizes, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A Tensor of ones."""
    wanted = as_dtype(float if dtype is None else dtype)
    return filled_like(nothing_on(device), as_shape(shape), wanted, _zero_and_one(wanted)[1])


def identity(n: int, dtype: DTypeLike | None = np.float64, *, device: Place = None) -> Tensor:
    """The identity matrix."""
    return xp.eye(n, dtype=dtype, device=device)


def _like(
    x: Any, dtype: DTypeLike | None, shape: Sizes | None, device: Place
) -> tuple[Strided, Shape, DType]:
    """An array of the result's kind and device, and the result's shape and dtype."""
    model = strided(x)
    sizes = model.shape if shape is None else as_shape(shape)
    wanted = model.dtype if dtype is None else as_dtype(dtype)
    place = model.device if device is None else as_device(device)
    return model if place is model.device else _nothing_on(place), sizes, wanted


def empty_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """An uninitialised array of the kind, shape and dtype of `x`; a Tensor if on another device."""
    return native(new_like(*_like(x, dtype, shape, device)))


def zeros_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """`empty_like`, filled with zeros."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Sizes | None = None, device: Place = None
) -> Any:
    """`empty_like`, filled with ones."""
    return full_like(x, 1, dtype, shape=shape, device=device)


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
    model, sizes, wanted = _like(x, dtype, shape, device)
    if is_number(fill_value):
        return filled_like(model, sizes, wanted, number_in(wanted, fill_value))
    result = new_like(model, sizes, wanted)
    assign(result, fill_value)
    return native(result)
