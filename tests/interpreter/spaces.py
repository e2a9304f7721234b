"""Shared and local memory.

`locate` checks an access by some lanes and yields (bytes, offsets into them, which of the lanes).
"""

import numpy as np

from tests.interpreter.async_history import CHUNK, AsyncHistory
from tests.interpreter.faults import OutOfBounds, Race
from tests.interpreter.heap import POISON
from tests.interpreter.ordering import WARP, History

SHARED_WINDOW, LOCAL_WINDOW, WINDOW_BYTES = 0x7100 << 48, 0x7200 << 48, 1 << 32
ARGUMENT_WINDOW = 0x7300 << 48
RANK_SHIFT = 24  # `mapa` puts rank + 1 here; 0 is the thread's own block
_ALL = slice(None)


def _round_up(nbytes):
    return nbytes + -nbytes % 16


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
        self.history = History(len(self.data), program.shared_cell_bytes)
        self.async_history = None
        if program.is_asynchronous:
            self.async_history = AsyncHistory(batch, self.history, self.pitch)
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
        if self.async_history:
            self.async_history.check(offsets // CHUNK, lanes, action)
        self.history.record(batch, offsets, lanes, nbytes, action)
        yield self.data, offsets, _ALL

    def chunks(self, batch, addresses, lane):
        """The numbers of the chunks at some addresses of a lane's block."""
        self._check_bounds(batch, addresses, np.broadcast_to(lane, len(addresses)), CHUNK)
        return (batch.block[lane] * self.pitch + addresses) // CHUNK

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
        visitors = batch.ordering.own_column[lanes[remote] // WARP]
        self.visits[blocks[remote], visitors] = batch.ordering.tick()
        yield from self.locate(batch, addresses % (1 << RANK_SHIFT), lanes, nbytes, action, blocks)

    def note_exits(self, batch):
        self.exited = ~batch.alive.reshape(batch.blocks, -1).any(1)
        clocks = batch.ordering.known[:, : batch.ordering.peers]
        known = clocks.reshape(batch.blocks, batch.grid.warps, -1).max(1)
        if (early := self.exited & (self.visits > known).any(1)).any():
            raise Race(
                f"block {batch.first_block + early.argmax()} may exit while another block is "
                "still touching its shared memory"
            )
