"""From a planner's list of launches to a function that queues them."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from ferrum_numba.backends.cuda.calls import KernelCall
from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.tensor_maps import MAP_BYTES, TensorMap
from ferrum_numba.core import device as core
from ferrum_numba.core.errors import Unsupported
from ferrum_numba.core.plans import Plan, Runner, Table
from ferrum_numba.jit import cache

_MAX_BLOCKS = 2**31 - 1
_INT64 = np.dtype(np.int64)


class Resources(NamedTuple):
    """What a block needs. `blocks_per_sm` caps its registers so that this many fit together.

    A kernel that `follows` may, from sm_90 on, start before the one ahead of it has ended,
    so it calls `ptx_async.wait_for_earlier_launches` before it touches global memory. Blocks that
    run `together` may wait for each other, so all must fit on the card at once.
    """

    threads: int
    shared_bytes: int = 0
    blocks_per_sm: int = 1
    cluster: int = 1
    follows: bool = False
    together: bool = False


class GpuKernel(Protocol):
    """A frozen record whose repr names everything that the kernel is specialised on."""

    @property
    def resources(self) -> Resources: ...

    def build(self) -> Any:
        """The `@cuda.jit` function."""


class Buffer(NamedTuple):
    """An address that changes from call to call: one of the runner's pointers, plus bytes.

    A scalar operand's slot holds its bits; `word` picks a half of a complex128's.
    """

    slot: int
    offset: int = 0
    word: int | None = None


@dataclass(frozen=True)
class Launch:
    """The kernel's parameters are the `buffers`, then `constants` as one named tuple.

    Constants are ints (int64), NumPy scalars, Tables (their addresses) and tuples of these. With
    `as_tuple`, the buffers are one parameter too, so that a kernel can take any number of them.
    The `tensor_maps` are passed by value, and the kernel finds them with `ptx_async.tensor_map`.
    """

    kernel: GpuKernel
    blocks: int
    buffers: tuple[Buffer, ...]
    constants: tuple[Any, ...]
    as_tuple: bool = False
    tensor_maps: tuple[TensorMap, ...] = ()

    @property
    def signature(self) -> tuple[Any, ...]:
        addresses = (_INT64,) * len(self.buffers)
        return (*((addresses,) if self.as_tuple else addresses), _dtypes(self.constants))


def _dtypes(constant: Any) -> Any:
    if not isinstance(constant, tuple):
        return constant.dtype if isinstance(constant, np.generic) else _INT64
    return getattr(constant, "_make", tuple)([_dtypes(item) for item in constant])


def _flatten(constant: Any) -> Iterator[Any]:
    if isinstance(constant, tuple):
        for item in constant:
            yield from _flatten(item)
    else:
        yield constant


def _start(launch: Launch, limits: Limits, image_format: str) -> Callable[[], cache.Binary]:
    """Numba's third of the work. The rest releases the GIL, and any thread may do it."""
    from ferrum_numba.jit import gpu

    threads, _, blocks_per_sm, *_ = launch.kernel.resources
    translate = gpu.start_ptx(
        launch.kernel.build(), launch.signature, limits.architecture, threads, blocks_per_sm
    )

    def finish() -> cache.Binary:
        ptx = translate()
        if launch.tensor_maps:
            ptx = gpu.with_first_parameter(ptx, "tensor_maps", MAP_BYTES * len(launch.tensor_maps))
        (entry,) = re.findall(r"\.entry\s+([^\s(]+)", ptx)
        image = ptx.encode() if image_format == "ptx" else gpu.assemble(ptx, limits.capability)
        return cache.Binary(entry, image)

    return finish


def description_of(launch: Launch, limits: Limits, image_format: str) -> str:
    """What the disk cache knows the launch's kernel by."""
    kernel, target = launch.kernel, (limits.architecture, limits.capability, image_format)
    return (
        f"{type(kernel).__module__}.{kernel!r} {launch.signature, len(launch.tensor_maps)} {target}"
    )


def compile_kernels(
    launches: Iterable[Launch], limits: Limits, image_format: str = "cubin"
) -> list[cache.Binary]:
    """From the disk cache if they are there. No GPU is needed."""
    arguments = [(launch, limits, image_format) for launch in launches]
    return cache.cached_together((description_of(*x), partial(_start, *x)) for x in arguments)


def compile_kernel(launch: Launch, limits: Limits, image_format: str = "cubin") -> cache.Binary:
    return compile_kernels([launch], limits, image_format)[0]


class _LoadedKernel:
    def __init__(self, device: Device, launch: Launch, binary: cache.Binary) -> None:
        entry, image = binary
        shared_bytes = launch.kernel.resources.shared_bytes
        module = device.do(device.driver.load_module, image)
        device.release_with(self, device.driver.unload, module)
        self.function = device.do(device.driver.function, module, entry, shared_bytes)


class LoadedTable:
    def __init__(self, device: Device, table: Table) -> None:
        data = np.ascontiguousarray(table.compute(*table.arguments))
        self.nbytes = data.nbytes
        self.pointer = 0
        if data.nbytes:
            self.pointer = device.do(device.driver.upload_table, data.ctypes.data, data.nbytes)
            device.release_with(self, device.driver.free_table, self.pointer)


# Plans share kernels and tables, which go when the last plan that holds them does.
_loaded: WeakValueDictionary[Any, Any] = WeakValueDictionary()
# Another library's graph can be replayed at any time, so what it uses is never released.
_captured: set[Any] = set()


def load_kernels(device: Device, launches: Sequence[Launch]) -> list[_LoadedKernel]:
    """One for each launch. They stay loaded for as long as they are held."""
    keys = [(device, x.kernel, x.signature, len(x.tensor_maps)) for x in launches]
    distinct = dict(zip(keys, launches, strict=True))
    found: dict[Any, Any] = {key: _loaded.get(key) for key in distinct}
    if missing := {key: launch for key, launch in distinct.items() if found[key] is None}:
        binaries = compile_kernels(missing.values(), device.limits, device.driver.image_format)
        for (key, launch), binary in zip(missing.items(), binaries, strict=True):
            found[key] = _loaded.setdefault(key, _LoadedKernel(device, launch, binary))
    return [found[key] for key in keys]


def hold_for_graph(device: Device, resources: Iterable[Any]) -> None:
    """Keep kernels and tables for as long as the graph that is being captured may run."""
    recording = device.current_stream().recording
    (_captured if recording is None else recording.held).update(resources)


def _load(device: Device, launches: Sequence[Launch]) -> Runner:
    kernels = load_kernels(device, launches)
    held: set[Any] = set(kernels)

    def number(constant: Any) -> Any:
        if not isinstance(constant, Table):
            return constant
        key = device, constant
        held.add(table := _loaded.get(key) or _loaded.setdefault(key, LoadedTable(*key)))
        return table.pointer

    def bind(launch: Launch, kernel: _LoadedKernel) -> KernelCall:
        threads, shared_bytes, _, cluster, follows, together = launch.kernel.resources
        codes = "".join(dtype.char for dtype in _flatten(_dtypes(launch.constants)))
        constants = struct.pack(codes, *map(number, _flatten(launch.constants)))
        return KernelCall(
            kernel.function,
            launch.blocks,
            threads,
            shared_bytes,
            cluster,
            launch.buffers,
            codes,
            constants,
            launch.tensor_maps,
            follows and device.limits.architecture >= 90,
            together,
        )

    calls = list(map(bind, launches, kernels))
    on_capture = partial(hold_for_graph, device, held)
    run = device.do(device.driver.launcher, device.index, calls, on_capture)
    return Runner(run, sum(item.nbytes for item in held if isinstance(item, LoadedTable)))


def gpu_plan(
    device: core.Device, algorithm: str, launches: Sequence[Launch], scratch_bytes: int = 0
) -> Plan:
    assert isinstance(device, Device)
    if any(launch.blocks > _MAX_BLOCKS for launch in launches):
        raise Unsupported(f"the problem needs more than {_MAX_BLOCKS} blocks in one launch")
    return Plan(algorithm, tuple(launches), scratch_bytes, partial(_load, device, launches))
