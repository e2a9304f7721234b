"""Attention with bulk copies and `wgmma`, after FlashAttention-3 (Shah and others, 2024)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix, ptx_sync
from ferrum_numba.blas.cuda.hopper import GROUP_THREADS, SWIZZLE_BYTES
from ferrum_numba.dnn.attention.cuda.hopper_copies import Rings
from ferrum_numba.dnn.attention.cuda.hopper_products import Products, Turns
from ferrum_numba.dnn.attention.cuda.operands import Operands
from ferrum_numba.dnn.attention.cuda.share import Share, Sums
from ferrum_numba.dnn.attention.cuda.softmax import Gradients, Softmax, rescale
from ferrum_numba.dnn.attention.cuda.specs import Constants, HopperKernel
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant

_SLACK = 8.0  # weights stay under e**8, which float16 holds
_REGISTERS = {2: (24, 240), 3: (32, 160)}  # by the groups: the producer's, and a consumer's


class _Block:
    def __init__(self, spec: HopperKernel, memory: Value, arrays: Operands) -> None:
        self.spec, self.arrays = spec, arrays
        self.warp = ptx_sync.shuffle("idx", ptx.thread_index() >> 5, 0)  # so it is known uniform
        self.turns, self.rings = Turns(self.warp >> 2, spec.groups), Rings(spec, memory, arrays)

    def each_share(self, work: Callable[[Share], None]) -> None:
        """A causal tile is paired with its mirror image, so that all pieces of work are equal."""
        arrays, given, spec = self.arrays, self.arrays.given, self.spec
        ptx_async.follow_earlier_launches(True)
        for number in loop(ptx.block_index(), given.total, ptx.grid_blocks(), rolled=True):
            tile, *item = arrays.locate(number)
            mirror = given.paired_tiles - 1 - tile
            sides = loop(0, where(mirror > tile, 2, 1), rolled=True) if spec.setting.causal else [0]
            for side in sides:
                own = where(side == 0, tile, mirror)
                work(Share(arrays, own, item, spec.rows, spec.step, packs=False))

    def attend(self, share: Share) -> None:
        """A step's scores are queued together with the last step's values."""
        ring, (held, resident) = self.rings.streamed, self.rings.resident.take(to_fill=False)
        products = Products(self.spec, share, resident, self.turns)
        softmax = Softmax(share, self.warp, _SLACK)

        def weigh(started: Sums, pending: int, keys: Value, step: Value) -> tuple[Sums, Sums]:
            dots = products.wait(pending, started)
            ring.release(keys)
            return softmax.weigh(dots, step, self.rings.take_terms(self.warp))

        keys, tile = ring.take(to_fill=False)
        fresh, _ = weigh(products.dots(0, tile), 0, keys, constant(0, np.int32))
        weights, sums = Carried(tuple(products.operand(fresh))), Carried(products.zeros("value"))
        ahead = Carried(ring.take(to_fill=False))
        for step in loop(1, share.steps, rolled=True):
            keys, tile = ahead.get()
            self.turns.wait()
            started = products.dots(0, tile)
            values, tile = ring.take(to_fill=False)
            mixed = products.mix(weights.get(), 1, tile, sums.get())
            self.turns.give()
            fresh, factors = weigh(started, 1, keys, step)
            # Without this wait between them, ptxas hoists the next one above the softmax.
            ahead.set(ring.take(to_fill=False))
            done = products.wait(0, [*mixed, *fresh])
            ring.release(values)
            weights.set(tuple(products.operand(done[len(mixed) :])))
            sums.set(done[: len(mixed)])
            changed = ptx_sync.ballot((factors[0] != 1) | (factors[1] != 1))
            when(changed != 0, partial(rescale, sums, factors))
        self.rings.resident.release(held)
        values, tile = ahead.get()
        done = products.wait(0, products.mix(weights.get(), 1, tile, sums.get()))
        ring.release(values)
        softmax.finish(done)

    def differentiate(self, share: Share) -> None:
        ring, (held, resident) = self.rings.streamed, self.rings.resident.take(to_fill=False)
        gradients = Gradients(share, self.warp, Products(self.spec, share, resident, self.turns))
        for step in loop(0, share.steps, rolled=True):
            stages, tiles = zip(*[ring.take(to_fill=False) for _ in range(2)], strict=True)
            gradients.add(tiles, step)
            for stage in stages:
                ring.release(stage)
        self.rings.resident.release(held)
        gradients.finish()

    def run(self) -> None:
        groups, turns = self.spec.groups, self.turns
        leads, (few, many) = ptx.thread_index() == groups * GROUP_THREADS, _REGISTERS[groups]

        def consumer() -> None:
            ptx_matrix.set_registers(many, more=True)
            when(turns.is_last, turns.give)
            self.each_share(self.differentiate if self.spec.setting.wants else self.attend)
            when(turns.group == 0, turns.wait)

        def producer() -> None:
            ptx_matrix.set_registers(few, more=False)
            when(leads, partial(self.each_share, self.rings.fill))

        branch(turns.group < groups, consumer, producer)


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
