"""Checking a reduction's arguments, and the dtypes that it works in."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation
from ferrum_numba.core.promotion import kind_of_dtype, real_dtype
from ferrum_numba.tensor.elementwise.formulas import check_dtype
from ferrum_numba.tensor.reductions.reducers import Recipe

_AVERAGES = ("mean", "nanmean", "var", "std")
_PLACES = ("argmin", "argmax", "nanargmin", "nanargmax")
_WITHOUT_IDENTITY = ("min", "max", "nanmin", "nanmax", "extent", *_PLACES)
_FIXED_RESULTS = {
    **dict.fromkeys((*_PLACES, "count_nonzero"), np.dtype(np.int64)),
    **dict.fromkeys(("any", "all"), np.dtype(np.bool_)),
}


@dataclass(frozen=True)
class Reduction:
    shape: tuple[int, ...]
    dtype: DType
    recipe: Recipe
    axes: tuple[int, ...]
    keepdims: bool
    divisor: float
    batch_axes: tuple[int, ...]


def _default_dtype(name: str, source: DType) -> DType:
    if source.kind not in "biu":
        return source
    if name in _AVERAGES:
        return np.dtype(np.float64)
    if name in ("sum", "prod"):
        return np.dtype(np.uint64 if source.kind == "u" else np.int64)
    return source


def recipe_for(name: str, source: DType, dtype: DType | None) -> Recipe:
    check_dtype("x", source)
    if source.kind in "biu":
        name = name.removeprefix("nan")
    dtype = _default_dtype(name, source) if dtype is None else dtype
    check_dtype("the result", dtype)
    if name in _AVERAGES and kind_of_dtype(dtype) not in "fc":
        raise TypeError(f"dtype is {dtype}, but {name} needs a floating-point dtype")
    if dtype.kind == "b" and name in ("sum", "prod"):
        name, dtype = "any" if name == "sum" else "all", source
    if source.kind == "c" != dtype.kind and name in ("var", "std"):
        dtype = np.promote_types(np.complex64, dtype if dtype.itemsize > 2 else np.float32)
    if source.kind == "c" != dtype.kind or (dtype.kind == "b" and name == "nansum"):
        raise TypeError(f"dtype is {dtype}, which cannot hold the {name} of {source} values")
    result = real_dtype(dtype) if name in ("var", "std") else _FIXED_RESULTS.get(name, dtype)
    return Recipe(name, source, dtype, result)


def _check(
    x: Layout,
    name: str,
    axis: tuple[int, ...] | None,
    dtype: DType | None,
    keepdims: bool,
    correction: float,
) -> Reduction:
    recipe = recipe_for(name, x.dtype, dtype)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, "axis")
    count = math.prod(x.shape[each] for each in axes)
    if count == 0 and name in _WITHOUT_IDENTITY:
        raise ValueError(f"x has shape {x.shape}, and {name} needs elements along axes {axes}")
    kept = [each for each in range(x.ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in kept)
    batch_axes = tuple(a for place, a in enumerate(kept) if a == place and a not in axes)
    shape += (2,) if name == "extent" else ()
    divisor = max(count - correction, 0)
    return Reduction(shape, recipe.result, recipe, axes, keepdims, divisor, batch_axes)


REDUCE = Operation("reduce", _check)
registry.implement(REDUCE, cpu=f"{__package__}.cpu:plan", cuda=f"{__package__}.cuda:plan")
