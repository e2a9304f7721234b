"""What work on a sparse array's structure is made of: the Tensor engines, on indices in range."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ferrum_numba.core.dtypes import DType
from ferrum_numba.sparse.kernels.lookup import ROWS
from ferrum_numba.sparse.kernels.routines import Request
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.indexing.arrays import Picked
from ferrum_numba.tensor.indexing.functions import take_unchecked
from ferrum_numba.tensor.tensor import Tensor

P = ParamSpec("P")
T = TypeVar("T")

LARGEST_NARROW = 2**31 - 2**13  # leaves room for the padding of a layout


def index_dtype(shape: tuple[int, int], entries: int) -> DType:
    """One that also holds any sum of a row, a column and an entry's place."""
    return np.dtype(np.int32 if sum(shape) + entries <= LARGEST_NARROW else np.int64)


def directly(function: Callable[P, T]) -> Callable[P, T]:
    """It runs where its data is, even under `offload` or `explain`, since it reads its results."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return contextvars.Context().run(function, *args, **kwargs)

    return run


def refuse_during_capture(device: Any, action: str) -> None:
    if device.type == "cuda":
        device.refuse_during_capture(action)


def analysis(method: Callable[..., T]) -> Callable[..., T]:
    """A method whose result is found once for each of its arguments, and kept."""
    find = directly(method)

    @functools.wraps(method)
    def kept(self: Any, *arguments: Any) -> T:
        key = method, *arguments
        if key not in self.analyses:
            refuse_during_capture(self.device, "the first use of a sparse array for a task")
            self.analyses.setdefault(key, find(self, *arguments))
        return self.analyses[key]

    return kept


def gathered(x: Tensor, places: Tensor) -> Tensor:
    return take_unchecked(x, places, 0)


def scatter(target: Tensor, places: Tensor, values: Any) -> Tensor:
    """`target[places] = values`, for places that differ."""
    Picked.along(target, [0], [places], 0, unique=True).write(values)
    return target


def add_at(target: Tensor, places: Tensor, amount: int) -> Tensor:
    Picked.along(target, [0], [places], 0).add(amount)
    return target


def counting(count: int, like: Tensor) -> Tensor:
    return xp.arange(count, dtype=like.dtype, device=like.device)


def zeros(count: int, like: Tensor) -> Tensor:
    return xp.zeros(count, like.dtype, device=like.device)


def starts_of(lengths: Tensor, dtype: DType) -> Tensor:
    """Where each of some runs starts if they lie end to end, and then where the last one ends."""
    return xp.cumulative_sum(lengths.astype(dtype, copy=False), dtype=dtype, include_initial=True)


def run_of_each(starts: Tensor, total: int) -> Tensor:
    """For each of the `total` elements of such runs, which of them it is in."""
    return Request(ROWS, (total, starts.device), (starts,))()


def starts_in(runs: Tensor, count: int) -> Tensor:
    """The inverse of `run_of_each`, for `count` runs."""
    return starts_of(add_at(zeros(count, runs), runs, 1), runs.dtype)


def places_of(mask: Tensor, dtype: DType) -> Tensor:
    return xp.flatnonzero(mask).astype(dtype, copy=False)


def last_of(x: Tensor) -> int:
    return x[-1:].item()
