"""The array functions of `ferrum_numba`, each imported when it is first used.

A module joins by being listed twice below, for Python and for type checkers; its `__all__` gives
the names. Code in this layer calls through here (`xp.add`) where an import would be circular.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrum_numba.tensor.autotune import *
    from ferrum_numba.tensor.counting.histograms import *
    from ferrum_numba.tensor.counting.nonzero import *
    from ferrum_numba.tensor.creation import *
    from ferrum_numba.tensor.data_types import *
    from ferrum_numba.tensor.elementwise.fills import *
    from ferrum_numba.tensor.elementwise.functions import *
    from ferrum_numba.tensor.elementwise.fusion import *
    from ferrum_numba.tensor.elementwise.table import *
    from ferrum_numba.tensor.everyday import *
    from ferrum_numba.tensor.filled import *
    from ferrum_numba.tensor.graphs import *
    from ferrum_numba.tensor.indexing.functions import *
    from ferrum_numba.tensor.inspection import *
    from ferrum_numba.tensor.joining import *
    from ferrum_numba.tensor.manipulation import *
    from ferrum_numba.tensor.padding import *
    from ferrum_numba.tensor.products import *
    from ferrum_numba.tensor.reductions.functions import *
    from ferrum_numba.tensor.scan.functions import *
    from ferrum_numba.tensor.sorting.functions import *
    from ferrum_numba.tensor.sorting.membership import *
    from ferrum_numba.tensor.sorting.quantiles import *
    from ferrum_numba.tensor.sorting.uniqueness import *
    from ferrum_numba.tensor.views import *

# Searched in this order, so the light and the common come first.
_MODULES = (
    "creation",
    "data_types",
    "filled",
    "views",
    "elementwise.table",
    "elementwise.functions",
    "elementwise.fills",
    "elementwise.fusion",
    "indexing.functions",
    "manipulation",
    "joining",
    "everyday",
    "padding",
    "products",
    "inspection",
    "graphs",
    "reductions.functions",
    "scan.functions",
    "counting.nonzero",
    "counting.histograms",
    "sorting.functions",
    "sorting.membership",
    "sorting.uniqueness",
    "sorting.quantiles",
    "autotune",
)


_from_upper_layers: dict[str, str] = {}


def _register(module: str, *names: str) -> None:
    """Add the functions of a module that this layer may not import."""
    _from_upper_layers.update(dict.fromkeys(names, module))


def _modules() -> Iterator[ModuleType]:
    return (importlib.import_module(f"ferrum_numba.tensor.{name}") for name in _MODULES)


def _names() -> list[str]:
    return [name for module in _modules() for name in module.__all__] + [*_from_upper_layers]


def _find(name: str) -> Any:
    if name in _from_upper_layers:
        found = getattr(importlib.import_module(_from_upper_layers[name]), name)
        return globals().setdefault(name, found)
    if not name.startswith("_") or name.startswith("__array"):
        for module in _modules():
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'ferrum_numba' has no attribute {name!r}")


if not TYPE_CHECKING:  # or every misspelt name would pass
    __getattr__ = _find
