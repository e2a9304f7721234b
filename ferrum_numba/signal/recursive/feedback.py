"""Feedback of any order, on either back end: lanes hold consecutive outputs of one line.

They subtract what the earlier outputs feed back, and then solve for each other in turn. The outputs
that would follow the line's end, with nothing more fed back, are its last state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Stage
from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import shuffle
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import Carried, choose, each, spread
from ferrum_numba.jit.control import loop, minimum, where
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.recursive.cascade import Cascade
from ferrum_numba.signal.recursive.problem import Recursion, Walk
from ferrum_numba.tensor.designs import Array
from ferrum_numba.tensor.reductions.passes import element_alignment

_CPU_LANES = 16


class _Line(NamedTuple):
    """`kept` is the length of the last state, or 0 if it is not wanted."""

    source: Any
    target: Any
    last: Any
    source_step: Any
    target_step: Any
    last_step: Any
    length: Any
    order: Any
    kept: Any
    factors: Any


def _denominator(cascade: Cascade) -> Array:
    return np.pad(cascade.design.values[0, 1], WARP)


def _line(task: Task[Recursion], walk: Walk, places: Sequence[Any], table: Any) -> _Line:
    order, along = task.problem.cascade.form.order, walk.along
    steps = along.source, along.target, along.last
    return _Line._make(
        [*places, *steps, walk.length, order, order * len(task.other_results), table]
    )


class _Lanes:
    """The methods that are left open are how a back end reaches memory and other lanes."""

    count: int
    lane: Value

    def __init__(self, line: _Line, dtype: DType, factor: DType) -> None:
        self.line, self.dtype, self.factor = line, dtype, factor

    def factors(self, address: Value) -> Any:
        raise NotImplementedError

    def output(self, address: Value) -> Any:
        raise NotImplementedError

    def pick(self, numbers: Any, lane: int) -> Any:
        raise NotImplementedError

    def read(self, first: Value) -> Any:
        raise NotImplementedError

    def write(self, first: Value, numbers: Any) -> None:
        raise NotImplementedError

    def place_of(self, index: Value) -> Value:
        line = self.line
        beyond = line.last + (index - line.length) * line.last_step
        return where(index < line.length, line.target + index * line.target_step, beyond)

    def run(self) -> None:
        line = self.line

        def delayed_by(delay: Any) -> Any:
            return self.factors(line.factors + (WARP + delay) * self.factor.itemsize)

        nearest = [delayed_by(-lane) for lane in range(self.count - 1)]
        for first in loop(0, line.length + line.kept, self.count, rolled=True):
            sums = Carried(self.read(first))
            for past in loop(first - minimum(first, line.order), minimum(first, line.length)):
                y = self.output(line.target + past * line.target_step)
                sums.set(sums.get() - y * delayed_by(first - past))
            outputs, left = sums.get(), minimum(line.length - first, self.count).astype(np.int32)
            for lane, factors in enumerate(nearest):
                fed = outputs - self.pick(outputs, lane) * factors
                outputs = choose((self.lane > lane) & (left > lane), fed, outputs)
            self.write(first, outputs)


class _Vector(_Lanes):
    count = _CPU_LANES

    def __init__(self, line: _Line, dtype: DType, factor: DType) -> None:
        super().__init__(line, dtype, factor)
        self.lane = simd.constants(range(self.count), np.int32)
        self.spilled = stack_memory(self.count * dtype.itemsize)

    def factors(self, address: Value) -> Any:
        return simd.load_elements(address, self.factor, self.count)

    def output(self, address: Value) -> Any:
        return simd.load_elements(address, self.dtype)

    def pick(self, numbers: Any, lane: int) -> Any:
        return each(lambda part: part.lane(lane), numbers)

    def read(self, first: Value) -> Any:
        line, size = self.line, self.dtype.itemsize
        simd.store_elements(self.spilled, self.dtype, spread(zero(self.dtype), self.count))
        for i in loop(0, minimum(line.length - first, self.count), rolled=True):
            x = self.output(line.source + (first + i) * line.source_step)
            simd.store_elements(self.spilled + i * size, self.dtype, x)
        return simd.load_elements(self.spilled, self.dtype, self.count)

    def write(self, first: Value, numbers: Any) -> None:
        simd.store_elements(self.spilled, self.dtype, numbers)
        for i in loop(
            0, minimum(self.line.length + self.line.kept - first, self.count), rolled=True
        ):
            y = self.output(self.spilled + i * self.dtype.itemsize)
            simd.store_elements(self.place_of(first + i), self.dtype, y)


class _Warp(_Lanes):
    count = WARP

    def __init__(self, line: _Line, dtype: DType, factor: DType, alignment: int) -> None:
        super().__init__(line, dtype, factor)
        self.lane, self.alignment = ptx_sync.lane_index(), alignment

    def factors(self, address: Value) -> Any:
        size = self.factor.itemsize
        return load_elements(
            address + self.lane * size, 0, self.factor, 1, size, load=ptx.load_table
        )[0]

    def output(self, address: Value) -> Any:
        return load_elements(address, 0, self.dtype, 1, self.alignment)[0]

    def pick(self, numbers: Any, lane: int) -> Any:
        return shuffle("idx", numbers, lane)

    def read(self, first: Value) -> Any:
        line, index = self.line, first + self.lane
        address = line.source + index * line.source_step
        return load_elements(address, 0, self.dtype, 1, self.alignment, index < line.length)[0]

    def write(self, first: Value, numbers: Any) -> None:
        index = first + self.lane
        exists = index < self.line.length + self.line.kept
        store_elements(self.place_of(index), 0, self.dtype, [numbers], self.alignment, exists)
        ptx.warp_barrier()  # every lane reads them back


@dataclass(frozen=True)
class _CpuFeedback(Kernel):
    dtype: DType
    factor: DType
    Arguments = _Line

    def emit(self, given: _Line) -> None:
        _Vector(given, self.dtype, self.factor).run()


@dataclass(frozen=True)
class _GpuFeedback:
    dtype: DType
    factor: DType
    alignment: int

    @property
    def resources(self) -> Resources:
        return Resources(WARP)

    def build(self) -> Any:
        from ferrum_numba.jit.gpu import cuda_jit, unrolled

        @unrolled
        def filter_line(buffers: Any, constants: Any) -> None:
            line, sizes, strides = constants
            number = ptx.block_index().view(np.uint32)
            source, target, _, last = strided_offsets(number, sizes, *zip(*strides, strict=True))
            line = line._replace(
                source=buffers[0] + source, target=buffers[1] + target, last=buffers[2] + last
            )
            _Warp(line, self.dtype, self.factor, self.alignment).run()

        @cuda_jit
        def long_feedback(buffers: tuple[int, ...], constants: Any) -> None:
            """A block is one warp, which walks one line."""
            filter_line(buffers, constants)

        return long_feedback


def plan_on_cpu(task: Task[Recursion]) -> Plan:
    walk, cascade = Walk.of(task), task.problem.cascade
    counters = [Counter(line.size) for line in walk.lines]
    source, target, _, last = walk.places([*map(Linear.of, counters)], len(task.results))
    line = _line(task, walk, (source, target, last), Linear.of(Table(_denominator, (cascade,))))
    call = _CpuFeedback(cascade.dtype, cascade.form.factor)(*line)
    stage = Stage(tuple(counters), (call,), threads_for(task.result.nbytes * 8))
    return cpu_plan("long feedback", [[stage]], 2 + len(task.results))


def plan_on_gpu(task: Task[Recursion]) -> Plan:
    walk, cascade = Walk.of(task), task.problem.cascade
    alignment = min(map(element_alignment, (task.inputs[0], *task.results)))
    kernel = _GpuFeedback(cascade.dtype, cascade.form.factor, alignment)
    line = _line(task, walk, (0, 0, 0), Table(_denominator, (cascade,)))
    buffers = Buffer(0), Buffer(2), Buffer(1 + len(task.results))
    launch = Launch(kernel, walk.line_count, buffers, (line, *walk.line_constants), as_tuple=True)
    return gpu_plan(task.device, "long feedback", [launch])
