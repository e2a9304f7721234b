"""Threads working together, against NumPy. On a real GPU, this checks the expectations."""

import numpy as np
import pytest
from numba import int32

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_sync
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.gpu import cuda
from ferrum_numba.jit.memory import embed
from tests.small_kernels import run

FULL = 0xFFFFFFFF
I32 = np.dtype(np.int32)
DATA = np.random.default_rng(1).integers(1, 1000, 192).astype(np.int32)
WARPS, LANE = DATA.reshape(-1, 32), np.arange(32)


def rows(count):
    return np.zeros((count, len(DATA)), np.int32)


def ballot(flags):
    return np.packbits(flags, bitorder="little").view(np.int32).repeat(32)


def test_shuffles(gpu):
    def body(x, out):
        i = cuda.grid(1)
        out[i] = cuda.shfl_sync(FULL, x[i], x[i] & 31)
        out[192 + i] = cuda.shfl_up_sync(FULL, x[i], 3)
        out[384 + i] = cuda.shfl_down_sync(FULL, x[i], 5)
        out[576 + i] = cuda.shfl_xor_sync(FULL, x[i], 9)

    wanted = [
        np.take_along_axis(WARPS, WARPS & 31, 1),
        WARPS[:, np.where(LANE < 3, LANE, LANE - 3)],
        WARPS[:, np.where(LANE > 26, LANE, LANE + 5)],
        WARPS[:, LANE ^ 9],
    ]
    got = run(gpu, body, DATA, rows(4), blocks=2, threads=96)
    np.testing.assert_array_equal(got, np.reshape(wanted, got.shape))


def test_shuffles_within_segments_of_eight(gpu):
    def body(shared, x, out):
        offset = 4 * ptx.thread_index()
        (value,) = ptx.load_global(x + offset, 0, I32)
        for row, (mode, bounds) in enumerate([("idx", 0x181F), ("up", 0x1800), ("down", 0x181F)]):
            text = f"shfl.sync.{mode}.b32 $0, $1, 2, {bounds}, -1;"
            ptx.store_global(out + offset, 4 * 192 * row, inline_ptx(text, [I32], value))

    eights = DATA.reshape(-1, 8)
    wanted = [eights[:, picks] for picks in ([2] * 8, [0, 1, *range(6)], [*range(2, 8), 6, 7])]
    got = run(gpu, body, DATA, rows(3), threads=192, staged=True)
    np.testing.assert_array_equal(got, np.reshape(wanted, got.shape))


def test_votes_and_counting_barriers(gpu):
    def body(x, out):
        i = cuda.grid(1)
        out[i] = cuda.ballot_sync(FULL, x[i] > 500)
        out[192 + i] = cuda.all_sync(FULL, x[i] > 30)
        out[384 + i] = cuda.any_sync(FULL, x[i] > 980)
        out[576 + i] = cuda.syncthreads_count(int32(x[i] > 500))
        out[768 + i] = cuda.syncthreads_or(int32(i == 100))
        out[960 + i] = cuda.syncthreads_and(int32(i != 100))
        out[1152 + i] = cuda.match_any_sync(FULL, int32(x[i] & 1))

    second_block = np.arange(192) >= 96
    wanted = [
        ballot(DATA > 500),
        (WARPS > 30).all(1).repeat(32),
        (WARPS > 980).any(1).repeat(32),
        (DATA > 500).reshape(2, 96).sum(1).repeat(96),
        second_block,
        ~second_block,
        np.where(DATA & 1, ballot(DATA & 1), ~ballot(DATA & 1)),
    ]
    np.testing.assert_array_equal(run(gpu, body, DATA, rows(7), blocks=2, threads=96), wanted)


def test_divergent_loops_meet_again_at_a_shuffle(gpu):
    def body(x, out):
        i = cuda.grid(1)
        value, steps = x[i], int32(0)
        while value != 1:
            value = 3 * value + 1 if value & 1 else value >> 1
            steps += 1
        out[i] = cuda.shfl_xor_sync(FULL, int32(steps), 1)

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n & 1 else n // 2)

    wanted = np.array([collatz(n) for n in DATA.tolist()])[np.arange(192) ^ 1]
    np.testing.assert_array_equal(run(gpu, body, DATA, rows(1), blocks=3, threads=64)[0], wanted)


def test_half_warps_shuffle_apart(gpu):
    def body(x, out):
        i = cuda.grid(1)
        if i & 16:
            out[i] = cuda.shfl_sync(0xFFFF0000, x[i], 20)
        else:
            out[i] = -cuda.shfl_xor_sync(0x0000FFFF, x[i], 1)

    wanted = np.where(LANE & 16, WARPS[:, [20]], -WARPS[:, LANE ^ 1]).ravel()
    np.testing.assert_array_equal(run(gpu, body, DATA, rows(1), threads=192)[0], wanted)


def test_tree_sum_in_blocks_that_end_within_a_warp(gpu):
    def body(x, out):
        tile, i = cuda.shared.array(48, int32), cuda.threadIdx.x
        tile[i] = x[cuda.grid(1)]
        step = 32
        while step:
            cuda.syncthreads()
            if i < step and i + step < 48:
                tile[i] += tile[i + step]
            step >>= 1
        if i == 0:
            out[cuda.blockIdx.x] = tile[0]

    x = np.tile(DATA, 50)  # more blocks than run together
    got = run(gpu, body, x, np.zeros(200, np.int32), blocks=200, threads=48)
    np.testing.assert_array_equal(got, x.reshape(200, 48).sum(1))


def test_local_arrays_are_private(gpu):
    def body(x, out):
        held, i = cuda.local.array(16, int32), cuda.grid(1)
        for j in range(16):
            held[j] = x[i] * j
        out[i] = held[x[i] & 15]

    got = run(gpu, body, DATA, rows(1), blocks=2, threads=96)
    np.testing.assert_array_equal(got[0], DATA * (DATA & 15))


def test_shared_atomics(gpu):
    def body(x, out):
        bins, i = cuda.shared.array(8, int32), cuda.grid(1)
        if cuda.threadIdx.x < 8:
            bins[cuda.threadIdx.x] = 0
        cuda.syncthreads()
        cuda.atomic.add(bins, x[i] & 7, 1)
        cuda.syncthreads()
        if cuda.threadIdx.x < 8:
            out[8 * cuda.blockIdx.x + cuda.threadIdx.x] = bins[cuda.threadIdx.x]

    got = run(gpu, body, DATA, np.zeros((2, 8), np.int32), blocks=2, threads=96)
    np.testing.assert_array_equal(got, [np.bincount(half & 7) for half in DATA.reshape(2, -1)])


def test_global_atomics(gpu):
    def body(shared, x, totals):
        (value,) = ptx.load_global(x + 4 * (ptx.thread_index() + 96 * ptx.block_index()), 0, I32)
        for slot, name in enumerate(["add.s32", "max.s32", "min.s32", "xor.b32"]):
            inline_ptx(f"red.global.{name} [$0+{4 * slot}], $1;", [], totals, value)
        inline_ptx("atom.global.inc.u32 $0, [$1+16], 49;", [I32], totals)
        (won,) = inline_ptx("atom.global.cas.b32 $0, [$1+20], 0, $2;", [I32], totals, value)
        inline_ptx("red.global.add.s32 [$0+24], $1;", [], totals, (won == 0).astype(I32))
        (ticket,) = inline_ptx("atom.add.s32 $0, [$1+28], 1;", [I32], totals)
        ptx.store_global(totals + 4 * ticket, 32, [value])

    start = np.zeros(8 + 192, np.int32)
    start[2] = 1000
    got = run(gpu, body, DATA, start, blocks=2, threads=96, staged=True)
    xor = np.bitwise_xor.reduce(DATA)
    assert got[:5].tolist() == [DATA.sum(), DATA.max(), DATA.min(), xor, 192 % 50]
    assert got[5] in DATA
    assert got[6:8].tolist() == [1, 192]
    np.testing.assert_array_equal(np.sort(got[8:]), np.sort(DATA))


def test_a_warp_that_spins_lets_a_later_one_run(gpu):
    def body(x, out):
        flag, i = cuda.shared.array(1, int32), cuda.threadIdx.x
        if i == 0:
            flag[0] = 0
        cuda.syncthreads()
        if i < 32:
            seen = 0
            while not seen:
                seen = cuda.atomic.add(flag, 0, 0)
            out[i] = seen
        elif i == 40:
            cuda.atomic.add(flag, 0, x[0])

    got = run(gpu, body, DATA, np.zeros(32, np.int32), threads=64)
    np.testing.assert_array_equal(got, DATA[0])


def test_producer_and_consumer_warps_with_named_barriers(gpu):
    def body(shared, x, out):
        lane = ptx.thread_index() & 31
        tile = ptx.shared_address(shared)

        def produce():
            for row in loop(0, 6):
                inline_ptx("bar.sync 1, 64;", [])  # empty
                loaded = ptx.load_global(x + 128 * row + 4 * lane, 0, I32)
                ptx.store_shared(tile + 4 * lane, 0, loaded)
                inline_ptx("bar.arrive 2, 64;", [])

        def consume():
            for row in loop(0, 6):
                inline_ptx("bar.arrive 1, 64;", [])
                inline_ptx("bar.sync 2, 64;", [])  # full
                loaded = ptx.load_shared(tile + 4 * (31 - lane), 0, I32)
                ptx.store_global(out + 128 * row + 4 * lane, 0, loaded)

        when(ptx.thread_index() >> 5 == 0, consume)
        when(ptx.thread_index() >> 5 == 2, produce)

    got = run(gpu, body, DATA, 0 * WARPS, threads=96, shared_bytes=128, staged=True)
    np.testing.assert_array_equal(got, WARPS[:, ::-1])


def test_blocks_of_a_cluster_exchange_data(gpu):
    if gpu.limits.max_cluster < 4:
        pytest.skip("needs clusters")

    def body(shared, x, out):
        thread, rank = ptx.thread_index(), ptx.rank_in_cluster()
        own, offset = ptx.shared_address(shared) + 8 * thread, 8 * (thread + 64 * ptx.block_index())
        ptx.cluster_arrive(release=False)
        pair = ptx.load_global(x + offset, 0, I32, 2)
        ptx.cluster_wait()
        ptx.store_cluster(ptx.address_in_block(own + 8, (rank + 1) & 3), -8, pair)
        ptx.cluster_arrive()
        ptx.cluster_wait()
        ptx.store_global(out + offset, 0, ptx.load_shared(own, 0, I32, 2))

    x = np.arange(3 * 4 * 128, dtype=np.int32).reshape(3, 4, 128)
    got = run(gpu, body, x, 0 * x, blocks=12, threads=64, cluster=4, shared_bytes=512, staged=True)
    np.testing.assert_array_equal(got, np.roll(x, 1, axis=1))


def test_blocks_of_a_cluster_send_words_that_an_mbarrier_counts(gpu):
    if gpu.limits.max_cluster < 4:
        pytest.skip("needs clusters")

    def body(shared, x, out):
        thread, barrier = ptx.thread_index(), ptx.shared_address(shared)
        own, offset = barrier + 16 + 16 * thread, 16 * (thread + 32 * ptx.block_index())
        ptx_async.init_mbarrier(barrier, 1, thread == 0)
        ptx_async.publish_mbarriers()
        ptx.cluster_arrive(release=False)
        ptx.cluster_wait()
        there = [ptx.address_in_block(at, ptx.rank_in_cluster() + 1 & 3) for at in (own, barrier)]
        ptx_async.send(there[0], ptx.load_global(x + offset, 0, I32, 4), there[1])
        when(thread == 0, lambda: ptx_async.arrive_expecting(barrier, 512))
        ptx_async.wait_for_phase(barrier, thread & 0)
        ptx.store_global(out + offset, 0, ptx.load_shared(own, 0, I32, 4))

    x = np.arange(3 * 4 * 128, dtype=np.int32).reshape(3, 4, 128)
    got = run(gpu, body, x, 0 * x, blocks=12, threads=32, cluster=4, shared_bytes=528, staged=True)
    np.testing.assert_array_equal(got, np.roll(x, 1, axis=1))


def test_the_extremes_of_a_warp(gpu):
    if gpu.limits.architecture < 80:
        pytest.skip("needs redux")

    def body(shared, x, out):
        (word,) = ptx.load_global(x + 4 * ptx.thread_index(), 0, I32)
        words = word, word.view(np.uint32)
        found = [ptx_sync.extreme(which, w).view(I32) for w in words for which in ("min", "max")]
        ptx.store_global(out + 16 * ptx.thread_index(), 0, found)

    x = WARPS - 500
    wanted = [pick(w, 1).view(I32) for w in (x, x.view(np.uint32)) for pick in (np.min, np.max)]
    got = run(gpu, body, x, rows(4).T.copy(), threads=192, staged=True)
    np.testing.assert_array_equal(got, np.stack(wanted, 1).repeat(32, 0))


def test_predicated_narrow_and_hinted_accesses(gpu):
    table = np.arange(-16, 16, dtype=np.int8)

    def body(shared, x, out):
        lane = ptx.thread_index()
        inline_ptx("prefetch.global.L2 [$0];", [], x)
        (small,) = ptx.load_table(embed(table) + lane, 0, np.int8, where=lane < 24)
        (signed,) = inline_ptx("ld.global.s8 $0, [$1];", [I32], embed(table) + lane)
        hinted = "ld.global.nc.L1::no_allocate.L2::128B.u32 $0, [$1];"
        (word,) = inline_ptx(hinted, [I32], x + 4 * lane)
        parts = [small.astype(I32), signed, word, lane]
        ptx.store_global(out + 16 * lane, 0, parts, where=lane != 7)

    wanted = np.stack([table * (LANE < 24), table, DATA[:32], LANE], 1)
    wanted[7] = -1
    got = run(gpu, body, DATA, np.full((32, 4), -1, np.int32), staged=True)
    np.testing.assert_array_equal(got, wanted)
