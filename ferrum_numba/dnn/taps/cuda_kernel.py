"""The kernel that `cuda` describes. Taps that windows share come from the first-level cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import reduce_to_first_lane
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.numbers import load_numbers, store_numbers
from ferrum_numba.dnn.taps.arithmetic import Tap, Taps, Window, larger
from ferrum_numba.dnn.taps.cuda import THREADS, Constants, TapsKernel
from ferrum_numba.dnn.taps.problem import INDEX
from ferrum_numba.jit.control import Condition, both, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value


def _table_entry(address: Value, dtype: DType, lanes: int) -> Value:
    return ptx.load_table(address, 0, dtype)[0]


def _resample(
    spec: TapsKernel, buffers: Sequence[Value], given: Constants, number: Value, writes: Condition
) -> None:
    form, run = spec.form, spec.run
    *digits, item = (x.view(form.counter) for x in coordinates_of(number, given.grid))
    first = digits.pop(0 if spec.across_channels else -1) * run
    place, apart = digits[::-1], given.apart.astype(form.counter)
    channels = [first + apart * piece for piece in range(spec.pieces)]
    wanted: list[Condition] = [True, *(c < given.channels.astype(c.dtype) for c in channels[1:])]
    sources = [
        buffers[0] + item * given.item_steps[0] + where(real, c, first) * given.channel_steps[0]
        for c, real in zip(channels, wanted, strict=True)
    ]

    axes = zip(form.axes, given.axes, place, strict=True)
    taps = [Taps(form, *axis, _table_entry) for axis in axes]
    if spec.sharers > 1:
        taps[-1].share = (ptx.thread_index() & spec.sharers - 1).astype(form.counter), spec.sharers

    def read(row: Any, tap: Tap, present: Condition) -> list[Value]:
        column, offset = tap.place, 0
        if spec.has_neighbouring_taps:  # which then share an address, and differ in its offset
            column, offset = taps[-1].first, tap.number * form.dtype.itemsize
        at = row + column * given.axes[-1].step
        load = partial(load_numbers, where=present, load=ptx.load_table)
        return [x for s in sources for x in load(s + at, offset, form.dtype, run, spec.alignment)]

    in_one_instruction = spec.has_ampere and computed_as(form.dtype) == np.float32
    maximum = ptx.larger_or_nan if in_one_instruction else larger
    window = Window(form, taps, read, (run * spec.pieces, 1), maximum)
    results = window.results(given.divisor, partial(reduce_to_first_lane, width=spec.sharers))

    corner = item * given.item_steps[1]
    corner += sum(at * axis.out_step for at, axis in zip(place, given.axes, strict=True))
    for target, dtype, values in zip(buffers[1:], (form.dtype, INDEX), results, strict=False):
        for piece, channel in enumerate(channels):
            offset = corner + channel * given.channel_steps[1]
            store_numbers(
                target + offset * (dtype.itemsize // form.dtype.itemsize), 0, dtype,
                values[piece * run : (piece + 1) * run], min(WIDEST_ACCESS, run * dtype.itemsize),
                spec.has_ampere, both(writes, wanted[piece]),
            )  # fmt: skip


def build(spec: TapsKernel) -> Any:
    counter = np.dtype(f"u{spec.form.counter.itemsize}")

    @unrolled
    def resample(buffers: tuple[Value, ...], given: Constants) -> None:
        thread, count = ptx.thread_index().astype(counter), given.threads.astype(counter)
        number = ptx.block_index().astype(counter) * (THREADS // spec.sharers)
        number += thread // spec.sharers
        if spec.sharers == 1:
            return when(number < count, partial(_resample, spec, buffers, given, number, True))
        writes = (number < count) & (thread % spec.sharers == 0)  # but every lane shuffles
        _resample(spec, buffers, given, minimum(number, count - 1), writes)

    @cuda_jit
    def window_of_taps(buffers: tuple[int, ...], constants: Constants) -> None:
        """A thread finds its taps and weights once, and applies them to each of its channels."""
        resample(buffers, constants)

    return window_of_taps
