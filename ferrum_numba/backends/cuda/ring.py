"""A ring of stages in shared memory, which bulk copies fill and warps empty (sm_90)."""

from __future__ import annotations

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.jit.control import Condition, both, where
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant


class Ring:
    """One role's place in the ring. Each stage has a full and an empty barrier."""

    def __init__(
        self, memory: Value, barriers: Value, stages: int, stage_bytes: int, cluster: int = 1
    ) -> None:
        self.memory, self.barriers, self.cluster = memory, barriers, cluster
        self.stages, self.stage_bytes = stages, stage_bytes
        self.stage, self.parity = (Variable(constant(0, np.int32)) for _ in range(2))

    def full(self, stage: Value) -> Value:
        return self.barriers + stage * 8

    def empty(self, stage: Value) -> Value:
        return self.full(stage + MOST_STAGES)

    def prepare(self, warps: int) -> None:
        """Every thread calls this. So many `warps` of each block release each stage."""
        thread = ptx.thread_index()
        own = thread < self.stages
        ptx_async.init_mbarrier(self.full(thread), 1, own)
        ptx_async.init_mbarrier(self.empty(thread), warps * self.cluster, own)
        ptx_async.publish_mbarriers()
        if self.cluster == 1:
            return ptx.barrier()
        ptx.warp_barrier()
        ptx.cluster_arrive(release=False)
        ptx.cluster_wait()

    def take(self, to_fill: bool) -> tuple[Value, Value]:
        """Wait for the next stage, and give its number and address."""
        stage, parity = self.stage.get(), self.parity.get()
        barrier = self.empty(stage) if to_fill else self.full(stage)
        ptx_async.wait_for_phase(barrier, parity ^ int(to_fill))
        wraps = stage == self.stages - 1
        self.stage.set(where(wraps, 0, stage + 1))
        self.parity.set(parity ^ wraps.astype(np.int32))
        return stage, self.memory + stage * self.stage_bytes

    def outlast_cluster(self) -> None:
        """Stay until the other blocks have released this one's stages for the last time."""
        for _ in range(self.stages if self.cluster > 1 else 0):
            self.take(to_fill=True)

    def release(self, stage: Value, valid: Condition = True) -> None:
        """A warp tells each block that copies into this stage."""
        lane = ptx.thread_index() & 31
        if self.cluster == 1:
            return ptx_async.arrive(self.empty(stage), both(valid, lane == 0))
        barrier = ptx.address_in_block(self.empty(stage), lane & self.cluster - 1)
        ptx_async.arrive_in_cluster(barrier, both(valid, lane < self.cluster))
