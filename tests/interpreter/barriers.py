"""Block and cluster barriers. Threads that have exited count as having arrived."""

from collections import defaultdict

import numpy as np

from tests.interpreter.faults import Deadlock
from tests.interpreter.ordering import WARP


class _Barrier:
    """One barrier of every block, or of every cluster: of each group of `warps` warps."""

    def __init__(self, batch, warps):
        self.batch, self.warps = batch, warps
        self.arrived = np.zeros(batch.size, bool)
        self.needed = np.zeros(batch.size // WARP // warps, int)  # warps; 0 stands for all
        self.offered = np.zeros_like(batch.ordering.known)
        self.completed = np.zeros_like(batch.ordering.known)
        self.votes = np.zeros(batch.size, bool)
        self.ayes, self.voters = np.zeros((2, batch.size), int)

    def arrive(self, lanes, release=True, threads=0):
        warps = np.flatnonzero(lanes.reshape(-1, WARP).any(1))
        self.arrived |= lanes
        ordering = self.batch.ordering
        self.offered[warps] = ordering.release(warps) if release else ordering.published[warps]
        if np.any(threads):
            self.needed[np.flatnonzero(lanes) // (WARP * self.warps)] = threads // WARP

    def settle(self):
        """Let go the threads of every group that is complete."""
        shape = (-1, self.warps, WARP)
        arrived = self.arrived.reshape(shape)
        whole = (arrived | ~self.batch.alive.reshape(shape)).all(2)
        present = whole & arrived.any(2)
        needed = self.needed[:, None]
        counted = (present.sum(1, keepdims=True) >= needed) & (present.cumsum(1) <= needed)
        done = present & np.where(needed > 0, counted, whole.all(1, keepdims=True))
        if not done.any():
            return
        offered = self.offered.reshape(*done.shape, -1) * done[..., None]
        self.completed[done.ravel()] = offered.max(1).repeat(self.warps, 0)[done.ravel()]
        leaving = self.arrived & done.ravel().repeat(WARP)
        for tally, lanes in ((self.ayes, leaving & self.votes), (self.voters, leaving)):
            counts = lanes.reshape(len(done), -1).sum(1)
            tally[leaving] = counts.repeat(self.warps * WARP)[leaving]
        self.arrived &= ~leaving
        self.settle()

    def clear(self):
        """The lanes that are not waiting for this barrier."""
        if self.arrived.any():
            self.settle()
        return ~self.arrived

    def leave(self, lanes):
        warps = np.flatnonzero(lanes.reshape(-1, WARP).any(1))
        self.batch.ordering.acquire(warps, self.completed[warps])


class Barriers:
    def __init__(self, batch):
        self.batch = batch
        self.named = defaultdict(lambda: _Barrier(batch, batch.grid.warps))
        self.cluster = _Barrier(batch, batch.ordering.peers)
        self.in_cluster_barrier = np.zeros(batch.size, bool)
        self.seen_cluster_start = np.zeros(batch.size, bool)

    def each(self, numbers, lanes):
        """The block barriers that `lanes` name, each with its lanes."""
        numbers = self.batch.spread(numbers)
        for number in np.unique(numbers[lanes]):
            yield self.named[number], lanes & (numbers == number)

    def arrive_at_cluster(self, lanes, release):
        if (twice := lanes & self.in_cluster_barrier).any():
            raise Deadlock(f"{self.batch.name(twice.argmax())} arrives twice without a wait")
        self.in_cluster_barrier |= lanes
        self.cluster.arrive(lanes, release)

    def past_cluster(self):
        return self.cluster.clear() & self.in_cluster_barrier

    def leave_cluster(self, lanes):
        self.in_cluster_barrier &= ~lanes
        self.seen_cluster_start |= lanes
        self.cluster.leave(lanes)
