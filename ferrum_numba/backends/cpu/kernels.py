"""Finding, compiling and loading CPU kernels."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Protocol
from weakref import WeakValueDictionary

from ferrum_numba.jit import cache
from ferrum_numba.jit.loader import LoadedCode, host_cpu


class CpuKernel(Protocol):
    """A frozen record whose repr names everything that the kernel is specialised on."""

    def build(self) -> Callable[..., None]:
        """The Python function, of int64 arguments, for Numba to compile."""


@functools.cache
def vector_bytes() -> int:
    _, features = host_cpu()
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


def compile_kernel(kernel: CpuKernel) -> cache.Binary:
    def build() -> cache.Binary:
        from ferrum_numba.jit.host import compile_object

        return compile_object(kernel.build())

    name, features = host_cpu()
    return cache.cached(f"{type(kernel).__module__}.{kernel!r} {name} {sorted(features)}", build)


_loaded: WeakValueDictionary[CpuKernel, LoadedCode] = WeakValueDictionary()


def load_kernel(kernel: CpuKernel) -> LoadedCode:
    """The kernel's code, which is unloaded when the last plan that holds it goes."""
    code = _loaded.get(kernel)
    if code is None:
        code = _loaded[kernel] = LoadedCode(compile_kernel(kernel))
    return code


def as_callable(code: LoadedCode, arguments: int) -> Callable[..., None]:
    """A Python function that runs the code without the GIL, and keeps it loaded."""
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(code.address)
    function.code = code  # type: ignore[attr-defined]
    return function
