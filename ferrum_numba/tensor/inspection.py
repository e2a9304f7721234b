"""The array API standard's inspection API, and NumPy's questions about any array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ferrum_numba.core import registry
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.tensor.strided import API_VERSIONS, Shape
from ferrum_numba.tensor.windows import strided

__all__ = ["__array_api_version__", "__array_namespace_info__", "ndim", "shape", "size"]

__array_api_version__ = API_VERSIONS[-1]


class NamespaceInfo:
    """Every device has the same dtypes, and NumPy's defaults."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        return registry.default_device()

    def devices(self) -> list[Device]:
        return registry.devices()

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        _check_device(device)
        kinds = {
            "real floating": "f8",
            "complex floating": "c16",
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(name) for kind, name in kinds.items()}

    def dtypes(self, *, device: Device | str | None = None, kind: Any = None) -> dict[str, DType]:
        """As the standard asks, only its own: float16 and bfloat16 are left out."""
        _check_device(device)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))


def _check_device(device: Device | str | None) -> None:
    if device is not None:
        registry.as_device(device)


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()


def shape(x: Any, /) -> Shape:
    """The shape of any array, list or number."""
    sizes = getattr(x, "shape", None)
    return tuple(sizes) if isinstance(sizes, tuple) else strided(x).shape


def ndim(x: Any, /) -> int:
    """The number of its axes."""
    return len(shape(x))


def size(x: Any, /, axis: int | Sequence[int] | None = None) -> int:
    """The number of its elements, in all or along some axes."""
    sizes = shape(x)
    if axis is None:
        return math.prod(sizes)
    return math.prod(sizes[each] for each in normalize_axis_tuple(axis, len(sizes)))
