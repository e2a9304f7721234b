"""Making Tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core import dispatch
from ferrum_numba.core.adapters import NUMPY
from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import Operand
from ferrum_numba.core.dtypes import DType, dtype_named, is_numeric
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor.tensor import Tensor, allocate, from_host

__all__ = ["asarray", "empty"]


def _as_dtype(dtype: DTypeLike) -> DType:
    resolved = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if not is_numeric(resolved):
        raise TypeError(f"dtype must be a boolean or numeric dtype, got {resolved}")
    return resolved if resolved.isnative else resolved.newbyteorder("=")


def view_as_tensor(array: Any) -> Tensor:
    """Any array as a Tensor on the same memory, ready for work on our current stream."""
    operand = Operand.of(array)
    if isinstance(operand.array, Tensor):
        return operand.array
    layout, device = operand.interpret()
    device.order(operand.kind.stream(operand.array, device), device.stream_handle())
    writable = operand.kind is not NUMPY or operand.array.flags.writeable
    return Tensor(device.borrow(operand.pointer, operand.array), layout, device, writable=writable)


def empty(
    shape: int | Sequence[int], *, dtype: DTypeLike = np.float64, device: Device | str | None = None
) -> Tensor:
    """A Tensor whose elements are not initialised, on `device` or else the default device."""
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must not have a negative size, got {sizes}")
    layout, place = Layout.contiguous(sizes, _as_dtype(dtype)), as_device(device)
    dispatch.check_fits(layout, place)
    return allocate(layout, place)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as a Tensor, sharing its memory where that is possible.

    Without `device`, a Tensor or a GPU array stays where it is and other host data goes to the
    default device. `copy=True` always copies; `copy=False` raises ValueError if it would have to.
    `dtype` converts host data only.

    >>> asarray([1.0, 2.0], device="cpu").numpy()
    array([1., 2.])
    """
    wanted = None if dtype is None else _as_dtype(dtype)
    converted = isinstance(obj, list | tuple | int | float | complex)
    source = view_as_tensor(np.array(obj, wanted) if converted else obj)
    stays = device is None and (isinstance(obj, Tensor) or source.device.type != "cpu")
    target = source.device if stays else as_device(device)
    wanted = source.dtype if wanted is None else wanted
    unchanged = target is source.device and wanted == source.dtype
    if copy is False and (converted or not unchanged or kind_of(obj).copies(obj)):
        raise ValueError(f"copy=False, but a {wanted} Tensor on {target} needs a copy of this data")
    if unchanged:
        return dispatch.execute(dispatch.COPY, (), [source], None) if copy else source
    if wanted != source.dtype and "cpu" not in (source.device.type, target.type):
        raise TypeError(f"dtype is {wanted}, but {source.dtype} data on a GPU cannot be converted")
    return from_host(source.numpy().astype(wanted, copy=False), target)
