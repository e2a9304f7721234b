"""The operations behind indexing by arrays: gather, scatter and scatter-add.

Each walks one space, along which a `dense` array (a gather's result, a scatter's values) and the
index arrays are laid out. The `indexed` array has an axis for each of the space's, of size one
where it does not move, and then one for each index array.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.core import registry
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.tensor.shapes import broadcast_strides
from ferrum_numba.tensor.strided import Shape

Action = Literal["gather", "scatter", "scatter_add"]
# When a plan looks for bad indices: before it writes, or while it fills a new array.
Check = Literal["", "before", "meanwhile"]
DENSE, INDEXED, FIRST_INDEX = range(3)  # positions in a Dimension's strides


@dataclass(frozen=True)
class Move:
    """With `unique`, no two positions of the space name the same element."""

    shape: Shape
    dtype: DType
    action: Action
    space: Shape
    check: Check
    unique: bool = False
    batch_axes: tuple[int, ...] = ()


class BadIndexError(IndexError):
    """From a plan that checks its indices. The caller finds out which it was."""


def _check_gather(x: Layout, *rest: Any) -> Move:
    *indices, check = rest
    space = np.broadcast_shapes(x.shape[: -len(indices)], *(index.shape for index in indices))
    return Move(space, x.dtype, "gather", space, check)


def _check_scatter(action: Action, values: Layout, *rest: Any) -> Move:
    *_, shape, unique, check = rest
    return Move(shape, values.dtype, action, values.shape, check, unique)


@functools.cache
def operation(action: Action, count: int) -> Operation:
    """The last option is `check`; a scatter's first are the shape of `out` and `unique`."""
    indices = [f"index {k}" for k in range(count)]
    if action == "gather":
        found = Operation(action, _check_gather, ("x", *indices), picks=True)
    else:
        check = functools.partial(_check_scatter, action)
        found = Operation(action, check, ("values", *indices), updates=True)
    cpu, cuda = f"{__package__}.checks:plan_move_on_cpu", f"{__package__}.cuda:plan"
    registry.implement(found, cpu=cpu, cuda=cuda)
    return found


def reach_of(dtype: DType, size: int) -> tuple[DType, int]:
    """An unsigned dtype to read indices as, and the bound that then leaves out negative ones."""
    bits = 8 * dtype.itemsize - (dtype.kind == "i")
    return np.dtype(f"u{dtype.itemsize}"), min(size, 1 << bits)


class Lookup(NamedTuple):
    """The axis that an index array picks along."""

    size: Any
    stride: Any


class Walk(NamedTuple):
    """A task in words, which are as wide as its layouts allow, or for sums at most `widest_sum`.

    `dimensions` are innermost first. `slots` are the dense, the indexed and the index arrays'
    places among the runner's pointers.
    """

    word_bytes: int
    dimensions: tuple[Dimension, ...]
    lookups: tuple[Lookup, ...]
    index_dtypes: tuple[str, ...]
    slots: tuple[int, ...]

    @staticmethod
    def of(task: Task[Move], widest_sum: int = 0) -> Walk:
        move, (data, *indices) = task.problem, task.inputs
        count, rank, gathers = len(indices), len(move.space), move.action == "gather"
        dense, indexed = (task.result, data) if gathers else (data, task.result)
        columns = [
            broadcast_strides(array.shape[:rank], array.strides[:rank], move.space)
            for array in (dense, indexed, *indices)
        ]
        axes = [*map(Dimension, move.space, zip(*columns, strict=True))][::-1]
        lookups = tuple(map(Lookup, indexed.shape[rank:], indexed.strides[rank:]))
        still = (0,) * count
        element = Dimension(move.dtype.itemsize, (1, 1, *still))
        run, *outer = merge_dimensions([element, *axes]) or [element]
        if run.strides != element.strides:  # single bytes, which merging has dropped
            run, outer = element, [run, *outer]
        steps = [stride for axis in outer for stride in axis.strides[:FIRST_INDEX]]
        steps += [lookup.stride for lookup in lookups if lookup.size > 1]
        word = alignment_of(dense.alignment, indexed.alignment, run.size, *steps)
        if move.action == "scatter_add":
            word = max(real_dtype(move.dtype).itemsize, min(word, widest_sum))
        words = Dimension(run.size // word, (word, word, *still))
        ends = (count + 1, 0) if gathers else (0, count + 1)
        return Walk(
            word,
            merge_dimensions([words, *outer]) or (words,),
            lookups,
            tuple(index.dtype.name for index in indices),
            (*ends, *range(1, count + 1)),
        )


def picks(dimension: Dimension) -> bool:
    """Whether two positions along this dimension might name the same element."""
    return not dimension.strides[INDEXED] or any(dimension.strides[FIRST_INDEX:])


def order_matters(move: Move, walk: Walk) -> bool:
    """Whether an assignment might give one element different values, of which the last counts."""
    varies = any(axis.strides[DENSE] for axis in walk.dimensions if picks(axis))
    return move.action == "scatter" and varies and not move.unique


def summed_as(move: Move) -> str:
    """The dtype of a scatter-add's words; empty for the others, which only copy."""
    part = real_dtype(move.dtype)
    kind = "f" if part.kind == "f" else "u"
    return f"{kind}{part.itemsize}" if move.action == "scatter_add" else ""


def resolved(index: Any, size: Any) -> tuple[Any, Any]:
    """A staged index counted from the start, and whether it lies within `size`."""
    position = index.astype(np.int64)
    if index.dtype.kind == "i":
        position += (position >> 63) & size
    return position, position.view(np.uint64) < size.view(np.uint64)
