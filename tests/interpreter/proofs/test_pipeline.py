"""A GEMM with every part of Hopper's pipeline, and a fault planted in each.

In each block of a cluster of two, one thread fills two stages and two warpgroups multiply 64 rows
each. Each block loads half of B, for both.
"""

import numpy as np
import pytest

from ferrum_numba.backends.cuda import ptx, ptx_async, ptx_matrix
from ferrum_numba.jit.control import loop, when
from ferrum_numba.jit.values import constant
from tests.interpreter import faults
from tests.interpreter.proofs.hopper import aligned_shared, corner_of, map_of, needs
from tests.small_kernels import run

STEPS, COLUMNS = 5, 16
A_BYTES, B_BYTES = 128 * 128, COLUMNS * 128
STAGE = A_BYTES + B_BYTES
FULL, EMPTY = 2 * STAGE, 2 * STAGE + 16


def produce(tiles, planted):
    rank = ptx.rank_in_cluster()
    for step in loop(constant(0, np.int32), STEPS):
        stage, full = tiles + step % 2 * STAGE, tiles + FULL + step % 2 * 8
        if planted != "no wait for room":
            ptx_async.wait_for_phase(tiles + EMPTY + step % 2 * 8, (step // 2 + 1) % 2)
        wrong = {"expects more": 16, "expects less": -B_BYTES // 2}.get(planted, 0)
        ptx_async.arrive_expecting(full, STAGE + wrong)
        ptx_async.load_box(stage, ptx_async.tensor_map(0), corner_of(64 * step, 128 * rank), full)
        half, corner = stage + A_BYTES + rank * (B_BYTES // 2), corner_of(64 * step, 8 * rank)
        ptx_async.load_box(half, ptx_async.tensor_map(1), corner, full, constant(0b11, np.int16))


def consume(tiles, out, planted):
    group, thread = ptx.thread_index() // 128, ptx.thread_index() % 128
    ptx_matrix.set_registers(240 if planted == "greedy" else 232, more=True)

    def release(step):
        empty = tiles + EMPTY + step % 2 * 8
        block = ptx.rank_in_cluster() if planted == "tells its own block" else thread
        ptx_async.arrive_in_cluster(ptx.address_in_block(empty, block), thread < 2)

    sums = [constant(0, np.float32)] * (COLUMNS // 2)
    for step in range(STEPS):
        stage, full = tiles + step % 2 * STAGE, tiles + FULL + step % 2 * 8
        parity = constant(step // 2 % 2, np.int32)
        waits = planted != "one group waits" or group == 0
        when(waits, lambda full=full, parity=parity: ptx_async.wait_for_phase(full, parity))
        a, b = (
            ptx_matrix.matrix_descriptor(stage + at, 16, 1024) for at in (group * 8192, A_BYTES)
        )
        sums = sums if planted == "no fence" else ptx_matrix.wgmma_fence(sums)
        for k in range(4):
            sums = ptx_matrix.wgmma(("f16", "f16"), a + 2 * k, b + 2 * k, sums)
        ptx_matrix.wgmma_commit()
        ptx_matrix.wgmma_wait(2 if planted == "releases early" else 1)
        if step:
            release(step - 1)
    sums = ptx_matrix.wgmma_wait(int(planted == "reads sums early"), sums)
    row = 128 * ptx.block_index() + ptx.thread_index() // 32 * 16 + thread % 32 // 4
    mine = out + 4 * (COLUMNS * row + thread % 4 * 2)
    for i in range(0, len(sums), 2):
        ptx.store_global(mine, 4 * (i // 2 % 2 * 8 * COLUMNS + i // 4 * 8), sums[i : i + 2])


def multiply(device, planted=None):
    def body(shared, a, b, out):
        tiles, thread = aligned_shared(shared), ptx.thread_index()
        for stage in range(2):
            ptx_async.init_mbarrier(tiles + FULL + 8 * stage, 1, thread == 0)
            arrivals = 2 if planted == "counts one group" else 4
            ptx_async.init_mbarrier(tiles + EMPTY + 8 * stage, arrivals, thread == 0)
        if planted != "unpublished":
            ptx_async.publish_mbarriers()
        ptx.cluster_arrive(release=False)
        ptx.cluster_wait()

        def producer():
            ptx_matrix.set_registers(40, more=False)
            when(thread == 256, lambda: produce(tiles, planted))

        when(thread >= 256, producer)
        when(thread < 256, lambda: consume(tiles, out, planted))
        if planted != "leaves early":
            ptx.warp_barrier()
            ptx.cluster_arrive()
            ptx.cluster_wait()

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, (rows, 64 * STEPS)).astype(np.float16) for rows in (256, COLUMNS))
    shape = {"blocks": 2, "cluster": 2, "threads": 384, "shared_bytes": EMPTY + 16 + 1024}
    maps, out = [map_of(0, a, (128,)), map_of(1, b, (8,))], np.zeros((256, COLUMNS), np.float32)
    got = run(device, body, a, b, out, tensor_maps=maps, staged=True, **shape)
    np.testing.assert_array_equal(got, a.astype(float) @ b.astype(float).T)


def test_the_sound_pipeline(gpu):
    needs(gpu, "90a")
    multiply(gpu)


@pytest.mark.parametrize(
    ("planted", "fault", "match"),
    [
        ("unpublished", faults.Race, "mbarrier.* reads shared memory that thread 0"),
        ("no wait for room", faults.Race, "without waiting for the bulk copy"),
        ("expects more", faults.Deadlock, "lacks 0 arrivals and 16 bytes"),
        ("expects less", faults.Race, "without waiting for the bulk copy"),
        ("one group waits", faults.Race, "thread 128 .* without waiting for the bulk copy"),
        ("releases early", faults.Race, "may still be reading"),
        ("tells its own block", faults.Race, "thread 256 .* (touches|writes) shared memory"),
        ("counts one group", faults.Race, "arrive while"),
        ("no fence", faults.Race, "has not run wgmma.fence"),
        ("reads sums early", faults.Race, "reads sums before its wgmma.wait_group"),
        ("leaves early", faults.Race, "may exit|has exited"),
        ("greedy", faults.Deadlock, "setmaxnreg"),
    ],
)
def test_planted_faults(interpreted, gpu, planted, fault, match):
    with pytest.raises(fault, match=match):
        multiply(gpu, planted)
