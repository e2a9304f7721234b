"""GPU memory for Tensors: stream-ordered, and never reused while something may still touch it."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections import defaultdict, deque
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ferrum_numba.backends.cuda.streams import Event, Stream
from ferrum_numba.core.device import Storage

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.device import Device

# Memory that another library has seen may be in use on streams we know nothing of, so it is freed
# only after the whole device has been waited for. This much of it may gather between two waits.
_MAX_RETIRED_BYTES = 256 << 20
_MAX_RETIRED_BLOCKS = 1024
# Asking the pool for a block and giving it back takes as long as a launch, so small blocks of
# recent sizes are kept for the default stream, which no graph can capture.
_MAX_SPARE_BYTES = 64 << 20
_MAX_SPARE_SIZES = 32
_SPARE_SHARE = 128  # together they take at most the card's memory over this
_MAX_GUESTS = 64  # a program may make a new stream for every call, and each guest is kept alive


class MemoryUsage(NamedTuple):
    used: int
    reserved: int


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
        memory = self.memory
        entered = memory.entered_streams.stack
        stream = entered[-1] if entered else memory.default_stream
        if stream is self.home or stream in self.guests:
            return
        if stream.recording is not None and stream.recording is not self.home.recording:
            stream.recording.shadow(self).use()
        elif len(self.guests) < _MAX_GUESTS:
            self.precede(stream.handle)
            self.guests += (stream,)
        else:
            self.claim()

    def claim(self) -> None:
        """The write waits for every earlier use, and every later use will wait for it."""
        stream = self.memory.current_stream()
        if stream.recording is not None and stream.recording is not self.home.recording:
            shadow = stream.recording.shadow(self)
            shadow.written = True
            shadow.claim()
        elif self.guests or stream is not self.home:
            self.precede(stream.handle)
            self.home, self.guests = stream, ()

    def precede(self, stream: int) -> None:
        for used in (self.home, *self.guests):
            self.memory.device.order(used.handle, stream)

    def settle(self, stream: int) -> None:
        self.memory.device.refuse_during_capture(
            "reading a Tensor, or lending it to another library,"
        )
        self.precede(stream)

    def export(self, stream: int) -> None:
        self.settle(stream)
        self.exported = True

    def __del__(self) -> None:
        memory = self.memory
        if sys is None or sys.is_finalizing() or memory.keeps(self):
            return
        if os.getpid() == memory.process:
            memory.release(self)


class Memory:
    """One device's pool."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.current_stream = device.current_stream
        self.entered_streams, self.default_stream = device.entered_streams, device.default_stream
        self.process = os.getpid()
        self._spares: defaultdict[int, list[int]] = defaultdict(list)
        self._spare_room = device.memory_bytes // _SPARE_SHARE
        self._largest_spare = min(_MAX_SPARE_BYTES, self._spare_room // 4)
        self._retired: deque[int] = deque()
        self._retired_bytes = 0
        self._lent: deque[tuple[Event, object]] = deque()

    @cached_property
    def _pool(self) -> int:
        device = self.device
        return device.do(device.driver.create_pool, device.index, device.memory_bytes // 8)

    def allocate(self, nbytes: int) -> GpuStorage:
        entered = self.entered_streams.stack
        stream = entered[-1] if entered else self.default_stream
        if not stream.handle and (
            size := nbytes if self._spares.get(nbytes) else self._fit(nbytes)
        ):
            try:
                pointer = self._spares[size].pop()
            except IndexError:  # another thread took the last one
                return self.allocate(nbytes)
            self._spare_room += size
            return GpuStorage(self, stream, pointer, size)
        if stream.recording is not None:
            return stream.recording.allocate(stream, nbytes)
        if self._retired_bytes > _MAX_RETIRED_BYTES or len(self._retired) > _MAX_RETIRED_BLOCKS:
            self.sync_and_release()
        self._return_finished_loans()
        try:
            return self.from_pool(stream, nbytes)
        except MemoryError:
            gc.collect()
            self.sync_and_release()
        return self.from_pool(stream, nbytes)

    def _fit(self, nbytes: int) -> int:
        """The size of a spare that is a little larger, as a real array's spectrum is, or 0."""
        most = nbytes + nbytes // 16
        for size, spares in list(self._spares.items()):
            if spares and nbytes < size <= most:
                return size
        return 0

    def from_pool(self, stream: Stream, nbytes: int) -> GpuStorage:
        device = self.device
        if nbytes <= device.memory_bytes:
            try:
                pointer = device.do(device.driver.allocate, self._pool, nbytes or 1, stream.handle)
                return GpuStorage(self, stream, pointer, nbytes)
            except MemoryError:
                pass
        raise MemoryError(
            f"{device} has no room for {nbytes:,} more bytes: Tensors use {self.usage().used:,} of "
            f"its {device.memory_bytes:,}, and {device.do(device.driver.free_bytes):,} are free"
        )

    def usage(self) -> MemoryUsage:
        self._free_spares()
        return MemoryUsage(*self.device.do(self.device.driver.pool_usage, self._pool))

    def trim(self) -> None:
        with self.device.entered() as driver:
            driver.synchronize()  # frees are queued like kernels
            driver.trim_pool(self._pool)

    def borrow(self, pointer: int, owner: object) -> GpuStorage:
        self.device.refuse_during_capture("taking in another library's array")
        self._return_finished_loans()
        return GpuStorage(self, self.current_stream(), pointer, 0, owner)

    def keeps(self, storage: GpuStorage) -> bool:
        """Take a block as a spare, if there is room for it. This never calls the driver."""
        nbytes = storage.nbytes
        if storage.home.handle or storage.guests or storage.exported or storage.owner is not None:
            return False
        if not 0 < nbytes <= self._largest_spare or nbytes > self._spare_room:
            return False
        if nbytes not in self._spares and len(self._spares) >= _MAX_SPARE_SIZES:
            return False
        self._spares[nbytes].append(storage.pointer)
        self._spare_room -= nbytes
        return True

    def release(self, storage: GpuStorage) -> None:
        device = self.device
        if storage.guests:
            storage.precede(storage.home.handle)
        if storage.owner is not None:
            done = Event(device, timing=False)
            device.do(device.driver.record_event, done.handle, storage.home.handle)
            self._lent.append((done, storage.owner))
        elif storage.exported:
            self._retired.append(storage.pointer)
            self._retired_bytes += storage.nbytes
        else:
            device.do(device.driver.free, storage.pointer, storage.home.handle)
            if (
                not (storage.home.handle or storage.guests)
                and 0 < storage.nbytes <= self._largest_spare
            ):
                self._free_spares()  # they are of sizes that the program may have left behind

    def _free_spares(self) -> None:
        for nbytes in list(self._spares):
            spares = self._spares.pop(nbytes, [])
            with contextlib.suppress(IndexError):  # another thread may still take one
                while True:
                    self.device.do(self.device.driver.free, spares.pop(), 0)
                    self._spare_room += nbytes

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
