"""Acting when another library is imported: following it, and mending two faults of numba-cuda 0.30.

Its import hook claims every module with "numba.cuda" anywhere in its name, and recurses without
end on `ferrum_numba.cuda`. And it compiles nothing under NumPy 2.5, a user's own kernels included,
since one of its modules names the removed `np.row_stack`. This finder goes ahead of its hook.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import numpy as np


class _LendingRowStack(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
        try:
            super().exec_module(module)
        finally:
            del vars(np)["row_stack"]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.startswith("ferrum_numba.cuda"):
            return PathFinder.find_spec(name, path, target)
        if name != "numba.cuda.np.arrayobj" or hasattr(np, "row_stack"):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin is not None:
            spec.loader = _LendingRowStack(name, spec.origin)
        return spec


def mend_imports() -> None:
    sys.meta_path.insert(0, _Finder)


class _Follower:
    """Stands in for the loader that the other finders choose for one package."""

    def __init__(self, leader: str, follower: str) -> None:
        self._leader, self._follower = leader, follower
        self._loader: Any = None

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._leader:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        importlib.import_module(self._follower)


def import_along_with(leader: str, follower: str) -> None:
    """Import `follower` now if `leader` has been imported, and otherwise as soon as it is."""
    if leader in sys.modules:
        importlib.import_module(follower)
    else:
        sys.meta_path.insert(0, _Follower(leader, follower))
