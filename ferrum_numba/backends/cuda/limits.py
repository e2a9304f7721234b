"""What planners know about a GPU."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

OLDEST_ARCHITECTURE = 75
MAX_THREADS = 1024
REGISTERS_PER_SM = 65536
WARP = 32
SECTOR, CACHE_LINE = 32, 128  # bytes: the least that memory moves, and what a cache keeps together
SHARED_RESERVED = 1024  # bytes that the driver takes for each block
_MAX_BLOCKS_PER_SM = 16  # the least among the supported architectures

# For each architecture: shared memory for a block and for an SM, in KiB, and threads for an SM.
ARCHITECTURES = {
    75: (64, 64, 1024),
    80: (163, 164, 2048),
    86: (99, 100, 1536),
    89: (99, 100, 1536),
    90: (227, 228, 2048),
    100: (227, 228, 2048),
    120: (99, 100, 1536),
}


@dataclass(frozen=True)
class Limits:
    """`capability` is the chip's (90 for sm_90); `architecture` is the level kernels may use."""

    name: str
    capability: int
    architecture: int
    sm_count: int
    shared_per_block: int
    shared_per_sm: int
    threads_per_sm: int
    l2_bytes: int
    memory_bytes: int

    @staticmethod
    def typical(architecture: int, sm_count: int, memory_bytes: int = 16 << 30) -> Limits:
        """The limits of a card that is not here."""
        block, sm, threads = ARCHITECTURES[architecture]
        return Limits(
            f"sm_{architecture}", architecture, architecture, sm_count,
            block << 10, sm << 10, threads, 32 << 20, memory_bytes,
        )  # fmt: skip

    @property
    def max_cluster(self) -> int:
        """Blocks that can share their shared memory."""
        return 8 if 90 <= self.architecture < 120 else 1

    def capped(self) -> Limits:
        """These limits, lowered to the architecture in FERRUM_MAX_ARCH if that is set."""
        setting = os.environ.get("FERRUM_MAX_ARCH")
        if not setting:
            return self
        if not setting.isdecimal() or int(setting) not in ARCHITECTURES:
            raise ValueError(f"FERRUM_MAX_ARCH is {setting!r}; use one of {list(ARCHITECTURES)}")
        older = Limits.typical(int(setting), self.sm_count)
        if older.architecture >= self.architecture:
            return self
        shared = min(self.shared_per_block, older.shared_per_block)
        return replace(self, architecture=older.architecture, shared_per_block=shared)


def resident_blocks(threads: int, registers: int, shared_bytes: int, limits: Limits) -> int:
    """Registers are dealt to warps in eights, from four files."""
    warps = -(-threads // WARP)
    by_registers = REGISTERS_PER_SM // 4 // (WARP * (registers + -registers % 8)) * 4 // warps
    by_shared = limits.shared_per_sm // (shared_bytes + SHARED_RESERVED)
    return min(by_registers, by_shared, limits.threads_per_sm // (warps * WARP), _MAX_BLOCKS_PER_SM)
