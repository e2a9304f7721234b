"""Frames too long for a block, as a matrix: FFTs down its columns, and then along its rows.

Row p then has the bins p, p + height, and so on. A real frame needs only half of the rows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.launch import Buffer, Launch, gpu_plan
from ferrum_numba.backends.cuda.limits import SECTOR, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, Layout
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cuda.options import Demand, Edge
from ferrum_numba.fft.cuda.twiddles import turn_of
from ferrum_numba.fft.factors import divisors, largest_prime_factor
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform, RealForward, Recipe
from ferrum_numba.fft.roots import Roots
from ferrum_numba.signal.spectral import stepwise
from ferrum_numba.signal.spectral.analysis import Signal, Spectra, Sweep
from ferrum_numba.signal.spectral.cuda_specs import Choice, Constants, FramesKernel, frames_launch
from ferrum_numba.signal.spectral.cuda_tiles import Need, choose, fits, is_few, parts_for
from ferrum_numba.signal.spectral.pieces import LARGEST_PRIME

_SIDES = range(16, 4097)
_SHAPES_OFFERED = 5
_LEAST_TURNS = 8  # so that the terms of an average take little room beside the frames
_NEIGHBOURS = 512  # lines that lie side by side: more than any block takes


@dataclass(frozen=True)
class ColumnsKernel(FramesKernel):
    """A line is a column of a frame. The second source, if any, has the frames' trends."""

    def build(self) -> Any:
        from ferrum_numba.signal.spectral.cuda_passes import build_columns

        return build_columns(self)


@dataclass(frozen=True)
class RowsKernel(FramesKernel):
    """A line is a row of a frame or, if `averaged`, of a run of frames."""

    def build(self) -> Any:
        from ferrum_numba.signal.spectral.cuda_passes import build_rows

        return build_rows(self)


def rows_kept(height: int, recipe: Recipe) -> int:
    return height // 2 + 1 if recipe.hermitian else height


class _Matrix(NamedTuple):
    """Between the passes, the scratch has every frame's kept rows, in the order of the batch."""

    sweep: Sweep
    height: int
    limits: Limits

    @property
    def recipe(self) -> Recipe:
        return RealForward(even=False) if self.sweep.analysis.onesided else ComplexTransform(False)

    @property
    def width(self) -> int:
        return self.sweep.analysis.n // self.height

    @property
    def rows(self) -> int:
        return rows_kept(self.height, self.recipe)

    @property
    def nbytes(self) -> int:
        return self.rows * self.width * 2 * self.sweep.precision.itemsize

    @property
    def needs(self) -> tuple[Need, Need]:
        sweep, word = self.sweep, self.sweep.precision.itemsize
        sample, result = sweep.signals[0].dtype.itemsize, sweep.result.dtype.itemsize
        averaged, few = sweep.analysis.averaged, is_few(sweep, sweep.analysis.n, self.limits)
        samples = Edge(True, sample, sample, _NEIGHBOURS)
        rows = Edge(
            True, 2 * word, 2 * word, _NEIGHBOURS, aligned=self.width * 2 * word % SECTOR == 0
        )
        bins = Edge(True, result, result, _NEIGHBOURS, aligned=False)
        down = Demand(self.height, word, samples, rows, few=few)
        along = Demand(self.width, word, rows._replace(across=False), bins, twiddled=True, few=few)
        return (
            Need(down, moved=(sample, word if sweep.analysis.onesided else 2 * word)),
            Need(along, moved=(2 * word, 0 if averaged else result), kept=3 * averaged),
        )

    def _with_steps(self) -> Iterator[tuple[Dimension, int]]:
        """The batch's dimensions, with their strides in the scratch."""
        step = self.sweep.analysis.frames * self.nbytes
        for dimension in self.sweep.batch:
            yield dimension, step
            step *= dimension.size

    def down_columns(self, choice: Choice, scratch: Buffer) -> Launch:
        analysis, dtype = self.sweep.analysis, complex_dtype(self.sweep.precision)
        gain = self.sweep.window_gain(1.0)
        sweep = replace(
            self.sweep,
            analysis=analysis._replace(gain=gain, averaged=False, power=None, weights=None),
            batch=tuple(Dimension(d.size, (*d.strides[:-1], s)) for d, s in self._with_steps()),
            result=Layout.contiguous((), dtype),
            bin_stride=dtype.itemsize,
            row_stride=self.nbytes,
        )
        lines = analysis.frames * self.width
        launch = frames_launch(sweep, self.recipe, choice, lines, self.limits, ColumnsKernel)
        return replace(launch, buffers=(*launch.buffers[:-1], scratch))

    def along_rows(self, choice: Choice, scratch: Buffer, result: Buffer, parts: int) -> Launch:
        """Each signal's frames are in so many `parts`."""
        analysis, dtype = self.sweep.analysis, complex_dtype(self.sweep.precision)
        hop = self.rows * self.width
        sweep = replace(
            self.sweep,
            analysis=analysis._replace(start=0, hop=hop, detrend=None, onesided=False),
            signals=(Signal(dtype, 0, dtype.itemsize, WIDEST_ACCESS),),
            batch=tuple(Dimension(d.size, (s, d.strides[-1])) for d, s in self._with_steps()),
        )
        launch = frames_launch(
            sweep, self.recipe, choice, parts * self.rows, self.limits, RowsKernel
        )
        turn, turns = turn_of(Roots(analysis.n, 0), sweep.precision), -(-analysis.frames // parts)
        constants = Constants(*launch.constants)._replace(window=0, roots=(turn,), turns=turns)
        return replace(launch, buffers=(scratch, result), constants=constants)


@functools.lru_cache(maxsize=256)
def _heights(n: int) -> list[int]:
    """The squarest matrices first, but those whose rows are whole sectors before the others."""
    if largest_prime_factor(n) > LARGEST_PRIME:
        return []
    heights = [height for height in divisors(n) if height in _SIDES and n // height in _SIDES]
    heights.sort(key=lambda h: (abs(math.log2(h * h / n)) + 2 * (n // h % 8 != 0), h))
    return heights[:_SHAPES_OFFERED]


def _matrix(sweep: Sweep, limits: Limits) -> _Matrix | None:
    analysis = sweep.analysis
    if not (heights := _heights(analysis.n)):
        return None
    frame = analysis.n, sweep.precision.name, analysis.averaged
    key = f"the height of {frame} on sm_{limits.architecture}"
    matrix = _Matrix(sweep, tuning.choose("spectra", key, heights, limits.name), limits)
    return matrix if all(fits(need, limits) for need in matrix.needs) else None


def plan(task: Task[Spectra], sweep: Sweep, limits: Limits) -> Plan:
    analysis, rows, matrix = sweep.analysis, task.problem.rows, _matrix(sweep, limits)
    if matrix is None:
        return stepwise.plan(task)
    if not analysis.is_piece or (analysis.detrend and not analysis.trend_is_given):
        return stepwise.plan(task, between_passes=matrix.nbytes)
    down, along = (choose(need, limits) for need in matrix.needs)
    if analysis.averaged and not rows:
        parts = parts_for(analysis.frames, sweep.batch_size * matrix.rows, along.tile, limits)
        return stepwise.plan(task, max(1, min(parts, analysis.frames // _LEAST_TURNS)))
    result, scratch = Buffer(len(task.inputs)), Buffer(len(task.inputs) + 1)
    launches = (
        matrix.down_columns(down, scratch),
        matrix.along_rows(along, scratch, result, rows or analysis.frames),
    )
    scratch_bytes = sweep.batch_size * analysis.frames * matrix.nbytes
    return gpu_plan(task.device, f"frames by {down.core} and {along.core}", launches, scratch_bytes)
