"""The kernel that `tiny` describes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import (
    load_elements,
    load_parts,
    store_elements,
    store_parts,
)
from ferrum_numba.blas.cuda.factors import load_factors
from ferrum_numba.blas.cuda.operands import Access, Steps
from ferrum_numba.blas.cuda.tiny import Constants, Operand, TinyKernel
from ferrum_numba.blas.cuda.tiny_boxes import COLUMN, ITEM, Box, Side
from ferrum_numba.blas.cuda.writing import Writer, address_of
from ferrum_numba.blas.sums import multiply_add, zero
from ferrum_numba.core.integers import ceil_div
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, both, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant

_UNROLLED_PRODUCTS = 256  # a longer sum is a loop, which compiles sooner


def _signed(number: Any) -> Value:
    return number.view(np.int32) if isinstance(number, Value) else constant(number, np.int32)


class _Block:
    def __init__(self, spec: TinyKernel, shared: Value, given: Constants) -> None:
        self.spec, self.given, self.crew = spec, given, spec.crew
        self.homes = shared, shared + spec.a.box.nbytes
        # The mask tells the compiler the range, so that it can simplify divisions.
        self.thread = (
            ptx.thread_index().view(np.uint32) & (1 << (self.crew.threads - 1).bit_length()) - 1
        )
        number, *self.outer = coordinates_of(ptx.block_index().view(np.uint32), given.blocks)
        run = spec.sums.shape[ITEM]
        self.first = number.astype(np.int64) * run
        self.items = minimum(given.items - self.first, run).astype(np.int32)
        item, row, column = self.crew.share(minimum(self.thread, self.crew.workers - 1))
        self.own_items = [item + self.crew.items * i for i in range(self.crew.rounds)]
        self.starts = self.crew.rows.starts(row, minimum), self.crew.columns.starts(column, minimum)

    def coordinates(self, item: Any) -> list[Value]:
        """In the whole batch, of one of the block's items."""
        number = self.first + item
        if len(self.given.inner) == 1:
            return [number, *self.outer]
        return [*coordinates_of(number.astype(np.uint32), self.given.inner), *self.outer]

    def runs_of(self, box: Box, together: int) -> Iterator[list[tuple[Value, Condition]]]:
        """This thread's runs, a few at a time: where each starts, and whether it is in the box."""
        step = self.crew.threads * box.run
        count = ceil_div(box.size, step)
        turns = ceil_div(count, together)
        together, own = ceil_div(count, turns), self.thread * box.run
        if turns == 1:
            starts = range(0, box.size, step)
            yield [(own + at, at + step <= box.size or own < box.size - at) for at in starts]
            return
        whole = box.size % (step * together) == 0
        for turn in loop(constant(0, np.uint32), turns):
            places = [own + turn * (step * together) + step * i for i in range(together)]
            yield [(at, whole or at < box.size) for at in places]

    def _source(self, x: Operand, first: Value, steps: Steps, at: Value) -> tuple[Value, Value]:
        """A run's address, and how many of its bytes belong to the batch."""
        box, nbytes = x.box, x.box.run * x.box.itemsize
        if x.flat:
            left = (self.items * (box.size // box.shape[ITEM]) - _signed(at)) * box.itemsize
            start = address_of(first, steps, self.coordinates(0), 0, 0)
            return start + at * box.itemsize, where(left < 0, 0, minimum(left, nbytes))
        item, row, column = box.place(at)
        address = address_of(first, steps, self.coordinates(item), row, column)
        return address, where(_signed(item) < self.items, nbytes, 0)

    def fetch(self, x: Operand, first: Value, steps: Steps, home: Value) -> None:
        """As it is stored, with zeros for items beyond the batch."""
        box, aligned = x.box, x.access.alignment
        nbytes, word = box.run * box.itemsize, np.dtype(f"u{min(4, box.run * box.itemsize)}")
        for runs in self.runs_of(box, 8):
            held = []
            for at, inside in runs:
                source, available = self._source(x, first, steps, at)
                target = home + box.offset(box.place(at))
                if self.spec.copies_async and aligned == nbytes >= 4:
                    when(
                        inside, partial(ptx_async.copy_async, target, 0, source, nbytes, available)
                    )
                    continue
                valid = both(inside, available > 0)
                words = load_parts(source, 0, word, nbytes // word.itemsize, aligned, valid)
                held.append((target, words, inside))
            for target, words, inside in held:
                store_parts(target, 0, words, nbytes, inside, ptx.store_shared)

    def _factors(self, which: int, item: Value, k: Any, depth: int) -> list[list[Any]]:
        """For each of the thread's rows, or columns, its next `depth` elements."""
        x, side = (self.spec.a, self.crew.rows) if which == 0 else (self.spec.b, self.crew.columns)
        box, run = x.box, x.box.widest(COLUMN, x.box.shape[COLUMN], depth)
        count = run * side.run
        access = Access(x.access.dtype, count, count * box.itemsize, x.access.conjugate)
        load = partial(load_factors, access, self.spec.ending.accumulator, load=ptx.load_shared)
        lines: list[list[Any]] = []
        for start, _ in self.starts[which]:
            offsets = [box.offset((item, start, k + i)) for i in range(0, depth, run)]
            held = [x for offset in offsets for x in load(self.homes[which] + offset)]
            lines += [held[line :: side.run] for line in range(side.run)]
        return lines

    def _add_products(
        self, sums: Sequence[Any], item: Value, k: Any, depth: int
    ) -> tuple[Any, ...]:
        pairs = list(itertools.product(*(self._factors(which, item, k, depth) for which in (0, 1))))
        for i in range(depth):
            sums = [
                multiply_add(x[i], y[i], total) for (x, y), total in zip(pairs, sums, strict=True)
            ]
        return tuple(sums)

    def multiply(self, item: Value) -> tuple[Any, ...]:
        """The thread's patch of one item's sums, row by row."""
        boxes, each = (
            (self.spec.a.box, self.spec.b.box),
            self.crew.rows.each * self.crew.columns.each,
        )
        k = boxes[0].shape[COLUMN]
        depth = min(4, max(2, *(box.widest(COLUMN, k) for box in boxes)))
        sums, done = (zero(self.spec.ending.accumulator),) * each, 0
        if each * k > _UNROLLED_PRODUCTS:
            total, done = Carried(sums), k - k % depth
            for start in loop(constant(0, np.uint32), done, depth):
                total.set(self._add_products(total.get(), item, start, depth))
            sums = total.get()
        for first in range(done, k, depth):
            sums = self._add_products(sums, item, first, min(depth, k - first))
        return sums

    def _runs_along(self, which: int, side: Side, run: int) -> Iterator[tuple[int, Any, Condition]]:
        for number, (start, exists) in enumerate(self.starts[which]):
            for i in range(0, side.run, run):
                yield number * side.run + i, start + i, exists

    def lay_out(self, item: Value, sums: Sequence[Any]) -> None:
        box, crew, dtype = self.spec.sums, self.crew, self.spec.ending.accumulator
        run = box.widest(COLUMN, crew.columns.run)
        works = crew.workers == crew.threads or self.thread < crew.workers
        for i, row, has_row in self._runs_along(0, crew.rows, 1):
            for j, column, has_column in self._runs_along(1, crew.columns, run):
                target = self.homes[0] + box.offset((item, row, column))
                numbers = sums[i * crew.columns.each + j :][:run]
                valid = both(works, both(has_row, has_column))
                store_elements(
                    target, 0, dtype, numbers, run * box.itemsize, valid, ptx.store_shared
                )

    def drain(self, buffers: Sequence[Value]) -> None:
        box, ending, origin = self.spec.sums, self.spec.ending, constant(0, np.int32)
        aligned = min(WIDEST_ACCESS, box.run * box.itemsize)
        writer = partial(Writer, ending, buffers, self.given.targets)

        def sums(at: Value, inside: Condition) -> list[Any]:
            source = self.homes[0] + box.offset(box.place(at))
            return load_elements(
                source, 0, ending.accumulator, box.run, aligned, inside, ptx.load_shared
            )

        if self.spec.flat:
            row = writer(self.outer, origin, self.first * (box.size // box.shape[ITEM]))
            row.columns = minimum(row.columns, box.size)
        for runs in self.runs_of(box, max(2, 8 // box.run, 4 * (box.run <= 4))):
            if self.spec.flat:
                row.write([(0, _signed(at), sums(at, inside)) for at, inside in runs])
                continue
            for at, inside in runs:
                item, *place = map(_signed, box.place(at))
                valid = both(inside, item < self.items)
                own = writer(self.coordinates(item), origin, origin)
                own.write([(place[0], place[1], sums(at, inside))], valid)


def build(spec: TinyKernel) -> Any:
    @unrolled
    def multiply_run(shared: Value, buffers: tuple[Value, ...], given: Constants) -> None:
        block = _Block(spec, ptx.shared_address(shared), given)
        ptx_async.follow_earlier_launches(spec.follows)
        block.fetch(spec.a, buffers[0], given.a, block.homes[0])
        block.fetch(spec.b, buffers[1], given.b, block.homes[1])
        if spec.copies_async:
            ptx_async.commit_copies()
            ptx_async.wait_for_copies(0)
        ptx.barrier()
        patches = [block.multiply(item) for item in block.own_items]
        ptx.barrier()  # the sums take the operands' place
        for item, sums in zip(block.own_items, patches, strict=True):
            block.lay_out(item, sums)
        ptx.barrier()
        block.drain(buffers[2:])

    @cuda_jit
    def tiny_matrices(buffers: tuple[int, ...], constants: Constants) -> None:
        """Operands come in and results go out in memory's order, whichever thread needs them.

        In between, a thread has a patch of one item's sums. Several blocks share an SM, so some
        load while others multiply.
        """
        multiply_run(cuda.shared.array(0, np.complex128), buffers, constants)

    return tiny_matrices
