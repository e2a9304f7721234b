"""Streams and events."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from ferrum_numba.core.registry import as_device

if TYPE_CHECKING:
    from ferrum_numba.backends.cuda.device import Device
    from ferrum_numba.backends.cuda.graphs import Recording


def _gpu(device: Device | str) -> Device:
    found: Any = as_device(device)
    if found.type != "cuda":
        raise ValueError(f"device is {found}; streams and events need 'cuda' or 'cuda:N'")
    return found


class Stream:
    """A queue of GPU work. Inside `with stream:`, this thread's calls on Tensors go to it.

    `handle` wraps a stream that another library owns and keeps alive. Tensors keep alive the
    streams that have used them.
    """

    recording: Recording | None = None  # set on the branches of a graph while it is captured

    def __init__(self, device: Device | str = "cuda", *, handle: int | None = None) -> None:
        self.device = gpu = _gpu(device)
        if handle is None:
            # Handles are reused and never destroyed: when the collector takes a Tensor and its
            # stream together, the stream goes first, and the Tensor's memory is then freed on it.
            try:
                handle = gpu.idle_streams.popleft()
            except IndexError:
                handle = gpu.do(gpu.driver.create_stream)
            weakref.finalize(self, gpu.idle_streams.append, handle)
        self.handle: int = handle

    def _in_effect(self) -> Stream:
        recording = self.device.current_stream().recording
        return self if recording is None else recording.branch(self)

    def __enter__(self) -> Stream:
        self.device.entered_streams.stack.append(self._in_effect())
        return self

    def __exit__(self, *_: object) -> None:
        self.device.entered_streams.stack.pop()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def sync(self) -> None:
        """Wait for the work queued on this stream."""
        self.device.refuse_during_capture("waiting for a stream")
        self.device.do(self.device.driver.synchronize_stream, self.handle)

    def wait(self, other: Event | Stream) -> None:
        """Hold back later work until an event, or all that is queued on a stream, is done."""
        event = (
            other if isinstance(other, Event) else Event(other.device, timing=False).record(other)
        )
        self.device.do(self.device.driver.wait_event, self._in_effect().handle, event.handle)


class Event:
    """A mark in a stream, to wait for or to time from."""

    def __init__(self, device: Device | str = "cuda", *, timing: bool = True) -> None:
        self.device = gpu = _gpu(device)
        self.handle: int = gpu.do(gpu.driver.create_event, timing)
        gpu.release_with(self, gpu.driver.destroy_event, self.handle)

    def record(self, stream: Stream | None = None) -> Event:
        """Mark the end of the work queued so far on `stream`, by default the current one."""
        stream = stream._in_effect() if stream else self.device.current_stream()
        self.device.do(self.device.driver.record_event, self.handle, stream.handle)
        return self

    def sync(self) -> None:
        self.device.refuse_during_capture("waiting for an event")
        self.device.do(self.device.driver.synchronize_event, self.handle)

    @property
    def done(self) -> bool:
        return self.device.do(self.device.driver.event_is_done, self.handle)

    def seconds_since(self, start: Event) -> float:
        """The GPU's time from `start` to this event, waiting for it if need be."""
        self.sync()
        return self.device.do(self.device.driver.elapsed_ms, start.handle, self.handle) / 1e3
