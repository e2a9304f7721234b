"""NumPy functions that are a line or two over the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.core.room import check_countable
from ferrum_numba.tensor import inspection
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.assignment import assign, beside, is_number
from ferrum_numba.tensor.elementwise.functions import traced_as
from ferrum_numba.tensor.indexing.arrays import outside
from ferrum_numba.tensor.known_views import viewing
from ferrum_numba.tensor.shapes import as_shape
from ferrum_numba.tensor.views import Axes, broadcast_to, reshape
from ferrum_numba.tensor.windows import dtype_of, in_numpy, native, new_like, strided

__all__ = ["allclose", "array_equal", "imag", "ix_", "ptp", "real", "unravel_index"]


@viewing
def _part(z: Any, part: int) -> Any:
    return z._complex_part(part) if z.dtype.kind == "c" else z


@traced_as("real")
def real(x: Any, /) -> Any:
    """A view of the real parts."""
    return _part(x, 0)


@traced_as("imag")
def imag(x: Any, /) -> Any:
    """A view of the imaginary parts; for a real array, read-only zeros."""
    if dtype_of(x).kind == "c":
        return _part(x, 1)
    z = strided(x)
    zero = new_like(z, (), z.dtype)
    assign(zero, 0)
    return native(broadcast_to(zero, z.shape))


def _together(a: Any, b: Any) -> tuple[Any, Any]:
    """To be compared with a GPU array, host data is uploaded."""
    if is_number(a) or is_number(b):
        return a, b
    first, second = strided(a), strided(b)
    place = second if first.device.type == "cpu" else first
    return beside(place, first), beside(place, second)


def _everywhere(truths: Any) -> bool:
    return bool(in_numpy(xp.all(truths)))


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. Waits for the GPU."""
    return _everywhere(xp.isclose(*_together(a, b), rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether the shapes and all the elements are equal. Waits for the GPU."""
    if strided(a1).shape != strided(a2).shape:
        return False
    a, b = _together(a1, a2)
    same = xp.equal(a, b)
    if equal_nan:
        same = xp.logical_or(same, xp.logical_and(xp.isnan(a), xp.isnan(b)))
    return _everywhere(same)


def ptp(x: Any, /, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """The maximum minus the minimum."""
    most, least = (find(x, axis, keepdims=keepdims) for find in (xp.max, xp.min))
    return xp.subtract(most, least, out=out)


def unravel_index(indices: Any, shape: Axes) -> tuple[Any, ...]:
    """The coordinates of positions in the flattened array. Checking them waits for the GPU."""
    sizes, flat = as_shape(shape), strided(indices)
    if flat.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, got {flat.dtype}")
    check_countable(sizes, 1)
    if (bad := outside(flat, 0, math.prod(sizes))) is not None:
        raise ValueError(f"index {bad} is out of bounds for an array of shape {sizes}")
    rest, coordinates = xp.astype(flat, np.int64, copy=False), []
    for size in reversed(sizes):
        rest, coordinate = xp.divmod(rest, size)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


def ix_(*vectors: Sequence[Any]) -> tuple[Any, ...]:
    """Index arrays that together pick every combination of these positions or masks."""
    grids = []
    for axis, vector in enumerate(vectors):
        if len(sizes := inspection.shape(vector)) != 1:
            raise ValueError(f"vector {axis} must have one axis, got shape {sizes}")
        if dtype_of(vector).kind == "b" or sizes == (0,):
            vector = xp.nonzero(vector)[0]
        grids.append(reshape(vector, [-1 if a == axis else 1 for a in range(len(vectors))]))
    return tuple(grids)
