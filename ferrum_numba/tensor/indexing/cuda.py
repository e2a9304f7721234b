"""Planning gather and scatter on a GPU.

Where an assignment may name an element twice, a first pass leaves in a table the last turn that
names each element, and the second writes only in that turn. The table has an entry for each
element that could be named or, if few of them are, is a hash table.

Indices are checked by blocks of their own: the first of a gather's launch, or else a launch ahead.
The host waits for those alone, so it can queue the next call while the elements are moved.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.core.plans import Plan, Runner, Task
from ferrum_numba.tensor.indexing.moves import (
    FIRST_INDEX,
    INDEXED,
    Lookup,
    Move,
    Walk,
    order_matters,
    picks,
    reach_of,
    summed_as,
)
from ferrum_numba.tensor.indexing.verdicts import MOST_VERDICTS, watched
from ferrum_numba.tensor.reductions.passes import element_alignment

THREADS = 256
WORDS_PER_THREAD = 4  # each needs an index and then a word, so several must be in flight
ENTRY_BYTES = 16  # of a hash table: a key, then a turn
_MOST_CELLS_PER_TURN = 8  # beyond this a hash table is smaller
_MIRROR_BYTES = 32 << 10
_MIRRORS_PER_SM = 6
_LEAST_TERMS = 4  # for each word of a block's mirror, to pay for clearing it and adding it on
_CHECKERS_PER_SM = 6
_MOST_CHECKED_AHEAD = 32 << 20  # bytes; reading more twice costs more than letting the GPU go idle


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


class CheckConstants(NamedTuple):
    """The first `blocks` of the launch share the `tiles`. With `ignores`, `ignored` is no fault."""

    move: Any
    tiles: int
    blocks: int
    ignores: int = 0
    ignored: int = 0


class MirrorConstants(NamedTuple):
    """The indexed array lies in `nbytes` from offset `low`. The `blocks` share the `tiles`."""

    move: Any
    low: int
    nbytes: int
    tiles: int
    blocks: int


@dataclass(frozen=True)
class MoveKernel:
    """A bad index stops a kernel, unless it `checks` and its last pointer leads to a board."""

    action: Literal["gather", "scatter", "scatter_add", "claim", "check"]
    word_bytes: int
    summed_as: str
    index_dtypes: tuple[str, ...]
    wide: bool  # whether counting the words takes 64 bits
    table: Literal["", "direct", "hashed"] = ""
    mirrors: bool = False
    checks: bool = False
    index_alignment: int = WIDEST_ACCESS

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, _MIRROR_BYTES * self.mirrors, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.indexing import cuda_kernels

        if self.checks:
            return cuda_kernels.build_checking(self)
        return (cuda_kernels.build_mirrored if self.mirrors else cuda_kernels.build_move)(self)


def _launch(
    kernel: MoveKernel,
    walk: Walk,
    dimensions: Sequence[Dimension],
    cell_strides: Sequence[int] = (0,),
    bits: int = 0,
) -> Launch:
    total = math.prod(axis.size for axis in dimensions)
    grid = tuple(Divisor.of(axis.size) for axis in dimensions)
    strides = tuple(zip(*(axis.strides for axis in dimensions), strict=True))
    constants = MoveConstants(total, grid, strides, walk.lookups, tuple(cell_strides), bits)
    slots = (*walk.slots, max(walk.slots) + 1) if kernel.table else walk.slots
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


def _through_mirrors(task: Task[Move], device: Device) -> Launch | None:
    """Atomics on a few cache lines queue up, so a small array is first summed in shared memory."""
    move, (low, high) = task.problem, task.result.extent
    if move.action != "scatter_add" or high - low > _MIRROR_BYTES:
        return None
    walk = Walk.of(task)
    wide = _is_wide(walk.dimensions)
    kernel = MoveKernel(
        move.action, walk.word_bytes, summed_as(move), walk.index_dtypes, wide, mirrors=True
    )
    plain = _launch(kernel, walk, walk.dimensions)
    worthwhile = plain.constants[0] * walk.word_bytes // (_LEAST_TERMS * (high - low))
    blocks = min(worthwhile, plain.blocks, _MIRRORS_PER_SM * device.limits.sm_count)
    if 2 * blocks < device.limits.sm_count:
        return None
    constants = MirrorConstants(plain.constants, low, high - low, plain.blocks, blocks)
    return replace(plain, blocks=blocks, constants=constants)


def _is_wide(dimensions: Sequence[Dimension]) -> bool:
    return math.prod(axis.size for axis in dimensions) >= 2**31


def _check(device: Device, walk: Walk, board: int, alignment: int = WIDEST_ACCESS) -> Launch:
    """A launch that only checks, and whose verdicts go to the pointer in slot `board`."""
    moving = [axis for axis in walk.dimensions if any(axis.strides[FIRST_INDEX:])]
    moving = moving or [Dimension(1, walk.dimensions[0].strides)]
    kernel = MoveKernel("check", 0, "", walk.index_dtypes, _is_wide(moving), checks=True)
    plain = _launch(replace(kernel, index_alignment=alignment), walk, moving)
    blocks = min(plain.blocks, _CHECKERS_PER_SM * device.limits.sm_count, MOST_VERDICTS)
    constants = CheckConstants(plain.constants, plain.blocks, blocks)
    buffers = *plain.buffers, Buffer(board)
    return replace(plain, blocks=blocks, buffers=buffers, constants=constants)


def _after_check(device: Device, check: Launch, plan: Plan, waits_first: bool) -> Plan:
    checking, board = gpu_plan(device, "check", [check]), check.buffers[-1].slot

    def load() -> Runner:
        run_check, runner = checking.load().run, plan.load()

        def both(stream: int, *pointers: int) -> None:
            run_check(stream, *pointers[:board], pointers[-1])
            runner.run(stream, *pointers[:-1])

        if not waits_first:
            return Runner(watched(device, check.blocks, both, runner.run), runner.table_bytes)
        verify = watched(device, check.blocks, run_check, lambda *_: None)

        def in_turn(stream: int, *pointers: int) -> None:
            verify(stream, *pointers[:board])
            runner.run(stream, *pointers)

        return Runner(in_turn, runner.table_bytes)

    return Plan(plan.algorithm, (check, *plan.launches), plan.scratch_bytes, load)


def beside_a_check(
    task: Task[Any], plan: Plan, position: int, size: int, ignored: int | None
) -> Plan:
    """`checks.checked` on a GPU."""
    index, device = task.inputs[position], task.device
    assert isinstance(device, Device)
    pairs = sorted(zip(index.shape, index.strides, strict=True), key=lambda pair: abs(pair[1]))
    axes = merge_dimensions(Dimension(count, (0, 0, stride)) for count, stride in pairs)
    unsigned, reach = reach_of(index.dtype, size)
    lookups, slots = (Lookup(_as_int64(min(reach, 2**64 - 1)), 0),), (position,) * 3
    walk = Walk(0, axes or (Dimension(1, (0, 0, 0)),), lookups, (unsigned.name,), slots)
    check = _check(device, walk, position + 1, element_alignment(index))
    limits = np.iinfo(index.dtype)
    if ignored is not None and limits.min <= ignored <= limits.max:
        bits = _as_int64(ignored % (1 << limits.bits))
        move, tiles, blocks, *_ = check.constants
        check = replace(check, constants=CheckConstants(move, tiles, blocks, 1, bits))
    return _after_check(device, check, plan, waits_first=False)


def _as_int64(unsigned: int) -> int:
    return unsigned - (unsigned >> 63 << 64)


def _checking_gather(task: Task[Move], device: Device, walk: Walk, gather: Launch) -> Plan:
    check = _check(device, walk, len(walk.slots))
    sharing: Any = check.constants
    index_bytes = sum(index.dtype.itemsize for index in task.inputs[1:])
    if sharing.move.total * index_bytes > _MOST_CHECKED_AHEAD:
        sharing = sharing._replace(blocks=0)
    kernel = replace(gather.kernel, checks=True)  # type: ignore[type-var]
    blocks, constants = gather.blocks + sharing.blocks, (gather.constants, sharing)
    plan = gpu_plan(device, "gather", [Launch(kernel, blocks, check.buffers, constants, True)])

    def load() -> Runner:
        run = plan.load().run
        return Runner(watched(device, sharing.blocks, run, lambda *given: run(*given, 0)))

    return replace(plan, load=load)


def plan(task: Task[Move]) -> Plan:
    move, device = task.problem, task.device
    assert isinstance(device, Device)
    sums_vectors = summed_as(move) == "f4" and device.limits.architecture >= 90
    walk = Walk.of(task, WIDEST_ACCESS if sums_vectors else 0)
    wide = _is_wide(walk.dimensions)
    kernel = MoveKernel(move.action, walk.word_bytes, summed_as(move), walk.index_dtypes, wide)
    if move.check == "meanwhile":
        return _checking_gather(task, device, walk, _launch(kernel, walk, walk.dimensions))
    if order_matters(move, walk):
        moving = gpu_plan(device, "scatter, last write wins", *_in_turns(kernel, walk))
    elif launch := _through_mirrors(task, device):
        moving = gpu_plan(device, "scatter_add in shared memory", [launch])
    else:
        moving = gpu_plan(device, move.action, [_launch(kernel, walk, walk.dimensions)])
    if not move.check:
        return moving
    return _after_check(device, _check(device, walk, len(walk.slots)), moving, waits_first=True)
