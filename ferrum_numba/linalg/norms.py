"""Norms and condition numbers. No power overflows or vanishes unless the norm itself does."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.linalg import LinAlgError

from ferrum_numba.blas.measures import MEASURE_AXES
from ferrum_numba.blas.routines import as_scalar
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import real_dtype, with_weak
from ferrum_numba.linalg.arguments import numpy_dtype, require_square
from ferrum_numba.linalg.factors.numpy_functions import inv
from ferrum_numba.linalg.spectra.functions import svdvals
from ferrum_numba.linalg.spectra.ranks import extreme_values
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.shapes import integers
from ferrum_numba.tensor.strided import Strided
from ferrum_numba.tensor.windows import native, strided

Axes = tuple[int, ...]

_FROBENIUS = (None, "fro", "f")


def _real_for(dtype: DType) -> DType:
    return real_dtype(with_weak(dtype, "f"))


def _axes_of(ndim: int, axis: Any) -> Axes:
    return normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)


@xp.fuse
def _relative_power(size: Any, unit: Any, p: Any) -> Any:
    return (size / unit if 0 < unit < math.inf else size) ** p


@xp.fuse
def _root(total: Any, unit: Any, reciprocal: Any) -> Any:
    return total**reciprocal * (unit if 0 < unit < math.inf else 1)


@xp.fuse
def _ratio(top: Any, bottom: Any) -> Any:
    return top / bottom if top != 0 or bottom != 0 else math.inf


@xp.fuse
def _product(of_matrix: Any, of_inverse: Any, largest: Any) -> Any:
    product = of_matrix * of_inverse
    return math.inf if product != product and largest == largest else product


def _measure(name: str, x: Any, axes: Axes | None, keepdims: bool) -> Any:
    return call(MEASURE_AXES, (name, axes, keepdims), x)


def _sizes(x: Strided) -> Any:
    return xp.abs(x if x.dtype == with_weak(x.dtype, "f") else xp.astype(x, np.float64))


def _of_vectors(x: Strided, order: Any, axes: Axes, keepdims: bool) -> Any:
    """For any order but 2."""
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors; it must be a number")
    if order == 0:
        return xp.astype(strided(xp.count_nonzero(x, axes, keepdims=keepdims)), _real_for(x.dtype))
    if order in (1, math.inf):
        name = "amax" if order != 1 and x.size else "asum"
        return _measure(name, _sizes(x) if x.dtype.kind == "c" else x, axes, keepdims)
    sizes = strided(_sizes(x))
    if order == -math.inf:
        return xp.min(sizes, axes, keepdims=keepdims)
    extreme = xp.sum if not x.size else xp.max if order > 0 else xp.min
    unit = strided(extreme(sizes, axes, keepdims=True))
    total = strided(xp.sum(_relative_power(sizes, unit, float(order)), axes, keepdims=keepdims))
    return _root(total, xp.reshape(unit, total.shape), 1 / float(order))


def _of_matrices(x: Strided, order: Any, rows: int, columns: int) -> Any:
    if order in _FROBENIUS:
        return _measure("nrm2", x, (rows, columns), False)
    if order in (1, -1, math.inf, -math.inf):
        summed, other = (rows, columns) if abs(order) == 1 else (columns, rows)
        sums = strided(_of_vectors(x, 1, (summed,), False))
        return _of_vectors(sums, math.copysign(math.inf, order), (other - (other > summed),), False)
    if order not in (2, -2, "nuc"):
        raise ValueError(
            f"Invalid norm order for matrices: {order!r}; use 'fro', 'nuc', or 1, 2 or inf "
            "with either sign"
        )
    matrices = xp.moveaxis(x, (rows, columns), (-2, -1))
    if order == -2 and x.size:
        return native(extreme_values(matrices)[1])
    values = strided(svdvals(matrices))
    return _of_vectors(values, 1 if order == "nuc" else order * math.inf, (values.ndim - 1,), False)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis, or of matrices in two; by default, of all the elements.

    >>> norm(np.array([3.0, 4.0]) * 2.0**900) / 2.0**900
    np.float64(5.0)
    """
    if ord is None and (axis is None or type(axis) is int):
        axes: Any = None if axis is None else (axis,)
        return as_scalar(call(MEASURE_AXES, ("nrm2", axes, bool(keepdims)), x))
    array = strided(x)
    if axis is not None and not isinstance(axis, tuple):
        try:
            axis = (int(axis),)
        except (TypeError, ValueError):
            raise TypeError(
                f"'axis' must be None, an integer or a tuple of integers, got {axis!r}"
            ) from None
    given = range(array.ndim) if axis is None else axis
    if len(given) == 1:
        return vector_norm(array, axis=given[0], keepdims=keepdims, ord=ord)
    if len(given) != 2:
        raise ValueError(f"Improper number of dimensions to norm: {len(given)}; it takes 1 or 2")
    axes = [normalize_axis_index(operator.index(each), array.ndim) for each in given]
    if axes[0] == axes[1]:
        raise ValueError(f"Duplicate axes given: {axis}")
    result = _of_matrices(array, ord, *axes)
    if keepdims:
        result = xp.reshape(result, [1 if i in axes else n for i, n in enumerate(array.shape)])
    return as_scalar(result)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The norm of the elements along any axes, by default all of them, taken as vectors."""
    if ord is None or ord == 2:
        axes = None if axis is None else (axis,) if type(axis) is int else integers(axis, "axis")
        return as_scalar(call(MEASURE_AXES, ("nrm2", axes, bool(keepdims)), x))
    array = strided(x)
    return as_scalar(native(_of_vectors(array, ord, _axes_of(array.ndim, axis), bool(keepdims))))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """`norm` of the matrices in the last two axes."""
    if ord in _FROBENIUS:
        return as_scalar(call(MEASURE_AXES, ("nrm2", (-2, -1), bool(keepdims)), x))
    return norm(x, ord, (-2, -1), keepdims)


def cond(x: Any, p: Any = None) -> Any:
    """The norm of each matrix times that of its inverse: infinite if it is singular.

    By default, the largest singular value over the smallest, for a matrix of any shape.
    """
    array = strided(x)
    if array.ndim > 1 and 0 in array.shape[-2:]:
        raise LinAlgError(f"cond is not defined on empty arrays; x has shape {array.shape}")
    if p in (None, 2, -2):
        return as_scalar(_ratio(*extreme_values(array)[:: -1 if p == -2 else 1]))
    require_square(array._layout, "x")
    dtype = numpy_dtype(array._layout)
    wide = strided(xp.astype(array, np.promote_types(dtype, np.float64), copy=False))
    inverse, axes = strided(inv(wide, check=False)), (array.ndim - 2, array.ndim - 1)
    if p == "nuc":  # whose decomposition must not refuse what a singular matrix leaves
        sizes = [
            xp.sum(strided(svdvals(each, check=False)), -1, keepdims=True)
            for each in (wide, inverse)
        ]
        sizes = [xp.squeeze(strided(each), -1) for each in sizes]
    else:
        sizes = [strided(_of_matrices(each, p, *axes)) for each in (wide, inverse)]
    product = _product(*sizes, strided(_measure("amax", wide, axes, False)))
    return as_scalar(native(xp.astype(strided(product), real_dtype(dtype), copy=False)))
