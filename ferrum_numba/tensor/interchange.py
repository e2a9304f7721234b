"""Arrays of any other library, read through DLPack or the CUDA Array Interface."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import session
from ferrum_numba.core.kinds import Kind
from ferrum_numba.core.layout import Layout, alignment_of, contiguous_strides
from ferrum_numba.core.registry import find_device
from ferrum_numba.tensor import dlpack
from ferrum_numba.tensor.tensor import Tensor, TensorKind


def _through_dlpack(array: Any) -> Tensor:
    device = dlpack.device_from_code(*array.__dlpack_device__())
    stream = None if device.type == "cpu" else device.stream_handle() or 1
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # the protocol's way to find an exporter older than DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    pointer, layout, writable = dlpack.read(capsule)
    return Tensor(device.borrow(pointer, capsule), layout, device, writable=writable)


def _through_cuda_interface(array: Any) -> Tensor:
    interface = array.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind not in "biufc" or not dtype.isnative or interface.get("mask") is not None:
        raise TypeError(f"expected an unmasked GPU array of native numbers, got dtype {dtype.str}")
    strides = tuple(interface.get("strides") or contiguous_strides(shape, dtype.itemsize))
    pointer, read_only = interface["data"]
    device = find_device("cuda", session.driver().device_of(pointer) if pointer else 0)
    if interface.get("stream") is not None:
        device.order(interface["stream"], device.stream_handle())
    layout = Layout(shape, strides, dtype, alignment_of(pointer))
    return Tensor(device.borrow(pointer, array), layout, device, writable=not read_only)


def view_of(array: Any) -> Tensor:
    return (_through_dlpack if hasattr(array, "__dlpack__") else _through_cuda_interface)(array)


def is_immutable(array: Any) -> bool:
    """JAX marks nothing as read-only, but says that its arrays are immutable by this."""
    return hasattr(array, "at") and hasattr(array, "block_until_ready")


class ExporterKind(TensorKind):
    """Viewed as a Tensor. A result goes back through the namespace's `from_dlpack`, if any."""

    allocates_any_order = False

    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        return super().describe(view_of(array))

    def convert(self, result: Tensor, original: Any) -> Any:
        if not hasattr(original, "__array_namespace__"):
            return result
        return original.__array_namespace__().from_dlpack(result)

    def prepare_output(self, array: Any) -> None:
        if is_immutable(array):
            raise ValueError("out is immutable; leave it out and use the result")
        super().prepare_output(view_of(array))

    def write_back(self, array: Any, described: Any) -> None:
        # The protocols give no way to order the exporter's later work after ours.
        described.device.sync()


_EXPORTER = ExporterKind()


def exporter_kind(cls: type) -> Kind | None:
    exports = hasattr(cls, "__dlpack__") or hasattr(cls, "__cuda_array_interface__")
    return _EXPORTER if exports else None
