"""Taking in the caller's arrays. Each is copied and then checked, so it cannot change later."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.registry import as_device
from ferrum_numba.sparse.compressed import Compressed
from ferrum_numba.sparse.operands import REAL
from ferrum_numba.sparse.patterns import Pattern, Shape
from ferrum_numba.sparse.structure import gathered, last_of, refuse_during_capture
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.indexing.arrays import outside
from ferrum_numba.tensor.tensor import Tensor
from ferrum_numba.tensor.windows import strided

_LARGEST_SIZE = 2**62  # so that a row and a column add up in 64 bits


def device_for(device: Device | str | None, *arrays: Any) -> Device:
    """As for `asarray`: Tensors and GPU arrays stay, and other data goes to the default device."""
    if device is not None:
        return as_device(device)
    places = [strided(x).device for x in arrays if hasattr(x, "shape")]
    staying = [place for place in places if place.type != "cpu"]
    staying += [x.device for x in arrays if isinstance(x, Tensor)]
    return staying[0] if staying else as_device(None)


def as_shape(shape: Any, name: str = "shape") -> Shape:
    sizes = tuple(map(operator.index, shape))
    if len(sizes) != 2 or not all(0 <= size < _LARGEST_SIZE for size in sizes):
        raise ValueError(f"{name} must be two sizes from 0 to 2**62, got {shape}")
    return sizes[0], sizes[1]


def stored_dtype(given: DType, wanted: DTypeLike | None) -> DType:
    """Integers and booleans become float64."""
    if given.kind == "c":
        raise Unsupported(f"the data has dtype {given}; sparse arrays hold float32 or float64")
    if wanted is None and given.kind in "biu":
        return REAL[1]
    dtype = given if wanted is None else as_dtype(wanted)
    if dtype not in REAL:
        raise Unsupported(f"dtype is {dtype}; sparse arrays hold float32 or float64")
    return dtype


def _own(name: str, array: Any, dtype: DType, device: Device, ndim: int) -> Tensor:
    if strided(array).ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), got shape {strided(array).shape}")
    return xp.ascontiguousarray(xp.asarray(array, dtype, device=device, copy=True))


def own_values(name: str, array: Any, dtype: DTypeLike | None, device: Device, ndim: int) -> Tensor:
    return _own(name, array, stored_dtype(strided(array).dtype, dtype), device, ndim)


def own_indices(name: str, array: Any, device: Device, ndim: int = 1) -> Tensor:
    refuse_during_capture(device, "checking a sparse array's indices")
    given = strided(array)
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, got {given.dtype}")
    narrow = np.can_cast(given.dtype, np.int32)
    return _own(name, array, np.dtype(np.int32 if narrow else np.int64), device, ndim)


def checked_size(name: str, indices: Tensor, size: int | None, lowest: int = 0) -> int:
    """The size of the axis that `indices` go along, which they must lie within or else decide."""
    if size is None:
        if not indices.size:
            raise ValueError(f"cannot infer the shape, since {name} is empty; pass shape")
        size = min(max(xp.max(indices).item() + 1, 0), _LARGEST_SIZE - 1)
    if (bad := outside(indices, lowest, size)) is not None:
        raise ValueError(f"{name} has the index {bad}, which is out of range for size {size}")
    return size


def compressed_parts(
    values: Tensor, indices: Any, indptr: Any, shape: Shape | None
) -> tuple[Pattern, Tensor]:
    """As in SciPy, entries beyond the end of the last row are dropped."""
    indices = own_indices("indices", indices, values.device)
    indptr = own_indices("indptr", indptr, values.device)
    lines = max(indptr.size - 1, 0) if shape is None else shape[0]
    if indptr.size != lines + 1:
        raise ValueError(f"indptr has {indptr.size} elements; it should have {lines + 1}")
    if indices.size != len(values):
        raise ValueError(f"indices has {indices.size} elements but data has {len(values)}")
    if indptr[:1].item() or (lines and xp.any(indptr[1:] < indptr[:-1])):
        raise ValueError("indptr must start with 0 and never decrease")
    if (entries := last_of(indptr)) > indices.size:
        raise ValueError(f"indptr ends with {entries}, but there are {indices.size} indices")
    across = checked_size("indices", indices[:entries], None if shape is None else shape[1])
    return Pattern((lines, across), indptr, indices[:entries]), values[:entries]


def compressed_dense(array: Any, dtype: DTypeLike | None, device: Device) -> Compressed:
    dense = own_values("a dense matrix", array, dtype, device, 2)
    height, width = dense.shape
    flat = dense.reshape(dense.size)
    places = xp.flatnonzero(flat)
    indptr = xp.searchsorted(places, xp.arange(height + 1, device=device) * width)
    pattern = Pattern((height, width), indptr, places % max(width, 1), canonical=True)
    return Compressed(pattern, gathered(flat, places))
