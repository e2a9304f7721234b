"""Choosing a padding for shared memory by trying each on the real access pattern."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.fft.cuda.slots import Slot, Team
from ferrum_numba.jit.indices import Index

_BANK_ROW_BYTES = 128
_SAMPLED_THREADS = 256
_SAMPLED_SLOTS = 3


class Padding(NamedTuple):
    """Lines are `pitch` elements apart, with `gap` spare elements after every `run`."""

    pitch: int
    run: int = 1
    gap: int = 0

    def position(self, index: Any) -> Any:
        return index + index // self.run * self.gap if self.gap else index


def choose_padding(
    team: Team, sides: Sequence[Sequence[Slot]], length: int, run: int, capacity: int, itemsize: int
) -> Padding:
    """The padding within `capacity` that takes the fewest wavefronts to serve `sides`."""
    banks = _BANK_ROW_BYTES // itemsize  # also the number of threads served at once
    options = [
        Padding(pitch, run, gap)
        for gap in range(banks if run < length else 1)
        for used in [Padding(0, run, gap).position(length - 1) + 1]
        for pitch in range(used, min(used + (banks if team.lines > 1 else 1), capacity + 1))
    ]
    pitches, _, gaps = np.array(options).T[:, :, None]
    threads = np.arange(min(team.symbol.count, _SAMPLED_THREADS))
    groups = -(-len(threads) // banks)
    first_counter = (np.arange(len(options))[:, None] * groups + threads // banks) * banks
    wavefronts = np.zeros(len(options))
    for side in sides:
        known = [slot for slot in side if isinstance(slot.index, Index)]
        sample = known[:: len(known) // _SAMPLED_SLOTS + 1]
        for slot in sample:
            line, index, *guards = (
                np.broadcast_to(value.evaluate({team.symbol: threads}), threads.shape)
                for value in (slot.line, slot.index, *slot.guards)
            )
            active = np.all([guard < 0 for guard in guards], axis=0) & (threads >= 0)
            bank = (line * pitches + index + index // run * gaps) % banks
            hits = np.bincount(
                (first_counter + bank)[:, active].ravel(), minlength=len(options) * groups * banks
            )
            wavefronts += hits.reshape(len(options), groups, banks).max(2).sum(1) / len(sample)
    return options[int(wavefronts.argmin())]
