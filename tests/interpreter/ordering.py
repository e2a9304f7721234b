"""Which accesses barriers have put in order, and races between the others.

Each warp has a vector clock: for every warp of its cluster, the time up to which that warp's
accesses come before its own next one. Further columns are for what is not a warp, such as an
mbarrier. Nothing orders two clusters. An access is remembered as a stamp: its time, an atomic bit,
and its thread's number in the grid. 0 stands for no access.
"""

import numpy as np

from tests.interpreter.faults import Race, UnwrittenRead

WARP, WARPGROUP = 32, 128
_ATOMIC = 1 << 36
_THREAD = _ATOMIC - 1
_TIME_SHIFT = 37
_IN_FLIGHT = 1 << 62  # later than any time


def time_of(stamps):
    return stamps >> _TIME_SHIFT


class Ordering:
    def __init__(self, batch, spare_columns):
        self.peers = batch.grid.warps * batch.grid.cluster
        self.first_thread = batch.first_block * batch.grid.warps * WARP
        warps = batch.size // WARP
        self.known = np.zeros((warps, self.peers + spare_columns), np.int64)
        self.published = np.zeros_like(self.known)  # what a relaxed arrival hands on
        self._columns = {}
        self.own_column = np.arange(warps) % self.peers
        self.time = 1
        self.settled = 1  # within a cluster, stamps below this come before all that is still to run

    def column(self, *name):
        return self._columns.setdefault(name, self.peers + len(self._columns))

    def tick(self):
        self.time += 1
        return self.time

    def stamp(self, lanes, atomic):
        return lanes + (self.first_thread + (self.tick() << _TIME_SHIFT | atomic * _ATOMIC))

    def lanes_of(self, stamps):
        return (stamps & _THREAD) - self.first_thread

    def release(self, warps):
        """The clocks that these warps hand to a barrier."""
        clocks = self.known[warps]
        clocks[np.arange(len(clocks)), self.own_column[warps]] = self.time
        return clocks

    def acquire(self, warps, clocks):
        self.known[warps] = np.maximum(self.known[warps], clocks)
        earliest = int(self.known[:, : self.peers].min())
        self.settled = max(self.settled, (earliest + 1) << _TIME_SHIFT)

    def unordered(self, stamps, lanes):
        earlier, warps = self.lanes_of(stamps), lanes >> 5
        column = (earlier >> 5) - (warps - self.own_column[warps])
        same_cluster = (column >= 0) & (column < self.peers)
        seen = self.known[warps, column * same_cluster] * same_cluster
        return (time_of(stamps) > seen) & (earlier != lanes) | (stamps >= _IN_FLIGHT)


class History:
    """For each cell of memory, its last write and its lowest and highest unordered readers."""

    space = "shared"

    def __init__(self, nbytes, cell_bytes):
        self.cell_bytes = cell_bytes
        self.writes, *self.reads = np.zeros((3, -(-nbytes // cell_bytes)), np.int64)

    def _cells(self, offsets, nbytes):
        return (offsets // self.cell_bytes + part for part in range(nbytes // self.cell_bytes))

    def last_writes(self, batch, offsets, lanes, nbytes, action):
        """The cells of an access, with the stamps of the writes that it is checked to follow."""
        for cells in self._cells(offsets, nbytes):
            writes = self.writes[cells]
            if self.space == "shared" and action != "store" and not writes.all():
                reader = batch.name(lanes[writes.argmin()])
                raise UnwrittenRead(f"{reader} reads shared memory that nothing has written")
            self._check(batch, cells, lanes, action, writes, "wrote")
            yield cells, writes

    def record(self, batch, offsets, lanes, nbytes, action):
        for cells, _ in self.last_writes(batch, offsets, lanes, nbytes, action):
            stamps = batch.ordering.stamp(lanes, action == "atomic")
            if action == "load":
                self._add_readers(batch.ordering, cells, lanes, stamps)
                continue
            for reads in self.reads:
                self._check(batch, cells, lanes, action, reads[cells], "read")
            self.writes[cells] = stamps

    def begin_write(self, offsets, nbytes):
        """The write just recorded is asynchronous, and races even with its own thread."""
        for cells in self._cells(offsets, nbytes):
            self.writes[cells] |= _IN_FLIGHT

    def end_write(self, batch, offsets, lanes, nbytes):
        for cells in self._cells(offsets, nbytes):
            self.writes[cells] = batch.ordering.stamp(lanes, False)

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
        missing = "wait for the copy" if stamps[racing][0] >= _IN_FLIGHT else "barrier"
        complaint = (
            f"{batch.name(lanes[0])} {'reads' if action == 'load' else 'writes'} {self.space} "
            f"memory that {batch.name(others[0])} {earlier_verb}, with no {missing} between"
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
