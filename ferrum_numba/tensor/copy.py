"""Copying between two layouts of the same shape and dtype, optionally rolling along axes."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.pool import run_parts, thread_count
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, alignment_of
from ferrum_numba.core.plans import Plan, Runner, Task
from ferrum_numba.tensor.elementwise import gpu
from ferrum_numba.tensor.elementwise.formulas import Identity
from ferrum_numba.tensor.elementwise.walk import Port, Walk

_WORTH_TILING = 1 << 18  # elements
_SHORT_ROW = 8  # words, which take less time than NumPy spends on starting a row
_BYTES_PER_CPU_THREAD = 1 << 20  # a copy this long outlasts waking a thread
# A buffer of any length, over which an array costs a fifth of what `numpy_view` does.
_memory_from: Any = (ctypes.c_char * (1 << 60)).from_address


@dataclass(frozen=True)
class Roll:
    """A problem for the planners here: element i along an axis moves to (i + shift) % size."""

    shape: tuple[int, ...]
    dtype: DType
    shifts: tuple[int, ...]
    axis_order: tuple[int, ...] = ()

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, shift in enumerate(self.shifts) if not shift)


class Axis(NamedTuple):
    """Strides are in bytes, and `shift` is in range(size)."""

    size: Any
    source_stride: Any
    target_stride: Any
    shift: Any = 0


def _axes(task: Task[Any]) -> list[Axis]:
    source, target = task.inputs[0], task.result
    shifts = task.problem.shifts if isinstance(task.problem, Roll) else [0] * source.ndim
    axes = map(Axis, source.shape, source.strides, target.strides, shifts)
    return [axis._replace(shift=axis.shift % axis.size) for axis in axes]


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Join neighbours that walk as one; rolling the outer one rolls the two together."""
    merged = [axes[0]]
    for axis in axes[1:]:
        size, source_stride, target_stride, shift = merged[-1]
        if not shift and axis[1:3] == (size * source_stride, size * target_stride):
            merged[-1] = Axis(size * axis.size, source_stride, target_stride, size * axis.shift)
        else:
            merged.append(axis)
    return merged


def _walk(task: Task[Any]) -> Walk:
    """An element is one more axis, of bytes; a word is as many of them as stay aligned."""
    source, target = task.inputs[0], task.result
    axes = sorted((a for a in _axes(task) if a.size > 1), key=lambda a: abs(a.target_stride))
    run, *axes = _merged([Axis(source.dtype.itemsize, 1, 1), *axes])
    strides = [stride for axis in axes for stride in axis[1:3]]
    word = alignment_of(source.alignment, target.alignment, run.size, run.shift, *strides)
    if run.size != word or not axes:
        word = min(word, 4)  # the engine joins these again
        axes.insert(0, Axis(run.size // word, word, word, run.shift // word))
    dtype = np.dtype("c16" if word == 16 else f"u{word}")
    ports = Port("array", dtype, 0, source.alignment), Port("array", dtype, 1, target.alignment)
    dimensions = tuple(Dimension(axis.size, axis[1:3]) for axis in axes)
    return Walk(Identity(), ports, (dtype,), dimensions, tuple(axis.shift for axis in axes))


def plan_on_gpu(task: Task[Any]) -> Plan:
    return gpu.plan_walk(_walk(task), task.device, "copy")


def _stretches(axis: Axis, parts: int) -> list[tuple[int, int, int]]:
    """Ranges that do not wrap, at least `parts` of them: the size, and where each side starts."""
    cuts = sorted({axis.shift, *(axis.size * part // parts for part in range(parts + 1))})
    return [
        (high - low, (low - axis.shift) % axis.size * axis.source_stride, low * axis.target_stride)
        for low, high in itertools.pairwise(cuts)
    ]


def plan_on_cpu(task: Task[Any]) -> Plan:
    """NumPy's loops need no compile. The engine is quicker for large transposes and short rows."""
    walk = _walk(task)
    has_short_rows = walk.dimensions[0].size <= _SHORT_ROW
    if walk.size >= _WORTH_TILING and (has_short_rows or walk.crossing(64, 16)[1]):
        from ferrum_numba.tensor.elementwise import cpu

        return cpu.plan_walk(walk, "copy")
    axes, (source,), target = _axes(task), task.inputs, task.result
    threads = max(1, min(thread_count(), target.nbytes // _BYTES_PER_CPU_THREAD))
    shared = max(axes, key=lambda a: (a.size >= threads, abs(a.target_stride)), default=None)
    stretches = [_stretches(axis, threads if axis is shared else 1) for axis in axes]
    (source_low, _), (target_low, _), dtype = source.extent, target.extent, target.dtype
    blocks = [
        (
            tuple(size for size, _, _ in block),
            sum(read for _, read, _ in block) - source_low,
            sum(written for _, _, written in block) - target_low,
        )
        for block in itertools.product(*stretches)
    ]

    def run(stream: int, source_pointer: int, target_pointer: int) -> None:
        old = _memory_from(source_pointer + source_low)
        new = _memory_from(target_pointer + target_low)

        def copy(part: int) -> None:
            for shape, read, written in blocks[part::threads]:
                values = np.ndarray(shape, dtype, old, read, source.strides)
                np.ndarray(shape, dtype, new, written, target.strides)[...] = values

        run_parts(copy, threads)

    return Plan("copy", (run,), 0, lambda: Runner(run))
