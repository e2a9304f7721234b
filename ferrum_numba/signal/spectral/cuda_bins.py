"""A spectrum's way from the registers of the FFT's last butterflies to its bins in memory."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from ferrum_numba.backends.cuda import collectives
from ferrum_numba.backends.cuda.limits import CACHE_LINE, SECTOR, WARP
from ferrum_numba.fft.cuda.memories import GlobalLine, registers
from ferrum_numba.fft.cuda.slots import Held, Slot, Team
from ferrum_numba.fft.cuda.workspace import Workspace
from ferrum_numba.jit.complex import Complex
from ferrum_numba.jit.control import Condition, where
from ferrum_numba.jit.indices import Index

_LEAST_BIN = 8  # bytes, below which the selects cost more than aligning saves


def mirrors_of(held: Held, space: Workspace, size: int) -> dict[Slot, tuple[Complex, Complex]]:
    """Elements k and -k, for k up to and including size // 2."""
    team, width = space.team, space.team.width
    slots = team.deal(size, across=False)
    if size % (2 * width) or not all(slot in held for slot in slots):
        slots = team.deal(size // 2 + 1, across=False)
        mirrors = [slot.at((size - slot.index) % size) for slot in slots]
        held = space.regroup(held, slots + mirrors, size)
        return {slot: (held[slot], held[m]) for slot, m in zip(slots, mirrors, strict=True)}
    lower, upper = slots[: len(slots) // 2], slots[len(slots) // 2 :]
    place = lower[0].index  # each thread has its lower elements already
    if WARP % width == 0 == team.symbol.count % WARP:
        sent = [  # the first thread is its own partner, one round later
            where(place < 1, held[slots[-i]], held[slots[-i - 1]]) for i in range(len(lower))
        ]
        partner = (width - place).staged() & width - 1
        found = [
            collectives.shuffle("idx", Complex(*registers(z, space.precision)), partner, width)
            for z in sent
        ]
    else:
        mirrors = [slot.at(size - slot.index) for slot in lower]
        mirrors[0] = mirrors[0].only_if_below(-place, 0)
        found = [*space.regroup({slot: held[slot] for slot in upper}, mirrors, size).values()]
        found[0] = where(place < 1, held[lower[0]], found[0])
    middle = upper[0].at(Index(offset=size // 2)).only_if_below(place, 1)
    pairs = {slot: (held[slot], mirror) for slot, mirror in zip(lower, found, strict=True)}
    return pairs | {middle: (held[upper[0]],) * 2}


def _store_run(
    row: GlobalLine, values: list[Complex], first: int, place: Index, width: int, unit: int
) -> None:
    """Each round has `width` consecutive bins, and the rounds follow each other from `first` on.

    The threads whose bins lie past a multiple of `unit` bins in memory store them a round late.
    """
    size = row.access.dtype.itemsize
    past = (row.start.astype(np.uint32) // size + first).view(np.int32) & unit - 1
    late = place.staged() + past >= width
    start = row.start + (place.staged() - where(late, width, 0)).astype(np.int64) * size
    shifted = GlobalLine(row.access, row.precision, start, row.step, row.exists)
    shifted.store(first, values[0], ~late)
    for i in range(1, len(values)):
        shifted.store(first + i * width, where(late, values[i - 1], values[i]), True)
    shifted.store(first + len(values) * width, values[-1], late)


def store_in_runs(
    row: GlobalLine, bins: list[tuple[Index, Complex, Condition]], team: Team
) -> None:
    """Rows of n // 2 + 1 bins start anywhere, and a store costs more for each cache line."""
    access, width, place = row.access, team.width, team.thread % team.width
    size = access.dtype.itemsize
    unit = math.gcd(width, CACHE_LINE // size)
    aligns = access.contiguous and access.alignment >= size >= _LEAST_BIN and unit * size >= SECTOR
    runs: dict[Index, dict[int, Complex]] = defaultdict(dict)
    for k, z, valid in bins:
        own = next((p for p in (place, width - 1 - place) if p.varying == k.varying), None)
        if aligns and valid is True and own is not None:
            runs[own][k.low] = Complex(*registers(z, row.precision))
        elif valid is not False:
            row.store(k, z, valid)
    for own, run in runs.items():
        firsts = range(min(run), max(run) + 1, width)
        if sorted(run) == [*firsts]:
            _store_run(row, [run[first] for first in firsts], firsts[0], own, width, unit)
        else:
            for first, z in run.items():
                row.store(own + first, z, True)
