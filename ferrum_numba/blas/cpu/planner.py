"""A matrix product as a program: the loops over blocks, and the buffers between its kernels.

A thread claims a block of columns and a share of the rows. For each block of the depth it packs `b`
once, into the second-level cache, and runs all its rows past that. Threads never wait for each
other, and how the rows and columns are shared out changes no sum.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.linking import cpu_plan
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Loop, Slot, Stage
from ferrum_numba.backends.cpu.records import RecordKernel, Span
from ferrum_numba.blas.cpu.blocks import EVERYWHERE, Band, Place, specialised
from ferrum_numba.blas.cpu.methods import (
    Method,
    choose,
    even_block,
    is_stored_as,
    lanes_for,
    reals_in,
)
from ferrum_numba.blas.cpu.multiplying import Dots, Pitches, Progress
from ferrum_numba.blas.cpu.packing import Pack, Panels
from ferrum_numba.blas.cpu.writing import Operand, Parts, Write
from ferrum_numba.blas.problem import Gemm
from ferrum_numba.blas.product import Matrix, Product
from ferrum_numba.core.integers import ceil_div, power_of_two, round_up
from ferrum_numba.core.plans import Plan, Task
from ferrum_numba.core.promotion import real_dtype

_CYCLES_PER_THREAD = 100_000  # outlasts asking for one
_CLAIMS_PER_THREAD = 4
_LEAST_SHARED_ROWS = 128  # each share packs `b` again
_MOST_SUMS_BYTES = 4 << 20

Body = tuple[Call | Loop, ...]


class _Axis:
    """Cut into `shares`, which threads claim, of blocks that are `turns` of a loop."""

    def __init__(self, size: int, block: int, shares: int | None = None) -> None:
        blocks = max(1, ceil_div(size, block))
        self.size, self.block = size, block
        self.turns = Counter(ceil_div(blocks, shares or blocks))
        self.shares = Counter(ceil_div(blocks, self.turns.count))
        self.share = block * self.turns.count
        self.within = Linear.of(self.turns) * block
        self.start = Linear.of(self.shares) * self.share + self.within

    def span(self) -> Span:
        return Span(self.size - self.start, self.block)

    def repeat(self, *body: Call | Loop) -> Body:
        return (Loop(self.turns, body),) if self.turns.count > 1 else body

    @property
    def whole_shares(self) -> _Axis:
        """With each share as one block."""
        axis = _Axis(self.size, self.share)
        axis.shares, axis.start = self.shares, Linear.of(self.shares) * self.share
        return axis


def _threads(product: Product) -> int:
    m, n, k, accumulator = product.m, product.n, product.k, product.accumulator
    arithmetic = m * n * k * reals_in(accumulator) * accumulator.itemsize // 64
    traffic = (m * k + k * n + m * n) * accumulator.itemsize // 32
    cycles = product.count * (arithmetic + traffic + 4)
    return threads_for(cycles, _CYCLES_PER_THREAD)


def _order(x: Matrix, columns: int) -> str:
    if x.by_value:
        return "value"
    return "dense" if x.has_dense_rows or columns == 1 else "scattered" if x.across else "same"


def _band(rows: _Axis, columns: _Axis, triangle: str) -> Band:
    diagonal = rows.start + columns.start * -1
    start = diagonal if triangle == "upper" else -EVERYWHERE
    return Band(start, diagonal + 1 if triangle == "lower" else EVERYWHERE)


class _Blocks:
    """One product's axes, and the calls for a block of it."""

    def __init__(self, method: Method) -> None:
        self.method, self.product = method, (product := method.product)
        self.threads = _threads(product)
        self.items = _Axis(product.batch[0], method.items)
        self.outer = [Counter(size) for size in product.batch[1:]]
        self.columns = _Axis(product.n, self._column_block())
        self.depth = _Axis(product.k, method.depth, method.parts)
        self.is_split = self.depth.shares.count > 1
        self.is_direct = (
            not (product.terms or product.triangle or product.finish.epilogue or self.is_split)
            and is_stored_as(product.out, product.accumulator)
            and _order(product.out, product.n) == "dense"
        )
        self.rows = _Axis(product.m, method.rows, self._row_shares())

    def _column_block(self) -> int:
        """Narrower, where that gives threads more to claim and nothing more to pack."""
        method, product = self.method, self.product
        if self.threads == 1 or method.packs_a or isinstance(method.kernel, Dots):
            return method.columns
        wanted = ceil_div(_CLAIMS_PER_THREAD * self.threads, product.count * method.parts)
        if not method.packs_b:  # whose rows are best read in long runs, and `a`'s are free to share
            shared_rows = 1 if method.shares_a_stream(self.threads) else product.m
            wanted = ceil_div(self.threads, product.count * method.parts * shared_rows)
        return even_block(product.n, min(method.columns, product.n // wanted), method.kernel.width)

    def _row_shares(self) -> int:
        method, product = self.method, self.product
        others = self.items.shares.count * self.columns.shares.count * self.depth.shares.count
        others *= product.count // product.batch[0]
        shares = 1
        if self.threads > 1:
            shares = ceil_div(_CLAIMS_PER_THREAD * self.threads, others)
            packs_tiles = method.packs_b and not isinstance(method.kernel, Dots)
            if packs_tiles or method.shares_a_stream(self.threads):
                affordable = max(product.m // _LEAST_SHARED_ROWS, ceil_div(self.threads, others))
                shares = min(shares, affordable)
        if not self.is_direct and self.depth.turns.count > 1:
            sums_bytes = product.m * self.columns.block * product.accumulator.itemsize
            shares = max(shares, ceil_div(sums_bytes, _MOST_SUMS_BYTES))
        return shares

    def _place(self, x: Matrix, rows: _Axis, columns: _Axis) -> Place:
        address = Linear.of(Slot(x.slot))
        if x.by_value:
            return Place(
                address, Linear.of(Slot(x.slot, True)) if x.dtype.itemsize > 8 else 0, 0, 0
            )
        address += Linear(x.offset, dict(zip(self.outer, x.batch[1:], strict=True)))
        address += self.items.start * x.batch[0] + rows.start * x.down + columns.start * x.across
        return Place(address, x.batch[0], x.down, x.across)

    def _pack(
        self, x: Matrix, rows: _Axis, columns: _Axis, width: int, lanes: int
    ) -> tuple[Panels, Body]:
        dtypes = x.dtype, (accumulator := self.product.accumulator)
        if is_stored_as(x, accumulator) and accumulator.itemsize <= 8:  # only bits are moved
            dtypes = (np.dtype(f"i{accumulator.itemsize}"),) * 2
        lanes = max(lanes, 2)
        height, across = min(rows.block, rows.size), min(columns.block, columns.size)
        order = "across" if _order(x, across) == "dense" else "scattered"
        if order != "across" and height > 1 and x.transposed.has_dense_rows:
            order, lanes = "down", min(lanes, 8)
            height = round_up(height, lanes)
        row = round_up(width, lanes) * accumulator.itemsize
        row += CACHE_LINE * (row % 1024 == 0)  # spreads the rows over the cache's sets
        panel = height * row
        if across > width:  # so does this, and `Tiles` needs a whole number of bytes a column
            panel = round_up(panel + 1, width * accumulator.itemsize)
        item = panel * ceil_div(across, width)
        items = self.items.span() if x.batch[0] else Span(1, 1)
        address = Buffer().holding(item * items.whole)
        target = Panels(address, item if x.batch[0] else 0, panel, row, width)
        spans = items, rows.span(), columns.span()
        kernel = Pack(*dtypes, order, lanes)
        return target, (self._call(kernel, *spans, self._place(x, rows, columns), target),)

    def _along_depth(self, x: Matrix, rows: _Axis) -> tuple[Place, Body]:
        accumulator, depth = self.product.accumulator, self.depth
        packed, calls = self._pack(x, rows, depth, depth.block, lanes_for(depth.size, accumulator))
        return Place(packed.address, packed.item, packed.row, accumulator.itemsize), calls

    def _a(self) -> tuple[Place, int, Body]:
        """Where it is, the bytes from one tile's rows to the next's, and any packing."""
        a, height, size = self.product.a, self.method.kernel.rows, self.product.accumulator.itemsize
        if self.method.packs_a == "panels":
            lanes = power_of_two(height)
            packed, calls = self._pack(a.transposed, self.depth, self.rows, height, lanes)
            return Place(packed.address, packed.item, size, packed.row), packed.panel, calls
        place, calls = self._place(a, self.rows, self.depth), ()
        if self.method.packs_a == "rows":
            place, calls = self._along_depth(a, self.rows)
        return place, height * place.down, calls

    def _b(self) -> tuple[Place, int, Body]:
        """The same, with the bytes from one tile's columns to the next's, for each column."""
        b, kernel, size = self.product.b, self.method.kernel, self.product.accumulator.itemsize
        if not self.method.packs_b:
            return self._place(b, self.depth, self.columns), size, ()
        if isinstance(kernel, Dots):
            place, calls = self._along_depth(b.transposed, self.columns)
            return place.transposed, 0, calls
        packed, calls = self._pack(b, self.depth, self.columns, kernel.width, kernel.lanes)
        place = Place(packed.address, packed.item, packed.row, size)
        return place, packed.panel // kernel.width, calls

    def _call(self, kernel: RecordKernel, *records: Any) -> Call:
        call = kernel.on(*records)
        return specialised(call) if self.method.is_unrolled else call

    def _multiply(self, a: Place, b: Place, pitches: Pitches, sums: Place) -> Body:
        kernel, n, done = self.method.kernel, self.product.n, self.columns.start

        def call(kernel: RecordKernel, start: int, stop: int, *others: Any) -> Call:
            columns = Span(stop - done, self.columns.block)
            spans = self.items.span(), self.rows.span(), columns, self.depth.span()
            progress = Progress(self.depth.within, start - done)
            return self._call(kernel, *spans, a, b, sums, progress, self.method.ahead, *others)

        if isinstance(kernel, Dots):
            return (call(kernel, 0, n),)
        band, rest = _band(self.rows, self.columns, self.product.triangle), n % kernel.width
        masked = kernel.masked or rest % kernel.lanes > 0
        edge = replace(kernel, vectors=ceil_div(rest, kernel.lanes), masked=masked)
        if not rest or edge == kernel:
            return (call(kernel, 0, n, pitches, band),)
        ranges = (kernel, 0, n - rest), (edge, n - rest, n)
        return tuple(call(*each, pitches, band) for each in ranges if each[1] < each[2])

    def _write(self, rows: _Axis, columns: _Axis, sums: Place, parts: Parts) -> Call:
        product = self.product
        if product.n == 1 < product.m:  # a column is written as a row
            product, rows, columns, sums = product.transposed, columns, rows, sums.transposed
        widest = max(real_dtype(x).itemsize for x in (product.finish.dtype, product.accumulator))
        out, *terms = (
            Operand(x.dtype, _order(x, product.n)) for x in (product.out, *product.terms.values())
        )
        named = tuple(zip(product.terms, terms, strict=True))
        lanes = vector_bytes() // widest
        kernel = Write(product.finish, product.accumulator, out, named, lanes, parts.count > 1)
        places = [self._place(x, rows, columns) for x in (product.out, *product.terms.values())]
        spans = self.items.span(), rows.span(), columns.span()
        band = _band(rows, columns, product.triangle)
        return self._call(kernel, *spans, band, parts, sums, *places)

    def _sums_buffer(self, rows: int, columns: int, copies: int, shared: bool = False) -> Place:
        itemsize = self.product.accumulator.itemsize
        down = min(columns, self.product.n) * itemsize
        if down > CACHE_LINE:
            down = round_up(down, CACHE_LINE) + CACHE_LINE * (down % 1024 == 0)
        item = min(rows, self.product.m) * down
        return Place(Buffer(shared).holding(item * copies), item, down, itemsize)

    def _stage(self, axes: list[_Axis], body: Body) -> Stage:
        counters = [*(axis.shares for axis in axes), *self.outer]
        stage = Stage(tuple(counter for counter in counters if counter.count > 1), body)
        return replace(stage, threads=min(self.threads, stage.items))

    def stages(self) -> list[Stage]:
        product, items, rows, columns = self.product, self.items, self.rows, self.columns
        depth, shares, alone = self.depth, self.rows.whole_shares, Parts(1, 0)
        after_block: Body = ()
        after_share: Body = ()
        later: list[Stage] = []
        if self.is_direct:
            sums = self._place(product.out, rows, columns)
        elif self.is_split:
            copies = depth.shares.count * items.size
            whole = self._sums_buffer(rows.size, columns.size, copies, shared=True)
            parts = Parts(depth.shares.count, items.size * whole.item)
            first = whole.address + items.start * whole.item + columns.start * whole.across
            part = Linear.of(depth.shares) * parts.step
            sums = whole._replace(address=first + part + rows.start * whole.down)
            totals = whole._replace(address=first + shares.start * whole.down)
            write = self._write(shares, columns, totals, parts)
            later = [replace(self._stage([shares, columns, items], (write,)), threads=1)]
        elif depth.turns.count > 1:
            sums = self._sums_buffer(rows.share, columns.block, items.block)
            after_share = (self._write(shares, columns, sums, alone),)
            sums = sums._replace(address=sums.address + rows.within * sums.down)
        else:
            sums = self._sums_buffer(rows.block, columns.block, items.block)
            after_block = (self._write(rows, columns, sums, alone),)
        (a, a_pitch, pack_a), (b, b_pitch, pack_b) = self._a(), self._b()
        multiply = self._multiply(a, b, Pitches(a_pitch, b_pitch), sums)
        body = depth.repeat(*pack_b, *rows.repeat(*pack_a, *multiply, *after_block))
        return [self._stage([rows, columns, depth, items], (*body, *after_share)), *later]


def schedule(product: Product) -> tuple[str, list[Stage]]:
    """The algorithm's name, and stages that are one phase of a `cpu_plan`."""
    blocks = _Blocks(choose(product))
    return blocks.method.name + ", split depth" * blocks.is_split, blocks.stages()


def plan(task: Task[Gemm]) -> Plan:
    product = Product.of(task)
    algorithm, stages = schedule(product)
    return cpu_plan(algorithm, [stages], product.scratch_slot)
