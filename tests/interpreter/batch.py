"""The state of some whole clusters that run together, one NumPy lane a thread."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tests.interpreter.barriers import Barriers
from tests.interpreter.faults import Race, UnknownInstruction
from tests.interpreter.groups import Groups
from tests.interpreter.operands import U8, unsigned
from tests.interpreter.ordering import WARP, Ordering
from tests.interpreter.spaces import LocalMemory, SharedMemory

_COLUMNS_PER_BLOCK = 72  # of the clocks, for a block's mbarriers and warpgroups


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    follows: bool
    grid_sides: tuple | None = None  # x, y and z, if there is more than x
    block_sides: tuple | None = None
    together: bool = False

    @property
    def warps(self):
        return -(-self.threads // WARP)


class _Registers(dict):
    def __missing__(self, register):
        """Compilers do read registers that hold nothing yet, and discard the result."""
        return np.full(register.size, 1 if register.size == 1 else 0xFF, U8).view(
            unsigned(register.size)
        )


class Batch:
    """Blocks are padded to whole warps with lanes that are never alive."""

    def __init__(self, program, grid, blocks, arguments, global_memory, traffic):
        self.grid, self.first_block, self.blocks = grid, blocks.start, len(blocks)
        self.size = self.blocks * grid.warps * WARP
        self.lanes = np.arange(self.size)
        self.block, self.thread = np.divmod(self.lanes, grid.warps * WARP)
        self.alive = self.thread < grid.threads
        self.active = None  # the lanes that run this instruction; None stands for all
        self.registers = _Registers()
        self.carry = np.zeros(1, bool)
        self.stores = 0
        self.arguments, self.traffic = arguments, traffic
        self.ordering = Ordering(
            self, 1 + program.is_asynchronous * grid.cluster * _COLUMNS_PER_BLOCK
        )
        self.earlier_launches = self.ordering.column("earlier launches")
        self.barriers = Barriers(self)
        self.global_memory = global_memory
        self.shared_memory = SharedMemory(self, program)
        self.local_memory = LocalMemory(self.size, program.local_bytes)
        self.groups = defaultdict(lambda: Groups(self.size))
        self.mbarriers, self.tickets = {}, {}
        self.wgmma_fenced = np.zeros(self.size, bool)
        self.extra_registers = np.zeros(self.size, int)

    @property
    def mask(self):
        return np.ones(self.size, bool) if self.active is None else self.active

    def spread(self, value):
        return value if len(value) == self.size else value.repeat(self.size)

    def of_active(self, value):
        value = self.spread(value)
        return value if self.active is None else value[self.active]

    def from_active(self, value):
        if self.active is None:
            return value
        spread = np.zeros((self.size, *value.shape[1:]), value.dtype)
        spread[self.active] = value
        return spread

    def name(self, lane):
        block, thread = divmod(int(lane), self.grid.warps * WARP)
        return f"thread {thread} of block {self.first_block + block}"

    def retire(self, lanes):
        self.alive = self.alive & ~lanes
        self.shared_memory.note_exits(self)

    def finish(self):
        """Only writes to global memory may outlive their block."""
        for barrier in self.mbarriers.values():
            if barrier.copies:
                raise Race(f"nothing waits for a bulk copy before its block exits: {barrier}")
        for lanes, *_ in self.groups["box reads"].pending:
            raise Race(f"{self.name(lanes[0])} exits while its bulk copy reads shared memory")
        self.groups["box writes"].wait(True, 0)

    def special_register(self, name):
        grid, block, lane = self.grid, self.first_block + self.block, self.thread % WARP
        family, _, axis = name.partition(".")
        if family in ("tid", "ntid", "ctaid", "nctaid"):
            sides, number = grid.grid_sides or (grid.blocks, 1, 1), block
            if family.endswith("tid"):
                sides, number = grid.block_sides or (grid.threads, 1, 1), self.thread
            *inner, side = sides[: "xyz".index(axis) + 1]
            return np.array([side]) if family[0] == "n" else number // math.prod(inner) % side
        match name:
            case "laneid":
                return lane
            case "warpid":
                return self.thread // WARP
            case "lanemask_lt":
                return (1 << lane) - 1
            case "cluster_ctarank" | "cluster_ctaid.x":
                return block % grid.cluster
            case "clusterid.x":
                return block // grid.cluster
        uniform = {
            "cluster_nctarank": grid.cluster,
            "nclusterid.x": grid.blocks // grid.cluster,
            "dynamic_smem_size": grid.shared_bytes,
        }
        if name not in uniform:
            raise UnknownInstruction(f"the register %{name} is not supported")
        return np.array([uniform[name]])
