"""Shuffles, votes, atomics and the collectives built on them."""

import operator

import numpy as np
import pytest
from numba import cuda

import ferrum_numba as fn
from ferrum_numba.backends.cuda import collectives, ptx, ptx_sync
from tests import small_kernels
from tests.comparing import noise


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


@pytest.mark.parametrize(
    ("combine", "model", "dtype"),
    [
        (operator.add, np.add, "complex64"),
        (max, np.maximum, "uint64"),
        (lambda a, b: a if a < b else b, np.minimum, "float32"),
    ],
    ids=["add", "max", "branch"],
)
def test_users_collectives_in_a_block_that_is_not_whole_warps(gpu, combine, model, dtype):
    x = noise(75, "int8").astype(dtype) * (1 + 2j if dtype == "complex64" else 1)
    warp_reduce, warp_scan = fn.cuda.warp_reduce(combine), fn.cuda.warp_scan(combine)
    block_reduce, block_scan = fn.cuda.block_reduce(combine), fn.cuda.block_scan(combine)
    warp_before = fn.cuda.warp_scan(combine, exclusive_from=7)
    block_before = fn.cuda.block_scan(combine, exclusive_from=7)

    def body(source, target):
        i = cuda.threadIdx.x
        for _ in range(2):  # as in a loop over rows, which reuses the shared memory
            target[i], target[75 + i] = warp_reduce(source[i]), block_reduce(source[i])
            target[150 + i], target[225 + i] = warp_scan(source[i]), block_scan(source[i])
            target[300 + i], target[375 + i] = warp_before(source[i]), block_before(source[i])

    results = small_kernels.run(gpu, body, x, np.zeros((6, 75), dtype), threads=75)
    for row, groups in enumerate([np.split(x, [32, 64]), [x]]):
        totals = [np.full_like(group, model.reduce(group)) for group in groups]
        befores = [model.accumulate(np.insert(group, 0, 7))[:-1] for group in groups]
        expected = totals, [model.accumulate(group) for group in groups], befores
        np.testing.assert_array_equal(results[row::2], [np.concatenate(e) for e in expected])


def test_a_tuple_and_an_unrolled_function(gpu):
    peak = fn.cuda.block_reduce(lambda a, b: b if b[0] > a[0] else a)

    @fn.cuda.unrolled
    def folded(x):
        return fn.cuda.where(x < 0, -x, x)

    def body(source, target):
        _, target[cuda.threadIdx.x] = peak((folded(source[cuda.threadIdx.x]), cuda.threadIdx.x))

    x = np.float32([1, 2, -9, 9] * 30)
    assert (small_kernels.run(gpu, body, x, np.zeros(120, np.int32), threads=120) == 2).all()


def test_combine_must_return_what_it_takes(gpu):
    average = fn.cuda.warp_reduce(lambda a, b: (a + b) / 2)

    def body(x):
        x[0] = average(x[0])

    with pytest.raises(Exception, match="must return what it takes"):
        small_kernels.run(gpu, body, np.zeros(1, np.int32))


@pytest.mark.gpu
def test_a_three_dimensional_block_that_numba_launches(gpu):
    rank = fn.cuda.block_scan(operator.add, exclusive_from=0)

    @cuda.jit
    def number_threads(ranks):
        ranks[cuda.threadIdx.z, cuda.threadIdx.y, cuda.threadIdx.x] = rank(1)

    ranks = fn.empty((3, 5, 7), dtype=np.int64, device=gpu)
    number_threads[1, (7, 5, 3)](ranks)
    assert ranks.numpy().ravel().tolist() == list(range(105))
