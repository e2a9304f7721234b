"""Each kernel has a fault planted in it, and where it can be switched off, a sound twin."""

import numpy as np
import pytest
from numba import float32, int32

import ferrum_numba as fn
from ferrum_numba.backends.cuda import ptx
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.control import minimum, when
from ferrum_numba.jit.gpu import cuda
from tests.interpreter import faults
from tests.small_kernels import address_of, load, run

pytestmark = pytest.mark.usefixtures("interpreted")

RAMP = np.arange(64, dtype=np.float32)


def check(device, body, fault, match, expected, **shape):
    """`body` takes a switch, which plants the fault, and an array to update."""
    shape = {"threads": 64, **shape}
    sound = run(device, body, np.array([0], np.int32), RAMP, **shape)
    np.testing.assert_array_equal(sound, expected)
    with pytest.raises(fault, match=match):
        run(device, body, np.array([1], np.int32), RAMP, **shape)


def increment(planted, x):
    x[cuda.threadIdx.x + planted[0]] += float32(1)


@pytest.mark.parametrize("shift", [1, -1, 2**30])
def test_global_access_out_of_bounds(gpu, shift):
    with pytest.raises(faults.OutOfBounds, match="outside every allocation"):
        run(gpu, increment, np.array([shift], np.int32), RAMP, threads=64)


def test_shared_access_runs_off_one_array_towards_the_next(gpu):
    def body(planted, x):
        first, second = cuda.shared.array(64, float32), cuda.shared.array(64, float32)
        i = cuda.threadIdx.x
        first[i + planted[0]] = second[i] = x[i]
        cuda.syncthreads()
        x[i] = first[63 - i] + second[63 - i]

    check(gpu, body, faults.OutOfBounds, "thread 63 .* byte 256 of a shared array", 2 * RAMP[::-1])


def test_local_access_out_of_bounds(gpu):
    def body(planted, x):
        held = cuda.local.array(8, float32)
        for j in range(8):
            held[j] = x[cuda.threadIdx.x] * float32(j)
        x[cuda.threadIdx.x] = held[7 + planted[0]]

    check(gpu, body, faults.OutOfBounds, "local memory", 7 * RAMP)


def test_misaligned_vector(gpu):
    def body(shared, planted, x):
        (shift,) = ptx.load_global(planted, 0, np.int32)
        mine = x + 8 * ptx.thread_index()
        ptx.store_global(mine, 0, ptx.load_global(mine + 4 * shift, 0, np.float32, 2)[::-1])

    swapped = RAMP.reshape(-1, 2)[:, ::-1].ravel()
    check(gpu, body, faults.Misaligned, "needs 8 bytes", swapped, threads=32, staged=True)


def test_read_of_unwritten_shared_memory(gpu):
    def body(planted, x):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        if i >= planted[0]:
            tile[i] = x[i]
        cuda.syncthreads()
        x[i] = tile[63 - i]

    check(gpu, body, faults.UnwrittenRead, "thread 63", RAMP[::-1])


@pytest.mark.parametrize("partner", [1, 32], ids=["same warp", "other warp"])
def test_read_races_with_write(gpu, partner):
    def body(planted, x):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[i] = x[i]
        if not planted[0]:
            cuda.syncthreads()
        x[i] = tile[i ^ partner]

    check(gpu, body, faults.Race, "reads shared memory that .* wrote", np.arange(64) ^ partner)


@pytest.mark.parametrize("writer", [0, 31, 63])
def test_write_races_with_a_broadcast_read(gpu, writer):
    def body(planted, x):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[i] = x[i]
        cuda.syncthreads()
        x[i] = tile[5 + (planted[0] >> 1)]
        cuda.syncwarp()
        if not planted[0]:
            cuda.syncthreads()
        if i == writer:
            tile[5] = 0

    check(gpu, body, faults.Race, "writes shared memory that .* read", 5)


def test_warp_barrier_orders_only_its_own_warp(gpu):
    def body(planted, x):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[i] = x[i]
        cuda.syncwarp()
        x[i] = tile[i ^ (1 + 31 * planted[0])]

    check(gpu, body, faults.Race, "no barrier between", np.arange(64) ^ 1)


def test_two_threads_write_one_place(gpu):
    def body(planted, x):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[i >> planted[0]] = x[i]
        cuda.syncthreads()
        x[i] = tile[i >> 1]

    check(gpu, body, faults.Race, "different values", RAMP // 2)


def test_update_in_place_without_a_barrier(gpu):
    def body(planted, x):
        i = cuda.threadIdx.x
        mirrored = x[63 - i]
        if not planted[0]:
            cuda.syncthreads()
        x[i] = mirrored

    check(gpu, body, faults.Race, "writes global memory that .* read", RAMP[::-1])


def test_a_racing_read_is_harmless_only_if_its_value_is_dropped(gpu):
    def body(shared, planted, x):
        (kept,) = ptx.load_global(planted, 0, np.int32)
        lane = ptx.thread_index()
        (value,) = ptx.load_global(x + 4 * minimum(lane, 62), 0, np.float32)
        ptx.store_global(x + 4 * lane, 0, [value + 1], where=lane < 63 + kept)

    check(gpu, body, faults.Race, "thread 62 .* thread 63", np.r_[1:64, 63], staged=True)


@pytest.mark.parametrize("blocks", [2, 300], ids=["together", "one after the other"])
def test_no_barrier_orders_two_blocks(gpu, blocks):
    def body(x):
        i, last = cuda.threadIdx.x, cuda.gridDim.x - 1
        if cuda.blockIdx.x == 0:
            x[i] = 1
        cuda.syncthreads()
        if cuda.blockIdx.x == last:
            x[i + 32] = x[i]

    with pytest.raises(faults.Race, match=f"block {blocks - 1} reads global .* block 0 wrote"):
        run(gpu, body, RAMP, blocks=blocks)


def test_plain_read_races_with_atomics(gpu):
    def body(planted, x):
        total, i = cuda.shared.array(1, int32), cuda.threadIdx.x
        if i == 0:
            total[0] = 0
        cuda.syncthreads()
        cuda.atomic.add(total, 0, 1)
        if not planted[0]:
            cuda.syncthreads()
        x[i] = total[0]

    check(gpu, body, faults.Race, "reads shared memory", 64)


def test_barrier_in_a_branch_that_splits_a_warp(gpu):
    def body(planted, x):
        i = cuda.threadIdx.x
        if i >= 16 * planted[0]:
            cuda.syncthreads()
            x[i] += 1
        cuda.syncwarp()
        x[i] *= 2

    check(gpu, body, faults.Deadlock, "thread 16 of block 0 at `bar", 2 * RAMP + 2)


def test_warps_wait_at_different_barriers(gpu):
    def body(shared, planted, x):
        (split,) = ptx.load_global(planted, 0, np.int32)
        inline_ptx("bar.sync $0, 64;", [], (ptx.thread_index() >> 5) * split)

    check(gpu, body, faults.Deadlock, "no thread can go on", RAMP, staged=True)


def test_spinning_on_a_flag_that_nobody_sets(gpu):
    def body(planted, x):
        flag = cuda.shared.array(1, int32)
        if cuda.threadIdx.x == 0:
            flag[0] = planted[0]
        cuda.syncthreads()
        while cuda.atomic.add(flag, 0, 0):
            pass

    check(gpu, body, faults.Deadlock, "no thread can go on", RAMP)


@pytest.mark.parametrize(
    ("omitted", "match"),
    [
        ("start", "before it is known to have started"),
        ("publish", "reads shared memory that thread 0 of block 1 wrote"),
        ("release", "reads shared memory that thread 0 of block 1 wrote"),
        ("linger", "may exit while another block"),
        (None, None),
    ],
)
def test_cluster_races(gpu, omitted, match):
    def body(shared, x):
        def meet(name):
            if name != omitted:
                ptx.cluster_arrive(release=omitted != "release")
                ptx.cluster_wait()

        own = ptx.shared_address(shared) + 4 * ptx.thread_index()
        remote = ptx.address_in_block(own, ptx.rank_in_cluster() ^ 1)
        mine = x + 4 * (32 * ptx.block_index() + ptx.thread_index())
        meet("start")
        ptx.store_cluster(remote, 0, ptx.load_global(mine, 0, np.float32))
        meet("publish")
        swapped = ptx.load_shared(own, 0, np.float32)
        ptx.store_global(mine, 0, swapped)
        ptx.store_cluster(remote, 128, swapped)
        meet("linger")

    shape = {"blocks": 2, "cluster": 2, "shared_bytes": 256, "staged": True}
    if omitted is None:
        np.testing.assert_array_equal(run(gpu, body, RAMP, **shape), np.roll(RAMP, 32))
        return
    with pytest.raises(faults.Race, match=match):
        run(gpu, body, RAMP, **shape)


def test_touching_a_block_that_has_exited(gpu):
    def body(shared, x):
        def visit():
            inline_ptx("bar.sync 1;", [])
            remote = ptx.address_in_block(ptx.shared_address(shared), ptx.rank_in_cluster() - 1)
            ptx.store_cluster(remote, 0, [ptx.block_index()])

        ptx.cluster_arrive()
        ptx.cluster_wait()
        when(ptx.rank_in_cluster() == 0, lambda: inline_ptx("exit;", []))
        when(ptx.rank_in_cluster() == 1, visit)

    with pytest.raises(faults.Race, match=r"has exited|may exit"):
        run(gpu, body, RAMP, blocks=2, cluster=2, shared_bytes=4, staged=True)


def test_use_after_free(gpu):
    planted, x = fn.asarray(np.zeros(1, np.int32), device=gpu), fn.asarray(RAMP, device=gpu)
    queue, stale = load(gpu, increment, [planted.dtype, x.dtype], threads=64), address_of(x)
    del x
    gpu.sync()  # frees the spare blocks too
    with pytest.raises(faults.UseAfterFree):
        queue(address_of(planted), stale)


def test_memory_of_another_gpu(gpu):
    planted, x = fn.asarray(np.zeros(1, np.int32), device=gpu), fn.asarray(RAMP, device="cuda:1")
    queue = load(gpu, increment, [planted.dtype, x.dtype], threads=64)
    with pytest.raises(faults.OutOfBounds, match="memory of cuda:1"):
        queue(address_of(planted), address_of(x))


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        ("cp.async.mbarrier.arrive.b64 [0];", faults.UnknownInstruction),
        ("fence.proxy.alias;", faults.UnknownInstruction),
        ("trap;", faults.Trap),
    ],
)
def test_instructions_that_raise(gpu, instruction, fault):
    with pytest.raises(fault, match=instruction[:4]):
        run(gpu, lambda *_: inline_ptx(instruction, []), RAMP, staged=True)


def test_cluster_instructions_need_sm_90():
    with pytest.raises(faults.UnknownInstruction, match="needs sm_90, not sm_80"):
        run(fn.cuda.Device(1), lambda *_: ptx.cluster_arrive(), RAMP, staged=True)


@pytest.mark.parametrize(
    ("index", "shape", "match"),
    [
        (2, {"shared_bytes": 65 << 10}, "too many for sm_75"),
        (1, {"shared_bytes": 164 << 10}, "too many for sm_80"),
        (1, {"blocks": 2, "cluster": 2}, "cluster is too large"),
        (0, {"blocks": 3, "cluster": 2}, "whole clusters"),
        (0, {"threads": 1056}, "threads are out of range"),
        (0, {"blocks": 0}, "blocks are out of range"),
    ],
)
def test_launch_beyond_the_limits(index, shape, match):
    with pytest.raises(faults.DriverMisuse, match=match):
        run(fn.cuda.Device(index), lambda *_: None, RAMP, staged=True, **shape)


def test_the_wrong_device_is_entered(interpreted):
    stream = fn.cuda.Stream("cuda:1")
    with pytest.raises(faults.DriverMisuse, match="no device entered"):
        interpreted.synchronize_stream(stream.handle)
    with pytest.raises(faults.DriverMisuse, match="while cuda:0 is entered"):
        fn.cuda.Device(0).do(interpreted.synchronize_stream, stream.handle)


def test_a_missing_wait_between_streams_gives_stale_data(gpu):
    planted, x = fn.asarray(np.zeros(1, np.int32), device=gpu), fn.asarray(RAMP, device=gpu)
    queue = load(gpu, increment, [planted.dtype, x.dtype], threads=64)
    with fn.cuda.Stream(gpu) as stream:
        queue(address_of(planted), address_of(x))
    np.testing.assert_array_equal(x.numpy(), RAMP)
    gpu.current_stream().wait(stream)
    np.testing.assert_array_equal(x.numpy(), RAMP + 1)
