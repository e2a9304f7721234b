"""The stand-in for `ferrum_numba.backends.cuda.driver.Driver`.

Work on the default stream runs as it is queued, so that a fault is raised by the call that caused
it. Work on other streams runs only when something waits for it.
"""

import ctypes
import itertools
import math
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.launcher import launcher, prepare_launch
from ferrum_numba.core.errors import DeviceError
from tests.interpreter.batch import Grid
from tests.interpreter.entries import CEntries
from tests.interpreter.faults import DriverMisuse, Fault
from tests.interpreter.global_memory import GlobalMemory
from tests.interpreter.heap import Heap
from tests.interpreter.parser import parse
from tests.interpreter.program import Program
from tests.interpreter.queues import Engine, Mark, Queue
from tests.interpreter.scheduler import run_grid
from tests.interpreter.tensor_maps import encode
from tests.interpreter.traffic import Traffic

_DEFAULT_STREAMS = (0, 1, 2)  # null, legacy, per thread
_MAX_STATIC_SHARED_BYTES = 48 << 10


@dataclass
class _Object:
    kind: str
    device: int
    value: Any = None


@dataclass
class _Event:
    timing: bool
    mark: Mark | None = None
    seconds: float | None = None
    capture: list | None = None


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
        self.contexts = [ctypes.c_int64(1 + index) for index in range(len(cards))]
        self._pooled, self._entries = {}, CEntries(self)
        self._entered = _Entered()
        self._reports = None
        self._engine, self._default_queues = Engine(), [Queue() for _ in cards]
        self._eager = self._default_queues

    @contextmanager
    def busy(self):
        """Work on the default streams waits too, as it would behind a slow kernel."""
        self._eager = []
        try:
            yield
        finally:
            self._eager = self._default_queues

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
        found = self.objects.get(handle)
        _require(found and found.kind == kind, f"{handle:#x} is not a live {kind}")
        _require(
            any_device or found.device == device,
            f"a {kind} of cuda:{found.device} is used while cuda:{device} is entered",
        )
        return found.value

    def _queue(self, stream):
        if stream in _DEFAULT_STREAMS:
            return self._default_queues[self._device]
        return self._get("stream", stream)

    def _enqueue(self, stream, work):
        queue = self._queue(stream)
        if queue.capture is not None:
            return queue.capture.append(work)
        self._engine.add(queue, work)
        if queue in self._eager:
            self._engine.reach(queue.mark())

    def _after_everything(self, work):
        """Wait for all the device's streams, the newest first, and then do `work`."""
        queues = [
            each.value
            for each in reversed(self.objects.copy().values())
            if each.kind == "stream" and each.device == self._device
        ]
        last = Queue()
        for item in (*[queue.mark() for queue in (*queues, self._queue(0))], work):
            self._engine.add(last, item)
        self._engine.reach(last.mark())

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        return self.objects.pop(handle).value

    def _allocate(self, nbytes):
        if nbytes > self.free_bytes():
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
        self._after_everything(lambda: None)

    def load_module(self, image):
        return self._create("module", (image.decode(), []))

    def function(self, module, entry, shared_bytes):
        """Unlike a card's, each has its own copy of the module's variables."""
        text, functions = self._get("module", module)
        card, kernel = self.cards[self._device], parse(text, entry)
        runs = (
            kernel.target == card.capability
            if kernel.specific
            else kernel.target <= card.capability
        )
        _require(runs, f"sm_{kernel.target} code on {card.name}")
        static = sum(each.size for each in kernel.variables if each.space == "shared")
        _require(
            static <= _MAX_STATIC_SHARED_BYTES and static + shared_bytes <= card.shared_per_block,
            f"{entry} has {static} + {shared_bytes} shared bytes, too many for {card.name}",
        )
        program = Program(kernel, self._allocate)
        functions.append(self._create("function", (entry, program, shared_bytes)))
        return functions[-1]

    def unload(self, module):
        for function in self._destroy("module", module)[1]:
            for table in self._destroy("function", function)[1].tables:
                self.free_table(table)

    def launch(self, function, grid, block, shared_bytes, stream, arguments):
        shape = Grid(math.prod(grid), math.prod(block), shared_bytes, 1, False, grid, block)
        self.launch_grid(function, shape, stream, arguments)

    def launcher(self, index, calls, on_capture):
        _require(index == self._device, "maps are encoded with another device entered")
        entries, context = self._entries, self.contexts[index]
        prepare = partial(prepare_launch, self, index, on_capture)
        return launcher(calls, entries.addresses, context, encode, entries.fail, prepare)

    def current_context(self):
        return 1 + self._device if self._entered.stack else 0

    def parameters_of(self, function):
        return self._get("function", function)[1].parameters

    def launch_grid(self, function, grid, stream, packed):
        entry, program, shared_limit = self._get("function", function)
        card = self.cards[self._device]
        for allowed, complaint in (
            (0 < grid.blocks < 2**31, "blocks are out of range"),
            (0 < grid.threads <= min(program.max_threads, 1024), "threads are out of range"),
            (grid.shared_bytes <= shared_limit, "it was loaded for less shared memory"),
            (grid.cluster <= card.max_cluster, "the cluster is too large"),
            (card.architecture >= 90 or not grid.follows, "only sm_90 and later can follow"),
            (grid.blocks % grid.cluster == 0, "blocks do not fill whole clusters"),
            (grid.blocks <= card.sm_count or not grid.together, "its blocks may not all fit"),
            (len(packed) == program.argument_bytes, "the arguments have the wrong size"),
        ):
            _require(allowed, f"{entry} cannot run as {grid} on {card.name}: {complaint}")
        traffic = None
        if self._reports is not None:
            self._reports.append(traffic := Traffic(entry))
        arguments, device = np.frombuffer(packed, np.uint8), self._device

        def work():
            memory = GlobalMemory(self.heap.snapshot(), device, program.global_cell_bytes)
            try:
                run_grid(program, grid, arguments, memory, traffic)
            except Fault as fault:
                raise type(fault)(f"{entry} on {card.name}: {fault}") from None

        self._enqueue(stream, work)

    def create_pool(self, index, kept_bytes):
        _require(index == self._device, f"a pool for cuda:{index} is made on another device")
        return self._create("pool")

    def allocate(self, pool, nbytes, stream):
        self._get("pool", pool)
        _require(self._queue(stream).capture is None, "memory is allocated on a capturing stream")
        allocation = self._allocate(nbytes)
        self._pooled[allocation.start] = self._device, nbytes
        return allocation.start

    def pool_usage(self, pool):
        self._get("pool", pool)
        used = sum(
            nbytes for device, nbytes in self._pooled.copy().values() if device == self._device
        )
        return used, used

    def trim_pool(self, pool):
        self._get("pool", pool)

    def free_bytes(self):
        used = sum(allocation.nbytes for allocation in self.heap.live(self._device))
        return self.cards[self._device].memory_bytes - used

    def free(self, pointer, stream):
        self._pooled.pop(pointer, None)
        self._enqueue(stream, partial(self.heap.free, pointer, self._device))

    def upload_table(self, host_pointer, nbytes):
        table = self._allocate(nbytes)
        table.is_table = True
        self._move(table.start, host_pointer, nbytes)
        return table.start

    def free_table(self, pointer):
        self._after_everything(partial(self.heap.free, pointer, self._device))

    def allocate_pinned(self, nbytes):
        self._queue(0)
        return self.heap.allocate(nbytes, None).start

    def free_pinned(self, pointer):
        self._after_everything(partial(self.heap.free, pointer, None))

    def _move(self, target, source, nbytes):
        addresses = self.heap.snapshot()
        for pointer in (target, source):
            if nbytes and addresses.holds(pointer):
                addresses.find(pointer, nbytes)
        ctypes.memmove(target, source, nbytes)

    def copy(self, target, source, nbytes, stream):
        self._enqueue(stream, partial(self._move, target, source, nbytes))
        if not all(map(self.heap.snapshot().holds, (target, source))):  # pageable memory
            self.synchronize_stream(stream)

    def device_of(self, pointer):
        addresses = self.heap.snapshot()
        if not addresses.holds(pointer):
            raise DeviceError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        return addresses.find(pointer, 0).device or 0

    def create_stream(self):
        return self._create("stream", Queue())

    def destroy_stream(self, stream):
        self._engine.reach(self._destroy("stream", stream).mark())

    def synchronize_stream(self, stream):
        _require(not self.is_capturing(stream), "a capturing stream is waited for")
        self._engine.reach(self._queue(stream).mark())

    def is_capturing(self, stream):
        return self._queue(stream).capture is not None

    def begin_capture(self, stream):
        _require(not self.is_capturing(stream), "the stream is already capturing")
        self._queue(stream).capture = []

    def end_capture(self, stream):
        """The graph's nodes run in the order in which they were queued."""
        nodes = self._queue(stream).capture
        for each in self.objects.copy().values():
            if each.kind == "stream" and each.value.capture is nodes:
                each.value.capture = None
        return self._create("graph", nodes)

    def launch_graph(self, graph, stream):
        for work in self._get("graph", graph):
            self._enqueue(stream, work)

    def destroy_graph(self, graph):
        self._destroy("graph", graph)

    def wait_event(self, stream, event):
        state, queue = self._get("event", event, any_device=True), self._queue(stream)
        if state.capture is not None:
            _require(stream not in _DEFAULT_STREAMS, "the default stream joins a capture")
            queue.capture = state.capture
        elif state.mark:
            _require(queue.capture is None, "a capturing stream waits for work outside its graph")
            self._enqueue(stream, state.mark)

    def create_event(self, timing):
        return self._create("event", _Event(timing))

    def destroy_event(self, event):
        self._destroy("event", event)

    def record_event(self, event, stream):
        state = self._get("event", event)
        state.capture = self._queue(stream).capture
        if state.capture is not None:
            return
        self._enqueue(stream, lambda: setattr(state, "seconds", time.perf_counter()))
        state.mark = self._queue(stream).mark()

    def synchronize_event(self, event):
        if mark := self._get("event", event).mark:
            self._engine.reach(mark)

    def event_is_done(self, event):
        """Each no runs one more item, so that a loop that polls comes to an end."""
        mark = self._get("event", event).mark
        if mark is None or mark.reached:
            return True
        self._engine.reach(Mark(mark.queue, mark.queue.finished + 1))
        return False

    def elapsed_ms(self, start, end):
        first, last = (self._get("event", event) for event in (start, end))
        if not all(each.timing and each.mark for each in (first, last)):
            raise DeviceError("CUDA_ERROR_INVALID_HANDLE: invalid resource handle")
        self.synchronize_event(start)
        self.synchronize_event(end)
        return 1e3 * (last.seconds - first.seconds)
