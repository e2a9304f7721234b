"""The disk cache of compiled kernels.

Numba's own cache misses edits to helpers in other files, so an entry here is keyed on all of the
package's source, the compilers' versions, and the caller's description of kernel and target.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from ferrum_numba.core import disk

SUFFIX = ".kernel"


class Binary(NamedTuple):
    entry: str
    image: bytes


def cached(description: str, build: Callable[[], Binary]) -> Binary:
    """The stored binary for `description`, built first if it is missing or damaged."""
    path = disk.path_of(description, SUFFIX)
    if (stored := disk.read(path)) is not None:
        entry, _, image = stored.partition(b"\0")
        return Binary(entry.decode(), image)
    binary = build()
    with contextlib.suppress(OSError):  # a read-only or full cache costs only a later compile
        disk.write(path, binary.entry.encode() + b"\0" + binary.image)
    return binary
