"""The kernel that `packing` describes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import block_reduce, warp_reduce
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import store_elements
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.backends.cuda.ptx_matrix import round_to_tf32
from ferrum_numba.blas.cuda.packing import (
    LINES,
    PATCH_LINES,
    STEP_BYTES,
    THREADS,
    Job,
    PackKernel,
    Source,
)
from ferrum_numba.blas.cuda.splitting import LIFT, split_pair
from ferrum_numba.blas.cuda.writing import address_of, load_run, narrowed
from ferrum_numba.blas.finishing import converted
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import computed_as, with_weak
from ferrum_numba.jit.bundles import repeating
from ferrum_numba.jit.control import minimum, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant

_LANES = STEP_BYTES // WIDEST_ACCESS  # that share a line
_RAISED = 0x7FFFFFFF  # the verdict, which wins when it is taken for an element's size
_ONE = 1 << 23  # in a float32's exponent

# Two float16 planes drop up to two bits of an element. That is lost among float32's own roundings
# if a sum has many terms near the largest, and they have too many bits for the sum to be exact.
_NEAR = 8 * _ONE  # an element is near its block's largest if within 2**8 of it
_LOW_BITS = 0xFF
_LEAST_GOOD = 40  # of a line's 64 in a step, so that any two lines have 16 such terms in common
_EXPONENTS = 127 - 40, 127 + 40  # of a block's largest, so that no product of scales leaves float32
_TOP = 14  # the exponent that it is scaled to

Patch = list[list[Value]]


def _larger(a: Value, b: Value) -> Value:
    return where(a > b, a, b)


class _Thread:
    """Its patch of one block: 16 packed bytes of each of four lines."""

    def __init__(self, spec: Source, buffers: Sequence[Value], job: Job, block: Value) -> None:
        self.spec, self.buffers, self.job, thread = spec, buffers, job, ptx.thread_index()
        inner, outer, *self.item = coordinates_of(block.view(np.uint32), job.sizes)
        self.step, self.band = (inner, outer) if spec.deep else (outer, inner)
        self.lane = thread & _LANES - 1
        self.line = self.band.astype(np.int64) * LINES + (thread >> 3) * PATCH_LINES
        self.lines_left = narrowed((job.lines << spec.doubled) - self.line)
        depth = spec.form.depth // spec.parts
        self.fresh = self.step.astype(np.int64) * depth
        # A scaled block is judged as a whole, so a ragged one reaches back into the one before.
        start = minimum(self.fresh, job.depth - depth) if spec.form.planes == 2 else self.fresh
        self.k = start + self.lane * spec.patch[1]

    def read(self) -> list[list[Any]]:
        spec, job, access, (lines, depth) = self.spec, self.job, self.spec.access, self.spec.patch
        if access.dtype == spec.form.dtype and access.dtype.itemsize < 4:
            access = replace(access, dtype=np.dtype(f"u{access.dtype.itemsize}"))
        first = address_of(
            self.buffers[0], job.source, self.item, self.line >> spec.doubled, self.k
        )
        lines_left, depth_left = self.lines_left >> spec.doubled, narrowed(job.depth - self.k)
        patch: list[list[Any]] = [[None] * depth for _ in range(lines)]
        down, across = (1, access.run) if spec.deep else (access.run, 1)
        for i in range(0, lines, down):
            for k in range(0, depth, across):
                at, valid = (
                    address_of(first, job.source, (), i, k),
                    (lines_left > i) & (depth_left > k),
                )
                for j, x in enumerate(load_run(access, at, job.source.across, access.run, valid)):
                    patch[i + j % down][k + j % across] = x
        return patch

    def as_reals(self, patch: list[list[Any]]) -> Patch:
        spec = self.spec
        if spec.access.dtype == spec.form.dtype and spec.parts == 1:
            return patch
        dtype = computed_as(spec.form.dtype)
        if spec.parts == 1:
            return [[converted(x, dtype) for x in line] for line in patch]
        lines = []
        for line in patch:
            numbers = [converted(x, with_weak(dtype, "c")) for x in line]
            pairs = [
                (z.real, z.imag if isinstance(z.imag, Value) else zero(dtype)) for z in numbers
            ]
            if spec.doubled:
                lines.append([part for re, im in pairs for part in (re, -im)])
            lines.append(
                [part for pair in pairs for part in (pair[::-1] if spec.doubled else pair)]
            )
        return lines

    def scaled(self, patch: Patch, verdict: Value, wanted: Variable) -> Patch:
        """Stores the block's scale, and raises the verdict unless two planes are enough.

        Once any block has raised it, no more packing is `wanted`.
        """
        raised = ptx_sync.load_volatile(verdict, 0, np.int32, 1, ptx.thread_index() == 0)[0]
        sizes = (x.view(np.int32) & _RAISED - 1 for line in patch for x in line)
        largest = block_reduce(reduce(_larger, sizes, raised), _larger, THREADS)
        wanted.set(largest != _RAISED)
        counts = constant(0, np.int32)  # a byte for each line
        near = (largest - _NEAR).view(np.float32)
        for i, line in enumerate(patch):
            good = [
                (((x >= near) | (x <= -near)) & (x.view(np.int32) & _LOW_BITS != 0)).astype(
                    np.int32
                )
                for x in line
            ]
            counts += where(self.lines_left > i, reduce(operator.add, good), len(line)) << 8 * i
        counts = warp_reduce(counts, operator.add, _LANES)
        exponent = largest >> 23
        unsafe = (exponent < _EXPONENTS[0]) | (exponent > _EXPONENTS[1])
        for i in range(PATCH_LINES):
            unsafe |= counts >> 8 * i & 0xFF < _LEAST_GOOD
        tells = unsafe & wanted.get() & (self.lane == 0)
        ptx_sync.accumulate("or", verdict, 0, constant(_RAISED, np.int32), tells)
        scale = ((exponent - _TOP) * _ONE).view(np.float32)
        at = address_of(self.buffers[2], self.job.scales, self.item, self.band, self.step)
        ptx.store_global(at, 0, [scale], ptx.thread_index() == 0)
        inverse = ((2 * 127 + _TOP - exponent) * _ONE).view(np.float32)
        repeated = narrowed(self.fresh - self.k) * self.spec.parts
        return [
            [where(repeated > k, 0.0, x * inverse) for k, x in enumerate(line)] for line in patch
        ]

    def write(self, patch: Patch) -> None:
        (kind, planes), job = self.spec.form, self.job
        along = self.step.astype(np.int64) * (planes * STEP_BYTES) + self.lane * WIDEST_ACCESS
        first = address_of(self.buffers[1], job.target, self.item, self.line, 0) + along
        for i, line in enumerate(patch):
            runs: Any = [list(map(round_to_tf32, line)) if kind == "tf32" else line]
            if planes > 1:
                words = map(partial(split_pair, kind, planes), line[::2], line[1::2])
                runs = zip(*words, strict=True)
            for plane, run in enumerate(runs):
                dtype = self.spec.form.dtype if run[0].dtype.kind == "f" else run[0].dtype
                at, valid = first + job.target.down * i, self.lines_left > i
                store_elements(at, plane * STEP_BYTES, dtype, run, WIDEST_ACCESS, valid)

    def pack(self, verdict: Value, wanted: Variable) -> None:
        patch, planes = self.as_reals(self.read()), self.spec.form.planes
        if planes == 3:
            patch = [[x * LIFT for x in line] for line in patch]
        self.write(self.scaled(patch, verdict, wanted) if planes == 2 else patch)


def build(spec: PackKernel) -> Any:
    @unrolled
    def pack_blocks(buffers: tuple[Value, ...], jobs: Sequence[Job]) -> None:
        follow_earlier_launches(spec.overlaps)
        first, verdict, wanted = ptx.block_index(), buffers[0], Variable(constant(True, bool))
        if spec.guarded and spec.sources[0].form.planes == 3:
            wanted.set(ptx.load_global(verdict, 0, np.int32)[0] != 0)
        for i, (source, job) in enumerate(zip(spec.sources, jobs, strict=True)):
            blocks, block = job.blocks.astype(np.int32), Variable(first)
            with repeating() as stop_if:
                stop_if((block.get() >= blocks) | ~wanted.get())
                _Thread(source, buffers[1 + 3 * i :], job, block.get()).pack(verdict, wanted)
                block.set(block.get() + ptx.grid_blocks())
            first = block.get() - blocks

    @cuda_jit
    def pack_operands(buffers: tuple[int, ...], constants: tuple[Job, ...]) -> None:
        """Eight neighbouring threads write one step of a line."""
        pack_blocks(buffers, constants)

    return pack_operands
