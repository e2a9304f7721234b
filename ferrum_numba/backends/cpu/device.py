"""The host as a device."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cached_property

import numpy as np

from ferrum_numba.core.adapters import numpy_address
from ferrum_numba.core.device import Device, Storage

_CACHE_LINE, _BYTE = 64, np.dtype(np.uint8)


class CpuDevice(Device):
    type = "cpu"
    index = 0

    @property
    def name(self) -> str:
        from ferrum_numba.jit.loader import host_cpu

        return host_cpu()[0]

    @cached_property
    def memory_bytes(self) -> int:
        if sys.platform == "win32":  # no sysconf; allocation itself fails early there
            return sys.maxsize
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def allocate(self, nbytes: int) -> Storage:
        array = np.empty(nbytes + _CACHE_LINE, _BYTE)
        return Storage(numpy_address(array) + _CACHE_LINE - 1 & -_CACHE_LINE, array)

    def copy_bytes(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def __str__(self) -> str:
        return "cpu"

    def __reduce__(self) -> str:
        return "CPU"


CPU = CpuDevice()
