"""`Tensor`: a strided array on any device."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.core import dispatch
from ferrum_numba.core.device import Device, Storage
from ferrum_numba.core.kinds import Allocator, Kind
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, alignment_of, numpy_view
from ferrum_numba.tensor import dlpack, printing, staging
from ferrum_numba.tensor.methods import Methods
from ferrum_numba.tensor.strided import API_VERSIONS

_LEGACY_DEFAULT_STREAM = 1  # how the array protocols spell stream 0
_new_object = object.__new__


class Tensor(Methods):
    """An array that stays on its device. Make one with `asarray`, `zeros` and their kin.

    Strides are in bytes. Other libraries read and write it without a copy through DLPack, the
    CUDA Array Interface (on a GPU) and NumPy's array protocol (on the CPU).
    """

    __slots__ = ("__weakref__",)
    _storage: Storage

    def __init__(
        self,
        storage: Storage,
        layout: Layout,
        device: Device,
        offset: int = 0,
        writable: bool = True,
    ) -> None:
        self._storage, self._pointer, self._writable = storage, storage.pointer + offset, writable
        self.shape, self.strides, self.dtype = layout.shape, layout.strides, layout.dtype
        self.device = device

    def numpy(self) -> np.ndarray[Any, Any]:
        """A view of a CPU Tensor, or a copy of a GPU Tensor, which waits for its work."""
        if self.device.type == "cpu":
            return numpy_view(self._pointer, self._layout, self._storage, self._writable)
        if self.size > 1 and not self._layout.is_contiguous:
            self._storage.settle(self.device.stream_handle())
            return dispatch.execute(dispatch.COPY, (), [self], None).numpy()
        host = np.empty(self.shape, self.dtype)
        self._storage.settle(self.device.stream_handle())
        staging.download(self._pointer, host, self.device)
        return host

    __repr__, __str__ = printing.as_repr, printing.as_str

    def __reduce__(self) -> tuple[Any, ...]:
        return from_host, (self.numpy().copy(), self.device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"api_version must be one of {API_VERSIONS}, got {api_version!r}")
        return sys.modules["ferrum_numba"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from ferrum_numba.tensor.numpy_calls import call_ufunc

        return call_ufunc(self, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from ferrum_numba.tensor.numpy_calls import call_function

        return call_function(self, function, types, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if self.device.type != "cpu":
            raise TypeError(f"this Tensor is on {self.device}; copy it to the host with .numpy()")
        return np.array(self.numpy(), dtype, copy=copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self.device.type != "cpu" or self.dtype.isbuiltin != 1 or self.size == 0:
            raise AttributeError("__array_interface__ describes only NumPy's dtypes on the CPU")
        return self.numpy().__array_interface__

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.type != "cuda" or self.dtype.type.__module__ != "numpy":
            raise AttributeError("__cuda_array_interface__ describes only NumPy's dtypes on a GPU")
        stream = self.device.stream_handle()
        self._storage.use()
        self._storage.export(stream)
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self._layout.is_contiguous else self.strides,
            "typestr": self.dtype.str,
            "data": (self._pointer if self.size else 0, not self._writable),
            "stream": stream or _LEGACY_DEFAULT_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != dlpack.CPU or copy is False:
                raise BufferError(f"a Tensor on {self.device} cannot be exported to {dl_device}")
            return dlpack.export(self.numpy(), dlpack.device_from_code(*dl_device), max_version)
        if copy:
            duplicate = dispatch.execute(dispatch.COPY, (), [self], None)
            return duplicate.__dlpack__(stream=stream, max_version=max_version)
        no_ordering = stream == -1
        self._storage.export(self.device.stream_handle() if no_ordering else stream or 0)
        view = numpy_view(self._pointer, self._layout, self._storage, self._writable)
        return dlpack.export(view, self.device, max_version)


def allocate(layout: Layout, device: Device) -> Tensor:
    return Tensor(device.allocate(layout.nbytes), layout, device)


def from_host(array: np.ndarray[Any, Any], device: Device) -> Tensor:
    """A copy of a NumPy array of native byte order."""
    tensor = allocate(Layout.contiguous(array.shape, array.dtype), device)
    staging.upload(array, tensor._pointer, device)
    return tensor


class TensorKind(Kind):
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        array._storage.use()
        pointer = array._pointer
        key = self, array.shape, array.strides, array.dtype, array.device, pointer % WIDEST_ACCESS
        return array, pointer, key

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        _, shape, strides, dtype, device, offset = key
        return Layout(shape, strides, dtype, alignment_of(offset)), device

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        nbytes, shape, strides, dtype = layout.nbytes, layout.shape, layout.strides, layout.dtype
        allocate = device.memory.allocate if isinstance(device, Gpu) else device.allocate

        def new(_: Any) -> tuple[Any, int]:
            """`Tensor(...)`, in half its time."""
            x = _new_object(Tensor)
            x._storage = storage = allocate(nbytes)
            x._pointer = pointer = storage.pointer
            x._writable, x.device = True, device
            x.shape, x.strides, x.dtype = shape, strides, dtype
            return x, pointer

        return new

    def stream_finder(self, device: Device) -> Callable[[], int]:
        return device.stream_handle

    def prepare_output(self, array: Any) -> None:
        if not array._writable:
            raise ValueError("out is read-only; pass a writable array")
        array._storage.claim()


TENSOR = TensorKind()
