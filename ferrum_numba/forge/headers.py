"""What a CUDA source file includes, and headers from git repositories."""

from __future__ import annotations

import hashlib
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ferrum_numba.core import disk

_INCLUDE = re.compile(rb'(?:^\s*#\s*include|__has_include\s*\()\s*(?:["<]([^">\n]+)[">])?', re.M)
_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*|\\\r?\n|\A\xef\xbb\xbf', re.S)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")


def _included(path: Path, text: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    """Every file that a directive could mean, whatever conditions it stands under."""
    for name in _INCLUDE.findall(_COMMENT.sub(rb"\1", text)):
        for folder in (path.parent, *folders):
            if name:
                yield from filter(Path.is_file, [folder / name.decode()])
            else:  # a macro names it, so it may be any header
                found = (each for each in folder.rglob("*") if each.suffix in _HEADER_SUFFIXES)
                yield from sorted(filter(Path.is_file, found))


def digest_with_headers(roots: Sequence[Path], folders: Sequence[Path]) -> str:
    """Of the contents alone, so that moving a project or touching a file rebuilds nothing."""
    digest, queue = hashlib.sha256(), list(roots)
    places = {path.resolve(): place for place, path in enumerate(queue)}
    for path in queue:
        text = path.read_bytes()
        digest.update(hashlib.sha256(text).digest())
        for header in _included(path, text, folders):
            if header.resolve() not in places:
                places[header.resolve()] = len(queue)
                queue.append(header)
            digest.update(b"%d," % places[header.resolve()])
    return digest.hexdigest()


def checkout(repository: str, commit: str) -> Path:
    """The commit's files, in the cache. Only the first call for a commit reaches the repository."""
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ValueError(
            f"commit must be all 40 hexadecimal digits, as a branch or tag can move; got {commit!r}"
        )
    folder = disk.directory() / (commit + disk.CHECKOUT_SUFFIX)
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
        store, files = Path(draft, "git"), Path(draft, "files")
        files.mkdir()
        steps = ["init"], ["fetch", "--depth=1", "--", repository, commit], ["checkout", commit]
        for step in steps:
            command = ["git", f"--git-dir={store}", f"--work-tree={files}", *step]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise OSError(f"git could not get commit {commit}: {done.stderr.strip()}")
        try:
            files.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another build was quicker
                raise
    return folder
