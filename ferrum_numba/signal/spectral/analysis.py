"""The one operation behind every forward function: cut frames, transform them, and finish."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Dimension, Layout, merge_dimensions
from ferrum_numba.core.plans import Operation, Table, Task
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.fft.recipes import ComplexTransform, RealForward, Recipe
from ferrum_numba.signal.spectral.windows import Window, rounded
from ferrum_numba.tensor.shapes import broadcast_strides

ENDLESS = 1 << 60
_FARTHEST = 1 << 28  # that a kernel reaches beyond a signal, so that it can count in 32 bits

Finish = Literal["complex", "squared", "magnitude", "raised"]
Feature = Literal["centroid", "bandwidth", "rolloff", "flatness"]


class Bands(NamedTuple):
    """A matrix of `size` rows, which the bins are multiplied by.

    Unless `log` is 0, a result v becomes `log * ln(max(v, floor))`.
    """

    matrix: Table
    size: int
    log: float = 0.0
    floor: float = 0.0


class Summary(NamedTuple):
    """One number in place of a frame's bins, as `summaries.summarised` finds it."""

    feature: Feature
    number: float = 0.0


class Analysis(NamedTuple):
    """Frame f starts at sample `start + f * hop`, and is padded with zeros to the FFT's `n`.

    Beyond its ends, a signal goes on by `boundary` ("zeros", "edge", "even" or "odd"), and
    `margin` samples after its last it is zero. The window is multiplied by `gain`.
    The result is the spectrum, or with a `power` that of its magnitude, times each bin's
    `weights`. Of two signals it is the first's conjugate times the second's, and `power` is 2.

    One that `is_piece` has been cut down to the scratch that it may take. If `trend_is_given`, the
    second signal is instead the frames' means, followed by their slopes.
    """

    window: Window
    n: int
    hop: int
    start: int
    frames: int
    onesided: bool
    gain: float = 1.0
    boundary: str = "zeros"
    margin: int = ENDLESS
    detrend: str | None = None
    power: float | None = None
    weights: Table | None = None
    averaged: bool = False
    bands: Bands | None = None
    summary: Summary | None = None
    is_piece: bool = False
    trend_is_given: bool = False

    @property
    def outputs(self) -> int:
        """For each frame."""
        return 1 if self.summary else self.bands.size if self.bands else self.bins

    @property
    def keeps_bins(self) -> bool:
        return not (self.bands or self.summary)

    @property
    def bins(self) -> int:
        return self.n // 2 + 1 if self.onesided else self.n

    @property
    def stop(self) -> int:
        """The sample after the last frame."""
        return self.start + (self.frames - 1) * self.hop + self.window.size

    @property
    def finish(self) -> Finish:
        if self.power is None:
            return "complex"
        return "squared" if self.power == 2 else "magnitude" if self.power == 1 else "raised"

    @property
    def recipe(self) -> Recipe:
        return RealForward(self.n % 2 == 0) if self.onesided else ComplexTransform(False)

    def window_table(self, precision: DType, gain: float) -> Table:
        dtype = complex_dtype(precision) if self.window.is_complex else precision
        return rounded(self.window.table, dtype, gain, multiple=2)

    def weights_dtype(self, precision: DType) -> DType | None:
        if self.weights is None:
            return None
        return complex_dtype(precision) if self.power is None else precision


@dataclass(frozen=True)
class Spectra:
    """The bins take the place of the signal's `axis`, and the frames are a new last axis.

    An average has no such axis, unless it is asked for as `rows` terms that add up to it.
    """

    shape: tuple[int, ...]
    dtype: DType
    batch_axes: tuple[int, ...]
    axis_order: tuple[int, ...]
    analysis: Analysis
    axis: int
    precision: DType
    rows: int

    def signals_of(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs[: len(inputs) - self.analysis.window.is_given]


def _without(items: tuple[int, ...], axis: int) -> tuple[int, ...]:
    axis %= len(items)
    return items[:axis] + items[axis + 1 :]


def _check(*arguments: Any) -> Spectra:
    *arrays, analysis, axis, precision, rows = arguments
    signals = arrays[: len(arrays) - analysis.window.is_given]
    for x in signals:
        normalize_axis_index(axis, x.ndim)
    for x, name in zip(signals, "xy", strict=False):
        working_precision(x.dtype, name)
    try:
        batch = np.broadcast_shapes(*(_without(x.shape, axis) for x in signals))
    except ValueError:
        shapes = " and ".join(str(x.shape) for x in signals)
        raise ValueError(f"x and y cannot be broadcast together: got shapes {shapes}") from None
    place = axis % (len(batch) + 1)
    shape, others = (
        (*batch[:place], analysis.outputs, *batch[place:]),
        _without((*range(len(batch) + 1),), axis),
    )
    order: tuple[int, ...] = ()
    if rows or not analysis.averaged:
        order = (*others, len(shape), place) if analysis.keeps_bins else ()
        shape = (*shape, rows or analysis.frames)
    is_complex = analysis.power is None or len(signals) > 1 + analysis.trend_is_given
    dtype = complex_dtype(precision) if is_complex else precision
    separable = others if len(signals) == 1 else ()
    return Spectra(shape, dtype, separable, order, analysis, axis, precision, rows)


@functools.cache
def _operation(signals: int, has_window: bool) -> Operation:
    return Operation("spectra", _check, ("x", "y")[:signals] + ("window",) * has_window)


def spectra(
    signals: Sequence[Any], window: Any, analysis: Analysis, axis: int, precision: DType,
    rows: int = 0, out: Any = None,
) -> Any:  # fmt: skip
    """`window` is None, or from `given_windows` if the analysis says that it is given."""
    first, *others = signals if window is None else (*signals, window)
    operation = _operation(len(signals), window is not None)
    return call(operation, (analysis, axis, precision, rows), first, out, *others)


registry.implement(
    _operation(1, False),
    cpu="ferrum_numba.signal.spectral.cpu:plan",
    cuda="ferrum_numba.signal.spectral.cuda:plan",
)


class Signal(NamedTuple):
    dtype: DType
    length: int
    stride: int
    alignment: int


@dataclass(frozen=True)
class Sweep:
    """A task as a kernel walks it. The `batch` has a stride for each signal, then the result's.

    The result has a row for each frame, or for each term of an average.
    """

    analysis: Analysis
    precision: DType
    signals: tuple[Signal, ...]
    batch: tuple[Dimension, ...]
    result: Layout
    bin_stride: int
    row_stride: int

    @staticmethod
    def of(task: Task[Spectra]) -> Sweep:
        problem, result = task.problem, task.result
        axis, has_rows = problem.axis, problem.rows or not problem.analysis.averaged
        shape, strides = (
            each[: result.ndim - bool(has_rows)] for each in (result.shape, result.strides)
        )
        sizes, signals = _without(shape, axis), problem.signals_of(task.inputs)
        steps = [
            broadcast_strides(_without(x.shape, axis), _without(x.strides, axis), sizes)
            for x in signals
        ]
        axes = map(Dimension, sizes, zip(*steps, _without(strides, axis), strict=True))
        batch = merge_dimensions(sorted(axes, key=lambda each: abs(each.strides[-1])))
        return Sweep(
            problem.analysis,
            problem.precision,
            tuple(Signal(x.dtype, x.shape[axis], x.strides[axis], x.alignment) for x in signals),
            batch or (Dimension(1, (0,) * (len(signals) + 1)),),
            result,
            strides[axis],
            result.strides[-1],
        )

    @property
    def batch_size(self) -> int:
        return math.prod(dimension.size for dimension in self.batch)

    def boundary_of(self, signal: Signal) -> str | None:
        """None if no frame leaves the signal."""
        stays = self.analysis.start >= 0 and self.analysis.stop <= signal.length
        return None if stays else self.analysis.boundary

    @property
    def reaches_far(self) -> bool:
        """Whether a frame lies beyond the first reflection, where no kernel follows."""
        analysis = self.analysis
        for signal in self.signals:
            after = analysis.stop - signal.length
            mirrored = max(-analysis.start, min(after, analysis.margin))
            if analysis.boundary in ("even", "odd") and mirrored >= signal.length:
                return True
            if analysis.boundary != "zeros" and max(-analysis.start, after) > _FARTHEST:
                return True
        return not all(signal.length for signal in self.signals)

    def window_gain(self, gain: float) -> float:
        """With the analysis's own, and that of an average."""
        analysis = self.analysis
        return analysis.gain * (gain / math.sqrt(analysis.frames) if analysis.averaged else gain)

    def tables(self, gain: float) -> tuple[Table, Table | None]:
        """The window, with this `gain` too, and the weights of the bins."""
        analysis, precision = self.analysis, self.precision
        window = analysis.window_table(precision, self.window_gain(gain))
        weights, dtype = analysis.weights, analysis.weights_dtype(precision)
        return window, None if weights is None or dtype is None else rounded(weights, dtype)
