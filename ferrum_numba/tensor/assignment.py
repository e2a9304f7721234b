"""Writing values of any kind, dtype and place into a view."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import numpy_view
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.shapes import broadcast_strides
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.tensor import from_host
from ferrum_numba.tensor.windows import new_like, strided

_NUMBERS = int, float, complex, np.generic


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def number_in(dtype: DType, value: Any) -> Any:
    """A number as assignment converts it."""
    number = np.array(value, dtype)[()]
    return float(number) if dtype.kind == "V" else number  # bfloat16


def beside(x: Strided, array: Any) -> Strided:
    """`array`, uploaded if it is on the host and `x` is not."""
    found = strided(array)
    if found.device is x.device:
        return found
    if found.device.type != "cpu":
        raise ValueError(
            f"an index or a value is on {found.device} but the array is on {x.device}; "
            "move one with fn.asarray(array, device=...)"
        )
    return from_host(numpy_view(found._pointer, found._layout), x.device)


def _spread(values: Strided, shape: Shape) -> Strided:
    """As in NumPy, values may have extra leading axes of size one."""
    if values.shape == shape:
        return values
    extra = max(0, values.ndim - len(shape))
    start = extra if values.shape[:extra] == (1,) * extra else 0
    return values._view(
        shape, broadcast_strides(values.shape[start:], values.strides[start:], shape)
    )


def _as_array(values: Any, target: Strided) -> Strided:
    """Lists convert straight to the target's dtype, so that large integers stay exact."""
    is_list = isinstance(values, list | tuple)
    return beside(
        target, xp.asarray(values, dtype=target.dtype, device=target.device) if is_list else values
    )


def _are_one_view(a: Strided, b: Strided) -> bool:
    """A composite's pointers are offsets, which mean the same only within one storage."""
    return a._storage is b._storage and (a._pointer, a.strides) == (b._pointer, b.strides)


def assign(target: Strided, values: Any) -> None:
    """`target[...] = values`, which are broadcast and cast as in NumPy and may overlap it."""
    if is_number(values):
        xp.copyto(target, number_in(target.dtype, values))
        return
    source = _spread(_as_array(values, target), target.shape)
    if source.dtype != target.dtype:
        xp.copyto(target, source, casting="unsafe")
    elif not _are_one_view(source, target):  # as they are after `x[k] += y`
        dispatch.call(dispatch.COPY, (), source, target)


def fitted(values: Any, like: Strided, shape: Shape, alignment: int = 1) -> Strided:
    """`values` in the dtype and on the device of `like`, broadcast to `shape`."""
    source = None if is_number(values) else _as_array(values, like)
    if source is None or source.dtype != like.dtype or not source._is_aligned(alignment):
        converted = new_like(like, () if source is None else source.shape, like.dtype)
        assign(converted, values if source is None else source)
        source = converted
    return _spread(source, shape)
