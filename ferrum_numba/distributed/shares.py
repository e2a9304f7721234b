"""Splitting a batch among workers of different speeds."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from typing import NamedTuple

_LEAST_GAIN = 0.05  # less than this is within the noise of a probe, and a risk of waiting


class Throughput(NamedTuple):
    """A worker's `rate`, in items a second, and the `delay` in seconds of even the least work.

    For the standard probe, the rate is in float32 operations a second, and the delay is 0.
    """

    worker: Hashable
    device: str
    rate: float
    delay: float


def _finish(worker: Throughput, items: int) -> float:
    return worker.delay + items / worker.rate if items else 0.0


def _balanced(items: int, workers: Sequence[Throughput]) -> list[int]:
    """Whole items, so that the last worker to finish does so as early as it can."""
    end = min(
        (items + sum(w.delay * w.rate for w in quickest)) / sum(w.rate for w in quickest)
        for count in range(1, len(workers) + 1)
        for quickest in [sorted(workers, key=lambda worker: worker.delay)[:count]]
    )
    shares = [max(0, int((end - worker.delay) * worker.rate) - 1) for worker in workers]
    queue = sorted((_finish(worker, shares[i] + 1), i) for i, worker in enumerate(workers))
    for _ in range(items - sum(shares)):
        _, i = heapq.heappop(queue)
        shares[i] += 1
        heapq.heappush(queue, (_finish(workers[i], shares[i] + 1), i))
    return shares


def split(items: int, workers: Sequence[Throughput]) -> dict[Hashable, int]:
    """Each worker's items, without the slowest ones if together they would gain next to nothing."""
    ranked = sorted(workers, key=lambda worker: _finish(worker, max(items, 1)))

    def seconds(count: int) -> float:
        return max(map(_finish, ranked, _balanced(items, ranked[:count])))

    count, bearable = len(ranked), seconds(len(ranked)) / (1 - _LEAST_GAIN)
    while count > 1 and seconds(count - 1) <= bearable:
        count -= 1
    shares = zip(ranked, _balanced(items, ranked[:count]), strict=False)
    return {worker.worker: share for worker, share in shares if share} or {ranked[0].worker: 0}
