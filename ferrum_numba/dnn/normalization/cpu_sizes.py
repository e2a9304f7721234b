"""What a normalization's size decides on the CPU."""

from __future__ import annotations

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.core.plans import Task
from ferrum_numba.dnn.normalization.problem import Normalization

ELEMENTS_PER_THREAD = 1 << 16  # this many outlast waking a thread
_WORTH_STREAMING = 8 << 20  # bytes of a result, which would not stay in a cache anyway


def is_worth_streaming(task: Task[Normalization], length: int) -> bool:
    """Whether rows of the result, of this length, should bypass the cache."""
    is_large = task.result.nbytes >= _WORTH_STREAMING and not task.problem.rough
    return is_large and length * task.problem.dtype.itemsize % CACHE_LINE == 0
