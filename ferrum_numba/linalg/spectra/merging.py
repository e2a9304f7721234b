"""The kernel that merges the halves of blocks, and its phases after deflation."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.blas.sums import add
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import both, loop, minimum, when, where, while_loop
from ferrum_numba.jit.functions import absolute, copysign
from ferrum_numba.jit.native import branch
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.linalg.numbers import larger, like, square_root
from ferrum_numba.linalg.spectra.arithmetic import only_if
from ferrum_numba.linalg.spectra.blocks import Block
from ferrum_numba.linalg.spectra.deflation import begin, deflate, sort
from ferrum_numba.linalg.spectra.secular import Root
from ferrum_numba.linalg.spectra.waves.staged import Array, Wave, clamped
from ferrum_numba.linalg.spectra.waves.steps import Body


def solve(block: Block) -> None:
    numbers, equation = block.numbers, block.equation()
    kept = equation.count
    for at, index in block.chunks(block.count):
        value = Carried(numbers.settled[clamped(index - kept, 0, block.count - kept - 1)])

        def find(at: Value = at, index: Value = index, value: Carried = value) -> None:
            root = equation.root(index, numbers.reach[0])
            numbers.anchors.put(at, root.anchor, kept)
            numbers.offsets.put(at, root.offset, kept)
            value.set(select(index < kept, equation.value_of(root) * numbers.unit[0], value.get()))

        when(at < kept, find)
        numbers.values.put(at, value.get(), block.count)


def reweigh(block: Block) -> None:
    """Find the weights whose roots are exactly those computed, so that vectors are orthogonal."""
    numbers, equation = block.numbers, block.equation()
    kept, gap = equation.count, equation.gap
    for at, index in block.chunks(kept):
        pole = numbers.poles.run(at, kept)

        def factor(i: Value, pole: Value = pole, index: Value = index) -> Value:
            distance = numbers.offsets[i] - gap(pole, numbers.anchors[i])
            return distance / select(index == i.astype(np.int32), 1.0, gap(numbers.poles[i], pole))

        product = block.wave.sum(kept, factor, like(pole, 1.0), combine=operator.mul)
        weight = copysign(square_root(absolute(product)), numbers.weights.run(at, kept))
        numbers.exact_weights.put(at, weight, kept)


def mix(block: Block) -> None:
    """Each lane makes a vector, in terms of the halves' vectors, and its first and last."""
    wave, given = block.wave, block.given
    for at, index in block.chunks(where(given.keeps != 0, given.size, block.count)):
        when(block.count > 0, lambda at=at, index=index: _mix(block, at, index))  # type: ignore[misc]
        for row in loop(block.count + wave.member, 2 * given.half * given.keeps, wave.members):
            for mixture in _mixtures(block):
                mixture[row].put(at, block.zero, given.size)


def _mixtures(block: Block) -> list[Array]:
    """For the right vectors, and then any left ones."""
    mixtures = replace(block.given.mixtures, wave=block.wave.apart)[block.item]
    return [mixtures[side][block.number] for side in range(1 + block.singular)]


def _mix(block: Block, at: Value, index: Value) -> None:
    wave, numbers, equation, size = block.wave, block.numbers, block.equation(), block.given.size
    kept, count, zero = equation.count, block.count, wave.spread(block.zero)
    own = clamped(index, 0, kept - 1)
    root = Root(numbers.anchors[own], numbers.offsets[own])
    shrink = 1 / equation.value_of(root)

    def elements(j: Value) -> tuple[Value, ...]:
        pole = numbers.poles[j]
        right = numbers.exact_weights[j] * equation.ratio(pole, root)
        if not block.singular:
            return (right,)
        return right, select(j == 0, -root.offset * shrink, pole * shrink * right)

    sides = (zero,) * (1 + block.singular)
    squares = wave.sum(
        where(at < kept, kept, 0), lambda j: tuple(x * x for x in elements(j)), sides
    )
    scales = [1 / square_root(square) for square in squares]

    def of_pole(j: Value) -> tuple[Value, ...]:
        found = zip(elements(larger(j, 0)), scales, strict=True)
        return only_if(index < kept, tuple(x * scale for x, scale in found))

    start, stop = _stretch(block)
    carried = select(stop < count, block.indices.slots[minimum(stop, count - 1)], kept - 1)
    carry = Carried(only_if(kept > 0, of_pole(carried)))
    out, ends = Carried(sides), Carried((zero, zero))
    for back in loop(1, stop - start + 1):
        j = stop - back
        cosine, sine, slot = numbers.cosines[j], numbers.sines[j], block.indices.slots[j]

        def pass_on(slot: Value = slot) -> None:
            out.set(carry.get())
            carry.set(of_pole(slot))

        def turn_back(cosine: Value = cosine, sine: Value = sine, slot: Value = slot) -> None:
            settled = select(index == kept + slot, zero + 1, zero)
            out.set(tuple(cosine * x + sine * settled for x in carry.get()))
            carry.set(tuple(sine * x - cosine * settled for x in carry.get()))

        def write(j: Value = j) -> None:
            for mixture, x in zip(_mixtures(block), out.get(), strict=True):
                mixture[block.indices.sources[j]].put(at, x, size)

        branch(sine == 0, pass_on, turn_back)
        when(block.given.keeps != 0, write)
        right = out.get()[0]
        ends.set(add(ends.get(), (right * numbers.heads[j], right * numbers.tails[j])))
    first, last = wave.of_members(ends.get())
    when(at < count, lambda: _put_ends(block, at, first, last))
    if block.singular:
        wave.sync()
        has_nulls = block.joins & (block.given.keeps != 0)
        when(both(has_nulls, wave.member == 0), lambda: _part_nulls(block, at))


def _stretch(block: Block) -> tuple[Value, Value]:
    """A member's part of the rotations. Each begins with one that carries nothing over."""
    wave, count = block.wave, block.count
    if not wave.on_gpu:
        return constant(0, np.int32), count

    def start_of(member: Value) -> Value:
        j = Carried(minimum(member * ((count + wave.members - 1) >> wave.bits), count))

        def turns() -> Value:
            sine = block.numbers.sines[minimum(j.get(), count - 1)]
            return (j.get() > 0) & (j.get() < count) & (sine != 0)

        for _ in while_loop(turns):
            j.set(j.get() + 1)
        return j.get()

    return start_of(wave.member), start_of(wave.member + 1)


def _put_ends(block: Block, at: Value, first: Value, last: Value) -> None:
    block.numbers.first.put(at, first, block.count)
    block.numbers.last.put(at, last, block.count)


def _part_nulls(block: Block, at: Value) -> None:
    size, mixture = block.given.size, _mixtures(block)[0]
    cosine, sine = block.numbers.null_cosine[0], block.numbers.null_sine[0]
    rows = mixture[block.left - 1], mixture[block.count - 1]
    coupled, null = (row.run(at, size) for row in rows)
    rows[0].put(at, cosine * coupled - sine * null, size)
    rows[1].put(at, sine * coupled + cosine * null, size)


def multiply(block: Block) -> None:
    """The halves' vectors times the mixtures, for blocks too small to be worth a GEMM."""
    given, item, half = block.given, block.item, block.given.half
    zero = block.wave.spread(block.zero)
    for side in loop(constant(0, np.int32), 1 + block.singular, rolled=True):
        for row in loop(block.part, 2 * half, given.parts):
            is_right = (row >= half).astype(np.int32)
            ours = given.halves[item][side][2 * block.number + is_right][row - is_right * half]
            mixture = given.mixtures[item][side][block.number].after(is_right * half)
            for at in block.wave.chunks(0, given.size):

                def term(
                    k: Value, at: Value = at, ours: Any = ours, mixture: Any = mixture
                ) -> Value:
                    return mixture[k].run(at, given.size) * ours[k]

                total = block.wave.sum(half, term, zero)
                given.merged[item][side][block.number][row].put(at, total, given.size)


PHASES = (begin, sort, deflate, solve, reweigh, mix, multiply)


@dataclass(frozen=True)
class Merge(Body):
    """The `PHASES` from `first_phase` to `last_phase`. Several need a block to have one part.

    Blocks have room for `size` values and their halves for `half`. Those that lack some have
    zeros for the last, and a left half is full unless the right one is empty.
    """

    singular: bool
    algorithm = "divide and conquer"

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        block = Block(self.singular, wave, given, *place)
        for number, phase in enumerate(PHASES):
            is_due = (given.first_phase <= number) & (number <= given.last_phase)
            has_work = phase in (mix, multiply) or block.count > 0
            when(is_due & has_work, partial(phase, block))
            wave.sync()
