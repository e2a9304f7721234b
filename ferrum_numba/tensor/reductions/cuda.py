"""Planning a reduction on a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.integers import power_of_two
from ferrum_numba.core.layout import WIDEST_ACCESS, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor.reductions.passes import (
    LONGEST_CHAIN,
    Axis,
    Pass,
    States,
    element_alignment,
    plan_passes,
)
from ferrum_numba.tensor.reductions.problem import Reduction
from ferrum_numba.tensor.reductions.reducers import Recipe

THREADS = 256
_WAVES = 4  # of blocks, so that the last is a small part of the time, unless one is enough
_LEAST_CHAIN = 4  # chunks for each thread, to pay for combining the threads
_MOST_COLUMNS = 4  # for each thread, which holds a state for each
_WORTH_PACKING = 1 << 16  # rows, since each width of them has a kernel of its own
_MOST_WORDS = 16  # of those states together, beyond which registers spill


class Constants(NamedTuple):
    """`group` threads share an output, and their numbers are `apart`; both are given as log2."""

    along: Axis
    span: Any
    outputs: Any
    tiles: Divisor
    sizes: tuple[Divisor, ...]
    kept: tuple[Axis, ...]
    group: Any
    apart: Any
    source_pitch: Any
    target_pitch: Any
    divisor: Any


@dataclass(frozen=True)
class ReduceKernel:
    """A chunk is `loads` accesses, each to `run` elements of each of `columns` outputs."""

    recipe: Recipe
    reads_states: bool
    writes_states: bool
    loads: int
    run: int
    columns: int
    alignments: tuple[int, int]
    wide: bool  # whether counting the outputs takes 64 bits

    @property
    def resources(self) -> Resources:
        count = 3 if self.reads_states else _blocks_per_sm(self.recipe, self.columns)
        return Resources(THREADS, blocks_per_sm=count, follows=True)

    def build(self) -> Any:
        from ferrum_numba.tensor.reductions.cuda_kernel import build

        return build(self)


def _blocks_per_sm(recipe: Recipe, columns: int) -> int:
    words = recipe.reducer().words
    return 4 if words <= 4 and words * columns <= 12 else 3


class Tiling(NamedTuple):
    loads: int
    run: int
    columns: int
    group: int
    across: bool

    @property
    def chunk(self) -> int:
        """The elements of one output that a block takes at a time."""
        return self.loads * self.run * self.group

    def tiles(self, step: Pass) -> int:
        return -(-step.outputs // (self.columns * THREADS // self.group))


def log2(power: int) -> int:
    return power.bit_length() - 1


def padded(axes: Any, filler: Any) -> tuple[Any, ...]:
    """To one of a few ranks, so that few kernels are compiled."""
    return (*axes, *[filler] * (0 if len(axes) == 1 else -len(axes) % 3))


def _single_loads(step: Pass, words: int) -> int:
    return 4 if step.along.size <= 4 or (step.reads and words > 4) else 8


def _is_packed(step: Pass, itemsize: int, alignment: int, words: int) -> bool:
    """Whether short rows lie end to end, so that a few of them fill whole accesses together."""
    (inner, *outer), row_bytes = step.kept, step.kept[0].size * itemsize
    return (
        not step.reads
        and (inner.source, step.along.source) == (itemsize, row_bytes)
        and itemsize >= 4
        and row_bytes % WIDEST_ACCESS != 0
        and inner.size * words <= _MOST_WORDS
        and inner.size < 2 * _MOST_COLUMNS
        and step.along.size >= _WORTH_PACKING
        and alignment_of(alignment, *(axis.source for axis in outer)) == WIDEST_ACCESS
    )


def _down_columns(step: Pass, itemsize: int, alignment: int, words: int) -> Tiling:
    inner, n = step.kept[0], step.along.size
    if _is_packed(step, itemsize, alignment, words):
        loads = 2 if inner.size <= 3 else 1
        return Tiling(loads, WIDEST_ACCESS // itemsize, inner.size, THREADS, across=True)
    columns = min(_MOST_COLUMNS, WIDEST_ACCESS // itemsize, 1 << log2(_MOST_WORDS // words))
    strides = [axis.source for axis in (step.along, *step.kept[1:])]
    aligned = alignment_of(alignment, inner.size * itemsize, *strides) >= columns * itemsize
    if step.reads or inner.source != itemsize or not aligned:
        columns = 1
    narrow = columns * itemsize < 8 and n > 8 and not step.reads and columns * words <= 8
    loads = 16 if narrow else _single_loads(step, words)
    width = min(power_of_two(step.outputs // columns), 8 if step.reads else WARP)
    chain = 1 if step.reads else _LEAST_CHAIN
    group = min(THREADS // width, power_of_two(-(-n // (loads * chain))))
    return Tiling(loads, 1, columns, group, across=True)


def _along_rows(step: Pass, itemsize: int, alignment: int, words: int) -> Tiling:
    n, run = step.along.size, WIDEST_ACCESS // itemsize
    aligned = alignment_of(alignment, n * itemsize, *(a.source for a in step.kept)) == WIDEST_ACCESS
    dense = not step.reads and step.along.source == itemsize and alignment >= itemsize
    if dense and (aligned or n > 2 * run):
        loads = min(4, 32 // run)
    else:
        run, loads = 1, _single_loads(step, words)
    chunks = -(-n // (loads * run))
    group = min(power_of_two(chunks), WARP)
    if chunks > WARP:
        chain = 1 if step.outputs < THREADS else _LEAST_CHAIN
        group = min(max(group, power_of_two(chunks // chain)), THREADS)
    return Tiling(loads, run, 1, group, across=False)


def choose_tiling(step: Pass, task: Task[Reduction]) -> Tiling:
    x = task.inputs[0]
    alignment = element_alignment(x)
    if alignment == x.dtype.itemsize:
        alignment = alignment_of(x.alignment, step.offset)
    choose = _down_columns if step.across else _along_rows
    return choose(step, x.dtype.itemsize, alignment, task.problem.recipe.reducer().words)


def choose_span(step: Pass, task: Task[Reduction]) -> int:
    assert isinstance(task.device, Device)
    tiling = choose_tiling(step, task)
    chunks, tiles = -(-step.along.size // tiling.chunk), tiling.tiles(step)
    wave = task.device.limits.sm_count * _blocks_per_sm(task.problem.recipe, tiling.columns)
    parts = min(wave // tiles, chunks)
    if parts < 4 or parts * LONGEST_CHAIN < chunks:
        parts = max(parts, min(_WAVES * wave // tiles, chunks // (2 * _LEAST_CHAIN)))
    if chunks <= 2 * _LEAST_CHAIN or parts < 2:  # another launch would cost more than it saves
        parts = 1
    parts = max(parts, -(-chunks // LONGEST_CHAIN))
    return max(1, -(-chunks // parts)) * tiling.chunk


def _launch(step: Pass, task: Task[Reduction]) -> Launch:
    tiling, recipe = choose_tiling(step, task), task.problem.recipe
    kernel = ReduceKernel(
        recipe,
        step.reads is not None,
        step.writes is not None,
        tiling.loads,
        tiling.run,
        tiling.columns,
        (
            0 if step.reads else element_alignment(task.inputs[0]),
            0 if step.writes else element_alignment(task.result),
        ),
        step.outputs >= 2**31 - THREADS * _MOST_COLUMNS,
    )
    kept, tiles = padded(step.kept, Axis(1, 0)), tiling.tiles(step)
    constants = Constants(
        step.along,
        step.span,
        step.outputs,
        Divisor.of(tiles),
        tuple(Divisor.of(axis.size) for axis in kept),
        kept,
        log2(tiling.group),
        log2(THREADS // tiling.group) if tiling.across else 0,
        (step.reads or States()).pitch,
        (step.writes or States()).pitch,
        recipe.reducer().divisor_dtype.type(task.problem.divisor),
    )
    source = Buffer(2, step.reads.offset) if step.reads else Buffer(0, step.offset)
    target = Buffer(2, step.writes.offset) if step.writes else Buffer(1)
    return Launch(kernel, tiles * step.parts, (source, target), constants)


def plan(task: Task[Reduction]) -> Plan:
    passes, scratch_bytes = plan_passes(task, lambda step: choose_span(step, task))
    algorithm = "down columns" if passes[0].across else "along rows"
    return gpu_plan(task.device, algorithm, [_launch(step, task) for step in passes], scratch_bytes)
