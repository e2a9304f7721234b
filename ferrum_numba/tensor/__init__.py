"""The library's own array, and moving data between devices. Importing this registers the kinds."""

from typing import Any

from ferrum_numba import backends  # noqa: F401  (registers the devices)
from ferrum_numba.core import adapters, dispatch, kinds, registry
from ferrum_numba.core.dispatch import COPY
from ferrum_numba.tensor import creation, dask_arrays, designs, interchange
from ferrum_numba.tensor.tensor import TENSOR, Tensor


def _follow_once_loaded(*call: Any) -> Any:
    from ferrum_numba.tensor.shortcuts import follower  # which loads LLVM

    dispatch.Native.follow = follower()
    return dispatch.Native.follow(*call)


dispatch.Native.follow = _follow_once_loaded
kinds.recognize(lambda cls: TENSOR if issubclass(cls, Tensor) else None)
kinds.recognize(adapters.library_kind)
kinds.recognize(dask_arrays.dask_kind)
kinds.recognize(interchange.exporter_kind)
kinds.recognize(lambda cls: adapters.NUMPY)
kinds.Transfer.to_device = designs.resident
kinds.Transfer.to_host = creation.asnumpy

registry.implement(
    COPY, cpu="ferrum_numba.tensor.copy:plan_on_cpu", cuda="ferrum_numba.tensor.copy:plan_on_gpu"
)
