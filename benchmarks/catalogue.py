"""Every row of every domain, and choosing among them."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from types import ModuleType

from benchmarks import domains
from benchmarks.rows import Row
from benchmarks.startup import WAITS, Wait


def modules() -> list[ModuleType]:
    """Each module under `domains` gives its rows through `rows()`."""
    names = [module.name for module in pkgutil.iter_modules(domains.__path__)]
    return [importlib.import_module(f"{domains.__name__}.{name}") for name in names]


def everything() -> list[Row | Wait]:
    return [*(row for module in modules() for row in module.rows()), *WAITS]


def select(patterns: Sequence[str], devices: Collection[str]) -> list[Row | Wait]:
    """The rows for `devices` whose name, or a leading part of it, matches a pattern."""
    usable = [row for row in everything() if row.device in devices]
    chosen: dict[str, Row | Wait] = {}
    for pattern in patterns:
        found = {
            row.name: row
            for row in usable
            if fnmatchcase(row.name, pattern) or fnmatchcase(row.name, f"{pattern}/*")
        }
        if not found:
            raise LookupError(f"no row for {' or '.join(devices)} matches {pattern!r}; see --list")
        chosen |= found
    return list(chosen.values())
