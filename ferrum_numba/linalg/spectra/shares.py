"""A GPU block's share in reducing a matrix that a crew of blocks holds in shared memory.

The rows are dealt out. For each reflector a block passes once over its own, subtracting what the
last ones take away and multiplying by the next one's tail, and mails two numbers for each row to
all the others. Every block then works out the same vectors from them. Each word of the mail carries
its step, so there is no fence and no barrier among the blocks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, reduce_to_first_lane
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, choose, from_words, pairwise, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, like, real_part, squared_modulus
from ferrum_numba.linalg.spectra.arithmetic import Reflector, only_if
from ferrum_numba.linalg.spectra.panels import LEFT, RIGHT

# Lines of shared memory. Each side has a v and a w, and then come the rows.
_TAIL, _V, _W = range(3)


def lines_of_vectors(sides: int) -> int:
    return 1 + 2 * sides


class _Pass(NamedTuple):
    """Over this block's `rows` of so many in all, which start at the line `top`.

    The vectors along its rows, and along its columns, are so many lines beyond _V and _W.
    """

    pivot: Value
    box: Any
    due: Value  # the first of the rows that are mailed
    rows: Value
    in_all: Value
    top: Any
    across: Any = 0
    down: Any = 0


class _Column(NamedTuple):
    """A thread's elements of the last reflector's two vectors, and of the column that they left."""

    v: Any
    w: Any
    rest: Any


class _Sum:
    """Over a block, together with the element of one thread."""

    def __init__(self, warps: int, term: Value, element: Any) -> None:
        self.warps = warps
        self.terms, self.element = SharedBundles(term, warps), SharedBundles(element, 1)

    def offer(self, terms: list[Value], elements: list[tuple[Any, Value]]) -> None:
        thread = ptx.thread_index()
        total = reduce_to_first_lane(pairwise(add, terms), add)
        self.terms.put(thread >> 5, total, thread & WARP - 1 == 0)
        for element, is_wanted in elements:
            self.element.put(0, element, is_wanted)
        ptx.barrier()

    def result(self) -> tuple[Value, Any]:
        return pairwise(add, [self.terms.get(i) for i in range(self.warps)]), self.element.get(0)


class _Share:
    """One block's part of one matrix."""

    def __init__(self, spec: Any, wave: Any, given: Any, item: Value, member: Value) -> None:
        self.spec, self.wave, self.given, self.item, self.member = spec, wave, given, item, member
        self.dtype, self.warps = given.matrix.dtype, spec.threads // WARP
        self.run, self.zero = WIDEST_ACCESS // self.dtype.itemsize, zero(self.dtype)
        self.warp = ptx_sync.shuffle("idx", ptx.thread_index() >> 5, 0)  # known to be uniform
        self.columns = [ptx.thread_index() + i * spec.threads for i in range(spec.columns)]
        self.mail, self.norm = given.mail[item], self._new_sum()

    def _new_sum(self) -> _Sum:
        return _Sum(self.warps, real_part(self.zero), self.zero)

    def _own(self, rows: Value) -> Value:
        return (rows - self.member + self.given.crew - 1) // self.given.crew

    def _address(self, line: Any, j: Value) -> Value:
        return self.wave.shared + (line * self.given.pitch + j) * self.dtype.itemsize

    def _get(self, line: Any, j: Value, count: int = 1) -> list[Any]:
        size = count * self.dtype.itemsize
        return load_elements(
            self._address(line, j), 0, self.dtype, count, size, True, ptx.load_shared
        )

    def _put(self, line: Any, j: Value, numbers: list[Any], where: Any = True) -> None:
        size = len(numbers) * self.dtype.itemsize
        store_elements(
            self._address(line, j), 0, self.dtype, numbers, size, where, ptx.store_shared
        )

    def _fetch(self, top: Any, rows: Value, length: Value, element: Callable[..., Any]) -> None:
        for row in loop(self.warp, rows, self.warps):
            i = self.member + row * self.given.crew
            for j in loop(self.wave.lane, self.given.pitch, WARP):
                self._put(top + row, j, [only_if(j < length, element(i, minimum(j, length - 1)))])

    def _first_column(self) -> Carried:
        column, last = self.given.column[self.item], self.given.columns - 1
        found = (only_if(j <= last, column[minimum(j, last)]) for j in self.columns)
        return Carried(tuple(_Column(self.zero, self.zero, rest) for rest in found))

    def _share_vectors(self, step: _Pass, held: tuple[_Column, ...]) -> None:
        pairs, pivot = [*zip(self.columns, held, strict=True)], step.pivot
        tails = [only_if(j > pivot, own.rest) for j, own in pairs]
        for (j, own), tail in zip(pairs, tails, strict=True):
            for line, x in ((_V + step.down, own.v), (_W + step.across, own.w), (_TAIL, tail)):
                self._put(line, j, [x], j < self.given.pitch)
        self.norm.offer(
            [*map(squared_modulus, tails)], [(own.rest, j == pivot) for j, own in pairs]
        )

    def _pass_over(self, step: _Pass, first: Value) -> None:
        """A warp takes some of the rows together, which shares the loads of the vectors."""
        given, lane, run, pivot = self.given, self.wave.lane, self.run, step.pivot
        wanted = [first + more for more in range(self.spec.together)]
        rows = [minimum(row, step.rows - 1) for row in wanted]
        numbers = [self.member + row * given.crew for row in rows]
        factors = [[-self._get(line + step.down, i)[0] for line in (_V, _W)] for i in numbers]
        dots, along = Carried((self.zero,) * len(rows)), (_V + step.across, _W + step.across, _TAIL)
        for j in loop((pivot & -run) + lane * run, given.pitch, WARP * run, rolled=True):
            v, w, tail = (self._get(line, j, run) for line in along)
            old, totals = [self._get(step.top + row, j, run) for row in rows], []
            for row, elements, (own_v, own_w) in zip(wanted, old, factors, strict=True):
                new = [
                    multiply_add(own_v, conjugate(y), multiply_add(own_w, conjugate(x), a))
                    for a, x, y in zip(elements, v, w, strict=True)
                ]
                self._put(step.top + row, j, new, row < step.rows)
                totals.append(pairwise(add, [a * x for a, x in zip(new, tail, strict=True)]))
            dots.set(add(dots.get(), tuple(totals)))
        self.wave.sync()
        edges = [self._get(step.top + row, pivot)[0] for row in rows]
        sums = reduce_to_first_lane(dots.get(), add)
        for row, i, letter in zip(wanted, numbers, zip(edges, sums, strict=True), strict=True):
            stamp = (pivot + 1).astype(np.uint64) << 32
            words = [word.astype(np.uint64) | stamp for word in to_words(letter)]
            for at in range(0, len(words), 2):
                address = self.mail[step.box][at // 2].address_of(i)
                ptx_sync.store_volatile(
                    address, 0, words[at : at + 2], (lane == 0) & (row < step.rows)
                )

    def _multiply(self, step: _Pass, held: tuple[_Column, ...], done: Value) -> None:
        """All but the block's first rows, which are `done`."""
        self._share_vectors(step, held)
        own, stride = (x * self.spec.together for x in (self.warp, self.warps))
        for first in loop(done + own, step.rows, stride, rolled=True):
            self._pass_over(step, first)

    def _count(self, done: Carried, pivot: Value) -> None:
        was_ours = self.member + done.get() * self.given.crew == pivot
        done.set(done.get() + was_ours.astype(np.int32))

    def _collect(self, step: _Pass) -> list[Any]:
        """For each of a thread's columns, that row's element at the pivot and its product."""
        example, stamp = (self.zero, self.zero), (step.pivot + 1).view(np.uint32)
        boxes = [self.mail[step.box][at] for at in range(len(to_words(example)) // 2)]
        letters = Carried((example,) * len(self.columns))
        with repeating() as stop_if:
            found, has_come = [], []
            for j in self.columns:
                is_due = (j >= step.due) & (j < step.in_all)
                words = [
                    word
                    for box in boxes
                    for word in ptx_sync.load_volatile(box.address_of(j), 0, np.uint64, 2, is_due)
                ]
                found.append(from_words(example, [word.astype(np.uint32) for word in words]))
                has_come += [~is_due | ((word >> 32).astype(np.uint32) == stamp) for word in words]
            letters.set(tuple(found))
            stop_if(pairwise(operator.and_, has_come))
        return [*letters.get()]

    def _reflector(self, step: _Pass, held: tuple[_Column, ...]) -> tuple[Any, ...]:
        """And a thread's elements of its vector, of the pivot's column, and of their product."""
        pivot, (tail, alpha) = step.pivot, self.norm.result()
        reflector = Reflector.of(alpha, tail)
        v = [
            choose(j == pivot, like(alpha, 1.0), only_if(j > pivot, own.rest * reflector.scale))
            for j, own in zip(self.columns, held, strict=True)
        ]
        edges, dots = zip(*self._collect(step), strict=True)
        products = [edge + dot * reflector.scale for edge, dot in zip(edges, dots, strict=True)]
        return reflector, v, edges, products


class Tridiagonalizing(_Share):
    def _reflect(self, step: _Pass, held: tuple[_Column, ...], records: Value) -> Any:
        given, item, pivot = self.given, self.item, step.pivot
        reflector, v, edges, products = self._reflector(step, held)
        (total := self._new_sum()).offer(
            [real_part(conjugate(x) * product) for x, product in zip(v, products, strict=True)],
            [(product, j == pivot) for j, product in zip(self.columns, products, strict=True)],
        )
        form, product = total.result()
        multiple = 0.5 * squared_modulus(reflector.tau) * form
        at_pivot = product * reflector.tau - like(product, multiple)
        w = [product * reflector.tau - x * multiple for x, product in zip(v, products, strict=True)]
        rest = [a - x * conjugate(at_pivot) - y for a, x, y in zip(edges, v, w, strict=True)]

        def record() -> None:
            for j, x, a in zip(self.columns, v, rest, strict=True):
                given.from_left[item][pivot].scatter(j, x, (j > pivot) & (j < given.rows))
                given.diagonal[item].scatter(j, real_part(a), j == pivot)
            given.beside[item].scatter(pivot, reflector.beta, ptx.thread_index() == 0)
            given.taus[item][LEFT].scatter(pivot, reflector.tau, ptx.thread_index() == 0)

        when(records, record)
        return tuple(map(_Column, v, w, rest))

    def reduce(self) -> None:
        """A block leaves with its last row, lest mail that it has yet to read be overwritten."""
        n, matrix, top = self.given.rows, self.given.matrix[self.item], lines_of_vectors(1)
        rows = self._own(n)
        last_row = self.member + (rows - 1) * self.given.crew
        self._fetch(top, rows, n, lambda i, j: matrix[i][j])
        held, done = self._first_column(), Carried(constant(0, np.int32))

        def reflect(step: _Pass) -> None:
            held.set(self._reflect(step, held.get(), last_row == n - 1))

        for pivot in loop(constant(0, np.int32), last_row + 1, rolled=True):
            step = _Pass(pivot, pivot & 1, pivot, rows, n, top)
            self._multiply(step, held.get(), done.get())
            self._count(done, pivot)
            when((pivot < last_row) | (pivot == n - 1), partial(reflect, step))
        ptx.barrier()


class Bidiagonalizing(_Share):
    """It has rows of the matrix for the reflectors from the right, and of the adjoint for the rest.

    Every block mails at least its last row, so that none runs ahead and overwrites unread mail.
    """

    def _record(self, side: int, pivot: Value, reflector: Reflector, v: list[Any]) -> None:
        given, item, leads = self.given, self.item, ptx.thread_index() == 0
        vectors, length, betas = (
            (given.from_left, given.rows, given.diagonal),
            (given.from_right, given.columns, given.beside),
        )[side]
        kept = conjugate if side == RIGHT else lambda number: number
        for j, x in zip(self.columns, v, strict=True):
            vectors[item][pivot].scatter(j, kept(x), (j > pivot) & (j < length))
        betas[item].scatter(pivot, reflector.beta, leads)
        given.taus[item][side].scatter(pivot, kept(reflector.tau), leads)

    def _reflect(self, step: _Pass, side: int, held: tuple[_Column, ...]) -> Any:
        reflector, v, edges, products = self._reflector(step, held)
        records = self.member == self.given.crew - 1
        when(records, partial(self._record, side, step.pivot, reflector, v))
        ptx.barrier()  # before the vectors are overwritten
        first, w = step.pivot + int(side == LEFT), [x * reflector.tau for x in products]
        return tuple(
            _Column(x, *only_if((j >= first) & (j < step.in_all), (y, edge - y)))
            for j, x, y, edge in zip(self.columns, v, w, edges, strict=True)
        )

    def reduce(self) -> None:
        given, matrix, top = self.given, self.given.matrix[self.item], lines_of_vectors(2)
        sizes = {RIGHT: given.rows, LEFT: given.columns}
        rows = {side: self._own(size) for side, size in sizes.items()}
        tops = {RIGHT: top, LEFT: top + rows[RIGHT]}
        self._fetch(tops[RIGHT], rows[RIGHT], given.columns, lambda i, j: matrix[i][j])
        self._fetch(tops[LEFT], rows[LEFT], given.rows, lambda i, j: conjugate(matrix[j][i]))
        for line, j in product((_V + 2 * RIGHT, _W + 2 * LEFT), self.columns):
            self._put(line, j, [self.zero], j < given.pitch)
        held, done = self._first_column(), Carried(constant(0, np.int32))
        for pivot in loop(constant(0, np.int32), given.columns, rolled=True):
            for side, size in sizes.items():
                due, lines = minimum(pivot, size - given.crew), (2 * side, 2 * (1 - side))
                step = _Pass(pivot, side, due, rows[side], size, tops[side], *lines)
                self._multiply(step, held.get(), minimum(done.get(), rows[side] - 1))
                held.set(self._reflect(step, side, held.get()))
            self._count(done, pivot)
