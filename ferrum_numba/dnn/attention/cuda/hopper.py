"""Attention with bulk copies and `wgmma`, after FlashAttention-3 (Shah and others, 2024).

One thread queues the copies. A tile lies in shared memory as panels of 64 columns. The tensor maps
are those of the resident arrays, the streamed arrays, and any summaries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix, ptx_sync
from ferrum_numba.backends.cuda.ring import Ring
from ferrum_numba.blas.cuda.hopper import GROUP_ROWS, GROUP_THREADS, PANEL, SWIZZLE_BYTES
from ferrum_numba.dnn.attention.cuda.operands import Item, Operands
from ferrum_numba.dnn.attention.cuda.share import Share, Sums
from ferrum_numba.dnn.attention.cuda.softmax import Gradients, Softmax, rescale
from ferrum_numba.dnn.attention.cuda.specs import ROW_BYTES, Constants, HopperKernel
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant

_REGISTERS = {2: (24, 240), 3: (32, 160)}  # by the groups: the producer's, and a consumer's


class _Products:
    """The `Multiplier` of a group of four warps."""

    def __init__(self, spec: HopperKernel, share: Share, resident: Value, group: Value) -> None:
        self.spec, self.setting, self.share = spec, spec.setting, share
        self.resident = resident + group * (GROUP_ROWS * ROW_BYTES)
        self.kinds = spec.setting.kind, spec.setting.kind

    before_dots = after_dots = staticmethod(lambda: None)  # type: Any

    def zeros(self, name: str) -> tuple[Value, ...]:
        return (constant(0, np.float32),) * (self.spec.pitch(name) // 4)

    def dots(self, which: int, tile: Value) -> Sums:
        spec, names = self.spec, self.setting.resident
        own = self.resident + which * spec.rows * spec.pitch(names[0])
        a, b = (ptx_matrix.matrix_descriptor(x, 16, SWIZZLE_BYTES) for x in (own, tile))
        when(which == 0, self.before_dots)
        sums = ptx_matrix.wgmma_fence(ptx_matrix.blank_sums(spec.step // 2))
        for k in range(0, self.setting.width(names[which]), 16):
            x, y = (
                k // PANEL * rows * ROW_BYTES + k % PANEL * 2 for rows in (spec.rows, spec.step)
            )
            sums = ptx_matrix.wgmma(self.kinds, a + (x >> 4), b + (y >> 4), sums, keep=k > 0)
        ptx_matrix.wgmma_commit()
        when(which == 1, self.after_dots)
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


class _Block:
    def __init__(self, spec: HopperKernel, memory: Value, arrays: Operands) -> None:
        self.spec, self.setting, self.arrays = spec, spec.setting, arrays
        self.warp = ptx_sync.shuffle("idx", ptx.thread_index() >> 5, 0)  # so it is known uniform
        self.group, (few, many) = self.warp >> 2, spec.stages
        streamed = memory + few * spec.resident_bytes
        barriers = streamed + many * spec.stage_bytes
        self.resident = Ring(memory, barriers, few, spec.resident_bytes)
        self.streamed = Ring(streamed, barriers + ROW_BYTES, many, spec.stage_bytes, spec.cluster)

    def each_share(self, work: Callable[[Share], None]) -> None:
        """A causal tile is paired with its mirror image, so that all pieces of work are equal."""
        arrays, given, spec = self.arrays, self.arrays.given, self.spec
        ptx_async.follow_earlier_launches(True)
        for number in loop(ptx.block_index(), given.total, ptx.grid_blocks(), rolled=True):
            tile, *item = arrays.locate(number)
            mirror = given.paired_tiles - 1 - tile
            for side in (
                loop(0, where(mirror > tile, 2, 1), rolled=True) if spec.setting.causal else [0]
            ):
                own = where(side == 0, tile, mirror)
                work(Share(arrays, own, item, spec.rows, spec.step, packs=False))

    def _corner(self, name: str, item: Item) -> list[Value]:
        """A broadcast axis has one element in a tensor map."""
        steps = self.arrays.views[name].steps.batch
        return [where(step != 0, at, 0) for at, step in zip(item, steps, strict=True)]

    def _copy(
        self, position: int, rows: int, item: Item, first: Value, target: Value, full: Value
    ) -> None:
        """The blocks of a cluster stream the same tiles, and each copies its rows to them all."""
        name, blocks = (*self.setting.resident, *self.setting.streamed)[position], None
        if self.spec.cluster > 1 and position >= len(self.setting.resident):
            skipped = (ptx.block_index() & self.spec.cluster - 1) * (rows // self.spec.cluster)
            first, target = first + skipped, target + skipped * ROW_BYTES
            blocks = constant(2**self.spec.cluster - 1, np.int32)
        for panel in range(self.spec.pitch(name) // ROW_BYTES):
            corner = constant(panel * PANEL, np.int32), first, *self._corner(name, item)
            at = target + panel * rows * ROW_BYTES
            ptx_async.load_box(at, ptx_async.tensor_map(position), corner, full, blocks)

    def _stream(self, share: Share, which: int, step: Value) -> None:
        spec, (item, first) = self.spec, share.streamed(step)
        stage, target = self.streamed.take(to_fill=True)
        full, position = self.streamed.full(stage), len(self.setting.resident) + which
        row_bytes = spec.pitch(self.setting.streamed[which]) + 4 * share.by_key
        ptx_async.arrive_expecting(full, spec.step * row_bytes)
        self._copy(position, spec.step, item, first, target, full)
        if share.by_key:
            corner = constant(0, np.int32), first >> 5, *self._corner("delta", item)
            after = target + (spec.stage_bytes - SWIZZLE_BYTES)
            ptx_async.load_box(after, ptx_async.tensor_map(position + 2), corner, full)

    def produce(self, share: Share) -> None:
        spec, (stage, target) = self.spec, self.resident.take(to_fill=True)
        full = self.resident.full(stage)
        ptx_async.arrive_expecting(full, spec.resident_bytes)
        for position, name in enumerate(self.setting.resident):
            self._copy(position, spec.rows, share.item, share.top, target, full)
            target += spec.rows * spec.pitch(name)
        lag = int(not self.setting.wants)  # the forward pass wants values a step after their keys
        for step in loop(0, share.steps + lag, rolled=True):
            when(not lag or step < share.steps, partial(self._stream, share, 0, step))
            when(not lag or step > 0, partial(self._stream, share, 1, step - lag))

    def wait_for_turn(self) -> None:
        """The groups queue their products in turn, so one's softmax overlaps another's products."""
        if "free" not in self.spec.variant:
            ptx.named_barrier(self.group + 1, 2 * GROUP_THREADS)

    def pass_turn(self) -> None:
        following = where(self.group == self.spec.groups - 1, 0, self.group + 1)
        if "free" not in self.spec.variant:
            ptx.named_barrier(following + 1, 2 * GROUP_THREADS, waits=False)

    def attend(self, share: Share) -> None:
        """A step's scores are queued together with the last step's values."""
        ring, (held, resident) = self.streamed, self.resident.take(to_fill=False)
        products, softmax = (
            _Products(self.spec, share, resident, self.group),
            Softmax(share, self.warp),
        )
        keys, tile = ring.take(to_fill=False)
        dots = products.wait(0, products.dots(0, tile))
        ring.release(keys)
        weights = Carried(tuple(products.operand(softmax.weigh(dots, constant(0, np.int32))[0])))
        sums = Carried(products.zeros("value"))
        ahead = Carried(ring.take(to_fill=False))
        for step in loop(1, share.steps, rolled=True):
            keys, tile = ahead.get()
            self.wait_for_turn()
            started = products.dots(0, tile)
            values, tile = ring.take(to_fill=False)
            mixed = products.mix(weights.get(), 1, tile, sums.get())
            self.pass_turn()
            dots = products.wait(1, started)
            ring.release(keys)
            fresh, factors = softmax.weigh(dots, step, "lazy" in self.spec.variant)
            ahead.set(ring.take(to_fill=False))  # ptxas hoists no wait for products past this one
            done = products.wait(0, [*mixed, *fresh])
            ring.release(values)
            weights.set(tuple(products.operand(done[len(mixed) :])))
            sums.set(done[: len(mixed)])
            changed = (factors[0] != 1) | (factors[1] != 1)
            when(
                "skip" not in self.spec.variant or ptx_sync.ballot(changed) != 0,
                partial(rescale, sums, factors),
            )
        self.resident.release(held)
        values, tile = ahead.get()
        done = products.wait(0, products.mix(weights.get(), 1, tile, sums.get()))
        ring.release(values)
        softmax.finish(done)

    def differentiate(self, share: Share) -> None:
        held, resident = self.resident.take(to_fill=False)
        products, variant = _Products(self.spec, share, resident, self.group), self.spec.variant
        if "turns" in variant:
            products.after_dots = self.pass_turn
            products.before_dots = self.wait_for_turn
        gradients = Gradients(share, self.warp, products)
        for step in loop(0, share.steps, rolled=True):
            stages, tiles = zip(*[self.streamed.take(to_fill=False) for _ in range(2)], strict=True)
            gradients.add(tiles, step)
            for stage in stages:
                self.streamed.release(stage)
        self.resident.release(held)
        gradients.finish()

    def run(self) -> None:
        groups = self.spec.groups
        leads, (few, many) = ptx.thread_index() == groups * GROUP_THREADS, _REGISTERS[groups]
        for ring in self.resident, self.streamed:
            ring.prepare(4 * groups)

        def consumer() -> None:
            ptx_matrix.set_registers(many, more=True)
            if self.setting.wants and self.spec.variant != "turns":
                return self.each_share(self.differentiate)
            when(self.group == groups - 1, self.pass_turn)
            self.each_share(self.differentiate if self.setting.wants else self.attend)
            when(self.group == 0, self.wait_for_turn)

        def producer() -> None:
            ptx_matrix.set_registers(few, more=False)
            when(leads, partial(self.each_share, self.produce))
            when(leads, self.streamed.outlast_cluster)

        branch(self.group < groups, consumer, producer)


def build(spec: HopperKernel) -> Any:
    @unrolled
    def own_tiles(memory: Value, buffers: Sequence[Value], given: Constants) -> None:
        aligned = ptx.shared_address(memory) + (SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES
        _Block(spec, aligned, Operands(spec.setting, buffers, given)).run()

    @cuda_jit
    def hopper_attention(buffers: tuple[int, ...], constants: Constants) -> None:
        """A block stays for many tiles, so the next one's rows arrive during the stores."""
        own_tiles(cuda.shared.array(0, np.uint8), buffers, constants)

    return hopper_attention
