"""On the CPU. A call makes some rows of the result, with its lanes across channels or columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cpu import records
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Counter, Kernel, Linear, Slot, Stage
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.taps.arithmetic import Read, Tap, Taps, Window
from ferrum_numba.dnn.taps.axes import Axis, Sliding
from ferrum_numba.dnn.taps.composites import (
    as_reduction,
    as_several_reductions,
    with_channels_last,
    with_columns_last,
)
from ferrum_numba.dnn.taps.problem import (
    INDEX,
    MOST_AXES,
    AxisConstants,
    Form,
    Geometry,
    Resampling,
)
from ferrum_numba.jit import simd
from ferrum_numba.jit.bundles import leaves, shaped_like
from ferrum_numba.jit.control import Condition, both, loop, minimum, where
from ferrum_numba.jit.memory import decode, encode, load, store, stored_as
from ferrum_numba.jit.native import stack_memory
from ferrum_numba.jit.values import Value, constant, select, shuffle

_TAPS_PER_CALL, _TAPS_PER_THREAD = 1 << 16, 1 << 18
_MOST_VECTORS = 4  # that the taps of a vector of results may span, before a gather is quicker


class Rows(NamedTuple):
    """A call makes rows `first` to `stop`, or to the last of the `total`."""

    x: Any = 0
    results: Any = (0, 0)
    first: Any = 0
    stop: Any = 0
    total: Any = 0
    channels: Any = 0
    channel_steps: Any = (0, 0)
    item_steps: Any = (0, 0)
    divisor: Any = 0
    axes: Any = (AxisConstants(),) * MOST_AXES


def _entry(address: Value, dtype: Any, lanes: int) -> Value:
    return load(address, dtype, lanes)


@dataclass(frozen=True)
class TapsKernel(Kernel):
    """Along a row, one tap of a vector of results lies within `vectors` of the input's row.

    With none, the row is gathered. The result is scattered unless its rows are `dense`.
    """

    form: Form
    lanes: int
    across_channels: bool
    vectors: int = 0
    dense: bool = True

    Arguments = records.words(len(leaves(Rows())))

    def _numbers(self, count: int) -> Value:
        return simd.constants(range(count), self.form.counter)

    def _load(self, address: Value, mask: Any) -> Value:
        return simd.load_lanes(address, stored_as(self.form.dtype), mask)

    def _along_row(self, plane: Value, axis: AxisConstants, wanted: Value) -> Read:
        dtype, lanes, size = self.form.dtype, self.lanes, axis.size.astype(self.form.counter)

        def run(row: Any, first: Value, count: int, present: Condition) -> Value:
            places = first + self._numbers(count)
            inside = both((places >= 0) & (places < size), present)
            return self._load(plane + row + first.astype(np.int64) * dtype.itemsize, inside)

        def read(row: Any, tap: Tap, present: Condition) -> list[Value]:
            columns, first = tap.place, tap.place.lane(0)
            mask: Any = both(wanted, present)
            if not self.vectors:
                addresses = plane + row + columns * axis.step
                return [decode(simd.gather(addresses, stored_as(dtype), mask), dtype)]
            any_there = simd.any_lane(present) if isinstance(present, Value) else present
            if not self.form.axes[-1].listed:
                whole = run(row, first, lanes * self.vectors, any_there)
                return [decode(shuffle(range(0, whole.lanes, self.vectors), whole), dtype)]
            picks, found = columns - first, None
            for start in range(0, lanes * self.vectors, lanes):
                part = decode(run(row, first + start, lanes, any_there), dtype)
                part = simd.permuted(part, picks & lanes - 1)
                found = part if found is None else select(picks >= start, part, found)
            return [where(present, found, 0)]

        return read

    def _write(self, given: Rows, offset: Value, window: Window, wanted: Value) -> None:
        dtypes, results = (self.form.dtype, INDEX), window.results(given.divisor)
        for target, dtype, (value,) in zip(given.results, dtypes, results, strict=False):
            address = target + offset * (dtype.itemsize // self.form.dtype.itemsize)
            (simd.store_lanes if self.dense else simd.scatter)(
                address, encode(value, dtype), wanted
            )

    def _row(self, given: Rows, source: Value, offset: Value, outer: Sequence[Taps]) -> None:
        form, axis, lanes = self.form, given.axes[len(outer)], self.lanes
        columns, step = axis.outputs.astype(form.counter), 1 if self.across_channels else lanes
        zeros = stack_memory(lanes * form.dtype.itemsize)
        store(zeros, constant(0, stored_as(form.dtype), lanes))
        for column in loop(0, columns, step):
            position = column if self.across_channels else column + self._numbers(lanes)
            taps = [*outer, Taps(form, form.axes[-1], axis, position, _entry)]
            if not self.across_channels:
                wanted = position < columns
                window = Window(form, taps, self._along_row(source, axis, wanted), (1, lanes))
                at = offset + (column if self.dense else position) * axis.out_step
                self._write(given, at, window, wanted)
                continue
            for channel in loop(0, given.channels, lanes):
                wanted = simd.first_lanes(given.channels - channel, lanes)
                skipped = channel * form.dtype.itemsize
                read = self._across(source + skipped, axis, wanted, zeros)
                at = offset + column * axis.out_step + skipped
                self._write(given, at, Window(form, taps, read, (1, lanes)), wanted)

    def _across(self, first: Value, axis: AxisConstants, wanted: Value, zeros: Value) -> Read:
        """A tap that is not there reads `zeros`, which is quicker than a mask for each."""

        def read(row: Any, tap: Tap, present: Condition) -> list[Value]:
            address = where(present, first + row + tap.place * axis.step, zeros)
            return [decode(self._load(address, wanted), self.form.dtype)]

        return read

    def emit(self, words: Any) -> None:
        given, form = shaped_like(Rows(), words), self.form
        for row in loop(given.first, minimum(given.stop, given.total)):
            rest, offset = row.view(np.uint64), constant(0, np.int64)
            outer: list[Taps] = []
            for axis, own in reversed(list(zip(form.axes[:-1], given.axes, strict=False))):
                rest, place = _divided(rest, own.outputs)
                outer.insert(0, Taps(form, axis, own, place.astype(form.counter), _entry))
                offset += place * own.out_step
            item, channel = (rest, 0) if self.across_channels else _divided(rest, given.channels)
            skipped = [
                item.view(np.int64) * item_step + channel * channel_step
                for item_step, channel_step in zip(
                    given.item_steps, given.channel_steps, strict=True
                )
            ]
            self._row(given, given.x + skipped[0], offset + skipped[1], outer)


def _divided(number: Value, size: Value) -> tuple[Value, Value]:
    quotient = number // size.view(np.uint64)
    return quotient, number.view(np.int64) - quotient.view(np.int64) * size


def _vectors_spanned(axis: Axis, lanes: int) -> int:
    if isinstance(axis, Sliding):
        return axis.stride
    first = axis.listing().first
    lasts = np.minimum(np.arange(0, len(first), lanes) + lanes, len(first)) - 1
    return int((first[lasts] - first[::lanes]).max()) // lanes + 1


def _kernel(geometry: Geometry, last: Axis) -> TapsKernel:
    form, size, row = geometry.form, geometry.form.dtype.itemsize, geometry.axes[-1]
    lanes = vector_bytes() // max(4, computed_as(form.dtype).itemsize)
    if geometry.channels.strides == (size, size):
        return TapsKernel(form, lanes, True)
    # Around a loop of taps LLVM takes a permutation apart, and it is then slower than a gather.
    is_unrolled = all(axis.taps for axis in form.axes)
    is_loaded = row.step == size and (is_unrolled or isinstance(last, Sliding))
    vectors = _vectors_spanned(last, lanes) if is_loaded else 0
    return TapsKernel(
        form, lanes, False, vectors * (vectors <= _MOST_VECTORS), row.out_step == size
    )


def plan(task: Task[Resampling]) -> Plan:
    if steps := as_reduction(task) or as_several_reductions(task) or with_channels_last(task):
        return steps
    geometry = Geometry.of(task)
    kernel, channels = _kernel(geometry, task.problem.axes[-1]), geometry.channels
    has_dense_rows = geometry.axes[-1].step == task.result.dtype.itemsize
    if (
        has_dense_rows
        and not (kernel.across_channels or kernel.vectors)
        and (steps := with_columns_last(task))
    ):
        return steps
    total = math.prod(axis.outputs for axis in geometry.axes[:-1]) * geometry.items.size
    total *= 1 if kernel.across_channels else channels.size
    work = task.result.size * geometry.taps
    each = max(1, total * _TAPS_PER_CALL // work)
    call, slots = Counter(-(-total // each)), 1 + len(task.results)
    first = Linear.of(call) * each
    rows = Rows(
        Slot(0), (Slot(1), Slot(slots - 1)), first, first + each, total, channels.size,
        channels.strides, geometry.items.strides, task.problem.divisor,
        (*geometry.axes, *Rows().axes)[:MOST_AXES],
    )  # fmt: skip
    flat = [rows.x, *rows.results, *leaves(rows[2:])]
    words = [Linear.of(x) if isinstance(x, Slot | Table) else x for x in flat]
    threads = threads_for(work, _TAPS_PER_THREAD)
    along = "channels" if kernel.across_channels else "rows"
    return cpu_plan(f"taps, along {along}", [[Stage((call,), (kernel(*words),), threads)]], slots)
