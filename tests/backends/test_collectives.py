"""Shuffles, votes, atomics and the collectives built on them."""

import numpy as np
import pytest

from ferrum_numba.backends.cuda import collectives, ptx, ptx_sync
from tests import small_kernels


def compose(first, then):
    """Of the maps x -> a * x + b, which does not commute."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def composed(maps):
    prefixes = maps.copy()
    with np.errstate(over="ignore"):
        for i in range(1, len(maps)):
            prefixes[i] = compose(prefixes[i - 1], maps[i])
    return prefixes


@pytest.mark.parametrize(("threads", "known"), [(96, True), (1, False), (45, False), (1024, False)])
def test_threads_combine_in_their_order(gpu, threads, known):
    fixed = threads if known else None

    def body(shared, source, target):
        thread, count = ptx.thread_index(), fixed or ptx.block_threads()
        own = tuple(ptx.load_global(source + 16 * thread, 0, np.uint64, 2))
        results = (
            *collectives.block_scan(own, compose, count),
            collectives.block_reduce(own, compose, count),
        )
        for position, result in enumerate(results):
            ptx.store_global(target + 64 * thread, 16 * position, result)

    maps = np.random.default_rng(0).integers(2**63, size=(threads, 2), dtype=np.uint64) | 1
    out = np.zeros((threads, 4, 2), np.uint64)
    out = small_kernels.run(gpu, body, maps, out, threads=threads, staged=True)
    prefixes = composed(maps)
    np.testing.assert_array_equal(out[:, 0], prefixes)
    np.testing.assert_array_equal(out[1:, 1], prefixes[:-1])
    assert (out[:, 2:] == prefixes[-1]).all()


def test_votes_and_atomics(gpu):
    def body(shared, source, target):
        lane = ptx_sync.lane_index()
        (key,) = ptx.load_global(source + 4 * lane, 0, np.int32)
        rank = ptx_sync.count_bits(ptx_sync.match_any(key) & ptx_sync.lanes_below())
        ptx_sync.store_volatile(target + 4 * lane, 0, [rank])
        ptx_sync.store_release(target, 128, ptx_sync.leading_zeros(ptx_sync.ballot(key < 0)))
        ptx_sync.fence()
        ptx_sync.accumulate("min", target, 132, key)
        ticket = ptx_sync.atomic("add", target, 136, key * 0 + 1)
        ptx_sync.accumulate("or", target, 140, 1 << ticket)
        ptx_sync.compare_and_swap(target, 144, key * 0, key, lane == 0)

    keys = np.arange(32, dtype=np.int32) % 5 - 2
    out = small_kernels.run(gpu, body, keys, np.zeros(37, np.int32), staged=True)
    assert out.tolist() == [*(np.arange(32) // 5), 0, -2, 32, -1, -2]
