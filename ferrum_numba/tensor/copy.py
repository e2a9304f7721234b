"""Copying between two layouts of the same shape and dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.core.layout import Dimension, alignment_of, merge_dimensions, numpy_view
from ferrum_numba.core.plans import Plan, Runner, Task

THREADS = 256
WORDS_PER_THREAD = 4  # independent loads in flight


class CopyConstants(NamedTuple):
    words: int
    sizes: tuple[int, ...]
    source_strides: tuple[int, ...]
    target_strides: tuple[int, ...]


@dataclass(frozen=True)
class CopyKernel:
    word_bytes: int
    wide: bool  # whether counting the words takes 64 bits

    @property
    def resources(self) -> Resources:
        return Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.tensor.copy_kernel import build_copy

        return build_copy(self)


def plan_on_gpu(task: Task[Any]) -> Plan:
    """An element is one more axis, of bytes; a word is as many of them as stay aligned."""
    source, target = task.inputs[0], task.result
    axes = map(Dimension, source.shape, zip(source.strides, target.strides, strict=True))
    ordered = sorted(axes, key=lambda axis: abs(axis.strides[1]))
    run, *outer = _with_byte_axis(source.dtype.itemsize, ordered)
    strides = [stride for axis in outer for stride in axis.strides]
    word = alignment_of(source.alignment, target.alignment, run.size, *strides)
    dimensions = [Dimension(run.size // word, (word, word)), *outer]
    words = source.nbytes // word
    constants = CopyConstants(
        words,
        tuple(axis.size for axis in dimensions),
        tuple(axis.strides[0] for axis in dimensions),
        tuple(axis.strides[1] for axis in dimensions),
    )
    blocks = -(-words // (THREADS * WORDS_PER_THREAD))
    launch = Launch(CopyKernel(word, words >= 2**31), blocks, (Buffer(0), Buffer(1)), constants)
    return gpu_plan(task.device, "copy", [launch])


def _with_byte_axis(itemsize: int, axes: list[Dimension]) -> tuple[Dimension, ...]:
    merged = merge_dimensions([Dimension(itemsize, (1, 1)), *axes])
    return merged if merged and merged[0].strides == (1, 1) else (Dimension(1, (1, 1)), *merged)


def plan_on_cpu(task: Task[Any]) -> Plan:
    def run(stream: int, source: int, target: int) -> None:
        np.copyto(numpy_view(target, task.result), numpy_view(source, task.inputs[0]))

    return Plan("copy", (run,), 0, lambda: Runner(run))
