"""Planning gather and scatter on a GPU.

Where an assignment may name an element twice, a first pass leaves in a table the last turn that
names each element, and the second writes only in that turn. The table has an entry for each
element that could be named or, if few of them are, is a hash table.

Indices are checked by a pass of their own, which raises a flag in the host's memory. The host waits
for that pass alone, so it can queue the next call while the elements are moved.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.memory import PinnedBuffer
from ferrum_numba.backends.cuda.streams import Event
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.core.plans import NOTHING_TO_DO, Plan, Runner, Task
from ferrum_numba.tensor.indexing.moves import (
    FIRST_INDEX,
    INDEXED,
    BadIndexError,
    Below,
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
_MIRROR_BYTES = 32 << 10
_MIRRORS_PER_SM = 6
_LEAST_TERMS = 4  # for each word of a block's mirror, to pay for clearing it and adding it on


class MoveConstants(NamedTuple):
    """`strides` has a row for each array and, with a table, for the cell and for the turn.

    `cell_strides` number the cells along the indexed axes; a hash table has 2**`bits` entries.
    A bad index is skipped and, if the kernel `traps`, stops it.
    """

    total: int
    grid: tuple[Divisor, ...]
    strides: tuple[tuple[int, ...], ...]
    lookups: tuple[Lookup, ...]
    cell_strides: tuple[int, ...]
    bits: int
    traps: int


class MirrorConstants(NamedTuple):
    """The indexed array lies in `nbytes` from offset `low`. The `blocks` share the `tiles`."""

    move: Any
    low: int
    nbytes: int
    tiles: int
    blocks: int


@dataclass(frozen=True)
class MoveKernel:
    action: Literal["gather", "scatter", "scatter_add", "claim", "check"]
    word_bytes: int
    summed_as: str
    index_dtypes: tuple[str, ...]
    wide: bool  # whether counting the words takes 64 bits
    table: Literal["", "direct", "hashed"] = ""
    mirrors: bool = False

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, _MIRROR_BYTES * self.mirrors)

    def build(self) -> Any:
        from ferrum_numba.tensor.indexing.cuda_kernels import build_mirrored, build_move

        return (build_mirrored if self.mirrors else build_move)(self)


def _launch(
    kernel: MoveKernel,
    walk: Walk,
    dimensions: Sequence[Dimension],
    cell_strides: Sequence[int] = (0,),
    bits: int = 0,
    traps: bool = False,
) -> Launch:
    total = math.prod(axis.size for axis in dimensions)
    grid = tuple(Divisor.of(axis.size) for axis in dimensions)
    strides = tuple(zip(*(axis.strides for axis in dimensions), strict=True))
    numbering = tuple(cell_strides), bits
    constants = MoveConstants(total, grid, strides, walk.lookups, *numbering, int(traps))
    has_extra = kernel.table or kernel.action == "check"
    slots = (*walk.slots, max(walk.slots) + 1) if has_extra else walk.slots
    blocks = -(-total // (THREADS * WORDS_PER_THREAD))
    return Launch(kernel, blocks, tuple(map(Buffer, slots)), constants, as_tuple=True)


def _in_turns(kernel: MoveKernel, walk: Walk, traps: bool) -> tuple[list[Launch], int]:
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
        _launch(write, walk, numbered, cell_strides, bits, traps),
    ]
    return launches, entries * ENTRY_BYTES


class _Flag:
    """A word that the GPU sets and the host reads, once the event has passed."""

    def __init__(self, device: Device) -> None:
        self.memory, self.event = PinnedBuffer(device, 4), Event(device, timing=False)
        self.word = ctypes.c_uint32.from_address(self.memory.pointer)


@functools.cache
def _idle_flags(device: Device) -> deque[_Flag]:
    return deque()


def _load_checked(device: Device, check: Plan, move: Plan, waits_first: bool) -> Runner:
    run_check, run_move, idle = check.load().run, move.load().run, _idle_flags(device)
    driver, arrays = device.driver, check.launches[0].buffers[-1].slot

    def run(stream: int, *pointers: int) -> None:
        try:
            flag = idle.pop()
        except IndexError:
            flag = _Flag(device)
        flag.word.value = 0
        run_check(stream, *pointers[:arrays], flag.memory.pointer)
        device.do(driver.record_event, flag.event.handle, stream)
        if not waits_first:
            run_move(stream, *pointers)
        device.do(driver.synchronize_event, flag.event.handle)
        is_raised = flag.word.value
        idle.append(flag)
        if is_raised:
            raise BadIndexError("an index is out of bounds")
        if waits_first:
            run_move(stream, *pointers)

    return Runner(run)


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
    plain = _launch(kernel, walk, walk.dimensions, traps=not move.check)
    worthwhile = plain.constants[0] * walk.word_bytes // (_LEAST_TERMS * (high - low))
    blocks = min(worthwhile, plain.blocks, _MIRRORS_PER_SM * device.limits.sm_count)
    if 2 * blocks < device.limits.sm_count:
        return None
    constants = MirrorConstants(plain.constants, low, high - low, plain.blocks, blocks)
    return replace(plain, blocks=blocks, constants=constants)


def _checked(device: Device, walk: Walk, move: Plan, waits_first: bool) -> Plan:
    moving = [axis for axis in walk.dimensions if any(axis.strides[FIRST_INDEX:])]
    moving = moving or [Dimension(1, walk.dimensions[0].strides)]
    kernel = MoveKernel("check", 0, "", walk.index_dtypes, _is_wide(moving))
    check = gpu_plan(device, "check", [_launch(kernel, walk, moving)])
    load = functools.partial(_load_checked, device, check, move, waits_first)
    return Plan(move.algorithm, check.launches + move.launches, move.scratch_bytes, load)


def _is_wide(dimensions: Sequence[Dimension]) -> bool:
    return math.prod(axis.size for axis in dimensions) >= 2**31


def plan_check(task: Task[Below]) -> Plan:
    (index,) = task.inputs
    assert isinstance(task.device, Device)
    pairs = sorted(zip(index.shape, index.strides, strict=True), key=lambda pair: abs(pair[1]))
    axes = merge_dimensions(Dimension(size, (0, 0, stride)) for size, stride in pairs)
    lookups = (Lookup(task.problem.size, 0),)
    walk = Walk(0, axes or (Dimension(1, (0, 0, 0)),), lookups, (index.dtype.name,), (1, 1, 0))
    return _checked(task.device, walk, NOTHING_TO_DO, waits_first=True)


def plan(task: Task[Move]) -> Plan:
    move, device = task.problem, task.device
    assert isinstance(device, Device)
    sums_vectors = summed_as(move) == "f4" and device.limits.architecture >= 90
    walk, traps = Walk.of(task, WIDEST_ACCESS if sums_vectors else 0), not move.check
    wide = _is_wide(walk.dimensions)
    kernel = MoveKernel(move.action, walk.word_bytes, summed_as(move), walk.index_dtypes, wide)
    if order_matters(move, walk):
        moving = gpu_plan(device, "scatter, last write wins", *_in_turns(kernel, walk, traps))
    elif launch := _through_mirrors(task, device):
        moving = gpu_plan(device, "scatter_add in shared memory", [launch])
    else:
        launch = _launch(kernel, walk, walk.dimensions, traps=traps)
        moving = gpu_plan(device, move.action, [launch])
    return _checked(device, walk, moving, move.check == "before") if move.check else moving
