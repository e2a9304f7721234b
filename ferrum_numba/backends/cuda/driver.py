"""The seam between the library and the CUDA driver: nothing else calls cuda-bindings.

Handles and addresses are plain ints. Except for `device_count`, `limits` and `enter`, a method
acts on the device that has been entered.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.errors import DeviceError

_MAX_PARAMETER_BYTES = 4096
_Attribute = cu.CUdevice_attribute


def _check(returned: tuple[Any, ...]) -> Any:
    status, *results = returned
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        _, text = cu.cuGetErrorString(status)
        raise DeviceError(f"{status.name}: {(text or b'').decode()}")
    return results[0] if len(results) == 1 else results


class _Parameters(threading.local):
    """A launch releases the GIL, so each thread passes its arguments in a buffer of its own."""

    def __init__(self) -> None:
        buffer, size = ctypes.create_string_buffer(_MAX_PARAMETER_BYTES), ctypes.c_size_t()
        # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END
        self.extra = (ctypes.c_void_p * 5)(
            1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0
        )
        self.slots = buffer, size, ctypes.addressof(self.extra)


@contextmanager
def _outside_capture() -> Iterator[None]:
    """Allow calls that a graph capture in progress would otherwise forbid."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = _check(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        _check(cu.cuThreadExchangeStreamCaptureMode(previous))


@functools.lru_cache(maxsize=256)
def _cluster_config(blocks: int, threads: int, shared_bytes: int, cluster: int, stream: int) -> Any:
    attribute, config = cu.CUlaunchAttribute(), cu.CUlaunchConfig()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape = attribute.value.clusterDim
    shape.x, shape.y, shape.z = cluster, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, cu.CUstream(stream)
    config.attrs, config.numAttrs = [attribute], 1
    return config


class Driver:
    image_format = "cubin"  # or "ptx": what `load` takes

    def __init__(self) -> None:
        try:
            _check(cu.cuInit(0))
        except (RuntimeError, OSError) as error:  # cuda-bindings found no driver library
            raise DeviceError(f"the NVIDIA driver did not start ({error})") from error
        self._contexts: dict[int, Any] = {}
        self._parameters = _Parameters()

    def version(self) -> tuple[int, int]:
        """The newest CUDA that the driver supports."""
        major, rest = divmod(_check(cu.cuDriverGetVersion()), 1000)
        return major, rest // 10

    def device_count(self) -> int:
        return _check(cu.cuDeviceGetCount())

    def limits(self, index: int) -> Limits:
        device = _check(cu.cuDeviceGet(index))

        def attribute(name: str) -> int:
            which = getattr(_Attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _check(cu.cuDeviceGetAttribute(which, device))

        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        return Limits(
            name=_check(cu.cuDeviceGetName(128, device)).split(b"\0")[0].decode(),
            capability=capability,
            architecture=capability,
            sm_count=attribute("MULTIPROCESSOR_COUNT"),
            shared_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            shared_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            l2_bytes=attribute("L2_CACHE_SIZE"),
            memory_bytes=_check(cu.cuDeviceTotalMem(device)),
        )

    def enter(self, index: int) -> bool:
        """Make a device's primary context current. True means that `leave` must follow."""
        context = self._contexts.get(index)
        if context is None:
            device = _check(cu.cuDeviceGet(index))
            context = self._contexts[index] = int(_check(cu.cuDevicePrimaryCtxRetain(device)))
        current = int(cu.cuCtxGetCurrent()[1])
        if current == context:
            return False
        if current == 0 and index == 0:  # what the CUDA runtime would pick for this thread anyway
            _check(cu.cuCtxSetCurrent(context))
            return False
        _check(cu.cuCtxPushCurrent(context))
        return True

    def leave(self) -> None:
        _check(cu.cuCtxPopCurrent())

    def synchronize(self) -> None:
        _check(cu.cuCtxSynchronize())

    def load(self, image: bytes, entry: str, shared_bytes: int) -> tuple[int, int]:
        """A module and its function."""
        with _outside_capture():
            module = _check(cu.cuModuleLoadData(image))
            function = _check(cu.cuModuleGetFunction(module, entry.encode()))
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _check(cu.cuFuncSetAttribute(function, limit, shared_bytes))
        return int(module), int(function)

    def unload(self, module: int) -> None:
        with _outside_capture():
            _check(cu.cuModuleUnload(module))

    def launcher(
        self, function: int, blocks: int, threads: int, shared_bytes: int, cluster: int
    ) -> Callable[[int, bytes], None]:
        """A function of a stream and the packed arguments. Grids and blocks have one dimension."""
        handle, parameters = cu.CUfunction(function), self._parameters
        launch_kernel, default_stream = cu.cuLaunchKernel, cu.CUstream(0)

        def launch(stream: int, packed: bytes) -> None:
            buffer, size, extra = parameters.slots
            buffer.raw, size.value = packed, len(packed)
            if cluster == 1:
                queue = stream or default_stream
                returned = launch_kernel(
                    handle, blocks, 1, 1, threads, 1, 1, shared_bytes, queue, 0, extra
                )
            else:
                returned = cu.cuLaunchKernelEx(
                    _cluster_config(blocks, threads, shared_bytes, cluster, stream),
                    handle,
                    0,
                    extra,
                )
            if returned[0]:
                _check(returned)

        return launch

    def create_pool(self, index: int, kept_bytes: int) -> int:
        """A stream-ordered pool that keeps up to `kept_bytes` of freed memory for reuse."""
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = index
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with _outside_capture():
            pool = _check(cu.cuMemPoolCreate(properties))
            _check(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(kept_bytes)))
        return int(pool)

    def allocate(self, pool: int, nbytes: int, stream: int) -> int:
        return int(_check(cu.cuMemAllocFromPoolAsync(nbytes, pool, stream)))

    def free(self, pointer: int, stream: int) -> None:
        _check(cu.cuMemFreeAsync(pointer, stream))

    def upload_table(self, host_pointer: int, nbytes: int) -> int:
        """Copy data to memory of its own, ready for every stream, without waiting for any."""
        with _outside_capture():
            pointer = int(_check(cu.cuMemAlloc(nbytes)))
            stream = self.create_stream()
            self.copy(pointer, host_pointer, nbytes, stream)
            self.synchronize_stream(stream)
            self.destroy_stream(stream)
        return pointer

    def free_table(self, pointer: int) -> None:
        """Waits for the kernels that are queued."""
        with _outside_capture():
            _check(cu.cuMemFree(pointer))

    def allocate_pinned(self, nbytes: int) -> int:
        return int(_check(cu.cuMemHostAlloc(nbytes, cu.CU_MEMHOSTALLOC_PORTABLE)))

    def free_pinned(self, pointer: int) -> None:
        with _outside_capture():
            _check(cu.cuMemFreeHost(pointer))

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Either address may be on the host."""
        _check(cu.cuMemcpyAsync(target, source, nbytes, stream))

    def device_of(self, pointer: int) -> int:
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_check(cu.cuPointerGetAttribute(ordinal, pointer)))

    def create_stream(self) -> int:
        return int(_check(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))))

    def destroy_stream(self, stream: int) -> None:
        _check(cu.cuStreamDestroy(stream))

    def synchronize_stream(self, stream: int) -> None:
        _check(cu.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        return bool(cu.cuStreamIsCapturing(stream)[1])

    def wait_event(self, stream: int, event: int) -> None:
        _check(cu.cuStreamWaitEvent(stream, event, 0))

    def create_event(self, timing: bool) -> int:
        flags = 0 if timing else int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return int(_check(cu.cuEventCreate(flags)))

    def destroy_event(self, event: int) -> None:
        _check(cu.cuEventDestroy(event))

    def record_event(self, event: int, stream: int) -> None:
        _check(cu.cuEventRecord(event, stream))

    def synchronize_event(self, event: int) -> None:
        _check(cu.cuEventSynchronize(event))

    def event_is_done(self, event: int) -> bool:
        with _outside_capture():
            returned = cu.cuEventQuery(event)
        if returned[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        _check(returned)
        return True

    def elapsed_ms(self, start: int, end: int) -> float:
        return _check(cu.cuEventElapsedTime(start, end))
