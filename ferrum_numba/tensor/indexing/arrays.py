"""Indexing by integer arrays: checking the indices, and laying them out for `moves`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.core import dispatch
from ferrum_numba.core.layout import numpy_view
from ferrum_numba.core.promotion import kind_of_dtype, real_dtype
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside, fitted
from ferrum_numba.tensor.creation import from_python
from ferrum_numba.tensor.indexing.basic import out_of_bounds
from ferrum_numba.tensor.indexing.checks import CHECK
from ferrum_numba.tensor.indexing.moves import Action, BadIndexError, Check, operation
from ferrum_numba.tensor.strided import Shape, Strided
from ferrum_numba.tensor.windows import copied, in_numpy, new_like, strided


def index_array(index: Any) -> Strided:
    """Integers or booleans, aligned."""
    is_list = isinstance(index, (list, tuple, range))
    try:
        array = from_python(index) if is_list else strided(index)
    except TypeError:
        array = None
    if is_list and array is not None and not array.size:
        array = from_python(index, np.dtype(np.int64))
    if array is None or array.dtype.kind not in "biu":
        found = repr(index) if array is None or not array.ndim else f"an array of {array.dtype}"
        raise IndexError(
            "an index must be an integer, a slice, ..., None, or an array of integers or booleans; "
            f"got {found}"
        )
    return array if array._is_aligned(array.itemsize) else copied(array)


def _extreme(name: str, index: Strided) -> int:
    if index.device.type == "cpu":
        return int(getattr(numpy_view(index._pointer, index._layout), name)())
    return in_numpy(getattr(xp, name)(index)).item()


def is_within(index: Strided, high: int) -> bool:
    """Whether all are in range(high), or have no values yet. Waits for a GPU."""
    if not index.size or dispatch.interceptor.get() not in (None, dispatch.execute):
        return True
    try:
        dispatch.call(CHECK, (high,), index)
    except BadIndexError:
        return False
    return True


def outside(index: Strided, low: int, high: int) -> int | None:
    """An element that is not in range(low, high), if any; `low` is at most 0. Waits for a GPU."""
    if is_within(index, high):
        return None
    ends = (_extreme(name, index) for name in ("max", "min"))
    return next((end for end in ends if not low <= end < high), None)


class Bound(NamedTuple):
    """An index array that has yet to be checked, with the number and the size of its axis."""

    positions: Strided
    axis: int
    size: int

    def check(self) -> None:
        """A graph cannot wait to check, so there the kernel stops at a bad index instead."""
        if (bad := outside(self.positions, -self.size, self.size)) is not None:
            raise out_of_bounds(bad, self.axis, self.size)


@functools.lru_cache(maxsize=256)
def _arranged(
    shape: Shape, strides: Shape, axes: Shape, shapes: tuple[Shape, ...], at: int
) -> tuple[Shape, Shape, Shape, int]:
    """The indexed array's shape and strides, the result's shape, and how many axes end it."""
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {[*shapes]} do not broadcast together") from None
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    sizes, steps, rank = [shape[a] for a in kept], [strides[a] for a in kept], len(common)
    return (
        (*sizes[:at], *(1,) * rank, *sizes[at:], *(shape[a] for a in axes)),
        (*steps[:at], *(0,) * rank, *steps[at:], *(strides[a] for a in axes)),
        (*sizes[:at], *common, *sizes[at:]),
        len(kept) - at,
    )


class Picked(NamedTuple):
    """Elements of an array, as the operations in `moves` take them."""

    indexed: Strided
    indices: list[Strided]
    shape: Shape
    unique: bool = False
    bounds: Sequence[Bound] = ()

    @staticmethod
    def along(
        x: Strided,
        axes: Sequence[int],
        indices: Sequence[Strided],
        at: int,
        unique: bool = False,
        bounds: Sequence[Bound] = (),
    ) -> Picked:
        """`indices` pick along `axes`; their common shape goes before the other axes' `at`-th."""
        shapes = tuple([index.shape for index in indices])
        sizes, steps, shape, after = _arranged(x.shape, x.strides, tuple(axes), shapes, at)
        placed = [beside(x, index) for index in indices]
        if after:
            placed = [i._view(i.shape + (1,) * after, i.strides + (0,) * after) for i in placed]
        return Picked(x._view(sizes, steps), placed, shape, unique, bounds)

    def _check_here(self) -> None:
        for bound in self.bounds:
            bound.check()

    def _move(
        self, action: Action, options: tuple[Any, ...], x: Strided, out: Any, check: Check
    ) -> Any:
        """The plan checks indices that lay beside the array, unless it has nothing to move."""
        bounds, is_empty = self.bounds, 0 in self.indexed.shape or 0 in self.shape
        if not bounds or is_empty or bounds[0].positions.device is not x.device:
            self._check_here()
            check = ""
        try:
            move = operation(action, len(self.indices))
            return dispatch.call(move, (*options, check), x, out, *self.indices)
        except BadIndexError as error:
            vague = error  # so that the exact error is not shown as following from this
        self._check_here()
        raise vague

    def read(self, out: Any = None, is_new: bool = False) -> Any:
        """An `out` that `is_new` may be written although an index is bad."""
        check: Check = "meanwhile" if out is None or is_new else "before"
        return self._move("gather", (), self.indexed, out, check)

    def _update(self, action: Action, target: Strided, values: Strided) -> None:
        if values.size:
            self._move(action, (target.shape, self.unique), values, target, "before")
        else:
            self._check_here()

    def write(self, values: Any) -> None:
        self._update("scatter", self.indexed, fitted(values, self.indexed, self.shape))

    def add(self, values: Any) -> None:
        target = sums = self.indexed
        wanted, given = target.dtype, values if np.isscalar(values) else strided(values)
        if not isinstance(given, Strided) or given.dtype != wanted:
            wanted = xp.result_type(wanted, given)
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
        values = values if isinstance(values, (list, tuple)) else given
        terms = fitted(values, sums, self.shape, real_dtype(sums.dtype).itemsize)
        self._update("scatter_add", sums, terms)
        if sums is not target:
            assign(target, sums)
