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
from typing import Any

from ferrum_numba.backends.cpu import pool
from ferrum_numba.backends.cpu.kernels import as_callable, load_kernel
from ferrum_numba.jit import native
from ferrum_numba.jit.memory import load
from ferrum_numba.jit.values import Value

# The board's words. `PRESENT` counts the helpers that may be in the stage, plus `OPEN` while more
# may join. The job is the executor's address and its arguments; `TEAM` is the executor's to use.
POSTED, PRESENT, RETIRED, YIELD, SEATS = range(5)
JOB, TEAM, WORDS = 5, 16, 24
OPEN = 1 << 32
POST, LEAD, HELP = range(3)
_POLLS = 20_000  # one or two tenths of a millisecond


@dataclass(frozen=True)
class Member:
    """`act(board, role)`."""

    def build(self) -> Callable[..., None]:
        from ferrum_numba.backends.cpu.words import fence, fetch_add, set_word, word
        from ferrum_numba.jit.host import unrolled

        @unrolled
        def call(at: Value) -> None:
            native.call_address(*(load(at + 8 * i, "i8") for i in range(4)))

        @unrolled
        def give_way(board: Value) -> None:
            native.call_address(load(board + 8 * YIELD, "i8"))

        def act(board: int, role: int) -> None:
            present, polls, seen = board + 8 * PRESENT, 0, 0
            if role == POST:
                set_word(board, TEAM, 0)
                set_word(board, TEAM + 1, 0)
                fetch_add(present, OPEN)
                fetch_add(board + 8 * POSTED, 1)
            elif role == LEAD and word(board, PRESENT) >= OPEN:
                call(board + 8 * JOB)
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
                    if fetch_add(present, 1) >= OPEN and fetch_add(board + 8 * SEATS, -1) > 0:
                        call(board + 8 * JOB)
                    fetch_add(present, -1)
                    polls = polls if polls > _POLLS else 0

        return act


@functools.cache
def _act() -> Callable[..., None]:
    return as_callable(load_kernel(Member()), 2)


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

    def _help(self) -> None:
        self._act(self._address, HELP)

    def run(self, entry: int, stage: int, threads: int, slots: int) -> None:
        job: list[Any] = [threads - 1, entry, stage, self._address + 8 * TEAM, slots]
        self._board[SEATS : SEATS + len(job)] = job
        try:
            self._act(self._address, POST)
            while self._woken - self._board[RETIRED] < min(threads, pool.thread_count()) - 1:
                pool.start(self._help)
                self._woken += 1
        except RuntimeError:  # the pool refuses work while the interpreter exits
            pass
        finally:  # even when interrupted: helpers hold addresses that the caller is about to free
            self._act(self._address, LEAD)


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
