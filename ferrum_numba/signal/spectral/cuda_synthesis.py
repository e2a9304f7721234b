"""The inverse in one GPU kernel, for frames of which a block holds several times the overlap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import WIDEST_ACCESS, Dimension, merge_dimensions
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.fft.cuda import cost
from ferrum_numba.fft.cuda.options import Option
from ferrum_numba.fft.cuda.passes import End, Pass, constants_of, demand_of, kernel_of
from ferrum_numba.fft.cuda.specs import LinesKernel
from ferrum_numba.fft.line import Extras
from ferrum_numba.fft.problem import complex_dtype
from ferrum_numba.fft.recipes import ComplexTransform, RealBackward
from ferrum_numba.fft.routing import View
from ferrum_numba.signal.spectral.synthesis import Inverse, Overlaps, plan_in_steps
from ferrum_numba.signal.spectral.windows import rounded

_LINE_COUNTS = 4, 8, 16, 32, 64
_MOST_TERMS = 16  # frames that cover a sample


@dataclass(frozen=True)
class InverseKernel:
    """A sample has up to `terms` terms. If `padded`, the window is shorter than the FFT.

    With `in_pairs`, neither its end nor the roll parts a pair of real samples.
    """

    n: int
    transform: LinesKernel
    dtype: DType
    window: DType
    terms: int
    padded: bool
    rolled: bool
    in_pairs: bool

    @property
    def resources(self) -> Resources:
        return self.transform.resources

    def build(self) -> Any:
        from ferrum_numba.signal.spectral.cuda_inverse import build

        return build(self)


class InverseConstants(NamedTuple):
    """`sizes` has the blocks for a signal, and then the signals."""

    transform: Any
    overlaps: Overlaps
    sizes: tuple[Any, ...]
    hop: Any
    weights: Any


def _pass(task: Task[Inverse]) -> Pass:
    """Each frame's inverse FFT, which ends in shared memory."""
    problem, (spectra,) = task.problem, task.inputs
    synthesis, (bin_axis, frame_axis) = problem.synthesis, problem.axes
    n, precision = synthesis.n, problem.adding.precision
    recipe = RealBackward(n % 2 == 0) if synthesis.onesided else ComplexTransform(True)
    axes = [
        Dimension(size, (step,)) for size, step in zip(spectra.shape, spectra.strides, strict=True)
    ]
    others = [each for axis, each in enumerate(axes) if axis not in problem.axes]
    batch = axes[frame_axis], *merge_dimensions(reversed(others))
    strides, none = tuple(each.strides[0] for each in batch), (0,) * len(batch)
    bins, wide = min(axes[bin_axis].size, recipe.input_length(n)), complex_dtype(precision)
    source = View(0, spectra.dtype, spectra.strides[bin_axis], bins, spectra.alignment)
    extras = Extras(padded=bins < recipe.input_length(n), weighted=synthesis.weights is not None)
    weights = View(0, wide, wide.itemsize, bins, WIDEST_ACCESS) if extras.weighted else None
    ends = End(source, strides, recipe, extras), End(None, none, recipe), End(weights, none)
    return Pass(precision, n, recipe.size(n), tuple(each.size for each in batch), *ends, bins)


def _option(p: Pass, terms: int, limits: Limits) -> Option | None:
    """A block transforms again the last `terms - 1` frames of the one before it."""
    timed = []
    for lines in (count for count in _LINE_COUNTS if count >= 2 * (terms - 1)):
        choice = cost.choose(demand_of(p, limits.sm_count, lines), limits)
        if choice and choice.parts[0].tile.lines == lines:
            timed.append((choice.time * lines / (lines - terms + 1), lines, choice.parts[0]))
    ranked = [option for *_, option in sorted(timed)]
    key = f"{terms} terms of {demand_of(p, limits.sm_count)} on sm_{limits.architecture}"
    return tuning.choose("spectra", key, ranked, limits.name) if ranked else None


def plan(task: Task[Inverse]) -> Plan:
    assert isinstance(task.device, Device)
    adding, synthesis = task.problem.adding, task.problem.synthesis
    size, hop, frames = synthesis.windows.size, synthesis.hop, adding.frames
    covered = 0 <= synthesis.offset <= (frames - 1) * hop + size - synthesis.length
    terms = -(-size // hop)
    if not (covered and task.inputs[0].size and hop <= size and terms <= _MOST_TERMS):
        return plan_in_steps(task)
    p = _pass(task)
    if (option := _option(p, terms, task.device.limits)) is None:
        return plan_in_steps(task)
    transform = kernel_of(p, option)
    in_pairs = not (size % 2 or synthesis.roll % 2)
    blocks = max(1, -(-(frames - terms + 1) // (option.tile.lines - terms + 1)))
    constants = InverseConstants(
        constants_of(p, transform),
        adding.overlaps(1 / synthesis.n),
        (Divisor.of(blocks), Divisor.of(adding.signals)),
        Divisor.of(hop),
        rounded(synthesis.weights, complex_dtype(p.precision)) if synthesis.weights else 0,
    )
    shape = terms, size < synthesis.n, bool(synthesis.roll), in_pairs
    kernel = InverseKernel(p.n, transform, adding.dtype, adding.window_dtype, *shape)
    launch = Launch(kernel, blocks * adding.signals, (Buffer(0), Buffer(1)), constants)
    return gpu_plan(task.device, f"overlap-add of frames by {option.core}", [launch])
