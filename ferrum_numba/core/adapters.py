"""The kinds of NumPy, PyTorch, CuPy and Numba arrays.

A library is looked up in `sys.modules` once one of its arrays has been seen, never imported.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import dtype_named, is_numeric
from ferrum_numba.core.kinds import Allocator, Kind
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, alignment_of
from ferrum_numba.core.registry import find_device

_CACHE_LINE, _PAGE = 64, 4096
_WORTH_PLACING = 1 << 17  # bytes
_WORTH_ALIGNING = 1 << 15  # bytes; below this, aligning a result costs more than it gains
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def numpy_address(array: np.ndarray[Any, Any]) -> int:
    """NumPy's PyArray_DATA, part of its stable ABI, at a fifth of the cost of `.ctypes.data`."""
    return _word_at(id(array) + _DATA_FIELD).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int) -> tuple[Any, int]:
    """An array that starts on a cache line, and its address."""
    raw = np.empty(nbytes + _CACHE_LINE, np.uint8)
    address = numpy_address(raw)
    skip = -address % _CACHE_LINE
    return np.ndarray(shape, dtype, raw, skip), address + skip


def _placed_apart(shape: tuple[int, ...], dtype: Any, nbytes: int, source: int) -> tuple[Any, int]:
    """An aligned array that starts half a page from `source`, counting within a page.

    A heap puts arrays of a round size a few bytes past a round distance apart. The processor then
    takes each load of the one for a recent store to the other, which can double a kernel's time.
    """
    raw = np.empty(nbytes + _PAGE, np.uint8)
    address = numpy_address(raw)
    skip = (source - source % _CACHE_LINE + _PAGE // 2 - address) % _PAGE
    return np.ndarray(shape, dtype, raw, skip), address + skip


def _transposing(kind: Kind, layout: Layout, device: Device) -> Allocator:
    """An allocator for a dense layout, from the kind's for a contiguous one."""
    order = sorted(range(layout.ndim), key=lambda axis: -layout.strides[axis])
    stored = Layout.contiguous([layout.shape[axis] for axis in order], layout.dtype)
    new, axes = kind.allocator(stored, device), tuple(map(order.index, range(layout.ndim)))

    def allocate(like: Any) -> tuple[Any, int]:
        array, address = new(like)
        return array.transpose(axes), address

    return allocate


class NumpyKind(Kind):
    """Also lists, scalars and whatever else `np.asarray` takes."""

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        dtype = array.dtype
        if not dtype.isnative:
            return self.describe(array.astype(dtype.newbyteorder("=")))
        pointer = _word_at(id(array) + _DATA_FIELD).value
        return array, pointer, (self, array.shape, array.strides, dtype, pointer % WIDEST_ACCESS)

    def copies(self, array: Any) -> bool:
        return isinstance(array, np.generic | range) or not np.asarray(array).dtype.isnative

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        _, shape, strides, dtype, offset = key
        if not is_numeric(dtype):
            raise TypeError(f"expected an array of numbers, got one of dtype {dtype}")
        return Layout(shape, strides, dtype, alignment_of(offset)), find_device("cpu")

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        shape, dtype, nbytes = layout.shape, layout.dtype, layout.nbytes
        if not layout.is_contiguous:
            return _transposing(self, layout, device)
        if nbytes >= _WORTH_PLACING:
            return lambda like: _placed_apart(shape, dtype, nbytes, numpy_address(like))
        if nbytes >= _WORTH_ALIGNING:
            return lambda _: aligned_empty(shape, dtype, nbytes)

        def allocate(_: Any) -> tuple[Any, int]:
            array = np.empty(shape, dtype)
            return array, _word_at(id(array) + _DATA_FIELD).value

        return allocate

    def prepare_output(self, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"out must be an array, got {type(array).__name__}")
        if not array.flags.writeable:
            raise ValueError("out is read-only; pass a writable array")

    def write_back(self, array: Any, described: Any) -> None:
        if not array.dtype.isnative:
            np.copyto(array, described)


class TorchKind(Kind):
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(
                "this tensor's gradient is being recorded, and ferrum_numba has no autograd; "
                "pass tensor.detach() or call under torch.no_grad()"
            )
        if array.is_conj() or array.is_neg():
            array = array.resolve_conj().resolve_neg()
        try:
            pointer = array.data_ptr()
        except RuntimeError as error:
            raise TypeError(
                f"a {array.layout} tensor has no memory of its own to read ({error}); "
                "pass a dense one, outside torch.vmap and torch.compile"
            ) from None
        # An int is much quicker than a device. The CPU's is -1.
        place = array.get_device() if array.is_cuda else -1 if array.is_cpu else array.device
        key = self, array.shape, array.stride(), array.dtype, place, pointer % WIDEST_ACCESS
        return array, pointer, key

    def copies(self, array: Any) -> bool:
        return array.is_conj() or array.is_neg()

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        _, shape, steps, torch_dtype, place, offset = key
        try:
            dtype = dtype_named(str(torch_dtype).removeprefix("torch."))
        except (TypeError, AttributeError):
            raise TypeError(f"{torch_dtype} is not supported; convert it with .to()") from None
        strides = tuple(step * dtype.itemsize for step in steps)
        layout = Layout(tuple(shape), strides, dtype, alignment_of(offset))
        if isinstance(place, int):
            return layout, find_device("cuda", place) if place >= 0 else find_device("cpu")
        return layout, find_device(place.type, place.index or 0)

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        empty, shape = self._torch.empty_strided, layout.shape
        steps = tuple(stride // layout.dtype.itemsize for stride in layout.strides)
        dtype, place = getattr(self._torch, layout.dtype.name), self._torch.device(str(device))

        def allocate(_: Any) -> tuple[Any, int]:
            array = empty(shape, steps, dtype=dtype, device=place)
            return array, array.data_ptr()

        if device.type != "cuda":
            return allocate
        # What torch.compile's own code calls. It skips the dispatcher, a tenth of a small call.
        empty_here = self._torch._C._dynamo.guards._empty_strided_cuda
        current_device, index = self._torch._C._cuda_getDevice, device.index
        several = self._torch.cuda.device_count() > 1

        def allocate_on_gpu(like: Any) -> tuple[Any, int]:
            if several and current_device() != index:
                return allocate(like)
            array = empty_here(shape, steps, dtype)
            return array, array.data_ptr()

        return allocate_on_gpu

    def stream_finder(self, device: Device) -> Callable[[], int]:
        if device.type != "cuda":
            return super().stream_finder(device)
        # The public current_stream() builds an object, which takes longer than our launch.
        return partial(self._torch._C._cuda_getCurrentRawStream, device.index)

    def prepare_output(self, array: Any) -> None:
        # So that autograd notices if a tensor that it saved is overwritten.
        self._torch.autograd.graph.increment_version(array)

    def write_back(self, array: Any, described: Any) -> None:
        array.copy_(described)


class CupyKind(Kind):
    def __init__(self, cupy: Any) -> None:
        self._cupy, self._current_stream = cupy, cupy.cuda.get_current_stream
        self._captured: list[Any] = []

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        data = array.data
        pointer = data.ptr
        key = self, array.shape, array.strides, array.dtype, data.device_id, pointer % WIDEST_ACCESS
        return array, pointer, key

    def interpret(self, key: Any) -> tuple[Layout, Device]:
        _, shape, strides, dtype, index, offset = key
        return Layout(shape, strides, dtype, alignment_of(offset)), find_device("cuda", index)

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        if not layout.is_contiguous:
            return _transposing(self, layout, device)
        cupy, new = self._cupy, self._cupy.ndarray
        shape, dtype, index = layout.shape, layout.dtype, device.index
        current_device, several = (
            cupy.cuda.runtime.getDevice,
            cupy.cuda.runtime.getDeviceCount() > 1,
        )

        def allocate(like: Any) -> tuple[Any, int]:
            if several and current_device() != index:
                with cupy.cuda.Device(index):
                    return allocate(like)
            array = new(shape, dtype)
            return array, array.data.ptr

        return allocate

    def stream_finder(self, device: Device) -> Callable[[], int]:
        current_stream, index = self._current_stream, device.index
        return lambda: current_stream(index).ptr

    def release_scratch(self, scratch: Any, device: Device) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that a replay overwrites.
        stream = self._current_stream(device.index)
        if stream.ptr and stream.is_capturing():
            self._captured.append(scratch)


class NumbaKind(Kind):
    """Numba has no current stream: an array carries its own."""

    has_current_stream = allocates_any_order = False

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        pointer = array.__cuda_array_interface__["data"][0] or 0
        index = self._cuda.current_context().device.id
        key = self, array.shape, array.strides, array.dtype, index, pointer % WIDEST_ACCESS
        return array, pointer, key

    interpret = CupyKind.interpret

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        def allocate(like: Any) -> tuple[Any, int]:
            array = self._cuda.device_array(layout.shape, layout.dtype, stream=like.stream)
            return array, self.describe(array)[1]

        return allocate

    def stream(self, array: Any, device: Device) -> int:
        return array.__cuda_array_interface__.get("stream") or 0


NUMPY = NumpyKind()

# One kind serves a library's subclasses too, such as PyTorch's parameters.
_LIBRARIES = ("torch", "Tensor", cache(TorchKind)), ("cupy", "ndarray", cache(CupyKind))


def library_kind(cls: type) -> Kind | None:
    if issubclass(cls, np.ndarray | np.generic):
        return NUMPY
    for name, array_class, kind in _LIBRARIES:
        if issubclass(cls, getattr(sys.modules.get(name), array_class, ())):
            return kind(sys.modules[name])
    if getattr(cls, "__cuda_ndarray__", False):
        return NumbaKind(sys.modules["numba.cuda"])
    return None
