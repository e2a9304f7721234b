"""Planning a block convolution on the GPU: the FFT's length and tile, and the launches."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits, resident_blocks
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.fft.cuda.cores import rounded
from ferrum_numba.fft.cuda.cost import block_time
from ferrum_numba.fft.cuda.options import Demand, Edge, Option, options
from ferrum_numba.fft.cuda.specs import Access, Core, Tile, tile_resources
from ferrum_numba.fft.cuda.twiddles import stage_table
from ferrum_numba.fft.roots import Roots
from ferrum_numba.signal.convolution.blocks.problem import (
    RESULT,
    SIGNAL,
    TAPS,
    BlockConvolution,
    Cut,
    Lines,
)

# A kernel transforms the taps and "keeps" their spectrum for another that "reads" it, or it "makes"
# the spectrum for its own use.
Role = Literal["keeps", "reads", "makes"]

_SPECTRA = RESULT + 1  # the scratch's place among the pointers, and its place among the strides
_SMALLEST_SIZE = 16
NARROW_BLOCKS = 2**31 - 2**12
_FEW_ELEMENTS_PER_SM = 2048
_MOST_REGISTERS = 255
_SIZES_TRIED = 4
_OFFERED = 4  # tiles of each size, to the autotuner


@dataclass(frozen=True)
class BlockKernel:
    """`arrays` are the signal, the taps and the result. With `across`, lines are columns.

    With `halved`, a real block's second half is all padding. `wide` counts blocks in 64 bits.
    """

    role: Role
    precision: DType
    core: Core
    tile: Tile
    arrays: tuple[Access, ...]
    across: bool
    halves: int
    halved: bool
    mends: bool
    wide: bool
    follows: bool

    @property
    def resources(self) -> Resources:
        return tile_resources(self.tile, self.precision)._replace(follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.signal.convolution.blocks.cuda_kernel import build

        return build(self)


class Constants(NamedTuple):
    """`sizes` and `strides` count the blocks, innermost first; `along` has the lines' own strides.

    Each has strides for the signal, the taps, the result and the spectra. `strides` also has the
    steps to a block's first result, in elements.
    """

    blocks: Any
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    along: tuple[Any, ...]
    length: Any
    taps: Any
    results: Any
    step: Any
    skip: Any
    origin: Any
    tables: tuple[Any, ...]


class _Choice(NamedTuple):
    core: Core
    tile: Tile
    makes_spectra: bool


@functools.lru_cache(maxsize=256)
def ranked_options(demand: Demand, limits: Limits) -> list[tuple[float, Option]]:
    """The FFT's own options, with an SM's time for a line; if `few`, for them all."""
    found = list(options(demand, limits)) or list(options(demand._replace(lines=1), limits))
    direct = [each for each in found if each.entry_order == each.exit_order == "direct"]
    timed = [
        (block_time((each,)) / (1 if demand.few else each.tile.lines), each)
        for each in direct or found
    ]
    return sorted(timed, key=lambda pair: pair[0])


def _with_room_for_spectra(option: Option, limits: Limits) -> Tile | None:
    """The tile of a kernel whose threads also hold the taps' spectrum."""
    tile = option.tile
    held = -(-option.core.size // tile.width) * option.demand.word // 2
    registers = option.work.registers + held + WARP // 2
    resident = resident_blocks(tile.threads, registers, option.shared_bytes, limits)
    return (
        replace(tile, blocks_per_sm=resident) if resident and registers <= _MOST_REGISTERS else None
    )


def _choices(lines: Lines, cut: Cut, limits: Limits) -> Iterator[tuple[float, _Choice]]:
    blocks, word = lines.count * cut.blocks, lines.precision.itemsize
    few = blocks * cut.size <= limits.sm_count * _FEW_ELEMENTS_PER_SM
    neighbours = lines.batch[0].size if lines.are_columns else 0
    edge = Edge(lines.are_columns, 2 * word, lines.dtype.itemsize, min(neighbours, 512))
    demand = Demand(cut.size, word, edge, edge, transforms=2, few=few)
    for time, option in ranked_options(demand, limits)[:_OFFERED]:
        roomy = _with_room_for_spectra(option, limits) if few or lines.filters == blocks else None
        total = time * (1 if few else max(blocks / limits.sm_count, option.tile.lines))
        yield total, _Choice(option.core, roomy or option.tile, roomy is not None)


def _cuts(lines: Lines, largest: int) -> dict[int, Cut]:
    """Overlapping blocks have a power of two of elements. A single one may fit more closely."""
    powers = [1 << k for k in range(_SMALLEST_SIZE.bit_length() - 1, largest.bit_length())]
    unit = 1 if lines.are_columns else WARP
    cuts = [
        cut
        for cut in lines.cuts(powers, unit)
        if cut.blocks == 1 or 2 * cut.skip <= cut.size * lines.halves
    ]
    cuts = cuts[:_SIZES_TRIED] or list(lines.cuts([largest], 1))
    if cuts[-1].blocks == 1 and cuts[-1].size > 8 * _SMALLEST_SIZE:
        closer = lines.cuts([cuts[-1].size * eighths // 8 for eighths in (5, 6)], unit)
        cuts += [cut for cut in closer if cut.blocks == 1]
    return {cut.size: cut for cut in cuts}


def _access(layout: Layout, lines: Lines, slot: int) -> Access:
    """Taps are few or read once, so one kernel serves all their strides."""
    strides = [each.strides[slot] for each in (lines.along, *lines.batch)]
    itemsize = layout.dtype.itemsize
    contiguous = strides[0] == itemsize and slot != TAPS
    alignment = alignment_of(layout.alignment, itemsize, *strides)
    return Access(layout.dtype, contiguous, alignment, by_columns=lines.are_columns)


def shifted_tables(core: Core, precision: DType) -> tuple[Table, ...]:
    tables = (
        Table(stage_table, (core.radices, -1)),
        Table(stage_table, (core.radices[::-1],)),
        Table(Roots.values, (Roots(4 * core.size, core.size // core.radices[0], step=-1),)),
    )
    return tuple(rounded(precision, table) for table in tables)


def _launch(kernel: BlockKernel, lines: Lines, cut: Cut) -> Launch:
    """Spectra lie as their lines do: in rows, or for columns, side by side."""
    number = 2 * lines.precision.itemsize
    pitch, spectrum_step = (
        (number, number * lines.filters) if kernel.across else (number * cut.size, number)
    )
    dimensions = []
    for each in lines.batch:
        own = each.strides[TAPS] != 0
        if own or kernel.role != "keeps":
            dimensions.append(Dimension(each.size, (*each.strides, pitch * own, 0)))
        pitch *= each.size if own else 1
    blocks = Dimension(1 if kernel.role == "keeps" else cut.blocks, (0, 0, 0, 0, cut.step))
    dimensions.insert(kernel.across, blocks)
    dimensions += [Dimension(1, (0,) * 5)] * (2 - len(dimensions))  # one kernel for 1 and 2 axes
    total = math.prod(each.size for each in dimensions)
    constants = Constants(
        total,
        tuple(Divisor.of(each.size) for each in dimensions),
        tuple(zip(*(each.strides for each in dimensions), strict=True)),
        (*lines.along.strides, spectrum_step),
        lines.length,
        lines.taps,
        lines.along.size,
        cut.step,
        cut.skip,
        cut.origin,
        shifted_tables(kernel.core, lines.precision),
    )
    buffers = tuple(
        map(Buffer, (SIGNAL, TAPS, RESULT, TAPS if kernel.role == "makes" else _SPECTRA))
    )
    return Launch(kernel, -(-total // kernel.tile.lines), buffers, constants, as_tuple=True)


def plan(task: Task[BlockConvolution]) -> Plan:
    assert isinstance(task.device, Device)
    lines, limits = Lines.of_task(task), task.device.limits
    cuts = _cuts(lines, lines.largest_size(task.device))
    timed = [pair for cut in cuts.values() for pair in _choices(lines, cut, limits)]
    ranked = [choice for _, choice in sorted(timed, key=lambda pair: pair[0])]
    key = f"{lines.dtype} {lines.taps} taps in {list(cuts)} across {lines.are_columns}"
    core, tile, makes = tuning.choose("convolution", key, ranked, limits.name)
    cut, layouts = cuts[core.size], (*task.inputs, task.result)
    kernel = BlockKernel(
        "makes" if makes else "reads",
        lines.precision,
        core,
        tile,
        tuple(_access(layout, lines, slot) for slot, layout in enumerate(layouts)),
        lines.are_columns,
        lines.halves,
        halved=lines.halves == 2 and cut.blocks == 1 and lines.length <= cut.size,
        mends=task.problem.mends,
        wide=lines.count * cut.blocks > NARROW_BLOCKS,
        follows=limits.architecture >= 90,
    )
    launches, scratch_bytes = [_launch(kernel, lines, cut)], 0
    if not makes:
        only_taps = (kernel.arrays[TAPS],) * len(layouts)
        keeping = replace(kernel, role="keeps", arrays=only_taps, halved=False, mends=False)
        launches.insert(0, _launch(keeping, lines, cut))
        scratch_bytes = lines.filters * cut.size * 2 * lines.precision.itemsize
    name = "overlap-save" if cut.blocks > 1 else "one block"
    return gpu_plan(task.device, f"{name} by {core}", launches, scratch_bytes)
