"""Planning on a GPU: a separable filter unrolled in registers, or any window from its table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import REGISTERS_PER_SM, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Layout, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.frames import Axis, Frame, can_unroll
from ferrum_numba.ndimage.stencils.problem import Pass, Rule, Stencil
from ferrum_numba.ndimage.stencils.taps import Boxes, Taps, bits_of, taps_of
from ferrum_numba.tensor.designs import Design

THREADS = 256
BOX_BYTES = 32 << 10
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_LONG_AXIS = 2**29  # from which folding an index may overflow 32 bits
_SECTOR = 8  # elements of four bytes in the least that memory moves
_FEWEST_ROWS = 8  # of a separable tile
_SPARE_REGISTERS = 16  # beside a thread's column
_COPY_COST, _TAP_COST, _WRITE_COST = 14, 1.5, 35  # instructions for an element


class Tiles(NamedTuple):
    """`grid` has the digits of a block's number, innermost first. `width` counts columns."""

    grid: tuple[Divisor, ...]
    axes: tuple[Axis, ...]
    height: Any
    width: Any
    fill: tuple[Any, Any]


class Access(NamedTuple):
    """The alignments of an element of each array, and the dtype that indexes an axis."""

    source: int
    weights: int
    result: int
    counter: DType


def _alignment(layout: Layout) -> int:
    strides = [
        stride for size, stride in zip(layout.shape, layout.strides, strict=True) if size > 1
    ]
    return alignment_of(layout.alignment, layout.dtype.itemsize, *strides)


def _tiles(frame: Frame, form: Form, first: Pass, height: int, width: int) -> tuple[Tiles, int]:
    """And how many there are."""
    sizes = *[1] * (len(frame.axes) - 2), height, width
    counts = [-(-axis.outputs // size) for axis, size in zip(frame.axes, sizes, strict=True)]
    grid = tuple(map(Divisor.of, counts[::-1]))
    fill = bits_of(first.window.fill, form.dtype)
    return Tiles(grid, frame.axes, height, width, fill), math.prod(counts)


class Lines(NamedTuple):
    """Weights are parameters, which a multiplication reads at no cost."""

    tiles: Tiles
    weights: tuple[Any, ...]
    divisors: tuple[Any, Any]


class Strip(NamedTuple):
    """A block has a thread for each column of its box, which makes `height` rows."""

    threads: int
    height: int


@dataclass(frozen=True)
class SeparableKernel:
    """`taps` are down and across; 1 stands for no pass. A row is written `run` at a time."""

    form: Form
    access: Access
    strip: Strip
    taps: tuple[int, int]
    depth: int
    fills: bool
    writes_runs: bool

    @property
    def run(self) -> int:
        return WIDEST_ACCESS // self.form.total.itemsize

    @property
    def resources(self) -> Resources:
        column = (self.strip.height + self.taps[0] - 1) * self.form.total.itemsize // 4
        registers = max(64, column + _SPARE_REGISTERS * self.form.total.itemsize // 4)
        return Resources(self.strip.threads, 0, max(1, REGISTERS_PER_SM // THREADS // registers))

    def build(self) -> Any:
        from ferrum_numba.ndimage.stencils.cuda_separable import build

        return build(self)


def _strip_width(frame: Frame, threads: int, margin: int) -> int:
    """Equal tiles of whole sectors."""
    most = (threads - margin) // frame.depth // _SECTOR * _SECTOR
    if most <= 0:
        return 0
    even = -(-frame.columns.outputs // -(-frame.columns.outputs // most))
    return even + -even % _SECTOR


def _strips(frame: Frame, form: Form, taps: tuple[int, int], limits: Limits) -> list[Strip]:
    """The quickest first: little work on margins, if there are blocks for every SM."""
    margin, tallest = (taps[1] - 1) * frame.depth, BOX_BYTES // THREADS // form.total.itemsize

    def cost(strip: Strip) -> float:
        across = -(-frame.columns.outputs // _strip_width(frame, strip.threads, margin))
        threads = frame.planes * across * -(-frame.rows.outputs // strip.height) * strip.threads
        each = strip.height * (sum(taps) + 10) + 5 * taps[0] + 150
        return max(threads, 2 * THREADS * limits.sm_count) * each

    wide_enough = [
        n for n in (THREADS, THREADS // 2, THREADS // 4) if _strip_width(frame, n, margin)
    ]
    heights = [height for height in (32, 16, _FEWEST_ROWS) if height <= tallest]
    return sorted((Strip(n, height) for n in wide_enough for height in heights), key=cost)


def _separable(task: Task[Stencil], frame: Frame, form: Form, access: Access) -> Launch:
    assert isinstance(task.device, Device)
    passes, limits, depth = task.problem.passes, task.device.limits, frame.depth
    taps = frame.arranged(passes[0].window.shape)[-2], frame.arranged(passes[-1].window.shape)[-1]
    strips = _strips(frame, form, taps, limits)
    key = f"{form.source} {form.dtype} {taps} {depth} {strips[0]}"
    strip = tuning.choose("separable", key, strips, limits.name)

    run, size = WIDEST_ACCESS // form.total.itemsize, form.result.itemsize
    steps = (axis.out_step for axis in frame.axes[:-1] if axis.outputs > 1)
    aligned = alignment_of(task.result.alignment, frame.columns.outputs * depth * size, *steps)
    writes_runs = frame.columns.out_step == size and aligned >= min(run * size, WIDEST_ACCESS)
    writes_runs &= frame.columns.outputs * depth % run == 0
    fills = MODES.index("constant") in (frame.rows.mode, frame.columns.mode)
    kernel = SeparableKernel(form, access, strip, taps, depth, fills, writes_runs)

    weights: list[Any] = []
    for window, _ in passes:
        values = window.weights.values if isinstance(window.weights, Design) else 0
        with np.errstate(over="ignore"):
            weights += list(np.broadcast_to(values, window.shape).ravel().astype(form.dtype))
    first, last = (bits_of(passes[i].window.divisor, form.dtype)[0] for i in (0, -1))
    width = _strip_width(frame, strip.threads, (taps[1] - 1) * depth)
    tiles, blocks = _tiles(frame, form, passes[0], strip.height, width)
    return Launch(kernel, blocks, (Buffer(0), Buffer(1)), Lines(tiles, (*weights,), (first, last)))


class Box(NamedTuple):
    """A thread's results are `spacing` apart, like the taps of a run, and `threads` have any.

    A box has `staged` elements, in `box_rows` rows.
    """

    tiles: Tiles
    taps: Taps
    pitch: Divisor
    depth: Divisor
    spacing: Divisor
    threads: Any
    staged: Any
    box_rows: Any


@dataclass(frozen=True)
class WindowKernel:
    form: Form
    access: Access
    resources = Resources(THREADS, 0, 3)

    @property
    def results(self) -> int:
        """For a thread. It is odd, so that neighbouring threads read different banks."""
        return {4: 11, 8: 5, 16: 3}[self.form.total.itemsize]

    def build(self) -> Any:
        from ferrum_numba.ndimage.stencils.cuda_window import build

        return build(self)


class _Cut(NamedTuple):
    height: int
    width: int
    boxes: Boxes
    spacing: int
    staged: int


def _cuts(frame: Frame, one: Pass, kernel: WindowKernel) -> Iterator[_Cut]:
    """Tiles of several shapes, each with the largest pieces of the window that fit beside it."""
    (*_, tall, wide), depth = frame.arranged(one.window.shape), frame.depth
    itemsize, goes_down = kernel.form.element.itemsize, frame.runs_down(one.window.shape)
    for shape in range(1, 25):
        spacing = min(frame.columns.outputs, 1 << shape // 3) if goes_down else depth
        covered = THREADS // spacing * spacing * kernel.results
        for boxes in (1, 2) if one.rule.is_paired else (1,):
            room = BOX_BYTES // itemsize // boxes - covered
            across = min(wide, room // depth + 1, 1024)
            rows = round(2 ** ((shape - 1) / 2))
            width = spacing if goes_down else (covered // depth + across - 1) // rows - across + 1
            width -= width % _SECTOR if width > 4 * _SECTOR and rows > 1 and not goes_down else 0
            width = min(width, frame.columns.outputs) if rows > 1 else width
            if width < 1:
                continue
            margin = (across - 1) * depth
            pitch = width * depth + margin
            chunk = min(tall, (room - margin) // pitch + 1) if across == wide else 1, across
            if one.rule.is_paired and (boxes == 1) != (chunk == (tall, wide)):
                continue
            staged = covered + (chunk[0] - 1) * pitch + margin
            cut = Boxes(chunk, pitch, itemsize, staged * (boxes - 1))
            yield _Cut((covered + margin) // pitch, width, cut, spacing, staged)


def _general(task: Task[Stencil], frame: Frame, form: Form, access: Access) -> Launch:
    (one,), kernel = task.problem.passes, WindowKernel(form, access)
    *outer, tall, wide = frame.arranged(one.window.shape)

    def cost(cut: _Cut) -> float:
        tiles = -(-frame.rows.outputs // cut.height) * -(-frame.columns.outputs // cut.width)
        pieces = -(-tall // cut.boxes.chunk[0]) * -(-wide // cut.boxes.chunk[1])
        copying = pieces * cut.staged * _COPY_COST * (1 + _SECTOR / cut.boxes.pitch)
        each = tall * wide * _TAP_COST + _WRITE_COST / math.prod(outer)
        return tiles * (copying + THREADS * kernel.results * each)

    cut = min(_cuts(frame, one, kernel), key=cost)
    tiles, blocks = _tiles(frame, form, one, cut.height, cut.width)
    constants = Box(
        tiles, taps_of(frame, one, cut.boxes, task.inputs[1:]), Divisor.of(cut.boxes.pitch),
        Divisor.of(frame.depth), Divisor.of(cut.spacing), THREADS - THREADS % cut.spacing,
        cut.staged, -(-cut.staged // cut.boxes.pitch),
    )  # fmt: skip
    buffers = tuple(map(Buffer, range(len(task.inputs) + 1)))
    return Launch(kernel, blocks, buffers, constants, as_tuple=True)


def _in_registers(rule: Rule) -> Rule:
    return rule._replace(dtype=np.dtype(f"{rule.dtype.kind}{max(4, rule.dtype.itemsize)}"))


def plan(task: Task[Stencil]) -> Plan:
    passes, (x, *operands) = task.problem.passes, task.inputs
    frame = Frame.of(x, task.result, passes)
    form = Form(x.dtype, task.result.dtype, tuple(_in_registers(rule) for _, rule in passes))
    reach = max(max(a.size, a.outputs, abs(a.before)) * frame.depth for a in frame.axes)
    is_long = max(reach, *passes[0].window.shape, 0) >= _LONG_AXIS
    weights = _alignment(operands[0]) if operands else WIDEST_ACCESS
    access = Access(_alignment(x), weights, _alignment(task.result), _INT64 if is_long else _INT32)
    is_plane = frame.rows.outputs >= _FEWEST_ROWS and x.shape == task.result.shape
    if len(passes) > 1 or (is_plane and can_unroll(frame, passes)):
        return gpu_plan(task.device, "separable tiles", [_separable(task, frame, form, access)])
    return gpu_plan(task.device, "tiles", [_general(task, frame, form, access)])
