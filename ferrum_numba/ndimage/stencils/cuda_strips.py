"""Planning the GPU kernels that are compiled for a window's shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits, resident_blocks
from ferrum_numba.core import tuning
from ferrum_numba.core.layout import WIDEST_ACCESS, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit.boundaries import MODES
from ferrum_numba.jit.memory import to_bits
from ferrum_numba.ndimage.stencils.arithmetic import Form
from ferrum_numba.ndimage.stencils.cuda_specs import (
    MOST_STEPS,
    NarrowKernel,
    PatchKernel,
    SeparableKernel,
    Strip,
    StripKernel,
    Strips,
    widest,
)
from ferrum_numba.ndimage.stencils.cuda_tile import Access, tiles_of
from ferrum_numba.ndimage.stencils.frames import Axis, Frame, can_unroll
from ferrum_numba.ndimage.stencils.problem import Stencil, Window
from ferrum_numba.ndimage.stencils.taps import weight_strides
from ferrum_numba.tensor.designs import Design

_SPANS, _FEWEST_ROWS, _LONG_ROW = (256, 128, 64), 8, 2048
# Of the 48 KiB of static shared memory, the rest lists rows and holds weights and traded runs.
_STRIPS_BYTES, _BOX_BYTES = 38 << 10, 41 << 10
_STEP_BYTES, _COLUMN_BYTES = 64, 520  # that a thread loads at a time, and may hold in registers
# For one wave: the least taps down, the most blocks on an SM, and the share of those that it needs.
_TALL_WINDOW, _FEW_BLOCKS, _FULL = 9, 4, 0.9
_WORTH_COMPILING = 1 << 20  # results, from which a small window gets a kernel of its own
_MOST_PATCH_BYTES, _MOST_PATCH_ROWS, _WIDEST_MARGIN, _DEEPEST = 900, 17, 64, 4
_LONGEST_NARROW, _MOST_NARROW_TAPS, _NARROW_THREADS, _NARROW_BYTES = 32, 49, 256, 64


class _Planner:
    def __init__(self, task: Task[Stencil], frame: Frame, form: Form, access: Access) -> None:
        assert isinstance(task.device, Device)
        self.task, self.frame, self.form, self.access = task, frame, form, access
        self.limits: Limits = task.device.limits
        self.passes, self.itemsize = task.problem.passes, form.total.itemsize
        first, last = (frame.arranged(self.passes[i].window.shape) for i in (0, -1))
        self.taps = first[-2], last[-1]
        self.fills = MODES.index("constant") in (frame.rows.mode, frame.columns.mode)
        self.follows, self.operands = self.limits.architecture >= 90, task.inputs[1:]

    def _across(self, strip: Strip) -> int:
        return -(-self.frame.columns.outputs // widest(strip, self.taps[1], self.frame.depth))

    def _strips(self, height: int) -> Iterator[Strip]:
        margin = (self.taps[1] - 1) * self.frame.depth
        for span in _SPANS:
            for threads in dict.fromkeys((span, span + margin + -margin % WARP)):
                strip = Strip(threads, span, height)
                if widest(strip, self.taps[1], self.frame.depth) > 0:
                    yield strip

    def _writes_runs(self) -> bool:
        frame, result = self.frame, self.task.result
        run, size = WIDEST_ACCESS // self.itemsize, result.dtype.itemsize
        steps = (axis.out_step for axis in frame.axes[:-1] if axis.outputs > 1)
        is_aligned = alignment_of(result.alignment, *steps) >= min(run * size, WIDEST_ACCESS)
        is_whole = frame.columns.outputs * frame.depth % run == 0
        return frame.columns.out_step == size and is_aligned and is_whole

    def _kernel(self, strip: Strip, blocks: int) -> dict[str, Any]:
        """The fields of a StripKernel."""
        fields = self.form, self.access, strip, self.taps, self.frame.depth, self.fills
        resources = Resources(strip.threads, 0, blocks, follows=self.follows)
        return vars(StripKernel(*fields, self._writes_runs(), resources))

    def _resident(self, strip: Strip, registers: int, rows: int) -> int:
        shared = rows * strip.threads * self.itemsize
        return max(1, resident_blocks(strip.threads, min(255, registers), shared, self.limits))

    def _footprint(self, window: Window) -> bytes:
        present = True if window.footprint is None else window.footprint.values
        return self.frame.turned(np.broadcast_to(present, window.shape)).tobytes()

    def _weights(self) -> Iterator[Any]:
        for window, _ in self.passes:
            if self.operands:
                first, strides = weight_strides(window, self.operands[0])
                yield from (first, *self.frame.arranged(strides, 0)[-2:])
                return
            values = window.weights.values if isinstance(window.weights, Design) else 0
            with np.errstate(over="ignore"):
                weights = np.broadcast_to(values, window.shape).astype(self.form.dtype)
            yield from self.frame.turned(weights).ravel()

    def _launch(self, kernel: Any, height: int, width: int) -> Launch:
        tiles, blocks = tiles_of(self.frame, self.form, self.passes[0], height, width)
        first, last = (to_bits(self.passes[i].window.divisor, self.form.dtype) for i in (0, -1))
        buffers = tuple(map(Buffer, range(len(self.task.inputs) + 1)))
        constants = Strips(tiles, tuple(self._weights()), (first, last))
        return Launch(kernel, blocks, buffers, constants, as_tuple=True)

    def _blocks(self, strip: Strip, steps: int = 1) -> int:
        bands = -(-self.frame.rows.outputs // (steps * strip.height))
        return self.frame.planes * self._across(strip) * bands

    def _marching(self, strip: Strip) -> tuple[int, int, bool]:
        """A tile's steps, the blocks on an SM, and whether these are all the blocks there are.

        Tall tiles spend less on margins, and short ones end more evenly. The tallest are best if
        they happen to fill every SM once.
        """
        down, words, sms = self.taps[0], self.itemsize // 4, self.limits.sm_count
        registers = (down - 1 + strip.height) * words + 32 + 8 * words
        registers = max(registers, 0 if self._writes_runs() else 64)  # for trading its runs
        usual = 2 if down < 5 else 4 if down * words < 32 else 8
        roomy = self._resident(strip, registers + _STEP_BYTES // 4, 2 * strip.height + 4)
        suits = down >= _TALL_WINDOW and roomy <= _FEW_BLOCKS and self._writes_runs()
        for steps in range(usual + 1, MOST_STEPS + 1) if suits else ():
            if _FULL * roomy * sms <= self._blocks(strip, steps) <= roomy * sms:
                return steps, roomy, True
        resident = self._resident(strip, registers, 2 * strip.height + 4)
        while usual > 1 and self._blocks(strip, usual) < resident * sms:
            usual //= 2
        return usual, resident, False

    def _cost(self, strip: Strip) -> float:
        """In instructions. A small image takes as long as one that gives each SM a few warps."""
        (down, across), (steps, *_) = self.taps, self._marching(strip)
        step = strip.height * (down + 6 + (across + 4) * strip.span / strip.threads)
        threads = self._blocks(strip, steps) * strip.threads
        return max(threads, _SPANS[0] * self.limits.sm_count) * (4 * down + 200 + steps * step)

    def separable(self) -> Launch:
        form, depth, height = self.form, self.frame.depth, _STEP_BYTES // self.itemsize
        fitting = (s for s in self._strips(height) if 2 * _STEP_BYTES * s.threads <= _STRIPS_BYTES)
        strips = sorted(fitting, key=self._cost)
        key = f"{form.source} {form.dtype} {self.taps} {depth} {strips[0]}"
        strip = tuning.choose("separable", key, strips, self.limits.name)
        steps, resident, is_one_wave = self._marching(strip)
        common = self._kernel(strip, resident)
        if is_one_wave:  # with room for more, early blocks of the next launch would crowd some SMs
            taken = 2 * strip.height * strip.threads * self.itemsize
            unused = max(0, self.limits.shared_per_sm // (resident + 1) - taken)
            common["resources"] = common["resources"]._replace(shared_bytes=unused)
        equal = all(w.weights is None or math.prod(w.weights.shape) == 1 for w, _ in self.passes)
        kernel = SeparableKernel(**common, equal=equal, fetches_first=is_one_wave)
        width = widest(strip, self.taps[1], depth)
        return self._launch(kernel, steps * strip.height, width)

    def is_worth_unrolling(self) -> bool:
        """Whether there are many results, of real taps within a plane."""
        (window, rule), *_ = self.passes
        return (
            self.task.result.size >= _WORTH_COMPILING
            and (rule.weights is None or rule.weights.kind != "c")
            and self.form.element == self.form.total
            and all(origin is None for origin in self.frame.origins[:-2])
            and (window.footprint is None or bool(window.footprint.values.any()))
        )

    def narrow(self) -> Launch | None:
        frame, depth = self.frame, self.frame.depth
        columns = frame.columns.size, frame.columns.outputs
        taps = sum(math.prod(window.shape) for window, _ in self.passes)
        if max(columns) * depth > _LONGEST_NARROW or taps > _MOST_NARROW_TAPS:
            return None
        shapes = ((frame.arranged(w.shape), self._footprint(w)) for w, _ in self.passes)
        kernel = NarrowKernel(
            self.form, self.access, tuple(((s[-2], s[-1]), present) for s, present in shapes),
            columns, depth, max(2, _NARROW_BYTES // self.itemsize), self.fills, bool(self.operands),
            Resources(_NARROW_THREADS, 0, 4, follows=self.follows),
        )  # fmt: skip
        is_tall = 4 * frame.rows.outputs >= kernel.height
        return self._launch(kernel, kernel.height, columns[1]) if is_tall else None

    def suits_patches(self) -> bool:
        ((_, rule),), (tall, wide), frame = self.passes, self.taps, self.frame
        is_small = tall * wide * self.itemsize <= _MOST_PATCH_BYTES and tall <= _MOST_PATCH_ROWS
        is_plane = min(frame.rows.outputs, frame.columns.outputs * frame.depth // 4) >= _FEWEST_ROWS
        return (
            is_small
            and (wide - 1) * frame.depth <= _WIDEST_MARGIN
            and frame.depth <= _DEEPEST
            and (is_plane or self._winds())
            and (tall == 1 or rule.order in ("plain", "first apart"))
        )

    def _winds(self) -> bool:
        frame = self.frame
        is_long = frame.columns.outputs * frame.depth >= _LONG_ROW
        return is_long and frame.rows.outputs < _FEWEST_ROWS and frame.origins[-2] is None

    def _patch_strip(self) -> Strip:
        """The least work on margins and beyond the edges."""
        (tall, wide), tallest = self.taps, 2 * _STEP_BYTES // self.itemsize
        if self._winds():
            return Strip(_SPANS[0], _SPANS[0], tallest)

        def cost(strip: Strip) -> int:
            copying = strip.threads * (5 * (strip.height + tall - 1) + 150)
            return self._blocks(strip) * (copying + strip.span * strip.height * (tall * wide + 5))

        strips = (s for height in (tallest, tallest // 2) for s in self._strips(height))
        fitting = (
            s for s in strips if (s.height + tall - 1) * s.threads * self.itemsize <= _BOX_BYTES
        )
        return min(fitting, key=cost)

    def patches(self) -> Launch:
        ((window, _),), winds = self.passes, self._winds()
        (*axes, columns), (*origins, last) = self.frame.axes, self.frame.origins
        if winds:  # the rows become planes
            self.frame = Frame((*axes, Axis(), columns), (*origins, None, last), self.frame.depth)
        strip, footprint = self._patch_strip(), self._footprint(window)
        registers = 64 if self.itemsize == 4 else 80
        resident = self._resident(strip, registers, strip.height + self.taps[0] - 1)
        common, has_operand = self._kernel(strip, resident), bool(self.operands)
        kernel = PatchKernel(**common, footprint=footprint, has_operand=has_operand, winds=winds)
        height, width = (1, strip.height * kernel.width) if winds else (strip.height, kernel.width)
        return self._launch(kernel, height, width)


def in_strips(task: Task[Stencil], frame: Frame, form: Form, access: Access) -> Plan | None:
    passes, planner = task.problem.passes, _Planner(task, frame, form, access)
    if planner.is_worth_unrolling() and (launch := planner.narrow()):
        return gpu_plan(task.device, "whole rows", [launch])
    is_plane = frame.rows.outputs >= _FEWEST_ROWS and task.inputs[0].shape == task.result.shape
    fits = planner.taps[0] * planner.itemsize <= _COLUMN_BYTES
    if len(passes) > 1 or (is_plane and fits and can_unroll(frame, passes)):
        return gpu_plan(task.device, "separable tiles", [planner.separable()])
    if planner.is_worth_unrolling() and planner.suits_patches():
        return gpu_plan(task.device, "patches", [planner.patches()])
    return None
