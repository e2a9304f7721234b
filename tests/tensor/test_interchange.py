"""DLPack and the array interfaces, in both directions."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import ferrum_numba as fn
from tests.small_kernels import address_of

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
SIGNAL = (np.arange(16) * (1 + 2j)).astype(np.complex64)


class Exporter:
    """An array of a library that we have never heard of."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class CudaExporter:
    def __init__(self, tensor, **changes):
        self.tensor, self.changes = tensor, changes

    @property
    def __cuda_array_interface__(self):
        return self.tensor.__cuda_array_interface__ | self.changes


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_spectrum(got, signal):
    np.testing.assert_allclose(got, np.fft.fft(signal.astype(complex)), atol=1e-4)


@pytest.mark.parametrize(
    "view", [GRID, GRID.T, GRID[::-1, 1::2], GRID[:0], GRID[1, 1, ...]], ids=np.shape
)
def test_dlpack_with_numpy(view):
    back = np.from_dlpack(fn.asarray(Exporter(view), device="cpu"))
    np.testing.assert_array_equal(back, view, strict=True)
    assert view.size == 0 or back.ctypes.data == view.ctypes.data


@pytest.mark.parametrize("exporter", [Exporter, OldExporter])
@pytest.mark.parametrize(
    "dtype", [bool, "u1", "f2", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
def test_dlpack_keeps_address_and_dtype(device, exporter, dtype):
    tensor = fn.asarray(GRID.astype(dtype), device=device)
    view = fn.asarray(exporter(tensor), device=device, copy=False)
    assert address_of(view) == address_of(tensor)
    del tensor
    np.testing.assert_array_equal(view.numpy(), GRID.astype(dtype), strict=True)


@pytest.mark.parametrize("consume", [np.from_dlpack, lambda tensor: tensor.__dlpack__()])
def test_an_export_holds_the_memory_until_it_goes(consume):
    data = GRID.copy()
    alive = weakref.ref(data)
    held = consume(fn.asarray(Exporter(data), device="cpu"))
    del data
    gc.collect()
    assert alive() is not None
    del held
    assert alive() is None


def test_dlpack_copies_on_request(device):
    tensor = fn.asarray(GRID.copy(), device=device)
    on_host = np.from_dlpack(tensor, device="cpu", copy=True)
    on_host += 1
    np.testing.assert_array_equal([tensor.numpy(), on_host], [GRID, GRID + 1])


def test_dlpack_from_a_gpu_to_the_host(gpu, torch):
    tensor = fn.asarray(GRID, dtype="bfloat16", device=gpu)
    on_host = torch.from_dlpack(tensor.__dlpack__(dl_device=(1, 0)))
    assert torch.equal(on_host, torch.from_numpy(GRID).bfloat16())
    with pytest.raises(BufferError, match="cannot be exported"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)


def test_each_interface_is_offered_only_where_it_is_true(device):
    for dtype in ("float32", "bfloat16"):
        tensor, plain = fn.empty(3, dtype=dtype, device=device), dtype == "float32"
        assert hasattr(tensor, "__array_interface__") == (plain and device.type == "cpu")
        assert hasattr(tensor, "__cuda_array_interface__") == (plain and device.type == "cuda")


def test_cuda_array_interface(any_gpu):
    tensor = fn.asarray(GRID, device=any_gpu)
    view = fn.asarray(CudaExporter(tensor, shape=(6, 4), strides=(4, 24)))
    assert (view.device, address_of(view)) == (any_gpu, address_of(tensor))
    np.testing.assert_array_equal(view.numpy(), GRID.T)


@pytest.mark.parametrize("changes", [{"typestr": "|V2"}, {"typestr": ">f4"}, {"mask": object()}])
def test_cuda_array_interface_that_cannot_be_read(gpu, changes):
    with pytest.raises(TypeError, match="unmasked GPU array of native numbers"):
        fn.asarray(CudaExporter(fn.asarray(GRID, device=gpu), **changes))


def test_an_exporter_as_input_and_output(device):
    x, out = fn.asarray(SIGNAL, device=device), fn.empty(16, dtype="c8", device=device)
    assert_spectrum(fn.fft.fft(Exporter(x)).numpy(), SIGNAL)
    wrapped = Exporter(out)
    assert fn.fft.fft(x, out=wrapped) is wrapped
    assert_spectrum(out.numpy(), SIGNAL)


def test_a_result_goes_back_through_the_exporters_namespace():
    class WithNamespace(Exporter):
        def __array_namespace__(self):
            return np

    for _ in range(2):  # a miss, then a hit
        spectrum = fn.fft.fft(WithNamespace(SIGNAL))
        assert type(spectrum) is np.ndarray
        assert_spectrum(spectrum, SIGNAL)


@pytest.mark.parametrize("name", ["bool", "int16", "float16", "bfloat16", "complex64"])
def test_torch_both_ways(torch, name):
    original = torch.from_numpy(GRID).to(getattr(torch, name)).T
    tensor = fn.asarray(original, device="cpu")
    assert tensor.dtype.name == name
    np.testing.assert_array_equal(tensor.numpy(), GRID.T.astype(tensor.dtype))
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.dtype) == (original.data_ptr(), original.dtype)
    del tensor, original
    assert torch.equal(back, torch.from_numpy(GRID).to(back.dtype).T)


def test_torch_lazy_flags_are_honoured(torch):
    z = torch.from_numpy(SIGNAL.copy())
    assert_spectrum(fn.fft.fft(z.conj()).numpy(), SIGNAL.conj())
    np.testing.assert_array_equal(fn.asarray(z.conj().imag, device="cpu").numpy(), -SIGNAL.imag)
    out = torch.zeros_like(z).conj()
    assert fn.fft.fft(z, out=out) is out
    assert_spectrum(out.resolve_conj().numpy(), SIGNAL)
    with pytest.raises(ValueError, match="copy=False"):
        fn.asarray(z.conj(), device="cpu", copy=False)


def test_torch_gradients_are_never_silently_dropped(torch):
    x = torch.from_numpy(SIGNAL.copy()).requires_grad_()
    with torch.no_grad():
        assert_spectrum(fn.fft.fft(x).numpy(), SIGNAL)
    for call in (fn.fft.fft, fn.asarray, lambda out: fn.fft.fft(x.detach(), out=out)):
        with pytest.raises(ValueError, match="gradient is being recorded"):
            call(x)


def test_torch_notices_that_out_was_overwritten(torch):
    weight, saved = torch.ones(16, requires_grad=True), torch.from_numpy(SIGNAL.copy())
    loss = (weight * saved).real.sum()
    fn.fft.fft(SIGNAL, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torch_inference_mode(torch):
    with torch.inference_mode():
        x = torch.from_numpy(SIGNAL).clone()
        assert_spectrum(fn.fft.fft(x, out=x).numpy(), SIGNAL)


def test_torch_tensors_that_cannot_be_read(torch):
    with pytest.raises(TypeError, match="sparse_coo tensor has no memory"):
        fn.fft.fft(torch.eye(4).to_sparse())
    with pytest.raises(TypeError, match=r"x: torch\.bits8 is not supported"):
        fn.fft.fft(torch.empty(4, dtype=torch.bits8))
    with pytest.raises(ValueError, match="unknown device 'meta'"):
        fn.fft.fft(torch.zeros(4, device="meta"))
