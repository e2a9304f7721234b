"""The stand-in for `ferrum_numba.backends.cuda.driver.Driver`. Work is done as it is queued."""

import ctypes
import functools
import itertools
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.core.errors import DeviceError
from tests.interpreter.batch import Grid
from tests.interpreter.faults import DriverMisuse, Fault
from tests.interpreter.heap import Heap
from tests.interpreter.parser import parse
from tests.interpreter.program import Program
from tests.interpreter.scheduler import run_grid
from tests.interpreter.spaces import GlobalMemory
from tests.interpreter.traffic import Traffic

_DEFAULT_STREAMS = (0, 1, 2)  # null, legacy, per thread
_MAX_STATIC_SHARED_BYTES = 48 << 10


@dataclass
class _Object:
    kind: str
    device: int
    value: Any = None


class _Entered(threading.local):
    def __init__(self):
        self.stack = []


def _require(condition, complaint):
    if not condition:
        raise DriverMisuse(complaint)


class InterpretedDriver:
    image_format = "ptx"

    def __init__(self, cards):
        self.cards, self.heap, self.objects = cards, Heap(), {}
        self._handles = itertools.count(0x1000, 16)
        self._entered = _Entered()
        self._reports = None

    @contextmanager
    def profile(self):
        """Gives a list that gains a `Traffic` for each launch."""
        self._reports = reports = []
        try:
            yield reports
        finally:
            self._reports = None

    @property
    def _device(self):
        _require(self._entered.stack, "the driver is called with no device entered")
        return self._entered.stack[-1]

    def _create(self, kind, value=None):
        handle = next(self._handles)
        self.objects[handle] = _Object(kind, self._device, value)
        return handle

    def _get(self, kind, handle, any_device=False):
        device = self._device
        if kind == "stream" and handle in _DEFAULT_STREAMS:
            return None
        found = self.objects.get(handle)
        _require(found and found.kind == kind, f"{handle:#x} is not a live {kind}")
        _require(
            any_device or found.device == device,
            f"a {kind} of cuda:{found.device} is used while cuda:{device} is entered",
        )
        return found

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        return self.objects.pop(handle).value

    def _allocate(self, nbytes):
        used = sum(allocation.nbytes for allocation in self.heap.live(self._device))
        if used + nbytes > self.cards[self._device].memory_bytes:
            raise MemoryError("the GPU is out of memory")
        return self.heap.allocate(nbytes, self._device)

    def version(self):
        return 13, 0

    def device_count(self):
        return len(self.cards)

    def limits(self, index):
        return self.cards[index]

    def enter(self, index):
        _require(0 <= index < len(self.cards), f"there is no cuda:{index}")
        if self._entered.stack[-1:] == [index]:
            return False
        self._entered.stack.append(index)
        return True

    def leave(self):
        self._entered.stack.pop()

    def synchronize(self):
        self._get("stream", 0)

    def load(self, image, entry, shared_bytes):
        card, kernel = self.cards[self._device], parse(image.decode(), entry)
        _require(kernel.target <= card.capability, f"sm_{kernel.target} code on {card.name}")
        static = sum(each.size for each in kernel.variables if each.space == "shared")
        _require(
            static <= _MAX_STATIC_SHARED_BYTES and static + shared_bytes <= card.shared_per_block,
            f"{entry} has {static} + {shared_bytes} shared bytes, too many for {card.name}",
        )
        handle = self._create("module", (entry, Program(kernel, self._allocate), shared_bytes))
        return handle, handle

    def unload(self, module):
        _, program, _ = self._destroy("module", module)
        for table in program.tables:
            self.free_table(table)

    def launcher(self, function, blocks, threads, shared_bytes, cluster):
        grid = Grid(blocks, threads, shared_bytes, cluster)
        return functools.partial(self._launch, function, grid)

    def _launch(self, function, grid, stream, packed):
        entry, program, shared_limit = self._get("module", function).value
        self._get("stream", stream)
        card = self.cards[self._device]
        for allowed, complaint in (
            (0 < grid.blocks < 2**31, "blocks are out of range"),
            (0 < grid.threads <= min(program.max_threads, 1024), "threads are out of range"),
            (grid.shared_bytes <= shared_limit, "it was loaded for less shared memory"),
            (grid.cluster <= card.max_cluster, "the cluster is too large"),
            (grid.blocks % grid.cluster == 0, "blocks do not fill whole clusters"),
            (len(packed) == program.argument_bytes, "the arguments have the wrong size"),
        ):
            _require(allowed, f"{entry} cannot run as {grid} on {card.name}: {complaint}")
        traffic = None
        if self._reports is not None:
            self._reports.append(traffic := Traffic(entry))
        memory = GlobalMemory(self.heap.snapshot(), self._device)
        try:
            run_grid(program, grid, np.frombuffer(packed, np.uint8), memory, traffic)
        except Fault as fault:
            raise type(fault)(f"{entry} on {card.name}: {fault}") from None

    def create_pool(self, index, kept_bytes):
        _require(index == self._device, f"a pool for cuda:{index} is made on another device")
        return self._create("pool")

    def allocate(self, pool, nbytes, stream):
        self._get("pool", pool)
        self._get("stream", stream)
        return self._allocate(nbytes).start

    def free(self, pointer, stream):
        self._get("stream", stream)
        self.heap.free(pointer, self._device)

    def upload_table(self, host_pointer, nbytes):
        pointer = self._allocate(nbytes).start
        self.copy(pointer, host_pointer, nbytes, 0)
        return pointer

    def free_table(self, pointer):
        self.free(pointer, 0)

    def allocate_pinned(self, nbytes):
        self._get("stream", 0)
        return self.heap.allocate(nbytes, None).start

    def free_pinned(self, pointer):
        self.heap.free(pointer, None)

    def copy(self, target, source, nbytes, stream):
        self._get("stream", stream)
        addresses = self.heap.snapshot()
        for pointer in (target, source):
            if nbytes and addresses.holds(pointer):
                addresses.find(pointer, nbytes)
        ctypes.memmove(target, source, nbytes)

    def device_of(self, pointer):
        addresses = self.heap.snapshot()
        if not addresses.holds(pointer):
            raise DeviceError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        return addresses.find(pointer, 0).device or 0

    def create_stream(self):
        return self._create("stream")

    def destroy_stream(self, stream):
        self._destroy("stream", stream)

    def synchronize_stream(self, stream):
        self._get("stream", stream)

    def is_capturing(self, stream):
        return False

    def wait_event(self, stream, event):
        self._get("stream", stream)
        self._get("event", event, any_device=True)

    def create_event(self, timing):
        return self._create("event", {"timing": timing, "seconds": None})

    def destroy_event(self, event):
        self._destroy("event", event)

    def record_event(self, event, stream):
        self._get("stream", stream)
        self._get("event", event).value["seconds"] = time.perf_counter()

    def synchronize_event(self, event):
        self._get("event", event)

    def event_is_done(self, event):
        self._get("event", event)
        return True

    def elapsed_ms(self, start, end):
        marks = [self._get("event", event).value for event in (start, end)]
        if not all(mark["timing"] and mark["seconds"] for mark in marks):
            raise DeviceError("CUDA_ERROR_INVALID_HANDLE: invalid resource handle")
        return 1e3 * (marks[1]["seconds"] - marks[0]["seconds"])
