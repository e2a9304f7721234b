"""An mbarrier's phases. The bulk copies that it counts land only when a thread waits for them."""

from collections import deque

import numpy as np

from tests.interpreter.faults import Race


class Mbarrier:
    def __init__(self, batch, block, address, arrivals):
        self.ordering, self.arrivals = batch.ordering, arrivals
        self.name = f"the mbarrier at {address:#x} of block {batch.first_block + block}"
        self.column = batch.ordering.column("mbarrier", block % batch.grid.cluster, address)
        self.phase, self.missing_arrivals, self.missing_bytes = 0, arrivals, 0
        self.offered, self.completed = np.zeros((2, batch.ordering.known.shape[1]), np.int64)
        self.copies = deque()
        self.awaited = False

    def __str__(self):
        return f"{self.name} lacks {self.missing_arrivals} arrivals and {self.missing_bytes} bytes"

    def _offer(self, warps):
        self.offered = np.maximum(self.offered, self.ordering.release(warps).max(0))

    def _settle(self):
        if self.missing_arrivals == self.missing_bytes == 0:
            self.offered[self.column] = self.ordering.tick()
            self.phase, self.missing_arrivals = self.phase + 1, self.arrivals
            self.completed, self.awaited = self.offered.copy(), False

    def _land_copies(self):
        """Those that the phase did not expect stay in flight."""
        while self.missing_arrivals == 0 and self.copies:
            nbytes, land = self.copies.popleft()
            land()
            self.missing_bytes -= nbytes
            self._settle()

    def arrive(self, warps, count, nbytes):
        self._land_copies()
        if count > self.missing_arrivals:
            raise Race(f"{count} arrive while {self}")
        self._offer(warps)
        self.missing_arrivals -= count
        self.missing_bytes += nbytes
        self._settle()

    def count_copy(self, warp, nbytes, land):
        self._offer(np.array([warp]))
        self.copies.append((nbytes, land))

    def has_passed(self, parity):
        if self.phase % 2 == parity:
            self.awaited = True
            self._land_copies()
        return self.phase % 2 != parity
