"""Every namespace at once, on real sizes: from eight threads, and for long with changing shapes."""

import functools
import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal
import scipy.sparse

import ferrum_numba as fn
from tests.comparing import noise

pytestmark = pytest.mark.exhaustive

THREADS = 8
MEMOIZED = type(functools.cache(int))
LOWPASS = scipy.signal.butter(4, 0.2, output="sos")


def program(device, rows):
    """Many of these kernels share scratch between launches, or wait for other blocks."""
    x = fn.asarray(noise((rows, 1024), "f4", rows), device=device)
    line = x.reshape(-1)
    laplacian = scipy.sparse.diags_array(
        [-1, 2, -1], offsets=[-1, 0, 1], shape=(line.size,) * 2, dtype="f4", format="csr"
    )
    gram = x.T @ x + fn.eye(1024, dtype="f4", device=device)
    return [
        fn.fft.irfft(fn.fft.rfft(x)),
        fn.sort(line),
        fn.cumulative_sum(line),
        fn.var(x, axis=0),
        fn.dnn.softmax(x, dim=-1),
        fn.signal.sosfilt(LOWPASS, line),
        fn.signal.welch(line)[1],
        fn.ndimage.gaussian_filter(x, 2),
        fn.linalg.solve(gram[:200, :200], gram[0, :200]),
        fn.sparse.csr_array(laplacian, device=device) @ line,
        fn.random.default_rng(rows, device=device).standard_normal(x.shape, dtype="f4"),
    ]


def bits(results):
    return [each.numpy().tobytes() for each in results]


@pytest.mark.gpu
def test_eight_threads_on_their_own_streams(gpu):
    sizes = [256 + 4 * thread for thread in range(THREADS)]
    alone = [bits(program(gpu, rows)) for rows in sizes]
    fn.plan_cache.clear()
    start = threading.Barrier(THREADS)

    def repeat(rows):
        start.wait()
        with fn.cuda.Stream():
            return {tuple(bits(program(gpu, rows))) for _ in range(10)}

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(repeat, sizes)) == [{tuple(each)} for each in alone]


def empty_the_bounded_caches():
    """They would still be filling. One without a bound keeps what it has, and so counts."""
    fn.plan_cache.clear()
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) is MEMOIZED and each.cache_info().maxsize is not None:
            each.cache_clear()
    gc.collect()


def bytes_held_by_the_package():
    ours = tracemalloc.Filter(True, f"{fn.__path__[0]}/*")
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces)


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_memory_stays_flat_while_shapes_change(name, request):
    """Each phase has new shapes, and makes more plans than the cache holds."""
    device = next(each for each in fn.devices() if each.type == name)
    warming, *phases = np.random.default_rng(0).permutation(range(256, 496)).reshape(3, -1).tolist()
    for rows in warming:
        program(device, rows)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    held = []
    for phase in phases:
        for rows in phase:
            program(device, rows)
        empty_the_bounded_caches()
        on_gpu = device.memory_usage().used if name == "cuda" else 0
        held.append((bytes_held_by_the_package(), on_gpu))
    (host_before, gpu_before), (host_after, gpu_after) = held
    assert host_after - host_before < 256 << 10
    assert gpu_after <= gpu_before
