"""Dask's arrays, which a few operations take lazily and the others refuse to compute unasked."""

from __future__ import annotations

import pkgutil
from typing import Any, NoReturn

from ferrum_numba.core.adapters import NumpyKind
from ferrum_numba.core.kinds import Kind, LazyArrayError


class _DaskArrayError(LazyArrayError):
    def defer(self, *request: Any) -> Any:
        return pkgutil.resolve_name("ferrum_numba.distributed.lazy:defer")(*request)


class _DaskKind(NumpyKind):
    def describe(self, array: Any) -> NoReturn:
        raise _DaskArrayError(
            "only fn.fft's transforms and fn.matmul take a Dask array, and without out= or dtype=; "
            "call its compute(), or pass the function to its map_blocks()"
        )


def dask_kind(cls: type) -> Kind | None:
    return _DaskKind() if hasattr(cls, "__dask_graph__") and hasattr(cls, "chunks") else None
