"""An analysis as calls of other operations, where one kernel cannot or should not do it all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.blas.composite import Placeholder, plan_steps
from ferrum_numba.blas.numpy_products import matmul
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft import fft, rfft
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.signal.spectral.analysis import Analysis, Bands, Spectra, spectra
from ferrum_numba.signal.spectral.arithmetic import slope_factor
from ferrum_numba.signal.spectral.summaries import FromMemory
from ferrum_numba.signal.spectral.windows import rounded
from ferrum_numba.signal.steps import apply, continue_past, converted
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.reductions.functions import reduce
from ferrum_numba.tensor.views import expand_dims, flip, moveaxis, narrow, squeeze, swapaxes

_LEAST_PIECE_BYTES = 1 << 26


@fuse
def product(a: Any, b: Any) -> Any:
    return a * b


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


def _windowed(x: Placeholder, analysis: Analysis, precision: DType, given: Any) -> Placeholder:
    size, wide = analysis.window.size, complex_dtype(precision)
    dtype = wide if x.dtype.kind == "c" else precision
    if x.dtype.kind in "fc" and x.dtype.itemsize > dtype.itemsize:
        x = converted(x, dtype)
    frames = frames_of(x, analysis, dtype, x.temporary)
    kind = wide if analysis.window.is_complex else precision
    if given is None:
        window = x.constant(analysis.window_table(precision, analysis.gain), (size,), kind)
    else:
        window = product(_along(given, 0, size), analysis.gain, out=x.temporary((size,), kind))
    result = x.temporary(frames.shape, np.result_type(dtype, kind))
    if analysis.detrend is None:
        return product(frames, window, out=result)
    mean, slope = (x.temporary((*frames.shape[:-1], 1), dtype) for _ in range(2))
    reduce("mean", frames, -1, dtype, mean, keepdims=True)
    if analysis.detrend == "constant":
        return _levelled(frames, mean, window, out=result)
    ramp, lever = (
        x.constant(rounded(Table(_ramp, (size,)), precision, gain), (size,), precision)
        for gain in (1.0, slope_factor(size))
    )
    moments = result if result.dtype == dtype else x.temporary(frames.shape, dtype)
    reduce("sum", _levelled(frames, mean, lever, out=moments), -1, dtype, slope, keepdims=True)
    return _straightened(frames, mean, slope, ramp, window, out=result)


def weigh_bands(powers: Placeholder, bands: Bands, out: Placeholder) -> None:
    """Bins and bands lie along the last axis but one."""
    shape = bands.size, powers.shape[-2]
    dtype = real_dtype(out.dtype)
    matmul(out.constant(rounded(bands.matrix, dtype), shape, dtype), powers, out)
    if bands.log:
        _logarithm(out, dtype.type(bands.log), dtype.type(bands.floor), out=out)


class _Steps(NamedTuple):
    """Signals lie along the last axis, and a result's last two axes are its rows and its bins."""

    precision: DType
    window: Placeholder | None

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
        """Frames that would take more memory than the operands go a few at a time."""
        operands = out.nbytes + sum(x.nbytes for x in signals)
        each = math.prod(out.shape[:-2]) * analysis.n * self.precision.itemsize
        each *= (2 + analysis.averaged) * len(signals) * (1 if analysis.onesided else 2)
        most = max(1, max(_LEAST_PIECE_BYTES, operands) // each)
        if analysis.frames <= most:
            return self.whole(signals, analysis, out)
        firsts = range(0, analysis.frames, most)
        rows = out
        if analysis.averaged:
            rows = out.temporary((*out.shape[:-2], len(firsts), out.shape[-1]), out.dtype)
        for number, first in enumerate(firsts):
            count = min(most, analysis.frames - first)
            piece = analysis._replace(start=analysis.start + first * analysis.hop, frames=count)
            parts = signals
            if piece.start >= 0 and all(piece.stop <= x.shape[-1] for x in signals):
                parts = [_along(x, piece.start, piece.stop - piece.start) for x in signals]
                piece = piece._replace(start=0)  # such pieces share a plan
            if analysis.averaged:
                piece = piece._replace(gain=piece.gain * math.sqrt(count / analysis.frames))
                first, count = number, 1
            self.recurse(parts, piece, narrow(rows, rows.ndim - 2, first, count))
        if analysis.averaged:
            reduce("sum", rows, -2, out=out, keepdims=True)

    def whole(self, signals: list[Any], analysis: Analysis, out: Any) -> None:
        if analysis.averaged:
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


def plan(task: Task[Spectra], rows: int = 0) -> Plan:
    """With `rows`, a kernel leaves so many terms of the average, which are then added."""
    problem = task.problem
    analysis = problem.analysis

    def run(*operands: Any) -> None:
        *inputs, out = operands
        steps = _Steps(problem.precision, inputs[-1] if analysis.window.is_given else None)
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
