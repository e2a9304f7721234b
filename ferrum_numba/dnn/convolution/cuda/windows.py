"""Describing a gathered operand: each line is a window, and a table says where each k is in one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.core.plans import Table
from ferrum_numba.dnn.convolution.correlation import Axis, Correlation

ABSENT = -(1 << 30)  # a place that stays outside every axis, whatever is added to it
_SPARE_ENTRIES = 1024  # that loaders look at, as they run ahead of the last step


class Order(NamedTuple):
    """Of k. A tap has `pitch` places for its channels, which lie together if `by_taps`."""

    by_taps: bool
    pitch: int


def entry_words(rank: int) -> int:
    """An entry is an int64 offset and an int32 place along each axis, in 16-byte loads."""
    return 4 if rank <= 2 else 8


def entries(offsets: np.ndarray, columns: Sequence[np.ndarray], words: int) -> np.ndarray:
    table = np.zeros((len(offsets), words), np.int32)
    table.view(np.int64)[:, 0] = offsets
    table[:, 2 : 2 + len(columns)] = np.transpose(columns)
    return table


def _table(
    order: Order,
    channels: int,
    taps: tuple[int, ...],
    steps: tuple[int, ...],
    gaps: tuple[int, ...],
) -> np.ndarray:
    """`steps` are the channels' and then the taps'. There is a place for each of `gaps`."""
    k = np.arange(order.pitch * math.prod(taps) + _SPARE_ENTRIES)
    if order.by_taps:
        channel, *tap, beyond = np.unravel_index(k, (order.pitch, *taps, len(k)), "F")
    else:
        *tap, channel, beyond = np.unravel_index(k, (*taps, order.pitch, len(k)), "F")
    places = [at * gap for at, gap in zip(tap, gaps, strict=False)]
    places[0][(channel >= channels) | (beyond > 0)] = ABSENT
    return entries(np.dot(steps, [channel, *tap]), places, entry_words(len(gaps)))


class Windows(NamedTuple):
    """Kernel constants. A line's digits by `counts` give its place along each axis.

    The last axis has no padding, so it has only a count and a step.
    """

    table: Any
    lines: Any
    counts: tuple[Divisor, ...]
    steps: tuple[Any, ...]
    group: Any
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    starts: tuple[Any, ...]

    @staticmethod
    def of(table: Table, axes: Sequence[Axis], steps: Sequence[int], group: int) -> Windows:
        counts = [axis.results for axis in axes]
        sizes, _, _, strides, _, starts = (
            tuple(map(np.int32, each)) for each in zip(*axes[:-1], strict=True)
        )
        divisors, lines = tuple(map(Divisor.of, counts)), np.int32(math.prod(counts))
        return Windows(table, lines, divisors, tuple(steps), group, sizes, strides, starts)


def windows_of(problem: Correlation, order: Order) -> tuple[Windows, Windows]:
    """Those of the image, and those of the weights, whose one axis only marks what is absent."""
    x, weight, axes = problem.x, problem.weight, problem.axes[:-1]
    taps, gaps = tuple(axis.taps for axis in axes), tuple(axis.dilation for axis in axes)
    x_steps = x.across, *(gap * step for gap, step in zip(gaps, x.row_steps, strict=False))
    x_table, weight_table = (
        Table(_table, (order, problem.channels, taps, *each))
        for each in ((x_steps, gaps), ((weight.across, *weight.folded[:-1]), (0,)))
    )
    filters = Axis(1, 1), Axis(problem.filters, problem.filters)
    return (
        Windows.of(x_table, problem.axes, x.row_steps, *x.batch),
        Windows.of(weight_table, filters, (0, weight.down), *weight.batch),
    )


def has_channel_runs(x: Matrix, channels: int) -> bool:
    is_whole = channels * x.dtype.itemsize % WIDEST_ACCESS == 0
    return is_whole and x.has_dense_rows and x.row_alignment == WIDEST_ACCESS


def has_tap_runs(problem: Correlation) -> bool:
    """Whether each row of a window is aligned runs, all inside the image or all outside."""
    axis, pixels = problem.axes[0], problem.x.transposed
    multiple = math.gcd(axis.size, axis.taps, axis.stride, axis.start)
    return axis.dilation == 1 and has_channel_runs(pixels, multiple)


def weights_as_matrix(problem: Correlation, order: Order) -> Matrix | None:
    """With a row for each filter, if they have one stride along k."""
    weight = problem.weight
    taps = [Dimension(x.taps, (step,)) for x, step in zip(problem.axes, weight.folded, strict=True)]
    channels = Dimension(problem.channels, (weight.across,))
    merged = merge_dimensions([channels, *taps] if order.by_taps else [*taps, channels])
    if len(merged) != 1 or (order.pitch > problem.channels and problem.taps > 1):
        return None
    return replace(weight, across=merged[0].strides[0], folded=())
