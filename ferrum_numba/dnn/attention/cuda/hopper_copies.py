"""The rings of tiles in shared memory, and the one thread that queues their bulk copies.

A tile lies as panels of 128 bytes a row. The tensor maps are those of the resident arrays, the
streamed arrays, and then any summaries or mask.
"""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.ring import Ring
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda.hopper import SWIZZLE_BYTES, WARP_ROWS
from ferrum_numba.dnn.attention.cuda.operands import Operands
from ferrum_numba.dnn.attention.cuda.share import Share, swizzled
from ferrum_numba.dnn.attention.cuda.specs import ROW_BYTES, HopperKernel
from ferrum_numba.dnn.attention.cuda.views import Item
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.values import Value, constant

Corner = tuple[Any, Value, Item]  # a column, a row and an item


class Rings:
    def __init__(self, spec: HopperKernel, memory: Value, arrays: Operands) -> None:
        self.spec, self.setting, self.arrays = spec, spec.setting, arrays
        barriers, rings = memory + spec.tile_bytes, []
        for i, (stages, nbytes) in enumerate(spec.rings):
            rings.append(Ring(memory, barriers + i * 16 * MOST_STAGES, stages, nbytes))
            rings[-1].prepare(4 * spec.groups)
            memory += stages * nbytes
        self.resident, self.streamed, *self.masks = rings

    def _copy(
        self, position: int, name: str, corner: Corner, shape: tuple[int, int], target: Value,
        full: Value,
    ) -> None:  # fmt: skip
        """`shape` is the tile's rows, and the bytes of each."""
        (column, row, item), view = corner, self.arrays.views[name]
        # A broadcast axis has one element in a tensor map.
        places = [where(step != 0, at, 0) for at, step in zip(item, view.steps.batch, strict=True)]
        for start in range(0, shape[1], ROW_BYTES):
            left = constant(start // view.form.dtype.itemsize, np.int32) + column
            tensor = ptx_async.tensor_map(position)
            ptx_async.load_box(target + start * shape[0], tensor, [left, row, *places], full)

    def _claim(self, ring: Ring, nbytes: int) -> tuple[Value, Value]:
        """The next stage's address, and the barrier that is to count so many bytes."""
        stage, target = ring.take(to_fill=True)
        ptx_async.arrive_expecting(ring.full(stage), nbytes)
        return target, ring.full(stage)

    def _stream(self, share: Share, which: int, step: Value) -> None:
        spec, (item, first), name = self.spec, share.streamed(step), self.setting.streamed[which]
        position, shape = len(self.setting.resident) + which, (spec.step, spec.pitch(name))
        target, full = self._claim(self.streamed, spec.step * (shape[1] + 4 * share.by_key))
        self._copy(position, name, (0, first, item), shape, target, full)
        if share.by_key:
            after = target + (spec.stage_bytes - SWIZZLE_BYTES)
            self._copy(position + 2, "delta", (0, first >> 5, item), (1, ROW_BYTES), after, full)
        for ring in self.masks if which == 0 else ():
            corner, shape = (first, share.top, share.item), (spec.rows, spec.mask_pitch)
            self._copy(position + 2, "mask", corner, shape, *self._claim(ring, ring.stage_bytes))

    def fill(self, share: Share) -> None:
        spec, corner = self.spec, (0, share.top, share.item)
        target, full = self._claim(self.resident, spec.resident_bytes)
        for position, name in enumerate(self.setting.resident):
            self._copy(position, name, corner, (spec.rows, spec.pitch(name)), target, full)
            target += spec.rows * spec.pitch(name)
        lag = int(not self.setting.wants)  # the forward pass wants values a step after their keys
        for step in loop(0, share.steps + lag, rolled=True):
            when(not lag or step < share.steps, partial(self._stream, share, 0, step))
            when(not lag or step > 0, partial(self._stream, share, 1, step - lag))

    def take_terms(self, warp: Value) -> list[list[Value]] | None:
        """The mask's elements for the lane's two rows of the next step, if they are copied."""
        if not self.masks:
            return None
        spec, lane, dtype = self.spec, self.arrays.lane, self.arrays.views["mask"].form.dtype
        (stage, tile), width = self.masks[0].take(to_fill=False), ROW_BYTES // dtype.itemsize
        terms: list[list[Value]] = [[], []]
        for column, half in itertools.product(range(0, spec.step, 8), range(2)):
            panel = swizzled(tile + column // width * spec.rows * ROW_BYTES, dtype, ROW_BYTES)
            own = panel.at(warp * WARP_ROWS + (lane >> 2), (lane & 3) * 2)
            terms[half] += own.run(8 * half, column % width, 2)
        ptx.warp_barrier()  # every lane has read its terms
        self.masks[0].release(stage)
        return terms
