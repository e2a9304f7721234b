"""A build's folder: a PTX file or a cubin for each unit, and a manifest of their kernels.

Users deploy these folders, so every release reads each `FORMAT` that an earlier one wrote.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ferrum_numba.core import disk

MANIFEST = "ferrum-kernels.json"
FORMAT = 1


class Parameter(NamedTuple):
    """A Numba "array", a "pointer", a "number", an integer or pointer "word", or plain "bytes".

    `count` is an array's number of axes, or the alignment of bytes.
    """

    kind: str
    dtype: str
    count: int = 0  # type: ignore[assignment]
    order: str = "C"
    written: bool = True


class Entry(NamedTuple):
    name: str
    symbol: str
    parameters: list[Parameter]


class Output(NamedTuple):
    """`key` is a digest of all that it was built from, and `checksum` is that of its file."""

    file: str
    capability: int
    key: str
    checksum: str
    entries: list[Entry]

    def image(self, folder: Path) -> bytes | None:
        """None if the file is missing, or is not the one that was built."""
        path = folder / self.file
        stored = path.read_bytes() if path.is_file() else None
        return stored if stored and checksum_of(stored) == self.checksum else None


def checksum_of(image: bytes) -> str:
    return hashlib.sha256(image).hexdigest()


def entries_from(listed: list[Any]) -> list[Entry]:
    return [Entry(*names, [Parameter(*p) for p in parameters]) for *names, parameters in listed]  # type: ignore[call-arg]


def read_manifest(folder: Path) -> dict[str, Output]:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise ValueError(f"{folder} was built by a later ferrum-numba; upgrade, or build it again")
    return {
        name: Output(**{**fields, "entries": entries_from(fields["entries"])})
        for name, fields in manifest["units"].items()
    }


def write_outputs(
    folder: Path,
    outputs: Mapping[str, Output],
    images: Mapping[str, bytes],
    earlier: Mapping[str, Output],
) -> None:
    """Each file is replaced whole. Of the `earlier` ones, those that nobody has changed go."""
    for name, image in images.items():
        disk.replace(folder / outputs[name].file, image)
    if outputs != earlier:
        units = {name: output._asdict() for name, output in outputs.items()}
        disk.replace(folder / MANIFEST, json.dumps({"format": FORMAT, "units": units}).encode())
    kept = {output.file for output in outputs.values()}
    for output in earlier.values():
        if output.file not in kept and output.image(folder) is not None:
            (folder / output.file).unlink()
