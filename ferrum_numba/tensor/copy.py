"""Copying between two layouts of the same shape and dtype, optionally rolling along axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cpu.pool import run_parts, thread_count
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import alignment_of, numpy_view
from ferrum_numba.core.plans import Plan, Runner, Task

THREADS = 256
_SECTOR_BYTES = 32  # the least that the GPU reads from memory
_BYTES_PER_CPU_THREAD = 1 << 20  # a copy this long outlasts waking a thread


@dataclass(frozen=True)
class Roll:
    """A problem for the planners here: element i along an axis moves to (i + shift) % size."""

    shape: tuple[int, ...]
    dtype: DType
    shifts: tuple[int, ...]

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, shift in enumerate(self.shifts) if not shift)


class Axis(NamedTuple):
    """Strides are in bytes, and `shift` is in range(size)."""

    size: Any
    source_stride: Any
    target_stride: Any
    shift: Any = 0


class CopyConstants(NamedTuple):
    """`grid` splits the number of a word, or of a tile, into a coordinate for each axis."""

    total: int
    grid: tuple[Divisor, ...]
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class CopyKernel:
    """With `tiled`, the first axis is the target's innermost and the second is the source's."""

    word_bytes: int
    tiled: bool
    rolled: bool
    wide: bool  # whether counting the words takes 64 bits

    @property
    def words_per_thread(self) -> int:
        """Enough independent loads in flight to cover the memory's latency."""
        return 4 if self.word_bytes >= 8 else 16 if self.tiled else 8

    @property
    def tile(self) -> int:
        return math.isqrt(THREADS * self.words_per_thread)

    @property
    def tile_pitch(self) -> int:
        """In bytes. An odd number of words, or of banks, spreads a column over the banks."""
        return self.tile * self.word_bytes + max(self.word_bytes, 4)

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, self.tile * self.tile_pitch if self.tiled else 0)

    def build(self) -> Any:
        from ferrum_numba.tensor import copy_kernel

        return (copy_kernel.build_tiled if self.tiled else copy_kernel.build_direct)(self)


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


def _in_words(task: Task[Any]) -> tuple[int, list[Axis]]:
    """An element is one more axis, of bytes; a word is as many of them as stay aligned."""
    source, target = task.inputs[0], task.result
    axes = sorted((a for a in _axes(task) if a.size > 1), key=lambda a: abs(a.target_stride))
    run, *outer = _merged([Axis(source.dtype.itemsize, 1, 1), *axes])
    strides = [stride for axis in outer for stride in axis[1:3]]
    word = alignment_of(source.alignment, target.alignment, run.size, run.shift, *strides)
    if run.size == word and outer:
        return word, outer
    return word, [Axis(run.size // word, word, word, run.shift // word), *outer]


def plan_on_gpu(task: Task[Any]) -> Plan:
    word, axes = _in_words(task)
    sizes = [axis.size for axis in axes]
    innermost = min(axes, key=lambda axis: abs(axis.source_stride) or math.inf)
    # A warp reading along the target's innermost axis would use little of each sector, unless
    # that axis is so short that the warp spans the next one too.
    tiled = (
        innermost is not axes[0]
        and abs(innermost.source_stride) < _SECTOR_BYTES <= abs(axes[0].source_stride)
        and min(innermost.size, axes[0].size) >= 16
    )
    kernel = CopyKernel(word, tiled, any(axis.shift for axis in axes), math.prod(sizes) >= 2**31)
    if tiled:
        axes = [axes[0], innermost, *(axis for axis in axes[1:] if axis is not innermost)]
        sizes = [-(-axis.size // kernel.tile) for axis in axes[:2]] + [a.size for a in axes[2:]]
    count = math.prod(sizes)
    blocks = count if tiled else -(-count // (THREADS * kernel.words_per_thread))
    constants = CopyConstants(count, tuple(map(Divisor.of, sizes)), tuple(axes))
    launch = Launch(kernel, blocks, (Buffer(0), Buffer(1)), constants)
    return gpu_plan(task.device, "tiled copy" if tiled else "copy", [launch])


def _stretches(axis: Axis, parts: int) -> list[tuple[slice, slice]]:
    """Matching ranges of source and target that do not wrap, cut into at least `parts`."""
    cuts = sorted({axis.shift, *(axis.size * part // parts for part in range(parts + 1))})
    starts = [(cut - axis.shift) % axis.size for cut in cuts]
    return [
        (slice(start, start + high - low), slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=False)
    ]


def plan_on_cpu(task: Task[Any]) -> Plan:
    axes = _axes(task)
    threads = max(1, min(thread_count(), task.result.nbytes // _BYTES_PER_CPU_THREAD))
    shared = max(axes, key=lambda a: (a.size >= threads, abs(a.target_stride)), default=None)
    stretches = [_stretches(axis, threads if axis is shared else 1) for axis in axes]
    blocks: list[Any] = [
        ((*(pair[0] for pair in block), ...), (*(pair[1] for pair in block), ...))
        for block in itertools.product(*stretches)
    ]

    def run(stream: int, source_pointer: int, target_pointer: int) -> None:
        source = numpy_view(source_pointer, task.inputs[0])
        target = numpy_view(target_pointer, task.result)

        def copy(part: int) -> None:
            for read, written in blocks[part::threads]:
                target[written] = source[read]

        run_parts(copy, threads)

    return Plan("copy", (run,), 0, lambda: Runner(run))
