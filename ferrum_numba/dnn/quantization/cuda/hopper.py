"""The kernel for Hopper, which computes the result's transpose.

Bulk copies bring the packed weight and the input. Codes become half-precision numbers in registers,
from where `wgmma` takes them, and one group decodes while the others multiply.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix, ptx_sync
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.backends.cuda.ring import Ring
from ferrum_numba.backends.cuda.tensor_maps import MOST_STAGES
from ferrum_numba.blas.cuda.hopper import PANEL, SWIZZLE_BYTES
from ferrum_numba.blas.sums import add
from ferrum_numba.dnn.quantization.cuda.halves import joined_halves, pair_at
from ferrum_numba.dnn.quantization.cuda.lines import Lines, Sums, scaled
from ferrum_numba.dnn.quantization.cuda.specs import (
    CHUNK_BYTES,
    LINES,
    SEGMENT_BYTES,
    STEP,
    HopperKernel,
)
from ferrum_numba.dnn.quantization.formats import E4M3
from ferrum_numba.dnn.quantization.linear import Sizes
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant

_BURST = 32  # codes of a line that are decoded while those before them are multiplied


class _Feed:
    """A ring of one operand's tiles, each `depth` deep. One warp also keeps it filled."""

    def __init__(self, block: _Block, which: int, memory: Value, depth: int, first: Value) -> None:
        spec, self.block, self.which = block.spec, block, which
        barriers = block.memory + spec.tile_bytes + which * 16 * MOST_STAGES
        self.ring, self.filling = (Ring(memory, barriers, *spec.rings[which]) for _ in range(2))
        self.depth, self.first = depth, first
        self.ring.prepare(4 * spec.groups)

    def _copy(self, k: Value) -> None:
        spec, (stage, target) = self.block.spec, self.filling.take(to_fill=True)
        full, tensor = self.ring.full(stage), ptx_async.tensor_map(self.which)
        ptx_async.arrive_expecting(full, self.ring.stage_bytes)
        if not self.which:
            along = k >> spec.setting.format.per_byte - 1
            return ptx_async.load_box(target, tensor, [along, self.first], full)
        for at in range(0, STEP, PANEL):
            ptx_async.load_box(target + at * 2 * spec.rows, tensor, [k + at, self.first], full)

    def fill(self, k: Value) -> None:
        threads = self.block.spec.resources.threads
        is_own = ptx.thread_index() == self.which * (threads - 32)
        when(is_own & (k < self.block.stop), partial(self._copy, k))

    @property
    def lead(self) -> int:
        """After a tile, the stage of the one before is filled, which the others have left too."""
        return (self.ring.stages - 1) * self.depth

    def start(self) -> None:
        for k in loop(self.block.start, self.block.start + self.lead, self.depth, rolled=True):
            self.fill(k)


class _Block:
    def __init__(
        self, spec: HopperKernel, memory: Value, buffers: Sequence[Value], given: Any
    ) -> None:
        self.spec, self.memory, self.format = spec, memory, spec.setting.format
        (sizes, passes), thread, chunk = given, ptx.thread_index(), spec.setting.chunk
        warp, block = ptx_sync.shuffle("idx", thread >> 5, 0), ptx.block_index().view(np.uint32)
        self.quad, self.place, self.own = thread >> 2 & 7, thread & 3, warp * LINES
        turn, tile = (x.view(np.int32) for x in coordinates_of(block // spec.parts, [passes] * 2))
        self.part = (block % spec.parts).view(np.int32)
        self.top, self.left = turn * spec.rows, tile * spec.lines
        depth = chunk if spec.setting.group >= STEP else STEP  # more scales would crowd registers
        self.lines = Lines(spec.setting, buffers, sizes, self.left + self.own, depth, STEP)
        chunks = (self.lines.k + (chunk - 1)) // chunk
        self.start, self.stop = ((self.part + i) * chunks // spec.parts * chunk for i in (0, 1))
        self.weights = _Feed(self, 0, memory, chunk, self.left)
        self.inputs = _Feed(self, 1, memory + int(np.prod(spec.rings[0])), STEP, self.top)
        self.promotes = bool(self.lines.group) and not spec.folds

    def pairs(self, tile: Value, segment: int, side: int) -> list[Value]:
        """Of each 8 codes in a segment of one of its lines, the two that `wgmma` gives the lane."""
        own = tile + (self.own + self.quad) * CHUNK_BYTES + (self.quad ^ segment) * SEGMENT_BYTES
        words, place = ptx.load_shared(own, side * 8 * CHUNK_BYTES, np.uint32, 4), self.place
        if self.format.per_byte == 1:
            selector = place * 0x202 + 0x100
            spread = [ptx.permute_bytes(words[i], words[i + 1], selector) for i in (0, 2)]
        else:
            zero = constant(0, np.uint32)
            spread = [ptx.permute_bytes(word, zero, place + 0x4440) * 0x1001 for word in words]
        return [pair_at(self.format.element, self.lines.half, x.view("u4"), 0) for x in spread]

    def folded(self, pair: Value, scales: Sums, at: int) -> Value:
        """Times its scale: exactly, or for a float as a large and a small part, rounded once."""
        lines, half = self.lines, self.lines.half
        if self.format.has_tensor_scale:
            two = pair_at(E4M3, half, scales[at // 64], at // 16 % 2 * 8)
            return half.affine(pair, joined_halves(two, two, at // 32 % 2))
        (factor,) = lines.span_factors([scales], at)
        if self.format.group:
            return half.affine(pair, ptx_matrix.pack_halves(half.kind, factor, factor))
        bits = factor.view(np.uint32)
        rest = factor - (bits & 0xFFFF0000).view(np.float32)
        small = half.affine(pair, ptx_matrix.pack_halves(half.kind, rest, rest))
        return half.affine(pair, joined_halves(bits, bits, 1), small)

    def fragments(self, tile: Value, skipped: int, at: int, scales: Sequence[Sums]) -> list[Value]:
        """For a burst from `at` in the step, which starts `skipped` into the chunk."""
        each, burst = SEGMENT_BYTES * self.format.per_byte, self.burst
        segments = range((skipped + at) // each, (skipped + at + burst) // each)
        sides = [[x for i in segments for x in self.pairs(tile, i, side)] for side in range(2)]
        if self.spec.folds:
            sides = [
                [
                    self.folded(pair, own, (skipped + at) % self.lines.depth + 8 * i)
                    for i, pair in enumerate(side)
                ]
                for side, own in zip(sides, scales, strict=True)
            ]
        return [pair for both in zip(*sides, strict=True) for pair in both]

    @property
    def burst(self) -> int:
        return min(_BURST, self.lines.span) if self.promotes else _BURST

    def step(
        self, tile: Value, first: Value, skipped: int, scales: Sequence[Sums], totals: Sums
    ) -> Sums:
        spec, span, kinds = self.spec, self.lines.span, (self.lines.half.kind,) * 2
        stage, rows = self.inputs.ring.take(to_fill=False)
        rows = ptx_sync.shuffle("idx", rows, 0)  # which ptxas then knows to be uniform
        b, sums = ptx_matrix.matrix_descriptor(rows, 16, SWIZZLE_BYTES), list(totals)
        for at in range(0, STEP, self.burst):
            if self.promotes and at % span == 0:
                sums = ptx_matrix.blank_sums(len(totals))
            a = self.fragments(tile, skipped, at, scales)
            fenced = ptx_matrix.wgmma_fence([*a, *sums])
            a, sums = fenced[: len(a)], fenced[len(a) :]
            for i, k in enumerate(range(at, at + self.burst, 16)):
                offset = k // PANEL * spec.rows * 2 * PANEL + k % PANEL * 2
                keep = not self.promotes or k % span > 0
                sums = ptx_matrix.wgmma(kinds, a[4 * i : 4 * i + 4], b + (offset >> 4), sums, keep)
            ptx_matrix.wgmma_commit()
            if at + self.burst == STEP // 2:
                when(skipped == 0, partial(self.weights.fill, first + self.weights.lead))
                self.inputs.fill(first + skipped + self.inputs.lead)
            if self.promotes and (at + self.burst) % span == 0:
                done = ptx_matrix.wgmma_wait(0, sums)
                factors = self.lines.span_factors(scales, (skipped + at) % self.lines.depth)
                totals = add(totals, scaled(done, factors))
            else:
                ptx_matrix.wgmma_wait(1)
        if not self.promotes:
            totals = tuple(ptx_matrix.wgmma_wait(0, sums))
        self.inputs.ring.release(stage)
        return totals

    def multiply(self) -> Sums:
        lines, weights, inputs = self.lines, self.weights, self.inputs
        weights.start()
        inputs.start()
        totals = Carried((constant(0, np.float32),) * (self.spec.rows // 2))
        ahead = Carried(lines.scales(self.start))
        for first in loop(self.start, self.stop, weights.depth, rolled=True):
            stage, tile = weights.ring.take(to_fill=False)
            for skipped in range(0, weights.depth, STEP):
                if skipped % lines.depth == 0:
                    scales, k = ahead.get(), first + skipped + lines.depth
                    ahead.set(lines.scales(where(k < self.stop, k, 0)))
                totals.set(self.step(tile, first, skipped, scales, totals.get()))
            ptx.warp_barrier()  # every lane has read its codes
            weights.ring.release(stage)
        return scaled(totals.get(), lines.last_factors())

    def meet(self) -> None:
        if self.spec.parts == 1:
            return ptx.barrier()
        ptx.cluster_arrive()
        ptx.cluster_wait()

    def write(self, sums: Sums) -> None:
        """Through shared memory, where each block of a cluster adds up some rows' parts."""
        spec, pitch, thread = self.spec, self.spec.sums_pitch, ptx.thread_index()
        ptx.barrier()
        own = self.memory + self.place * (2 * pitch) + (self.own + self.quad) * 4
        for i, x in enumerate(sums):
            ptx.store_shared(own, (i // 4 * 8 + i % 2) * pitch + (i & 2) * 16, [x])
        self.meet()
        across = spec.lines // spec.run
        line, down = thread % across * spec.run, spec.resources.threads // across
        biases = self.lines.biases(self.left + line, spec.run)
        for row in loop(self.part * down + thread // across, spec.rows, spec.parts * down):
            at = self.memory + row * pitch + line * 4
            if spec.parts == 1:
                parts = [ptx.load_shared(at, 0, np.float32, spec.run)]
            else:
                places = (ptx.address_in_block(at, constant(i, "i4")) for i in range(spec.parts))
                parts = [ptx.load_cluster(x, 0, np.float32, spec.run) for x in places]
            self.lines.write(self.top + row, self.left + line, [*parts, *biases])
        when(spec.parts > 1, self.meet)


def build(spec: HopperKernel) -> Any:
    @unrolled
    def multiply(shared: Value, buffers: tuple[Value, ...], given: Any) -> None:
        aligned = ptx.shared_address(shared) + (SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES
        block = _Block(spec, aligned, buffers, given)
        ptx_async.follow_earlier_launches(True)
        block.write(block.multiply())

    @cuda_jit
    def hopper_quantized(buffers: tuple[int, ...], constants: tuple[Sizes, Divisor]) -> None:
        """Blocks that read the same lines are neighbours, so that all but one find them in L2."""
        multiply(cuda.shared.array(0, np.uint8), buffers, constants)

    return hopper_quantized
