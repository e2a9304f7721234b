"""The seam between the library and the CUDA driver: nothing else calls cuda-bindings.

Handles and addresses are plain ints. A method that is not given a device's index acts on the
device that has been entered.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from cuda.bindings import driver as cu

from ferrum_numba.backends.cuda.calls import KernelCall
from ferrum_numba.backends.cuda.launcher import Entries, launcher, prepare_launch
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.session import NO_CONTEXT
from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES, TensorMap
from ferrum_numba.core.errors import DeviceError

_Attribute = cu.CUdevice_attribute
_MAP_ELEMENTS = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}
_ANY_ADDRESS = 1 << 32
_OLDEST_CUDA = 12000


def _fail(code: int) -> NoReturn:
    status = cu.CUresult(code)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    _, text = cu.cuGetErrorString(status)
    raise DeviceError(f"{status.name}: {(text or b'').decode()}")


def _check(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        _fail(returned[0])
    return returned[1] if len(returned) == 2 else returned[1:]


def _encode(tensor_map: TensorMap) -> bytes:
    """For a made-up address, which each launch replaces."""
    _, itemsize, shape, strides, box, pixels = tensor_map
    promotion = "NONE" if strides[0] % 32 else "L2_256B"  # which slows rows that split sectors
    encode, steps = cu.cuTensorMapEncodeTiled, (1,) * len(shape)
    sides: tuple[Any, ...] = ([cu.cuuint32_t(side) for side in box],)
    if pixels:
        encode, steps = cu.cuTensorMapEncodeIm2col, (1, *pixels.strides, 1)
        sides = list(pixels.lower), list(pixels.upper), *box
    encoded = _check(
        encode(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_ELEMENTS[itemsize]}"),
            len(shape),
            _ANY_ADDRESS,
            [cu.cuuint64_t(size) for size in shape],
            [cu.cuuint64_t(stride) for stride in strides],
            *sides,
            [cu.cuuint32_t(step) for step in steps],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            getattr(cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)


@contextmanager
def _outside_capture() -> Iterator[None]:
    """Allow calls that a graph capture in progress would otherwise forbid."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = _check(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        _check(cu.cuThreadExchangeStreamCaptureMode(previous))


@functools.cache
def _entries() -> Entries:
    found = (cu.cuGetProcAddress(name.encode(), _OLDEST_CUDA, 0) for name in Entries._fields)
    return Entries(*(int(_check(returned)[0]) for returned in found))


class Driver:
    image_format = "cubin"  # or "ptx": what `load_module` takes

    def __init__(self) -> None:
        try:
            _check(cu.cuInit(0))
        except (RuntimeError, OSError) as error:  # cuda-bindings found no driver library
            raise DeviceError(f"the NVIDIA driver did not start ({error})") from error
        self.contexts = [ctypes.c_int64(NO_CONTEXT) for _ in range(self.device_count())]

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
        context, current = self.contexts[index].value, int(cu.cuCtxGetCurrent()[1] or 0)
        if current == context:
            return False
        if context == NO_CONTEXT:
            retained = _check(cu.cuDevicePrimaryCtxRetain(_check(cu.cuDeviceGet(index))))
            self.contexts[index].value = int(retained)
            return self.enter(index)
        if index == 0 == current:  # what the CUDA runtime would pick for this thread anyway
            _check(cu.cuCtxSetCurrent(context))
            return False
        _check(cu.cuCtxPushCurrent(context))
        return True

    def leave(self) -> None:
        _check(cu.cuCtxPopCurrent())

    def synchronize(self) -> None:
        _check(cu.cuCtxSynchronize())

    def load_module(self, image: bytes) -> int:
        with _outside_capture():
            return int(_check(cu.cuModuleLoadData(image)))

    def function(self, module: int, entry: str, shared_bytes: int) -> int:
        """A module's kernel, which may from now on be launched with so much shared memory."""
        with _outside_capture():
            function = _check(cu.cuModuleGetFunction(cu.CUmodule(module), entry.encode()))
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _check(cu.cuFuncSetAttribute(function, limit, shared_bytes))
        return int(function)

    def unload(self, module: int) -> None:
        with _outside_capture():
            _check(cu.cuModuleUnload(module))

    def launcher(
        self, index: int, calls: Sequence[KernelCall], on_capture: Callable[[], None]
    ) -> Callable[..., None]:
        """`launch(stream, *pointers)` queues the calls, entering the device if it has to."""
        prepare = functools.partial(prepare_launch, self, index, on_capture)
        return launcher(calls, _entries(), self.contexts[index], _encode, _fail, prepare)

    def launch(
        self,
        function: int,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        stream: int,
        arguments: bytes,
    ) -> None:
        """One launch in three dimensions, with nothing prepared."""
        buffer, size = ctypes.create_string_buffer(arguments), ctypes.c_size_t(len(arguments))
        # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0)
        where = *grid, *block, shared_bytes, cu.CUstream(stream)
        address = ctypes.addressof(extra) if arguments else 0
        _check(cu.cuLaunchKernel(cu.CUfunction(function), *where, 0, address))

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

    def pool_usage(self, pool: int) -> tuple[int, int]:
        """Bytes in use, and bytes taken from the card."""
        used, reserved = (
            int(_check(cu.cuMemPoolGetAttribute(pool, getattr(cu.CUmemPool_attribute, name))))
            for name in ("CU_MEMPOOL_ATTR_USED_MEM_CURRENT", "CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT")
        )
        return used, reserved

    def trim_pool(self, pool: int) -> None:
        _check(cu.cuMemPoolTrimTo(pool, 0))

    def free_bytes(self) -> int:
        return int(_check(cu.cuMemGetInfo())[0])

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
        return bool(_check(cu.cuStreamIsCapturing(stream)))

    def begin_capture(self, stream: int) -> None:
        """Relaxed, since compiling, allocating and other threads' work go on meanwhile."""
        _check(
            cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )

    def end_capture(self, stream: int) -> int:
        """An executable graph."""
        graph = _check(cu.cuStreamEndCapture(stream))
        try:
            return int(_check(cu.cuGraphInstantiate(graph, 0)))
        finally:
            _check(cu.cuGraphDestroy(graph))

    def launch_graph(self, graph: int, stream: int) -> None:
        _check(cu.cuGraphLaunch(graph, stream))

    def destroy_graph(self, graph: int) -> None:
        """A replay that is under way finishes first."""
        _check(cu.cuGraphExecDestroy(graph))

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
