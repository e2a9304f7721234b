"""Planning on a GPU. A thread makes one place of the result in several channels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.dnn.taps.composites import as_reduction
from ferrum_numba.dnn.taps.problem import AxisConstants, Form, Geometry, Resampling

THREADS = 128
_CHANNELS = 8  # for a thread, which then has enough loads in flight and shares their arithmetic
_FAR_APART = 8  # elements from one window to the next
_LEAST_LANES = 5  # fewer channels than this are left to one thread


class Constants(NamedTuple):
    """`grid` has the digits of a thread's number. Its runs of channels are `apart`."""

    threads: Any
    grid: tuple[Divisor, ...]
    axes: tuple[AxisConstants, ...]
    channels: Any
    apart: Any
    channel_steps: tuple[Any, ...]
    item_steps: tuple[Any, ...]
    divisor: Any


@dataclass(frozen=True)
class TapsKernel:
    """A thread has `pieces` runs of `run` neighbouring channels.

    Neighbouring threads have neighbouring runs if `across_channels`, and otherwise columns. So many
    `sharers` take turns along the last axis of each window.
    """

    form: Form
    run: int
    pieces: int
    alignment: int
    across_channels: bool
    has_neighbouring_taps: bool
    has_ampere: bool
    sharers: int
    resources = Resources(THREADS)

    def build(self) -> Any:
        from ferrum_numba.dnn.taps.cuda_kernel import build

        return build(self)


def _sharers(geometry: Geometry) -> int:
    """Long windows that lie far apart are few, and a thread for each would read them in crumbs."""
    form, row = geometry.form, geometry.axes[-1]
    if form.axes[-1].taps or form.method == "argmax" or row.size < _FAR_APART * row.outputs:
        return 1
    return WARP if row.taps >= 4 * WARP else 8


def _kernel(task: Task[Resampling], geometry: Geometry, architecture: int) -> TapsKernel:
    channels, size = geometry.channels, geometry.form.dtype.itemsize
    steps = *(axis.step for axis in geometry.axes), geometry.items.strides[0]
    alignment, run = alignment_of(task.inputs[0].alignment, *steps), 1
    if channels.strides == (size, size):
        run = max(1, math.gcd(alignment, channels.size * size) // size)
    alignment = run * size if run > 1 else math.gcd(alignment, size, channels.strides[0])
    is_heavy = (
        geometry.taps > (9 if size < 4 else 4) or size > 4 or geometry.form.method == "argmax"
    )
    most = max(1, _CHANNELS // (2 if is_heavy else 1) // run)
    pieces = min(most, 1 << (channels.size // run - 1).bit_length())
    across = geometry.has_channels_innermost and channels.size >= _LEAST_LANES
    row = geometry.axes[-1]
    together = row.step * row.dilation == size and geometry.form.axes[-1].taps > 1
    return TapsKernel(
        geometry.form, run, pieces, alignment, across, together, architecture >= 80,
        1 if across else _sharers(geometry),
    )  # fmt: skip


def plan(task: Task[Resampling]) -> Plan:
    assert isinstance(task.device, Device)
    if reduction := as_reduction(task):
        return reduction
    geometry = Geometry.of(task)
    kernel = _kernel(task, geometry, task.device.limits.architecture)
    channels, items = geometry.channels, geometry.items
    groups = -(-channels.size // (kernel.run * kernel.pieces))
    digits = [axis.outputs for axis in geometry.axes[::-1]]
    digits.insert(0 if kernel.across_channels else len(digits), groups)
    threads = math.prod(digits) * items.size
    constants = Constants(
        threads, tuple(map(Divisor.of, (*digits, items.size))), geometry.axes, channels.size,
        groups * kernel.run, channels.strides, items.strides, task.problem.divisor,
    )  # fmt: skip
    buffers = tuple(map(Buffer, range(1 + len(task.results))))
    launch = Launch(
        kernel, -(-threads * kernel.sharers // THREADS), buffers, constants, as_tuple=True
    )
    along = "channels" if kernel.across_channels else "rows"
    return gpu_plan(task.device, f"taps, along {along}", [launch])
