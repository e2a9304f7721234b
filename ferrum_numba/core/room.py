"""Refusing what cannot fit, before anything is allocated, planned or designed for it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrum_numba.core.device import Device
from ferrum_numba.core.registry import find_device

LARGEST_SIZE = 2**63 - 1  # kernels count and address in int64
_MOST_REPEATS = 64  # reading all of a memory so often takes a GPU seconds, and a CPU minutes
_OBJECT_BYTES = 128  # the least that a view or a generator takes


def check_room(what: str, nbytes: int, device: Device) -> None:
    if nbytes > device.memory_bytes:
        raise MemoryError(f"{what} needs {nbytes:,} bytes; {device} has {device.memory_bytes:,}")


def check_readable(name: str, nbytes: int, device: Device) -> None:
    """For an input that repeats its elements. No kernel can be interrupted while it reads them."""
    if nbytes > _MOST_REPEATS * device.memory_bytes:
        raise ValueError(
            f"{name} stands for {nbytes:,} bytes, over {_MOST_REPEATS} times the memory of "
            f"{device}; pass it in slices"
        )


def check_table(what: str, entries: int) -> None:
    """For so many doubles that are about to be computed on the host, such as a window."""
    check_room(f"{what}, of {entries:,} entries,", 8 * int(entries), find_device("cpu"))


def check_list(what: str, count: int) -> None:
    """For so many Python objects that are about to be made in a loop."""
    check_room(f"a list of {count:,} {what}", _OBJECT_BYTES * int(count), find_device("cpu"))


def check_countable(shape: Sequence[int], itemsize: int) -> None:
    """For an array that takes no room, being empty or broadcast. The limit is NumPy's."""
    if itemsize * math.prod(filter(None, shape)) > LARGEST_SIZE:
        raise ValueError(
            f"shape {tuple(shape)} is too big: its sizes must multiply to less than 2**63 bytes"
        )
