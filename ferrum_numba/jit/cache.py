"""The disk cache of compiled kernels.

Numba's own cache misses edits to helpers in other files, so an entry here is keyed on all of the
package's source, the compilers' versions, and the caller's description of kernel and target.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import platformdirs

_COMPILERS = (
    *("numba", "llvmlite", "numba-cuda", "cuda-bindings"),
    *("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
SUFFIX = ".kernel"


class Binary(NamedTuple):
    entry: str
    image: bytes


def directory() -> Path:
    return Path(os.environ.get("FERRUM_CACHE_DIR") or platformdirs.user_cache_dir("ferrum-numba"))


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def _toolchain() -> bytes:
    digest = hashlib.sha256(repr([installed_version(name) for name in _COMPILERS]).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _read(path: Path) -> Binary | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() != checksum:
        return None
    entry, _, image = payload.partition(b"\0")
    return Binary(entry.decode(), image)


def _write(path: Path, binary: Binary) -> None:
    payload = binary.entry.encode() + b"\0" + binary.image
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(path)
    except OSError:  # a read-only or full cache costs only a compile in the next process
        with contextlib.suppress(OSError):
            draft.unlink()


def cached(description: str, build: Callable[[], Binary]) -> Binary:
    """The stored binary for `description`, built first if it is missing or damaged."""
    path = directory() / (hashlib.sha256(_toolchain() + description.encode()).hexdigest() + SUFFIX)
    binary = _read(path)
    if binary is None:
        binary = build()
        _write(path, binary)
    return binary
