"""An analysis as calls of other operations, where one kernel cannot or should not do it all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft import fft, rfft
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.signal.spectral.analysis import Analysis, Bands, Spectra, spectra
from ferrum_numba.signal.spectral.arithmetic import slope_factor
from ferrum_numba.signal.spectral.pieces import MANY_PIECES, frames_at_once, pieces
from ferrum_numba.signal.spectral.summaries import FromMemory
from ferrum_numba.signal.spectral.windows import rounded
from ferrum_numba.signal.steps import apply, continue_past, converted
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.composite import Placeholder, plan_steps
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.views import expand_dims, flip, moveaxis, narrow, squeeze, swapaxes


@fuse
def product(a: Any, b: Any) -> Any:
    return a * b


@fuse
def _added(a: Any, b: Any) -> Any:
    return a + b


@fuse
def _levelled(x: Any, mean: Any, window: Any) -> Any:
    return (x - mean) * window


@fuse
def _straightened(x: Any, mean: Any, slope: Any, ramp: Any, window: Any) -> Any:
    return (x - mean - slope * ramp) * window


@fuse
def _squared(z: Any, weight: Any) -> Any:
    return (z.real * z.real + z.imag * z.imag) * weight


@fuse
def _magnitude(z: Any, weight: Any) -> Any:
    return abs(z) * weight


@fuse
def _raised(z: Any, weight: Any, power: Any) -> Any:
    return abs(z) ** power * weight


@fuse
def _crossed(x: Any, y: Any, weight: Any) -> Any:
    return x.conjugate() * y * weight


@fuse
def _logarithm(value: Any, factor: Any, floor: Any) -> Any:
    return factor * math.log(floor if value < floor else value)


def _along(x: Any, start: int, count: int) -> Any:
    return narrow(x, x.ndim - 1, start, count)


def _extend(line: Any, start: int, size: int, boundary: str) -> None:
    """Fill what follows the `size` samples from `start` on. Each reflection doubles them."""
    end, room = start + size, line.shape[-1]
    while end < room:
        edge, count = _along(line, end - 1, 1), min(room - end, end - start - 1)
        if boundary in ("zeros", "edge") or size == 1:
            return assign(_along(line, end, room - end), 0 if boundary == "zeros" else edge)
        image, target = flip(_along(line, end - 1 - count, count), -1), _along(line, end, count)
        continue_past(edge, image, boundary, target)
        end += count


def frames_of(x: Any, analysis: Analysis, dtype: DType, new: Callable[..., Any]) -> Any:
    """A view of the frames along the last axis, in a padded copy from `new` if they leave it."""
    length, start = x.shape[-1], analysis.start
    before, after = max(0, -start), max(0, analysis.stop - length)
    if before or after:
        padded, start = new((*x.shape[:-1], before + length + after), dtype), start + before
        assign(_along(padded, before, length), x)
        reached = _along(padded, 0, before + length + min(after, analysis.margin))
        _extend(reached, before, length, analysis.boundary)
        _extend(padded, 0, reached.shape[-1], "zeros")
        _extend(flip(_along(padded, 0, before + length), -1), 0, length, analysis.boundary)
        x = padded
    *outer, step = x.strides
    shape = *x.shape[:-1], analysis.frames, analysis.window.size
    return x._view(shape, (*outer, analysis.hop * step, step), start * step)


def _ramp(size: int) -> Any:
    return np.arange(size) - (size - 1) / 2


def _frames(x: Placeholder, analysis: Analysis, precision: DType) -> tuple[Placeholder, DType]:
    """And the dtype that they are worked on in."""
    dtype = complex_dtype(precision) if x.dtype.kind == "c" else precision
    if x.dtype.kind in "fc" and x.dtype.itemsize > dtype.itemsize:
        x = converted(x, dtype)
    return frames_of(x, analysis, dtype, x.temporary), dtype


def _distances(frames: Placeholder, precision: DType, gain: float = 1.0) -> Placeholder:
    size = frames.shape[-1]
    return frames.constant(rounded(Table(_ramp, (size,)), precision, gain), (size,), precision)


def _trend(frames: Placeholder, kind: str, dtype: DType) -> Placeholder:
    """The frames' means along the last axis, followed by their slopes if the trend is linear."""
    *batch, count, size = frames.shape
    trend = frames.temporary((*batch, count * (1 + (kind == "linear"))), dtype)
    mean = reduce("mean", frames, -1, dtype, _along(trend, 0, count))
    if kind == "linear":
        with frames.scope():
            lever = _distances(frames, real_dtype(dtype), slope_factor(size))
            moments = frames.temporary(frames.shape, dtype)
            _levelled(frames, expand_dims(mean, -1), lever, out=moments)
            reduce("sum", moments, -1, dtype, _along(trend, count, count))
    return trend


def _windowed(x: Placeholder, analysis: Analysis, precision: DType, given: Any) -> Placeholder:
    size, count, (frames, dtype) = (
        analysis.window.size,
        analysis.frames,
        _frames(x, analysis, precision),
    )
    kind = complex_dtype(precision) if analysis.window.is_complex else precision
    if given is None:
        window = x.constant(analysis.window_table(precision, analysis.gain), (size,), kind)
    else:
        window = product(_along(given, 0, size), analysis.gain, out=x.temporary((size,), kind))
    trend = _trend(frames, analysis.detrend, dtype) if analysis.detrend else None
    result = x.temporary(frames.shape, np.result_type(dtype, kind))
    if trend is None:
        return product(frames, window, out=result)
    mean = expand_dims(_along(trend, 0, count), -1)
    if analysis.detrend == "constant":
        return _levelled(frames, mean, window, out=result)
    slope = expand_dims(_along(trend, count, count), -1)
    return _straightened(frames, mean, slope, _distances(frames, precision), window, out=result)


def weigh_bands(powers: Placeholder, bands: Bands, out: Placeholder) -> None:
    """Bins and bands lie along the last axis but one."""
    shape = bands.size, powers.shape[-2]
    dtype = real_dtype(out.dtype)
    matmul(out.constant(rounded(bands.matrix, dtype), shape, dtype), powers, out)
    if bands.log:
        _logarithm(out, dtype.type(bands.log), dtype.type(bands.floor), out=out)


class _Steps(NamedTuple):
    """Signals lie along the last axis, and a result's last two axes are its rows and its bins.

    `between_passes` is the bytes for a frame, if the back end can do all but find its trend.
    It is 0 if one kernel can do all but the average.
    """

    precision: DType
    window: Placeholder | None
    between_passes: int | None

    def recurse(self, signals: list[Any], analysis: Analysis, out: Any, rows: int = 0) -> None:
        target = swapaxes(out, -1, -2)
        if analysis.averaged and not rows:
            target = squeeze(target, -1)
        spectra(signals, self.window, analysis, -1, self.precision, rows, target)

    def weights(self, analysis: Analysis, out: Placeholder) -> Any:
        dtype = analysis.weights_dtype(self.precision)
        if analysis.weights is None or dtype is None:
            return 1.0
        return out.constant(rounded(analysis.weights, dtype), (analysis.bins,), dtype)

    def spectrum(self, x: Any, analysis: Analysis) -> Placeholder:
        result = x.temporary(
            (*x.shape[:-1], analysis.frames, analysis.bins), complex_dtype(self.precision)
        )
        self.recurse([x], analysis._replace(power=None, weights=None), result)
        return result

    def run(self, signals: list[Any], analysis: Analysis, out: Any) -> None:
        most = frames_at_once(signals, analysis, out, self.precision, self.between_passes)
        analysis = analysis._replace(is_piece=True)
        if analysis.frames <= most:
            return self.whole(signals, analysis, out)
        if not analysis.averaged:
            for number, (parts, piece) in enumerate(pieces(signals, analysis, most)):
                self.recurse(parts, piece, narrow(out, out.ndim - 2, number * most, piece.frames))
            return
        total, term = out, out.temporary(out.shape, out.dtype)
        if analysis.frames > most * MANY_PIECES:
            total = out.temporary(out.shape, np.result_type(out.dtype, np.float64))
        for number, (parts, piece) in enumerate(pieces(signals, analysis, most)):
            self.recurse(parts, piece, term)
            _added(total if number else 0.0, term, out=total)
        if total is not out:
            assign(out, total)

    def whole(self, signals: list[Any], analysis: Analysis, out: Any) -> None:
        if self.between_passes:
            if analysis.detrend:
                frames, dtype = _frames(signals[0], analysis, self.precision)
                signals = [*signals, _trend(frames, analysis.detrend, dtype)]
            self.recurse(signals, analysis._replace(trend_is_given=len(signals) > 1), out)
        elif analysis.averaged:
            each = analysis._replace(averaged=False)
            if analysis.frames == 1:
                return self.recurse(signals, each, out)
            rows = out.temporary((*out.shape[:-2], analysis.frames, analysis.bins), out.dtype)
            self.recurse(signals, each, rows)
            reduce("mean", rows, -2, out=out, keepdims=True)
        elif not analysis.keeps_bins:
            powers = out.temporary((*out.shape[:-1], analysis.bins), out.dtype)
            self.recurse(signals, analysis._replace(bands=None, summary=None), powers)
            if analysis.bands:
                weigh_bands(swapaxes(powers, -1, -2), analysis.bands, swapaxes(out, -1, -2))
            if summary := analysis.summary:
                sizes, number = (powers.nbytes, analysis.bins), self.precision.type(summary.number)
                numbers = *map(np.int64, sizes), number
                formula, offsets = FromMemory(summary.feature, out.dtype), (*powers.strides[:-1], 0)
                apply(formula, out, powers, *numbers, indices=(offsets,), addressed=(0,))
        elif len(signals) == 2:
            x, y = (self.spectrum(each, analysis) for each in signals)
            _crossed(x, y, self.weights(analysis, out), out=out)
        else:
            self.transform(signals[0], analysis, out)

    def transform(self, x: Any, analysis: Analysis, out: Any) -> None:
        spectrum = out
        if analysis.power is not None:
            spectrum = out.temporary(out.shape, complex_dtype(self.precision))
        frames = _windowed(x, analysis, self.precision, self.window)
        (rfft if analysis.onesided else fft)(frames, analysis.n, out=spectrum)
        weights = self.weights(analysis, out)
        if analysis.finish == "raised":
            _raised(spectrum, weights, self.precision.type(analysis.power), out=out)
        elif analysis.power is not None:
            (_squared if analysis.power == 2 else _magnitude)(spectrum, weights, out=out)
        elif analysis.weights is not None:
            product(spectrum, weights, out=out)


def plan(task: Task[Spectra], rows: int = 0, between_passes: int | None = None) -> Plan:
    """With `rows`, a kernel leaves so many terms of the average, which are then added."""
    problem = task.problem
    analysis = problem.analysis

    def run(*operands: Any) -> None:
        *inputs, out = operands
        window = inputs[-1] if analysis.window.is_given else None
        steps = _Steps(problem.precision, window, between_passes)
        signals = [moveaxis(x, problem.axis, -1) for x in problem.signals_of(inputs)]
        out = expand_dims(out, -1) if analysis.averaged else out
        out = moveaxis(out, problem.axis % (out.ndim - 1), -1)
        if not rows:
            return steps.run(signals, analysis, out)
        terms = (
            out if rows == 1 else out.temporary((*out.shape[:-2], rows, analysis.bins), out.dtype)
        )
        steps.recurse(signals, analysis, terms, rows)
        if rows > 1:
            reduce("sum", terms, -2, out=out, keepdims=True)

    return plan_steps(task, run)
