"""Faults that users of other FFT libraries have met, each with the input that showed it."""

import gc

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from tests.comparing import assert_close, in_double, noise, on, on_host
from tests.operations.layouts import LAYOUTS, Placed, arranged


def check(name, placed, **options):
    exact = getattr(scipy.fft, name)(in_double(placed.values), **options)
    assert_close(getattr(fn.fft, name)(placed.array, **options), exact)
    placed.assert_unchanged()


@pytest.mark.parametrize(("name", "shape"), [("irfft", (2, 513)), ("irfftn", (6, 12, 7))])
def test_an_inverse_real_transform_leaves_the_spectrum_alone(name, shape, device):
    check(name, Placed(noise(shape, "complex64"), device))


def test_a_plan_keeps_nothing_of_the_last_signal(device):
    for seed, length in enumerate([17000, 17000, 9000]):
        check("rfft", Placed(noise(length, "float64", seed), device), n=17600)


@pytest.mark.parametrize("name", ["irfft", "hfft"])
@pytest.mark.parametrize(
    "n",
    [12, 15, 134, 16384, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (10007, 2**18))],
)
def test_the_imaginary_parts_of_the_end_bins_are_ignored(name, n, device):
    spectrum = np.ones(n // 2 + 1, np.complex64)
    exact = getattr(np.fft, name)(in_double(spectrum), n)
    for ignored in (1e6, np.nan):
        spectrum.imag[[0, -1] if n % 2 == 0 else [0]] = ignored
        assert_close(getattr(fn.fft, name)(on(device, spectrum), n), exact)


def test_sizes_belong_to_their_axes(device):
    check("rfftn", Placed(noise((3, 2), "float64"), device), s=(3, 2), axes=(1, 0))


def test_convolution_of_a_reversed_view(device):
    x, taps = Placed(noise(31, "float64"), device, LAYOUTS["reversed"]), noise(31, "float64", 1)
    whole = np.convolve(x.values, taps)
    circular = whole[:31] + np.append(whole[31:], 0)
    assert_close(fn.fft.spectral_filter(x.array, np.fft.rfft(taps), real=True), circular)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("shape", [(5, 6, 12), (3, 1, 2, 2)])
def test_column_major_and_unit_axes(shape, layout, device):
    check("fftn", Placed(noise(shape, "complex64"), device, LAYOUTS[layout]))


def test_the_second_of_two_stacked_blocks(device):
    def second(shape, dtype):
        return arranged(shape, dtype, skip=35**3 * dtype.itemsize)

    check("rfftn", Placed(noise((35, 35, 35), "float64"), device, second))


@pytest.mark.parametrize(("name", "dtype"), [("fft", "complex64"), ("rfft", "float32")])
def test_a_slice_from_the_second_element(name, dtype, device):
    def sliced(shape, dtype):
        return arranged(shape, dtype, skip=dtype.itemsize)

    check(name, Placed(noise(1024, dtype), device, sliced))


def check_columns_of_padded_rows(columns, device):
    def pitched(shape, dtype):
        return arranged(shape, dtype, padding=4)

    x = Placed(noise((4096, columns), "complex64"), device, pitched)
    check("fft", x, axis=0)
    fn.fft.fft(x.array, axis=0, out=x.array)
    assert_close(x.read(), scipy.fft.fft(in_double(x.values), axis=0))
    x.assert_surroundings_unchanged()


def test_columns_of_padded_rows(device):
    check_columns_of_padded_rows(1024 if device.type == "cpu" else 8, device)


@pytest.mark.gpu
def test_many_columns_of_padded_rows(gpu):
    check_columns_of_padded_rows(1024, gpu)


def test_empty(device):
    assert fn.fft.rfft(on(device, np.empty((0, 2, 16)))).shape == (0, 2, 9)
    with pytest.raises(ValueError, match="number of data points"):
        fn.fft.fft(on(device, np.empty(0)))


def test_an_empty_line_padded_with_zeros(device):
    result = on_host(fn.fft.fft(on(device, np.empty((3, 0), np.complex64)), n=12))
    np.testing.assert_array_equal(result, np.zeros((3, 12), np.complex64), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_frames(dtype, device):
    """Sums of these pass float16's largest value."""
    frames = (1000 + 100 * noise((3, 1280), "float32")).astype(noise(0, dtype).dtype)
    result = fn.fft.rfft(on(device, frames))
    assert result.dtype == np.complex64
    assert_close(result, scipy.fft.rfft(in_double(frames)))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def to_torch(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch is a CPU build")
    return lambda values: torch.from_numpy(values).to(request.param)


def test_pytorch_bfloat16_is_not_read_as_float16(to_torch):
    x = to_torch(noise((3, 12), "float32")).bfloat16()
    assert_close(fn.fft.rfft(x).cpu().numpy(), scipy.fft.rfft(x.double().cpu().numpy()))


def test_pytorch_lazy_flags(to_torch):
    values = noise((3, 12), "complex128")
    z = to_torch(values)
    fn.fft.fft(z), fn.fft.rfft(z.imag)  # plans for the same layouts without the flags
    assert z.conj().is_conj()
    assert z.conj().imag.is_neg()
    assert_close(fn.fft.fft(z.conj()).cpu().numpy(), scipy.fft.fft(values.conj()))
    assert_close(fn.fft.rfft(z.conj().imag).cpu().numpy(), scipy.fft.rfft(-values.imag))
    out = to_torch(np.zeros_like(values)).conj()
    fn.fft.fft(z, out=out)
    assert_close(out.resolve_conj().cpu().numpy(), scipy.fft.fft(values))


def test_two_streams_do_not_share_scratch(gpu):
    values = [noise((6, 12, 7), "complex64", seed) for seed in range(2)]
    streams, results = [fn.cuda.Stream(gpu) for _ in values], []
    arrays = [on(gpu, each) for each in values]
    assert fn.explain(fn.fft.irfftn, arrays[0]).scratch_bytes > 0
    for stream, array in zip(streams, arrays, strict=True):
        with stream:
            results.append(fn.fft.irfftn(array))
    for each, result in zip(values, results, strict=True):
        assert_close(result, scipy.fft.irfftn(in_double(each)))


def test_the_first_call_of_a_size_inside_a_stream(gpu):
    fn.plan_cache.clear()
    gc.collect()  # so that the tables go too
    with fn.cuda.Stream(gpu):
        check("fft", Placed(noise((2, 134), "complex64"), gpu))


@pytest.mark.parametrize("varied", ["batch", pytest.param("length", marks=pytest.mark.exhaustive)])
def test_a_thousand_sizes_leave_a_bounded_cache(varied):
    x = noise((1000, 12) if varied == "batch" else 1000, "complex64")
    for size in range(1, 1001):
        fn.fft.fft(x[:size])
    held = fn.plan_cache.info()
    assert 0 < held.plans <= held.max_plans < 1000
    assert held.table_bytes <= held.max_table_bytes
    fn.plan_cache.clear()
    assert fn.plan_cache.info()[:2] == (0, 0)
