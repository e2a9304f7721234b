"""Dtypes by name, including those that NumPy lacks."""

from __future__ import annotations

import functools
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
    try:
        return _resolved(dtype)  # type: ignore[arg-type]
    except TypeError:  # which may only mean that it has no hash
        pass
    return _resolved.__wrapped__(dtype)


@functools.lru_cache(maxsize=256, typed=True)
def _resolved(dtype: Any) -> DType:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    resolved = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if not is_numeric(resolved):
        raise TypeError(f"dtype must be a boolean or numeric dtype, got {resolved}")
    return resolved if resolved.isnative else resolved.newbyteorder("=")
