"""A matrix times one vector or a few, and batches of dot products: one pass over the matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import SECTOR, WARP, Limits
from ferrum_numba.blas.cuda.operands import (
    Access,
    Ending,
    Steps,
    Targets,
    buffers_of,
    ending_buffers,
)
from ferrum_numba.blas.cuda.parts import in_parts
from ferrum_numba.blas.cuda.routes import Route, Scratch
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div, power_of_two, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.core.promotion import is_half

THREADS = 256
_BLOCKS_PER_SM = 2  # with their loads, twice what it takes to keep the memory busy
_MOST_VECTORS = 4  # past this, tiles are quicker
_LEAST_FOR_SEVERAL = 1 << 16  # elements; fewer are not worth a kernel for each number of vectors
_MOST_SUM_BYTES = 128  # a thread's, all of which the block's reduction puts in shared memory
_DEEP_BYTES, _ACROSS_BYTES = 128, 512  # that neighbouring threads read side by side, given the work
_SHORT = 4096  # they read only a sector, if that lets one block take a whole k this short
_LOADS = 8  # in flight for each thread, or more if they are narrow
_LINES = 4  # that share the loads of the vectors
_WAVES = 8  # of blocks; with fewer but more than one, the last leaves the memory idle
_LEAST_TURNS = 4  # of a thread's loop, which take about as long as a second launch
_LONGEST_PART = 1 << 30


class Constants(NamedTuple):
    """A slot is a few lines of one item and one part of k, and `sizes` number them in that order.

    2**`group` threads share a slot, and their numbers are 2**`apart` apart.
    """

    slots: Any
    sizes: tuple[Divisor, ...]
    group: Any
    apart: Any
    span: Any
    k: Any
    vectors: Steps
    matrix: Steps
    targets: Targets


@dataclass(frozen=True)
class VectorKernel:
    """A thread takes `steps` patches of `lines` by `depth` at a time, for `width` vectors.

    Runs of the matrix lie along the depth if that is more than 1, and otherwise across the lines.
    """

    vectors: Access
    matrix: Access
    width: int
    lines: int
    depth: int
    steps: int
    ending: Ending
    follows: bool

    @property
    def resources(self) -> Resources:
        return Resources(THREADS, blocks_per_sm=_BLOCKS_PER_SM, follows=self.follows)

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.vector_kernel import build

        return build(self)


class _Patch(NamedTuple):
    vectors: Access
    matrix: Access
    lines: int
    depth: int
    width: int

    @property
    def steps(self) -> int:
        loads = self.lines * self.depth // self.matrix.run
        wanted = _LOADS * min(4, WIDEST_ACCESS // (self.matrix.run * self.matrix.dtype.itemsize))
        crowded = self.width * self.lines > 8 * self.matrix.run or self.width * self.lines > 16
        return max(1, min(wanted // loads, 2 * _LOADS) // (2 if crowded else 1))


def _is_deep(matrix: Matrix, k: int) -> bool:
    """Whether k has a smaller stride than the lines, or than the items if there is one line."""
    beside = abs(matrix.down or matrix.batch[0])
    return k > 1 and (not beside or abs(matrix.across) <= beside)


def _patch(product: Product, width: int, deep: bool) -> _Patch:
    vectors, matrix = product.a, product.b.transposed
    most = max(1, _MOST_SUM_BYTES // (width * product.accumulator.itemsize))
    lines = min(_LINES, most) if product.n > 2 else 1
    if not deep:
        access = Access.of(product.b, min(Access.widest(product.b, product.n).run, most))
        return _Patch(Access.of(vectors), access, access.run if access.run > 1 else lines, 1, width)
    # With several vectors that are not dense, neighbours must have neighbouring k.
    in_runs = vectors.has_dense_rows or width == 1
    access = Access.widest(matrix, product.k) if in_runs else Access.of(matrix)
    run = min(access.run, Access.widest(vectors, product.k).run)
    return _Patch(Access.of(vectors, run), access, lines, access.run, width)


def _shares(slots: int, k: int, patch: _Patch, deep: bool, limits: Limits) -> tuple[int, int]:
    """The threads that share a slot, and the parts of k."""
    wave, positions = limits.sm_count * _BLOCKS_PER_SM * THREADS, k // patch.depth
    itemsize = patch.matrix.dtype.itemsize
    if deep:
        per_line = _DEEP_BYTES // (patch.depth * itemsize)
        one_turn = power_of_two(ceil_div(positions, patch.steps))
        group = min(per_line, WARP, max(per_line // 4, one_turn), power_of_two(positions))
        most, wanted = THREADS, wave * _WAVES
    else:
        nbytes = patch.lines * itemsize
        is_small = slots * k * nbytes <= limits.l2_bytes // 4  # so that a launch counts for more
        least = SECTOR if is_small and k <= _SHORT else _ACROSS_BYTES
        side_by_side = min(WARP, ceil_div(least, nbytes), power_of_two(slots))
        group, most, wanted = 1, THREADS // side_by_side, wave
    while group < most and 2 * slots * group <= wanted and group * patch.steps < positions:
        group *= 2
    turns, waves, parts = positions // (group * patch.steps), slots * group / wave, 1
    if waves < 0.45 and turns > _LEAST_TURNS:  # some SMs would have no block
        parts = min(int(1 / waves), turns // 2)
    elif waves < _WAVES / 2 and turns > _LEAST_TURNS * (2 if waves > 1 else 16):
        parts = min(int(_WAVES / waves), turns // _LEAST_TURNS)
    return group, max(parts, ceil_div(k, _LONGEST_PART))


def launches(product: Product, limits: Limits) -> Route | None:
    """The vectors are the rows of `a`, and the lines are the columns of `b`."""
    if product.m > product.n or (product.n == 1 and not any(product.b.batch)):
        product = product.transposed
    vectors, matrix, k = product.a, product.b.transposed, product.k
    most = 2 if is_half(matrix.dtype) and product.n >= 64 else _MOST_VECTORS  # tensor cores
    worth_it = product.m == 1 or product.n * k * product.count >= _LEAST_FOR_SEVERAL
    if product.m > most or product.triangle or not k or not worth_it:
        return None
    width, deep = power_of_two(product.m), _is_deep(matrix, k)
    patch = _patch(product, width, deep)
    each = ceil_div(product.n, patch.lines)
    group, parts = _shares(each * product.count, k, patch, deep, limits)
    span = round_up(ceil_div(k, parts), group * patch.depth)
    parts = ceil_div(k, span)
    if (slots := each * product.count * parts) + THREADS >= 2**31:
        return None
    scratch = Scratch(product.scratch_slot)
    partial, finishing = in_parts(product, parts, scratch, limits)
    kernel = VectorKernel(
        patch.vectors, patch.matrix, width, patch.lines, patch.depth, patch.steps,
        Ending.of(partial, Access.of(partial.out)), limits.architecture >= 90,
    )  # fmt: skip
    constants = Constants(
        slots, tuple(map(Divisor.of, (each, *product.batch, parts))), group.bit_length() - 1,
        0 if deep else (THREADS // group).bit_length() - 1, span, k,
        Steps.of(vectors), Steps.of(matrix), Targets.of(partial),
    )  # fmt: skip
    buffers = *buffers_of(vectors), *buffers_of(matrix), *ending_buffers(partial)
    launch = Launch(kernel, ceil_div(slots * group, THREADS), buffers, constants, as_tuple=True)
    algorithm = f"matrix by vectors, {'along' if deep else 'across'} its lines"
    algorithm += f", in {parts} parts" if parts > 1 else ""
    return Route(algorithm, (launch, *finishing), scratch.nbytes)
