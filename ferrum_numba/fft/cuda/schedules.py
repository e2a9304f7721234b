"""A way to run a sweep, with its estimated time, and the ones that cross memory once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ferrum_numba.backends.cuda.launch import Launch
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, merge_dimensions
from ferrum_numba.fft.cuda import cost
from ferrum_numba.fft.cuda.options import Demand
from ferrum_numba.fft.cuda.passes import (
    Pass,
    demand_of,
    kernel_of,
    launch_of,
    plane_launch,
    whole_pass,
)
from ferrum_numba.fft.routing import Sweep

_SMALL_PLANE_TILES = (1024, 2048, 4096)  # elements that a block may gather from small planes
_ROW_RUN = 16


@dataclass(frozen=True)
class Schedule:
    """`scratch_bytes` is what it needs beyond the route's own.

    A single launch of a single pass has that as its `only_pass`, which a chain may take over.
    """

    launches: tuple[Launch, ...]
    description: str
    time: float
    scratch_bytes: int = 0
    only_pass: Pass | None = None

    def __add__(self, other: Schedule) -> Schedule:
        return Schedule(
            self.launches + other.launches,
            f"{self.description}, {other.description}",
            self.time + other.time,
            max(self.scratch_bytes, other.scratch_bytes),
        )


class Target(NamedTuple):
    """The card, and where spare scratch starts."""

    limits: Limits
    scratch_slot: int
    scratch_offset: int


def quickest(schedules: Iterable[Schedule | None]) -> Schedule | None:
    return min(filter(None, schedules), key=lambda schedule: schedule.time, default=None)


def in_sequence(schedules: Iterable[Schedule | None]) -> Schedule | None:
    """None if any of them is."""
    total = None
    for schedule in schedules:
        if schedule is None:
            return None
        total = schedule if total is None else total + schedule
    return total


def starts_early(limits: Limits) -> bool:
    """Whether a launch can be under way before the one ahead of it has ended."""
    return limits.architecture >= 90


def _time(p: Pass, choice: cost.Choice, limits: Limits) -> float:
    """With fewer blocks than SMs, the time is still that of a block."""
    if choice.parts[0].demand.few:
        return choice.time * limits.sm_count + cost.LAUNCH_TIME
    block_lines = choice.parts[0].tile.lines
    return max(p.lines, block_lines * limits.sm_count) * p.size * choice.time + cost.LAUNCH_TIME


def one_kernel(p: Pass, limits: Limits) -> Schedule | None:
    choice = cost.choose(demand_of(p, limits.sm_count), limits)
    if choice is None:
        return None
    kernel = kernel_of(p, choice.parts[0], starts_early(limits))
    launches = (launch_of(p, kernel),)
    return Schedule(launches, kernel.description, _time(p, choice, limits), only_pass=p)


def _block_shares(rows: int, columns: int, limits: Limits) -> Iterator[tuple[int, int, int]]:
    """The lines that a block takes in each pass, and the size of its cluster."""
    for planes in sorted({max(1, tile // (rows * columns)) for tile in _SMALL_PLANE_TILES}):
        yield planes * rows, planes * columns, 1
    for cluster in range(2, limits.max_cluster + 1):
        if (
            rows % cluster == 0 == columns % cluster
            and rows * columns >= cluster * _SMALL_PLANE_TILES[-1]
        ):
            yield rows // cluster, columns // cluster, cluster


def _keeps_rows(first: Pass, reading: Demand) -> bool:
    """Whether the plane is handed over as it lies, which makes whole, aligned runs of its rows."""
    is_complex = not first.exit.recipe.real_output
    return is_complex and reading.entry.across and reading.lines % _ROW_RUN == 0


def on_chip_plane(
    first: Pass, second: Pass, rows: int, columns: int, limits: Limits
) -> Schedule | None:
    """Both passes in one kernel. Each must count a plane's lines in its innermost dimension."""
    first = replace(first, exit=replace(first.exit, view=None))
    second = replace(
        second, entry=replace(second.entry, view=None), scale=first.scale * second.scale
    )

    def schedule(first_lines: int, second_lines: int, cluster: int) -> Schedule | None:
        writing = demand_of(first, limits.sm_count, first_lines)
        reading = demand_of(second, limits.sm_count, second_lines)
        if _keeps_rows(first, reading):
            writing = writing._replace(exit=writing.exit._replace(across=False))
        choice = cost.choose_plane(writing, reading, cluster, limits)
        if choice is None:
            return None
        where = f"a cluster of {cluster}" if cluster > 1 else "one block"
        description = f"{choice.parts[0].core} and {choice.parts[1].core} in {where}"
        launch = plane_launch((first, second), choice.parts, cluster, starts_early(limits))
        return Schedule((launch,), description, _time(first, choice, limits))

    return quickest(schedule(*share) for share in _block_shares(rows, columns, limits))


def two_axes(first: Sweep, second: Sweep, precision: DType, limits: Limits) -> Schedule | None:
    """Consecutive sweeps in one kernel, if they cover the two axes that are innermost in memory."""
    if len(first.steps) > 1 or len(second.steps) > 1 or first.response or second.response:
        return None
    (across,), (down,) = first.steps, second.steps
    if across.axis == down.axis or not 1 < second.source.length <= down.recipe.input_length(down.n):
        return None
    rows, columns = first.axes[down.axis], second.axes[across.axis]
    others = [
        Dimension(dimension.size, (dimension.strides[0], second.axes[axis].strides[1]))
        for axis, dimension in first.axes.items()
        if axis != down.axis
    ]
    batch = merge_dimensions(sorted(others, key=lambda dimension: abs(dimension.strides[1])))
    nearest = min(abs(first.source.stride), abs(rows.strides[0]))
    if any(0 < abs(dimension.strides[0]) < nearest for dimension in batch):
        return None
    passes = (
        whole_pass(first, precision, (rows, *batch)),
        whole_pass(second, precision, (columns, *batch)),
    )
    return on_chip_plane(*passes, rows.size, columns.size, limits)
