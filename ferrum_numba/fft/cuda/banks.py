"""Choosing a padding for shared memory by trying each on the real access pattern."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.fft.cuda.slots import Slot, Team
from ferrum_numba.jit.indices import Index

_BANK_ROW_BYTES = 128
_SAMPLED_THREADS = 256
_SAMPLED_SLOTS = 3
_WAVEFRONTS_FOR_A_DIVISION = 0.6


class Padding(NamedTuple):
    """Lines are `pitch` elements apart, with `gap` spare elements after every `run`."""

    pitch: int
    run: int = 1
    gap: int = 0

    def position(self, index: Any) -> Any:
        return index + index // self.run * self.gap if self.gap else index


def _divisions(slots: Sequence[Slot], run: int) -> int:
    return len({(slot.index // run).varying for slot in slots})


def choose_padding(
    team: Team, sides: Sequence[Sequence[Slot]], length: int, run: int, capacity: int, itemsize: int
) -> Padding:
    """The padding within `capacity` that is quickest for `sides`, whose writers repeat every `run`.

    A run that is also a whole number of bank rows spares the readers, but may cost divisions.
    """
    banks = _BANK_ROW_BYTES // itemsize  # also the number of threads served at once
    runs = [r for r in dict.fromkeys((run, math.lcm(run, banks))) if r < length]
    shapes = [(length, 0), *((r, gap) for r in runs for gap in range(1, banks))]
    options = [
        Padding(pitch, *shape)
        for shape in shapes
        for used in [Padding(0, *shape).position(length - 1) + 1]
        for pitch in range(used, min(used + (banks if team.lines > 1 else 1), capacity + 1))
    ]
    pitches, option_runs, gaps = np.array(options).T[:, :, None]
    threads = np.arange(min(team.symbol.count, _SAMPLED_THREADS))
    groups = -(-len(threads) // banks)
    first_counter = (np.arange(len(options))[:, None] * groups + threads // banks) * banks
    cost = np.zeros(len(options))
    for side in sides:
        known = [slot for slot in side if isinstance(slot.index, Index)]
        sample = known[:: len(known) // _SAMPLED_SLOTS + 1]
        for slot in sample:
            line, index, *guards = (
                np.broadcast_to(value.evaluate({team.symbol: threads}), threads.shape)
                for value in (slot.line, slot.index, *slot.guards)
            )
            active = np.all([guard < 0 for guard in guards], axis=0) & (threads >= 0)
            bank = (line * pitches + index + index // option_runs * gaps) % banks
            hits = np.bincount(
                (first_counter + bank)[:, active].ravel(), minlength=len(options) * groups * banks
            )
            wavefronts = hits.reshape(len(options), groups, banks).max(2).mean(1)
            cost += wavefronts * len(known) / len(sample)
        for r in runs:
            cost += (option_runs[:, 0] == r) * _divisions(known, r) * _WAVEFRONTS_FOR_A_DIVISION
    return options[int(cost.argmin())]
