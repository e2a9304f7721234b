"""The kernel that `cuda` describes.

Each warp copies its chunks of the packed weight through stages of shared memory of its own. From
there `ldmatrix` deals out a word of codes to each lane, such that one `mma` stays within a group,
and its sums can be scaled in float32. A lane's codes are not in the order that `mma` numbers them,
so the input is shuffled to match.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix
from ferrum_numba.backends.cuda.division import Divisor, coordinates_of, quotient
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.blas.sums import add
from ferrum_numba.core.promotion import is_half
from ferrum_numba.dnn.numbers import load_numbers, store_numbers
from ferrum_numba.dnn.quantization.cuda import (
    CHUNK_BYTES,
    LINES,
    ROWS,
    SEGMENT_BYTES,
    STAGE_BYTES,
    FewRowsKernel,
)
from ferrum_numba.dnn.quantization.cuda_halves import BFLOAT16, FLOAT16, pair_at
from ferrum_numba.dnn.quantization.formats import E4M3
from ferrum_numba.dnn.quantization.linear import Sizes
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

_WORD = np.dtype(np.uint32)
_SEGMENTS = CHUNK_BYTES // SEGMENT_BYTES
_SINGLE_SPAN = 64  # of depth: tensor cores truncate, so float32 leaves them this often

Sums = tuple[tuple[Value, ...], ...]


def _halves(low: Value, high: Value, side: int) -> Value:
    """The low (0) or the high (1) halves of two words."""
    return ptx.permute_bytes(low, high, constant((0x5410, 0x7632)[side], np.int32)).view(_WORD)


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
        self.spec, self.shared, self.buffers = spec, shared, buffers
        self.sizes: Sizes = given[0]
        self.half = FLOAT16 if spec.dtype == np.float16 else BFLOAT16
        self.segment = SEGMENT_BYTES * spec.format.per_byte
        self.chunk = self.segment * _SEGMENTS
        longest = self.chunk if is_half(spec.dtype) else _SINGLE_SPAN
        self.group = 0 if spec.format.has_tensor_scale else spec.group
        self.span = math.gcd(self.group, longest)
        thread, (self.m, self.n, self.k) = (
            ptx.thread_index(),
            (x.astype("i4") for x in given[0][:3]),
        )
        self.warp, self.lane = thread >> 5, thread & 31
        self.quad, self.place = self.lane >> 2, self.lane & 3
        turn, block = coordinates_of(ptx.block_index().view(_WORD), [given[1]] * 2)
        self.top, self.left = turn.view(np.int32) * spec.tiles * ROWS, block.view(np.int32) * LINES
        self.stages = shared + self.warp * (spec.stages * STAGE_BYTES)

    def line(self, number: Value) -> Value:
        return minimum(self.left + number, self.n - 1)

    def within(self, k: Value) -> Condition:
        return not self.spec.ragged or k < self.k

    def start_copy(self, stage: Value, k: Value) -> None:
        """Pieces of 16 bytes are swizzled by line."""
        piece = self.lane & 7
        own = k + piece * self.segment

        def copy() -> None:
            for first in range(0, LINES, 4):
                line = (self.lane >> 3) + first
                source = self.buffers[1] + self.line(line) * self.sizes.data_pitch
                target = self.stages + stage + line * CHUNK_BYTES + (piece ^ line & 7) * 16
                along = own >> self.spec.format.per_byte - 1
                ptx_async.copy_async(target, 0, source + along, 16, own < self.k)

        when(k < self.k, copy)
        ptx_async.commit_copies()

    def scale_row(self, side: int) -> Value:
        line = self.line(self.quad + 8 * side).view(_WORD)
        return self.buffers[2] + quotient(line, self.sizes.height) * self.sizes.scale_pitch

    def scales(self, row: Value, k: Value) -> list[Value]:
        """For each span of a chunk, as they are stored."""
        spec, group, spans = self.spec, self.group, range(0, self.chunk, self.span)
        dtype = spec.scale_dtype

        def load(at: Value, count: int, wanted: Condition) -> list[Value]:
            address = row + at.view(_WORD) // group * dtype.itemsize
            alignment = math.gcd(spec.scale_alignment, count * dtype.itemsize)
            return load_numbers(address, 0, dtype, count, alignment, wanted, ptx.load_table)

        if self.chunk % group or spec.ragged:
            return [load(k + at, 1, self.within(k + at))[0] for at in spans]
        found = load(k, self.chunk // group, True)
        return [found[at // group] for at in spans]

    def small_scales(self, row: Value, k: Value) -> list[Value]:
        """Words of four scales, for two segments. Its codes times such a scale are exact halves."""
        return [
            ptx.load_table(row + (k >> 4), at // 16, _WORD, 1, self.within(k + at))[0]
            for at in range(0, self.chunk, 64)
        ]

    def weights(self, word: Value, segment: int, small_scales: Sequence[Value]) -> list[Value]:
        element = self.spec.format.element
        pairs = [pair_at(element, self.half, word, at) for at in range(0, 16, element.bits)]
        if not small_scales:
            return pairs
        own = small_scales[segment // 2] >> (self.place >> 1).view(_WORD) * 8
        two = pair_at(E4M3, self.half, own, 0)
        return [self.half.affine(pair, _halves(two, two, segment % 2)) for pair in pairs]

    def inputs(self, row: Value, k: Value, at: int) -> list[list[Value]]:
        """For each plane, the pairs that go with a lane's codes in the segment at `k + at`."""
        dtype, count = self.spec.dtype, self.segment // 4
        nbytes, pairs = count * dtype.itemsize, range(count // 2)
        words = load_parts(
            row + k.astype(np.int64) * dtype.itemsize, at * dtype.itemsize, _WORD, nbytes // 4,
            min(nbytes, 16), self.within(k + at), ptx.load_table,
        )  # fmt: skip
        if is_half(dtype):
            return [[_halves(words[i // 2], words[i // 2 + count // 4], i % 2) for i in pairs]]
        planes = zip(*(_planes(word.view(np.float32)) for word in words), strict=True)
        return [[_halves(plane[i], plane[i + count // 2], 1) for i in pairs] for plane in planes]

    def accumulate(self, sums: Any, a: Sequence[Sequence[Value]], planes: Any) -> Any:
        for b in planes:
            for i in range(0, len(b), 2):
                fragment = [side[j] for j in (i, i + 1) for side in a]
                sums = ptx_matrix.mma((16, 8, 16), self.half.kind, fragment, b[i : i + 2], sums)
        return sums

    def multiply_chunk(self, stage: Value, k: Value, totals: Sums, places: Any) -> Sums:
        spec, (rows, scale_rows), zeros = self.spec, places, (constant(0, np.float32),) * 4
        scales = [self.scales(row, k) for row in scale_rows] if self.group else []
        small = [
            self.small_scales(r, k) if spec.format.has_tensor_scale else [] for r in scale_rows
        ]
        ptx_async.wait_for_copies(spec.stages - 1)
        ptx.warp_barrier()
        own, sums = self.stages + stage + (self.lane & 15) * CHUNK_BYTES, [zeros] * spec.tiles
        for segment in range(_SEGMENTS):
            if segment % 2 == 0:
                piece = (self.lane >> 4) + segment ^ self.lane & 7
                words = ptx_matrix.load_matrices(own + piece * 16, 0, 4)
            a = [self.weights(words[segment % 2 * 2 + i], segment, small[i]) for i in range(2)]
            at = segment * self.segment
            inputs = (self.inputs(row, k, at) for row in rows)
            sums = [self.accumulate(s, a, x) for s, x in zip(sums, inputs, strict=True)]
            if (at + self.segment) % self.span == 0:
                factors = [spec.format.decode_scale(side[at // self.span]) for side in scales]
                totals, sums = add(totals, _scaled(sums, factors)), [zeros] * spec.tiles
        ptx.warp_barrier()  # the stage is free
        return totals

    def multiply(self) -> Sums:
        spec, sizes = self.spec, self.sizes
        first, step = self.warp * self.chunk, spec.warps * self.chunk
        for stage in range(spec.stages - 1):
            self.start_copy(constant(stage * STAGE_BYTES, np.int32), first + stage * step)
        numbers = (minimum(self.top + i * ROWS + self.quad, self.m - 1) for i in range(spec.tiles))
        start = self.buffers[0] + self.place * (self.segment // 4 * spec.dtype.itemsize)
        places = [start + row * sizes.x_pitch for row in numbers], [*map(self.scale_row, (0, 1))]
        factors = self.last_factors(places[1])
        totals = Carried(((constant(0, np.float32),) * 4,) * spec.tiles)
        last = (spec.stages - 1) * STAGE_BYTES
        filling = Variable(constant(last, np.int32))
        for k in loop(first, self.k, step, rolled=True):
            self.start_copy(filling.get(), k + (spec.stages - 1) * step)
            filling.set(where(filling.get() == last, 0, filling.get() + STAGE_BYTES))
            totals.set(self.multiply_chunk(filling.get(), k, totals.get(), places))
        ptx_async.wait_for_copies(0)
        return _scaled(totals.get(), factors)

    def last_factors(self, scale_rows: Sequence[Value]) -> list[Value]:
        """The scales that serve whole lines."""
        spec = self.spec
        if spec.format.has_tensor_scale:
            return ptx.load_table(self.buffers[3], 0, np.float32) * 2
        dtype = spec.scale_dtype
        rows = [] if self.group else scale_rows
        return [
            spec.format.decode_scale(load_numbers(r, 0, dtype, 1, dtype.itemsize)[0]) for r in rows
        ]

    def write(self, tile: int) -> None:
        spec, size = self.spec, self.spec.dtype.itemsize
        starts = range(0, spec.warps * spec.stages * STAGE_BYTES, spec.stages * STAGE_BYTES)
        own = self.shared + tile * 512 + self.lane * 16
        parts = [ptx.load_shared(own, at, np.float32, 4) for at in starts]
        for i, (total, *others) in enumerate(zip(*parts, strict=True)):
            row, line = self.top + tile * ROWS + self.place * 2 + i % 2, self.quad + i // 2 * 8
            if spec.has_bias:
                bias = self.buffers[-2] + self.line(line) * self.sizes.bias_step
                others += load_numbers(bias, 0, spec.dtype, 1, size, load=ptx.load_table)
            target = self.buffers[-1] + (row * self.sizes.n + self.left + line) * size
            wanted = (row < self.m) & (self.left + line < self.n)
            store_numbers(target, 0, spec.dtype, [sum(others, total)], size, True, wanted)

    def run(self) -> None:
        for tile, sums in enumerate(self.multiply()):
            ptx.store_shared(self.stages + self.lane * 16, tile * 512, sums)
        ptx.barrier()
        for tile in range(self.spec.tiles):
            when(self.warp == tile % self.spec.warps, partial(self.write, tile))


def _scaled(sums: Sequence[Sequence[Value]], factors: Sequence[Value]) -> Sums:
    """By any factors: one for a lane's upper line, and one for its lower."""
    return tuple(
        tuple(x * factors[i // 2] if factors else x for i, x in enumerate(tile)) for tile in sums
    )


def build(spec: FewRowsKernel) -> Any:
    @unrolled
    def multiply(shared: Value, buffers: tuple[Value, ...], given: Any) -> None:
        _Warp(spec, ptx.shared_address(shared), buffers, given).run()

    @cuda_jit
    def quantized_rows(buffers: tuple[int, ...], constants: tuple[Sizes, Divisor]) -> None:
        """Blocks that read the same lines are neighbours, so that all but one find them in L2."""
        multiply(cuda.shared.array(0, np.uint8), buffers, constants)

    return quantized_rows
