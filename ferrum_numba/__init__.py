"""GPU kernels written in Python with Numba, with CPU kernels for machines without a GPU."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ferrum_numba.core.errors import DeviceError, Unsupported
from ferrum_numba.core.explain import explain
from ferrum_numba.core.importing import mend_imports
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.registry import Backend, default_device, devices
from ferrum_numba.tensor.creation import asarray, empty
from ferrum_numba.tensor.offload import offload
from ferrum_numba.tensor.tensor import Tensor

if TYPE_CHECKING:
    from ferrum_numba import cuda, fft

__version__ = "0.1.0"

__all__ = [
    "Backend",
    "DeviceError",
    "Tensor",
    "Unsupported",
    "asarray",
    "cuda",
    "default_device",
    "devices",
    "empty",
    "explain",
    "fft",
    "offload",
    "plan_cache",
]

_NAMESPACES = ("cuda", "fft")
mend_imports()


def __getattr__(name: str) -> ModuleType:
    if name in _NAMESPACES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_NAMESPACES})
