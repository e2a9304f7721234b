"""Each way that the CPU computes a transform, at each vector width, and what it costs."""

import numpy as np
import pytest
import scipy.fft

import ferrum_numba as fn
from ferrum_numba.backends.cpu import kernels
from ferrum_numba.fft.cpu import costs, planner
from tests.backends.processors import check_at_width, needs_mprotect
from tests.comparing import noise, relative_error
from tests.fft.cpu_strategies import STRATEGIES, check, stages_of


@needs_mprotect
@pytest.mark.parametrize("name", STRATEGIES)
def test_right_and_within_the_arrays(name):
    check(STRATEGIES[name])


@needs_mprotect
@pytest.mark.parametrize("width", [32, 16])
def test_narrower_vector_units(width):
    check_at_width("tests.fft.cpu_strategies", width)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a wider long double")
@pytest.mark.parametrize("n", [83, 107, 214])
def test_a_convolution_of_real_data_is_as_accurate_as_scipy(n):
    x = noise((64, n), np.float64)
    assert "bluestein" in fn.explain(fn.fft.fft, x[0]).algorithm or kernels.vector_bytes() < 64
    exact = scipy.fft.fft(x.astype(np.longdouble))
    ours = np.array([fn.fft.fft(line) for line in x])
    assert relative_error(ours, exact) <= 2 * relative_error(scipy.fft.fft(x), exact)


def test_explaining_compiles_nothing(monkeypatch):
    monkeypatch.setattr(kernels, "compile_kernel", pytest.fail)
    assert "stockham" in fn.explain(fn.fft.dst, np.ones((13 * 11, 9)), 4, axis=0).algorithm


def kernels_of(*shapes):
    plans = (stages_of(fn.fft.fft, np.empty(shape, np.complex64)) for shape in shapes)
    return {call.kernel for plan in plans for stage in plan for call in stage.calls()}


def test_new_batches_and_lengths_share_kernels():
    assert kernels_of((64, 64)) == kernels_of((1000, 64), (3, 77, 64))
    assert len(kernels_of(*((2**k,) for k in range(6, 25)))) < 20


@pytest.mark.parametrize("shape", [(64, 64), (35, 64), (35, 20), (3, 1024), (3, 1000), (40000,)])
@pytest.mark.parametrize("offset", [0, 1])
def test_stores_that_bypass_the_cache_at_any_alignment(monkeypatch, shape, offset):
    x = noise(shape, np.complex64)
    expected = fn.fft.ifft(x)
    monkeypatch.setattr(planner, "_LEAST_STREAMED_BYTES", 0)
    fn.plan_cache.clear()
    (stage,) = stages_of(fn.fft.ifft, x)
    assert list(stage.calls())[-1].kernel.streams
    room = fn.empty((x.size + 2,), dtype=x.dtype, device="cpu").numpy()
    room[...] = 7
    out = fn.fft.ifft(x, out=room[offset : offset + x.size].reshape(shape))
    fn.plan_cache.clear()
    np.testing.assert_allclose(out, expected, atol=1e-6 * abs(expected).max())
    assert np.count_nonzero(room == 7) == 2


@pytest.mark.parametrize(("n", "sweeps"), [(1 << 17, 1), (1 << 18, 2)])
def test_a_filter_is_fused_while_its_line_fits_the_cache(n, sweeps):
    x, response = noise((n,), np.complex64), noise((n,), np.complex64, seed=1)
    plan = fn.explain(fn.fft.spectral_filter, x, response, workers=1)
    assert plan.launches == sweeps
    exact = scipy.fft.ifft(scipy.fft.fft(x.astype(complex)) * response)
    assert relative_error(fn.fft.spectral_filter(x, response, workers=1), exact) < 5e-7


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "options"),
    [
        ("fft", (1 << 22,), "complex64", {}),
        ("fft", (1000003,), "complex64", {}),
        ("fft", (2, 786433), "complex128", {}),
        ("fft", (100003, 17), "complex64", {"axis": 0}),
        ("rfft", (2 * 1000003,), "float32", {}),
        ("rfft", (3**13,), "float32", {}),
        ("rfft", (1000003,), "float32", {}),
        ("dct", (1 << 22,), "float64", {}),
        ("irfftn", (512, 512, 65), "complex64", {}),
    ],
)
def test_scratch_is_at_most_twice_the_operands(function, shape, dtype, options):
    x = np.empty(shape, dtype)
    plan = fn.explain(getattr(fn.fft, function), x, **options)
    result_bytes = x.nbytes  # to within one element a line, for all of these
    threads = max(stage.threads for stage in plan.plans[0].launches)
    assert (
        0 < plan.scratch_bytes <= 2 * (x.nbytes + result_bytes) + threads * costs.SMALL_BUFFER_BYTES
    )


def test_tables_are_counted():
    fn.plan_cache.clear()
    fn.fft.fft(np.ones(40009, np.complex64))
    chirps_and_response = 8 * (2 * 40009 + 2 * 40009)
    assert 1 <= fn.plan_cache.info().table_bytes / chirps_and_response < 1.5
