"""Adding overlapping frames, each times its window, in the order of time."""

from __future__ import annotations

from collections import namedtuple
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import thread_count
from ferrum_numba.backends.cpu.program import Buffer as Work
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.boundaries import is_inside
from ferrum_numba.jit.bundles import Carried, spread
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.synthesis import OverlapAdd, Overlaps

_THREADS, _SAMPLES_PER_THREAD = 256, 4
_PIECE = 2048  # samples that a CPU sums at a time, in the first-level cache
_TERMS_PER_THREAD = 1 << 19


def _at_least_zero(number: Value) -> Value:
    return where(number < 0, 0, number)


@dataclass(frozen=True)
class GpuOverlapAdd:
    """`wide` counts the samples of a signal, and of its frames, in 64 bits."""

    dtype: DType
    window: DType
    wide: bool

    @property
    def resources(self) -> Resources:
        return Resources(_THREADS)

    def _add(self, source: Value, target: Value, given: Overlaps, sizes: Any, hop: Divisor) -> None:
        unsigned, signed = (np.uint64, np.int64) if self.wide else (np.uint32, np.int32)
        piece, signal = coordinates_of(ptx.block_index().astype(unsigned), sizes)
        size, weight = self.dtype.itemsize, self.window.itemsize
        source += signal.astype(np.int64) * given.frames * given.n * size
        target += signal.astype(np.int64) * given.length * size
        given = Overlaps(given.windows, *(number.astype(signed) for number in given[1:]))

        def hops(position: Value) -> Value:
            return quotient(position.view(unsigned), hop).view(signed)

        def at(start: Value, index: Value, stride: int) -> Value:
            return start + index.astype(np.int64) * stride

        first = piece.view(signed) * (_THREADS * _SAMPLES_PER_THREAD) + ptx.thread_index()
        indices = [first + i * _THREADS for i in range(_SAMPLES_PER_THREAD)]
        lasts = [hops(index + given.offset) for index in indices]
        sums = [Carried(zero(self.dtype)) for _ in indices]
        for back in loop(-hops(given.size - 1), 1, rolled=True):
            for index, last, total in zip(indices, lasts, sums, strict=True):
                frame = last + back
                place = index + given.offset - frame * given.hop
                covers = is_inside(frame, given.frames) & (place < given.size)
                rolled = place - given.roll + where(place < given.roll, given.n, 0)
                sample = at(source, frame * given.n + rolled, size)
                window = at(given.windows, given.window_of(frame) + place, weight)
                (x,) = load_elements(sample, 0, self.dtype, 1, size, covers)
                (w,) = load_elements(window, 0, self.window, 1, weight, covers)
                total.set(total.get() + x * w)
        for index, total in zip(indices, sums, strict=True):
            exists = index < given.length
            store_elements(at(target, index, size), 0, self.dtype, [total.get()], size, exists)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def add(source: Value, target: Value, constants: tuple[Any, ...]) -> None:
            self._add(source, target, *constants)

        @cuda_jit
        def overlap_add(source: int, target: int, constants: tuple[Any, ...]) -> None:
            """A thread gathers a few samples' terms, so that no two threads add to one sample."""
            add(source, target, constants)

        return overlap_add


def plan_on_gpu(task: Task[OverlapAdd]) -> Plan:
    problem, given = task.problem, task.problem.overlaps()
    pieces = -(-given.length // (_THREADS * _SAMPLES_PER_THREAD))
    wide = max(given.length + given.offset, given.frames * given.n, given.hop) >= 1 << 30
    constants = given, (Divisor.of(pieces), Divisor.of(problem.signals)), Divisor.of(given.hop)
    kernel = GpuOverlapAdd(problem.dtype, problem.window_dtype, wide)
    launch = Launch(kernel, pieces * problem.signals, (Buffer(0), Buffer(1)), constants)
    return gpu_plan(task.device, "overlap-add", [launch])


@dataclass(frozen=True)
class CpuOverlapAdd(Kernel):
    """Adds what each frame has of the samples from `first` on to `sums`, and writes those."""

    dtype: DType
    window: DType
    lanes: int

    Arguments = namedtuple("Arguments", ("source", "target", "sums", "first", *Overlaps._fields))  # type: ignore[misc]

    def emit(self, arguments: Any) -> None:
        source, target, sums, first, *numbers = arguments
        given, dtype, lanes, size = Overlaps(*numbers), self.dtype, self.lanes, self.dtype.itemsize
        count, start = minimum(given.length - first, _PIECE), first + given.offset
        for i in loop(0, count + lanes, lanes):
            simd.store_elements(sums + i * size, dtype, spread(zero(dtype), lanes))
        earliest = _at_least_zero((start - given.size) // given.hop + 1)
        for frame in loop(earliest, minimum(given.frames, (start + count - 1) // given.hop + 1)):
            shift = start - frame * given.hop  # from a place among the sums to one in the frame
            weights = given.windows + (given.window_of(frame) + shift) * self.window.itemsize
            for part in loop(0, 2, rolled=True):  # before the roll's seam, and after it
                low, high = part * given.roll, where(part < 1, given.roll, given.size)
                rolled = shift - given.roll + (1 - part) * given.n
                samples, stop = (
                    source + (frame * given.n + rolled) * size,
                    minimum(count, high - shift),
                )
                for i in loop(_at_least_zero(low - shift), stop, lanes):
                    x = simd.load_run(samples + i * size, dtype, lanes, stop - i)
                    w = simd.load_run(
                        weights + i * self.window.itemsize, self.window, lanes, stop - i
                    )
                    total = simd.load_elements(sums + i * size, dtype, lanes)
                    simd.store_elements(sums + i * size, dtype, total + x * w)
        for i in loop(0, count, lanes):
            total = simd.load_elements(sums + i * size, dtype, lanes)
            simd.store_run(target + (first + i) * size, dtype, total, count - i)


def plan_on_cpu(task: Task[OverlapAdd]) -> Plan:
    problem, given = task.problem, task.problem.overlaps()
    size, lanes = problem.dtype.itemsize, vector_bytes() // problem.precision.itemsize
    piece, signal = Counter(-(-given.length // _PIECE)), Counter(problem.signals)
    call = CpuOverlapAdd(problem.dtype, problem.window_dtype, lanes)(
        Linear.of(Slot(0)) + Linear.of(signal) * (given.frames * given.n * size),
        Linear.of(Slot(1)) + Linear.of(signal) * (given.length * size),
        Work().holding((_PIECE + 2 * lanes) * size),
        Linear.of(piece) * _PIECE,
        Linear.of(given.windows),
        *given[1:],
    )
    most = min(thread_count(), piece.count * signal.count, task.inputs[0].size // _TERMS_PER_THREAD)
    return cpu_plan("overlap-add", [[Stage((piece, signal), (call,), max(1, most))]], 2)
