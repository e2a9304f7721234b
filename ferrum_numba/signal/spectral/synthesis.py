"""From spectra back to a signal: an inverse FFT of each frame, and a weighted overlap-add."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.blas.composite import Composite, Placeholder, composite
from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Table
from ferrum_numba.fft import ifft, irfft
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.jit.control import where
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.stepwise import product
from ferrum_numba.signal.spectral.windows import Window, rounded
from ferrum_numba.tensor.assignment import assign
from ferrum_numba.tensor.views import moveaxis


class Synthesis(NamedTuple):
    """Sample i of the result lies `offset + i` after the start of the first frame.

    The `windows` are a table of `rows`: those of the first frames, one for all in the middle, and
    those of the last. The bins are multiplied by any `weights` first, and each frame is rolled
    `roll` samples to the right.
    """

    windows: Window
    rows: int
    gain: float
    n: int
    hop: int
    offset: int
    length: int
    onesided: bool
    weights: Table | None = None
    roll: int = 0


@dataclass(frozen=True)
class OverlapAdd:
    """The frames and the result are contiguous."""

    shape: tuple[int, ...]
    dtype: DType
    synthesis: Synthesis
    frames: int
    batch_axes: tuple[int, ...] = ()

    @property
    def precision(self) -> DType:
        return working_precision(self.dtype)

    @property
    def signals(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def numbers(self) -> Overlaps:
        each = self.synthesis
        table = rounded(
            each.windows.table, self.dtype if each.windows.is_complex else self.precision, each.gain
        )
        sizes = each.rows, each.windows.size, each.n, each.hop, each.offset, each.length
        return Overlaps(table, *sizes, self.frames, each.roll)


class Overlaps(NamedTuple):
    """A kernel's constants. A window has `size` samples, and frames are `n` apart."""

    windows: Any
    rows: Any
    size: Any
    n: Any
    hop: Any
    offset: Any
    length: Any
    frames: Any
    roll: Any

    def window_of(self, frame: Value) -> Value:
        """Where its window starts in the table, in elements."""
        middle, from_the_end = self.rows >> 1, frame - (self.frames - self.rows)
        later = where(from_the_end > middle, from_the_end, middle)
        return where(frame < middle, frame, later) * self.size


def _check_overlap_add(frames: Layout, synthesis: Synthesis) -> OverlapAdd:
    shape = *frames.shape[:-2], synthesis.length
    return OverlapAdd(shape, frames.dtype, synthesis, frames.shape[-2])


_OVERLAP_ADD = Operation("overlap_add", _check_overlap_add)
registry.implement(
    _OVERLAP_ADD,
    cpu="ferrum_numba.signal.spectral.overlap_add:plan_on_cpu",
    cuda="ferrum_numba.signal.spectral.overlap_add:plan_on_gpu",
)


def _check(
    spectra: Layout, synthesis: Synthesis, bin_axis: int, frame_axis: int, precision: DType | None
) -> Composite:
    natural = working_precision(spectra.dtype, "the spectrum")
    real = natural if precision is None else precision
    wide = complex_dtype(real)
    dtype = real if synthesis.onesided else wide
    batch = [n for axis, n in enumerate(spectra.shape) if axis not in (bin_axis, frame_axis)]

    def steps(given: Placeholder, out: Placeholder) -> None:
        bins = moveaxis(given, (frame_axis, bin_axis), (-2, -1))
        if synthesis.weights is not None:
            weights = out.constant(rounded(synthesis.weights, wide), bins.shape[-1:], wide)
            bins = product(bins, weights, out=out.temporary(bins.shape, wide))
        elif real != natural:
            source, bins = bins, out.temporary(bins.shape, wide)
            assign(bins, source)
        frames = out.temporary((*bins.shape[:-1], synthesis.n), dtype)
        (irfft if synthesis.onesided else ifft)(bins, synthesis.n, out=frames)
        call(_OVERLAP_ADD, (synthesis,), frames, out)

    return Composite((*batch, synthesis.length), dtype, steps)


SYNTHESIS = composite(_check, ("the spectrum",), in_place=False)
