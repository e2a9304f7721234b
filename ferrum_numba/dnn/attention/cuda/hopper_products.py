"""How a group of four warps multiplies the tiles that `hopper_copies` brings."""

from __future__ import annotations

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_matrix
from ferrum_numba.blas.cuda.hopper import GROUP_ROWS, GROUP_THREADS, PANEL, SWIZZLE_BYTES
from ferrum_numba.dnn.attention.cuda.share import Share, Sums
from ferrum_numba.dnn.attention.cuda.specs import ROW_BYTES, HopperKernel
from ferrum_numba.jit.control import when, where
from ferrum_numba.jit.values import Value, constant


class Turns:
    """The groups queue their products in turn, so one's softmax overlaps another's products."""

    def __init__(self, group: Value, groups: int) -> None:
        self.group, self.is_last = group, group == groups - 1

    def wait(self) -> None:
        ptx.named_barrier(self.group + 1, 2 * GROUP_THREADS)

    def give(self) -> None:
        ptx.named_barrier(where(self.is_last, 1, self.group + 2), 2 * GROUP_THREADS, waits=False)


class Products:
    """The `Multiplier` of a group of four warps. For gradients, each step's dots are one turn."""

    def __init__(self, spec: HopperKernel, share: Share, resident: Value, turns: Turns) -> None:
        self.spec, self.setting, self.share, self.turns = spec, spec.setting, share, turns
        self.resident = resident + turns.group * (GROUP_ROWS * ROW_BYTES)
        self.kinds = spec.setting.kind, spec.setting.kind

    def zeros(self, name: str) -> tuple[Value, ...]:
        return (constant(0, np.float32),) * (self.spec.pitch(name) // 4)

    def dots(self, which: int, tile: Value) -> Sums:
        spec, names = self.spec, self.setting.resident
        own = self.resident + which * spec.rows * spec.pitch(names[0])
        a, b = (ptx_matrix.matrix_descriptor(x, 16, SWIZZLE_BYTES) for x in (own, tile))
        when(bool(self.setting.wants) and which == 0, self.turns.wait)
        sums = ptx_matrix.wgmma_fence(ptx_matrix.blank_sums(spec.step // 2))
        for k in range(0, self.setting.width(names[which]), 16):
            x, y = (
                k // PANEL * rows * ROW_BYTES + k % PANEL * 2 for rows in (spec.rows, spec.step)
            )
            sums = ptx_matrix.wgmma(self.kinds, a + (x >> 4), b + (y >> 4), sums, keep=k > 0)
        ptx_matrix.wgmma_commit()
        when(bool(self.setting.wants) and which == len(names) - 1, self.turns.give)
        return sums

    def operand(self, weights: Sums) -> Sums:
        return self.share.words(weights)

    def mix(self, weights: Sums, which: int, tile: Value, sums: Sums) -> Sums:
        b = ptx_matrix.matrix_descriptor(tile, self.spec.step * ROW_BYTES, SWIZZLE_BYTES)
        fenced = ptx_matrix.wgmma_fence([*weights, *sums])
        weights, sums = fenced[: len(weights)], fenced[len(weights) :]
        for row in range(0, self.spec.step, 16):
            a, rows = weights[row // 4 : row // 4 + 4], b + (row * ROW_BYTES >> 4)
            sums = ptx_matrix.wgmma(self.kinds, a, rows, sums, transposed=(False, True))
        ptx_matrix.wgmma_commit()
        return sums

    def wait(self, pending: int, sums: Sums) -> tuple[Value, ...]:
        return tuple(ptx_matrix.wgmma_wait(pending, sums))

    def summaries(self, which: int, tile: Value, step: Value) -> Sums:
        first, found = tile + (self.spec.stage_bytes - SWIZZLE_BYTES), []
        for column in range(0, self.spec.step, 8):
            row, within = divmod(4 * column, ROW_BYTES)
            swizzled = 4 * self.share.column ^ (row & 1) * 16
            offset = row * ROW_BYTES + (within ^ (row & 6) * 16)
            found += ptx.load_shared(first + swizzled, offset, np.float32, 2)
        return found
