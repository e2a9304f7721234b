"""Which accesses barriers have put in order, and races between the others.

Each warp has a vector clock: for every warp of its cluster, the time up to which that warp's
accesses come before its own next one. Nothing orders two clusters. An access is remembered as a
stamp: its time, an atomic bit, and its thread's number in the grid. 0 stands for no access.
"""

import numpy as np

from tests.interpreter.faults import Race, UnwrittenRead

WARP = 32
_ATOMIC = 1 << 36
_THREAD = _ATOMIC - 1
_TIME_SHIFT = 37


class Ordering:
    def __init__(self, batch):
        self.peers = batch.grid.warps * batch.grid.cluster
        self.first_thread = batch.first_block * batch.grid.warps * WARP
        warps = batch.size // WARP
        self.known = np.zeros((warps, self.peers), np.int64)
        self.own_column = np.arange(warps) % self.peers
        self.time = 1
        self.settled = 1  # within a cluster, stamps below this come before all that is still to run

    def stamp(self, lanes, atomic):
        self.time += 1
        return lanes + (self.first_thread + (self.time << _TIME_SHIFT | atomic * _ATOMIC))

    def lanes_of(self, stamps):
        return (stamps & _THREAD) - self.first_thread

    def release(self, warps):
        """The clocks that these warps hand to a barrier."""
        clocks = self.known[warps]
        clocks[np.arange(len(clocks)), self.own_column[warps]] = self.time
        return clocks

    def acquire(self, warps, clocks):
        self.known[warps] = np.maximum(self.known[warps], clocks)
        self.settled = max(self.settled, (int(self.known.min()) + 1) << _TIME_SHIFT)

    def unordered(self, stamps, lanes):
        earlier, warps = self.lanes_of(stamps), lanes >> 5
        column = (earlier >> 5) - (warps - self.own_column[warps])
        same_cluster = (column >= 0) & (column < self.peers)
        seen = self.known[warps, column * same_cluster] * same_cluster
        return (stamps >> _TIME_SHIFT > seen) & (earlier != lanes)


class History:
    """For each cell of memory, its last write and its lowest and highest unordered readers."""

    space = "shared"

    def __init__(self, nbytes, cell_bytes):
        self.cell_bytes = cell_bytes
        self.writes, *self.reads = np.zeros((3, -(-nbytes // cell_bytes)), np.int64)

    def record(self, batch, offsets, lanes, nbytes, action):
        for part in range(nbytes // self.cell_bytes):
            cells = offsets // self.cell_bytes + part
            writes = self.writes[cells]
            if self.space == "shared" and action != "store" and not writes.all():
                reader = batch.name(lanes[writes.argmin()])
                raise UnwrittenRead(f"{reader} reads shared memory that nothing has written")
            self._check(batch, cells, lanes, action, writes, "wrote")
            stamps = batch.ordering.stamp(lanes, action == "atomic")
            if action == "load":
                self._add_readers(batch.ordering, cells, lanes, stamps)
                continue
            for reads in self.reads:
                self._check(batch, cells, lanes, action, reads[cells], "read")
            self.writes[cells] = stamps

    def may_race(self, ordering, stamps):
        return stamps.max() >= ordering.settled

    def read_races(self, batch, cells, readers, complaint):
        raise Race(complaint)

    def _check(self, batch, cells, lanes, action, stamps, earlier_verb):
        if not self.may_race(batch.ordering, stamps):
            return
        racing = batch.ordering.unordered(stamps, lanes)
        if action == "atomic":
            racing &= stamps & _ATOMIC == 0
        if not racing.any():
            return
        lanes, others = lanes[racing], batch.ordering.lanes_of(stamps[racing])
        complaint = (
            f"{batch.name(lanes[0])} {'reads' if action == 'load' else 'writes'} {self.space} "
            f"memory that {batch.name(others[0])} {earlier_verb}, with no barrier between"
        )
        if action != "load" and earlier_verb == "wrote":
            raise Race(complaint)
        self.read_races(batch, cells[racing], lanes if action == "load" else others, complaint)

    def _add_readers(self, ordering, cells, lanes, stamps):
        # Lanes ascend, and of several assignments to one cell NumPy keeps the last.
        for reads, further, step in zip(self.reads, (np.less, np.greater), (-1, 1), strict=True):
            earlier, kept = reads[cells], stamps
            if self.may_race(ordering, earlier):
                outer = further(ordering.lanes_of(earlier), lanes)
                kept = np.where(outer & ordering.unordered(earlier, lanes), earlier, stamps)
            reads[cells[::step].copy()] = kept[::step].copy()
