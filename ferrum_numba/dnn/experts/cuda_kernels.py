"""The kernels that `cuda` describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.collectives import block_scan, warp_reduce
from ferrum_numba.backends.cuda.division import coordinates_of
from ferrum_numba.backends.cuda.elements import load_parts, store_parts
from ferrum_numba.backends.cuda.limits import WARP
from ferrum_numba.backends.cuda.ptx_async import follow_earlier_launches
from ferrum_numba.blas.sums import add
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.promotion import computed_as
from ferrum_numba.dnn.experts.arithmetic import Choice, Logits, best_experts, mixed, row_of
from ferrum_numba.dnn.experts.cuda import (
    SLOTS_AT_ONCE,
    THREADS,
    ChooseKernel,
    Rows,
    RowsKernel,
    Sorting,
    SortKernel,
)
from ferrum_numba.dnn.numbers import load_numbers, store_numbers
from ferrum_numba.jit.bundles import Carried
from ferrum_numba.jit.control import Condition, loop, minimum, when, where
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.memory import static_shared
from ferrum_numba.jit.values import Value, constant


def _element(first: Value, place: Value, dtype: DType, wanted: Condition = True) -> Value:
    address = first + place.astype(np.int64) * dtype.itemsize
    return load_numbers(address, 0, dtype, 1, dtype.itemsize, wanted)[0]


def _put(first: Value, place: Value, value: Value, wanted: Condition = True) -> None:
    ptx.store_global(first + place.astype(np.int64) * value.dtype.itemsize, 0, [value], wanted)


def _choose(spec: ChooseKernel, buffers: Sequence[Value], shape: Sequence[Value]) -> None:
    """A warp has a token."""
    lane, count = ptx.thread_index() & WARP - 1, shape[1].astype(np.int32)
    own = ptx.block_index().astype(np.int64) * (THREADS // WARP) + (ptx.thread_index() >> 5)
    token = minimum(own, shape[0] - 1)

    def each() -> Iterator[tuple[Choice, Value]]:
        for first in loop(0, count, WARP):
            expert = first + lane
            logit = _element(buffers[0], token * count + expert, spec.dtypes[0], expert < count)
            yield Choice(logit, expert), expert < count

    logits = Logits(each, warp_reduce, computed_as(spec.dtypes[0]))
    for j, results in enumerate(best_experts(logits, spec.choices, spec.renormalize)):
        for target, value in zip(buffers[1:], results, strict=True):
            _put(target, token * spec.choices + j, value, (lane == 0) & (own == token))


def _sort(spec: SortKernel, buffers: Sequence[Value], constants: Sorting) -> None:
    """A block places the slots of one expert, and the last those of none. Each counts them all."""
    given = Sorting(*(x.astype(np.int32) for x in constants))
    thread, own, zero = ptx.thread_index(), ptx.block_index(), constant(0, np.int32)
    counts, start = (
        ptx.shared_address(static_shared(4 * spec.counters)),
        (thread >> 5) * given.share,
    )
    stop = minimum(start + given.share, given.slots)

    def each() -> Iterator[tuple[Value, Value]]:
        """A slot and its expert. A lane that is past the end gets one that no block has."""
        for first in loop(start, stop, WARP * SLOTS_AT_ONCE, rolled=True):
            slots = [first + (thread & WARP - 1) + WARP * i for i in range(SLOTS_AT_ONCE)]
            found = [_element(buffers[0], slot, spec.dtypes[0], slot < stop) for slot in slots]
            for slot, expert in zip(slots, found, strict=True):
                exists = (expert >= 0) & (expert < given.experts)
                known = where(exists, expert.astype(np.int32), given.experts)
                yield slot, where(slot < stop, known, given.experts + 1)

    def tiles_for(count: Value) -> Value:
        return count + (1 << given.shift) - 1 >> given.shift

    for expert in loop(thread, own, spec.threads):
        ptx.store_shared(counts + 4 * expert, 0, [zero])
    ptx.barrier()
    mine, earlier = Carried(zero), Carried(zero)
    for _, expert in each():
        ptx_sync.accumulate("add", counts + 4 * expert, 0, zero + 1, expert < own)
        mine.set(mine.get() + (expert == own).astype(np.int32))
    ptx.barrier()
    for expert in loop(thread, own, spec.threads):
        earlier.set(earlier.get() + tiles_for(ptx.load_shared(counts + 4 * expert, 0, "i4")[0]))
    scanned = block_scan((mine.get(), earlier.get()), add, spec.threads, initial=(zero, zero))
    (count, first_tile), is_real = scanned.total, own < given.experts
    offset = first_tile << given.shift
    row = Carried(offset + ptx_sync.shuffle("idx", scanned.exclusive[0], 0))
    for slot, expert in each():
        lanes = ptx_sync.ballot(expert == own)
        position = row.get() + ptx_sync.count_bits(lanes & ptx_sync.lanes_below())
        _put(buffers[1], slot, where(is_real, position, ~position).astype(np.int64), expert == own)
        row.set(row.get() + ptx_sync.count_bits(lanes))
    _put(buffers[2], own, offset.astype(np.int64), thread == 0)
    if spec.lists_owners:
        last = where(is_real, first_tile + tiles_for(count), given.tiles)
        for tile in loop(first_tile + thread, last, spec.threads):
            _put(buffers[3], tile, where(is_real, own, -1))


def _move(spec: RowsKernel, buffers: Sequence[Value], given: Rows) -> None:
    dtype, nbytes = spec.dtypes[0], spec.run * spec.dtypes[0].itemsize
    block, token = coordinates_of(ptx.block_index().view(np.uint32), [given.blocks] * 2)
    token, column = (
        token.astype("i8"),
        (block.astype("i8") * THREADS + ptx.thread_index()) * spec.run,
    )
    slots = [token * spec.choices + j for j in range(spec.choices)]

    def address(first: Value, row: Value) -> Value:
        return first + (row * given.columns + column) * dtype.itemsize

    def of_slots(which: int) -> list[Value]:
        return [_element(buffers[which], slot, spec.dtypes[which]) for slot in slots]

    def read(row: Value, exists: Value) -> list[Value]:
        return load_numbers(address(buffers[0], row), 0, dtype, spec.run, nbytes, exists)

    def mix() -> None:
        sums = mixed([*zip(of_slots(1), of_slots(2), strict=True)], given.rows, read)
        store_numbers(address(buffers[3], token), 0, dtype, sums, nbytes, spec.architecture >= 80)

    def spread() -> None:
        word = np.dtype(f"u{min(4, nbytes)}")
        words = load_parts(
            address(buffers[0], token), 0, word, nbytes // word.itemsize, nbytes, True
        )
        for position in of_slots(1):
            store_parts(address(buffers[2], row_of(position)), 0, words, nbytes, True)

    when(column < given.columns, mix if spec.mixes else spread)


_BODIES: dict[type, Any] = {ChooseKernel: _choose, SortKernel: _sort, RowsKernel: _move}


def build(spec: Any) -> Any:
    @unrolled
    def body(buffers: tuple[Value, ...], given: Any) -> None:
        follow_earlier_launches(spec.follows)
        _BODIES[type(spec)](spec, buffers, given)

    @cuda_jit
    def route_tokens(buffers: tuple[int, ...], constants: Any) -> None:
        """Any of the steps on either side of the experts' products."""
        body(buffers, constants)

    return route_tokens
