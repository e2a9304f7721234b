"""Keeping `ferrum_numba.cuda` importable.

numba-cuda installs an import hook that claims every module with "numba.cuda" anywhere in its name,
and recurses without end on ours. This finder goes ahead of it.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _OwnModules:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        ours = name.startswith("ferrum_numba.cuda")
        return PathFinder.find_spec(name, path, target) if ours else None


def claim_own_modules() -> None:
    sys.meta_path.insert(0, _OwnModules)
