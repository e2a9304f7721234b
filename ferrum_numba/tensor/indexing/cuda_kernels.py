"""The GPU kernels behind gather, scatter and scatter-add."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrum_numba.backends.cuda import ptx, ptx_sync
from ferrum_numba.backends.cuda.addressing import strided_offsets
from ferrum_numba.jit.assembly import fail_on_device
from ferrum_numba.jit.control import when, while_loop
from ferrum_numba.jit.gpu import cuda_jit, unrolled
from ferrum_numba.jit.native import Variable
from ferrum_numba.jit.values import Value, constant, select
from ferrum_numba.tensor.indexing.cuda import (
    ENTRY_BYTES,
    THREADS,
    WORDS_PER_THREAD,
    MoveConstants,
    MoveKernel,
)
from ferrum_numba.tensor.indexing.moves import resolved

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # multiplying by it spreads evenly spaced keys over the top bits


class _Word(NamedTuple):
    """Where a word lies on each side. Cells and turns count from one, since zero marks a gap."""

    dense: Value
    indexed: Value
    cell: Any
    turn: Any
    wanted: Value
    valid: Value


def _locate(spec: MoveKernel, number: Value, pointers: Any, constants: Any) -> _Word:
    count = len(spec.index_dtypes)
    offsets = strided_offsets(number, constants.grid, *constants.strides)
    dense, indexed, *indices = (pointers[i] + offsets[i] for i in range(2 + count))
    cell, turn = offsets[2 + count :] or (None, None)
    wanted = valid = number < constants.total.astype(number.dtype)
    for k, (dtype, lookup) in enumerate(zip(spec.index_dtypes, constants.lookups, strict=True)):
        (index,) = ptx.load_global(indices[k], 0, dtype, 1, wanted)
        position, inside = resolved(index, lookup.size)
        indexed, valid = indexed + position * lookup.stride, valid & inside
        if cell is not None:
            cell += position * constants.cell_strides[k]
    if cell is None or turn is None:
        return _Word(dense, indexed, None, None, wanted, valid)
    return _Word(dense, indexed, cell + 1, (turn + 1).astype(number.dtype), wanted, valid)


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
        if spec.summed_as:
            ptx_sync.accumulate("add", word.indexed, 0, parts[0], word.valid)
        else:
            ptx.store_global(word.dense if gathers else word.indexed, 0, parts, word.valid)


def build_move(spec: MoveKernel) -> Any:
    counter = np.uint64 if spec.wide else np.uint32

    @unrolled
    def move_words(pointers: Any, constants: Any) -> None:
        first = ptx.block_index().astype(counter) * (THREADS * WORDS_PER_THREAD)
        first += ptx.thread_index().astype(counter)
        steps = range(0, THREADS * WORDS_PER_THREAD, THREADS)
        words = [_locate(spec, first + step, pointers, constants) for step in steps]
        bad = constant(False, bool)
        for at, word in enumerate(words):
            bad |= word.wanted & ~word.valid
            if spec.table:
                entry = _entry(spec, pointers[-1], constants.bits, word)
                if spec.action == "claim":
                    ptx_sync.accumulate("max", entry, 0, word.turn, word.valid)
                else:
                    (winner,) = ptx.load_global(entry, 0, counter, 1, word.valid)
                    words[at] = word._replace(valid=word.valid & (winner == word.turn))
        if spec.action != "claim":
            _transfer(spec, words)
        # Only in a graph, where nothing could wait to check the indices beforehand.
        when(bad, lambda: fail_on_device("an index is out of bounds"))

    @cuda_jit
    def move_indexed(pointers: tuple[int, ...], constants: MoveConstants) -> None:
        """Consecutive threads take words that are consecutive in the space."""
        move_words(pointers, constants)

    return move_indexed
