"""PyTorch, CuPy, Numba and JAX arrays on a real GPU."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.jit.gpu import cuda
from tests.small_kernels import address_of

pytestmark = pytest.mark.gpu

LONG = 2**20  # takes several kernels


def noise(*shape, seed=0):
    parts = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    return parts.view(np.complex64)[..., 0]


def assert_spectrum(got, signal, transform=scipy.fft.fft):
    exact = transform(signal.astype(np.complex128))
    assert np.linalg.norm(got - exact) < 1e-6 * np.linalg.norm(exact)


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")

    def upload(self, host):
        return self.torch.from_numpy(host).cuda()

    def download(self, array):
        return array.cpu().numpy()

    @contextlib.contextmanager
    def new_stream(self):
        stream = self.torch.cuda.Stream()
        with self.torch.cuda.stream(stream):
            yield stream.cuda_stream

    def capture(self, call):
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            result = call()
        return result, graph.replay


class Cupy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def upload(self, host):
        array = self.cupy.asarray(host)
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def download(self, array):
        return array.get()

    @contextlib.contextmanager
    def new_stream(self):
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr

    def capture(self, call):
        stream = self.cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
        return result, lambda: graph.launch(stream)


class Numba:
    stream = 0

    def upload(self, host):
        array = cuda.to_device(host, stream=self.stream)
        cuda.synchronize()
        return array

    def download(self, array):
        cuda.synchronize()
        return array.copy_to_host()

    @contextlib.contextmanager
    def new_stream(self):
        # Numba's own streams wait for the default one, which would hide a launch on that.
        ours = fn.cuda.Stream()
        self.stream = cuda.external_stream(ours.handle)
        with cuda.defer_cleanup():
            yield ours.handle
        ours.sync()


def address(array):
    return array.__cuda_array_interface__["data"][0]


def overwrite(gpu, target, source, stream):
    gpu.do(gpu.driver.copy, address(target), address(source), source.nbytes, stream)


@pytest.fixture(params=[Torch, Cupy, Numba])
def library(request):
    return request.param()


every_pool = pytest.mark.parametrize("library", [Torch, Cupy], indirect=True)


def test_the_same_kind_comes_out_and_nothing_is_copied(gpu, library):
    signal = noise(8, 1024)
    x = library.upload(signal)
    for _ in range(2):  # a miss, then a hit
        y = fn.fft.fft(x)
        assert type(y) is type(x)
        assert_spectrum(library.download(y), signal)
    view = fn.asarray(x, copy=False)
    assert (view.device, address_of(view)) == (gpu, address(x))
    assert fn.fft.fft(x, out=x) is x
    assert_spectrum(view.numpy(), signal)


def test_strided_views(library):
    signal = noise(8, 2049)
    y = fn.fft.fft(library.upload(signal)[::2, 1::2])
    assert_spectrum(library.download(y), signal[::2, 1::2])


@pytest.mark.parametrize("n", [1024, LONG])
def test_work_goes_on_the_callers_stream_without_waiting(gpu, stalled, library, n):
    signal = noise(2, n)
    with library.new_stream() as stream:
        source, x = library.upload(signal), library.upload(0 * signal)
        fn.fft.fft(x)
        with stalled(stream):
            overwrite(gpu, x, source, stream)
            y = fn.fft.fft(x)
            waited = fn.cuda.Event(gpu).record(fn.cuda.Stream(gpu, handle=stream)).done
        assert not waited or isinstance(library, Numba)  # which has no pool to allocate from
        assert_spectrum(library.download(y), signal)


def test_mixed_kinds_on_their_own_streams(gpu, stalled):
    torch, cupy, signal = Torch(), Cupy(), noise(8, 1024)
    with torch.new_stream() as stream, cupy.new_stream():
        source, x, out = torch.upload(signal), torch.upload(0 * signal), cupy.upload(0 * signal)
        fn.fft.fft(x, out=out).copy()
        with stalled(stream):
            overwrite(gpu, x, source, stream)
            assert fn.fft.fft(x, out=out) is out
            seen = out.copy()
        assert_spectrum(cupy.download(seen), signal)


def test_a_host_response_filters_device_data(library):
    signal, response = noise(8, 1024), noise(1024, seed=1)
    y = fn.fft.spectral_filter(library.upload(signal), response)
    assert_spectrum(library.download(y), signal, lambda x: np.fft.ifft(np.fft.fft(x) * response))


@every_pool
def test_two_streams_share_a_long_plan_but_not_its_scratch(gpu, stalled, library):
    signals = [noise(4, LONG, seed=seed) for seed in range(2)]
    inputs, start = [library.upload(signal) for signal in signals], fn.cuda.Stream(gpu)
    fn.fft.fft(inputs[0])
    results = []
    with contextlib.ExitStack() as streams:
        with stalled(start.handle):  # so that both begin together
            for x in inputs:
                fn.cuda.Stream(gpu, handle=streams.enter_context(library.new_stream())).wait(start)
                results.append([fn.fft.fft(x) for _ in range(3)])
        gpu.sync()
    for signal, spectra in zip(signals, results, strict=True):
        for y in spectra:
            assert_spectrum(library.download(y), signal)


@every_pool
def test_eight_threads(library):
    def work(seed):
        signal = noise(4, (1024, 1000, 2**16, 127)[seed % 4], seed=seed)
        with library.new_stream():
            x = library.upload(signal)
            for y in [fn.fft.fft(x) for _ in range(20)][::19]:
                assert_spectrum(library.download(y), signal)

    fn.plan_cache.clear()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("library", "n"),
    [(Torch, 1155), (Cupy, 1365), (Torch, 100003), (Cupy, 100019)],
    indirect=["library"],
)
def test_a_first_call_inside_a_graph_replays_after_its_plan_has_gone(gpu, library, n):
    signal = noise(2, n)
    with library.new_stream() as stream:
        source, x = library.upload(signal), library.upload(0 * signal)
        scratch_bytes = fn.explain(fn.fft.fft, x).scratch_bytes
        fn.plan_cache.clear()
        gc.collect()
        y, replay = library.capture(lambda: fn.fft.fft(x))
        fn.plan_cache.clear()
        gc.collect()
        bystander = library.upload(np.ones(max(scratch_bytes, 1), np.uint8))
        overwrite(gpu, x, source, stream)
        replay()
        assert_spectrum(library.download(y), signal)
        assert (library.download(bystander) == 1).all()


def test_tensors_go_to_other_libraries_without_a_copy(gpu):
    torch, cupy, signal = Torch().torch, Cupy().cupy, noise(8, 1024)
    y = fn.fft.fft(fn.asarray(signal, device=gpu))
    views = [torch.from_dlpack(y), torch.as_tensor(y, device="cuda")]
    views += [cupy.from_dlpack(y), cupy.asarray(y), cuda.as_cuda_array(y)]
    assert {address(view) for view in views} == {address_of(y)}
    kept = views[0]
    del y, views
    gpu.sync()
    fn.asarray(0 * signal, device=gpu)  # would take its place if it had been freed
    assert_spectrum(kept.cpu().numpy(), signal)


def test_a_reversed_cupy_array():
    """CuPy exports a negative stride through DLPack as a huge positive one."""
    host, library = noise(8, 1024), Cupy()
    x, expected = library.upload(host)[::-1, ::-2], host[::-1, ::-2]

    class Exporter:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    for view in fn.asarray(x), fn.from_dlpack(x), fn.from_dlpack(Exporter()):
        np.testing.assert_array_equal(view.numpy(), expected)
    assert_spectrum(library.download(fn.fft.fft(x)), expected)


def test_torch_bfloat16_and_lazy_conjugate():
    library, signal = Torch(), noise(8, 1024)
    z = library.upload(signal)
    assert_spectrum(library.download(fn.fft.fft(z.conj())), signal.conj())
    halves = z.real.bfloat16()
    assert_spectrum(library.download(fn.fft.fft(halves)), library.download(halves.float()))


def test_torch_allocates_only_the_result():
    library = Torch()
    x, memory = library.upload(noise(64, 1024)), library.torch.cuda
    gc.collect()
    memory.reset_peak_memory_stats()
    before = memory.memory_allocated()
    fn.fft.fft(x)
    assert memory.max_memory_allocated() - before == x.nbytes
    assert memory.memory_allocated() == before


def test_jax():
    jax, signal = pytest.importorskip("jax"), noise(8, 1024)
    x = jax.numpy.asarray(signal)
    for _ in range(2):  # a miss, then a hit
        y = fn.fft.fft(2 * x)
        assert isinstance(y, jax.Array)
        assert y.devices() == x.devices()
        assert_spectrum(np.asarray(y / 2), signal)
    with pytest.raises(ValueError, match="out is immutable"):
        fn.fft.fft(x, out=y)
