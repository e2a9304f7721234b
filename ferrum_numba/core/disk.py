"""The cache folder, whose entries are written atomically and checked when they are read.

An entry is named by all of the package's source, the compilers' versions and its own description,
so one that is out of date is never found.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import uuid
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import platformdirs

_COMPILERS = (
    *("numba", "llvmlite", "numba-cuda", "cuda-bindings"),
    *("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
)
CHECKOUT_SUFFIX = ".checkout"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(os.environ.get("FERRUM_CACHE_DIR") or platformdirs.user_cache_dir("ferrum-numba"))


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def source_digest() -> bytes:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


@functools.cache
def _toolchain() -> bytes:
    return source_digest() + repr([installed_version(name) for name in _COMPILERS]).encode()


def path_of(description: str, suffix: str) -> Path:
    return directory() / (hashlib.sha256(_toolchain() + description.encode()).hexdigest() + suffix)


def read(path: Path) -> bytes | None:
    """None if the entry is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def replace(path: Path, content: bytes) -> None:
    """Whole or not at all."""
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, payload: bytes) -> None:
    replace(path, hashlib.sha256(payload).digest() + payload)


class Entry(NamedTuple):
    last_used: float
    nbytes: int
    path: Path


def entries(suffix: str) -> list[Entry]:
    """The oldest first. Only names of our own form count, as the folder may hold other files."""
    found = []
    for path in directory().glob(f"*{suffix}"):
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            if re.fullmatch("[0-9a-f]{40,64}", path.stem):
                status = path.stat()
                found.append(Entry(status.st_mtime, status.st_size, path))
    return sorted(found)
