"""Dtypes by name, including those that NumPy lacks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]


def dtype_named(name: str) -> DType:
    if name == "bfloat16" or name.startswith("float8"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def as_dtype(dtype: DTypeLike) -> DType:
    """Resolve a `dtype=` argument, which may be PyTorch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    resolved = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if not is_numeric(resolved):
        raise TypeError(f"dtype must be a boolean or numeric dtype, got {resolved}")
    return resolved if resolved.isnative else resolved.newbyteorder("=")
