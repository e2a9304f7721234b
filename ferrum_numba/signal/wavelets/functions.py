"""Discrete wavelet transforms, as in PyWavelets."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core.dispatch import call
from ferrum_numba.core.room import check_list
from ferrum_numba.signal.wavelets.filters import filters_of
from ferrum_numba.signal.wavelets.levels import (
    DECOMPOSE_LEVELS,
    Step,
    check_one_shape,
    decompose,
    extension_of,
    reconstruct,
)
from ferrum_numba.signal.wavelets.planes import DECOMPOSE_PLANE, RECONSTRUCT_PLANE
from ferrum_numba.tensor.strided import Shape
from ferrum_numba.tensor.windows import native, strided

Planes = tuple[Any, tuple[Any, Any, Any]]


def dwt_max_level(data_len: int, filter_len: Any) -> int:
    """The most levels that leave a coefficient untouched by the ends of the data.

    `filter_len` is a length or a wavelet.

    >>> dwt_max_level(1000, "db5")
    6
    """
    length: Any = filter_len
    if type(filter_len) is not int and not isinstance(filter_len, Real):
        length = filters_of(filter_len).shape[1]
    if length < 2 or length % 1:
        raise ValueError(f"filter_len must be a whole number of at least 2, got {filter_len}")
    if data_len < 0:
        raise OverflowError(f"data_len must not be negative, got {data_len}")
    return max(0, (int(data_len) // (int(length) - 1)).bit_length() - 1)


def dwt(data: Any, wavelet: Any, mode: str = "symmetric", axis: int = -1) -> tuple[Any, Any]:
    """One level of the transform: the approximation and the detail, both from one read of `data`.

    `wavelet` is "haar", "db1" to "db38", or any object with a `filter_bank`. `mode` is "zero",
    "constant", "symmetric", "reflect", "periodic", "smooth", "antisymmetric", "antireflect" or
    "periodization", which gives the fewest coefficients.

    >>> dwt([1, 3, 5, 5], "haar")[0].round(3)
    array([2.828, 7.071])
    """
    return decompose(data, filters_of(wavelet), extension_of(mode), axis)


def idwt(cA: Any, cD: Any, wavelet: Any, mode: str = "symmetric", axis: int = -1) -> Any:
    """The inverse of `dwt`. One of the bands may be None, for zeros.

    >>> idwt(*dwt([1, 2, 3, 4], "db2"), "db2").round(12)
    array([1., 2., 3., 4.])
    """
    return reconstruct(cA, cD, filters_of(wavelet), extension_of(mode), axis)


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else strided(array).shape


@functools.lru_cache(maxsize=64)
def _most_levels(shape: Shape, steps: tuple[Step, ...]) -> int:
    return min(
        dwt_max_level(shape[normalize_axis_index(axis, len(shape), "axis")], filters.shape[1])
        for filters, _, axis in steps
    )


def _levels(shape: Shape, steps: tuple[Step, ...], level: int | None) -> int:
    most = _most_levels(shape, steps)
    if level is None:
        return most
    if level < 0:
        raise ValueError(f"level must not be negative, got {level}")
    if level > most:
        check_list("levels", level)
        message = f"Level value of {level} is too high: above {most}, the ends affect every result"
        warnings.warn(message, UserWarning, stacklevel=3)
    return level


def wavedec(
    data: Any, wavelet: Any, mode: str = "symmetric", level: int | None = None, axis: int = -1
) -> list[Any]:
    """`[cA_n, cD_n, ..., cD_1]` for `level` levels, by default `dwt_max_level` of them.

    >>> [band.shape for band in wavedec(np.arange(8.0), "haar", level=2)]
    [(2,), (2,), (4,)]
    """
    step = filters_of(wavelet), extension_of(mode), operator.index(axis)
    if count := operator.index(_levels(_shape_of(data), (step,), level)):
        return list(call(DECOMPOSE_LEVELS, (step, count), data))
    return [data if hasattr(data, "shape") else native(strided(data))]


def _check_coefficients(coeffs: Any) -> None:
    if not isinstance(coeffs, list | tuple) or not coeffs:
        raise ValueError("coeffs must be a list or a tuple with at least the approximation in it")


def _trimmed(approximation: Any, detail: Any, axes: Sequence[int]) -> Any:
    """Where a level had an odd length, its reconstruction has one element too many."""
    if approximation is None or detail is None:
        return approximation
    if getattr(approximation, "shape", 0) == getattr(detail, "shape", 1):
        return approximation
    shape, wanted = list(_shape_of(approximation)), _shape_of(detail)
    for axis in axes:
        at = normalize_axis_index(axis, len(shape), "axis")
        shape[at] -= wanted[at : at + 1] == (shape[at] - 1,)
    if type(approximation) is np.ndarray:  # several times quicker than a window
        return approximation[tuple(map(slice, shape))]
    array = strided(approximation)
    return array._view(tuple(shape), array.strides)


def waverec(coeffs: Sequence[Any], wavelet: Any, mode: str = "symmetric", axis: int = -1) -> Any:
    """The inverse of `wavedec`. A band may be None, for zeros.

    >>> waverec(wavedec([1, 2, 3, 4], "haar"), "haar").round(12)
    array([1., 2., 3., 4.])
    """
    _check_coefficients(coeffs)
    step, (data, *details) = (filters_of(wavelet), extension_of(mode), axis), coeffs
    for detail in details:
        if isinstance(detail, tuple | dict):  # as from a transform along several axes
            raise ValueError(f"coeffs has a {type(detail).__name__}; each detail must be an array")
        data = reconstruct(_trimmed(data, detail, [axis]), detail, *step)
    return data


def _for_both_axes(option: Any, name: str) -> Sequence[Any]:
    if (
        isinstance(option, str)
        or hasattr(option, "filter_bank")
        or not isinstance(option, Iterable)
    ):
        return option, option
    each = tuple(option)
    if len(each) not in (1, 2):
        raise ValueError(f"there are 2 axes but {len(each)} {name}s; pass one, or one for each")
    return each[0], each[-1]


@functools.lru_cache(maxsize=64)
def _checked_steps(wavelet: Any, mode: Any, axes: Shape, unique: bool) -> tuple[Step, ...]:
    if len(axes) != 2 or (unique and axes[0] == axes[1]):
        raise ValueError(f"axes must be 2 {'different ' * unique}axes, got {axes}")
    filters = map(filters_of, _for_both_axes(wavelet, "wavelet"))
    return tuple(zip(filters, map(extension_of, _for_both_axes(mode, "mode")), axes, strict=True))


def _steps(wavelet: Any, mode: Any, axes: Iterable[int], unique: bool = False) -> tuple[Step, ...]:
    """Only names are remembered, since an object's filters may change."""
    check = _checked_steps if type(wavelet) is type(mode) is str else _checked_steps.__wrapped__
    return check(wavelet, mode, tuple(map(operator.index, axes)), unique)


def _check_plane(ndim: int, steps: tuple[Step, ...]) -> None:
    if ndim < len({axis for *_, axis in steps}):
        raise ValueError(f"data has {ndim} dimensions; it needs at least 2")


def _decompose_plane(data: Any, steps: tuple[Step, ...]) -> Planes:
    approximation, vertical, horizontal, diagonal = call(DECOMPOSE_PLANE, steps, data)
    return approximation, (horizontal, vertical, diagonal)


def _reconstruct_plane(approximation: Any, details: Sequence[Any], steps: tuple[Step, ...]) -> Any:
    horizontal, vertical, diagonal = details
    others, dtype = (vertical, horizontal, diagonal), getattr(approximation, "dtype", 0)
    if all(getattr(band, "dtype", 1) is dtype for band in others):
        return call(RECONSTRUCT_PLANE, steps, approximation, None, *others)
    check_one_shape(_shape_of(band) for band in (approximation, *others) if band is not None)
    low, high = (
        None if a is None and d is None else reconstruct(a, d, *steps[1])
        for a, d in ((approximation, vertical), (horizontal, diagonal))
    )
    return reconstruct(low, high, *steps[0])


def dwt2(data: Any, wavelet: Any, mode: Any = "symmetric", axes: Any = (-2, -1)) -> Planes:
    """One level along two axes: `cA, (cH, cV, cD)`. `wavelet` and `mode` may be one for each axis.

    >>> dwt2(np.ones((4, 4)), "haar")[0].round(12)
    array([[2., 2.],
           [2., 2.]])
    """
    steps = _steps(wavelet, mode, axes)
    _check_plane(len(_shape_of(data)), steps)
    return _decompose_plane(data, steps)


def idwt2(coeffs: Any, wavelet: Any, mode: Any = "symmetric", axes: Any = (-2, -1)) -> Any:
    """The inverse of `dwt2`. A band may be None, for zeros.

    >>> idwt2(dwt2([[1, 2], [3, 4]], "haar"), "haar").round(12)
    array([[1., 2.],
           [3., 4.]])
    """
    approximation, details = coeffs
    return _reconstruct_plane(approximation, details, _steps(wavelet, mode, axes))


def wavedec2(
    data: Any, wavelet: Any, mode: Any = "symmetric", level: int | None = None, axes: Any = (-2, -1)
) -> list[Any]:
    """`[cA_n, (cH_n, cV_n, cD_n), ..., (cH_1, cV_1, cD_1)]` for `level` levels of `dwt2`.

    >>> wavedec2(np.ones((4, 4)), "haar")[0].round(12)
    array([[4.]])
    """
    steps, shape, details = _steps(wavelet, mode, axes, unique=True), _shape_of(data), []
    _check_plane(len(shape), steps)
    for _ in range(_levels(shape, steps, level)):
        data, detail = _decompose_plane(data, steps)
        details.append(detail)
    return [data if hasattr(data, "shape") else native(strided(data)), *details[::-1]]


def waverec2(
    coeffs: Sequence[Any], wavelet: Any, mode: Any = "symmetric", axes: Any = (-2, -1)
) -> Any:
    """The inverse of `wavedec2`. A band may be None, for zeros.

    >>> waverec2(wavedec2(np.ones((4, 4)), "haar"), "haar").shape
    (4, 4)
    """
    _check_coefficients(coeffs)
    steps, (data, *levels) = _steps(wavelet, mode, axes, unique=True), coeffs
    for details in levels:
        if not isinstance(details, list | tuple) or len(details) != 3:
            raise ValueError("each level of coeffs must be three arrays, as from wavedec2")
        example = next((band for band in details if band is not None), None)
        data = _reconstruct_plane(_trimmed(data, example, [s[2] for s in steps]), details, steps)
    return data
