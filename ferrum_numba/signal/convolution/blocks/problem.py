"""The operation, and the ways to cut its lines into overlapping blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cuda.device import Device as Gpu
from ferrum_numba.core import registry
from ferrum_numba.core.device import Device
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Task
from ferrum_numba.core.promotion import real_dtype

SIGNAL, TAPS, RESULT = range(3)  # places among the runner's pointers, and a dimension's strides

_LARGEST_BYTES_ON_GPU = 128 << 10  # half of an SM's registers
# One thread takes a whole block, at about twice the speed of a thread of the general FFT.
_LARGEST_BYTES_ON_CPU, _LARGEST_BYTES_BESIDE_IDLE_THREADS = 32 << 20, 2 << 20
_COLUMNS_TOGETHER = 4  # fewer would use only part of each sector that they fetch
_MOST_OVERLAP = 0.75  # beyond it, whole transforms through memory are less work


@dataclass(frozen=True)
class BlockConvolution:
    """Elements from `start` on of the full convolution along `axis`. The other axes broadcast.

    With `mends`, a block that NaN, Inf or overflow has spoiled is summed again directly. With
    `wraps`, each line is one block, and its product is left modulo x**length - i.
    """

    shape: tuple[int, ...]
    dtype: DType
    axis: int
    start: int
    mends: bool
    wraps: bool = False
    batch_axes: tuple[int, ...] = ()


BLOCKS = Operation("block_convolution", lambda signal, taps, problem: problem, ("signal", "taps"))
registry.implement(
    BLOCKS,
    cpu="ferrum_numba.signal.convolution.blocks.cpu:plan",
    cuda="ferrum_numba.signal.convolution.blocks.cuda:plan",
)


def unaliased_period(length: int, taps: int, start: int, count: int) -> int:
    """The shortest cyclic convolution that has `count` right elements from `start` on."""
    return max(length + taps - 1 - start, start + count)


class Cut(NamedTuple):
    """Block b has the samples from `origin + b * step` on, in an FFT of `size` complex numbers.

    Its first `skip` elements are dropped, and the rest are results from `b * step` on.
    """

    size: int
    blocks: int
    step: int
    skip: int
    origin: int


@dataclass(frozen=True)
class Lines:
    """`along` has the strides on the convolved axis. `batch` lists the innermost first."""

    dtype: DType
    length: int
    taps: int
    start: int
    along: Dimension
    batch: tuple[Dimension, ...]
    wraps: bool = False

    @staticmethod
    def of(signal: Layout, taps: Layout, result: Layout, axis: int, start: int) -> Lines:
        layouts = signal, taps, result
        axes = [
            Dimension(size, tuple(x.strides[a] * (x.shape[a] > 1) for x in layouts))
            for a, size in enumerate(result.shape)
        ]
        along = axes.pop(axis)
        batch = merge_dimensions(sorted(axes, key=lambda each: abs(each.strides[RESULT])))
        return Lines(result.dtype, signal.shape[axis], taps.shape[axis], start, along, batch)

    @staticmethod
    def of_task(task: Task[BlockConvolution]) -> Lines:
        signal, taps = task.inputs
        lines = Lines.of(signal, taps, task.result, task.problem.axis, task.problem.start)
        return replace(lines, wraps=task.problem.wraps)

    @property
    def precision(self) -> DType:
        return real_dtype(self.dtype)

    @property
    def halves(self) -> int:
        """The samples that each complex number of a block stands for."""
        return 1 if self.dtype.kind == "c" else 2

    @property
    def count(self) -> int:
        return math.prod(dimension.size for dimension in self.batch)

    @property
    def filters(self) -> int:
        """How many different lines of taps there are."""
        return math.prod(dimension.size for dimension in self.batch if dimension.strides[TAPS])

    @property
    def are_columns(self) -> bool:
        """Whether enough lines lie side by side to be read and written together."""
        if not self.batch or self.batch[0].size < _COLUMNS_TOGETHER:
            return False
        return abs(self.batch[0].strides[RESULT]) < abs(self.along.strides[RESULT])

    def largest_size(self, device: Device) -> int:
        is_busy = 2 * self.count >= thread_count() and not self.are_columns
        room = _LARGEST_BYTES_ON_CPU if is_busy else _LARGEST_BYTES_BESIDE_IDLE_THREADS
        if isinstance(device, Gpu):
            padded = device.limits.shared_per_block * 7 // 8
            room = min(_LARGEST_BYTES_ON_GPU, 1 << padded.bit_length() - 1)
        return room // (
            2 * self.precision.itemsize * (_COLUMNS_TOGETHER if self.are_columns else 1)
        )

    def cuts(self, sizes: Iterable[int], unit: int) -> Iterator[Cut]:
        """Those that ascending `sizes` allow. Results start on multiples of `unit` samples."""
        results = self.along.size
        whole = unaliased_period(self.length, self.taps, self.start, results)
        for size in sizes:
            period, skip = size * self.halves, self.taps - 1 + (1 - self.taps) % unit
            if period >= (results if self.wraps else whole):
                yield Cut(size, 1, results, self.start, 0)
                return
            if skip <= _MOST_OVERLAP * period:
                step = period - skip
                yield Cut(size, -(-results // step), step, skip, self.start - skip)

    def fit_on(self, device: Device) -> bool:
        return any(self.cuts([self.largest_size(device)], 1))
