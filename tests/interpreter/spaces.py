"""The state spaces.

`locate` checks an access by some lanes and yields (bytes, offsets into them, which of the lanes).
"""

import numpy as np

from tests.interpreter.faults import OutOfBounds, Race
from tests.interpreter.heap import POISON
from tests.interpreter.ordering import WARP, History

SHARED_WINDOW, LOCAL_WINDOW, WINDOW_BYTES = 0x7100 << 48, 0x7200 << 48, 1 << 32
RANK_SHIFT = 24  # `mapa` puts rank + 1 here; 0 is the thread's own block
_ALL = slice(None)
_MAX_WATCHED_BYTES = 64 << 20  # a history is several times the size of what it watches


def _round_up(nbytes):
    return nbytes + -nbytes % 16


class GlobalMemory:
    """One launch's view. Races are looked for unless `cell_bytes` is None."""

    def __init__(self, address_map, device, cell_bytes):
        self.address_map, self.device, self.cell_bytes = address_map, device, cell_bytes
        self.histories = {}

    def _by_allocation(self, addresses, nbytes):
        chosen = _ALL
        while True:
            remaining = addresses[chosen]
            allocation = self.address_map.find(int(remaining.min()), nbytes)
            last = allocation.start + allocation.nbytes - nbytes
            if remaining.max() <= last:
                yield allocation, chosen
                return
            positions, inside = np.arange(len(addresses))[chosen], remaining <= last
            yield allocation, positions[inside]
            chosen = positions[~inside]

    def locate(self, batch, addresses, lanes, nbytes, action):
        for allocation, chosen in self._by_allocation(addresses, nbytes):
            if allocation.device not in (self.device, None):
                raise OutOfBounds(f"cuda:{self.device} touches memory of cuda:{allocation.device}")
            if allocation.is_table and action != "load":
                raise OutOfBounds(f"{batch.name(lanes[chosen][0])} writes to a plan's table")
            offsets = addresses[chosen] - allocation.start
            if (
                self.cell_bytes
                and not allocation.is_table
                and allocation.nbytes <= _MAX_WATCHED_BYTES
            ):
                if allocation not in self.histories:
                    self.histories[allocation] = History(
                        "global", allocation.nbytes, self.cell_bytes
                    )
                self.histories[allocation].record(batch, offsets, lanes[chosen], nbytes, action)
            yield allocation.data, offsets, chosen


class LocalMemory:
    def __init__(self, lanes, nbytes):
        self.nbytes, self.pitch = nbytes, _round_up(nbytes)
        self.data = np.full(lanes * self.pitch, POISON, np.uint8)

    def locate(self, batch, addresses, lanes, nbytes, action):
        if addresses.min() < 0 or addresses.max() + nbytes > self.nbytes:
            raise OutOfBounds(f"an access is outside the {self.nbytes} bytes of local memory")
        yield self.data, lanes * self.pitch + addresses, _ALL


class SharedMemory:
    def __init__(self, batch, program):
        extents = [*program.static_shared, (program.dynamic_shared, batch.grid.shared_bytes)]
        self.starts = np.array([start for start, _ in extents])
        self.ends = np.array([start + size for start, size in extents])
        self.pitch = _round_up(int(self.ends[-1]))
        self.data = np.full(batch.blocks * self.pitch, POISON, np.uint8)
        self.history = History("shared", len(self.data), program.shared_cell_bytes)
        self.visits = np.zeros((batch.blocks, batch.ordering.peers), np.int64)
        self.exited = np.zeros(batch.blocks, bool)

    def _check_bounds(self, batch, addresses, lanes, nbytes):
        low, high = addresses.min(), addresses.max() + nbytes
        if ((self.starts <= low) & (high <= self.ends)).any():
            return
        array = np.searchsorted(self.starts, addresses, "right") - 1
        outside = (array < 0) | (addresses + nbytes > self.ends[array])
        if outside.any():
            at = outside.argmax()
            near = max(array[at], 0)
            start, end = self.starts[near], self.ends[near]
            raise OutOfBounds(
                f"{batch.name(lanes[at])} touches byte {addresses[at] - start} "
                f"of a shared array of {end - start} bytes"
            )

    def locate(self, batch, addresses, lanes, nbytes, action, blocks=None):
        self._check_bounds(batch, addresses, lanes, nbytes)
        offsets = (batch.block[lanes] if blocks is None else blocks) * self.pitch + addresses
        self.history.record(batch, offsets, lanes, nbytes, action)
        yield self.data, offsets, _ALL

    def locate_in_cluster(self, batch, addresses, lanes, nbytes, action):
        cluster = batch.grid.cluster
        own, rank = batch.block[lanes], (addresses >> RANK_SHIFT) - 1
        if rank.min() < -1 or rank.max() >= cluster:
            raise OutOfBounds(f"an address is in no block of this cluster of {cluster}")
        blocks = np.where(rank < 0, own, own - own % cluster + rank)
        remote = blocks != own
        for wrong, when in (
            (~batch.barriers.seen_cluster_start[lanes], "before it is known to have started"),
            (self.exited[blocks], "after it has exited"),
        ):
            if (wrong := wrong & remote).any():
                raise Race(f"{batch.name(lanes[wrong.argmax()])} touches another block {when}")
        yield from self.locate(batch, addresses % (1 << RANK_SHIFT), lanes, nbytes, action, blocks)
        visitors = batch.ordering.own_column[lanes[remote] // WARP]
        self.visits[blocks[remote], visitors] = batch.ordering.time

    def note_exits(self, batch):
        self.exited = ~batch.alive.reshape(batch.blocks, -1).any(1)
        known = batch.ordering.known.reshape(batch.blocks, batch.grid.warps, -1).max(1)
        if (early := self.exited & (self.visits > known).any(1)).any():
            raise Race(
                f"block {batch.first_block + early.argmax()} may exit while another block is "
                "still touching its shared memory"
            )
