"""Batches of tiny matrices: a block moves a run of them through shared memory."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda.division import Divisor
from ferrum_numba.backends.cuda.launch import Launch, Resources
from ferrum_numba.backends.cuda.limits import MAX_THREADS, Limits
from ferrum_numba.blas.cuda.operands import (
    Access,
    Ending,
    Steps,
    Targets,
    buffers_of,
    ending_buffers,
)
from ferrum_numba.blas.cuda.routes import Route
from ferrum_numba.blas.cuda.tiny_boxes import COLUMN, ITEM, ROW, Box, Crew, Side, least_conflicting
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.core.layout import WIDEST_ACCESS, alignment_of

_LARGEST_BESIDE_TALL = 32
_LONGEST_RAGGED_BYTES = 300
_LEAST_ITEMS = 256  # fewer are one wave of any kernel, and not worth compiling one for their size
_LEAST_ROWS = 256  # of a tall matrix that is taken row by row, and 64 times as many in all
_THREADS, _THREADS_PER_SM = 128, 640  # the second leaves each thread 96 registers
_MOST_SUM_BYTES = 128  # in a thread's registers
_LEAST_BYTES, _MOST_BYTES = 64, 256  # that a thread loads: enough in flight, and room for 28 warps
_LEAST_ALONG = 512  # items on the axes that a run follows, so that few blocks are part empty


class Constants(NamedTuple):
    """A run follows the `inner` axes of the batch, which have so many `items`.

    `blocks` are the runs along those, and then the sizes of the other axes.
    """

    items: Any
    inner: tuple[Divisor, ...]
    blocks: tuple[Divisor, ...]
    a: Steps
    b: Steps
    targets: Targets


class Operand(NamedTuple):
    """It has a row for each line. A `flat` one's run of items is one piece of memory."""

    box: Box
    access: Access
    flat: bool


@dataclass(frozen=True)
class TinyKernel:
    """With `flat`, the ending has one row for all the results along the inner axes."""

    crew: Crew
    a: Operand
    b: Operand
    sums: Box
    ending: Ending
    flat: bool
    copies_async: bool
    follows: bool

    @property
    def resources(self) -> Resources:
        shared = max(self.a.box.nbytes + self.b.box.nbytes, self.sums.nbytes)
        return Resources(
            self.crew.threads,
            shared,
            max(1, _THREADS_PER_SM // self.crew.threads),
            follows=self.follows,
        )

    def build(self) -> Any:
        from ferrum_numba.blas.cuda.tiny_kernel import build

        return build(self)


def _row_by_row(product: Product) -> Product:
    """The rows of a tall `a` as a batch that shares `b`. Several in an item save loads of `b`."""
    together = product.a.has_dense_rows and product.n * product.k >= 256
    m = math.gcd(product.m, 4) if together else 1
    rows = product.with_each(
        lambda x: replace(x, down=x.down * (m > 1), batch=(m * x.down, *x.batch))
    )
    b = replace(product.b, batch=(0, *product.b.batch))
    return replace(rows, m=m, batch=(product.m // m, *product.batch), b=b)


def _largest(product: Product) -> int:
    """The size up to which this kernel beat tiles on an H100. Their tensor cores win sooner."""
    if product.a.dtype.itemsize <= 2:
        return 32 if product.k % 8 == product.n % 8 == 0 else 40
    return 64 if product.accumulator == np.complex64 else 48


def _as_batch(product: Product) -> Product | None:
    tall = product if product.m >= product.n else product.transposed
    line_bytes = tall.k * tall.a.dtype.itemsize
    # Lines that follow on from each other can be read in wide accesses here, though each is not.
    ragged = tall.n == 1 and tall.a.has_dense_rows and line_bytes % WIDEST_ACCESS
    depth = 1 if ragged and line_bytes <= _LONGEST_RAGGED_BYTES else tall.k
    if max(tall.m, depth) <= _largest(product):
        return product if product.count >= _LEAST_ITEMS else None
    enough = tall.m >= _LEAST_ROWS and tall.m * tall.count >= 64 * _LEAST_ROWS
    fits = max(tall.n, depth) <= _LARGEST_BESIDE_TALL and not tall.triangle
    return _row_by_row(tall) if enough and fits else None


def _inner_axes(product: Product) -> tuple[int, ...]:
    """Fewer items will do if they share an operand, which a block then loads only once."""
    least = _LEAST_ALONG if product.a.batch[0] and product.b.batch[0] else _LEAST_ALONG // 8
    counts = itertools.accumulate(product.batch, operator.mul)
    return product.batch[: 1 + sum(count < least for count in counts)]


def _crew(product: Product, inner: tuple[int, ...]) -> Crew:
    """The patch of results for a thread that takes the fewest instructions and shared loads."""
    m, n, k, operands = product.m, product.n, product.k, (product.a, product.b.transposed)
    moving = [any(x.batch[: len(inner)]) for x in operands]
    sizes = [size * k * x.dtype.itemsize for size, x in zip((m, n), operands, strict=True)]
    nbytes = list(itertools.compress(sizes, moving)) or [m * n * product.accumulator.itemsize]
    widest = [WIDEST_ACCESS // abs(x.down) if x.transposed.has_dense_rows else 1 for x in operands]

    # Wide shared loads leave time for smaller patches, whose blocks overlap better.
    room = _MOST_BYTES // (2 if n % 4 == k % 4 == 0 and product.accumulator != np.float64 else 1)

    def cost(sides: tuple[Side, ...]) -> tuple[float, float]:
        threads, each = sides[0].threads * sides[1].threads, sides[0].each * sides[1].each
        loads = sum(3 * side.each + side.each / side.run for side in sides)
        return max(sum(nbytes) / threads, room), threads * (each + loads)

    most = _MOST_SUM_BYTES // product.accumulator.itemsize
    patches = ((i, j) for i in range(1, m + 1) for j in range(1, min(n, most // i) + 1))
    rows, columns = min((tuple(map(Side.of, (m, n), each, widest)) for each in patches), key=cost)
    threads = rows.threads * columns.threads
    held = max(sum(nbytes), m * n * product.accumulator.itemsize)
    rounds = 1 << (max(1, min(_LEAST_BYTES * threads // held, 8)).bit_length() - 1)
    # So that every block's first item is aligned, and its results are whole runs.
    multiple = WIDEST_ACCESS // alignment_of(*(x * rounds for x in nbytes))
    by_item = any(0 < abs(x.batch[0]) < max(abs(x.down), abs(x.across)) for x in operands)
    items = max(1, _THREADS // threads // multiple) * multiple
    if items * threads > 2 * _THREADS:
        items = max(1, _THREADS // threads)
    return Crew(items, rounds, rows, columns, by_item)


def _box(x: Matrix, shape: tuple[int, ...], itemsize: int) -> Box:
    strides = x.batch[0], x.down, x.across
    order = sorted(range(3), key=lambda axis: (shape[axis] == 1, abs(strides[axis]) or math.inf))
    return Box(itemsize, shape, tuple(order), 1)


def _is_flat(x: Matrix, box: Box, inner: tuple[int, ...]) -> bool:
    """Whether the items along these axes are dense and follow on from each other."""
    item, down, across = replace(box, itemsize=x.dtype.itemsize).padded().pitches
    steps = itertools.accumulate(inner[:-1], operator.mul, initial=item)
    follow_on = all(map(operator.eq, x.batch, steps)) and (x.down, x.across) == (down, across)
    return follow_on and item == box.size // box.shape[ITEM] * x.dtype.itemsize


def _operand(
    x: Matrix, shape: tuple[int, ...], inner: tuple[int, ...], copies_async: bool
) -> Operand:
    """With the longest runs that it allows. An asynchronous copy can stop within the last."""
    size, outer = x.dtype.itemsize, x.batch[len(inner) :]
    box = _box(x, shape if any(x.batch[: len(inner)]) else (1, *shape[1:]), size)
    first, strides = box.order[0], [x.batch[0], x.down, x.across]
    if flat := _is_flat(x, box, inner):
        whole = math.prod((*inner, *shape[1:])) * size
        aligned = alignment_of(x.first_alignment, x.offset, *outer, box.size * size)
        aligned = aligned if copies_async and aligned >= 4 else math.gcd(aligned, whole)
    elif strides.pop(first) == size:
        along = [box.shape[first] * size, inner[0] * size * (first == ITEM)]
        aligned = alignment_of(x.first_alignment, x.offset, *strides, *x.batch[1:], *along)
    else:
        aligned = x.element_alignment
    run = max(1, aligned // size)
    return Operand(replace(box, run=run), Access(x.dtype, run, aligned, x.conjugate), flat)


def _as_one_row(product: Product, box: Box, inner: tuple[int, ...]) -> Product | None:
    """For the ending, if each of its matrices is flat, or the same all along the inner axes."""

    def varies(x: Matrix) -> bool:
        return any((x.down, x.across, *x.batch[: len(inner)]))

    matrices = filter(varies, (product.out, *product.terms.values()))
    if product.triangle or not all(_is_flat(x, box, inner) for x in matrices):
        return None
    row = product.with_each(
        lambda x: replace(
            x, down=0, across=x.dtype.itemsize * varies(x), batch=(*x.batch[len(inner) :], 0)
        )
    )
    return replace(row, m=1, n=math.prod(inner) * product.m * product.n)


def _padded(crew: Crew, a: Box, b: Box, sums: Box) -> tuple[Crew, Box, Box, Box]:
    """With the fewest bank conflicts, and runs of lines that the boxes can give."""
    sides = [
        side._replace(run=box.padded().widest(ROW, side.run))
        for side, box in ((crew.rows, a), (crew.columns, b))
    ]
    crew = crew._replace(rows=sides[0], columns=sides[1])
    item, *numbers = crew.share(np.minimum(np.arange(crew.threads), crew.workers - 1))
    starts = [side.starts(x, np.minimum)[0][0] for side, x in zip(sides, numbers, strict=True)]

    def operand(box: Box, side: Side, start: Any) -> Box:
        def run(x: Box) -> int:
            return x.widest(ROW, side.run) * x.widest(COLUMN, box.shape[COLUMN])

        # Asynchronous copies of 16 bytes into padded rows are up to 40% slower.
        boxes = box.swizzles() if box.run * box.itemsize == WIDEST_ACCESS else box.paddings()
        boxes = (x for x in boxes if run(x) >= side.run)
        return least_conflicting(boxes, (item, start, 0), run, side.each * box.shape[COLUMN])

    each = crew.rows.each * crew.columns.each
    sums = least_conflicting(
        sums.paddings(), (item, *starts), lambda x: x.widest(COLUMN, crew.columns.run), each
    )
    return crew, operand(a, sides[0], starts[0]), operand(b, sides[1], starts[1]), sums


def launches(product: Product, limits: Limits) -> Route | None:
    """Also for a tall matrix times a tiny one."""
    batch = _as_batch(product) if product.k else None
    if batch is None:
        return None
    product, inner, copies_async = batch, _inner_axes(batch), limits.architecture >= 80
    crew = _crew(product, inner)
    m, n, k, run = product.m, product.n, product.k, crew.items * crew.rounds
    items, outer = math.prod(inner), product.batch[len(inner) :]
    matrices = product.a, product.b.transposed
    a = _operand(matrices[0], (run, m, k), inner, copies_async)
    b = _operand(matrices[1], (run, n, k), inner, copies_async)
    sums = _box(product.out, (run, m, n), product.accumulator.itemsize)
    if row := _as_one_row(product, sums, inner):
        ending = Ending.of(row, Access.widest(row.out, math.gcd(row.n, sums.size)))
    else:
        ending = Ending.of(product, None if sums.order[0] == COLUMN else Access.of(product.out))
    crew, *boxes = _padded(crew, a.box, b.box, replace(sums, run=ending.out.run))
    kernel = TinyKernel(
        crew, a._replace(box=boxes[0]), b._replace(box=boxes[1]), boxes[2], ending,
        row is not None, copies_async, limits.architecture >= 90,
    )  # fmt: skip
    too_many = len(inner) > 1 and round_up(items, run) >= 2**31
    threads, shared_bytes = kernel.resources[:2]
    if too_many or threads > MAX_THREADS or shared_bytes > limits.shared_per_block:
        return None
    blocks = ceil_div(items, run), *outer
    constants = Constants(
        items, tuple(map(Divisor.of, inner)), tuple(map(Divisor.of, blocks)),
        Steps.of(matrices[0]), Steps.of(matrices[1]), Targets.of(row or product),
    )  # fmt: skip
    buffers = *buffers_of(product.a), *buffers_of(product.b), *ending_buffers(product)
    launch = Launch(kernel, math.prod(blocks), buffers, constants, as_tuple=True)
    return Route(f"tiny matrices, {run} to a block", (launch,))
