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


def _round_up(nbytes):
    return nbytes + -nbytes % 16


class GlobalMemory:
    def __init__(self, address_map, device):
        self.address_map, self.device = address_map, device

    def locate(self, addresses, lanes, nbytes, action):
        chosen = _ALL
        while True:
            remaining = addresses[chosen]
            allocation = self.address_map.find(int(remaining.min()), nbytes)
            if allocation.device not in (self.device, None):
                raise OutOfBounds(f"cuda:{self.device} touches memory of cuda:{allocation.device}")
            last = allocation.start + allocation.nbytes - nbytes
            if remaining.max() <= last:
                yield allocation.data, remaining - allocation.start, chosen
                return
            positions, inside = np.arange(len(addresses))[chosen], remaining <= last
            yield allocation.data, remaining[inside] - allocation.start, positions[inside]
            chosen = positions[~inside]


class LocalMemory:
    def __init__(self, batch, nbytes):
        self.nbytes, self.pitch = nbytes, _round_up(nbytes)
        self.data = np.full(batch.size * self.pitch, POISON, np.uint8)

    def locate(self, addresses, lanes, nbytes, action):
        if addresses.min() < 0 or addresses.max() + nbytes > self.nbytes:
            raise OutOfBounds(f"an access is outside the {self.nbytes} bytes of local memory")
        yield self.data, lanes * self.pitch + addresses, _ALL


class SharedMemory:
    def __init__(self, batch, program):
        self.batch, self.cell_bytes = batch, program.shared_cell_bytes
        extents = [*program.static_shared, (program.dynamic_shared, batch.grid.shared_bytes)]
        self.starts = np.array([start for start, _ in extents])
        self.ends = np.array([start + size for start, size in extents])
        self.pitch = _round_up(int(self.ends[-1]))
        self.data = np.full(batch.blocks * self.pitch, POISON, np.uint8)
        self.history = History(batch, len(self.data) // self.cell_bytes)
        self.visits = np.zeros((batch.blocks, batch.ordering.peers), np.int64)
        self.exited = np.zeros(batch.blocks, bool)

    def _check_bounds(self, addresses, lanes, nbytes):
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
                f"{self.batch.name(lanes[at])} touches byte {addresses[at] - start} "
                f"of a shared array of {end - start} bytes"
            )

    def locate(self, addresses, lanes, nbytes, action, blocks=None):
        self._check_bounds(addresses, lanes, nbytes)
        offsets = (self.batch.block[lanes] if blocks is None else blocks) * self.pitch + addresses
        cells = offsets // self.cell_bytes
        for part in range(nbytes // self.cell_bytes):
            if action == "load":
                self.history.read(cells + part, lanes)
            else:
                self.history.write(cells + part, lanes, atomic=action == "atomic")
        yield self.data, offsets, _ALL

    def locate_in_cluster(self, addresses, lanes, nbytes, action):
        batch, cluster = self.batch, self.batch.grid.cluster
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
        yield from self.locate(addresses % (1 << RANK_SHIFT), lanes, nbytes, action, blocks)
        visitors = batch.ordering.own_column[lanes[remote] // WARP]
        self.visits[blocks[remote], visitors] = batch.ordering.time

    def note_exits(self):
        batch = self.batch
        self.exited = ~batch.alive.reshape(batch.blocks, -1).any(1)
        known = batch.ordering.known.reshape(batch.blocks, batch.grid.warps, -1).max(1)
        if (early := self.exited & (self.visits > known).any(1)).any():
            raise Race(
                f"block {batch.first_block + early.argmax()} may exit while another block is "
                "still touching its shared memory"
            )
