"""Sharing a stage among threads that stay awake for a moment, in case another follows.

Waking a thread takes some 50 microseconds, which is as long as a whole stage may. So a caller posts
its stage on a board that helpers poll, without the GIL, and wakes only as many as have gone back to
the pool. It works on the stage too, and waits only for helpers that have joined in.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.executor import CACHE_LINE, CLAIMED, NUMBER, SEAT_COUNT, TAKEN
from ferrum_numba.backends.cpu.kernels import as_callable, load_kernel
from ferrum_numba.core.adapters import aligned_empty
from ferrum_numba.jit import native
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.values import Value

# The board's words. `PRESENT` counts the helpers that may be in the stage, plus `OPEN` while more
# may join. `SEATS` is the address of the first seat, which is the caller's. `VACANT` spares helpers
# that come too late a search of them all.
POSTED, PRESENT, RETIRED, YIELD, VACANT, HELPERS, SEATS, ENTRY, STAGE, SLOTS, WORDS = range(11)
OPEN = 1 << 32
POST, LEAD, HELP = range(3)
_POLLS = 20_000  # one or two tenths of a millisecond
_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Member:
    """`act(board, role, helper)`. A helper takes the same seat in every stage, if it is free."""

    def build(self) -> Callable[..., None]:
        from ferrum_numba.backends.cpu.words import fence, fetch_add, set_word, word
        from ferrum_numba.jit.host import unrolled

        @unrolled
        def execute(board: Value, seat: Value) -> None:
            entry, stage, slots = (load(board + 8 * i, "i8") for i in (ENTRY, STAGE, SLOTS))
            native.call_address(entry, stage, seat, slots)

        @unrolled
        def give_way(board: Value) -> None:
            native.call_address(load(board + 8 * YIELD, "i8"))

        def act(board: int, role: int, helper: int) -> None:
            present, polls, seen = board + 8 * PRESENT, 0, 0
            if role == POST:
                for number in range(word(board, HELPERS) + 1):
                    seat = word(board, SEATS) + number * CACHE_LINE
                    set_word(seat, TAKEN, 0)
                    set_word(seat, CLAIMED, 0)
                    set_word(seat, NUMBER, number)
                    set_word(seat, SEAT_COUNT, word(board, HELPERS) + 1)
                fetch_add(present, OPEN)
                fetch_add(board + 8 * POSTED, 1)
            elif role == LEAD and word(board, PRESENT) >= OPEN:
                execute(board, word(board, SEATS))
                fetch_add(present, -OPEN)
                while fetch_add(present, 0):
                    polls += 1
                    if polls > _POLLS:
                        give_way(board)
            while role == HELP and polls <= _POLLS:
                if polls == _POLLS:  # one more look, for a caller that has just counted on this one
                    fetch_add(board + 8 * RETIRED, 1)
                polls += 1
                fence()
                if word(board, POSTED) != seen:
                    seen = word(board, POSTED)
                    if fetch_add(present, 1) >= OPEN and fetch_add(board + 8 * VACANT, -1) > 0:
                        for tried in range(helper, helper + word(board, HELPERS)):
                            number = 1 + tried % word(board, HELPERS)
                            seat = word(board, SEATS) + number * CACHE_LINE
                            if not fetch_add(seat + 8 * TAKEN, 1):
                                execute(board, seat)
                                break
                    fetch_add(present, -1)
                    polls = polls if polls > _POLLS else 0

        return act


@functools.cache
def _act() -> Callable[..., None]:
    return as_callable(load_kernel(Member()), 3)


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.c_void_p.from_buffer(function).value or 0


class _Crew:
    """A board and its helpers, for one caller at a time."""

    def __init__(self) -> None:
        self._board = (ctypes.c_int64 * WORDS)()
        self._board[YIELD] = _yield_address()
        self._address, self._woken, self._act = ctypes.addressof(self._board), 0, _act()
        self._make_seats(pool.thread_count())

    def _make_seats(self, count: int) -> None:
        shape = count, CACHE_LINE
        self._seats, self._board[SEATS] = aligned_empty(shape, _BYTE, count * CACHE_LINE)

    def _help(self) -> None:
        self._act(self._address, HELP, pool.own_number())

    def run(self, entry: int, stage: int, threads: int, slots: int) -> None:
        if threads > len(self._seats):
            self._make_seats(threads)
        board = self._board
        board[VACANT] = board[HELPERS] = threads - 1
        board[ENTRY], board[STAGE], board[SLOTS] = entry, stage, slots
        try:
            self._act(self._address, POST, 0)
            while self._woken - board[RETIRED] < min(threads, pool.thread_count()) - 1:
                pool.start(self._help)
                self._woken += 1
        except RuntimeError:  # the pool refuses work while the interpreter exits
            pass
        finally:  # even when interrupted: helpers hold addresses that the caller is about to free
            self._act(self._address, LEAD, 0)


_idle: list[_Crew] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def run_stages(entry: int, stages: Iterable[tuple[int, int]], slots: int) -> None:
    """Have the executor at `entry` run each stage, given by its address and its most threads."""
    try:
        crew = _idle.pop()
    except IndexError:
        crew = _Crew()
    for stage, threads in stages:
        crew.run(entry, stage, threads, slots)
    _idle.append(crew)
