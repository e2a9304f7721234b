"""From spectra back to a signal: an inverse FFT of each frame, and a weighted overlap-add."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.core import registry
from ferrum_numba.core.dispatch import call
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import Layout
from ferrum_numba.core.plans import Operation, Plan, Table, Task
from ferrum_numba.core.promotion import real_dtype
from ferrum_numba.fft import ifft, irfft
from ferrum_numba.fft.problem import complex_dtype, working_precision
from ferrum_numba.jit.control import where
from ferrum_numba.jit.values import Value
from ferrum_numba.signal.spectral.given_windows import measured
from ferrum_numba.signal.spectral.stepwise import product
from ferrum_numba.signal.spectral.windows import Window, rounded
from ferrum_numba.signal.steps import in_precision
from ferrum_numba.tensor.composite import Composite, Placeholder, composite, plan_steps
from ferrum_numba.tensor.elementwise.fusion import fuse
from ferrum_numba.tensor.views import moveaxis, narrow

LEAST_NORM = 1e-10  # of the squares of the windows at a sample, for it to be divided by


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
    def window_dtype(self) -> DType:
        return self.dtype if self.synthesis.windows.is_complex else self.precision

    def overlaps(self, gain: float = 1.0) -> Overlaps:
        """With this `gain` in the windows too."""
        each = self.synthesis
        table = rounded(each.windows.table, self.window_dtype, each.gain * gain)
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


def _frames(
    spectra: Placeholder, synthesis: Synthesis, axes: tuple[int, int], dtype: DType
) -> Placeholder:
    """`axes` are those of the bins and of the frames."""
    bins, real = moveaxis(spectra, axes, (-1, -2)), real_dtype(dtype)
    if synthesis.weights is not None:
        wide = complex_dtype(real)
        weights = bins.constant(rounded(synthesis.weights, wide), bins.shape[-1:], wide)
        bins = product(bins, weights, out=bins.temporary(bins.shape, wide))
    frames = bins.temporary((*bins.shape[:-1], synthesis.n), dtype)
    return (irfft if synthesis.onesided else ifft)(
        in_precision(bins, real), synthesis.n, out=frames
    )


@dataclass(frozen=True)
class Inverse:
    """`axes` are those of the spectra's bins and frames."""

    shape: tuple[int, ...]
    dtype: DType
    synthesis: Synthesis
    axes: tuple[int, int]
    frames: int
    batch_axes: tuple[int, ...] = ()

    @property
    def adding(self) -> OverlapAdd:
        return OverlapAdd(self.shape, self.dtype, self.synthesis, self.frames)


def _check(
    spectra: Layout, synthesis: Synthesis, bin_axis: int, frame_axis: int, precision: DType | None
) -> Inverse:
    natural = working_precision(spectra.dtype, "the spectrum")
    real, axes = natural if precision is None else precision, (bin_axis, frame_axis)
    dtype = real if synthesis.onesided else complex_dtype(real)
    batch = [n for axis, n in enumerate(spectra.shape) if axis not in axes]
    return Inverse((*batch, synthesis.length), dtype, synthesis, axes, spectra.shape[frame_axis])


def plan_in_steps(task: Task[Inverse]) -> Plan:
    synthesis, axes = task.problem.synthesis, task.problem.axes

    def steps(given: Placeholder, out: Placeholder) -> None:
        call(_OVERLAP_ADD, (synthesis,), _frames(given, synthesis, axes, out.dtype), out)

    return plan_steps(task, steps)


@fuse
def _per_norm(x: Any, norm: Any) -> Any:
    return x / (norm if norm > LEAST_NORM else 1.0)


@fuse
def _times_measure(w: Any, total: Any, is_energy: Any) -> Any:
    return w * (math.sqrt(total) if is_energy else total)


def _check_windowed(
    spectra: Layout, window: Layout, synthesis: Synthesis, bin_axis: int, frame_axis: int,
    scaling: str,
) -> Composite:  # fmt: skip
    """For a window that is given: the plain sum of windowed frames, over that of its squares."""

    def steps(given: Placeholder, taper: Placeholder, out: Placeholder) -> None:
        real, (wide, total) = real_dtype(out.dtype), measured(taper, scaling)
        scaled = _times_measure(
            wide, total, scaling == "density", out=out.temporary(wide.shape, real)
        )
        with out.scope():
            frames = _frames(given, synthesis, (bin_axis, frame_axis), out.dtype)
            kept = narrow(frames, frames.ndim - 1, 0, wide.size)
            product(kept, scaled, out=kept)
            call(_OVERLAP_ADD, (synthesis,), frames, out)
        squares = out.temporary((given.shape[frame_axis], wide.size), real)
        norms, plain = (
            out.temporary(out.shape[-1:], real),
            synthesis._replace(gain=1.0, n=wide.size),
        )
        call(_OVERLAP_ADD, (plain,), product(wide, wide, out=squares), norms)
        _per_norm(out, norms, out=out)

    result = _check(spectra, synthesis, bin_axis, frame_axis, None)
    return Composite(result.shape, result.dtype, steps)


SYNTHESIS = Operation("synthesis", _check, ("the spectrum",))
registry.implement(
    SYNTHESIS, cpu=plan_in_steps, cuda="ferrum_numba.signal.spectral.cuda_synthesis:plan"
)
WINDOWED_SYNTHESIS = composite(_check_windowed, ("the spectrum", "window"), in_place=False)
