"""Mending two faults of numba-cuda 0.30 that show when a module is imported.

Its import hook claims every module with "numba.cuda" anywhere in its name, and recurses without
end on `ferrum_numba.cuda`. And it compiles nothing under NumPy 2.5, a user's own kernels included,
since one of its modules names the removed `np.row_stack`. This finder goes ahead of its hook.
"""

from __future__ import annotations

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
