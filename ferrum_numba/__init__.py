"""GPU kernels written in Python with Numba, with CPU kernels for machines without a GPU.

The array functions are listed in `ferrum_numba.tensor.namespace`.
"""

import importlib as _importlib
import typing as _typing

from ferrum_numba.core.errors import CaptureError as CaptureError
from ferrum_numba.core.errors import DeviceError as DeviceError
from ferrum_numba.core.errors import Unsupported as Unsupported
from ferrum_numba.core.explain import explain as explain
from ferrum_numba.core.importing import mend_imports as _mend_imports
from ferrum_numba.core.plan_cache import plan_cache as plan_cache
from ferrum_numba.core.registry import Backend as Backend
from ferrum_numba.core.registry import default_device as default_device
from ferrum_numba.core.registry import devices as devices
from ferrum_numba.tensor import namespace as _namespace
from ferrum_numba.tensor.offload import offload as offload
from ferrum_numba.tensor.tensor import Tensor as Tensor

__version__ = "0.1.0"

_NAMESPACES = (
    "blas",
    "cuda",
    "distributed",
    "dnn",
    "fft",
    "forge",
    "linalg",
    "ndimage",
    "random",
    "signal",
    "sparse",
)
_LAYERS = ("backends", "cli", "core", "jit", "tensor")  # attributes once imported, but not public
_mend_imports()
_namespace._register(f"{__name__}.blas.einstein", "einsum")
_namespace._register(
    f"{__name__}.blas.numpy_products",
    *("dot", "inner", "matmul", "matvec", "tensordot", "vdot", "vecdot", "vecmat"),
)


def __dir__() -> list[str]:
    return sorted({*globals(), *_NAMESPACES, *_namespace._names()} - {*_LAYERS})


if _typing.TYPE_CHECKING:
    from ferrum_numba import blas as blas
    from ferrum_numba import cuda as cuda
    from ferrum_numba import distributed as distributed
    from ferrum_numba import dnn as dnn
    from ferrum_numba import fft as fft
    from ferrum_numba import forge as forge
    from ferrum_numba import linalg as linalg
    from ferrum_numba import ndimage as ndimage
    from ferrum_numba import random as random
    from ferrum_numba import signal as signal
    from ferrum_numba import sparse as sparse
    from ferrum_numba.blas.einstein import *
    from ferrum_numba.blas.numpy_products import *
    from ferrum_numba.tensor.namespace import *
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in _NAMESPACES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name == "__all__":
            return [public for public in __dir__() if not public.startswith("_")]
        return globals().setdefault(name, _namespace._find(name))
