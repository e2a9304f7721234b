"""The GPU kernels behind gather, scatter and scatter-add."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.backends.cuda.collectives import block_reduce
from ferrum_numba.backends.cuda.elements import load_parts
from ferrum_numba.jit.assembly import fail_on_device
from ferrum_numba.jit.control import loop, when, while_loop
from ferrum_numba.jit.gpu import cuda, cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.indexing.cuda import (
    ENTRY_BYTES,
    THREADS,
    WORDS_PER_THREAD,
    CheckConstants,
    MirrorConstants,
    MoveConstants,
    MoveKernel,
)
from ferrum_numba.tensor.indexing.moves import resolved
from ferrum_numba.tensor.indexing.verdicts import BAD, GOOD

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # multiplying by it spreads evenly spaced keys over the top bits


class _Word(NamedTuple):
    """Where a word lies on each side. Cells and turns count from one, since zero marks a gap."""

    dense: Value
    indexed: Value
    cell: Any
    turn: Any
    wanted: Value
    valid: Value
    last_index: Value


def _locate(spec: MoveKernel, number: Value, pointers: Any, constants: Any) -> _Word:
    count = len(spec.index_dtypes)
    offsets = strided_offsets(number, constants.grid, *constants.strides)
    dense, indexed, *indices = (pointers[i] + offsets[i] for i in range(2 + count))
    cell, turn = offsets[2 + count :] or (None, None)
    wanted = valid = number < constants.total.astype(number.dtype)
    for k, (dtype, lookup) in enumerate(zip(spec.index_dtypes, constants.lookups, strict=True)):
        (index,) = load_parts(indices[k], 0, np.dtype(dtype), 1, spec.index_alignment, wanted)
        position, inside = resolved(index, lookup.size)
        indexed, valid = indexed + position * lookup.stride, valid & inside
        if cell is not None:
            cell += position * constants.cell_strides[k]
    if cell is None or turn is None:
        return _Word(dense, indexed, None, None, wanted, valid, position)
    return _Word(dense, indexed, cell + 1, (turn + 1).astype(number.dtype), wanted, valid, position)


def _entry(spec: MoveKernel, table: Value, bits: Value, word: _Word) -> Value:
    """The address of the last turn that names this word's cell."""
    if spec.table == "direct":
        return table + (word.cell - 1) * word.turn.dtype.itemsize
    key, last = word.cell.view(np.uint64), (1 << bits) - 1
    home = key * _GOLDEN_RATIO >> (64 - bits).view(np.uint64)
    slot, searching = Variable(home.view(np.int64)), Variable(word.valid)
    for _ in while_loop(searching.get):
        address = table + slot.get() * ENTRY_BYTES
        if spec.action == "claim":
            seen = ptx_sync.compare_and_swap(address, 0, constant(0, np.uint64), key)
        else:
            (seen,) = ptx.load_global(address, 0, np.uint64)
        searching.set((seen != 0) & (seen != key))
        slot.set(select(searching.get(), (slot.get() + 1) & last, slot.get()))
    return table + slot.get() * ENTRY_BYTES + 8


def _transfer(spec: MoveKernel, words: list[_Word]) -> None:
    part = np.dtype(spec.summed_as or f"u{min(spec.word_bytes, 4)}")
    count, gathers = spec.word_bytes // part.itemsize, spec.action == "gather"
    held = [
        ptx.load_global(word.indexed if gathers else word.dense, 0, part, count, word.valid)
        for word in words
    ]
    for word, parts in zip(words, held, strict=True):
        if spec.summed_as and count > 1:
            ptx_sync.add_floats(word.indexed, 0, parts, word.valid)
        elif spec.summed_as:
            ptx_sync.accumulate("add", word.indexed, 0, parts[0], word.valid)
        else:
            ptx.store_global(word.dense if gathers else word.indexed, 0, parts, word.valid)


def _words_of(spec: MoveKernel, tile: Value, pointers: Any, constants: Any) -> list[_Word]:
    counter = np.uint64 if spec.wide else np.uint32
    first = tile.astype(counter) * (THREADS * WORDS_PER_THREAD) + ptx.thread_index().astype(counter)
    steps = range(0, THREADS * WORDS_PER_THREAD, THREADS)
    return [_locate(spec, first + step, pointers, constants) for step in steps]


def _any_is_bad(words: list[_Word]) -> Value:
    return functools.reduce(operator.or_, (word.wanted & ~word.valid for word in words))


def _trap_if(bad: Value) -> None:
    """Only in a graph, where nothing could wait to check the indices."""
    when(bad, lambda: fail_on_device("an index is out of bounds"))


def _check_share(spec: MoveKernel, pointers: Any, given: CheckConstants) -> None:
    block, found = ptx.block_index().astype(np.int64), Variable(constant(False, np.bool_))
    for tile in loop(block, given.tiles, given.blocks):
        words = _words_of(spec, tile, pointers, given.move)
        excused = [(w.last_index == given.ignored) & (given.ignores != 0) for w in words]
        words = [w._replace(valid=w.valid | e) for w, e in zip(words, excused, strict=True)]
        found.set(found.get() | _any_is_bad(words))
    bad = block_reduce(found.get(), operator.or_, THREADS)
    verdict, board = select(bad, constant(BAD, np.uint8), GOOD), pointers[-1]
    ptx_sync.store_for_host(board + block, verdict, (ptx.thread_index() == 0) & (board != 0))


def build_checking(spec: MoveKernel) -> Any:
    def gather(tile: Value, pointers: Any, move: MoveConstants, is_unchecked: Value) -> None:
        words = _words_of(spec, tile, pointers, move)
        _transfer(spec, words)
        bad, board = _any_is_bad(words), pointers[-1]
        _trap_if(bad & (board == 0))
        ptx_sync.store_for_host(board, constant(BAD, np.uint8), bad & is_unchecked & (board != 0))

    @unrolled
    def check_or_gather(pointers: Any, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        if spec.action == "check":
            return _check_share(spec, pointers, constants)
        move, check = constants
        tile = ptx.block_index() - check.blocks.astype(np.int32)
        when(tile < 0, lambda: _check_share(spec, pointers, check))
        when(tile >= 0, lambda: gather(tile, pointers, move, check.blocks == 0))

    @cuda_jit
    def check_indices(pointers: tuple[int, ...], constants: Any) -> None:
        """The first blocks each leave a verdict on their share of the indices; any others gather.

        If none is there to check, a gathering thread that meets a bad index leaves that verdict.
        """
        check_or_gather(pointers, constants)

    return check_indices


def build_move(spec: MoveKernel) -> Any:
    @unrolled
    def move_words(pointers: Any, constants: Any) -> None:
        ptx_async.follow_earlier_launches()
        words = _words_of(spec, ptx.block_index(), pointers, constants)
        bad = _any_is_bad(words)
        for at, word in enumerate(words if spec.table else ()):
            entry = _entry(spec, pointers[-1], constants.bits, word)
            if spec.action == "claim":
                ptx_sync.accumulate("max", entry, 0, word.turn, word.valid)
            else:
                (winner,) = ptx.load_global(entry, 0, word.turn.dtype, 1, word.valid)
                words[at] = word._replace(valid=word.valid & (winner == word.turn))
        if spec.action != "claim":
            _transfer(spec, words)
            _trap_if(bad)

    @cuda_jit
    def move_indexed(pointers: tuple[int, ...], constants: MoveConstants) -> None:
        """Consecutive threads take words that are consecutive in the space."""
        move_words(pointers, constants)

    return move_indexed


def build_mirrored(spec: MoveKernel) -> Any:
    bits = np.dtype(f"u{spec.word_bytes}")
    untouched = int(np.array(-0.0).astype(spec.summed_as).view(bits))  # which changes no sum

    @unrolled
    def add_share(shared: Value, pointers: Any, given: Any) -> None:
        ptx_async.follow_earlier_launches()
        mirror, start = ptx.shared_address(shared), pointers[1] + given.low
        own = ptx.thread_index() * spec.word_bytes, given.nbytes.astype(np.int32)
        for at in loop(*own, THREADS * spec.word_bytes):
            ptx.store_shared(mirror + at, 0, [constant(untouched, bits)])
        ptx.barrier()
        for tile in loop(ptx.block_index().astype(np.int64), given.tiles, given.blocks):
            words = _words_of(spec, tile, pointers, given.move)
            places = [mirror + (word.indexed - start).astype(np.int32) for word in words]
            _transfer(spec, [w._replace(indexed=p) for w, p in zip(words, places, strict=True)])
            _trap_if(_any_is_bad(words))
        ptx.barrier()  # the block's sums are final
        for at in loop(*own, THREADS * spec.word_bytes):
            (total,) = ptx.load_shared(mirror + at, 0, bits)
            ptx_sync.accumulate(
                "add", start + at, 0, total.view(spec.summed_as), total != untouched
            )

    @cuda_jit
    def add_through_mirror(pointers: tuple[int, ...], constants: MirrorConstants) -> None:
        """Each block sums its tiles in a copy of the array's bytes, and adds that to the array."""
        add_share(cuda.shared.array(0, np.float64), pointers, constants)

    return add_through_mirror
