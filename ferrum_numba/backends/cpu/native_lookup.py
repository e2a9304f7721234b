"""The readers' side of `native_cache`, compiled into users' functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrum_numba.backends.cpu import native_cache as layout
from ferrum_numba.backends.cpu.words import fetch_add, set_word, word
from ferrum_numba.jit import native
from ferrum_numba.jit.host import jitable, unrolled
from ferrum_numba.jit.memory import load, store
from ferrum_numba.jit.values import Value, constant

Key = tuple[int, ...]


@unrolled
def _remembered() -> Value:
    """Where the table's address is kept: no address may be compiled in, if code is to be cached."""
    return native.static_word("ferrum_numba_native_cache")


@unrolled
def hash_of(key: tuple[Value, ...]) -> Value:
    mixed = constant(0, np.int64)
    for number in key:
        mixed = (mixed ^ number) * 0x2545F4914F6CDD1D
        mixed ^= mixed >> 29
    return mixed


@unrolled
def _is_stored_at(address: Value, key: tuple[Value, ...]) -> Value:
    def compare() -> Value:
        same = constant(True, np.bool_)
        for position, number in enumerate(key, 1):
            same &= load(address + 8 * position, np.int64) == number
        return same

    fits = load(address, np.int64) == len(key)
    return native.branch(fits, compare, lambda: constant(False, np.bool_))


@unrolled
def _shape(record: Value, like: tuple[Value, ...]) -> tuple[Value, ...]:
    address = load(record + 8 * layout.SHAPE, np.int64)
    return tuple(load(address + 8 * axis, np.int64) for axis in range(len(like)))


@unrolled
def _execute(record: Value, x: Value, result: Value, scratch: Value) -> None:
    entry, program = (load(record + 8 * at, np.int64) for at in (layout.ENTRY, layout.PROGRAM))
    slots = native.stack_memory(24)
    for position, address in enumerate((x, result, scratch)):
        store(slots + 8 * position, address)
    native.call_address(entry, program, constant(0, np.int64), slots)


@jitable
def remember_table(address: int) -> None:
    set_word(_remembered(), 0, address)


@jitable
def acquire(key: Key) -> int:
    """The record for a key, with this thread counted among its users, or 0."""
    table, hashed = word(_remembered(), 0), hash_of(key)
    for way in range(layout.WAYS if table else 0):
        record = word(table, hashed % layout.BUCKETS * layout.WAYS + way)
        if record and word(record, layout.HASH) == hashed:
            unlocked = fetch_add(record + 8 * layout.USERS, 1) >= 0
            if unlocked and _is_stored_at(word(record, layout.KEY), key):
                set_word(record, layout.RECENTLY_USED, 1)
                return record
            fetch_add(record + 8 * layout.USERS, -1)
    return 0


@jitable
def run_and_release(record: int, x: Any, dtype: Any) -> Any:
    """Run a record's plan on `x`, into a new array with as many axes."""
    try:
        result = np.empty(_shape(record, x.shape), dtype)
        scratch = np.empty(word(record, layout.SCRATCH_BYTES), np.uint8)
    except Exception:
        fetch_add(record + 8 * layout.USERS, -1)
        raise MemoryError("there is no room for the result")  # noqa: B904 (Numba has no `from`)
    if word(record, layout.ENTRY):
        _execute(record, x, result, scratch)
    fetch_add(record + 8 * layout.USERS, -1)
    return result
