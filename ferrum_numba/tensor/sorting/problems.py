"""The sorting operations that back ends plan for, and their checks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.tensor.sorting.keys import has_keys

INDEX, _ANSWER = np.dtype(np.int64), np.dtype(bool)
_NEGLIGIBLE_BYTES = 1 << 20  # of scratch


@dataclass(frozen=True)
class Sorting:
    """The first `shape[axis]` of each row's stable order: its values, its indices, or both."""

    shape: tuple[int, ...]
    dtype: DType
    axis: int
    descending: bool
    gives_values: bool
    gives_indices: bool

    @property
    def other_results(self) -> tuple[Layout, ...]:
        both = self.gives_values and self.gives_indices
        return (Layout.contiguous(self.shape, INDEX),) if both else ()

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis != self.axis)


@dataclass(frozen=True)
class Search:
    shape: tuple[int, ...]
    right: bool
    dtype: DType = INDEX
    batch_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Membership:
    """Found through a hash table of `2**table_bits` slots, which is more than there are entries."""

    shape: tuple[int, ...]
    table_bits: int
    dtype: DType = _ANSWER
    batch_axes: tuple[int, ...] = ()


def most_scratch(operand_bytes: int) -> int:
    return max(2 * operand_bytes, _NEGLIGIBLE_BYTES)


def has_little_scratch(task: Task[Sorting], plan: Plan) -> bool:
    operands = sum(layout.nbytes for layout in (*task.inputs, *task.results))
    return plan.scratch_bytes <= most_scratch(operands)


def within_scratch_limit(task: Task[Sorting], plan_in: Callable[[int], Plan]) -> Plan:
    """Rows take turns, in a few batches, if they would need too much scratch."""
    for batches in (1, 2, 4, 8):
        plan = plan_in(batches)
        if has_little_scratch(task, plan):
            break
    return plan


def _check_dtype(name: str, x: Layout) -> None:
    if not has_keys(x.dtype):
        raise TypeError(
            f"{name} has dtype {x.dtype}; use bool, an integer, or a float of 16, 32 or 64 bits"
        )


def _check_sort(x: Layout, axis: int, descending: bool, indices: bool) -> Sorting:
    _check_dtype("x", x)
    axis = normalize_axis_index(axis, x.ndim)
    return Sorting(x.shape, INDEX if indices else x.dtype, axis, descending, not indices, indices)


def _check_top_k(x: Layout, k: int, axis: int, largest: bool) -> Sorting:
    _check_dtype("x", x)
    axis = normalize_axis_index(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}; it must be from 0 to {x.shape[axis]}, the size of axis {axis}")
    return Sorting((*x.shape[:axis], k, *x.shape[axis + 1 :]), x.dtype, axis, largest, True, True)


def _check_search(x1: Layout, x2: Layout, right: bool) -> Search:
    """The caller has given both one axis and one dtype."""
    _check_dtype("x1", x1)
    return Search(x2.shape, right)


SORT = Operation("sort", partial(_check_sort, indices=False))
ARGSORT = Operation("argsort", partial(_check_sort, indices=True))
TOP_K = Operation("top_k", _check_top_k)
SEARCH = Operation("searchsorted", _check_search, inputs=("x1", "x2"))
LOOK_UP = Operation("isin", lambda x1, x2, bits: Membership(x1.shape, bits), inputs=("x1", "x2"))

for _operation in (SORT, ARGSORT, TOP_K):
    registry.implement(
        _operation,
        cpu="ferrum_numba.tensor.sorting.cpu.planner:plan",
        cuda="ferrum_numba.tensor.sorting.cuda.planner:plan",
    )
registry.implement(
    SEARCH,
    cpu="ferrum_numba.tensor.sorting.search:plan_on_cpu",
    cuda="ferrum_numba.tensor.sorting.search:plan_on_gpu",
)
registry.implement(LOOK_UP, cpu="ferrum_numba.tensor.sorting.hash_set:plan")
