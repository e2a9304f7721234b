"""Planning on the CPU: tiles whose two buffers stay in the second-level cache."""

from __future__ import annotations

import math

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Counter, Linear, Slot, Stage
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit.bundles import leaves
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.cpu_kernel import Tile, TileKernel
from ferrum_numba.ndimage.stencils.frames import Frame
from ferrum_numba.ndimage.stencils.problem import Stencil, Window
from ferrum_numba.ndimage.stencils.taps import Boxes, taps_of

_BOX_BYTES, _ROW_BYTES, _NARROWEST_BYTES = 160 << 10, 4 << 10, 256
_CHUNK = 256, 1024  # the most rows of a window, and elements of a row, in a piece
_CHUNK_BY_LEVELS = 1024, 8192
_LONG_BOX = 40  # taps, from which levels are quicker
_TAPS_PER_THREAD, _TAPS_OF_A_COPY = 1 << 21, 8


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal parts that have at most so many."""
    return -(-count // -(-count // max(1, most)))


def _tile(frame: Frame, margins: tuple[int, int], itemsize: int, threads: int) -> tuple[int, int]:
    """Margins are copied, and in part filtered, in vain, so a tile is larger than they are."""
    column_bytes = frame.depth * itemsize
    row_bytes = min(_ROW_BYTES, max(_NARROWEST_BYTES, _BOX_BYTES // (4 * margins[0] + 1)))
    width = _evenly(frame.columns.outputs, max(row_bytes // column_bytes, 4 * margins[1]))
    if width < frame.columns.outputs and not margins[1]:
        width += -width % (_NARROWEST_BYTES // itemsize)  # whole blocks of sums
    fitting = _BOX_BYTES // ((width + margins[1]) * column_bytes) - margins[0]
    others = frame.planes * -(-frame.columns.outputs // width)
    shared = -(-frame.rows.outputs // -(-threads // others))
    return _evenly(frame.rows.outputs, min(shared, max(fitting, 2 * margins[0]))), width


def _pitch(row_bytes: int, block: int) -> tuple[int, int]:
    """The distance between rows, and between the blocks of sums that follow each other."""
    if row_bytes < 4 * block:
        return row_bytes, block
    pitch = (-(-row_bytes // block) | 1) * block  # odd, to spread a column over the cache's sets
    return pitch, pitch


def _is_long_box(window: Window) -> bool:
    is_even = window.weights is None or math.prod(window.weights.shape) == 1
    is_line = len(window.axes) == 1 and window.footprint is None
    return is_line and is_even and max(window.shape) >= _LONG_BOX


def plan(task: Task[Stencil]) -> Plan:
    passes, x, slots = task.problem.passes, task.inputs[0], len(task.inputs) + 1
    frame = Frame.of(x, task.result, passes, avoids_narrow=True)
    form = Form(x.dtype, task.result.dtype, tuple(rule for _, rule in passes))
    itemsize, depth = form.dtype.itemsize, frame.depth
    by_levels = len(passes) == 1 and _is_long_box(passes[0].window)
    kernel = TileKernel(form, len(frame.axes), vector_bytes() // itemsize, by_levels)

    shapes = [frame.arranged(window.shape) for window, _ in passes]
    tall, wide = shapes[0][-2], shapes[-1][-1]
    most = _CHUNK_BY_LEVELS if by_levels else _CHUNK
    across = min(wide, most[1] // depth)
    chunk = min(tall, most[0]) if across == wide else 1, across
    margins = chunk[0] - 1, chunk[1] - 1
    work = task.result.size * (_TAPS_OF_A_COPY + sum(map(math.prod, shapes))) * itemsize // 4
    threads = threads_for(work, _TAPS_PER_THREAD)
    height, width = _tile(frame, margins, form.total.itemsize, threads)

    block, box_width = kernel.vectors * vector_bytes(), (width + margins[1]) * depth
    pitch, descent = _pitch(box_width * itemsize, block)
    box = (height + margins[0]) * pitch + block
    box += -box % CACHE_LINE
    has_second = form.rules[0].is_paired and chunk != (tall, wide)
    boxes = Boxes(chunk, pitch // itemsize, itemsize, has_second * box // itemsize)
    taps = [taps_of(frame, one, boxes, task.inputs[1:]) for one in passes]
    if len(task.inputs) > 1:
        taps[0] = taps[0]._replace(weights=Linear.of(Slot(1)))
    plane = box * (1 + has_second)
    planes = 2 if "c" in (x.dtype.kind, task.result.dtype.kind) else 1
    totals = (planes - 1) * plane + (height + 1) * pitch + block

    sizes = *[1] * (len(frame.axes) - 2), height, width
    counters = [Counter(-(-a.outputs // size)) for a, size in zip(frame.axes, sizes, strict=True)]
    corner = tuple(Linear.of(counter) * size for counter, size in zip(counters, sizes, strict=True))
    tile = Tile(
        Linear.of(Slot(0)), Linear.of(Slot(slots - 1)), Buffer().holding(planes * plane),
        Buffer().holding(totals), Buffer().holding(8 * box_width), plane, pitch, descent, height,
        width, depth, margins, form.bits_of(passes[0].window.fill), tuple(taps), corner,
        frame.axes,
    )  # fmt: skip
    words = [Linear.of(word) if isinstance(word, Table) else word for word in leaves(tile)]
    threads = min(threads, math.prod(counter.count for counter in counters))
    stage = Stage(tuple(counters[::-1]), (kernel(*words),), threads)
    return cpu_plan("separable tiles" if len(passes) > 1 else "tiles", [[stage]], slots)
