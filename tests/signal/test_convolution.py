"""Each route of a convolution, and what the routes must agree on."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.signal

import ferrum_numba as fn
from ferrum_numba.backends.cpu import pool
from ferrum_numba.signal.convolution import integers
from ferrum_numba.signal.convolution.blocks import cuda, problem
from tests.comparing import assert_close, in_double, noise, on, on_host

MODES = "full", "same", "valid"


def check(name, device, shapes, dtype, *arguments, algorithm="", **options):
    inputs = [noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    function, placed = getattr(fn.signal, name), [on(device, x) for x in inputs]
    assert algorithm in fn.explain(function, *placed, *arguments, **options).algorithm
    exact = getattr(scipy.signal, name)(*map(in_double, inputs), *arguments, **options)
    result = on_host(function(*placed, *arguments, **options))
    assert (result.shape, result.dtype) == (exact.shape, dtype)
    assert_close(result, exact, np.sqrt(min(x.size for x in inputs)))


@pytest.mark.parametrize(
    ("shapes", "dtype", "mode", "axes", "algorithm"),
    [
        ([(20_000,), (101,)], "float32", "full", None, "overlap-save"),
        ([(101,), (20_000,)], "float32", "valid", None, "overlap-save"),
        ([(40, 128), (1, 128)], "float32", "full", 1, "one block"),
        ([(1, 9000), (3, 101)], "complex64", "full", 1, "overlap-save"),
        ([(2, 3, 128), (2, 1, 128)], "float64", "same", 2, "one block"),
        ([(300, 21), (17, 21)], "float32", "same", 0, "overlap-save"),
        ([(60, 40, 2), (31, 21, 1)], "float32", "same", (0, 1), "stockham"),
    ],
)
def test_routes(shapes, dtype, mode, axes, algorithm, device):
    check("fftconvolve", device, shapes, dtype, mode, axes, algorithm=algorithm)


@pytest.mark.usefixtures("fresh_plans")
def test_taps_too_long_for_a_block_take_whole_transforms(device):
    with mock.patch.object(problem.Lines, "largest_size", return_value=4):
        check("fftconvolve", device, [(2, 50), (2, 47)], "float32", axes=1, algorithm="stockham")


def _exhaustive(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize(
    ("shapes", "dtype", "mode", "axes"),
    [
        ([(2, 900), (2, 701)], "float32", "same", 1),
        _exhaustive([(30_000,), (300,)], "float32", "full", None),
        _exhaustive([(1, 9000), (3, 2500)], "float64", "valid", 1),
        _exhaustive([(2, 1, 2100), (1, 3, 400)], "complex64", "full", 2),
        _exhaustive([(1500, 5), (1200, 1)], "float32", "full", 0),
        _exhaustive([(700, 30), (300, 9)], "float32", "same", None),
    ],
)
def test_a_gpu_folds_blocks_that_are_too_long(shapes, dtype, mode, axes, gpu):
    with mock.patch.object(problem.Lines, "largest_size", return_value=128):
        check("fftconvolve", gpu, shapes, dtype, mode, axes, algorithm="columns by")


@pytest.mark.exhaustive
def test_a_filter_that_is_longer_than_any_chip(any_gpu):
    check("fftconvolve", any_gpu, [(90_000,), (30_000,)], "float32", algorithm="columns by")


@pytest.mark.parametrize("lengths", [(2**22 + 1, 2**22 + 1), (2**23, 40_000)])
@pytest.mark.parametrize("mode", MODES)
def test_long_filters_take_at_most_twice_their_operands(lengths, mode, gpu):
    x, taps = (fn.empty(n, dtype="float32", device=gpu) for n in lengths)
    explanation = fn.explain(fn.signal.fftconvolve, x, taps, mode)
    results = len(fn.signal.correlation_lags(*lengths, mode))
    assert explanation.launches <= 5
    assert explanation.scratch_bytes <= 2 * 4 * (sum(lengths) + results)


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize(
    "shapes", [[(1, 300_000), (1, 300)], [(1, 40_000), (1, 30_000)], [(24, 9000), (24, 90)]]
)
def test_threads_change_no_bit(shapes):
    x, taps = (noise(shape, "float32") for shape in shapes)
    results = []
    for threads in 1, 4:
        fn.plan_cache.clear()
        with mock.patch.object(pool, "thread_count", return_value=threads):
            results.append(fn.signal.oaconvolve(x, taps, axes=1))
    assert_close(results[0], scipy.signal.fftconvolve(in_double(x), in_double(taps), axes=1))
    np.testing.assert_array_equal(*results)


def test_a_long_signal_crosses_memory_once(interpreted, gpu):
    x, taps = (on(gpu, noise(n, "float32")) for n in (20_000, 101))
    explanation = fn.explain(fn.signal.oaconvolve, x, taps)
    assert explanation.launches == 2
    assert explanation.scratch_bytes <= 16 << 10
    with interpreted.profile() as reports:
        fn.signal.oaconvolve(x, taps)
    assert "global store: 80400 bytes asked for, 80416 moved" in str(reports[-1])


def test_lines_do_not_share_rounding_errors(device):
    x, taps = noise((40, 128), "float32"), noise((1, 128), "float32", 1)
    x[::2] *= 1e20
    x[2] = np.nan
    result = on_host(fn.signal.fftconvolve(on(device, x), taps, axes=1))
    assert_close(
        result[1::2], scipy.signal.fftconvolve(in_double(x[1::2]), in_double(taps), axes=1)
    )


@pytest.mark.parametrize("spoiled", [0, 1])
@pytest.mark.parametrize(("lengths", "method"), [((1500, 200), "fft"), ((30, 7), "direct")])
def test_auto_spoils_what_a_direct_sum_does(lengths, method, spoiled, device):
    inputs = [noise(n, "float32", n) for n in lengths]
    inputs[spoiled][[3, -2]] = np.nan, np.inf
    placed = [on(device, x) for x in inputs]
    assert fn.signal.choose_conv_method(*placed) == method
    result, exact = on_host(fn.signal.convolve(*placed)), np.convolve(*map(in_double, inputs))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    assert_close(result[finite], exact[finite], np.sqrt(lengths[1]), terms=lengths[1])


@pytest.mark.parametrize(
    "dtype",
    [
        "int64",
        *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("uint64", "int32", "uint8")),
    ],
)
def test_integers_by_fft_are_exact_and_wrap(dtype, device):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    x, taps = (random.integers(limits.min, limits.max, n, dtype) for n in (70, 50))
    result = fn.signal.convolve(on(device, x), on(device, taps), method="fft")
    np.testing.assert_array_equal(on_host(result), np.convolve(x, taps), strict=True)


@pytest.mark.parametrize(("largest", "transforms"), [(255, 1), (2**20 - 1, 2)])
def test_small_integers_on_the_host_take_few_limbs(largest, transforms):
    x = np.full(3000, -largest)
    with mock.patch.object(integers, "_Join", wraps=integers._Join) as join:
        fn.plan_cache.clear()
        np.testing.assert_array_equal(fn.signal.convolve(x, x, method="fft"), np.convolve(x, x))
    assert join.call_count == transforms


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("shapes", "dtype", "mode"),
    [
        ([(701,), (500,)], "int16", "same"),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [
                ([(30,), (3001,)], "int32", "full"),
                ([(900,), (800,)], "bool", "valid"),
                ([(41, 37), (9, 12)], "uint8", "valid"),
                ([(3, 200), (5, 1)], "int8", "same"),
                ([(1, 900), (5, 30)], "int16", "same"),
            ]
        ),
    ],
)
def test_large_integer_inputs_go_in_pieces(shapes, dtype, mode, place, monkeypatch):
    monkeypatch.setattr(integers, "_ALWAYS_ROOM", 10_000)
    x, taps = (noise(shape, dtype, seed) for seed, shape in enumerate(shapes))
    with mock.patch.object(integers, "_pieces", wraps=integers._pieces) as pieces:
        result = fn.signal.correlate(fn.asarray(x, device=place), taps, mode, "fft")
    expected = fn.signal.correlate(x, taps, mode, "direct")
    assert pieces.called
    np.testing.assert_array_equal(on_host(result), expected, strict=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize(
    "shapes", [[(2**23,), (999,)], [(2**22,), (2**22,)], [(3000, 3000), (99, 99)]]
)
def test_integers_take_at_most_twice_their_operands(shapes, dtype, device):
    x, taps = (fn.empty(shape, dtype=dtype, device=device) for shape in shapes)
    results = np.prod(np.add(*shapes) - 1)
    explanation = fn.explain(fn.signal.convolve, x, taps, method="fft")
    assert explanation.scratch_bytes <= 2 * x.itemsize * (x.size + taps.size + results)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_booleans_give_any(method):
    x, taps = np.random.default_rng(0).random((2, 60)) < 0.1
    np.testing.assert_array_equal(
        fn.signal.convolve(x, taps, method=method), np.convolve(x, taps), strict=True
    )


def test_a_few_long_sums_are_a_matrix_product():
    check("correlate", fn.devices()[-1], [(5003,), (5000,)], "float32", "valid", "direct")


def test_same_crops_an_axis_that_broadcasts():
    check("fftconvolve", fn.devices()[-1], [(1, 30), (4, 7)], "float32", "same", 1)


def test_numbers_multiply():
    assert fn.signal.convolve(2, 3) == fn.signal.fftconvolve(2, 3) == 6
    assert fn.signal.correlate(1j, 1j) == 1


@pytest.mark.parametrize("fillvalue", [-1, np.nan, 1j])
def test_a_fill_value_must_fit_the_result(fillvalue):
    with pytest.raises(ValueError, match="could not cast `fillvalue`"):
        fn.signal.convolve2d(*np.ones((2, 3, 3), np.uint8), fillvalue=fillvalue)


def test_measuring_times_both_methods():
    method, times = fn.signal.choose_conv_method(
        noise(30, "float32"), noise(7, "float32"), measure=True
    )
    assert sorted(times) == ["direct", "fft"]
    assert 0 < times[method] == min(times.values())


def test_correlation_lags():
    for arguments in itertools.product(range(1, 7), range(1, 7), MODES):
        exact = scipy.signal.correlation_lags(*arguments)
        np.testing.assert_array_equal(fn.signal.correlation_lags(*arguments), exact, strict=True)


def test_hilbert_is_one_kernel(gpu):
    x = noise((3, 12), "float32")
    assert fn.explain(fn.signal.hilbert, on(gpu, x)).launches == 1
    assert_close(on_host(fn.signal.hilbert(on(gpu, x))), scipy.signal.hilbert(in_double(x)))


@pytest.mark.parametrize("window", ["hann", ("kaiser", 5.0), lambda f: np.exp(-f * f)])
def test_resample_with_a_window_and_times(window, device):
    x, t = noise((3, 12), "float32"), np.arange(2.0, 14.0)
    y, times = map(on_host, fn.signal.resample(on(device, x), 6, on(device, t), 1, window))
    exact, exact_times = scipy.signal.resample(in_double(x), 6, t, 1, window)
    assert_close(y, exact)
    np.testing.assert_array_equal(times, exact_times)


def test_resample_of_complex_columns():
    x = noise((12, 3), "complex64")
    assert_close(fn.signal.resample(x, 6), scipy.signal.resample(in_double(x), 6))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_resample_between_all_small_lengths(dtype):
    for n, num, domain in itertools.product(range(1, 9), range(1, 9), ["time", "freq"]):
        x, window = noise((n, 2), dtype, n), noise(n, "float32", num)
        exact = scipy.signal.resample(in_double(x), num, window=in_double(window), domain=domain)
        assert_close(fn.signal.resample(x, num, window=window, domain=domain), exact, 1.0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_drawn_lines(seed, device):
    random = np.random.default_rng(seed)
    lengths = (2 ** random.uniform(1, [13, 10])).astype(int)
    lines, axis = random.integers(1, 12), seed % 2
    counts = [(lines, lines), (lines, 1), (1, lines)][seed % 3]
    shapes = [(n, count)[:: 1 - 2 * axis] for n, count in zip(lengths, counts, strict=True)]
    dtype = random.choice(["float32", "float32", "complex64", "float64"])
    check("fftconvolve", device, shapes, str(dtype), str(random.choice(MODES)), axis)


@pytest.mark.exhaustive
@pytest.mark.parametrize("taps", [2100, 5000, 13_000])
def test_the_largest_blocks_of_each_card(taps, any_gpu):
    check("oaconvolve", any_gpu, [(40_000,), (taps,)], "float32")


@pytest.mark.exhaustive
@pytest.mark.usefixtures("fresh_plans")
def test_blocks_counted_in_64_bits(gpu):
    with mock.patch.object(cuda, "NARROW_BLOCKS", 0):
        check("fftconvolve", gpu, [(3, 2000), (1, 101)], "float32", axes=1)
