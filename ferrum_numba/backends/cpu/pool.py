"""The thread pool that runs CPU kernels, which release the GIL.

Numba's `parallel=True` is avoided: depending on the threading layer it finds, it kills forked
workers or aborts when two Python threads call it at once.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_own = threading.local()


@functools.cache
def thread_count() -> int:
    """The cores this process may run on, capped by NUMBA_NUM_THREADS."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min(cores, int(os.environ.get("NUMBA_NUM_THREADS") or cores)))


def threads_for(work: int, each: int = 1 << 20) -> int:
    """As many as have `each` to do, which outlasts waking one. Without it, the work is in bytes."""
    return max(1, min(thread_count(), work // each))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    numbers = itertools.count()

    def take_number() -> None:
        _own.number = next(numbers)

    return ThreadPoolExecutor(max(1, thread_count() - 1), "ferrum-numba", take_number)


def own_number() -> int:
    """Which of the pool's threads this is."""
    return _own.number


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def start(work: Callable[[], None]) -> None:
    """Queue work that nothing waits for."""
    _pool().submit(work)


def run_parts(work: Callable[[int], None], parts: int) -> None:
    """Call `work(0)` to `work(parts - 1)` on several threads, this one among them."""
    if parts == 1:
        return work(0)
    queued: dict[int, Future[None]] = {}
    try:
        for part in range(1, parts):
            try:
                queued[part] = _pool().submit(work, part)
            except RuntimeError:  # the pool refuses work while the interpreter exits
                work(part)
        work(0)
        for part, future in reversed(queued.items()):
            if future.cancel():  # the pool is busy with other callers
                work(part)
    finally:
        # Even when interrupted: the parts hold raw addresses that the caller is about to free.
        running = [future for future in queued.values() if not future.cancel()]
        errors = [future.exception() for future in running]
    for error in filter(None, errors):
        raise error
