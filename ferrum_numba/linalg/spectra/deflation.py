"""The first phases of a merge, which leave poles that are well apart and weights that count."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.jit.bundles import Carried, choose
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.functions import absolute, copysign, hypot
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.linalg.numbers import larger, like, square_root
from ferrum_numba.linalg.spectra.arithmetic import epsilon, only_if, power_below
from ferrum_numba.linalg.spectra.blocks import Block, rank_among
from ferrum_numba.linalg.spectra.waves.staged import clamped


def begin(block: Block) -> None:
    """The halves have one row each."""
    for j in loop(0, block.count):
        torn = block.diagonal[j] - absolute(block.beside[j]) - absolute(block.beside[j + 1])
        block.numbers.values[j] = block.zero if block.singular else torn
        block.numbers.first[j] = block.numbers.last[j] = block.zero + 1


def sort(block: Block) -> None:
    numbers, count, left = block.numbers, block.count, block.left
    to_left, to_right = block.links()
    if not block.singular:
        to_left, to_right = block.zero + 1, copysign(block.zero + 1, to_right)

    def key(j: Value) -> Value:
        if not block.singular:
            return numbers.values[j]
        return select(j == count - 1, np.inf, select(j == left - 1, -1.0, numbers.values[j]))

    def row_of(j: Value) -> tuple[Value, Value, Value]:
        first, last, is_left = numbers.first[j], numbers.last[j], j < left
        coupling = select(is_left, last * to_left, first * to_right)
        return coupling, only_if(is_left, first), only_if(~is_left | ~block.joins, last)

    for at, index in block.chunks(count):
        j = clamped(index, 0, count - 1)
        row = row_of(j)
        if block.singular:
            row = _joining_nulls(block, row, row_of(left - 1), row_of(count - 1), j, at)
        rank = rank_among(block.wave, key, index, count)
        targets = numbers.keys, numbers.couplings, numbers.heads, numbers.tails
        for target, x in zip(
            (*targets, block.indices.sources), (numbers.values[j], *row, j), strict=True
        ):
            target.scatter(rank, x, index < count)


def _joining_nulls(block: Block, row: Any, ours: Any, theirs: Any, j: Value, at: Value) -> Any:
    """Turn the halves' null vectors, so that the second is the block's."""
    length = hypot(ours[0], theirs[0])
    turns = block.joins & (length > float(np.finfo(length.dtype).tiny))
    cosine, sine = select(turns, ours[0] / length, 1.0), only_if(turns, theirs[0] / length)

    def record() -> None:
        block.numbers.null_cosine[0], block.numbers.null_sine[0] = cosine, sine

    when(at == 0, record)
    pairs = [*zip(ours, theirs, strict=True)]
    coupled = tuple(cosine * a + sine * b for a, b in pairs)
    null = (block.zero, *(cosine * b - sine * a for a, b in pairs[1:]))
    return choose(j == block.count - 1, null, choose(j == block.left - 1, coupled, row))


def _rotation(wanted: Value, x: Value, z: Value) -> Any:
    """Its length, cosine and sine, or else `x` and zeros. Few are wanted, and they are slow."""
    found = Carried((x, like(x, 0), like(x, 0)))

    def find() -> None:
        length = square_root(x * x + z * z)
        found.set((length, x / length, z / length))

    when(wanted, find)
    return found.get()


def deflate(block: Block) -> None:
    """Settle values that are barely coupled, or can be uncoupled by turning two close ones.

    Each value gets a rotation with the latest that is still coupled, and a slot: of the value
    that this settles or, if the sine is zero, of the pole that the latest becomes.
    """
    numbers, count, zero = block.numbers, block.count, block.zero
    ends = numbers.keys[0], numbers.keys[larger(count - 1 - block.singular, 0)]
    largest = larger(*(larger(*map(absolute, pair)) for pair in (ends, block.links())))
    unit = power_below(largest)
    shrink = only_if(unit > 0, 1 / unit)
    link = absolute(block.links()[1]) * shrink
    to_weight, to_error = (
        (shrink, zero + 1) if block.singular else (square_root(link), square_root(2 * link))
    )
    tolerance, none = epsilon(zero), constant(0, np.int32)
    state = Carried((none, none, zero, zero, zero))
    for j in loop(none, count):
        kept, settled, reach, latest, latest_weight = state.get()
        key = numbers.keys[j]
        pole, weight = key * shrink, numbers.couplings[j] * to_weight
        is_free, may_turn = absolute(weight) * to_error <= tolerance, kept > block.singular
        if block.singular:  # the pole at zero always stays, apart from the others
            is_zero = block.joins & (j == 0)
            weight = select(is_zero & is_free, tolerance, weight)
            is_free, pole = is_free & ~is_zero, select(is_zero, 0.0, larger(pole, tolerance))
        square, gap = weight * weight + latest_weight * latest_weight, pole - latest
        turns = ~is_free & may_turn & (absolute(gap * weight * latest_weight) <= tolerance * square)
        length, cosine, sine = _rotation(turns, weight, latest_weight)
        stays, shift = ~is_free & ~turns, sine * sine * gap
        numbers.cosines[j] = cosine
        numbers.sines[j] = select(is_free, 1.0, sine)
        block.indices.slots[j] = select(stays, kept - 1, settled)
        numbers.settled[settled] = select(is_free, key, (latest + shift) * unit)
        reach = reach + only_if(~is_free, weight * weight)
        now = choose(is_free, (latest, latest_weight), (pole - shift, length))
        kept, settled = kept + stays.astype(np.int32), settled + (~stays).astype(np.int32)
        numbers.poles[larger(kept - 1, 0)], numbers.weights[larger(kept - 1, 0)] = now
        state.set((kept, settled, reach, *now))
    block.indices.kept[0], _, numbers.reach[0], *_ = state.get()
    numbers.unit[0] = unit
