"""Array kinds: how to read, allocate and order the arrays of one library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

from ferrum_numba.core.device import Device
from ferrum_numba.core.layout import Layout

Allocator = Callable[[Any], tuple[Any, int]]


class Kind(ABC):
    """`describe`, `stream` and the allocators run on every call; the rest only on a plan miss."""

    # Turns a result into what the caller expects, given the caller's original array.
    convert: Callable[[Any, Any], Any] | None = None
    # Whether work on its arrays has to be ordered with that of other streams.
    has_stream = True
    # Whether `stream` is the same for all of this kind's arrays on a device.
    has_current_stream = True
    # Whether `allocator` takes a dense layout whose axes are in another order than C's.
    allocates_any_order = True

    @property
    def library(self) -> Kind:
        """The kind whose streams this one's are."""
        return self

    @abstractmethod
    def describe(self, array: Any) -> tuple[Any, int, Hashable]:
        """The array that kernels can read, its address, and a cheap key for its layout.

        The array is a copy only if its bytes do not hold its values (swapped, or lazily negated).
        """

    def copies(self, array: Any) -> bool:
        """Whether `describe` has to copy this array."""
        return False

    @abstractmethod
    def interpret(self, key: Any) -> tuple[Layout, Device]:
        """Expand a key from `describe`."""

    @abstractmethod
    def allocator(self, layout: Layout, device: Device) -> Allocator:
        """A function from a described array to a new dense array and its address."""

    def stream_finder(self, device: Device) -> Callable[[], int]:
        """A function that gives the handle of the library's current stream, if it has one."""
        return int

    def stream(self, array: Any, device: Device) -> int:
        """The handle of the stream on which work on a described array belongs."""
        return self.stream_finder(device)()

    def release_scratch(self, scratch: Any, device: Device) -> None:  # noqa: B027
        """The work that uses this array of the allocator's has been queued."""

    def prepare_output(self, array: Any) -> None:  # noqa: B027
        """Raise ValueError if the caller's `array` must not be written."""

    def write_back(self, array: Any, described: Any) -> None:  # noqa: B027
        """Finish writing to `array`, for which `describe` returned the other object."""


class LazyArrayError(TypeError):
    """What `describe` raises for an array that has no memory yet."""

    def defer(self, operation: Any, options: Any, arrays: Any, out: Any) -> Any:
        """The call's result as another lazy array, or None if the operation has no such form."""


Recognizer = Callable[[type], Kind | None]

KINDS: dict[type, Kind] = {}
_recognizers: list[Recognizer] = []


def recognize(recognizer: Recognizer) -> None:
    """Add a way to find the kind of a type. Earlier ones have precedence."""
    _recognizers.append(recognizer)


class Transfer:
    """Puts a host array where another is, or any array in NumPy. The tensor layer fills this in."""

    to_device: Callable[[Any, Any], Any]
    to_host: Callable[[Any], Any]


def kind_of(array: Any) -> Kind:
    cls = type(array)
    if cls not in KINDS:
        KINDS[cls] = next(kind for find in _recognizers if (kind := find(cls)) is not None)
    return KINDS[cls]
