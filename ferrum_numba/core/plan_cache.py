"""The bounded cache of loaded plans."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

_SHORTCUTS_PER_PLAN = 8


class Entry(Protocol):
    table_bytes: int
    recently_used: bool


class CacheInfo(NamedTuple):
    plans: int
    table_bytes: int
    max_plans: int
    max_table_bytes: int


class PlanCache:
    """Evicts by second chance, so a hit costs one lookup and one flag, and takes no lock.

    `shortcuts` lead to the same plans by other keys, and set no flag. They are all dropped at an
    eviction, so each plan that is still in use is flagged as its shortcut is found again.
    """

    def __init__(self, max_plans: int = 512, max_table_bytes: int = 512 << 20) -> None:
        self.max_plans = max_plans
        self.max_table_bytes = max_table_bytes
        self._entries: dict[Hashable, Any] = {}
        self.get = self._entries.get
        self.shortcuts: dict[Hashable, Any] = {}
        self._side_tables: list[dict[Hashable, Any]] = []
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def add(self, key: Hashable, entry: Entry) -> None:
        with self._lock:
            entries = self._entries
            held = entry.table_bytes and self.info().table_bytes + entry.table_bytes
            while entries and (len(entries) >= self.max_plans or held > self.max_table_bytes):
                self.shortcuts.clear()
                oldest_key = next(iter(entries))
                oldest = entries.pop(oldest_key)
                if oldest.recently_used:
                    oldest.recently_used = False
                    entries[oldest_key] = oldest
                else:
                    held -= oldest.table_bytes
            entries[key] = entry

    def add_shortcut(self, key: Hashable, entry: Entry, shortcut: Any) -> None:
        with self._lock:
            if len(self.shortcuts) >= _SHORTCUTS_PER_PLAN * self.max_plans:
                self.shortcuts.clear()
            if entry in self._entries.values():
                self.shortcuts[key] = shortcut

    def side_table(self) -> dict[Hashable, Any]:
        """For what else is remembered about calls. Its owner bounds it, and `clear` empties it."""
        self._side_tables.append(table := dict[Hashable, Any]())
        return table

    def info(self) -> CacheInfo:
        """Tables that several plans share are counted once for each."""
        with self._lock:
            held = sum(entry.table_bytes for entry in self._entries.values())
            return CacheInfo(len(self._entries), held, self.max_plans, self.max_table_bytes)

    def clear(self) -> None:
        with self._lock:
            for table in (self.shortcuts, self._entries, *self._side_tables):
                table.clear()


plan_cache = PlanCache()
