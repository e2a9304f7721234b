"""Reading and making DLPack capsules.

NumPy makes our capsules, from an array that it never dereferences, and we correct their device and
dtype. That leaves releasing them, which can happen on any thread at any time, to NumPy's C code.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType, dtype_named
from ferrum_numba.core.layout import Layout, alignment_of, contiguous_strides
from ferrum_numba.core.registry import find_device

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
_DEVICE_TYPES = {CPU: "cpu", CUDA: "cuda", CUDA_PINNED: "cpu", CUDA_MANAGED: "cuda"}
_SIZED_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_WHOLE_CODES = {
    6: "bool", 7: "float8_e3m4", 8: "float8_e4m3", 9: "float8_e4m3b11fnuz", 10: "float8_e4m3fn",
    11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz", 14: "float8_e8m0fnu",
}  # fmt: skip
_CODES = {name: code for code, name in (_SIZED_CODES | _WHOLE_CODES).items()}
_READ_ONLY_FLAG = 1


class _Description(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("steps", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", _Description),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_Description, bool]:
    """The description inside a capsule, and whether its memory may be written."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Description.from_address(address), True
    versioned = _Versioned.from_address(address)
    return versioned.description, not versioned.flags & _READ_ONLY_FLAG


def device_code(device: Device) -> tuple[int, int]:
    return {"cpu": CPU, "cuda": CUDA}[device.type], device.index


def device_from_code(device_type: int, index: int) -> Device:
    if device_type not in _DEVICE_TYPES:
        raise TypeError(f"the array is on DLPack device type {device_type}; use the CPU or CUDA")
    name = _DEVICE_TYPES[device_type]
    return find_device(name, 0 if name == "cpu" else index)


def _dtype(description: _Description) -> DType:
    code, bits = description.code, description.bits
    if description.lanes != 1 or bits % 8 or code not in _CODES.values():
        raise TypeError(f"DLPack dtype code {code} with {bits} bits is not supported")
    return dtype_named(_WHOLE_CODES.get(code) or f"{_SIZED_CODES[code]}{bits}")


def read(capsule: Any) -> tuple[int, Layout, bool]:
    """Address, layout and writability. The memory stays valid while the capsule is held."""
    description, writable = _open(capsule)
    dtype, shape = _dtype(description), tuple(description.shape[: description.ndim])
    strides = contiguous_strides(shape, dtype.itemsize)
    if description.steps:
        # CuPy divides a negative stride as if it were unsigned, which wrapping around undoes.
        steps = description.steps[: description.ndim]
        strides = tuple(ctypes.c_int64(step * dtype.itemsize).value for step in steps)
    pointer = (description.data or 0) + description.byte_offset
    return pointer, Layout(shape, strides, dtype, alignment_of(pointer)), writable


def export(view: np.ndarray[Any, Any], device: Device, max_version: tuple[int, int] | None) -> Any:
    """A capsule for `view`, whose address may be on `device`."""
    name, foreign = view.dtype.name, view.dtype.type.__module__ != "numpy"
    capsule = (view.view(f"u{view.itemsize}") if foreign else view).__dlpack__(
        max_version=max_version
    )
    description, _ = _open(capsule)
    description.device_type, description.device_index = device_code(device)
    if foreign:
        description.code = _CODES["bfloat" if name == "bfloat16" else name]
    if view.size == 0:
        description.data = None
    return capsule
