"""Making Tensors from data, and taking data back to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrum_numba.core.device import Device
from ferrum_numba.core.dispatch import check_fits
from ferrum_numba.core.dtypes import DType, as_dtype
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.registry import as_device
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.tensor import Tensor, from_host
from ferrum_numba.tensor.windows import as_tensor, in_numpy, new_tensor, strided

__all__ = ["array", "asarray", "asnumpy", "empty", "from_dlpack", "ndarray"]

ndarray = Tensor

_MOST_AXES = 64  # as in NumPy


def view_as_tensor(array: Any) -> Tensor:
    """Any array as a Tensor on the same memory, ready for work on our current stream."""
    return as_tensor(strided(array))


def empty(
    shape: int | Sequence[int],
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """A Tensor whose elements are not initialised, on `device` or else the default device."""
    sizes, wanted = as_shape(shape), as_dtype(np.float64 if dtype is None else dtype)
    return new_tensor(sizes, wanted, as_device(device))


def _is_on_a_gpu(item: Any) -> bool:
    return hasattr(item, "shape") and strided(item).device.type != "cpu"


def from_python(obj: Any, dtype: DType | None = None) -> Tensor:
    """Numbers in nested lists, on the CPU unless GPU arrays are among them."""
    try:
        return view_as_tensor(np.array(obj, dtype))
    except TypeError:  # among other things, what a GPU array says when NumPy asks for its values
        nested = isinstance(obj, list | tuple)
        if not nested or not any(isinstance(i, list | tuple) or _is_on_a_gpu(i) for i in obj):
            raise
    parts = [from_python(i, dtype) if isinstance(i, list | tuple) else i for i in obj]
    device = strided(next(filter(_is_on_a_gpu, parts), parts[0])).device
    return xp.stack([asarray(part, dtype, device=device) for part in parts])


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as a Tensor, sharing its memory where that is possible.

    Without `device`, a Tensor or a GPU array stays where it is and other host data goes to the
    default device. `copy=True` always copies; `copy=False` raises ValueError if it would have to.

    >>> asarray([1.0, 2.0], device="cpu").numpy()
    array([1., 2.])
    """
    wanted = None if dtype is None else as_dtype(dtype)
    converted = isinstance(obj, list | tuple | int | float | complex)
    source = from_python(obj, wanted) if converted else view_as_tensor(obj)
    stays = device is None and (isinstance(obj, Tensor) or source.device.type != "cpu")
    target = source.device if stays else as_device(device)
    wanted = source.dtype if wanted is None else wanted
    unchanged = target is source.device and wanted == source.dtype
    if copy is False and (converted or not unchanged or kind_of(obj).copies(obj)):
        raise ValueError(f"copy=False, but a {wanted} Tensor on {target} needs a copy of this data")
    if unchanged:
        return source.copy() if copy and not converted else source
    if target is source.device and target.type != "cpu":
        return source.astype(wanted)
    check_fits(Layout.contiguous(source.shape, wanted), target)
    return from_host(source.numpy().astype(wanted, copy=False), target)


def array(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    ndmin: int = 0,
    device: Device | str | None = None,
) -> Tensor:
    """`asarray`, which copies by default and gives at least `ndmin` axes."""
    if ndmin > _MOST_AXES:
        raise ValueError(f"ndmin must be at most {_MOST_AXES}, got {ndmin}")
    result = asarray(obj, dtype, device=device, copy=copy)
    return result if result.ndim >= ndmin else result[(None,) * (ndmin - result.ndim)]


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Tensor:
    """Another library's array as a Tensor on the same memory, unless `device` or `copy` forbid."""
    if not hasattr(x, "__dlpack__") and not hasattr(x, "__cuda_array_interface__"):
        raise AttributeError(f"x is a {type(x).__name__}, which has no __dlpack__; use asarray")
    return asarray(x, device=strided(x).device if device is None else device, copy=copy)


def asnumpy(x: Any, /) -> np.ndarray[Any, Any]:
    """Any array in NumPy: a view of host data, or a copy of GPU data, which waits for its work."""
    return x if type(x) is np.ndarray else in_numpy(x)
