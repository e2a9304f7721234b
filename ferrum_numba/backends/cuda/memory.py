"""GPU memory for Tensors: stream-ordered, and never reused while something may still touch it."""

from __future__ import annotations

import os
import sys
from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING

from ferrum_numba.backends.cuda.streams import Event, Stream
from ferrum_numba.core.device import Storage

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.device import Device

# Memory that another library has seen may be in use on streams we know nothing of, so it is freed
# only after the whole device has been waited for. This much of it may gather between two waits.
_MAX_RETIRED_BYTES = 256 << 20
_MAX_RETIRED_BLOCKS = 1024
# Asking the pool for a block and giving it back takes as long as a launch, so one small block of
# each recent size is kept for the default stream, which no graph can capture.
_MAX_SPARE_BYTES = 8 << 20
_MAX_SPARES = 16


class GpuStorage(Storage):
    """Memory from our pool or, with an `owner`, borrowed from another library."""

    guests: tuple[Stream, ...] = ()
    exported = False

    def __init__(
        self, memory: Memory, home: Stream, pointer: int, nbytes: int, owner: object = None
    ) -> None:
        self.pointer, self.nbytes, self.owner = pointer, nbytes, owner
        self.memory, self.home = memory, home

    def use(self) -> None:
        stream = self.memory.current_stream()
        if stream is not self.home and stream not in self.guests:
            self.settle(stream.handle)
            self.guests += (stream,)

    def claim(self) -> None:
        """The write waits for every earlier use, and every later use will wait for it."""
        stream = self.memory.current_stream()
        if self.guests or stream is not self.home:
            self.settle(stream.handle)
            self.home, self.guests = stream, ()

    def settle(self, stream: int) -> None:
        for used in (self.home, *self.guests):
            self.memory.device.order(used.handle, stream)

    def export(self, stream: int) -> None:
        self.exported = True
        self.settle(stream)

    def __del__(self) -> None:
        if sys is not None and not sys.is_finalizing() and os.getpid() == self.memory.process:
            self.memory.release(self)


class Memory:
    """One device's pool."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.current_stream = device.current_stream
        self.process = os.getpid()
        self._spares: dict[int, int] = {}
        self._retired: deque[int] = deque()
        self._retired_bytes = 0
        self._lent: deque[tuple[Event, object]] = deque()

    @cached_property
    def _pool(self) -> int:
        device = self.device
        return device.do(device.driver.create_pool, device.index, device.memory_bytes // 8)

    def allocate(self, nbytes: int) -> GpuStorage:
        device, stream = self.device, self.current_stream()
        if not stream.handle and (spare := self._spares.pop(nbytes, 0)):
            return GpuStorage(self, stream, spare, nbytes)
        if self._retired_bytes > _MAX_RETIRED_BYTES or len(self._retired) > _MAX_RETIRED_BLOCKS:
            self.sync_and_release()
        self._return_finished_loans()
        request = device.driver.allocate, self._pool, max(nbytes, 1), stream.handle
        try:
            return GpuStorage(self, stream, device.do(*request), nbytes)
        except MemoryError:
            self.sync_and_release()
        try:
            return GpuStorage(self, stream, device.do(*request), nbytes)
        except MemoryError:
            raise MemoryError(
                f"{device} has no room for {nbytes:,} more bytes; it holds {device.memory_bytes:,}"
            ) from None

    def borrow(self, pointer: int, owner: object) -> GpuStorage:
        self._return_finished_loans()
        return GpuStorage(self, self.current_stream(), pointer, 0, owner)

    def release(self, storage: GpuStorage) -> None:
        device = self.device
        if storage.guests:
            storage.settle(storage.home.handle)
        if storage.owner is not None:
            self._lent.append((Event(device, timing=False).record(storage.home), storage.owner))
        elif storage.exported:
            self._retired.append(storage.pointer)
            self._retired_bytes += storage.nbytes
        elif (
            storage.home.handle
            or storage.nbytes > _MAX_SPARE_BYTES
            or self._spares.setdefault(storage.nbytes, storage.pointer) != storage.pointer
        ):
            device.do(device.driver.free, storage.pointer, storage.home.handle)
        elif len(self._spares) > _MAX_SPARES:
            self._free_spares()

    def _free_spares(self) -> None:
        for nbytes in list(self._spares):
            if spare := self._spares.pop(nbytes, 0):
                self.device.do(self.device.driver.free, spare, 0)

    def _return_finished_loans(self) -> None:
        while self._lent:
            try:
                loan = self._lent.popleft()
            except IndexError:  # another thread took the last one
                return
            if not loan[0].done:
                self._lent.appendleft(loan)
                return

    def sync_and_release(self) -> None:
        """Wait for the device, then free what was waiting for that."""
        retired, self._retired, self._retired_bytes = self._retired, deque(), 0
        self._free_spares()
        with self.device.entered() as driver:
            driver.synchronize()
            for pointer in retired:
                driver.free(pointer, 0)
        self._return_finished_loans()


class PinnedBuffer:
    """Page-locked host memory, which the GPU can copy to and from while the host goes on."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.nbytes = nbytes
        self.pointer: int = device.do(device.driver.allocate_pinned, nbytes)
        device.release_with(self, device.driver.free_pinned, self.pointer)
