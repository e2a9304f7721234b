"""The first k of a row lie in the k groups of consecutive elements whose best come first.

So `top_k` reads a row once, for the best of each group, and then only the groups that it chooses.
The work does not depend on the data.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import collectives, ptx, ptx_async
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.jit.bundles import Carried, pairwise
from ferrum_numba.jit.control import loop, minimum, when
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.sorting.cuda.specs import (
    THREADS,
    BestConstants,
    BestOfGroups,
    GatherConstants,
    GatherGroups,
)
from ferrum_numba.tensor.sorting.keys import unsigned


def part_and_row(number: Value, parts: Any) -> tuple[Value, Value]:
    part, row = coordinates_of(number.astype(np.uint32), (parts, parts))
    return part.astype(np.int64), row.astype(np.int64)


def position_of_candidate(chosen: Value, number: Value, group_bits: Value, wanted: Value) -> Value:
    """Where in its row a candidate lies. With no `group_bits`, every element is one."""
    bits, grouped = group_bits.astype(number.dtype), group_bits != 0
    address = chosen + 8 * (number >> bits).astype(np.int64)
    (group,) = ptx.load_global(address, 0, np.int64, 1, wanted & grouped)
    return group << group_bits | number & select(grouped, (1 << bits) - 1, -1)


def build_best(spec: BestOfGroups) -> Any:
    keys, piece = spec.keys, spec.piece
    starts = range(0, spec.per_warp, WARP * piece)

    def best_of_pieces(address: Value, left: Value | None, order: Any) -> tuple[Value, ...]:
        """`left` counts the row's elements from `address`, if they may run out."""
        if left is None:
            loaded = [
                load_parts(address, at * keys.size, keys.stored, piece, spec.alignment, True)
                for at in starts
            ]
            pieces = [[keys.encode(stored, order) for stored in each] for each in loaded]
        else:

            def key_at(at: int) -> Value:
                (stored,) = ptx.load_global(address, at * keys.size, keys.stored, 1, left > at)
                return select(left > at, keys.encode(stored, order), keys.last)

            pieces = [[key_at(at + i) for i in range(piece)] for at in starts]
        return tuple(pairwise(minimum, each) for each in pieces)

    def read_part(source: Value, target: Value, part: Value, row: Value, constants: Any) -> None:
        lane, length, bits = ptx.thread_index() & WARP - 1, constants.length, constants.group_bits
        first = part * spec.per_warp + lane * piece
        address = source + (row * length + first) * keys.size
        left = minimum(length - first, spec.per_warp).astype(np.int32)
        whole = (part + 1) * spec.per_warp <= length
        best = Carried((constant(0, keys.word),) * spec.pieces)
        when(whole, lambda: best.set(best_of_pieces(address, None, constants.order)))
        when(~whole, lambda: best.set(best_of_pieces(address, left, constants.order)))
        levels = bits.astype(np.int32) - (piece.bit_length() - 1)
        for level in loop(0, levels):
            others = collectives.shuffle("bfly", best.get(), 1 << level)
            best.set(tuple(map(minimum, best.get(), others)))
        for at, key in zip(starts, best.get(), strict=True):
            place = target + (row * constants.groups + (first + at >> bits)) * keys.size
            leads = (lane & (1 << levels) - 1 == 0) & (left > at)
            ptx.store_global(place, 0, [keys.decode(key, constants.order)], leads)

    @unrolled
    def reduce_groups(source: Value, target: Value, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        warp = ptx.block_index() * (THREADS // WARP) + (ptx.thread_index() >> 5)
        part, row = part_and_row(warp, constants.warps)
        when(row < constants.rows, partial(read_part, source, target, part, row, constants))

    @cuda_jit
    def best_of_groups(source: int, target: int, constants: BestConstants) -> None:
        """A warp reads a stretch of one row; the lanes that share a group combine by shuffles."""
        reduce_groups(source, target, constants)

    return best_of_groups


def build_gather(spec: GatherGroups) -> Any:
    keys = spec.keys

    @unrolled
    def gather(
        source: Value, chosen: Value, values: Value, positions: Value, constants: Any
    ) -> None:
        ptx_async.follow_earlier_launches()
        part, row = part_and_row(ptx.block_index(), constants.blocks)
        number, count = part * THREADS + ptx.thread_index(), constants.kept << constants.group_bits
        groups, wanted = chosen + 8 * row * constants.kept, number < count
        position = position_of_candidate(groups, number, constants.group_bits, wanted)
        present = wanted & (position < constants.length)
        address = source + (row * constants.length + position) * keys.size
        (stored,) = ptx.load_global(address, 0, keys.stored, 1, present)
        filler = keys.filler(constants.order)
        place = row * count + number
        ptx.store_global(values + place * keys.size, 0, [select(present, stored, filler)], wanted)
        narrowed = position.astype(unsigned(spec.position_bytes))
        ptx.store_global(positions + place * spec.position_bytes, 0, [narrowed], wanted)

    @cuda_jit
    def gather_groups(
        source: int, chosen: int, values: int, positions: int, constants: GatherConstants
    ) -> None:
        """Copy out the chosen groups, for radix passes. A short last group is filled to lose."""
        gather(source, chosen, values, positions, constants)

    return gather_groups
