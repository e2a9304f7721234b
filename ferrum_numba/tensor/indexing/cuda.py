"""Planning gather and scatter on a GPU.

Where an assignment may name an element twice, a first pass leaves in a table the last turn that
names each element, and the second writes only in that turn. The table has an entry for each
element that could be named or, if few of them are, is a hash table.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.layout import Dimension
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.indexing.moves import (
    INDEXED,
    Lookup,
    Move,
    Walk,
    order_matters,
    picks,
    summed_as,
)

THREADS = 256
WORDS_PER_THREAD = 4  # each needs an index and then a word, so several must be in flight
ENTRY_BYTES = 16  # of a hash table: a key, then a turn
_MOST_CELLS_PER_TURN = 8  # beyond this a hash table is smaller


class MoveConstants(NamedTuple):
    """`strides` has a row for each array and, with a table, for the cell and for the turn.

    `cell_strides` number the cells along the indexed axes; a hash table has 2**`bits` entries.
    """

    total: int
    grid: tuple[Divisor, ...]
    strides: tuple[tuple[int, ...], ...]
    lookups: tuple[Lookup, ...]
    cell_strides: tuple[int, ...]
    bits: int


@dataclass(frozen=True)
class MoveKernel:
    action: Literal["gather", "scatter", "scatter_add", "claim"]
    word_bytes: int
    summed_as: str
    index_dtypes: tuple[str, ...]
    wide: bool  # whether counting the words takes 64 bits
    table: Literal["", "direct", "hashed"] = ""
    resources = Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.tensor.indexing.cuda_kernels import build_move

        return build_move(self)


def _launch(
    kernel: MoveKernel,
    walk: Walk,
    dimensions: Sequence[Dimension],
    cell_strides: Sequence[int],
    bits: int = 0,
) -> Launch:
    total = math.prod(axis.size for axis in dimensions)
    grid = tuple(Divisor.of(axis.size) for axis in dimensions)
    strides = tuple(zip(*(axis.strides for axis in dimensions), strict=True))
    constants = MoveConstants(total, grid, strides, walk.lookups, tuple(cell_strides), bits)
    slots = (*walk.slots, len(walk.slots)) if kernel.table else walk.slots
    blocks = -(-total // (THREADS * WORDS_PER_THREAD))
    return Launch(kernel, blocks, tuple(map(Buffer, slots)), constants, as_tuple=True)


def _in_turns(kernel: MoveKernel, walk: Walk) -> tuple[list[Launch], int]:
    """The launches of an assignment in which the last write counts, and their scratch."""
    cells, turns, cell_strides, numbered, contested = 1, 1, [], [], []
    for lookup in walk.lookups:
        cell_strides.append(cells)
        cells *= lookup.size
    for axis in walk.dimensions:
        takes_turns = picks(axis)
        has_cells = takes_turns and bool(axis.strides[INDEXED])
        numbered.append(
            Dimension(axis.size, (*axis.strides, cells * has_cells, turns * takes_turns))
        )
        cells *= axis.size if has_cells else 1
        if takes_turns:
            contested.append(numbered[-1])
            turns *= axis.size
    bits, hashed = (2 * turns - 1).bit_length(), cells > _MOST_CELLS_PER_TURN * turns
    entries = 1 << bits if hashed else -(-cells * (8 if kernel.wide else 4) // ENTRY_BYTES)
    write = replace(kernel, table="hashed" if hashed else "direct")
    claim = replace(write, action="claim", word_bytes=0)
    launches = [
        fill(Buffer(len(walk.slots)), entries * ENTRY_BYTES),
        _launch(claim, walk, contested, cell_strides, bits),
        _launch(write, walk, numbered, cell_strides, bits),
    ]
    return launches, entries * ENTRY_BYTES


def plan(task: Task[Move]) -> Plan:
    move, walk = task.problem, Walk.of(task)
    wide = math.prod(axis.size for axis in walk.dimensions) >= 2**31
    kernel = MoveKernel(move.action, walk.word_bytes, summed_as(move), walk.index_dtypes, wide)
    if order_matters(move, walk):
        return gpu_plan(task.device, "scatter, last write wins", *_in_turns(kernel, walk))
    return gpu_plan(task.device, move.action, [_launch(kernel, walk, walk.dimensions, [0])])
