"""Choosing the GPU kernel that takes frames from the signal to their finished bins."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.device import Device
from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources, gpu_plan
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.core import tuning
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.layout import alignment_of
from ferrum_numba.core.plans import Plan, Table, Task
from ferrum_numba.fft.cuda import cores
from ferrum_numba.fft.cuda.cost import block_time
from ferrum_numba.fft.cuda.options import Demand, Edge, Option, options, resident_blocks
from ferrum_numba.fft.cuda.specs import Access, Core, Tile
from ferrum_numba.fft.recipes import ComplexTransform, Recipe
from ferrum_numba.fft.roots import Roots
from ferrum_numba.signal.spectral import stepwise
from ferrum_numba.signal.spectral.analysis import Feature, Finish, Signal, Spectra, Sweep
from ferrum_numba.signal.spectral.arithmetic import TAPS, band_spans, band_weights

_FEW_FRAMES = 3  # too few to average in registers
_FEW_ELEMENTS_PER_SM = 2048
_MOST_TURNS = 256  # terms that a thread adds one after another
_MOST_REGISTERS = 255
_SPARE_REGISTERS = 16  # for the window, the trend and the place in the signal
_MOST_PARTIAL_SUMS = 32  # of a frame's trend or summary, which each of its threads adds up
_BANDED_ELEMENTS = 4096  # in a block that sums bands
_NARROW_LINES = 2**31 - 2**12
_CANDIDATES = 6
_MOST_SPREAD = 8  # moving a band's start further would add more terms than it saves conflicts
_CACHE_LINE = 128


class Source(NamedTuple):
    """Without a `boundary`, no frame leaves the signal."""

    access: Access
    boundary: str | None


@dataclass(frozen=True)
class FramesKernel:
    """A line of the tile is a frame or, if `averaged`, a run of frames whose powers it adds up.

    With `twins`, such a line transforms two real frames at once, as its real and imaginary parts.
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
    banded: bool
    logarithmic: bool
    feature: Feature | None
    wide: bool

    @property
    def shared_bytes(self) -> int:
        return self.tile.lines * self.tile.capacity * 2 * self.precision.itemsize

    @property
    def resources(self) -> Resources:
        return Resources(self.tile.threads, self.shared_bytes, self.tile.blocks_per_sm)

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


def _bands_in_a_warp(tile: Tile) -> int:
    together = WARP // tile.lines
    return together if together <= _MOST_SPREAD else 1


def band_pitch(bins: int, tile: Tile) -> int:
    """An odd multiple of the bands that a warp reads, which start at different remainders of it.

    It is also such that the writers of neighbouring frames seldom meet in a bank.
    """
    least, spread = bins + TAPS - 1, _bands_in_a_warp(tile)
    return least + (tile.width + (spread - tile.width) % (2 * spread) - least) % WARP


class _Need(NamedTuple):
    """`kept` is the reals that a thread keeps for each element, and `bins` those to be banded.

    `moved` has the bytes that memory gives and takes for each: overlaps come from the cache.
    """

    demand: Demand
    kept: int
    bins: int
    totals: bool
    moved: tuple[int, int]


def _refitted(option: Option, need: _Need, limits: Limits) -> Option | None:
    """The FFT's option, with the registers and the shared memory that the other steps add."""
    tile, word, length = option.tile, option.demand.word, math.prod(option.core.radices)
    held = -(-length // tile.width)
    registers = option.work.registers + (_SPARE_REGISTERS + need.kept * held) * word // 4
    sums = tile.width // shuffled_lanes(tile) if need.totals else 0
    capacity = max(tile.capacity, 2 * sums, need.bins and (band_pitch(need.bins, tile) + 1) // 2)
    nbytes = tile.lines * capacity * 2 * word
    blocks = resident_blocks(tile.threads, registers, nbytes, limits)
    too_large = registers > _MOST_REGISTERS or nbytes > limits.shared_per_block or not blocks
    if too_large or sums > _MOST_PARTIAL_SUMS or option.core.method == "rader":
        return None
    demand, (read, written) = option.demand, need.moved
    demand = demand._replace(
        entry=demand.entry._replace(item=read), exit=demand.exit._replace(item=written)
    )
    window = tile.lines * option.core.size * 2 * word / _CACHE_LINE
    work = option.work._replace(wavefronts=option.work.wavefronts + window)
    tile = Tile(tile.lines, tile.width, capacity, blocks)
    return option._replace(demand=demand, tile=tile, work=work)


def _line_counts(need: _Need) -> Iterator[tuple[int, ...]]:
    """Threads sum the same band of neighbouring frames, so a block needs several."""
    if not need.bins:
        yield from ((0,), (1,))
        return
    lines = min(WARP, 1 << max(1, _BANDED_ELEMENTS // need.demand.size).bit_length())
    while lines:
        yield max(1, lines // 2), lines
        lines //= 4


@functools.lru_cache(maxsize=256)
def _ranked(need: _Need, limits: Limits) -> list[tuple[Core, Tile]]:
    def rank(option: Option) -> tuple[bool, float]:
        scattered = (option.entry_order, option.exit_order) != ("direct", "direct")
        return scattered, block_time((option,)) / (1 if need.demand.few else option.tile.lines)

    for counts in _line_counts(need):
        found = (each for n in counts for each in options(need.demand._replace(lines=n), limits))
        fitting = sorted(filter(None, (_refitted(each, need, limits) for each in found)), key=rank)
        if fitting:
            return list(dict.fromkeys((each.core, each.tile) for each in fitting))[:_CANDIDATES]
    return []


def _choose(sweep: Sweep, recipe: Recipe, limits: Limits) -> tuple[Core, Tile] | None:
    analysis, word = sweep.analysis, sweep.precision.itemsize
    size, edge = recipe.size(analysis.n), Edge(False, 2 * word, 2 * word)
    exit = edge._replace(pattern="paired" if recipe.paired else "plain", aligned=False)
    few = sweep.batch_size * analysis.frames * size <= limits.sm_count * _FEW_ELEMENTS_PER_SM
    written = 0 if analysis.averaged or not analysis.keeps_bins else sweep.result.dtype.itemsize
    need = _Need(
        Demand(size, word, edge, edge if analysis.averaged else exit, few=few),
        analysis.averaged * (1 if len(sweep.signals) == 1 else 5),
        analysis.bins if analysis.bands else 0,
        bool(analysis.detrend or analysis.summary),
        (round(2 * word * min(1, analysis.hop / analysis.n)), written),
    )
    candidates = _ranked(need, limits)
    key = f"{need} on sm_{limits.architecture}"
    return tuning.choose("spectra", key, candidates, limits.name) if candidates else None


def _parts(turns: int, signals: int, tile: Tile, limits: Limits) -> int:
    """Lines for each signal's average, such that they fill whole waves of blocks."""
    resident = limits.sm_count * tile.blocks_per_sm * tile.lines
    waves = -(-signals * turns // (resident * _MOST_TURNS))
    parts = max(waves * resident // signals, -(-turns // _MOST_TURNS))
    return -(-turns // -(-turns // parts))


def _source(sweep: Sweep, position: int, signal: Signal, in_pairs: bool) -> Source:
    analysis, size = sweep.analysis, signal.dtype.itemsize
    contiguous = signal.stride == size
    steps = [dimension.strides[position] for dimension in sweep.batch]
    steps += [analysis.start * signal.stride, analysis.hop * signal.stride]
    steps.append(2 * size if in_pairs and contiguous else math.gcd(size, signal.stride))
    access = Access(signal.dtype, contiguous, alignment_of(signal.alignment, *steps))
    return Source(access, sweep.boundary_of(signal))


def _launch(sweep: Sweep, recipe: Recipe, core: Core, tile: Tile, per_signal: int) -> Launch:
    analysis, precision, result = sweep.analysis, sweep.precision, sweep.result
    bands, summary, twins = (
        analysis.bands,
        analysis.summary,
        analysis.averaged and analysis.onesided,
    )
    lines, element = per_signal * sweep.batch_size, result.dtype.itemsize
    kernel = FramesKernel(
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
        bands is not None,
        bool(bands and bands.log),
        summary.feature if summary else None,
        wide=lines > _NARROW_LINES,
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
        cores.core_tables(core, precision, filtering=False),
        tuple(
            cores.rounded(precision, Table(Roots.values, (r,))) for r in recipe.roots(analysis.n)
        ),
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


def plan(task: Task[Spectra]) -> Plan:
    assert isinstance(task.device, Device)
    sweep, limits, rows = Sweep.of(task), task.device.limits, task.problem.rows
    analysis = sweep.analysis
    recipe = ComplexTransform(False) if analysis.averaged else analysis.recipe
    apart = analysis.frames <= _FEW_FRAMES if analysis.averaged else len(sweep.signals) > 1
    choice = None if apart or sweep.reaches_far else _choose(sweep, recipe, limits)
    if choice is None:
        return stepwise.plan(task)
    core, tile = choice
    together = 2 if analysis.onesided else 1
    if analysis.averaged and not rows:
        parts = _parts(-(-analysis.frames // together), sweep.batch_size, tile, limits)
        return stepwise.plan(task, together * parts)
    launch = _launch(sweep, recipe, core, tile, rows // together or analysis.frames)
    return gpu_plan(task.device, f"frames by {core}", [launch])
