"""Choosing the radices and the tile of a GPU kernel for frames."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ferrum_numba.backends.cuda.limits import CACHE_LINE, WARP, Limits, resident_blocks
from ferrum_numba.core import tuning
from ferrum_numba.fft.cuda.cost import block_time
from ferrum_numba.fft.cuda.options import Demand, Edge, Option, options
from ferrum_numba.fft.cuda.specs import Tile
from ferrum_numba.fft.recipes import Recipe
from ferrum_numba.signal.spectral.analysis import Sweep
from ferrum_numba.signal.spectral.cuda_core import is_fused, twiddles_held
from ferrum_numba.signal.spectral.cuda_specs import Choice, band_pitch, shuffled_lanes

_FEW_ELEMENTS_PER_SM = 2048
_MOST_TURNS = 256  # terms that a thread adds one after another
_MOST_REGISTERS = 255
_SPARE_REGISTERS = 16  # for the window, the trend and the place in the signal
_REGISTERS_BESIDE_VALUES = 40
_MOST_PARTIAL_SUMS = 32  # of a frame's trend or summary, which each of its threads adds up
_BANDED_ELEMENTS = 4096  # in a block that sums bands
_CANDIDATES = 6
# Factors on the FFT's model of the time, from about 150 of these kernels on an H200.
_LOADING_AHEAD, _IDLE_THREADS, _NO_SHUFFLES, _OTHER_SHARE, _STAGE = 0.88, 1.3, 1.15, 1.15, 1.15
_SLIGHTLY, _TINY_BLOCK = 1.02, 1.5
_LEAST_ELEMENTS = 512  # in a block, or blocks end sooner than they can be started
_BEST_SHARE, _BEST_THREADS = 16, 128  # elements for a thread, and threads for a block


class Need(NamedTuple):
    """`kept` is the reals that a thread keeps for each element, and `bins` those to be banded.

    `moved` has the bytes that memory gives and takes for each: overlaps come from the cache.
    An average may load so many reals for each `ahead` of their turn.
    """

    demand: Demand
    moved: tuple[int, int]
    kept: int = 0
    bins: int = 0
    totals: bool = False
    ahead: float = 0


def _share(option: Option) -> int:
    return -(-math.prod(option.core.radices) // option.tile.width)


def _registers(option: Option, need: Need, loads_ahead: bool) -> int:
    held, (_, word, entry, exit, *_) = _share(option), need.demand
    if loads_ahead:
        tables = held + 2 * twiddles_held(option.core, option.tile.width)
        reals = round((2 + need.kept + need.ahead) * held) + tables
        return reals * word // 4 + _REGISTERS_BESIDE_VALUES
    registers = option.work.registers + (_SPARE_REGISTERS + need.kept * held) * word // 4
    if is_fused(option.core) and word == 4 and not need.kept:  # it keeps no products of twiddles
        return min(
            registers, 3 * held + _SPARE_REGISTERS * (1 if entry.across or exit.across else 2)
        )
    return registers


def _refitted(option: Option, need: Need, loads_ahead: bool, limits: Limits) -> Option | None:
    """The FFT's option, with the registers and the shared memory that the other steps add."""
    tile, word, registers = option.tile, option.demand.word, _registers(option, need, loads_ahead)
    sums = tile.width // shuffled_lanes(tile) if need.totals else 0
    capacity = max(tile.capacity, 2 * sums, need.bins and (band_pitch(need.bins, tile) + 1) // 2)
    nbytes = tile.lines * capacity * 2 * word
    blocks = resident_blocks(tile.threads, registers, nbytes, limits)
    too_large = registers > _MOST_REGISTERS or nbytes > limits.shared_per_block or not blocks
    methods = ("stockham",) if loads_ahead else ("stockham", "bluestein")
    if too_large or sums > _MOST_PARTIAL_SUMS or option.core.method not in methods:
        return None
    demand, (read, written) = option.demand, need.moved
    demand = demand._replace(
        entry=demand.entry._replace(item=read), exit=demand.exit._replace(item=written)
    )
    window = tile.lines * option.core.size * 2 * word / CACHE_LINE
    work = option.work._replace(wavefronts=option.work.wavefronts + window)
    tile = Tile(tile.lines, tile.width, capacity, blocks)
    return option._replace(demand=demand, tile=tile, work=work)


def _line_counts(need: Need) -> Iterator[tuple[int, ...]]:
    """Threads sum the same band of neighbouring frames, so a block needs several."""
    if not need.bins:
        yield from ((0,), (1,))
        return
    lines = min(WARP, 1 << max(1, _BANDED_ELEMENTS // need.demand.size).bit_length())
    while lines:
        yield max(1, lines // 2), lines
        lines //= 4


def _time(option: Option, need: Need) -> float:
    demand, (core, tile), time = need.demand, option[1:3], block_time((option,))
    if demand.few:
        return time
    if need.kept or demand.exit.across:
        time *= _STAGE ** len(core.radices)
    if is_fused(core) and not need.bins and tile.width * max(core.radices) > core.size:
        time *= _IDLE_THREADS
    if demand.exit.across:
        time *= _OTHER_SHARE if _share(option) > _BEST_SHARE else 1
    elif demand.exit.pattern == "paired" and not need.bins and is_fused(core):
        time *= _NO_SHUFFLES if WARP % tile.width else 1
        time *= _OTHER_SHARE if _share(option) < _BEST_SHARE and tile.width >= WARP else 1
        time *= _SLIGHTLY if tile.threads < _BEST_THREADS and tile.width == WARP else 1
        time *= _SLIGHTLY if _share(option) > core.radices[0] else 1
        time *= _TINY_BLOCK if tile.lines * core.size < _LEAST_ELEMENTS else 1
    return time / tile.lines


def _rated(option: Option, need: Need, limits: Limits) -> Iterator[tuple[bool, float, Choice]]:
    if (plain := _refitted(option, need, False, limits)) is None:
        return
    scattered, time = (
        (plain.entry_order, plain.exit_order) != ("direct", "direct"),
        _time(plain, need),
    )
    yield scattered, time, Choice(plain.core, plain.tile, False)
    if need.ahead and (ahead := _refitted(option, need, True, limits)):
        yield scattered, time * _LOADING_AHEAD, Choice(ahead.core, ahead.tile, True)


@functools.lru_cache(maxsize=256)
def _ranked(need: Need, limits: Limits) -> list[Choice]:
    for counts in _line_counts(need):
        found = (each for n in counts for each in options(need.demand._replace(lines=n), limits))
        rated = [each for option in found for each in _rated(option, need, limits)]
        if rated:
            rated.sort(key=lambda each: each[:2])
            return list(dict.fromkeys(choice for *_, choice in rated))[:_CANDIDATES]
    return []


def is_few(sweep: Sweep, size: int, limits: Limits) -> bool:
    """Whether so many elements for each frame leave the GPU partly idle."""
    elements = sweep.batch_size * sweep.analysis.frames * size
    return elements <= limits.sm_count * _FEW_ELEMENTS_PER_SM


def need_of(sweep: Sweep, recipe: Recipe, limits: Limits) -> Need:
    """That of one kernel that does everything."""
    analysis, word = sweep.analysis, sweep.precision.itemsize
    size, edge = recipe.size(analysis.n), Edge(False, 2 * word, 2 * word)
    exit = edge._replace(pattern="paired" if recipe.paired else "plain", aligned=False)
    few, fresh = is_few(sweep, size, limits), round(min(1, analysis.hop / analysis.n), 1)
    written = 0 if analysis.averaged or not analysis.keeps_bins else sweep.result.dtype.itemsize
    loads_ahead = analysis.averaged and len(sweep.signals) == 1 and not few
    return Need(
        Demand(size, word, edge, edge if analysis.averaged else exit, few=few),
        (round(2 * word * fresh), written),
        analysis.averaged * (1 if len(sweep.signals) == 1 else 5),
        analysis.bins if analysis.bands else 0,
        bool(analysis.detrend or analysis.summary),
        (1 + fresh if analysis.onesided else 2) if loads_ahead else 0,
    )


def fits(need: Need, limits: Limits) -> bool:
    return bool(_ranked(need, limits))


def choose(need: Need, limits: Limits) -> Choice:
    key = f"{need} on sm_{limits.architecture}"
    return tuning.choose("spectra", key, _ranked(need, limits), limits.name)


def parts_for(turns: int, signals: int, tile: Tile, limits: Limits) -> int:
    """Lines for each signal's average, such that they fill whole waves of blocks."""
    resident = limits.sm_count * tile.blocks_per_sm * tile.lines
    waves = -(-signals * turns // (resident * _MOST_TURNS))
    parts = max(waves * resident // signals, -(-turns // _MOST_TURNS))
    return -(-turns // -(-turns // parts))
