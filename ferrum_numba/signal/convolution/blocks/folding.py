"""Blocks too long for a GPU's chip, folded into matrices whose rows fit.

With y = x**width, the columns of a block are polynomials modulo y**height - i. Transforming them
leaves in row k the block's remainder modulo x**width - c, where c is root k of i. Scaling x makes
every c equal to i, so the rows are then convolved as ordinary blocks are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, alignment_of, merge_dimensions
from ferrum_numba.core.plans import Operation, Plan, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft.cuda.options import Demand, Edge
from ferrum_numba.fft.cuda.specs import Access, Core, Tile, Turn, tile_resources
from ferrum_numba.fft.cuda.twiddles import turn_of
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.roots import Roots
from ferrum_numba.signal.convolution.blocks.cuda import (
    NARROW_BLOCKS,
    ranked_options,
    shifted_tables,
)
from ferrum_numba.signal.convolution.blocks.problem import BLOCKS, BlockConvolution, Cut, Lines
from ferrum_numba.tensor.composite import Placeholder
from ferrum_numba.tensor.shapes import replaced
from ferrum_numba.tensor.views import broadcast_to

_LEAST_AXES = 3  # so that most shapes share a kernel


@dataclass(frozen=True)
class Folding:
    """In place of the lines' `axis`, the matrices have one of blocks, of rows and of columns.

    Block b starts at sample `origin + b * step`. One that `unfolds` writes only the `step` samples
    from `b * step` on.
    """

    shape: tuple[int, ...]
    dtype: DType
    axis: int
    halves: int
    origin: int
    step: int
    unfolds: bool = False
    batch_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class ColumnKernel:
    unfolds: bool
    precision: DType
    core: Core
    tile: Tile
    samples: Access
    halves: int
    wide: bool

    @property
    def resources(self) -> Resources:
        return tile_resources(self.tile, self.precision)

    def build(self) -> Any:
        from ferrum_numba.signal.convolution.blocks.folding_kernel import build

        return build(self)


class Constants(NamedTuple):
    """The `strides` move a column's line and its matrix, its block's `b * step`, and its number."""

    columns: Any
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    sample_stride: Any
    row_stride: Any
    width_bits: Any
    length: Any
    origin: Any
    step: Any
    turn: Turn
    tables: tuple[Any, ...]


def _columns(line: Layout, matrices: Layout, axis: int, step: int) -> tuple[Dimension, ...]:
    """All the axes but that of the rows, innermost first."""
    moves = [(stride, 0, 0) for stride in line.strides]
    moves[axis : axis + 1] = (0, step, 0), (0, 0, 0), (0, 0, 1)
    axes = [
        Dimension(size, (along, stride, *others))
        for size, stride, (along, *others) in zip(
            matrices.shape, matrices.strides, moves, strict=True
        )
    ]
    del axes[axis + 1]
    merged = merge_dimensions(axes[::-1])
    return *merged, *[Dimension(1, (0,) * 4)] * (_LEAST_AXES - len(merged))


def _plan(task: Task[Folding]) -> Plan:
    assert isinstance(task.device, Device)
    problem, axis = task.problem, task.problem.axis
    line, matrices, buffers = task.inputs[0], task.result, (Buffer(0), Buffer(1))
    if problem.unfolds:
        line, matrices, buffers = matrices, line, buffers[::-1]
    _, height, width = matrices.shape[axis : axis + 3]
    precision, number = real_dtype(matrices.dtype), matrices.dtype.itemsize
    edges = Edge(True, number, line.dtype.itemsize, 512), Edge(True, number, number, 512)
    demand = Demand(height, precision.itemsize, *edges, transforms=2, twiddled=True)
    _, option = ranked_options(demand, task.device.limits)[0]

    axes = _columns(line, matrices, axis, problem.step)
    total = math.prod(each.size for each in axes)
    alignment = alignment_of(line.alignment, line.dtype.itemsize, *line.strides)
    kernel = ColumnKernel(
        problem.unfolds,
        precision,
        option.core,
        option.tile,
        Access(line.dtype, False, alignment, by_columns=True),
        problem.halves,
        wide=total > NARROW_BLOCKS,
    )
    constants = Constants(
        total,
        tuple(Divisor.of(each.size) for each in axes),
        tuple(zip(*(each.strides for each in axes), strict=True)),
        line.strides[axis],
        matrices.strides[axis + 1],
        np.int64(width.bit_length() - 1),
        line.shape[axis],
        problem.origin,
        problem.step,
        turn_of(Roots(4 * height * width, 0), precision),
        shifted_tables(option.core, precision),
    )
    launch = Launch(kernel, -(-total // option.tile.lines), buffers, constants, as_tuple=True)
    return gpu_plan(task.device, f"columns by {option.core}", [launch])


_FOLDING = Operation("fold_blocks", lambda x, problem: problem)
registry.implement(_FOLDING, cuda=_plan)


def _cut(lines: Lines, largest: int) -> Cut | None:
    """The one that moves the least memory, and so also takes the least scratch."""
    doubled = (n * largest // 2 << k for n in (4, 5, 6) for k in range(largest.bit_length()))
    cuts = lines.cuts(sorted(size for size in doubled if size <= largest**2 // 4), WARP)
    return min(cuts, key=lambda c: c.size * (lines.count * c.blocks + lines.filters), default=None)


def _width(size: int, largest: int) -> int:
    """Short rows leave registers for the taps' spectrum, and short columns make wide tiles."""
    return largest // (4 if size <= largest**2 // 128 else 2 if size <= largest**2 // 8 else 1)


def by_folded_blocks(
    signal: Placeholder, taps: Placeholder, out: Placeholder, axis: int, start: int
) -> bool:
    """Take the steps, unless the taps are too long even for this."""
    lines = Lines.of(signal._layout, taps._layout, out._layout, axis, start)
    dense = Layout.contiguous(out.shape, out.dtype)  # the matrices' axes lie in this order
    largest = Lines.of(dense, dense, dense, axis, start).largest_size(out.device)
    if (cut := _cut(lines, largest)) is None:
        return False
    width, dtype = _width(cut.size, largest), complex_dtype(lines.precision)

    def folded(x: Placeholder, blocks: int, origin: int) -> Placeholder:
        shape = *x.shape[:axis], blocks, cut.size // width, width, *x.shape[axis + 1 :]
        problem = Folding(shape, dtype, axis, lines.halves, origin, cut.step)
        return call(_FOLDING, (problem,), x, out.temporary(shape, dtype))

    every_line = broadcast_to(signal, replaced(out.shape, axis, lines.length))
    filters, blocks = folded(taps, 1, 0), folded(every_line, cut.blocks, cut.origin)
    rows = BlockConvolution(blocks.shape, dtype, axis + 2, 0, mends=False, wraps=True)
    call(BLOCKS, (rows,), blocks, blocks, filters)
    unfolding = Folding(out.shape, out.dtype, axis, lines.halves, -cut.skip, cut.step, unfolds=True)
    call(_FOLDING, (unfolding,), blocks, out)
    return True
