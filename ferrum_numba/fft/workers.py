"""The cap on CPU threads for calls that pass no `workers`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from operator import index

from ferrum_numba.backends.cpu.pool import thread_count

default_workers: ContextVar[int | None] = ContextVar("workers", default=None)


def worker_cap(workers: int | None) -> int | None:
    """A negative count is taken from the number of cores: -1 is all of them."""
    cores = os.cpu_count() or 1
    if workers == 0:
        raise ValueError("workers must not be zero; use a positive count, or -1 for every core")
    if workers is not None and workers < -cores:
        raise ValueError(
            f"workers value out of range; got {workers}, must not be less than {-cores}"
        )
    return workers + 1 + cores if workers is not None and workers < 0 else workers


@contextlib.contextmanager
def set_workers(workers: int) -> Iterator[None]:
    """Within this context, and on this thread, `workers` is the default of every transform.

    >>> with set_workers(1):
    ...     get_workers()
    1
    """
    token = default_workers.set(worker_cap(index(workers)))
    try:
        yield
    finally:
        default_workers.reset(token)


def get_workers() -> int:
    """The default cap on threads: that of `set_workers`, or else every core that may be used."""
    return default_workers.get() or thread_count()
