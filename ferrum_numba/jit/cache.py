"""The disk cache of compiled kernels.

Numba's own cache misses edits to helpers in other files, so an entry here is keyed on all of the
package's source, the compilers' versions, and the caller's description of kernel and target.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, cast

from ferrum_numba.core import disk

SUFFIX = ".kernel"
_DEFAULT_MIB = "1024"
_CHECKS_PER_LIMIT = 256
_FINISHERS = 4  # threads, which is as many as one that runs Numba keeps busy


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


def cached_together(
    kernels: Iterable[tuple[str, Callable[[], Callable[[], Binary]]]],
) -> list[Binary]:
    """Each has a description, and a function that starts its build and returns what finishes it.

    Builds are started in turn by this thread, and finished by others meanwhile.
    """
    starts = dict(listed := list(kernels))
    found = {description: stored(description) for description in starts}
    if missing := [description for description, binary in found.items() if binary is None]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_FINISHERS, "ferrum-compile") as pool:
            futures = {}
            for description in missing:
                finish = partial(cached, description, starts[description]())
                if description is not missing[-1]:
                    with contextlib.suppress(RuntimeError):  # as once the main thread has ended
                        futures[description] = pool.submit(finish)
                if description not in futures:
                    found[description] = finish()
            found |= {description: future.result() for description, future in futures.items()}
    return [cast(Binary, found[description]) for description, _ in listed]
