"""Planning on a GPU: a kernel that is compiled for the window, or one that walks its table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.cuda_strips import in_strips
from ferrum_numba.ndimage.stencils.cuda_tile import SECTOR_WORDS, Access, Tiles, tiles_of
from ferrum_numba.ndimage.stencils.frames import Frame
from ferrum_numba.ndimage.stencils.problem import Pass, Rule, Stencil
from ferrum_numba.ndimage.stencils.taps import Boxes, Taps, taps_of
from ferrum_numba.tensor.reductions.passes import element_alignment

THREADS = 256
BOX_BYTES = 32 << 10
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_LONG_AXIS = 2**29  # from which folding an index may overflow 32 bits
_COPY_COST, _TAP_COST, _WRITE_COST = 14, 1.5, 35  # instructions for an element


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
            width -= (
                width % SECTOR_WORDS
                if width > 4 * SECTOR_WORDS and rows > 1 and not goes_down
                else 0
            )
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
        copying = pieces * cut.staged * _COPY_COST * (1 + SECTOR_WORDS / cut.boxes.pitch)
        each = tall * wide * _TAP_COST + _WRITE_COST / math.prod(outer)
        return tiles * (copying + THREADS * kernel.results * each)

    cut = min(_cuts(frame, one, kernel), key=cost)
    tiles, blocks = tiles_of(frame, form, one, cut.height, cut.width)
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
    is_long = max(reach, *passes[0].window.shape) >= _LONG_AXIS
    weights = element_alignment(operands[0]) if operands else WIDEST_ACCESS
    counter = _INT64 if is_long else _INT32
    access = Access(element_alignment(x), weights, element_alignment(task.result), counter)
    return in_strips(task, frame, form, access) or gpu_plan(
        task.device, "tiles", [_general(task, frame, form, access)]
    )
