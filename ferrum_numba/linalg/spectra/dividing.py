"""The steps of divide and conquer, from single rows up, for a whole batch at each level.

Every block of a level has the same room, so one batched GEMM carries the level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.blas.routines import add_product
from ferrum_numba.blas.sums import zero
from ferrum_numba.core.integers import round_up
from ferrum_numba.core.layout import contiguous_strides
from ferrum_numba.core.plans import Table
from ferrum_numba.jit.control import when
from ferrum_numba.jit.values import Value, select
from ferrum_numba.linalg.numbers import like
from ferrum_numba.linalg.spectra.arithmetic import unit_of
from ferrum_numba.linalg.spectra.blocks import Indices, Numbers, rank_among
from ferrum_numba.linalg.spectra.deflation import deflate
from ferrum_numba.linalg.spectra.merging import PHASES, Merge, multiply
from ferrum_numba.linalg.spectra.reduction import Reduced
from ferrum_numba.linalg.spectra.waves.staged import Wave, clamped
from ferrum_numba.linalg.spectra.waves.steps import Body, lanes_of, run_waves, threads_for
from ferrum_numba.linalg.steps import ALL, part
from ferrum_numba.tensor import namespace as xp
from ferrum_numba.tensor.views import broadcast_to

_INT32 = np.dtype(np.int32)
_SMALLEST_GEMM = 17  # halves of fewer rows are multiplied by the kernel that merges them
_ROW_MULTIPLE = 4  # elements, so that a GEMM finds its rows aligned
_ALIGNED = 64  # elements
# Elements of all the matrices from which room matters more than launches: for eigh, and for svd.
_WORTH_PIECES = 1 << 17, 160**2
_STRIPS = 4
_THREADS_PER_SM = 512
_FEWEST_TERMS = 4  # for a thread that shares a sum
_WORK_PER_PAIR = 16  # of a value and a pole, in the units of `threads_for`


def _rooms(size: int) -> list[int]:
    """Of each level's blocks, from the whole matrix down to one row."""
    return [size, *_rooms(-(-size // 2))] if size > 1 else [1]


def _bounds(size: int) -> np.ndarray[Any, Any]:
    """Where each block of one row starts, and then the end. Some are empty."""
    counts = np.array([size])
    for room in _rooms(size)[1:]:
        left = np.minimum(counts, room)
        counts = np.stack([left, counts - left], axis=1).ravel()
    return np.concatenate([[0], np.cumsum(counts)]).astype(_INT32)


@dataclass(frozen=True)
class _Order(Body):
    """Sort the values, descending if the sign is negative, and give them their unit back."""

    algorithm = "sorting"

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        item, chunk = place
        found, index = given.found[item], chunk * wave.width + wave.lane
        rank = rank_among(wave, lambda j: found[j] * given.sign, index, given.n)
        unit, present = unit_of(given.largest[item]), index < given.n
        given.values[item].scatter(rank, found[clamped(index, 0, given.n - 1)] * unit, present)
        given.order[item].scatter(rank, index, present)
        when(chunk == 0, lambda: given.status.__setitem__(item, (unit != unit).astype(np.int8)))


@dataclass(frozen=True)
class _Place(Body):
    """The vectors in their order, as the corner of an identity matrix. NaN if the unit is."""

    algorithm = "sorting"

    def run(self, wave: Wave, given: Any, *place: Value) -> None:
        (item, i), n = place, given.n
        source, unit = given.found[item][clamped(i, 0, n - 1)], unit_of(given.largest[item])
        for at in wave.chunks(0, given.columns):
            j = at + wave.lane
            found = source[given.order[item][clamped(j, 0, n - 1)]]
            x = select((j < n) & (i < n), found, (j == i).astype(found.dtype)) + (unit - unit)
            number = like(wave.spread(zero(given.target.dtype)), x)
            given.target[item][i].put(at, number, given.columns)


def _shaped(buffer: Any, *shape: int) -> Any:
    """The buffer's start, as these matrices with aligned rows."""
    room = (
        *shape[:-1],
        round_up(shape[-1], _ROW_MULTIPLE) if shape[-1] > _ROW_MULTIPLE else shape[-1],
    )
    return buffer._view(shape, contiguous_strides(room, buffer.itemsize))


def _split(x: Any, blocks: int, half: int) -> Any:
    """Each block's rows, as those of two blocks."""
    *outer, apart, down, across = x.strides
    return x._view(
        (*x.shape[:2], blocks, 2, half, x.shape[-1]), (*outer, apart, half * down, down, across)
    )


def _group_bits(device: Any, values: int, size: int) -> int:
    """As many threads share a value as a small block's warp has to spare, or else the card."""
    if device.type == "cpu":
        return 0
    if size <= WARP:
        return (WARP // size).bit_length() - 1
    spare = device.limits.sm_count * _THREADS_PER_SM // values
    return max(1, min(spare, size // _FEWEST_TERMS, WARP)).bit_length() - 1


def _merge_level(singular: bool, blocks: int, first: int, last: int, **given: Any) -> None:
    numbers, size = given["numbers"], given["size"]
    items, lanes = numbers.shape[0], lanes_of(numbers.device, numbers.dtype)
    threads = threads_for(_WORK_PER_PAIR * items * blocks * size * size)
    on_gpu = numbers.device.type != "cpu"
    has_one_part = size <= lanes if on_gpu else items * blocks >= threads
    bits = _group_bits(numbers.device, items * blocks * size, size)
    for phases in [(first, last)] if has_one_part else [(i, i) for i in range(first, last + 1)]:
        parts = 1 if has_one_part or PHASES[phases[0]] is deflate else -(-size // (lanes >> bits))
        run_waves(
            Merge(singular), (items, blocks, parts), threads, **given, parts=parts,
            first_phase=phases[0], last_phase=phases[1], group_bits=bits,
        )  # fmt: skip


def _pieces(x: Any, most: int) -> list[tuple[slice, ...]]:
    """Keys that cut the axes after the first, but for the rows, to at most so many elements."""
    cuts, size = [], x.size
    for length in x.shape[1:-2]:
        parts = min(length, -(-size // most))
        step = -(-length // parts)
        cuts.append([slice(at, at + step) for at in range(0, length, step)])
        size = size // length * step
    return [(ALL, *key) for key in product(*cuts)]


def _multiply(pairs: Any, mixtures: Any, merged: Any | None, most: int) -> None:
    """In pieces, since a GEMM may pack its operands. Without `merged`, over the mixtures."""
    for key in _pieces(mixtures, most):
        left, right = part(pairs, *key), part(mixtures, *key)
        if merged is not None:
            add_product(left, right, None, 1, 0, part(merged, *key))
            continue
        columns = right.shape[-1]
        step = round_up(-(-columns // _STRIPS), _ROW_MULTIPLE)
        with pairs.scope():
            spare = pairs.temporary((*right.shape[:-1], step), right.dtype)
            for at in range(0, columns, step):
                strip = part(right, ..., slice(at, at + step))
                add_product(
                    left, strip, None, 1, 0, out := part(spare, ..., slice(strip.shape[-1]))
                )
                xp.copyto(strip, out)


def _buffers(like: Any, needs: list[int], in_place: bool) -> tuple[Any, list[Any]]:
    """For the mixtures, and for each level's vectors. `needs` are from the top down, and halve.

    Levels take turns. Below the top one, the mixtures leave room for the vectors of even levels.
    """
    top, below = max([1, *needs]), max([0, *needs[1:]])
    mixing = like.temporary((max(top, below + max([0, *needs[2::2]])),), like.dtype)
    odd = like.temporary((max([1, *needs[1::2]]),), like.dtype)
    whole = mixing if in_place else like.temporary((top,), like.dtype)
    turns = odd, part(mixing, slice(below, None))
    return mixing, [whole, *islice(cycle(turns), len(needs))]


def _conquer(reduced: Reduced, singular: bool, numbers: Any, keeps: bool) -> Any:
    """The right vectors and any left ones, as columns. The values are left in `numbers`."""
    (items, _, size), real, sides = numbers.shape, numbers.dtype, 1 + singular
    rooms = _rooms(size)
    levels = [(1 << depth, rooms[depth], rooms[depth + 1]) for depth in range(len(rooms) - 1)]
    needs = [
        round_up(
            keeps * items * sides * blocks * 2 * half * round_up(room, _ROW_MULTIPLE), _ALIGNED
        )
        for blocks, room, half in levels
    ]
    elements = items * size * size
    is_large = keeps and elements >= _WORTH_PIECES[singular] and size >= 2 * _SMALLEST_GEMM
    mixing, vectors = _buffers(numbers, needs, is_large)
    leaves = 1 << len(levels)
    bounds = numbers.constant(Table(_bounds, (size,)), (leaves + 1,), _INT32)
    indices, one = (
        numbers.temporary((items, len(Indices._fields), size), _INT32),
        numbers.temporary((1,), real),
    )
    xp.copyto(one, 1)
    halves = broadcast_to(one, (items, sides, leaves, 1, 1))
    for depth, (blocks, room, half) in reversed([*enumerate(levels)]):
        merged, mixtures = (
            _shaped(x, items, sides, blocks, 2 * half, room) for x in (vectors[depth], mixing)
        )
        by_gemm = keeps and half >= _SMALLEST_GEMM
        _merge_level(
            singular, blocks, int(half > 1), PHASES.index(multiply) - (by_gemm or not keeps),
            numbers=numbers, indices=indices, bounds=bounds, diagonal=reduced.diagonal,
            beside=reduced.beside, halves=halves, mixtures=mixtures, merged=merged, size=room,
            half=half, leaves=leaves >> depth + 1, keeps=keeps,
        )  # fmt: skip
        if by_gemm:
            pairs = xp.reshape(halves, (items, sides, blocks, 2, half, half), copy=False)
            out = None if is_large and not depth else _split(merged, blocks, half)
            most = elements // _STRIPS + 8 * items * size if is_large else mixtures.size
            _multiply(pairs, _split(mixtures, blocks, half), out, most)
        halves = part(merged, ALL, ALL, ALL, slice(room))
    return part(halves, ALL, ALL, 0)


def divide_and_conquer(
    reduced: Reduced, singular: bool, values: Any, status: Any, targets: Sequence[Any]
) -> None:
    """The `targets` get the right vectors and then any left ones, as columns."""
    (items, n), real = values.shape, values.dtype
    with values.scope():
        numbers = values.temporary((items, len(Numbers._fields), n + singular), real)
        vectors, order = (
            _conquer(reduced, singular, numbers, bool(targets)),
            values.temporary((items, n), _INT32),
        )
        shared = {"order": order, "largest": reduced.largest, "n": n}
        bits = _group_bits(values.device, items * n, n)
        run_waves(
            _Order(), (items, -(-n // (lanes_of(values.device, real) >> bits))),
            threads_for(items * n * n),
            found=part(numbers, ALL, Numbers._fields.index("values")), values=values,
            status=status, sign=-1 if singular else 1, group_bits=bits, **shared,
        )  # fmt: skip
        for side, target in enumerate(targets):
            run_waves(
                _Place(), target.shape[:2], threads_for(target.size),
                found=part(vectors, ALL, side), target=target, columns=target.shape[2], **shared,
            )  # fmt: skip
