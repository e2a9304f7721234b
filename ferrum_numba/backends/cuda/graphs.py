"""Recording a thread's GPU work as a CUDA graph, and replaying it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from ferrum_numba.backends.cuda.memory import GpuStorage
from ferrum_numba.backends.cuda.streams import Stream
from ferrum_numba.core.errors import CaptureError, DeviceError

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.device import Device


class _Shadow(GpuStorage):
    """Orders the graph's branches on outside memory, whose own streams are not in the graph."""

    written = False

    def __del__(self) -> None:
        pass


class _Temporary(GpuStorage):
    """Memory handed out during a recording. Its `owner` is a block that the graph keeps."""

    def __del__(self) -> None:
        # Later nodes of the same branch run after every use so far, so they may have it again.
        if self.home.recording is not None and not self.guests:
            self.home.recording.reusable[self.home, self.nbytes].append(self.owner)


class Recording:
    """Inside `with`, the thread's work on the device is recorded and does not run.

    Streams that are entered become branches. They are new streams, so that memory never takes one
    of them for a stream that it has already been ordered with.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.outer = device.current_stream()
        self.trunk = Stream(device)
        self.branches: dict[Stream, Stream] = {self.outer: self.trunk}
        self.shadows: dict[GpuStorage, _Shadow] = {}
        self.blocks: list[GpuStorage] = []
        self.reusable: defaultdict[tuple[Stream, int], list[Any]] = defaultdict(list)
        self.held: set[Any] = set()  # kernels and tables

    def __enter__(self) -> Recording:
        if self.outer.recording is not None:
            raise CaptureError("capture was called during a capture; call the function itself")
        self.device.do(self.device.driver.begin_capture, self.trunk.handle)
        self.trunk.recording = self
        self.device.entered_streams.stack.append(self.trunk)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        device = self.device
        device.entered_streams.stack.pop()
        for branch in self.branches.values():
            branch.recording = None
        # After a failure the capture may be broken too, and that is not the error to report.
        with contextlib.suppress(DeviceError) if failure else contextlib.nullcontext():
            try:
                for branch in self.branches.values():
                    device.order(branch.handle, self.trunk.handle)
            finally:
                self.executable = device.do(device.driver.end_capture, self.trunk.handle)
                device.release_with(self, device.driver.destroy_graph, self.executable)

    def branch(self, stream: Stream) -> Stream:
        """What stands for `stream` in the graph. A new branch forks from the current one."""
        if stream.recording is self:
            return stream
        if stream not in self.branches:
            branch = self.branches[stream] = Stream(self.device)
            self.device.order(self.device.stream_handle(), branch.handle)
            branch.recording = self
        return self.branches[stream]

    def shadow(self, storage: GpuStorage) -> _Shadow:
        if storage not in self.shadows:
            self.shadows[storage] = _Shadow(storage.memory, self.trunk, storage.pointer, 0)
        return self.shadows[storage]

    def allocate(self, stream: Stream, nbytes: int) -> GpuStorage:
        memory, reusable = self.device.memory, self.reusable[stream, nbytes]
        if not reusable:
            self.blocks.append(memory.from_pool(self.outer, nbytes))
            reusable.append(self.blocks[-1])
        block = reusable.pop()
        return _Temporary(memory, stream, block.pointer, nbytes, owner=block)

    def replay(self) -> None:
        """Queue the graph on the current stream, as one operation on all the memory it touches."""
        device = self.device
        stream = device.current_stream()
        for storage, shadow in self.shadows.items():
            storage.claim() if shadow.written else storage.use()
        if self.blocks and self.blocks[0].home is not stream:
            for block in self.blocks:
                block.claim()
        device.do(device.driver.launch_graph, self.executable, stream.handle)
