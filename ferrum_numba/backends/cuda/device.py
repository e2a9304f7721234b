"""GPUs."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ferrum_numba.backends.cuda import diagnosis, session
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.backends.cuda.memory import Memory, MemoryUsage
from ferrum_numba.backends.cuda.streams import Stream
from ferrum_numba.core import device as core
from ferrum_numba.core.errors import CaptureError
from ferrum_numba.core.registry import find_device

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.driver import Driver

_DEFAULT_STREAMS = {0, 1}  # the null handle and CU_STREAM_LEGACY name the same stream


class _EnteredStreams(threading.local):
    def __init__(self) -> None:
        self.stack: list[Stream] = []


class Device(core.Device):
    """A GPU: `Device(0)` is the first, and always the same object."""

    type = "cuda"
    driver: Driver
    limits: Limits
    memory: Memory
    default_stream: Stream
    entered_streams: _EnteredStreams
    idle_streams: deque[int]

    def __new__(cls, index: int = 0) -> Device:
        return find_device("cuda", index)  # type: ignore[return-value]

    @classmethod
    def open(cls, driver: Driver, index: int) -> Device:
        device = object.__new__(cls)
        device.driver, device.index = driver, index
        device.limits = driver.limits(index).capped()
        device.entered_streams, device.idle_streams = _EnteredStreams(), deque()
        device.default_stream = Stream(device, handle=0)
        device.memory = Memory(device)
        return device

    @classmethod
    def described(cls, limits: Limits) -> Device:
        """A card that is not here, which can only be planned for."""
        device = object.__new__(cls)
        device.limits, device.index = limits, 0
        return device

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.index,)

    @property
    def name(self) -> str:
        return self.limits.name

    @property
    def memory_bytes(self) -> int:
        return self.limits.memory_bytes

    @contextlib.contextmanager
    def entered(self) -> Iterator[Driver]:
        """The driver, with this device's primary context current."""
        pushed = self.driver.enter(self.index)
        try:
            yield self.driver
        finally:
            if pushed:
                self.driver.leave()

    def do(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """One call made as under `entered()`, at a third of its cost."""
        if not self.driver.enter(self.index):
            return action(*arguments)
        try:
            return action(*arguments)
        finally:
            self.driver.leave()

    def release_with(self, owner: object, action: Callable[..., Any], *arguments: Any) -> None:
        """Call `action` on this device when `owner` goes, unless the process is ending anyway."""
        process = os.getpid()

        def release() -> None:
            if os.getpid() == process:
                self.do(action, *arguments)

        weakref.finalize(owner, release).atexit = False

    def refuse_during_capture(self, action: str) -> None:
        if self.current_stream().recording is not None:
            raise CaptureError(
                f"{action} has to wait for the GPU, and nothing runs while fn.capture is "
                "recording; do it before the capture, or with the graph's results"
            )

    def sync(self) -> None:
        self.refuse_during_capture("Device.sync()")
        self.memory.sync_and_release()

    def memory_usage(self) -> MemoryUsage:
        """The bytes that Tensors and graphs use, and those that the pool holds in all."""
        return self.memory.usage()

    def release_memory(self) -> None:
        """Wait for the device and give the pool's unused memory back, for other libraries."""
        self.sync()
        self.memory.trim()

    def current_stream(self) -> Stream:
        """The innermost stream entered by this thread with `with`, else the default stream."""
        stack = self.entered_streams.stack
        return stack[-1] if stack else self.default_stream

    def stream_handle(self) -> int:
        stack = self.entered_streams.stack
        return stack[-1].handle if stack else 0

    def order(self, first: int, then: int) -> None:
        if first == then or {first, then} <= _DEFAULT_STREAMS:
            return
        with self.entered() as driver:
            event = driver.create_event(timing=False)
            driver.record_event(event, first)
            driver.wait_event(then, event)
            driver.destroy_event(event)

    def allocate(self, nbytes: int) -> core.Storage:
        return self.memory.allocate(nbytes)

    def borrow(self, pointer: int, owner: object) -> core.Storage:
        return self.memory.borrow(pointer, owner)

    def copy_bytes(self, target: int, source: int, nbytes: int) -> None:
        self.refuse_during_capture("copying to or from the host")
        stream = self.stream_handle()
        with self.entered() as driver:
            driver.copy(target, source, nbytes, stream)
            driver.synchronize_stream(stream)


@functools.cache
def _open_devices() -> tuple[Device, ...]:
    diagnosis.check_usable()
    driver = session.driver()
    return tuple(Device.open(driver, index) for index in range(driver.device_count()))


_opening = threading.Lock()


def all_devices() -> tuple[Device, ...]:
    if _open_devices.cache_info().currsize:
        return _open_devices()
    with _opening:  # two threads must not each make an object for the same GPU
        return _open_devices()
