"""What the GPU's kernels for frames are specialised on, and the constants that they take."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.plans import Table
from ferrum_numba.fft.cuda.cores import rounded
from ferrum_numba.fft.cuda.specs import Access, Core, Tile, tile_resources
from ferrum_numba.fft.recipes import Recipe
from ferrum_numba.fft.roots import Roots
from ferrum_numba.signal.spectral import cuda_core
from ferrum_numba.signal.spectral.analysis import Feature, Finish, Signal, Sweep
from ferrum_numba.signal.spectral.arithmetic import TAPS, band_spans, band_weights

_NARROW_LINES = 2**31 - 2**12
_MOST_SPREAD = 8  # moving a band's start further would add more terms than it saves conflicts
_BAND_THREADS = 8


class Choice(NamedTuple):
    """A thread of an average that `loads_ahead` also keeps its tables in registers."""

    core: Core
    tile: Tile
    loads_ahead: bool


class Source(NamedTuple):
    """Without a `boundary`, no frame leaves the signal."""

    access: Access
    boundary: str | None


@dataclass(frozen=True)
class FramesKernel:
    """A line of the tile is a frame or, if `averaged`, a run of frames whose powers it adds up.

    With `twins`, such a line transforms two real frames at once, as its real and imaginary parts.
    `shared_hop` is the hop if a thread needs some of the same samples for both, and else 0.
    A kernel that `follows` is given no window, since tables may be read before it waits.
    """

    precision: DType
    n: int
    window_size: int
    complex_window: bool
    given_window: bool
    recipe: Recipe
    core: Core
    tile: Tile
    sources: tuple[Source, ...]
    target: Access
    detrend: str | None
    finish: Finish
    weights: DType | None
    averaged: bool
    twins: bool
    shared_hop: int
    banded: bool
    logarithmic: bool
    feature: Feature | None
    wide: bool
    loads_ahead: bool
    follows: bool

    @property
    def resources(self) -> Resources:
        return tile_resources(self.tile, self.precision)._replace(follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.signal.spectral.cuda_kernel import build

        return build(self)


class SignalWalk(NamedTuple):
    batch: tuple[Any, ...]
    step: Any
    length: Any


class Constants(NamedTuple):
    """`sizes` has the lines of one signal, and then the batch's dimensions.

    A window that is given comes before the result among the pointers, and is multiplied by `gain`.
    """

    lines: Any
    sizes: tuple[Any, ...]
    sources: tuple[SignalWalk, ...]
    target: tuple[Any, ...]
    bin_stride: Any
    row_stride: Any
    start: Any
    hop: Any
    frames: Any
    margin: Any
    turns: Any
    core_tables: tuple[Any, ...]
    roots: tuple[Any, ...]
    window: Any
    weights: Any
    band_spans: Any
    band_weights: Any
    bands: Any
    power: Any
    log: Any
    floor: Any
    number: Any
    gain: Any


def shuffled_lanes(tile: Tile) -> int:
    """How many neighbouring threads of a frame can add up their samples by shuffles."""
    return 1 if tile.threads % WARP else math.gcd(tile.width, WARP)


def band_threads(tile: Tile) -> int:
    """That share out the frames of a band. With several frames each, they fetch fewer weights."""
    return min(tile.lines, _BAND_THREADS)


def _bands_in_a_warp(tile: Tile) -> int:
    together = WARP // band_threads(tile)
    return together if together <= _MOST_SPREAD else 1


def band_pitch(bins: int, tile: Tile) -> int:
    """An odd multiple of the bands that a warp reads, which start at different remainders of it.

    It is also such that the writers of neighbouring frames seldom meet in a bank.
    """
    least, spread = bins + TAPS - 1, _bands_in_a_warp(tile)
    return least + (tile.width + (spread - tile.width) % (2 * spread) - least) % WARP


def _source(sweep: Sweep, position: int, signal: Signal, in_pairs: bool) -> Source:
    analysis, size = sweep.analysis, signal.dtype.itemsize
    contiguous = signal.stride == size
    steps = [dimension.strides[position] for dimension in sweep.batch]
    steps += [analysis.start * signal.stride, analysis.hop * signal.stride]
    steps.append(2 * size if in_pairs and contiguous else math.gcd(size, signal.stride))
    access = Access(signal.dtype, contiguous, alignment_of(signal.alignment, *steps))
    return Source(access, sweep.boundary_of(signal))


def frames_launch(
    sweep: Sweep, recipe: Recipe, choice: Choice, per_signal: int, limits: Limits,
    kind: type[FramesKernel] = FramesKernel,
) -> Launch:  # fmt: skip
    """With `per_signal` lines for each signal of the batch."""
    core, tile, loads_ahead = choice
    analysis, precision, result = sweep.analysis, sweep.precision, sweep.result
    bands, summary, twins = (
        analysis.bands,
        analysis.summary,
        analysis.averaged and analysis.onesided,
    )
    lines, element = per_signal * sweep.batch_size, result.dtype.itemsize
    shares = twins and analysis.hop % tile.width == 0 and analysis.hop < analysis.window.size
    kernel = kind(
        precision,
        analysis.n,
        analysis.window.size,
        analysis.window.is_complex,
        analysis.window.is_given,
        recipe,
        core,
        tile,
        tuple(_source(sweep, *each, recipe.paired) for each in enumerate(sweep.signals)),
        Access(result.dtype, sweep.bin_stride == element, alignment_of(result.alignment, element)),
        analysis.detrend,
        analysis.finish,
        analysis.weights_dtype(precision),
        analysis.averaged,
        twins,
        analysis.hop if shares else 0,
        bands is not None,
        bool(bands and bands.log),
        summary.feature if summary else None,
        wide=lines > _NARROW_LINES,
        loads_ahead=loads_ahead,
        follows=limits.architecture >= 90 and not analysis.window.is_given,
    )
    *strides, target = zip(*(dimension.strides for dimension in sweep.batch), strict=True)
    gain = math.sqrt(0.5) if twins else recipe.gain
    window, weights = sweep.tables(gain)
    spread = _bands_in_a_warp(tile)
    constants = Constants(
        lines,
        tuple(map(Divisor.of, (per_signal, *(dimension.size for dimension in sweep.batch)))),
        tuple(
            SignalWalk(s, x.stride, x.length) for s, x in zip(strides, sweep.signals, strict=True)
        ),
        target,
        sweep.bin_stride,
        sweep.row_stride,
        analysis.start,
        analysis.hop,
        analysis.frames,
        analysis.margin,
        -(-analysis.frames // (per_signal * (1 + twins))),
        cuda_core.tables(core, precision),
        tuple(rounded(precision, Table(Roots.values, (r,))) for r in recipe.roots(analysis.n)),
        0 if analysis.window.is_given else window,
        weights or 0,
        Table(band_spans, (bands.matrix, spread)) if bands else 0,
        Table(band_weights, (bands.matrix, precision, spread)) if bands else 0,
        bands.size if bands else 0,
        *map(precision.type, (analysis.power or 0, *(bands[2:] if bands else (0, 0)))),
        *map(precision.type, (summary.number if summary else 0, sweep.window_gain(gain))),
    )
    buffers = tuple(map(Buffer, range(len(sweep.signals) + analysis.window.is_given + 1)))
    return Launch(kernel, -(-lines // tile.lines), buffers, constants, as_tuple=True)
