"""`fn.offload`, and the pinned chunks that large transfers go through."""

import threading
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.tensor import staging
from tests.fft.test_plan import assert_close, double, noise

CHUNK_BYTES = 8192


@pytest.fixture
def small_chunks(monkeypatch):
    """Three lanes of 8 KB, so that small arrays take the ways of large ones."""
    monkeypatch.setattr(staging, "CHUNK_BYTES", CHUNK_BYTES)
    monkeypatch.setattr(staging, "thread_count", lambda: 3)
    monkeypatch.setattr(staging, "_idle", defaultdict(deque))
    fn.plan_cache.clear()
    yield
    fn.plan_cache.clear()


@pytest.fixture
def offloading(gpu):
    with fn.offload(gpu):
        yield


def test_only_this_context_and_thread_are_offloaded(gpu):
    def backend():
        return fn.explain(fn.fft.fft, x).backend

    x, seen = noise((4, 16)), []
    with fn.offload(gpu):
        seen.append(backend())
        thread = threading.Thread(target=lambda: seen.append(backend()))
        thread.start()
        thread.join()
        with fn.offload("cpu"):
            seen.append(backend())
        seen.append(backend())
    assert [*seen, backend()] == ["cuda", "cpu", "cpu", "cuda", "cpu"]


def test_a_cached_cpu_plan_is_not_used(gpu, interpreted):
    x = noise((4, 16))
    with interpreted.profile() as launches:
        fn.fft.fft(x)
        assert not launches
        with fn.offload(gpu):
            fn.fft.fft(x)
        fn.fft.fft(x)
    assert len(launches) == 1


def test_the_default_device(gpu, monkeypatch):
    for name in ("cpu", "cuda"):
        monkeypatch.setenv("FERRUM_DEVICE", name)
        with fn.offload():
            assert fn.explain(fn.fft.fft, noise((4, 16))).backend == name


def test_kinds_come_back_as_they_came(gpu, offloading):
    x = noise((4, 16))
    exact = scipy.fft.fft(double(x))
    assert type(fn.fft.fft(x)) is np.ndarray
    assert_close(fn.fft.fft(x.astype(">c8")), exact)
    for device in (gpu, fn.devices()[-1]):
        result = fn.fft.fft(fn.asarray(x, device=device))
        assert result.device is device
        assert_close(result, exact)
    torch = pytest.importorskip("torch")
    result = fn.fft.fft(torch.from_numpy(x.conj()).conj())
    assert isinstance(result, torch.Tensor)
    assert_close(result, exact)


def test_empty_and_zero_dimensional(offloading):
    assert fn.fft.rfft(np.ones((0, 16))).shape == (0, 9)
    assert fn.fft.fftshift(np.float32(2)) == 2
    np.testing.assert_array_equal(fn.fft.fft(np.ones((2, 0), np.complex64), 16), np.zeros((2, 16)))


@pytest.mark.parametrize(
    ("name", "x", "keywords", "pieces"),
    [
        ("fft", noise((150, 16)), {}, 3),
        ("fft", noise((2, 100, 16))[:, ::-1], {}, 4),
        ("fft", np.broadcast_to(noise((16,)), (128, 16)), {}, 2),
        ("fft", noise((16, 150)), {"axis": 0}, 3),
        ("fft", noise((16, 150)).T, {}, 3),
        ("rfft", noise((150, 10), "float32"), {"n": 16}, 2),
        ("irfft2", noise((20, 16, 9)), {}, 3),  # takes scratch
        ("fft2", noise((2, 48, 48)), {}, 2),  # each piece is larger than a chunk
        ("fft2", noise((48, 48)).T, {}, 1),
    ],
)
def test_large_calls_go_in_pieces(small_chunks, offloading, name, x, keywords, pieces):
    function, exact = getattr(fn.fft, name), getattr(scipy.fft, name)(double(x), **keywords)
    algorithm = fn.explain(function, x, **keywords).algorithm
    assert algorithm.endswith(f"offloaded in {pieces} pieces" if pieces > 1 else "offloaded")
    result = function(x, **keywords)
    assert_close(result, exact)
    out = np.full((*exact.shape, 2), np.nan, result.dtype)
    function(x, **keywords, out=out[..., 1])
    assert_close(out[..., 1], exact)
    assert np.isnan(out[..., 0]).all()


@pytest.mark.parametrize("start", [0, 30, 60])
def test_out_may_overlap_the_input(small_chunks, offloading, start):
    x, memory = noise((200, 16)), np.empty((260, 16), np.complex64)
    memory[30:230] = x
    out = memory[start : start + 200]
    assert fn.fft.fft(memory[30:230], out=out) is out
    assert_close(out, scipy.fft.fft(double(x)))


@pytest.mark.parametrize("shape", [(16,), (150, 1)])
def test_a_response_goes_with_every_piece(small_chunks, offloading, shape):
    x, response = noise((150, 16)), noise(shape)
    exact = scipy.fft.ifft(scipy.fft.fft(double(x)) * response)
    assert_close(fn.fft.spectral_filter(x, response), exact)


def test_many_threads_at_once(small_chunks, gpu):
    def transform(scale):
        with fn.offload(gpu):
            return fn.fft.fft(x * scale)

    x = noise((150, 16))
    with ThreadPoolExecutor(4) as threads:
        for scale, result in enumerate(threads.map(transform, range(1, 9)), 1):
            assert_close(result, scale * scipy.fft.fft(double(x)))


def test_a_failure_on_one_lane_is_raised_and_leaves_the_lanes_usable(small_chunks, offloading):
    def fail(*_):
        raise fn.DeviceError("planted")

    x = noise((150, 16))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staging.Lane, "receive", fail)
        with pytest.raises(fn.DeviceError, match="planted"):
            fn.fft.fft(x)
    assert_close(fn.fft.fft(x), scipy.fft.fft(double(x)))


def test_errors_are_those_of_the_plain_call(gpu, offloading):
    with pytest.raises(ValueError, match="out is on cuda:0 but x is on cpu"):
        fn.fft.fft(np.ones(4), out=fn.empty(4, dtype=complex, device=gpu))


@pytest.mark.parametrize("shape", [(5000,), (3, 2500), (70, 9, 11)])
def test_large_transfers(small_chunks, gpu, shape):
    for x in (noise(shape), noise(shape).T[::-1]):
        np.testing.assert_array_equal(fn.asarray(x, device=gpu).numpy(), x, strict=True)
    assert 1 <= len(staging._idle[gpu]) <= 3


@pytest.mark.gpu
def test_at_full_size_and_behind_a_busy_stream(gpu):
    x = noise((8193, 1024))
    exact = scipy.fft.fft(double(x))
    with fn.offload(gpu):
        assert_close(fn.fft.fft(x), exact)
        assert_close(
            fn.fft.fft(x.reshape(-1)[: 1 << 22]), scipy.fft.fft(double(x).ravel()[: 1 << 22])
        )
    with fn.cuda.Stream(gpu):
        data = fn.asarray(x, device=gpu)
        for _ in range(100):
            fn.fft.fftshift(data)
        spectrum = fn.fft.fft(data)
    assert_close(spectrum, exact)
