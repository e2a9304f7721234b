"""What the core needs of a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar


class Storage:
    """Memory on a device, valid for as long as this object lives."""

    def __init__(self, pointer: int, owner: object = None) -> None:
        self.pointer = pointer
        self.owner = owner

    def use(self) -> None:
        """Note that work on the current stream is about to touch this memory."""

    def claim(self) -> None:
        """Note that work on the current stream is about to write this memory."""

    def settle(self, stream: int) -> None:
        """Make `stream` wait for all the work queued so far on this memory."""

    def export(self, stream: int) -> None:
        """Hand the memory to another library, which will start using it on `stream`."""


class Device(ABC):
    """A place where data lives and kernels run. There is one object for each device."""

    type: ClassVar[str]
    index: int

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def memory_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Storage: ...

    @abstractmethod
    def copy_bytes(self, target: int, source: int, nbytes: int) -> None:
        """Copy between this device and the host on the current stream, and wait for it."""

    def borrow(self, pointer: int, owner: object) -> Storage:
        """Another library's memory, which `owner` keeps alive."""
        return Storage(pointer, owner)

    def sync(self) -> None:  # noqa: B027
        """Wait for all the work queued on this device."""

    def stream_handle(self) -> int:
        """The raw handle of this library's current stream."""
        return 0

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Make stream `then` wait for the work queued so far on stream `first`."""

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"Device('{self}')"
