"""GPU memory and plans are released, and not before their last use."""

import gc
import weakref

import numpy as np
import pytest

import ferrum_numba as fn
from ferrum_numba.backends.cuda import launch
from tests.tensor.test_interchange import CudaExporter

SIGNAL = np.random.default_rng(0).random((3, 1000)).astype(np.complex64)


@pytest.mark.parametrize("exported", [False, True])
def test_far_more_than_the_card_holds_is_allocated_and_dropped(gpu, exported):
    allocated = 0
    while allocated < 2 * gpu.memory_bytes:
        tensor = fn.empty(gpu.memory_bytes // 48, dtype="u1", device=gpu)
        if exported:
            assert tensor.__cuda_array_interface__["data"][0]
        allocated += tensor.nbytes
        del tensor
    gpu.sync()


def test_borrowed_arrays_are_given_back(gpu):
    tensor, lenders = fn.asarray(SIGNAL, device=gpu), []
    for _ in range(10):
        lender = CudaExporter(tensor)
        lenders.append(weakref.ref(lender))
        view = fn.asarray(lender)
        del lender
        assert lenders[-1]() is not None
        del view
        gpu.default_stream.sync()
    assert not any(lender() for lender in lenders[:-1])
    gpu.sync()
    assert lenders[-1]() is None


def held_by(driver, gpu):
    fn.plan_cache.clear()
    gc.collect()
    gpu.sync()
    handles = {handle for handle, each in driver.objects.items() if each.kind != "pool"}
    return handles - set(gpu.idle_streams) | set(driver.heap.live(gpu.index))


def test_calls_leave_nothing_behind(interpreted, gpu):
    def work():
        with fn.cuda.Stream(gpu):
            x = fn.asarray(SIGNAL, device=gpu)
            fn.fft.fft(CudaExporter(x), out=x).__dlpack__()
        fn.fft.fft(x).numpy()

    before = held_by(interpreted, gpu)
    work()
    assert held_by(interpreted, gpu) <= before


def test_tables_outlive_the_kernels_that_use_them(gpu):
    with fn.cuda.Stream(gpu):
        spectrum = fn.fft.fft(fn.asarray(SIGNAL, device=gpu))
    fn.plan_cache.clear()
    gc.collect()
    np.testing.assert_allclose(spectrum.numpy(), np.fft.fft(SIGNAL), atol=1e-3)


def test_what_a_graph_captured_is_kept(interpreted, gpu, monkeypatch):
    x, before = fn.asarray(SIGNAL, device=gpu), held_by(interpreted, gpu)
    monkeypatch.setattr(launch, "_captured", set())
    monkeypatch.setattr(interpreted, "is_capturing", lambda stream: True)
    with fn.cuda.Stream(gpu):
        fn.fft.fft(x)
    kept = held_by(interpreted, gpu) - before
    assert any(
        each in interpreted.objects and interpreted.objects[each].kind == "module" for each in kept
    )


def test_the_pool_can_be_read_and_released(gpu):
    gc.collect()
    gpu.release_memory()
    before = gpu.memory_usage()
    tensor = fn.empty(256 << 20, dtype="u1", device=gpu)
    assert gpu.memory_usage().used == before.used + tensor.nbytes <= gpu.memory_usage().reserved
    del tensor
    gpu.release_memory()
    assert gpu.memory_usage().used == before.used
    assert gpu.memory_usage().reserved < before.reserved + (256 << 20)


def test_a_block_that_was_just_freed_serves_a_slightly_smaller_tensor(gpu):
    gpu.release_memory()
    held = [fn.empty(4100, dtype="u1", device=gpu) for _ in range(3)]
    pointers = {tensor._pointer for tensor in held}
    held.clear()
    held += [fn.empty(size, dtype="u1", device=gpu) for size in (4101, 100, 4100, 4096, 4096)]
    assert {tensor._pointer for tensor in held[2:]} == pointers


def test_running_out_gives_the_sizes_and_leaves_the_device_usable(gpu):
    held = fn.empty(64 << 20, dtype="u1", device=gpu)
    wanted = gpu.memory_bytes - held.nbytes // 2
    with pytest.raises(MemoryError, match=f"{wanted:,} more bytes.* of its {gpu.memory_bytes:,}"):
        fn.empty(wanted, dtype="u1", device=gpu)
    np.testing.assert_array_equal(fn.asarray(SIGNAL, device=gpu).numpy(), SIGNAL)


def test_a_tensor_does_not_keep_every_stream_that_ever_read_it(gpu):
    x, streams = fn.asarray(SIGNAL[:, :4], device=gpu), weakref.WeakSet()
    for _ in range(100):
        with fn.cuda.Stream(gpu) as stream:
            streams.add(stream)
            fn.asarray(x, copy=True)
    assert len(streams) < 70


def test_a_tensor_and_its_stream_can_be_collected_together(gpu):
    gc.collect()
    before = gpu.memory_usage().used
    with fn.cuda.Stream(gpu):
        cycle = [fn.asarray(SIGNAL, device=gpu)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    gpu.sync()
    assert gpu.memory_usage().used <= before
