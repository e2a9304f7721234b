"""`fn.capture`."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise

SHAPE = (4, 64)


def signal(device, seed=0):
    host = noise(SHAPE, np.complex64, seed)
    return in_double(host), fn.asarray(host.copy(), device=device)


def three_transforms(x):
    return fn.fft.fft(fn.fft.ifft(fn.fft.fft(x)))


def test_a_replay_is_like_a_call(device):
    (first, example), (second, other) = signal(device), signal(device, 1)
    graph = fn.capture(three_transforms, example)
    results = graph(other), graph(example)
    assert_close(results[0], np.fft.fft(second))
    assert_close(results[1], np.fft.fft(first))
    assert_close(example, first)


def test_python_runs_once_on_a_gpu_and_every_time_on_the_cpu(device):
    calls, (_, x) = [], signal(device)
    graph = fn.capture(lambda x: calls.append(fn.fft.fft(x).shape), x)
    assert [graph(x), graph(x)] == [None, None]
    assert len(calls) == (2 if device.type == "cpu" else 1)


def test_results_keep_their_structure(device):
    exact, x = signal(device)
    graph = fn.capture(
        lambda x, norm: {"both": (x, [fn.fft.fft(x, norm=norm)]), "n": 3}, x, "ortho"
    )
    result = graph(x, "ortho")
    assert result["n"] == 3
    assert_close(result["both"][0], exact)
    assert_close(result["both"][1][0], np.fft.fft(exact, norm="ortho"))


def test_writes_to_arguments_and_to_captured_tensors_happen_at_each_replay_only(device):
    (start, state), (exact, x) = signal(device), signal(device, 1)

    def step(x):
        fn.fft.fft(state, out=state)
        fn.fft.fft(x, out=x)

    graph = fn.capture(step, x)
    assert_close(state, start)
    assert_close(x, exact)
    graph(x)
    graph(x)
    assert_close(state, np.fft.fft(np.fft.fft(start)))
    assert_close(x, np.fft.fft(np.fft.fft(exact)))


def test_what_the_graph_uses_outlives_everything_else(gpu):
    (weights, response), (exact, x) = signal(gpu, 1), signal(gpu)
    holder = [response]
    graph = fn.capture(lambda x: fn.fft.spectral_filter(x, holder[0]), x)
    del response, holder[0]
    fn.plan_cache.clear()
    gc.collect()
    gpu.sync()
    assert_close(graph(x), np.fft.ifft(np.fft.fft(exact) * weights))


def test_branches_on_other_streams(gpu):
    side, (exact, x) = fn.cuda.Stream(gpu), signal(gpu)
    with side:
        fn.fft.fft(x)  # so that x already knows this stream

    def branching(y):
        spectrum = fn.fft.fft(y)
        with side:
            back, dangling = fn.fft.ifft(spectrum), fn.fft.fft(x)
            done = fn.cuda.Event(gpu, timing=False).record()
        gpu.current_stream().wait(done)
        return fn.fft.fft(back), dangling

    graph = fn.capture(branching, x)
    for result in graph(x):
        assert_close(result, np.fft.fft(exact))


def test_replays_from_threads_on_their_own_streams(gpu):
    graph = fn.capture(three_transforms, signal(gpu)[1])

    def replay(seed):
        with fn.cuda.Stream(gpu):
            exact, x = signal(gpu, seed)
            return exact, [graph(x) for _ in range(3)]

    with ThreadPoolExecutor(4) as pool:
        for exact, results in list(pool.map(replay, range(4))):
            for result in results:
                assert_close(result, np.fft.fft(exact))


def test_a_graph_inside_a_capture(gpu):
    exact, x = signal(gpu)
    inner = fn.capture(fn.fft.fft, x)
    assert_close(fn.capture(lambda x: fn.fft.ifft(inner(x)), x)(x), exact)


def test_temporaries_are_reused_and_go_with_the_graph(gpu):
    def chain(x):
        for _ in range(20):
            x = fn.fft.fft(x, norm="ortho")
        return x

    (exact, x), _ = signal(gpu), gc.collect()
    gpu.sync()
    before = gpu.memory_usage().used
    graph = fn.capture(chain, x)
    assert gpu.memory_usage().used - before == 3 * x.nbytes
    np.testing.assert_allclose(graph(x).numpy(), exact, atol=1e-4)
    del graph
    gc.collect()  # a first compile or import leaves the calling frames in a cycle
    gpu.sync()
    assert gpu.memory_usage().used == before


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.numpy(),
        lambda x: x.device.sync(),
        lambda x: x.device.current_stream().sync(),
        lambda x: fn.cuda.Event(x.device).record().sync(),
        lambda x: fn.asarray([1.0], device=x.device),
        lambda x: fn.asarray(np.zeros(1 << 20), device=x.device),
        lambda x: x.__dlpack__(),
        lambda x: fn.fft.fft(np.ones(SHAPE)),
        lambda x: fn.capture(fn.fft.fft, x),
    ],
)
def test_what_cannot_be_recorded_raises_and_leaves_the_gpu_usable(gpu, mistake):
    exact, x = signal(gpu)
    with pytest.raises(fn.CaptureError, match="capture"):
        fn.capture(lambda x: mistake(fn.fft.fft(x)), x)
    assert_close(fn.fft.fft(x), np.fft.fft(exact))


def test_arguments_must_match_the_examples(device):
    _, x = signal(device)
    graph = fn.capture(lambda x, n: fn.fft.fft(x, n), x, 64)
    with pytest.raises(ValueError, match=r"argument 1 is 32, .* for 64"):
        graph(x, 32)
    with pytest.raises(ValueError, match=r"argument 0 is \(3,\), complex128"):
        graph(fn.asarray(np.ones(3, complex), device=device), 64)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        graph(x)
    with pytest.raises(TypeError, match="argument 1 is a list"):
        fn.capture(lambda x, rest: x, x, [x])
    with pytest.raises(ValueError, match="no array"):
        fn.capture(lambda: None)


def test_a_written_argument_must_not_overlap_another(gpu):
    _, x = signal(gpu)
    graph = fn.capture(lambda a, b: fn.fft.fft(a, out=b), x, x)
    with pytest.raises(ValueError, match="overlaps argument 0"):
        graph(x, x)


@pytest.mark.gpu
def test_other_kinds_go_in_and_come_out():
    torch = pytest.importorskip("torch")
    host = noise(SHAPE, np.complex64)
    x = torch.from_numpy(host).cuda()
    result = fn.capture(three_transforms, x)(x)
    assert isinstance(result, torch.Tensor)
    assert_close(result.cpu().numpy(), np.fft.fft(in_double(host)))
    with pytest.raises(fn.CaptureError, match="only work on GPU Tensors"):
        fn.capture(lambda _: fn.fft.fft(x), x)


def test_views_arithmetic_reductions_and_sorting(device):
    def step(xp, x, rate):
        x[:, ::2] -= rate * xp.mean(x, axis=0)[::2]
        ranked = xp.sort(xp.where(x > 0, x, xp.zeros_like(x)), axis=1)
        return xp.cumsum(ranked.T * xp.arange(4, dtype=x.dtype, device=x.device), axis=0)

    host, rate = noise(SHAPE, np.float32), np.float32(0.5)
    x, rate_there = fn.asarray(host.copy(), device=device), fn.asarray(rate, device=device)
    graph = fn.capture(lambda *arrays: step(fn, *arrays), x, rate_there)
    for _ in range(2):
        assert_close(graph(x, rate_there), in_double(step(np, host, rate)))
        assert_close(x, in_double(host))


@pytest.mark.parametrize("waits", [float, bool, fn.nonzero, fn.unique_values])
def test_values_and_shapes_that_come_from_the_data_cannot_be_recorded(gpu, waits):
    with pytest.raises(fn.CaptureError, match="has to wait for the GPU"):
        fn.capture(
            lambda x: waits(fn.reshape(x + 1, () if waits in (float, bool) else (1,))),
            fn.ones(1, device=gpu),
        )
