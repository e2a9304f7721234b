"""Plans that users' compiled functions can find and run without Python or a lock.

A table of buckets points to records. A record's memory is reused but never freed, so a reader may
always count itself in at `USERS`, and then checks the key. A record changes only while `USERS` is
negative, which Python brings about only when it has no readers. Plans are bounded by being entries
of the plan cache: one that is evicted leaves the table at once, and memory with its last reader.
"""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrum_numba.backends.cpu.kernels import as_callable, load_kernel
from ferrum_numba.backends.cpu.linking import Program
from ferrum_numba.core.adapters import numpy_address
from ferrum_numba.core.plan_cache import plan_cache

BUCKETS, WAYS = 1024, 8
USERS, RECENTLY_USED, HASH, KEY, SHAPE, ENTRY, PROGRAM, SCRATCH_BYTES = range(8)
_LOCKED = -(1 << 40)


@dataclass(frozen=True)
class _AtomicAdd:
    def build(self) -> Callable[..., None]:
        from ferrum_numba.backends.cpu.words import fetch_add, set_word

        def add(address: int, amount: int, before: int) -> None:
            set_word(before, 0, fetch_add(address, amount))

        return add


@functools.cache
def _atomic_add() -> Callable[..., None]:
    return as_callable(load_kernel(_AtomicAdd()), 3)


class _Record:
    def __init__(self) -> None:
        self.words = np.zeros(SCRATCH_BYTES + 1, np.int64)
        self.words[USERS] = _LOCKED
        self.address = numpy_address(self.words)
        self.held: object = None

    def add_users(self, amount: int) -> int:
        before = np.zeros(1, np.int64)
        _atomic_add()(self.address + 8 * USERS, amount, numpy_address(before))
        return int(before[0])

    def try_lock(self) -> bool:
        if self.add_users(_LOCKED) == 0:
            return True
        self.add_users(-_LOCKED)
        return False


class _CacheEntry:
    """What the plan cache holds for a record."""

    def __init__(self, record: _Record, table_bytes: int) -> None:
        self._words, self.table_bytes = record.words, table_bytes

    @property
    def recently_used(self) -> bool:
        return bool(self._words[RECENTLY_USED])

    @recently_used.setter
    def recently_used(self, used: bool) -> None:
        self._words[RECENTLY_USED] = used


class NativeCache:
    def __init__(self) -> None:
        self._buckets = np.zeros((BUCKETS, WAYS), np.int64)
        self.address = numpy_address(self._buckets)
        self._unused: list[_Record] = []
        self._retired: list[_Record] = []
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def add(
        self,
        hashed: int,
        key: Sequence[int],
        shape: Sequence[int],
        program: Program | None,
        scratch_bytes: int,
    ) -> int:
        """The address of a new record, with the caller counted among its users."""
        _atomic_add()  # may compile, which must not happen under the lock
        counted_key, result = np.array([len(key), *key], np.int64), np.array(shape, np.int64)
        code = (0, 0) if program is None else (program.entry, program.address)
        with self._lock:
            self._reclaim()
            record = self._unused.pop() if self._unused else _Record()
            record.held = counted_key, result, program
            addresses = numpy_address(counted_key), numpy_address(result)
            record.words[RECENTLY_USED:] = 1, hashed, *addresses, *code, scratch_bytes
            record.add_users(1 - _LOCKED)
            bucket = self._buckets[hashed % BUCKETS]
            bucket[bucket.argmin()] = record.address  # an empty way if there is one
        entry = _CacheEntry(record, 0 if program is None else program.table_bytes)
        weakref.finalize(entry, self._retire, record, bucket).atexit = False
        plan_cache.add((self, *key), entry)
        return record.address

    def _retire(self, record: _Record, bucket: np.ndarray[tuple[int], np.dtype[np.int64]]) -> None:
        with self._lock:
            bucket[bucket == record.address] = 0
            self._retired.append(record)
            self._reclaim()

    def _reclaim(self) -> None:
        retired, self._retired = self._retired, []
        for record in retired:
            if record.try_lock():
                record.held = None
                self._unused.append(record)
            else:
                self._retired.append(record)


native_cache = NativeCache()
