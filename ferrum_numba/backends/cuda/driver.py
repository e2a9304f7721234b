"""The seam between the library and the CUDA driver: nothing else calls cuda-bindings.

Handles and addresses are plain ints. A method that is not given a device's index acts on the
device that has been entered.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from ferrum_numba.backends.cuda.calls import KernelCall
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES, TensorMap
from ferrum_numba.core.errors import DeviceError

_Attribute = cu.CUdevice_attribute
_MAP_ELEMENTS = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


def _check(returned: tuple[Any, ...]) -> Any:
    status, *results = returned
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        _, text = cu.cuGetErrorString(status)
        raise DeviceError(f"{status.name}: {(text or b'').decode()}")
    return results[0] if len(results) == 1 else results


def _encode(tensor_map: TensorMap, address: int) -> Any:
    _, itemsize, shape, strides, box, pixels = tensor_map
    promotion = "NONE" if strides[0] % 32 else "L2_256B"  # which slows rows that split sectors
    encode, steps = cu.cuTensorMapEncodeTiled, (1,) * len(shape)
    sides: tuple[Any, ...] = ([cu.cuuint32_t(side) for side in box],)
    if pixels:
        encode, steps = cu.cuTensorMapEncodeIm2col, (1, *pixels.strides, 1)
        sides = list(pixels.lower), list(pixels.upper), *box
    return _check(
        encode(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_ELEMENTS[itemsize]}"),
            len(shape),
            address,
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


def _with_tensor_maps(
    fill: Callable[..., None], maps: Sequence[TensorMap], start: int
) -> Callable[..., None]:
    """Each map is encoded once, among the arguments; a later call only changes its address."""
    count, replace_address = len(maps), cu.cuTensorMapReplaceAddress
    places = [cu.CUtensorMap(start + MAP_BYTES * position) for position in range(count)]
    current: list[int | None] = [None] * count

    def fill_all(*addresses: int) -> None:
        for position, known in enumerate(current):
            address = addresses[position]
            if address == known:
                continue
            if known is None:
                encoded = _encode(maps[position], address)
                ctypes.memmove(places[position].getPtr(), encoded.getPtr(), MAP_BYTES)
            elif (returned := replace_address(places[position], address))[0]:
                _check(returned)
            current[position] = address
        fill(*addresses[count:])

    return fill_all


def _as_extra(start: int, size: ctypes.c_size_t) -> Any:
    """CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END."""
    return (ctypes.c_void_p * 5)(1, start, 2, ctypes.addressof(size), 0)


def _as_pointers(function: Any, start: int, nbytes: int) -> Any:
    """One to each argument, which is the only way that a graph takes a cooperative launch's."""
    pointers: list[int] = []
    offset = size = 0
    while offset + size < nbytes:
        offset, size = _check(cu.cuFuncGetParamInfo(function, len(pointers)))
        pointers.append(start + offset)
    return (ctypes.c_void_p * len(pointers))(*pointers)


class _PreparedCalls(threading.local):
    """A launch releases the GIL, so each thread passes its arguments in buffers of its own."""

    def __init__(self, calls: Sequence[KernelCall]) -> None:
        self._held: list[Any] = []
        self.calls = [self._prepare(call) for call in calls]

    def _prepare(self, call: KernelCall) -> tuple[Any, ...]:
        function, maps = cu.CUfunction(call.function), call.tensor_maps
        # An aligned parameter does not start at 0, though it is the first.
        padding = _check(cu.cuFuncGetParamInfo(function, 0))[0] if maps else 0
        before = padding + MAP_BYTES * len(maps)
        arguments = bytes(before + call.addresses.size) + call.constants
        buffer = ctypes.create_string_buffer(MAP_BYTES + len(arguments))
        skip = -(ctypes.addressof(buffer) + padding) % MAP_BYTES
        start, size = ctypes.addressof(buffer) + skip, ctypes.c_size_t(len(arguments))
        ctypes.memmove(start, arguments, len(arguments))
        given = (
            _as_pointers(function, start, size.value) if call.together else _as_extra(start, size)
        )
        self._held.append((size, given))
        fill: Callable[..., None] = functools.partial(
            call.addresses.pack_into, memoryview(buffer).cast("B"), skip + before
        )
        if maps:
            fill = _with_tensor_maps(fill, maps, start + padding)
        is_special = call.cluster > 1 or call.follows or call.together
        attributes = (call.cluster, call.follows, call.together) if is_special else None
        grid = call.blocks, call.threads, call.shared_bytes, attributes
        return fill, call.pick, function, *grid, ctypes.addressof(given)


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
def _launch_config(
    blocks: int, threads: int, shared_bytes: int, attributes: tuple[int, bool, bool], stream: int
) -> Any:
    cluster, follows, together = attributes
    clustered, following, cooperative = (cu.CUlaunchAttribute() for _ in attributes)
    clustered.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape = clustered.value.clusterDim
    shape.x, shape.y, shape.z = cluster, 1, 1
    following.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    following.value.programmaticStreamSerializationAllowed = 1
    cooperative.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    wanted = [clustered] * (cluster > 1) + [following] * follows + [cooperative] * together
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, cu.CUstream(stream)
    config.attrs, config.numAttrs = wanted, len(wanted)
    return config


class Driver:
    image_format = "cubin"  # or "ptx": what `load_module` takes

    def __init__(self) -> None:
        try:
            _check(cu.cuInit(0))
        except (RuntimeError, OSError) as error:  # cuda-bindings found no driver library
            raise DeviceError(f"the NVIDIA driver did not start ({error})") from error
        self.contexts: dict[int, Any] = {}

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
        context = self.contexts.get(index)
        if context is None:
            device = _check(cu.cuDeviceGet(index))
            context = self.contexts[index] = _check(cu.cuDevicePrimaryCtxRetain(device))
        current = cu.cuCtxGetCurrent()[1]
        if current == context:
            return False
        if index == 0 == int(current):  # what the CUDA runtime would pick for this thread anyway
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
        """`launch(stream, *pointers)` queues the calls, entering the device if it has to.

        This is most of the time that a small call takes, so it is kept flat.
        """
        prepared, contexts = _PreparedCalls(calls), self.contexts
        current_context, is_capturing = cu.cuCtxGetCurrent, cu.cuStreamIsCapturing
        launch_kernel, default_stream = cu.cuLaunchKernel, cu.CUstream(0)

        def launch(stream: int, *pointers: int) -> None:
            pushed = current_context()[1] != contexts.get(index, False) and self.enter(index)
            try:
                if stream and is_capturing(stream)[1]:
                    on_capture()
                queue = stream or default_stream
                for fill, pick, function, blocks, threads, shared, special, given in prepared.calls:
                    fill(*pick(pointers))
                    if special is None:
                        returned = launch_kernel(
                            function, blocks, 1, 1, threads, 1, 1, shared, queue, 0, given
                        )
                    else:
                        config = _launch_config(blocks, threads, shared, special, stream)
                        pointers_or_extra = (given, 0) if special[-1] else (0, given)
                        returned = cu.cuLaunchKernelEx(config, function, *pointers_or_extra)
                    if returned[0]:
                        _check(returned)
            finally:
                if pushed:
                    self.leave()

        return launch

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
        extra = _as_extra(ctypes.addressof(buffer), size)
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
