"""The kernel that merges two halves in divide and conquer (Gu and Eisenstat, 1995).

A block of a tridiagonal matrix is its two halves plus a matrix of rank one. A block of a bidiagonal
matrix has one more column than rows, and is its halves plus the row between them. Its last value is
always the zero of that extra column, whose left vector stands for the next row.

A block's values are in no order. Beside its vectors it keeps their `first` and `last` elements,
which are all that the next merge reads, so that values alone cost only n**2 operations.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.blas.sums import add
from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, when, where
from ferrum_numba.jit.functions import absolute, copysign, hypot
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.linalg.spectra.arithmetic import epsilon, larger, only_if, power_below
from ferrum_numba.linalg.numbers import like, square_root
from ferrum_numba.linalg.spectra.secular import Equation, Root
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave, clamped
from ferrum_numba.linalg.spectra.waves.steps import Body

PHASES = ("begin", "sort", "deflate", "solve", "reweigh", "mix", "multiply")


class Numbers(NamedTuple):
    """A number for each value. A block's own, such as its `unit`, is at its start."""

    values: Any
    first: Any
    last: Any
    # In ascending order:
    keys: Any
    couplings: Any
    heads: Any
    tails: Any
    cosines: Any
    sines: Any
    # After deflation:
    settled: Any
    poles: Any
    weights: Any
    anchors: Any
    offsets: Any
    exact_weights: Any
    unit: Any
    reach: Any
    null_cosine: Any
    null_sine: Any


class Indices(NamedTuple):
    sources: Any
    slots: Any
    kept: Any


def rank_among(wave: Wave, key: Any, index: Value, count: Value) -> Value:
    """Where the lanes' keys come in ascending order. Equal ones keep their order."""
    own, rank = key(clamped(index, 0, count - 1)), Carried(wave.spread(constant(0, np.int32)))
    for j in loop(0, count):
        other = key(j)
        rank.set(rank.get() + ((other < own) | ((other == own) & (j < index))).astype(np.int32))
    return rank.get()


class _Merge:
    def __init__(self, singular: bool, wave: Wave, given: Any, *place: Value) -> None:
        self.singular, self.wave, self.given = singular, wave, given
        self.item, self.block, self.part = item, block, _ = place
        start, middle, end = (given.bounds[(2 * block + i) * given.leaves] for i in range(3))
        self.start, self.left, self.count = start, middle - start, end - start
        self.joins = middle < end
        self.numbers, self.indices = (
            kind(*(table[item][row].after(start) for row in range(len(kind._fields))))
            for kind, table in ((Numbers, given.numbers), (Indices, given.indices))
        )
        self.diagonal, self.beside = (x[item].after(start) for x in (given.diagonal, given.beside))
        self.zero = constant(0, given.numbers.dtype)

    def _chunks(self, stop: Value) -> Iterator[tuple[Value, Value]]:
        for at in self.wave.chunks(0, stop, self.part, self.given.parts):
            yield at, at + self.wave.lane

    def _links(self) -> tuple[Value, Value]:
        """The elements that multiply the left half's last row and the right half's first."""
        beside = only_if(self.joins, self.beside[self.left])
        if self.singular:
            return only_if(self.joins, self.diagonal[self.left - 1]), beside
        return absolute(beside), beside

    def _equation(self) -> Equation:
        numbers = self.numbers
        return Equation(
            self.wave, self.singular, numbers.poles, numbers.weights, self.indices.kept[0]
        )

    def begin(self) -> None:
        """The halves have one row each."""
        for j in loop(0, self.count):
            torn = self.diagonal[j] - absolute(self.beside[j]) - absolute(self.beside[j + 1])
            self.numbers.values[j] = self.zero if self.singular else torn
            self.numbers.first[j] = self.numbers.last[j] = self.zero + 1

    def sort(self) -> None:
        numbers, count, left = self.numbers, self.count, self.left
        to_left, to_right = self._links()
        if not self.singular:
            to_left, to_right = self.zero + 1, copysign(self.zero + 1, to_right)

        def key(j: Value) -> Value:
            if not self.singular:
                return numbers.values[j]
            return select(j == count - 1, np.inf, select(j == left - 1, -1.0, numbers.values[j]))

        def row_of(j: Value) -> tuple[Value, Value, Value]:
            first, last, is_left = numbers.first[j], numbers.last[j], j < left
            coupling = select(is_left, last * to_left, first * to_right)
            return coupling, only_if(is_left, first), only_if(~is_left | ~self.joins, last)

        for at, index in self._chunks(count):
            j = clamped(index, 0, count - 1)
            row = row_of(j)
            if self.singular:
                row = self._joining_nulls(row, row_of(left - 1), row_of(count - 1), j, at)
            rank = rank_among(self.wave, key, index, count)
            targets = numbers.keys, numbers.couplings, numbers.heads, numbers.tails
            for target, x in zip(
                (*targets, self.indices.sources), (numbers.values[j], *row, j), strict=True
            ):
                target.scatter(rank, x, index < count)

    def _joining_nulls(self, row: Any, ours: Any, theirs: Any, j: Value, at: Value) -> Any:
        """Turn the halves' null vectors, so that the second is the block's."""
        length = hypot(ours[0], theirs[0])
        turns = self.joins & (length > float(np.finfo(length.dtype).tiny))
        cosine, sine = select(turns, ours[0] / length, 1.0), only_if(turns, theirs[0] / length)

        def record() -> None:
            self.numbers.null_cosine[0], self.numbers.null_sine[0] = cosine, sine

        when(at == 0, record)
        pairs = [*zip(ours, theirs, strict=True)]
        coupled = tuple(cosine * a + sine * b for a, b in pairs)
        null = (self.zero, *(cosine * b - sine * a for a, b in pairs[1:]))
        return choose(j == self.count - 1, null, choose(j == self.left - 1, coupled, row))

    def deflate(self) -> None:
        """Settle values that are barely coupled, or can be uncoupled by turning two close ones.

        Each value gets a rotation with the latest that is still coupled, and a slot: of the value
        that this settles or, if the sine is zero, of the pole that the latest becomes.
        """
        numbers, count, zero = self.numbers, self.count, self.zero
        ends = numbers.keys[0], numbers.keys[larger(count - 1 - self.singular, 0)]
        largest = larger(*(larger(*map(absolute, pair)) for pair in (ends, self._links())))
        unit = power_below(largest)
        shrink = only_if(unit > 0, 1 / unit)
        link = absolute(self._links()[1]) * shrink
        to_weight, to_error = (
            (shrink, zero + 1) if self.singular else (square_root(link), square_root(2 * link))
        )
        tolerance, none = epsilon(zero), constant(0, np.int32)
        state = Carried((none, none, zero, zero, zero))
        for j in loop(none, count):
            kept, settled, reach, latest, latest_weight = state.get()
            key = numbers.keys[j]
            pole, weight = key * shrink, numbers.couplings[j] * to_weight
            is_free, may_turn = absolute(weight) * to_error <= tolerance, kept > self.singular
            if self.singular:  # the pole at zero always stays, apart from the others
                is_zero = self.joins & (j == 0)
                weight = select(is_zero & is_free, tolerance, weight)
                is_free, pole = is_free & ~is_zero, select(is_zero, 0.0, larger(pole, tolerance))
            length = square_root(weight * weight + latest_weight * latest_weight)
            cosine, sine, gap = weight / length, latest_weight / length, pole - latest
            turns = ~is_free & may_turn & (absolute(gap * cosine * sine) <= tolerance)
            stays, shift = ~is_free & ~turns, only_if(turns, sine * sine * gap)
            numbers.cosines[j] = only_if(turns, cosine)
            numbers.sines[j] = select(is_free, 1.0, only_if(turns, sine))
            self.indices.slots[j] = select(stays, kept - 1, settled)
            numbers.settled[settled] = select(is_free, key, (latest + shift) * unit)
            reach = reach + only_if(~is_free, weight * weight)
            now = choose(
                is_free, (latest, latest_weight), (pole - shift, select(turns, length, weight))
            )
            kept, settled = kept + stays.astype(np.int32), settled + (~stays).astype(np.int32)
            numbers.poles[larger(kept - 1, 0)], numbers.weights[larger(kept - 1, 0)] = now
            state.set((kept, settled, reach, *now))
        self.indices.kept[0], _, numbers.reach[0], *_ = state.get()
        numbers.unit[0] = unit

    def solve(self) -> None:
        numbers, equation = self.numbers, self._equation()
        kept = equation.count
        for at, index in self._chunks(self.count):
            value = Carried(numbers.settled[clamped(index - kept, 0, self.count - kept - 1)])

            def find(at: Value = at, index: Value = index, value: Carried = value) -> None:
                root = equation.root(clamped(index, 0, kept - 1), numbers.reach[0])
                numbers.anchors.put(at, root.anchor, kept)
                numbers.offsets.put(at, root.offset, kept)
                value.set(
                    select(index < kept, equation.value_of(root) * numbers.unit[0], value.get())
                )

            when(at < kept, find)
            numbers.values.put(at, value.get(), self.count)

    def reweigh(self) -> None:
        """The weights for which the computed roots are exact, which makes the vectors orthogonal."""
        numbers, equation = self.numbers, self._equation()
        kept, gap = equation.count, equation.gap
        for at, index in self._chunks(kept):
            pole = numbers.poles.run(at, kept)
            product = Carried(like(pole, 1.0))
            for i in loop(0, kept):
                distance = numbers.offsets[i] - gap(pole, numbers.anchors[i])
                product.set(
                    product.get()
                    * (distance / select(index == i, 1.0, gap(numbers.poles[i], pole)))
                )
            weight = copysign(square_root(absolute(product.get())), numbers.weights.run(at, kept))
            numbers.exact_weights.put(at, weight, kept)

    def mix(self) -> None:
        """Each lane makes a vector, in terms of the halves' vectors, and its first and last."""
        for at, index in self._chunks(where(self.given.keeps != 0, self.given.size, self.count)):
            when(self.count > 0, lambda at=at, index=index: self._mix(at, index))  # type: ignore[misc]
            for row in loop(self.count, 2 * self.given.half * self.given.keeps):
                for mixture in self._mixtures():
                    mixture[row].put(at, self.zero, self.given.size)

    def _mixtures(self) -> list[Array]:
        """For the right vectors, and then any left ones."""
        return [
            self.given.mixtures[self.item][side][self.block] for side in range(1 + self.singular)
        ]

    def _mix(self, at: Value, index: Value) -> None:
        wave, numbers, equation, size = self.wave, self.numbers, self._equation(), self.given.size
        kept, count, zero = equation.count, self.count, wave.spread(self.zero)
        own = clamped(index, 0, kept - 1)
        root = Root(numbers.anchors[own], numbers.offsets[own])
        shrink = 1 / equation.value_of(root)

        def elements(j: Value) -> tuple[Value, ...]:
            pole = numbers.poles[j]
            right = numbers.exact_weights[j] * equation.ratio(pole, root)
            if not self.singular:
                return (right,)
            return right, select(j == 0, -root.offset * shrink, pole * shrink * right)

        sides = (zero,) * (1 + self.singular)
        squares = wave.sum(
            where(at < kept, kept, 0), lambda j: tuple(x * x for x in elements(j)), sides
        )
        scales = [1 / square_root(square) for square in squares]

        def of_pole(j: Value) -> tuple[Value, ...]:
            found = zip(elements(larger(j, 0)), scales, strict=True)
            return only_if(index < kept, tuple(x * scale for x, scale in found))

        carry, out, ends = Carried(of_pole(kept - 1)), Carried(sides), Carried((zero, zero))
        carry.set(only_if(kept > 0, carry.get()))
        for back in loop(1, count + 1):
            j = count - back
            cosine, sine, slot = numbers.cosines[j], numbers.sines[j], self.indices.slots[j]

            def pass_on(slot: Value = slot) -> None:
                out.set(carry.get())
                carry.set(of_pole(slot))

            def turn_back(cosine: Value = cosine, sine: Value = sine, slot: Value = slot) -> None:
                settled = select(index == kept + slot, zero + 1, zero)
                out.set(tuple(cosine * x + sine * settled for x in carry.get()))
                carry.set(tuple(sine * x - cosine * settled for x in carry.get()))

            def write(j: Value = j) -> None:
                for mixture, x in zip(self._mixtures(), out.get(), strict=True):
                    mixture[self.indices.sources[j]].put(at, x, size)

            branch(sine == 0, pass_on, turn_back)
            when(self.given.keeps != 0, write)
            right = out.get()[0]
            ends.set(add(ends.get(), (right * numbers.heads[j], right * numbers.tails[j])))
        when(at < count, lambda: self._put_ends(at, *ends.get()))
        when(self.singular and self.joins & (self.given.keeps != 0), lambda: self._part_nulls(at))

    def _put_ends(self, at: Value, first: Value, last: Value) -> None:
        self.numbers.first.put(at, first, self.count)
        self.numbers.last.put(at, last, self.count)

    def _part_nulls(self, at: Value) -> None:
        size, mixture = self.given.size, self._mixtures()[0]
        cosine, sine = self.numbers.null_cosine[0], self.numbers.null_sine[0]
        rows = mixture[self.left - 1], mixture[self.count - 1]
        coupled, null = (row.run(at, size) for row in rows)
        rows[0].put(at, cosine * coupled - sine * null, size)
        rows[1].put(at, sine * coupled + cosine * null, size)

    def multiply(self) -> None:
        """The halves' vectors times the mixtures, for blocks too small to be worth a GEMM."""
        given, item, half = self.given, self.item, self.given.half
        zero = self.wave.spread(self.zero)
        for side in loop(constant(0, np.int32), 1 + self.singular, rolled=True):
            for row in loop(self.part, 2 * half, given.parts):
                is_right = (row >= half).astype(np.int32)
                ours = given.halves[item][side][2 * self.block + is_right][row - is_right * half]
                mixture = given.mixtures[item][side][self.block].after(is_right * half)
                for at in self.wave.chunks(0, given.size):

                    def term(
                        k: Value, at: Value = at, ours: Any = ours, mixture: Any = mixture
                    ) -> Value:
                        return mixture[k].run(at, given.size) * ours[k]

                    total = self.wave.sum(half, term, zero)
                    given.merged[item][side][self.block][row].put(at, total, given.size)


@dataclass(frozen=True)
class Merge(Body):
    """The `PHASES` from `first_phase` to `last_phase`. Several need a block to have one part.

    Blocks have room for `size` values and their halves for `half`. Those that lack some have
    zeros for the last, and a left half is full unless the right one is empty.
    """

    singular: bool
    algorithm = "divide and conquer"

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        merge = _Merge(self.singular, wave, given, *place)
        for number, name in enumerate(PHASES):
            is_due = (given.first_phase <= number) & (number <= given.last_phase)
            has_work = name in ("mix", "multiply") or merge.count > 0
            when(is_due & has_work, getattr(merge, name))
            wave.sync()
