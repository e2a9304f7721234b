"""`scipy.fft.set_backend(fn.fft)`. SciPy's own suite runs through tests/scipy_backend_plugin.py."""

import contextlib

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.fft.reuse import TRANSFORMS
from tests.fft.test_helpers import workers_of
from tests.fft.test_plan import assert_close, double, noise


@contextlib.contextmanager
def as_global_backend():
    scipy.fft.set_global_backend(fn.fft)
    try:
        yield
    finally:
        scipy.fft.set_global_backend("scipy", try_last=True)


@pytest.fixture(params=["scoped", "only", "global"])
def backend(request):
    if request.param == "global":
        return as_global_backend
    return lambda: scipy.fft.set_backend(fn.fft, only=request.param == "only")


def test_every_transform_comes_here(backend):
    with backend():
        for name in TRANSFORMS.keys() - {"spectral_filter"}:
            assert fn.explain(getattr(scipy.fft, name), np.ones((4, 4))).backend == "cpu"


def test_arguments_by_position_and_by_name(backend):
    x = noise((8, 16))
    exact = scipy.fft.fft(double(x), 16, 0, "ortho")
    with backend():
        assert_close(scipy.fft.fft(x, 16, 0, "ortho", True, 2), exact)
        assert_close(scipy.fft.fft(norm="ortho", x=x, axis=0, n=16), exact)
        with pytest.raises(TypeError, match="'x'"):
            scipy.fft.fft()


@pytest.mark.parametrize(
    "call",
    [
        lambda: scipy.fft.fft(np.arange(5, dtype=np.longdouble)),
        lambda: scipy.fft.dctn(x=np.arange(5, dtype=np.clongdouble)),
        lambda: scipy.fft.rfft(np.array([1, 2.5, 3], object)),
        lambda: scipy.fft.fft([10**30, 1]),
        lambda: scipy.fft.fht(np.arange(8.0), 0.1, 0.5),
    ],
)
def test_what_we_lack_goes_to_scipy(backend, call):
    expected = call()
    with backend():
        np.testing.assert_array_equal(call(), expected, strict=True)


def test_host_arrays_of_other_kinds_give_numpy_arrays_as_in_scipy(monkeypatch):
    torch = pytest.importorskip("torch")
    x = noise((8, 16))
    with scipy.fft.set_backend(fn.fft):
        for other in (torch.from_numpy(x), np.ma.masked_array(x), fn.asarray(x, device="cpu")):
            assert type(scipy.fft.fft(other)) is np.ndarray
        monkeypatch.setenv("SCIPY_ARRAY_API", "1")
        assert isinstance(scipy.fft.fft(torch.from_numpy(x)), torch.Tensor)


def test_gpu_data_stays_on_the_gpu(gpu):
    x = noise((8, 16))
    with scipy.fft.set_backend(fn.fft):
        result = scipy.fft.fft(fn.asarray(x, device=gpu))
    assert result.device is gpu
    assert_close(result, scipy.fft.fft(double(x)))


@pytest.mark.gpu
def test_cupy_arrays(backend):
    cupy = pytest.importorskip("cupy")
    x = noise((8, 16))
    with backend():
        result = scipy.fft.fft(cupy.asarray(x))
    assert isinstance(result, cupy.ndarray)
    assert_close(result.get(), scipy.fft.fft(double(x)))


def test_scipys_set_workers_is_a_cap():
    with scipy.fft.set_backend(fn.fft):
        assert workers_of(scipy.fft.fft, np.ones(4)) is None
        with scipy.fft.set_workers(3):
            assert workers_of(scipy.fft.fft, np.ones(4)) == 3
            assert workers_of(scipy.fft.fft, np.ones(4), workers=1) == 1


def test_fftconvolve_runs_unchanged(device):
    x, taps = noise((3, 40), "float32"), noise((1, 9), "float32")
    exact = scipy.signal.convolve(double(x), double(taps), method="direct")
    with scipy.fft.set_backend(fn.fft), fn.offload(device):
        assert fn.explain(scipy.signal.fftconvolve, x, taps).backend == device.type
        assert_close(scipy.signal.fftconvolve(x, taps), exact)


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn", "dctn"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_an_empty_array_pads_to_zeros(device, name, shape):
    x = np.ones(shape, np.float32)
    exact = getattr(scipy.fft, name)(x, s=(4, 4))
    out = fn.asarray(np.full_like(exact, np.nan), device=device)
    getattr(fn.fft, name)(fn.asarray(x, device=device), s=(4, 4), out=out)
    np.testing.assert_array_equal(out.numpy(), exact)


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_a_type_1_dct_of_one_point_raises_as_in_scipy(error):
    with pytest.raises(error, match="at least 2 points"):
        fn.fft.dct([1.0], 1)
