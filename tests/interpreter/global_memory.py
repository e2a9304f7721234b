"""Global memory as one launch sees it.

Idle threads commonly load from a clamped address and drop the value, so a read that races with a
write is a fault only if it matters: the launch runs again with those reads poisoned, to see.
"""

import numpy as np

from tests.interpreter.faults import OutOfBounds, Race
from tests.interpreter.heap import POISON
from tests.interpreter.ordering import History

_MAX_WATCHED_BYTES = 64 << 20  # a history is several times the size of what it watches
_POISON = np.full(16, POISON, np.uint8)


class _GlobalHistory(History):
    space = "global"

    def __init__(self, nbytes, cell_bytes):
        super().__init__(nbytes, cell_bytes)
        self.racing_reads, self.complaint = [], None

    def keys(self, batch, cells, lanes):
        return (batch.ordering.first_thread + lanes) * len(self.writes) + cells

    def may_race(self, ordering, stamps):
        return stamps.any()

    def read_races(self, batch, cells, readers, complaint):
        self.racing_reads.append(self.keys(batch, cells, readers))
        self.complaint = self.complaint or complaint


class GlobalMemory:
    """Races are looked for unless `cell_bytes` is None."""

    def __init__(self, address_map, device, cell_bytes):
        self.address_map, self.device, self.cell_bytes = address_map, device, cell_bytes
        self._histories, self._originals = {}, {}
        self._poisoned = None

    def run(self, launch):
        launch()
        racing = {where: each for where, each in self._histories.items() if each.racing_reads}
        if not racing:
            return
        results = {allocation: allocation.data.copy() for allocation in self._originals}
        for allocation, original in self._originals.items():
            allocation.data[:] = original
        self._poisoned = {
            where: np.concatenate(each.racing_reads) for where, each in racing.items()
        }
        launch(again=True)
        if not all(np.array_equal(where.data, result) for where, result in results.items()):
            raise Race(next(iter(racing.values())).complaint)

    def _by_allocation(self, addresses, nbytes):
        positions = np.arange(len(addresses))
        while len(positions):
            allocation = self.address_map.find(int(addresses.min()), nbytes)
            offsets = addresses - allocation.start
            inside = offsets <= allocation.nbytes - nbytes
            yield allocation, offsets[inside], positions[inside]
            addresses, positions = addresses[~inside], positions[~inside]

    def locate(self, batch, addresses, lanes, nbytes, action):
        for allocation, offsets, chosen in self._by_allocation(addresses, nbytes):
            if allocation.device not in (self.device, None):
                raise OutOfBounds(f"cuda:{self.device} touches memory of cuda:{allocation.device}")
            if allocation.is_table and action != "load":
                raise OutOfBounds(f"{batch.name(lanes[chosen[0]])} writes to a read-only table")
            if self._poisoned is None:
                self._watch(batch, allocation, offsets, lanes[chosen], nbytes, action)
            yield allocation.data, offsets, chosen
            if action == "load" and allocation in (self._poisoned or ()):
                cells = offsets // self.cell_bytes + np.arange(nbytes // self.cell_bytes)[:, None]
                keys = self._histories[allocation].keys(batch, cells, lanes[chosen])
                hit = np.isin(keys, self._poisoned[allocation]).any(0)
                yield _POISON, 0 * offsets[hit], chosen[hit]

    def _watch(self, batch, allocation, offsets, lanes, nbytes, action):
        if not self.cell_bytes or allocation.is_table:
            return
        if allocation.nbytes > _MAX_WATCHED_BYTES:
            self.cell_bytes, self._histories = None, {}
            return
        if allocation not in self._histories:
            self._histories[allocation] = _GlobalHistory(allocation.nbytes, self.cell_bytes)
        if action != "load" and allocation not in self._originals:
            self._originals[allocation] = allocation.data.copy()
        self._histories[allocation].record(batch, offsets, lanes, nbytes, action)
