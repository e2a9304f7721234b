"""The shapes, dtypes and flags that levels 1 to 3 accept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.promotion import (
    common_dtype,
    computed_as,
    kind_of_dtype,
    weak_kind,
    with_weak,
)
from ferrum_numba.tensor.elementwise.formulas import check_supported

T = TypeVar("T")

_TRUTHS = {False: False, True: True}
_SIDES: dict[Any, bool] = {"left": False, "L": False, 0: False, "right": True, "R": True, 1: True}
_TRANSPOSES: dict[Any, str] = {"N": "N", "T": "T", "C": "C", 0: "N", 1: "T", 2: "C"}


def _one_of(name: str, value: Any, meanings: Mapping[Any, T]) -> T:
    try:
        return meanings[value]
    except (KeyError, TypeError):
        raise ValueError(f"{name} must be one of {list(meanings)}, got {value!r}") from None


def truth(name: str, value: Any) -> bool:
    """Strict, since BLAS's own flags, such as "U" and "N", would all be true."""
    return _one_of(name, value, _TRUTHS)


def is_right(side: Any) -> bool:
    return _one_of("side", side, _SIDES)


def transposition(trans: Any) -> str:
    return _one_of("trans", trans, _TRANSPOSES)


def result_shape(
    arrays: Mapping[str, Layout], factors: Mapping[str, Layout], axes: Mapping[str, str]
) -> tuple[int, ...]:
    """`axes` has a letter for each of the last axes of every array and of "out", as in einsum."""
    sizes: dict[str, int] = {}
    shapes = ", ".join(f"{name} has shape {x.shape}" for name, x in arrays.items())
    for name, x in arrays.items():
        letters = axes[name]
        pairs = zip(letters, x.shape[-len(letters) :], strict=False)
        if x.ndim < len(letters) or any(sizes.setdefault(letter, n) != n for letter, n in pairs):
            wanted = ", ".join(f"{each} (..., {', '.join(axes[each])})" for each in arrays)
            raise ValueError(f"{shapes}; the shapes must be {wanted}")
    try:
        batch = np.broadcast_shapes(*(x.shape[: -len(axes[name])] for name, x in arrays.items()))
    except ValueError:
        raise ValueError(f"{shapes}; their batch axes must broadcast") from None
    each_item = *batch, *(1,) * len(axes["out"])
    for name, factor in factors.items():
        paired = zip(factor.shape[::-1], each_item[::-1], strict=False)
        if factor.ndim > len(each_item) or any(n not in (1, wanted) for n, wanted in paired):
            raise ValueError(
                f"{name} has shape {factor.shape}; it must be a number, or broadcast to {each_item}"
            )
    return *batch, *(sizes[letter] for letter in axes["out"])


def result_dtype(arrays: Mapping[str, Layout], factors: Mapping[str, Layout]) -> DType:
    """As in `gemm`, factors change only the kind of number, not its precision."""
    check_supported([*arrays, *factors], [*arrays.values(), *factors.values()])
    dtype = common_dtype(*arrays.values())
    for factor in factors.values():
        dtype = with_weak(dtype, weak_kind(factor) or kind_of_dtype(factor.dtype))
    return dtype


def working_dtype(dtype: DType) -> DType:
    """Integers wrap alike at any width, and a count of true products says whether there is one."""
    if kind_of_dtype(dtype) in "fc":
        return computed_as(dtype)
    return np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)
