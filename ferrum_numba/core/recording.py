"""Noting the tasks that a program plans, so that their kernels can be compiled elsewhere.

Like the compile cache, a recording is a folder with a checked file for each entry, which any number
of processes may add to, and it serves only the source that made it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ferrum_numba.core import disk
from ferrum_numba.core.plan_cache import plan_cache
from ferrum_numba.core.plans import Task

SETTING = "FERRUM_RECORD"
_SUFFIX = ".task"


class Recorded(NamedTuple):
    """The task has no device. `limits` are those of its GPU, or None on the CPU."""

    operation: str
    task: Task[Any]
    limits: Any
    planners: dict[str, Any]  # by back end, as the module that registers them may not be imported


def _prefix() -> str:
    return disk.source_digest().hex()[:16]


def note(operation: str, task: Task[Any], backends: Iterable[Any]) -> None:
    if folder := os.environ.get(SETTING):
        import cloudpickle

        limits = getattr(task.device, "limits", None)
        planners = {b.name: b.planners[operation] for b in backends if operation in b.planners}
        placeless = replace(task, device=None)  # type: ignore[arg-type]
        entry = cloudpickle.dumps(Recorded(operation, placeless, limits, planners))
        name = f"{_prefix()}-{hashlib.sha256(entry).hexdigest()[:32]}{_SUFFIX}"
        disk.write(Path(folder, name), entry)


@contextlib.contextmanager
def record(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Note in `folder` the plans that this process and its children use within the context.

    Setting FERRUM_RECORD to the folder does that for a whole program.
    """
    before = os.environ.get(SETTING)
    os.environ[SETTING] = os.path.abspath(folder)
    plan_cache.clear()  # or plans that were made earlier would go unseen
    try:
        yield
    finally:
        if before is None:
            del os.environ[SETTING]
        else:
            os.environ[SETTING] = before


def read(folder: Path) -> list[Recorded]:
    """The entries are pickles, so a recording is trusted as the program itself is."""
    paths = sorted(folder.glob(f"{_prefix()}-*{_SUFFIX}"))
    if not paths:
        stale = any(folder.glob(f"*{_SUFFIX}"))
        problem = "was recorded with another version of ferrum-numba" if stale else "has no plans"
        raise ValueError(f"{folder} {problem}; run the program with {SETTING}={folder}")
    entries = []
    for path in paths:
        if (entry := disk.read(path)) is None:
            raise ValueError(f"{path} is damaged; delete it, and record the program again")
        entries.append(pickle.loads(entry))
    return entries
