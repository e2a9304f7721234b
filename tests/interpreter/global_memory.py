"""Global memory as one launch sees it.

Idle threads commonly load from a clamped address and drop the value, so a read that races with a
write is a fault only if it matters: the launch runs again with those reads poisoned, to see.
"""

import numpy as np

from tests.interpreter.faults import OutOfBounds, Race
from tests.interpreter.heap import POISON
from tests.interpreter.operands import unsigned
from tests.interpreter.ordering import WARP, History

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

    def _admit(self, batch, allocation, lanes, action):
        if allocation.device not in (self.device, None):
            raise OutOfBounds(f"cuda:{self.device} touches memory of cuda:{allocation.device}")
        if allocation.is_table and action != "load":
            raise OutOfBounds(f"{batch.name(lanes[0])} writes to a read-only table")
        if batch.grid.follows and not allocation.is_table:
            waited = batch.ordering.known[lanes // WARP, batch.earlier_launches]
            if not waited.all():
                early = batch.name(lanes[waited.argmin()])
                raise Race(f"{early} touches global memory before any griddepcontrol.wait")

    def _unwatched(self, batch, addresses, lanes, nbytes, action):
        for allocation, offsets, chosen in self._by_allocation(addresses, nbytes):
            self._admit(batch, allocation, lanes, action)
            self._keep_original(allocation, action)
            yield allocation.data.view(unsigned(nbytes)), offsets // nbytes, chosen

    def gather(self, batch, addresses, lanes, nbytes):
        """A read on behalf of `lanes`, which is not watched for races."""
        loaded = np.empty(len(addresses), unsigned(nbytes))
        for cells, indices, chosen in self._unwatched(batch, addresses, lanes, nbytes, "load"):
            loaded[chosen] = cells[indices]
        return loaded

    def scatterer(self, batch, addresses, lanes, nbytes):
        """A function that makes a write which is checked now, but is not watched for races."""
        places = list(self._unwatched(batch, addresses, lanes, nbytes, "store"))

        def scatter(values):
            for cells, indices, chosen in places:
                cells[indices] = values[chosen]

        return scatter

    def locate(self, batch, addresses, lanes, nbytes, action):
        for allocation, offsets, chosen in self._by_allocation(addresses, nbytes):
            self._admit(batch, allocation, lanes[chosen], action)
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
        self._keep_original(allocation, action)
        self._histories[allocation].record(batch, offsets, lanes, nbytes, action)

    def _keep_original(self, allocation, action):
        if self.cell_bytes and action != "load" and allocation not in self._originals:
            self._originals[allocation] = allocation.data.copy()
