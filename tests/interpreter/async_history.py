"""Races with bulk copies and `wgmma`, which touch shared memory in chunks of 16 bytes.

They run beside the threads, so each mbarrier and each warpgroup has a column of its own in the
warps' clocks: only a warp that has waited, or has heard from one that did, knows them to be done.
"""

import numpy as np

from tests.interpreter.faults import Race
from tests.interpreter.ordering import WARP, WARPGROUP, time_of

CHUNK = 16
_NOT_YET = 1 << 62


def swizzled(addresses):
    """The 128-byte swizzle permutes a row's chunks by the row's place among eight."""
    return addresses ^ (addresses >> 3 & 0x70)


class AsyncHistory:
    def __init__(self, batch, history, pitch):
        self.batch, self.history, self.block_chunks = batch, history, pitch // CHUNK
        chunks, groups = batch.blocks * self.block_chunks, -(-batch.grid.threads // WARPGROUP)
        self.barrier, self.landed_at, self.readers = np.zeros((3, chunks), np.int64)
        self.multiplied_at = np.zeros((chunks, groups), np.int64)
        self.fenced_at = np.zeros(batch.size, np.int64)
        self.group_columns = np.array(
            [
                [batch.ordering.column("warpgroup", rank, group) for group in range(groups)]
                for rank in range(batch.grid.cluster)
            ]
        )

    def _refuse(self, wrong, lanes, complaint):
        if wrong.any():
            raise Race(f"{self.batch.name(lanes[wrong.argmax()])} {complaint}")

    def _columns(self, chunks):
        return self.group_columns[chunks // self.block_chunks % len(self.group_columns)]

    def check(self, chunks, lanes, action):
        known, warps = self.batch.ordering.known, lanes // WARP
        self._refuse(
            self.landed_at[chunks] > known[warps, self.barrier[chunks]],
            lanes,
            "touches shared memory without waiting for the bulk copy that fills it",
        )
        if action == "load":
            return
        unheard = self.multiplied_at[chunks] > known[warps[:, None], self._columns(chunks)]
        self._refuse(
            (self.readers[chunks] > 0) | unheard.any(1),
            lanes,
            "writes shared memory that a wgmma or a bulk copy may still be reading",
        )
        self.landed_at[chunks] = 0

    def begin_write(self, chunks):
        self.landed_at[chunks] = _NOT_YET

    def end_write(self, chunks, column):
        self.barrier[chunks], self.landed_at[chunks] = column, self.batch.ordering.tick()

    def begin_read(self, chunks, lanes):
        self.check(chunks, lanes, "load")
        self.readers[chunks] += 1
        stored = self.landed_at[chunks] == 0
        if not stored.any():
            return
        offsets, lanes = chunks[stored] * CHUNK, lanes[stored]
        for _, stamps in self.history.last_writes(self.batch, offsets, lanes, CHUNK, "load"):
            writers = self.batch.ordering.lanes_of(stamps)
            self._refuse(
                time_of(stamps) >= np.maximum(self.fenced_at[writers], self.fenced_at[lanes]),
                writers,
                "wrote shared memory that a wgmma or a bulk copy reads, with no fence.proxy.async",
            )

    def end_copy_out(self, chunks, lanes):
        self.readers[chunks] -= 1
        self.history.record(self.batch, chunks * CHUNK, lanes, CHUNK, "load")

    def end_multiply(self, chunks, first_lane):
        """Any thread that has waited for a `wgmma` may speak for its whole warpgroup."""
        ordering, group = self.batch.ordering, self.batch.thread[first_lane] // WARPGROUP
        warps = slice(first_lane // WARP, (first_lane + WARPGROUP) // WARP)
        self.readers[chunks] -= 1
        self.multiplied_at[chunks, group] = ordering.tick()
        ordering.known[warps, self._columns(chunks[0])[group]] = ordering.time

    def fence(self, lanes):
        self.fenced_at[lanes] = self.batch.ordering.tick()
