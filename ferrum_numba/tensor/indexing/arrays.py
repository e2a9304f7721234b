"""Indexing by integer arrays: checking the indices, and laying them out for `moves`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.kinds import kind_of
from ferrum_numba.core.layout import numpy_view
from ferrum_numba.core.promotion import kind_of_dtype, real_dtype
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside, fitted
from ferrum_numba.tensor.creation import from_python
from ferrum_numba.tensor.indexing.basic import out_of_bounds
from ferrum_numba.tensor.indexing.moves import operation
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.windows import as_tensor, copied, new_like, strided


def index_array(index: Any) -> Strided:
    """Integers or booleans, aligned."""
    is_list, array = isinstance(index, list | tuple | range), None
    with contextlib.suppress(TypeError):
        array = from_python(index) if is_list else strided(index)
    if is_list and array is not None and not array.size:
        array = from_python(index, np.dtype(np.int64))
    if array is None or array.dtype.kind not in "biu":
        found = repr(index) if array is None or not array.ndim else f"an array of {array.dtype}"
        raise IndexError(
            "an index must be an integer, a slice, ..., None, or an array of integers or booleans; "
            f"got {found}"
        )
    return array if array._is_aligned(array.itemsize) else copied(array)


def _is_only_recorded(index: Strided) -> bool:
    """Whether work on it is being explained or captured, so that it has no values yet."""
    if dispatch.interceptor.get() not in (None, dispatch.execute):
        return True
    device: Any = index.device
    stream = kind_of(index).stream(index, device) if device.type == "cuda" else 0
    return bool(stream) and device.do(device.driver.is_capturing, stream)


def _extreme(name: str, index: Strided) -> int:
    if index.device.type == "cpu":
        return int(getattr(numpy_view(index._pointer, index._layout), name)())
    return as_tensor(strided(getattr(xp, name)(index))).item()


def outside(index: Strided, low: int, high: int) -> int | None:
    """An element that is not in range(low, high), if any; `low` is at most 0. Waits for a GPU."""
    if not index.size or _is_only_recorded(index):
        return None
    distinct = (n if stride else 1 for n, stride in zip(index.shape, index.strides, strict=True))
    index = index._view(tuple(distinct), index.strides)
    # One pass settles it unless some are negative, which makes them huge here.
    unsigned = index._view(index.shape, index.strides, 0, np.dtype(f"u{index.itemsize}"))
    if _extreme("max", unsigned) < min(high, 1 << 8 * index.itemsize - 1):
        return None
    ends = (_extreme(name, index) for name in ("max", "min"))
    return next((end for end in ends if not low <= end < high), None)


def check_bounds(index: Strided, axis: int, size: int) -> None:
    """A graph cannot wait to check, so there the kernel stops at a bad index instead."""
    if (bad := outside(index, -size, size)) is not None:
        raise out_of_bounds(bad, axis, size)


class Picked(NamedTuple):
    """Elements of an array, as the operations in `moves` take them."""

    indexed: Strided
    indices: list[Strided]
    shape: Shape
    unique: bool = False

    @staticmethod
    def along(
        x: Strided, axes: Sequence[int], indices: Sequence[Strided], at: int, unique: bool = False
    ) -> Picked:
        """`indices` pick along `axes`; their common shape goes before the other axes' `at`-th."""
        shapes = [index.shape for index in indices]
        try:
            common = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        sizes, steps = [x.shape[a] for a in kept], [x.strides[a] for a in kept]
        rank, after = len(common), len(kept) - at
        indexed = x._view(
            (*sizes[:at], *(1,) * rank, *sizes[at:], *(x.shape[a] for a in axes)),
            (*steps[:at], *(0,) * rank, *steps[at:], *(x.strides[a] for a in axes)),
        )
        placed = [
            index._view((*index.shape, *(1,) * after), (*index.strides, *(0,) * after))
            for index in (beside(x, index) for index in indices)
        ]
        return Picked(indexed, placed, (*sizes[:at], *common, *sizes[at:]), unique)

    def read(self, out: Any = None) -> Any:
        gather = operation("gather", len(self.indices))
        return dispatch.call(gather, (), self.indexed, out, *self.indices)

    def _update(self, action: Any, target: Strided, values: Strided) -> None:
        if values.size:
            scatter = operation(action, len(self.indices))
            dispatch.call(scatter, (target.shape, self.unique), values, target, *self.indices)

    def write(self, values: Any) -> None:
        self._update("scatter", self.indexed, fitted(values, self.indexed, self.shape))

    def add(self, values: Any) -> None:
        target = sums = self.indexed
        wanted = xp.result_type(target.dtype, values if np.isscalar(values) else strided(values))
        if kind_of_dtype(wanted) != kind_of_dtype(target.dtype):
            raise TypeError(
                f"values give {wanted} sums, which an array of {target.dtype} cannot hold"
            )
        # Atomics take aligned words of 32 or 64 bits.
        if target.itemsize < 4:
            sums = new_like(target, target.shape, np.dtype("i4" if wanted.kind in "biu" else "f4"))
            assign(sums, target)
        elif not target._is_aligned(real_dtype(target.dtype).itemsize):
            sums = copied(target)
        terms = fitted(values, sums, self.shape, real_dtype(sums.dtype).itemsize)
        self._update("scatter_add", sums, terms)
        if sums is not target:
            assign(target, sums)
