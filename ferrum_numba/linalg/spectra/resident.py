"""The GPU kernel that reduces a Hermitian matrix which its blocks hold in shared memory.

The rows are dealt out to a crew of blocks. For each reflector a block passes once over its own,
subtracting the last reflector's share and multiplying by the next one's tail, and mails two numbers
for each row to all the others. Every block then works out the same vectors from them. Each word of
the mail carries its step, so there is no fence and no barrier among the blocks.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import SharedBundles, reduce_to_first_lane
from ferrum_numba.backends.cuda.elements import load_elements, store_elements
from ferrum_numba.backends.cuda.launch import Resources
from ferrum_numba.backends.cuda.limits import WARP, Limits
from ferrum_numba.blas.sums import add, multiply_add, zero
from ferrum_numba.core.layout import WIDEST_ACCESS
from ferrum_numba.jit.bundles import Carried, choose, from_words, pairwise, repeating, to_words
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.values import Value, constant
from ferrum_numba.linalg.numbers import conjugate, like, real_part, squared_modulus
from ferrum_numba.linalg.spectra.arithmetic import Reflector, only_if
from ferrum_numba.linalg.spectra.waves.staged import Wave
from ferrum_numba.linalg.spectra.waves.steps import Body, run_waves

_VECTORS = _V, _W, _TAIL = range(3)  # the lines of shared memory that come before the rows
_STATIC_BYTES, _SHARED_STEP = 2 << 10, 1 << 10
_ROWS_ALONE, _ROWS_FOR_A_BLOCK = 128, 16  # below which more blocks would only add to the mail
_THREADS = 256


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

    def __init__(self, spec: Resident, wave: Any, given: Any, item: Value, member: Value) -> None:
        self.spec, self.wave, self.given, self.item, self.member = spec, wave, given, item, member
        self.dtype, self.n, self.warps = given.matrix.dtype, given.size, spec.threads // WARP
        self.run, self.zero = WIDEST_ACCESS // self.dtype.itemsize, zero(self.dtype)
        self.warp = ptx_sync.shuffle("idx", ptx.thread_index() >> 5, 0)  # known to be uniform
        self.columns = [ptx.thread_index() + i * spec.threads for i in range(spec.columns)]
        self.rows = (self.n - member + given.crew - 1) // given.crew
        self.last_row = member + (self.rows - 1) * given.crew
        self.mail = given.mail[item]
        self.form, self.norm = (_Sum(self.warps, real_part(self.zero), self.zero) for _ in range(2))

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

    def _fetch(self) -> tuple[_Column, ...]:
        given, last = self.given, self.n - 1
        for row in loop(self.warp, self.rows, self.warps):
            source = given.matrix[self.item][self.member + row * given.crew]
            for j in loop(self.wave.lane, given.pitch, WARP):
                self._put(len(_VECTORS) + row, j, [only_if(j <= last, source[minimum(j, last)])])
        found = (
            only_if(j <= last, given.column[self.item][minimum(j, last)]) for j in self.columns
        )
        return tuple(_Column(self.zero, self.zero, rest) for rest in found)

    def _share_vectors(self, pivot: Value, held: tuple[_Column, ...]) -> None:
        pairs = [*zip(self.columns, held, strict=True)]
        tails = [only_if(j > pivot, own.rest) for j, own in pairs]
        for (j, own), tail in zip(pairs, tails, strict=True):
            for line, number in zip(_VECTORS, (own.v, own.w, tail), strict=True):
                self._put(line, j, [number], j < self.given.pitch)
        self.norm.offer(
            [*map(squared_modulus, tails)], [(own.rest, j == pivot) for j, own in pairs]
        )

    def _pass_over(self, pivot: Value, first: Value) -> None:
        """A warp takes some of the rows together, which shares the loads of the vectors."""
        given, lane, run = self.given, self.wave.lane, self.run
        wanted = [first + more for more in range(self.spec.together)]
        rows = [minimum(row, self.rows - 1) for row in wanted]
        numbers = [self.member + row * given.crew for row in rows]
        factors = [[-self._get(line, i)[0] for line in (_V, _W)] for i in numbers]
        dots = Carried((self.zero,) * len(rows))
        for j in loop((pivot & -run) + lane * run, given.pitch, WARP * run, rolled=True):
            v, w, tail = (self._get(line, j, run) for line in _VECTORS)
            old, totals = [self._get(len(_VECTORS) + row, j, run) for row in rows], []
            for row, elements, (own_v, own_w) in zip(wanted, old, factors, strict=True):
                new = [
                    multiply_add(own_v, conjugate(y), multiply_add(own_w, conjugate(x), a))
                    for a, x, y in zip(elements, v, w, strict=True)
                ]
                self._put(len(_VECTORS) + row, j, new, row < self.rows)
                totals.append(pairwise(add, [a * x for a, x in zip(new, tail, strict=True)]))
            dots.set(add(dots.get(), tuple(totals)))
        self.wave.sync()
        edges = [self._get(len(_VECTORS) + row, pivot)[0] for row in rows]
        sums = reduce_to_first_lane(dots.get(), add)
        for row, i, letter in zip(wanted, numbers, zip(edges, sums, strict=True), strict=True):
            stamp = (pivot + 1).astype(np.uint64) << 32
            words = [word.astype(np.uint64) | stamp for word in to_words(letter)]
            for at in range(0, len(words), 2):
                address = self.mail[pivot & 1][at // 2].address_of(i)
                ptx_sync.store_volatile(
                    address, 0, words[at : at + 2], (lane == 0) & (row < self.rows)
                )

    def _collect(self, pivot: Value) -> list[Any]:
        """For each of a thread's columns, that row's element at the pivot and its product."""
        example, stamp = (self.zero, self.zero), (pivot + 1).view(np.uint32)
        boxes = [self.mail[pivot & 1][at] for at in range(len(to_words(example)) // 2)]
        letters = Carried((example,) * len(self.columns))
        with repeating() as stop_if:
            found, has_come = [], []
            for j in self.columns:
                is_due = (j >= pivot) & (j < self.n)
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

    def _reflect(self, pivot: Value, held: tuple[_Column, ...]) -> tuple[_Column, ...]:
        given, item, (tail, alpha) = self.given, self.item, self.norm.result()
        reflector, records = Reflector.of(alpha, tail), self.last_row == self.n - 1
        v = [
            choose(j == pivot, like(alpha, 1.0), only_if(j > pivot, own.rest * reflector.scale))
            for j, own in zip(self.columns, held, strict=True)
        ]
        edges, dots = zip(*self._collect(pivot), strict=True)
        products = [edge + dot * reflector.scale for edge, dot in zip(edges, dots, strict=True)]
        self.form.offer(
            [real_part(conjugate(x) * product) for x, product in zip(v, products, strict=True)],
            [(product, j == pivot) for j, product in zip(self.columns, products, strict=True)],
        )
        form, product = self.form.result()
        multiple = 0.5 * squared_modulus(reflector.tau) * form
        at_pivot = product * reflector.tau - like(product, multiple)
        w = [product * reflector.tau - x * multiple for x, product in zip(v, products, strict=True)]
        rest = [a - x * conjugate(at_pivot) - y for a, x, y in zip(edges, v, w, strict=True)]

        def record() -> None:
            for j, x, a in zip(self.columns, v, rest, strict=True):
                given.reflectors[item][pivot].scatter(j, x, (j > pivot) & (j < self.n))
                given.diagonal[item].scatter(j, real_part(a), j == pivot)
            for target, number in ((given.beside, reflector.beta), (given.taus, reflector.tau)):
                target[item].scatter(pivot, number, ptx.thread_index() == 0)

        when(records, record)
        return tuple(map(_Column, v, w, rest))

    def reduce(self) -> None:
        """A block leaves with its last row, lest mail that it has yet to read be overwritten."""
        own, stride = (x * self.spec.together for x in (self.warp, self.warps))
        held, done = Carried(self._fetch()), Carried(constant(0, np.int32))
        for pivot in loop(constant(0, np.int32), self.last_row + 1, rolled=True):
            self._share_vectors(pivot, held.get())
            for first in loop(done.get() + own, self.rows, stride, rolled=True):
                self._pass_over(pivot, first)
            was_ours = self.member + done.get() * self.given.crew == pivot
            done.set(done.get() + was_ours.astype(np.int32))
            goes_on = (pivot < self.last_row) | (pivot == self.n - 1)
            when(goes_on, lambda pivot=pivot: held.set(self._reflect(pivot, held.get())))  # type: ignore[misc]
        ptx.barrier()


@dataclass(frozen=True)
class Resident(Body):
    """A thread has so many `columns`, and a warp takes so many rows `together`.

    It goes on from a `column` that is yet to be reflected. The `crews` take the items in turn.
    """

    threads: int
    columns: int
    together: int
    shared_bytes: int = field(repr=False)
    in_crews: bool = field(repr=False)
    algorithm = "Householder reduction in shared memory"

    @property
    def block(self) -> Resources:
        return Resources(self.threads, self.shared_bytes, together=self.in_crews)

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        for item in loop(place[0], given.items, given.crews, rolled=True):
            _Share(self, wave, given, item, place[1]).reduce()


def _pitch(size: int, itemsize: int) -> int:
    return size + -size % (WIDEST_ACCESS // itemsize)


def _most_rows(size: int, itemsize: int, limits: Limits) -> int:
    line = _pitch(size, itemsize) * itemsize
    return (limits.shared_per_block - _STATIC_BYTES) // line - len(_VECTORS)


def can_reside(size: int, itemsize: int, limits: Limits) -> bool:
    return size <= _most_rows(size, itemsize, limits) * limits.sm_count


def reduce_resident(matrix: Any, **arrays: Any) -> None:
    """The `mail` must be zero."""
    (items, size, _), itemsize, limits = matrix.shape, matrix.itemsize, matrix.device.limits
    spread = min(limits.sm_count // items, size // _ROWS_FOR_A_BLOCK) if size > _ROWS_ALONE else 1
    crew = max(-(-size // _most_rows(size, itemsize, limits)), spread)
    crews = min(items, limits.sm_count // crew) if crew > 1 else items
    rows, pitch = -(-size // crew), _pitch(size, itemsize)
    nbytes = -(-(rows + len(_VECTORS)) * pitch * itemsize // _SHARED_STEP) * _SHARED_STEP
    # Every warp repeats the work on the vectors, so more pay only for many rows on an idle SM.
    neighbours = min(
        -(-crews * crew // limits.sm_count), limits.shared_per_sm // (nbytes + _STATIC_BYTES)
    )
    threads = _THREADS // 2 if neighbours > 3 else _THREADS
    threads = 2 * _THREADS if neighbours < 2 and rows > 4 * _ROWS_FOR_A_BLOCK else threads
    together = 4 if rows >= 4 * threads // WARP and itemsize < WIDEST_ACCESS else 2
    run_waves(
        Resident(threads, -(-size // threads), together, nbytes, crew > 1), (crews, crew),
        matrix=matrix, **arrays, items=items, crews=crews, crew=crew, size=size, pitch=pitch,
    )  # fmt: skip
