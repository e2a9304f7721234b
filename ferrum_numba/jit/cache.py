"""The disk cache of compiled kernels.

Numba's own cache misses edits to helpers in other files, so an entry here is keyed on all of the
package's source, the compilers' versions, and the caller's description of kernel and target.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from ferrum_numba.core import disk

SUFFIX = ".kernel"
_DEFAULT_MIB = "1024"
_CHECKS_PER_LIMIT = 256


class Binary(NamedTuple):
    entry: str
    image: bytes


def limit_bytes() -> int:
    setting = os.environ.get("FERRUM_CACHE_MIB") or _DEFAULT_MIB
    if not setting.isdecimal():
        raise ValueError(f"FERRUM_CACHE_MIB is {setting!r}; use a whole number, such as 1024")
    return int(setting) << 20


def trim(nbytes: int) -> None:
    """Remove the kernels that were used longest ago, until the others take at most `nbytes`."""
    entries = disk.entries(SUFFIX)
    excess = sum(entry.nbytes for entry in entries) - nbytes
    for entry in entries:
        if excess > 0:
            entry.path.unlink(missing_ok=True)
            excess -= entry.nbytes


def stored(description: str) -> Binary | None:
    """None if it is missing or damaged."""
    path = disk.path_of(description, SUFFIX)
    if (payload := disk.read(path)) is None:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    entry, _, image = payload.partition(b"\0")
    return Binary(entry.decode(), image)


def cached(description: str, build: Callable[[], Binary]) -> Binary:
    """The stored binary for `description`, built first if there is none."""
    if (binary := stored(description)) is not None:
        return binary
    limit, binary = limit_bytes(), build()
    path = disk.path_of(description, SUFFIX)
    with contextlib.suppress(OSError):  # a read-only or full cache costs only a later compile
        disk.write(path, binary.entry.encode() + b"\0" + binary.image)
        # Listing the folder is slow, so a write does it with a chance in proportion to its size.
        if int(path.name[:8], 16) * limit <= _CHECKS_PER_LIMIT * len(binary.image) << 32:
            trim(limit)
    return binary
