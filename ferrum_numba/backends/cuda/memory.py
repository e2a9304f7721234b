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
_LARGE_BYTES = 8 << 20  # a kernel takes longer over so much than the pool does
_MAX_GUESTS = 64  # a program may make a new stream for every call, and each guest is kept alive
_new_object = object.__new__


class MemoryUsage(NamedTuple):
    used: int
    reserved: int


class GpuStorage(Storage):
    """Memory from our pool or, with an `owner`, borrowed from another library.

    It `can_be_spare` if it is small and only the default stream has used it.
    """

    guests: tuple[Stream, ...] = ()
    exported = can_be_spare = False
    owner: object = None

    def __init__(
        self, memory: Memory, home: Stream, pointer: int, nbytes: int, owner: object = None
    ) -> None:
        self.memory, self.home, self.pointer, self.nbytes = memory, home, pointer, nbytes
        self.owner = owner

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
            self.guests, self.can_be_spare = (*self.guests, stream), False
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
            self.home, self.guests, self.can_be_spare = stream, (), False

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
        self.exported, self.can_be_spare = True, False

    def __del__(self) -> None:
        memory, nbytes = self.memory, self.nbytes
        if self.can_be_spare and nbytes <= memory.spare_room:
            memory.spares[nbytes].append(self.pointer)
            memory.spare_room -= nbytes
        elif sys is not None and not sys.is_finalizing() and os.getpid() == memory.process:
            memory.release(self)


class Memory:
    """One device's pool."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.current_stream = device.current_stream
        self.entered_streams, self.default_stream = device.entered_streams, device.default_stream
        self.process = os.getpid()
        self.spares: defaultdict[int, list[int]] = defaultdict(list)
        self.spare_room = device.memory_bytes // _SPARE_SHARE
        self._largest_spare = min(_MAX_SPARE_BYTES, self.spare_room // 4)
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
        if stream.handle:
            return self._without_spares(stream, nbytes)
        size, spares = nbytes, self.spares.get(nbytes)
        if not spares:
            size, spares = self._fit(nbytes)
        try:
            pointer = spares.pop()
        except IndexError:  # there is none, or another thread took the last one
            return self._for_want_of_a_spare(stream, nbytes)
        self.spare_room += size
        storage = _new_object(GpuStorage)  # in half the time that its constructor takes
        storage.memory = self
        storage.home = stream
        storage.pointer = pointer
        storage.nbytes = size
        storage.can_be_spare = True
        return storage

    def _for_want_of_a_spare(self, stream: Stream, nbytes: int) -> GpuStorage:
        if len(self.spares) >= _MAX_SPARE_SIZES and nbytes not in self.spares:
            self._free_spares()  # they are of sizes that the program may have left behind
        elif nbytes >= _LARGE_BYTES:
            self._free_spares(_LARGE_BYTES)  # the pool can join or split them, and need not grow
        storage = self._without_spares(stream, nbytes)
        storage.can_be_spare = 0 < nbytes <= self._largest_spare
        return storage

    def _without_spares(self, stream: Stream, nbytes: int) -> GpuStorage:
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

    def _fit(self, nbytes: int) -> tuple[int, list[int]]:
        """Spares that are a little larger, as a real array's spectrum is, and their size."""
        most = nbytes + nbytes // 16
        for size, spares in list(self.spares.items()):
            if spares and nbytes < size <= most:
                return size, spares
        return 0, []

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
            if storage.can_be_spare:
                self._free_spares()  # they leave no room for the sizes that are now in use

    def _free_spares(self, least: int = 0) -> None:
        for nbytes in [size for size in list(self.spares) if size >= least]:
            spares = self.spares.pop(nbytes, [])
            with contextlib.suppress(IndexError):  # another thread may still take one
                while True:
                    self.device.do(self.device.driver.free, spares.pop(), 0)
                    self.spare_room += nbytes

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
