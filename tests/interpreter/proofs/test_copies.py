"""Asynchronous copies and launches. On a real GPU the sound kernels check the expectations."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cuda import ptx, ptx_async
from ferrum_numba.jit.control import when
from ferrum_numba.jit.values import constant
from tests.interpreter import faults
from tests.interpreter.proofs.hopper import (
    aligned_shared,
    corner_of,
    load_boxes,
    map_of,
    needs,
    store_each,
)
from tests.small_kernels import address_of, load, run

U32 = np.dtype(np.uint32)


def copy_in_two_groups(device, nbytes, planted=None):
    """A thread copies a piece or zeros, and then another piece, which its neighbour reads."""

    def body(shared, x, out):
        thread, start = ptx.thread_index(), ptx.shared_address(shared)
        for group, valid in enumerate([thread % 3 > 0, thread >= 0]):
            place = 1024 * (group and planted != "same place")
            ptx_async.copy_async(start + nbytes * thread, place, x + nbytes * thread, nbytes, valid)
            ptx_async.commit_copies()
        ptx_async.wait_for_copies(2 if planted == "own wait" else 1)
        words = ptx.load_shared(start + nbytes * thread, 0, U32, nbytes // 4)
        if planted != "late wait":
            ptx_async.wait_for_copies(0)
        ptx.barrier()
        ptx_async.wait_for_copies(0)
        words += ptx.load_shared(start + nbytes * (thread ^ 33), 1024, U32, nbytes // 4)
        store_each(out, words)

    x = np.random.default_rng(0).integers(1, 256, (64, nbytes), np.uint8)
    out = np.zeros((64, 2 * nbytes), np.uint8)
    got = run(device, body, x, out, threads=64, shared_bytes=2048, staged=True)
    thread = np.arange(64)
    short = x * (thread[:, None] % 3 > 0)
    np.testing.assert_array_equal(got, np.concatenate([short, x[thread ^ 33]], 1))


@pytest.mark.parametrize("nbytes", [4, 8, 16])
def test_cp_async_fills_with_zeros(gpu, nbytes):
    needs(gpu, 80)
    copy_in_two_groups(gpu, nbytes)


@pytest.mark.parametrize(
    ("planted", "match"),
    [
        ("own wait", "thread 0 of block 0 reads .* no wait for the copy"),
        ("late wait", "reads shared memory that thread 33 .* no barrier"),
        ("same place", "writes .* no wait for the copy"),
    ],
)
def test_faults_of_cp_async(interpreted, gpu, planted, match):
    with pytest.raises(faults.Race, match=match):
        copy_in_two_groups(gpu, 16, planted)


def test_turing_lacks_cp_async(interpreted):
    with pytest.raises(faults.UnknownInstruction, match="needs sm_80, not sm_75"):
        copy_in_two_groups(fn.cuda.Device(2), 16)


def padded_box(view, corner, sides):
    """The box whose innermost axis comes first in `corner` and `sides`, as rows of 128 bytes."""
    places = [slice(8 + at, 8 + at + side) for at, side in zip(corner, sides, strict=True)]
    padded = np.pad(view, [(8, side) for side in sides[::-1]])
    return np.ascontiguousarray(padded[*places[::-1]]).view(np.uint8).reshape(-1, 128)


def swizzle(rows):
    row = np.arange(len(rows))[:, None]
    return rows.reshape(-1, 8, 16)[row, np.arange(8) ^ row % 8].reshape(-1, 128)


def box_reader(corner):
    """A kernel that gives shared memory as a box of 16 rows leaves it."""

    def body(shared, x, out):
        tiles = aligned_shared(shared)
        ptx_async.wait_for_phase(load_boxes(tiles, 2048, [(0, 0, corner)]), constant(0, np.int32))
        store_each(out, ptx.load_shared(tiles + 16 * ptx.thread_index(), 0, U32, 4))

    return body


BOX_LAUNCH = {"threads": 128, "shared_bytes": 4096, "staged": True}


@pytest.mark.parametrize(
    ("dtype", "shape", "corner", "sides"),
    [
        ("u1", (20, 160), (48, 7), (16,)),
        ("u2", (9, 48), (-8, -2), (16,)),
        ("u4", (3, 10, 40), (12, 4, 1), (8, 2)),
        ("u8", (2, 3, 3, 3, 18), (2, 0, 1, 2, 1), (2, 2, 2, 2)),
    ],
)
def test_a_box_is_swizzled_and_padded_with_zeros(gpu, dtype, shape, corner, sides):
    needs(gpu, 90)
    x = np.random.default_rng(1).integers(1, 2 ** (8 * int(dtype[1])), shape, dtype)
    view, out = x[..., :-3], np.zeros((16, 128), np.uint8)
    maps = [map_of(0, view, sides)]
    got = run(gpu, box_reader(corner), x, out, tensor_maps=maps, **BOX_LAUNCH)
    np.testing.assert_array_equal(got, swizzle(padded_box(view, corner, maps[0].box)))


def test_a_map_follows_its_array_from_call_to_call_and_thread_to_thread(gpu):
    needs(gpu, 90)
    arrays = np.random.default_rng(2).integers(0, 256, (3, 16, 128), np.uint8)
    maps = [map_of(0, arrays[0], (16,))]
    queue = load(gpu, box_reader((0, 0)), [arrays.dtype] * 2, tensor_maps=maps, **BOX_LAUNCH)
    tensors = [fn.asarray(each, device=gpu) for each in arrays]

    def check(first):
        for which in (first, first, (first + 1) % 3, first):
            out = fn.empty((16, 128), dtype=np.uint8, device=gpu)
            queue(address_of(tensors[which]), address_of(out))
            np.testing.assert_array_equal(out.numpy(), swizzle(arrays[which]))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(3)))


@pytest.mark.parametrize(
    ("change", "corner", "fault", "match"),
    [
        ({"strides": (136,)}, (0, 0), faults.DriverMisuse, "a stride is no multiple of 16"),
        ({"box": (128, 257)}, (0, 0), faults.DriverMisuse, "not 1 to 256"),
        ({"box": (256, 8)}, (0, 0), faults.DriverMisuse, "swizzle's 128 bytes"),
        ({"offset": 8}, (0, 0), faults.DriverMisuse, "address .* not a multiple of 16"),
        ({"offset": 16}, (0, 0), faults.OutOfBounds, "outside every allocation"),
        ({}, (8, 0), faults.Misaligned, "copies a box at"),
        ({}, (0, 0, 0), faults.OutOfBounds, "3 coordinates"),
        ({"box": (128, 15)}, (0, 0), faults.Deadlock, "lacks 0 arrivals and 128 bytes"),
    ],
)
def test_faults_of_tensor_maps(interpreted, gpu, change, corner, fault, match):
    x, change = np.zeros((16, 128), np.uint8), dict(change)
    sound = map_of(0, x, (16,))
    buffer = sound.buffer._replace(offset=change.pop("offset", 0))
    maps = [sound._replace(buffer=buffer, **change)]
    with pytest.raises(fault, match=match):
        run(gpu, box_reader(corner), x, x, tensor_maps=maps, **BOX_LAUNCH)


def store_a_box_twice(device, planted=None):
    def body(shared, x, out):
        tiles, thread = aligned_shared(shared), ptx.thread_index()
        for turn in range(2):
            words = ptx.load_global(x + 16 * thread, 2048 * turn, U32, 4)
            ptx.store_shared(tiles + 16 * thread, 0, words)
            if planted != "fence":
                ptx_async.publish_shared()
            if planted != "barrier":
                ptx.barrier()
            corner = corner_of(8, 16 * turn)
            ptx_async.store_box(ptx_async.tensor_map(0), corner, tiles, thread == 0)
            ptx_async.commit_boxes()
            if planted != ("reuse", "exit")[turn]:
                ptx_async.wait_for_boxes(0)
            if planted != "tell":
                ptx.barrier()

    boxes = np.random.default_rng(3).integers(1, 2**16, (32, 64), np.uint16)
    wanted = np.zeros((40, 80), np.uint16)
    maps = [map_of(1, wanted[:27, :61], (16,))]
    swizzled = swizzle(boxes.view(np.uint8))
    got = run(device, body, swizzled, wanted, tensor_maps=maps, **BOX_LAUNCH)
    wanted[:27, 8:64] = boxes[:27, :56]
    np.testing.assert_array_equal(got, wanted)


def test_a_stored_box_is_clipped_to_a_multiple_of_16_bytes(gpu):
    needs(gpu, 90)
    store_a_box_twice(gpu)


@pytest.mark.parametrize(
    ("planted", "match"),
    [
        ("fence", "no fence.proxy.async"),
        ("barrier", "reads shared memory that thread .* wrote"),
        ("reuse", "may still be reading"),
        ("tell", "writes shared memory that thread 0 of block 0 read"),
        ("exit", "exits while its bulk copy reads"),
    ],
)
def test_faults_of_stored_boxes(interpreted, gpu, planted, match):
    with pytest.raises(faults.Race, match=match):
        store_a_box_twice(gpu, planted)


def count_launches(device, waits, **shape):
    def body(shared, x):
        ptx_async.admit_next_launch()
        when(waits and ptx.thread_index() == 0, ptx_async.wait_for_earlier_launches)
        ptx.barrier()
        mine = x + 4 * (64 * ptx.block_index() + ptx.thread_index())
        ptx.store_global(mine, 0, [ptx.load_global(mine, 0, U32)[0] + 1])

    x = fn.zeros(128, dtype=U32, device=device)
    queue = load(device, body, [U32], blocks=2, threads=64, staged=True, follows=True, **shape)
    for _ in range(20):
        queue(address_of(x))
    return x.numpy()


@pytest.mark.parametrize("cluster", [1, 2])
def test_launches_that_follow_one_another(gpu, cluster):
    needs(gpu, 90)
    np.testing.assert_array_equal(count_launches(gpu, True, cluster=cluster), 20)


def test_a_kernel_that_follows_must_wait(interpreted, gpu):
    with pytest.raises(faults.Race, match=r"before any griddepcontrol\.wait"):
        count_launches(gpu, False)
