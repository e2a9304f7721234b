"""The kernel that `vector` describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx
from ferrum_numba.backends.cuda.collectives import reduce_interleaved
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.cuda.factors import load_factors
from ferrum_numba.blas.cuda.operands import Access
from ferrum_numba.blas.cuda.vector import THREADS, Constants, VectorKernel
from ferrum_numba.blas.cuda.writing import Writer, address_of
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value


class _Thread:
    """Its slot's lines and vectors, by their addresses. The last stands in for those beyond it."""

    def __init__(self, spec: VectorKernel, buffers: Sequence[Value], given: Constants) -> None:
        self.spec, self.given = spec, given
        thread, group, apart = ptx.thread_index(), *(x.astype(np.int32) for x in given[2:4])
        self.group, self.apart = 1 << group, 1 << apart
        self.member = thread >> apart & self.group - 1
        slot = where(apart > 0, thread & self.apart - 1, thread >> group)
        slot += ptx.block_index() * (THREADS >> group)
        self.has_slot = slot < given.slots
        lines, *self.item = coordinates_of(slot.view(np.uint32), given.sizes)
        self.line = lines.astype(np.int64) * spec.lines
        start = self.item[-1].astype(np.int64) * given.span
        self.length = where(self.has_slot, minimum(given.k - start, given.span).astype(np.int32), 0)
        m, n = given.targets[:2]
        rows = [minimum(m - 1, row) if row else 0 for row in range(spec.width)]
        self.vectors = [address_of(buffers[0], given.vectors, self.item, x, start) for x in rows]
        apart_lines = range(1 if spec.depth == 1 < spec.matrix.run else spec.lines)
        rows = [minimum(self.line + i, n - 1) if i else self.line for i in apart_lines]
        self.lines = [address_of(buffers[1], given.matrix, self.item, x, start) for x in rows]

    def _load(
        self, access: Access, firsts: Sequence[Value], step: Value, k: Value, valid: Condition
    ) -> list[Any]:
        """For each line in turn, its `depth` elements."""
        depth, dtype = self.spec.depth, self.spec.ending.accumulator
        stride = access.dtype.itemsize if access.run > 1 < depth else step
        offsets = [(k + i).astype(np.int64) * stride for i in range(0, depth, access.run)]
        addresses = [first + offset for first in firsts for offset in offsets]
        return [x for at in addresses for x in load_factors(access, dtype, at, valid)]

    def sums(self) -> tuple[Any, ...]:
        """For each vector, one for each line. A turn's own sum is taken first, for accuracy."""
        spec, given, depth = self.spec, self.given, self.spec.depth
        zeros = (zero(spec.ending.accumulator),) * (spec.width * spec.lines)
        total, step = Carried(zeros), self.group * depth
        for start in loop(self.member * depth, self.length, step * spec.steps):
            places = [start + step * i for i in range(spec.steps)]
            valid = [True, *(k < self.length for k in places[1:])]
            matrix, vectors = (
                [self._load(*side, *place) for place in zip(places, valid, strict=True)]
                for side in (
                    (spec.matrix, self.lines, given.matrix.across),
                    (spec.vectors, self.vectors, given.vectors.across),
                )
            )
            sums = list(zeros)
            for xs, ys in zip(vectors, matrix, strict=True):
                for i, row, line in np.ndindex(depth, spec.width, spec.lines):
                    at = row * spec.lines + line
                    sums[at] = multiply_add(xs[row * depth + i], ys[line * depth + i], sums[at])
            total.set(add(total.get(), tuple(sums)))
        return total.get()

    def write(self, buffers: Sequence[Value], sums: Sequence[Any]) -> None:
        top = zero(np.dtype(np.int32))
        writer = Writer(self.spec.ending, buffers, self.given.targets, self.item, top, self.line)
        writer.write([(*divmod(i, self.spec.lines), [total]) for i, total in enumerate(sums)])


def build(spec: VectorKernel) -> Any:
    @unrolled
    def multiply_slot(buffers: tuple[Value, ...], given: Constants) -> None:
        thread = _Thread(spec, buffers, given)
        follow_earlier_launches(spec.follows)
        sums = reduce_interleaved(thread.sums(), add, thread.apart, thread.group, THREADS)
        when(thread.has_slot & (thread.member == 0), lambda: thread.write(buffers[2:], sums))

    @cuda_jit
    def matrix_by_vectors(buffers: tuple[int, ...], constants: Constants) -> None:
        """A group of threads shares out the k of a few lines, and adds its sums by a fixed tree.

        Where k is contiguous the group's threads are neighbours, and elsewhere neighbours have
        neighbouring lines, so a warp's accesses lie side by side. The vectors come from the caches.
        """
        multiply_slot(buffers, constants)

    return matrix_by_vectors
