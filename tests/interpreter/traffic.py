"""A launch's memory traffic, as a tuning aid."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tests.interpreter.ordering import WARP

SECTOR_BYTES, _BANKS, _BANK_BYTES = 32, 32, 4


def _distinct_pairs(groups, items):
    """Each (group, item) once."""
    order = np.lexsort((items, groups))
    groups, items = groups[order], items[order]
    first = np.r_[True, (groups[1:] != groups[:-1]) | (items[1:] != items[:-1])]
    return groups[first], items[first]


@dataclass
class Traffic:
    """The counters are keyed by "load", "store" and "atomic". No cache is modelled."""

    kernel: str
    global_bytes: Counter = field(default_factory=Counter)
    global_sectors: Counter = field(default_factory=Counter)
    shared_wavefronts: Counter = field(default_factory=Counter)
    bank_conflicts: Counter = field(default_factory=Counter)

    def count_global(self, addresses, lanes, nbytes, action):
        warps, _ = _distinct_pairs(lanes // WARP, addresses // SECTOR_BYTES)
        self.global_bytes[action] += len(lanes) * nbytes
        self.global_sectors[action] += len(warps)

    def count_shared(self, addresses, lanes, nbytes, action):
        """A warp is served in halves for 8-byte accesses and in quarters for 16-byte ones."""
        width = max(nbytes, _BANK_BYTES)
        slots = _BANKS * _BANK_BYTES // width
        phases, words = _distinct_pairs(lanes // slots, addresses // width)
        depth = np.bincount(phases * slots + words % slots, minlength=(phases[-1] + 1) * slots)
        wavefronts = depth.reshape(-1, slots).max(1)
        self.shared_wavefronts[action] += int(wavefronts.sum())
        self.bank_conflicts[action] += int(wavefronts.sum() - np.count_nonzero(wavefronts))

    def __str__(self):
        lines = [self.kernel]
        for action, nbytes in self.global_bytes.items():
            sectors = self.global_sectors[action]
            fetched = sectors * SECTOR_BYTES
            lines.append(f"  global {action}: {nbytes} bytes asked for, {fetched} moved")
        for action, wavefronts in self.shared_wavefronts.items():
            conflicts = self.bank_conflicts[action]
            lines.append(f"  shared {action}: {wavefronts} wavefronts, {conflicts} from conflicts")
        return "\n".join(lines)
