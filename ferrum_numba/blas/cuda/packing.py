"""Copying operands into scratch in the form that tensor cores take: aligned, with k along rows.

A packed line is a sequence of 128-byte steps of k. A split float32 has each step once for each
plane. Complex lines become real: (re, im) for `a`, and both (re, -im) and (im, re) for `b`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Buffer, Launch, Resources
from ferrum_numba.backends.cuda.limits import Limits
from ferrum_numba.blas.cuda.operands import Access, Steps, buffers_of, is_deep
from ferrum_numba.blas.cuda.routes import Scratch
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.dtypes import DType, dtype_named
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS

THREADS, LINES, STEP_BYTES = 256, 128, 128  # a block takes one step of so many lines
PATCH_LINES = 4  # for each thread, with 16 bytes of each
BLOCKS_PER_SM = 3

DTYPE_NAMES = {
    "f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f64": "float64", "s8": "int8",
    "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "split": "float32", "wide": "float32",
}  # fmt: skip
_DTYPES = {kind: dtype_named(name) for kind, name in DTYPE_NAMES.items()}


class Form(NamedTuple):
    """Each element as `planes` of a kind in `DTYPE_NAMES`. Two planes are scaled for each block."""

    kind: str
    planes: int = 1

    @property
    def dtype(self) -> DType:
        return _DTYPES[self.kind]

    @property
    def depth(self) -> int:
        """Of a step."""
        return STEP_BYTES // self.dtype.itemsize

    @property
    def is_plain_half(self) -> bool:
        return self.kind in ("f16", "bf16") and self.planes == 1


@dataclass(frozen=True)
class Source:
    """`parts` is 2 if the product is complex, and then the second operand's lines are `doubled`."""

    access: Access
    deep: bool
    form: Form
    parts: int
    doubled: bool

    @property
    def patch(self) -> tuple[int, int]:
        """The lines and the depth that a thread reads."""
        depth = WIDEST_ACCESS // self.form.dtype.itemsize // self.parts
        return PATCH_LINES >> self.doubled, depth


class Job(NamedTuple):
    """One operand's constants. `sizes` count its blocks, in the order of the source's memory."""

    blocks: Any
    sizes: tuple[Divisor, ...]
    lines: Any
    depth: Any
    source: Steps
    target: Steps
    scales: Steps


@dataclass(frozen=True)
class PackKernel:
    """Its buffers are the verdict's, then each source, its target and its scales.

    A `guarded` kernel with two planes raises the verdict if they are not enough. One with three
    runs only if the verdict has been raised. It `overlaps` the next launch.
    """

    sources: tuple[Source, ...]
    guarded: bool
    overlaps: bool
    follows: bool

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=BLOCKS_PER_SM, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.packing_kernel import build

        return build(self)


class Packed(NamedTuple):
    """`product` reads the packed operands. Its k counts real elements of one plane.

    `scales` has a float32 for each block of each operand, with a column for each step.
    """

    product: Product
    launches: tuple[Launch, ...]
    scales: tuple[Matrix, ...] = ()


def source_of(
    x: Matrix, sizes: tuple[int, int], form: Form, parts: int = 1, doubled: bool = False
) -> Source:
    deep = is_deep(x)
    source = Source(Access.of(x), deep, form, parts, doubled)
    run = min(source.patch[deep], WIDEST_ACCESS // x.dtype.itemsize)
    access = Access.of(x if deep else x.transposed, run)
    return (
        replace(source, access=access) if access.run == run and sizes[deep] % run == 0 else source
    )


class Copy(NamedTuple):
    """A batch of matrices, with a row for each line, that is to be packed."""

    source: Source
    job: Job
    buffers: tuple[Buffer, ...]

    @staticmethod
    def of(source: Source, shape: tuple[int, int], batch: Sequence[int], *matrices: Matrix) -> Copy:
        """`matrices` are the operand, its target and its scales."""
        steps = ceil_div(shape[1] * source.parts, source.form.depth)
        bands = ceil_div(shape[0] << source.doubled, LINES)
        sizes = *((steps, bands) if source.deep else (bands, steps)), *batch
        job = Job(math.prod(sizes), tuple(map(Divisor.of, sizes)), *shape, *map(Steps.of, matrices))
        return Copy(source, job, tuple(each for x in matrices for each in buffers_of(x)))


def launch(copies: Sequence[Copy], limits: Limits, verdict: Buffer | None = None) -> Launch:
    sources, jobs, _ = zip(*copies, strict=True)
    buffers = [buffer for each in copies for buffer in each.buffers]
    blocks = sum(job.blocks for job in jobs)
    if verdict is not None:  # few, so that a launch with nothing to do is short
        blocks = min(blocks, BLOCKS_PER_SM * limits.sm_count)
    # Starting beside a kernel that fills shared memory leaves little L1, which narrow reads need.
    overlaps = limits.architecture >= 90
    needs_cache = blocks > limits.sm_count and any(x.access.run == 1 for x in sources)
    kernel = PackKernel(sources, verdict is not None, overlaps, overlaps and not needs_cache)
    return Launch(kernel, blocks, (verdict or buffers[0], *buffers), jobs, as_tuple=True)


def pack(
    product: Product,
    forms: tuple[Form | None, Form | None],
    scratch: Scratch,
    limits: Limits,
    verdict: Buffer | None = None,
) -> Packed:
    """An operand without a form stays where it is."""
    parts = 2 if product.accumulator.kind == "c" else 1
    operands, lines = [product.a, product.b.transposed], (product.m, product.n)
    copies, all_scales = [], []
    for i, (x, form) in enumerate(zip(operands, forms, strict=True)):
        if form is None:
            continue
        source = source_of(x, (lines[i], product.k), form, parts, doubled=parts == 2 and i == 1)
        batch = [size if step else 1 for size, step in zip(product.batch, x.batch, strict=True)]
        rows, steps = lines[i] << source.doubled, ceil_div(product.k * parts, form.depth)
        operands[i] = scratch.matrix(form.dtype, rows, steps * form.depth * form.planes, batch)
        scales = operands[i]
        if form.planes == 2:
            scales = scratch.matrix(np.dtype(np.float32), ceil_div(rows, LINES), steps, batch)
            all_scales.append(scales)
        copies.append(Copy.of(source, (lines[i], product.k), batch, x, operands[i], scales))
    if not copies:
        return Packed(product, ())
    packed = replace(product, k=product.k * parts, a=operands[0], b=operands[1].transposed)
    return Packed(packed, (launch(copies, limits, verdict),), tuple(all_scales))
