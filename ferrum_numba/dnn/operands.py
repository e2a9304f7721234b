"""Checks on a layer's arrays, which raise what PyTorch raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import kind_of_dtype


def require_floating(name: str, dtype: DType) -> None:
    if kind_of_dtype(dtype) != "f" or dtype.name.startswith("float8") or dtype.itemsize > 8:
        raise NotImplementedError(
            f"{name} has dtype {dtype}; use float16, bfloat16, float32 or float64"
        )


def require_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise RuntimeError(f"{name} has shape {array.shape}; it must have shape {shape}")


def require_parameters(arrays: Mapping[str, Any], shape: tuple[int, ...]) -> None:
    """The input is floating, and so is everything else but a residual, which also has `shape`."""
    for name, array in arrays.items():
        require_floating(name, array.dtype)
        if name not in ("input", "residual"):
            require_shape(name, array, shape)
