"""The kernel for a few rows, on `mma.sync`.

Each warp copies its chunks of the packed weight through stages of shared memory of its own. From
there `ldmatrix` deals out a word of codes to each lane, such that one `mma` stays within a group,
and its sums can be scaled in float32. A lane's codes are not in the order that `mma` numbers them,
so the input is shuffled to match.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.blas.sums import add
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.quantization.cuda.halves import joined_halves, pair_at
from ferrum_numba.dnn.quantization.cuda.lines import Lines, Sums, scaled
from ferrum_numba.dnn.quantization.cuda.specs import (
    CHUNK_BYTES,
    LINES,
    ROWS,
    SEGMENT_BYTES,
    STAGE_BYTES,
    FewRowsKernel,
)
from ferrum_numba.dnn.quantization.formats import E4M3
from ferrum_numba.dnn.quantization.linear import Sizes
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

_WORD = np.dtype(np.uint32)
_SINGLE_SPAN = 64  # of depth: tensor cores truncate, so float32 leaves them this often
_SEGMENTS = CHUNK_BYTES // SEGMENT_BYTES


def _planes(x: Value) -> list[Value]:
    """Words whose high halves are bfloat16s that add up to a float32, the smallest first."""
    rest = x - (x.view(_WORD) & 0xFFFF0000).view(np.float32)
    infinite = x.view(_WORD) & 0x7FFFFFFF == 0x7F800000
    rest = where(infinite, constant(0, np.float32), rest)  # or it would be NaN
    last = rest - (rest.view(_WORD) & 0xFFFF0000).view(np.float32)
    return [plane.view(_WORD) for plane in (last, rest, x)]


class _Warp:
    def __init__(
        self, spec: FewRowsKernel, shared: Value, buffers: Sequence[Value], given: Any
    ) -> None:
        self.spec, self.setting, self.shared, self.buffers = spec, spec.setting, shared, buffers
        self.sizes: Sizes = given[0]
        self.format, self.chunk = spec.setting.format, spec.setting.chunk
        thread = ptx.thread_index()
        self.segment = SEGMENT_BYTES * self.format.per_byte
        self.warp, self.lane = thread >> 5, thread & 31
        self.quad, self.place = self.lane >> 2, self.lane & 3
        turn, block = coordinates_of(ptx.block_index().view(_WORD), [given[1]] * 2)
        self.top, self.left = turn.view(np.int32) * spec.tiles * ROWS, block.view(np.int32) * LINES
        self.stages = shared + self.warp * (spec.stages * STAGE_BYTES)
        span = self.chunk if is_half(spec.setting.dtype) else _SINGLE_SPAN
        self.lines = Lines(spec.setting, buffers, self.sizes, self.left, self.chunk, span)
        self.half, self.k = self.lines.half, self.lines.k

    def start_copy(self, stage: Value, k: Value) -> None:
        """Pieces of 16 bytes are swizzled by line."""
        piece, pitch = self.lane & 7, self.sizes.data_pitch
        own = k + piece * self.segment

        def copy() -> None:
            for first in range(0, LINES, 4):
                line = (self.lane >> 3) + first
                source = self.buffers[1] + self.lines.clamped(self.left + line) * pitch
                target = self.stages + stage + line * CHUNK_BYTES + (piece ^ line & 7) * 16
                along = own >> self.format.per_byte - 1
                ptx_async.copy_async(target, 0, source + along, 16, own < self.k)

        when(k < self.k, copy)
        ptx_async.commit_copies()

    def weights(self, word: Value, segment: int, scales: Sums) -> list[Value]:
        """A code of "nvfp4" times its small scale is exact."""
        element = self.format.element
        pairs = [pair_at(element, self.half, word, at) for at in range(0, 16, element.bits)]
        if not self.format.has_tensor_scale:
            return pairs
        own = scales[segment // 2] >> (self.place >> 1).view(_WORD) * 8
        two = pair_at(E4M3, self.half, own, 0)
        return [self.half.affine(pair, joined_halves(two, two, segment % 2)) for pair in pairs]

    def inputs(self, row: Value, k: Value, at: int) -> list[list[Value]]:
        """For each plane, the pairs that go with a lane's codes in the segment at `k + at`."""
        dtype, count = self.setting.dtype, self.segment // 4
        nbytes, pairs = count * dtype.itemsize, range(count // 2)
        words = load_parts(
            row + k.astype(np.int64) * dtype.itemsize, at * dtype.itemsize, _WORD, nbytes // 4,
            min(nbytes, 16), self.lines.within(k + at), ptx.load_table,
        )  # fmt: skip
        if is_half(dtype):
            return [
                [joined_halves(words[i // 2], words[i // 2 + count // 4], i % 2) for i in pairs]
            ]
        planes = zip(*(_planes(word.view(np.float32)) for word in words), strict=True)
        return [
            [joined_halves(plane[i], plane[i + count // 2], 1) for i in pairs] for plane in planes
        ]

    def accumulate(self, sums: Any, a: Sequence[Sequence[Value]], planes: Any) -> Any:
        for b in planes:
            for i in range(0, len(b), 2):
                fragment = [side[j] for j in (i, i + 1) for side in a]
                sums = ptx_matrix.mma((16, 8, 16), self.half.kind, fragment, b[i : i + 2], sums)
        return sums

    def multiply_chunk(self, stage: Value, k: Value, totals: Any, rows: Sequence[Value]) -> Any:
        spec, scales, zeros = self.spec, self.lines.scales(k), (constant(0, np.float32),) * 4
        ptx_async.wait_for_copies(spec.stages - 1)
        ptx.warp_barrier()
        own, sums = self.stages + stage + (self.lane & 15) * CHUNK_BYTES, [zeros] * spec.tiles
        for segment in range(_SEGMENTS):
            if segment % 2 == 0:
                piece = (self.lane >> 4) + segment ^ self.lane & 7
                words = ptx_matrix.load_matrices(own + piece * 16, 0, 4)
            a = [self.weights(words[segment % 2 * 2 + i], segment, scales[i]) for i in range(2)]
            at = segment * self.segment
            inputs = (self.inputs(row, k, at) for row in rows)
            sums = [self.accumulate(s, a, x) for s, x in zip(sums, inputs, strict=True)]
            if (at + self.segment) % self.lines.span == 0:
                factors = self.lines.span_factors(scales, at)
                totals = add(totals, tuple(scaled(tile, factors) for tile in sums))
                sums = [zeros] * spec.tiles
        ptx.warp_barrier()  # the stage is free
        return totals

    def multiply(self) -> list[Sums]:
        spec, sizes = self.spec, self.sizes
        first, step = self.warp * self.chunk, spec.warps * self.chunk
        for stage in range(spec.stages - 1):
            self.start_copy(constant(stage * STAGE_BYTES, np.int32), first + stage * step)
        tops = (self.top + i * ROWS for i in range(spec.tiles))
        start = self.buffers[0] + self.place * (self.segment // 4 * self.setting.dtype.itemsize)
        rows = [start + minimum(top + self.quad, self.lines.m - 1) * sizes.x_pitch for top in tops]
        factors = self.lines.last_factors()
        totals = Carried(((constant(0, np.float32),) * 4,) * spec.tiles)
        last = (spec.stages - 1) * STAGE_BYTES
        filling = Variable(constant(last, np.int32))
        for k in loop(first, self.k, step, rolled=True):
            self.start_copy(filling.get(), k + (spec.stages - 1) * step)
            filling.set(where(filling.get() == last, 0, filling.get() + STAGE_BYTES))
            totals.set(self.multiply_chunk(filling.get(), k, totals.get(), rows))
        ptx_async.wait_for_copies(0)
        return [scaled(tile, factors) for tile in totals.get()]

    def write(self, tile: int) -> None:
        spec = self.spec
        starts = range(0, spec.warps * spec.stages * STAGE_BYTES, spec.stages * STAGE_BYTES)
        own = self.shared + tile * 512 + self.lane * 16
        parts = [ptx.load_shared(own, at, np.float32, 4) for at in starts]
        for i in range(4):
            row = self.top + tile * ROWS + self.place * 2 + i % 2
            line = self.left + self.quad + i // 2 * 8
            self.lines.write(row, line, [*([x[i]] for x in parts), *self.lines.biases(line, 1)])

    def run(self) -> None:
        for tile, sums in enumerate(self.multiply()):
            ptx.store_shared(self.stages + self.lane * 16, tile * 512, sums)
        ptx.barrier()
        for tile in range(self.spec.tiles):
            when(self.warp == tile % self.spec.warps, partial(self.write, tile))


def build(spec: FewRowsKernel) -> Any:
    @unrolled
    def multiply(shared: Value, buffers: tuple[Value, ...], given: Any) -> None:
        _Warp(spec, ptx.shared_address(shared), buffers, given).run()

    @cuda_jit
    def quantized_rows(buffers: tuple[int, ...], constants: tuple[Sizes, Divisor]) -> None:
        """Blocks that read the same lines are neighbours, so that all but one find them in L2."""
        multiply(cuda.shared.array(0, np.uint8), buffers, constants)

    return quantized_rows
