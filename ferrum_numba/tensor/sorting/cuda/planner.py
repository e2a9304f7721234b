"""Choosing the GPU's launches for `sort`, `argsort` and `top_k`.

Kernels see contiguous rows. Any other layout is copied to scratch and back, by tiled transposes.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.filling import fill
from ferrum_numba.backends.cuda.launch import Buffer, GpuKernel, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import Layout, alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.tensor import copy
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.indexing.functions import take_along_unchecked
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.sorting.cuda import specs, tuning
from ferrum_numba.tensor.sorting.cuda.specs import DIGITS, THREADS
from ferrum_numba.tensor.sorting.keys import Keys, Order
from ferrum_numba.tensor.sorting.problems import INDEX, Sorting, within_scratch_limit

_BOUNDARY = 256  # of the buffers in scratch
_COUNTING_BLOCKS_PER_SM = 16  # few enough that adding their counts up costs little


class _Rows(NamedTuple):
    """Contiguous rows. Those that are `expendable` may be overwritten."""

    data: Buffer
    length: int
    dtype: DType
    order: Order
    alignment: int = 16
    expendable: bool = True

    @property
    def keys(self) -> Keys:
        return Keys.of(self.dtype)


class _Wanted(NamedTuple):
    """Where the first `kept` of each row go."""

    kept: int
    values: Buffer | None = None
    indices: Buffer | None = None


class _Schedule:
    def __init__(self, device: Device, rows: int, scratch_slot: int) -> None:
        self.device, self.limits, self.rows = device, device.limits, rows
        self.launches: list[Launch] = []
        self.methods: dict[str, None] = {}
        self.scratch = Buffer(scratch_slot)

    def reserve(self, nbytes: int) -> Buffer:
        start = self.scratch
        self.scratch = _moved(start, nbytes + -nbytes % _BOUNDARY)
        return start

    def for_rows(self, length: int, itemsize: int) -> Buffer:
        return self.reserve(self.rows * length * itemsize)

    def add(self, kernel: GpuKernel, blocks: int, constants: Any, *buffers: Buffer | None) -> None:
        given = tuple(buffer or Buffer(0) for buffer in buffers)  # None is never touched
        self.launches.append(Launch(kernel, blocks, given, constants))

    def copy(self, source: Layout, target: Layout, *buffers: Buffer) -> None:
        problem = copy.Roll(source.shape, source.dtype, (0,) * source.ndim)
        plan = copy.plan_on_gpu(Task(problem, (source,), target, self.device))
        for launch in plan.launches:
            moved = tuple(_moved(buffers[own.slot], own.offset) for own in launch.buffers)
            self.launches.append(replace(launch, buffers=moved))

    def sort_in_batches(self, x: _Rows, wanted: _Wanted, batches: int) -> None:
        rows, free, ends = self.rows, self.scratch, []
        each, (kept, values, indices) = ceil_div(rows, batches), wanted
        for first in range(0, rows, each):
            self.rows, self.scratch = min(each, rows - first), free
            skipped = first * x.length * x.keys.size
            alignment = alignment_of(x.alignment, skipped)
            part = _Wanted(
                kept,
                values and _moved(values, first * kept * x.keys.size),
                indices and _moved(indices, first * kept * INDEX.itemsize),
            )
            batch = x._replace(data=_moved(x.data, skipped), alignment=alignment)
            self.sort(batch, part, selects=bool(values and indices))
            ends.append(self.scratch)
        self.rows, self.scratch = rows, max(ends, key=lambda end: end.offset)

    def sort(self, x: _Rows, wanted: _Wanted, selects: bool) -> None:
        """`selects` unless all of each row is wanted, as either values or indices."""
        if selects:
            bits = tuning.group_bits(x.keys, self.rows, x.length, wanted.kept, self.limits)
            if bits:
                return self._select(x, wanted, bits)
        position_bytes = _position_bytes(x.length) if selects else 2 if wanted.indices else 0
        if not self._network(x, wanted, position_bytes, x.length):
            self._radix(x, wanted, _position_bytes(x.length) if wanted.indices else 0)

    def _network(
        self,
        x: _Rows,
        wanted: _Wanted,
        position_bytes: int,
        candidates: int,
        chosen: Buffer | None = None,
        group_bits: int = 0,
    ) -> bool:
        """Whether the candidates fit a block."""
        kernel = tuning.network(x.keys, position_bytes, self.rows, candidates, self.limits)
        if kernel is None:
            return False
        self.methods["network"] = None
        levels = (ceil_div(candidates, kernel.per_thread) - 1).bit_length()
        constants = specs.NetworkConstants(
            x.order, self.rows, x.length, candidates, wanted.kept, levels, group_bits,
            int(wanted.values is not None),
        )  # fmt: skip
        blocks = ceil_div(self.rows, kernel.threads >> levels)
        self.add(kernel, blocks, constants, x.data, wanted.values, wanted.indices, chosen)
        return True

    def _select(self, x: _Rows, wanted: _Wanted, bits: int) -> None:
        self.methods["best of groups"] = None
        size, kept, groups = x.keys.size, wanted.kept, ceil_div(x.length, 1 << bits)
        best = _Rows(self.for_rows(groups, size), groups, x.dtype, x.order)
        row_bytes = x.length * size if self.rows > 1 else 0
        alignment = alignment_of(x.alignment, row_bytes, specs.BestOfGroups.piece * size)
        kernel = specs.BestOfGroups(x.keys, alignment)
        warps = ceil_div(x.length, kernel.per_warp)
        constants = specs.BestConstants(
            x.order, self.rows, x.length, Divisor.of(warps), groups, bits
        )
        self.add(kernel, ceil_div(self.rows * warps, THREADS // WARP), constants, x.data, best.data)
        chosen = self.for_rows(kept, INDEX.itemsize)
        self.sort(best, _Wanted(kept, indices=chosen), selects=True)
        if not self._network(x, wanted, _position_bytes(x.length), kept << bits, chosen, bits):
            self._radix_of_groups(x, wanted, chosen, bits)

    def _radix_of_groups(self, x: _Rows, wanted: _Wanted, chosen: Buffer, bits: int) -> None:
        """Ties go to the candidate that comes first, so the groups are put in the row's order."""
        kept, count, nbytes = wanted.kept, wanted.kept << bits, _position_bytes(x.length)
        ascending = self.for_rows(kept, INDEX.itemsize)
        self.sort(_Rows(chosen, kept, INDEX, Order.of(INDEX)), _Wanted(kept, ascending), False)
        candidates = _Rows(self.for_rows(count, x.keys.size), count, x.dtype, x.order)
        positions, blocks = self.for_rows(count, nbytes), ceil_div(count, THREADS)
        constants = specs.GatherConstants(x.order, x.length, kept, bits, Divisor.of(blocks))
        buffers = x.data, ascending, candidates.data, positions
        self.add(specs.GatherGroups(x.keys, nbytes), self.rows * blocks, constants, *buffers)
        self._radix(candidates, wanted, nbytes, positions)

    def _count_digits(self, x: _Rows, count_bytes: int, totals: Buffer) -> None:
        kernel = specs.CountDigits(x.keys, count_bytes)
        stretch = THREADS * kernel.per_thread
        parts = ceil_div(self.limits.sm_count * _COUNTING_BLOCKS_PER_SM, self.rows)
        part_length = min(ceil_div(x.length, parts * stretch) * stretch, 1 << 31)
        parts = ceil_div(x.length, part_length)
        constants = specs.CountConstants(x.order, x.length, Divisor.of(parts), part_length)
        self.add(kernel, self.rows * parts, constants, x.data, totals)

    def _radix(
        self, x: _Rows, wanted: _Wanted, position_bytes: int, positions: Buffer | None = None
    ) -> None:
        self.methods["radix"] = None
        passes = size = x.keys.size
        kernel = tuning.radix_pass(x.keys, position_bytes, self.rows, x.length, self.limits)
        tiles, table_bytes = ceil_div(x.length, kernel.tile), DIGITS * kernel.count_bytes
        tickets = self.reserve(4 * passes)
        # The first tile's window reaches back into the totals, and uses nothing that it finds.
        totals = self.reserve(max(self.rows * passes, kernel.window) * table_bytes)
        states = [self.reserve(self.rows * tiles * table_bytes) for _ in range(passes)]
        self.launches.append(fill(tickets, self.scratch.offset - tickets.offset))
        self._count_digits(x, kernel.count_bytes, totals)

        def stops(itemsize: int, final: Buffer | None, spare: Buffer | None) -> list[Buffer | None]:
            """Where each pass writes. They alternate, and their number is one or even."""
            if passes == 1 or not itemsize:
                return [final] * passes
            even = self.for_rows(x.length, itemsize)
            odd = (final if wanted.kept == x.length else None) or spare
            odd = odd or (self.for_rows(x.length, itemsize) if passes > 2 else None)
            return [*([even, odd] * (passes // 2))[:-1], final]

        values = [x.data, *stops(size, wanted.values, x.data if x.expendable else None)]
        indices = [positions, *stops(position_bytes, wanted.indices, positions)]
        for digit in range(passes):
            constants = specs.PassConstants(
                x.order, x.length, Divisor.of(tiles), digit, int(indices[digit] is not None),
                wanted.kept, int(wanted.values is not None),
            )  # fmt: skip
            moving = values[digit], indices[digit], values[digit + 1], indices[digit + 1]
            shared = _moved(tickets, 4 * digit), totals, states[digit]
            self.add(kernel, self.rows * tiles, constants, *moving, *shared)


def _moved(buffer: Buffer, nbytes: int) -> Buffer:
    return Buffer(buffer.slot, buffer.offset + nbytes)


def _position_bytes(length: int) -> int:
    return 4 if length < 2**32 - 2**16 else 8  # padding has positions too


def _as_rows(layout: Layout, axis: int) -> tuple[Layout, Layout | None]:
    """With `axis` last, and the contiguous layout to go through if kernels cannot use that."""
    axes = [*range(axis), *range(axis + 1, layout.ndim), axis]
    shape, strides = (tuple(field[i] for i in axes) for field in (layout.shape, layout.strides))
    moved = replace(layout, shape=shape, strides=strides)
    usable = moved.is_contiguous and moved.alignment >= moved.dtype.itemsize
    return moved, None if usable else Layout.contiguous(shape, layout.dtype)


def _plan_in(task: Task[Sorting], batches: int) -> Plan:
    problem, (source,) = task.problem, task.inputs
    assert isinstance(task.device, Device)
    length, kept = source.shape[problem.axis], problem.shape[problem.axis]
    schedule = _Schedule(task.device, source.size // length, 1 + len(task.results))
    order = Order.of(source.dtype, problem.descending)
    x = _Rows(Buffer(0), length, source.dtype, order, source.alignment, expendable=False)
    given, staged = _as_rows(source, problem.axis)
    if staged:
        x = _Rows(schedule.reserve(staged.nbytes), length, source.dtype, order)
        schedule.copy(given, staged, Buffer(0), x.data)

    targets, copies_out = [], []
    for slot, result in enumerate(task.results, 1):
        given, staged = _as_rows(result, problem.axis)
        targets.append(schedule.reserve(staged.nbytes) if staged else Buffer(slot))
        if staged:
            copies_out.append((staged, given, targets[-1], Buffer(slot)))
    values = targets[0] if problem.gives_values else None
    indices = targets[-1] if problem.gives_indices else None
    schedule.sort_in_batches(x, _Wanted(kept, values, indices), batches)
    for copy_out in copies_out:
        schedule.copy(*copy_out)
    algorithm = ", ".join(schedule.methods)
    return gpu_plan(task.device, algorithm, schedule.launches, schedule.scratch.offset)


def _best(problem: Sorting, x: Placeholder, values: Placeholder, indices: Placeholder) -> None:
    name = "nanargmax" if problem.descending else "nanargmin"
    reduce(name, x, problem.axis, out=indices, keepdims=True)
    take_along_unchecked(x, indices, problem.axis, values)


def plan(task: Task[Sorting]) -> Plan:
    if task.other_results and task.result.shape[task.problem.axis] == 1:
        return plan_steps(task, partial(_best, task.problem))
    return within_scratch_limit(task, partial(_plan_in, task))
