"""Which accesses barriers have put in order, and races between the others.

Each warp has a vector clock: for every warp of its cluster, the time up to which that warp's
accesses come before its own next one. An access is remembered as a stamp: time, atomic bit, lane.
"""

import numpy as np

from tests.interpreter.faults import Race, UnwrittenRead

WARP = 32
_ATOMIC = 1 << 20
_LANE = _ATOMIC - 1
_TIME_SHIFT = 21


class Ordering:
    def __init__(self, batch):
        self.peers = batch.grid.warps * batch.grid.cluster
        warps = batch.size // WARP
        self.known = np.zeros((warps, self.peers), np.int64)
        self.own_column = np.arange(warps) % self.peers
        self.time = 1
        self.settled = 1  # stamps below this come before everything that is still to run

    def stamp(self, lanes, atomic):
        self.time += 1
        return lanes + (self.time << _TIME_SHIFT | atomic * _ATOMIC)

    def release(self, warps):
        """The clocks that these warps hand to a barrier."""
        clocks = self.known[warps]
        clocks[np.arange(len(clocks)), self.own_column[warps]] = self.time
        return clocks

    def acquire(self, warps, clocks):
        self.known[warps] = np.maximum(self.known[warps], clocks)
        self.settled = max(self.settled, (int(self.known.min()) + 1) << _TIME_SHIFT)

    def unordered(self, stamps, lanes):
        earlier = stamps & _LANE
        seen = self.known[lanes >> 5, self.own_column[earlier >> 5]]
        return (stamps >> _TIME_SHIFT > seen) & (earlier != lanes)


class History:
    """For each cell of memory, its last write and its lowest and highest unordered readers."""

    def __init__(self, batch, cells):
        self.ordering, self.name = batch.ordering, batch.name
        self.writes = np.zeros(cells, np.int64)
        self.lowest_reads, self.highest_reads = np.zeros((2, cells), np.int64)

    def _check(self, stamps, lanes, verb, earlier_verb, atomic=False):
        if stamps.max() < self.ordering.settled:
            return
        racing = self.ordering.unordered(stamps, lanes)
        if atomic:
            racing &= stamps & _ATOMIC == 0
        if racing.any():
            at = racing.argmax()
            raise Race(
                f"{self.name(lanes[at])} {verb} shared memory that "
                f"{self.name(stamps[at] & _LANE)} {earlier_verb}, with no barrier between"
            )

    def _check_written(self, cells, lanes, atomic):
        writes = self.writes[cells]
        if not writes.all():
            lane = lanes[writes.argmin()]
            raise UnwrittenRead(f"{self.name(lane)} reads shared memory that nothing has written")
        self._check(writes, lanes, "reads", "wrote", atomic)

    def read(self, cells, lanes):
        self._check_written(cells, lanes, atomic=False)
        stamps = self.ordering.stamp(lanes, atomic=False)
        # Lanes ascend, and of several assignments to one cell NumPy keeps the last.
        for reads, further, step in (
            (self.lowest_reads, np.less, -1),
            (self.highest_reads, np.greater, 1),
        ):
            earlier, kept = reads[cells], stamps
            if earlier.max() >= self.ordering.settled:
                stays = self.ordering.unordered(earlier, lanes) & further(earlier & _LANE, lanes)
                kept = np.where(stays, earlier, stamps)
            reads[cells[::step].copy()] = kept[::step].copy()

    def write(self, cells, lanes, atomic=False):
        if atomic:
            self._check_written(cells, lanes, atomic)
        else:
            self._check(self.writes[cells], lanes, "writes", "wrote")
        self._check(self.lowest_reads[cells], lanes, "writes", "read")
        self._check(self.highest_reads[cells], lanes, "writes", "read")
        self.writes[cells] = self.ordering.stamp(lanes, atomic)
