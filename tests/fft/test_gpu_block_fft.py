"""`block_fft` inside ordinary Numba kernels."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
from numba import cuda
from numba.cuda.np.numpy_support import carray

import ferrum_numba as fn
from tests import small_kernels
from tests.comparing import assert_close, in_double, noise
from tests.interpreter.faults import Trap

ROWS = 3


def rows_kernel(n, dtype, inverse=False, norm=None, scratch_elements=None):
    transform = fn.fft.block_fft(n, dtype, inverse=inverse, norm=norm)
    elements = scratch_elements or transform.shared_elements

    def body(x, y):
        scratch = cuda.shared.array(elements, dtype)
        row = cuda.blockIdx.x
        transform(carray(x, (ROWS, n))[row], carray(y, (n, ROWS))[:, row], scratch)

    return body, transform.threads


@pytest.mark.parametrize(
    ("n", "dtype", "source", "options"),
    [
        (1, np.complex64, np.complex64, {}),
        (1000, np.complex64, np.float32, {}),
        (257, np.complex128, np.complex128, {"inverse": True}),
        (107, np.complex64, np.complex64, {"inverse": True, "norm": "ortho"}),
    ],
)
def test_rows_into_columns(gpu, n, dtype, source, options):
    body, threads = rows_kernel(n, dtype, **options)
    x, y = noise((ROWS, n), source), np.full((n, ROWS), np.nan, dtype)
    result = small_kernels.run(gpu, body, x, y, blocks=ROWS, threads=threads)
    reference = scipy.fft.ifft if options.get("inverse") else scipy.fft.fft
    assert_close(result.T, reference(in_double(x), norm=options.get("norm")))


def test_the_matched_filter_example(gpu):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "matched_filter.py"))
    n, find_echoes = example["SAMPLES"], cuda.jit(example["find_echoes"].py_func, device=True)

    def body(pulses, spectrum, delays):
        find_echoes(carray(pulses, (ROWS, n)), carray(spectrum, n), carray(delays, ROWS))

    template, delays = noise(n, np.complex64), [0, 517, n - 1]
    arrays = np.stack([np.roll(template, delay) for delay in delays]), scipy.fft.fft(template)
    shape = {"blocks": ROWS, "threads": example["THREADS"]}
    assert (
        small_kernels.run(gpu, body, *arrays, np.zeros(ROWS, np.int32), **shape).tolist() == delays
    )


@pytest.mark.parametrize(("extra_threads", "scratch_elements"), [(32, None), (0, 8)])
def test_a_wrong_launch_stops_the_kernel(gpu, interpreted, extra_threads, scratch_elements):
    body, threads = rows_kernel(64, np.complex64, scratch_elements=scratch_elements)
    x = noise((ROWS, 64), np.complex64)
    with pytest.raises(Trap):
        small_kernels.run(gpu, body, x, x, blocks=ROWS, threads=threads + extra_threads)


def test_an_array_of_another_precision_is_refused(gpu):
    body, threads = rows_kernel(64, np.complex64)
    x = noise((ROWS, 64), np.complex128)
    with pytest.raises(Exception, match="source must be a 1-D array of complex64 or float32"):
        small_kernels.run(gpu, body, x, x, threads=threads)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0,), ValueError, "at least 1"),
        ((1 << 16,), ValueError, "does not fit"),
        ((64, np.float32), TypeError, "complex64 or complex128"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        fn.fft.block_fft(*arguments)


@pytest.mark.gpu
def test_launched_by_numba():
    transform = fn.fft.block_fft(4096, np.complex64)
    elements = transform.shared_elements

    @cuda.jit
    def kernel(x):
        transform(x[cuda.blockIdx.x], x[cuda.blockIdx.x], cuda.shared.array(elements, np.complex64))

    x = noise((300, 4096), np.complex64)
    on_gpu = cuda.to_device(x)
    kernel[len(x), transform.threads](on_gpu)
    assert_close(on_gpu.copy_to_host(), scipy.fft.fft(in_double(x)))
